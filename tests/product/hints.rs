//! Failures with a cause that the program's own message would hide.

use crate::{ROUTES, launch, python, shell};
use harness::{Mode, Outcome, Scratch, Status, executable};
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};

/// Asserts that Graphene said one thing, which has `words` in it.
#[track_caller]
fn assert_says(outcome: &Outcome, words: &str) {
    let lines: Vec<_> = outcome.stderr.lines().filter(|line| line.starts_with("graphene: ")).collect();
    assert!(matches!(lines[..], [line] if line.contains(words)), "expected one message with {words:?}\n{outcome}");
}

#[test]
fn a_link_or_a_change_of_directory_that_leads_out_of_the_mounts() {
    for mode in ROUTES {
        let scratch = Scratch::default();
        scratch.write("../other/file", "");
        let other = scratch.root().join("other").display().to_string();
        symlink("../other/file", scratch.path("relative")).unwrap();
        symlink(&other, scratch.path("absolute")).unwrap();
        for (script, flag) in [
            ("cat relative", format!("--ro {other}/file")),
            ("cat absolute/file", format!("--ro {other}/file")),
            ("cd ../other", format!("--ro {other}")),
            ("env -C absolute true", format!("--ro {other}")),
        ] {
            assert_says(&scratch.launcher(mode).args(shell(script)).run(), &format!("allow with {flag}"));
            scratch.launcher(mode).args(flag.split(' ')).args(shell(script)).run().success();
        }
    }
}

#[test]
fn a_repository_above_the_current_directory() {
    let scratch = Scratch::default();
    scratch.write("sub/file", "");
    scratch.write("../home/.gitconfig", "");
    scratch.native("git").args(["init", "-q"]).run().success();
    let work = scratch.work().display().to_string();
    let expected = format!("read {work}/.git (not in the sandbox); allow with --ro {work}");
    assert_says(&launch(&scratch, "git status").directory("sub").run(), &expected);
    launch(&scratch, "--ro .. git status -s").directory("sub").run().prints("?? ./");
}

#[test]
fn a_hidden_virtual_environment() {
    let scratch = Scratch::default();
    scratch.native(harness::PYTHON).args(["-m", "venv", "--without-pip", "../venv"]).run().success();
    let venv = scratch.root().join("venv").display().to_string();
    let command = ["../venv/bin/python", "-c", "import sys; print(sys.prefix != sys.base_prefix)"];
    launch(&scratch, "").args(command).run().refuses(0, &format!("show it with --ro {venv}"));
    launch(&scratch, "--ro ../venv").args(command).run().prints("True");
}

#[test]
fn another_users_directory_is_closed_to_root() {
    if !harness::is_root() {
        return;
    }
    let scratch = Scratch::default();
    for (name, mode) in [("closed", 0o700), ("open", 0o755)] {
        fs::create_dir(scratch.path(name)).unwrap();
        fs::set_permissions(scratch.path(name), Permissions::from_mode(mode)).unwrap();
        chown(scratch.path(name), Some(1000), Some(1000)).unwrap();
    }
    let words = |action, name| format!("can't {action} {}: it belongs to uid 1000", scratch.path(name).display());
    for flags in ["", "--rw .", "--ro .."] {
        assert_says(&launch(&scratch, flags).arg("true").directory("closed").run(), &words("enter", "closed"));
    }
    assert_says(&launch(&scratch, "--rw open touch open/file").run(), &words("change", "open"));
    launch(&scratch, "ls").directory("open").run().prints("");
}

#[test]
fn process_substitution() {
    let run = |line: &str| {
        let script = format!("{} {line}", executable("graphene-run").display());
        Scratch::default().native("bash").args(["-c", &script]).run()
    };
    assert_says(&run("cat <(echo hi)"), "only descriptors 0 to 2 are passed");
    run("--ro <(echo hi):/in true").refuses(125, "is a pipe");
}

#[test]
fn a_log_file_that_is_taken_for_the_program() {
    for flag in ["--trace", "--stats"] {
        launch(&Scratch::default(), flag).args(["log", "true"]).run().refuses(127, &format!("use {flag}=log"));
    }
}

#[test]
fn a_trace_that_cannot_be_written() {
    launch(&Scratch::default(), "--trace=/dev/full true").run().refuses(0, "--trace: can't write the trace");
}

#[test]
fn a_shared_mapping_on_a_host_without_shared_memory() {
    let outcome = Scratch::default().launcher(Mode::LinuxBasic).args(python("import mmap; mmap.mmap(-1, 9)")).run();
    outcome.ends(Status::Exited(1));
    assert_says(&outcome, "no shared memory");
}
