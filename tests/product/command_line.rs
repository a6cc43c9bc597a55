//! Flags, `graphene check` and `graphene doctor`.

use crate::launch;
use harness::{Mode, Scratch};

#[test]
fn help_and_version_go_to_standard_output() {
    let scratch = Scratch::default();
    assert!(launch(&scratch, "--help").run().success().contains("--rw <HOST[:GUEST]>"));
    assert!(scratch.tool().arg("--help").run().success().contains("doctor"));
    launch(&scratch, "--version").run().prints(concat!("graphene-run ", env!("CARGO_PKG_VERSION")));
}

#[test]
fn every_flag_is_in_the_reference() {
    let reference = std::fs::read_to_string(harness::repository().join("docs/commands.md")).unwrap();
    let help = launch(&Scratch::default(), "--help").run();
    for flag in help.success().split([' ', '[', '=', '\n']).filter(|word| word.starts_with("--")) {
        assert!(reference.contains(flag), "docs/commands.md lacks {flag}");
    }
}

#[test]
fn each_mistake_is_named() {
    let scratch = Scratch::default();
    for (line, expected) in [
        ("", "there is no program to run"),
        ("--no-such-flag true", "--no-such-flag"),
        ("--manifets x true", "--manifest"),
        ("--ro", "--ro"),
        ("--ro absent true", "absent doesn't exist on the host"),
        ("--ro .:relative true", "is relative"),
        ("--rw .:/data:rw true", "leave out the last"),
        ("--env =x true", "--env needs a name"),
        ("--entry sideways true", "rewrite, trap"),
        ("--host windows true", "linux, linux-basic, sgx, sgx-sim"),
        ("--host sgx true", "only a signed manifest"),
        ("--listen 127.0.0.1:99999 true", "--listen: bad rule `127.0.0.1:99999`"),
        ("--trace=absent/log true", "can't write to absent/log"),
        ("--manifest a true --manifest b", "given twice"),
        ("true --manifest", "needs a FILE"),
    ] {
        launch(&scratch, line).run().refuses(125, expected);
    }
    scratch.tool().run().refuses(125, "subcommand");
    scratch.tool().arg("chek").run().refuses(125, "check");
}

#[test]
fn a_mistake_truncates_no_log() {
    let scratch = Scratch::default();
    scratch.write("log", "kept");
    launch(&scratch, "--trace=log --ro absent true").run().refuses(125, "absent");
    assert_eq!(scratch.read("log"), "kept");
}

#[test]
fn words_after_the_program_are_its_own_but_for_a_manifest() {
    let scratch = Scratch::default();
    scratch.write("app.toml", "[app]\nprogram = 'echo'\nargs = ['from', 'the manifest']");
    launch(&scratch, "echo a --ro b --trace").run().prints("a --ro b --trace");
    launch(&scratch, "-- echo --manifest app.toml").run().prints("--manifest app.toml");
    launch(&scratch, "echo --manifest app.toml -- a").run().prints("a");
    launch(&scratch, "--manifest app.toml").run().prints("from the manifest");
    scratch.launcher(Mode::Rewrite).args(["printf", "[%s]", "", "a b", "é"]).run().prints("[][a b][é]");
}

#[test]
fn check_describes_the_policy() {
    let scratch = Scratch::default();
    scratch.write("conf/data/file", "");
    let mounts = "[{ path = '/data', host = 'data', access = 'rw' }, { path = '/scratch', type = 'tmpfs' }]";
    scratch.write("conf/app.toml", format!("[app]\nprogram = 'ls'\nargs = ['a b']\n[fs]\nmounts = {mounts}"));
    let outcome = scratch.tool().args(["check", "conf/app.toml"]).run();
    let text = outcome.success().split_whitespace().collect::<Vec<_>>().join(" ");
    let data = format!("/data read and write, the host's {}", scratch.path("conf/data").display());
    for expected in ["Program ls 'a b' Starts", &data, "/scratch private", "/usr read-only"] {
        assert!(text.contains(expected), "no {expected:?} in\n{outcome}");
    }
}

#[test]
fn check_finds_what_would_stop_a_run() {
    let scratch = Scratch::default();
    let check = |text| {
        scratch.write("app.toml", text);
        scratch.tool().args(["check", "app.toml"]).run()
    };
    check("[app]\ncwd = '/absent'").refuses(125, "which the guest can't see");
    assert!(check("[app]\nprogram = 'no-such-program'").success().contains("not found in the sandbox"));
}

#[test]
fn doctor_covers_each_layer() {
    let outcome = Scratch::default().tool().arg("doctor").run();
    let text = outcome.success().to_lowercase();
    for layer in ["seccomp", "landlock", "namespace", "sgx", "can run"] {
        assert!(text.contains(layer), "no {layer:?} in\n{outcome}");
    }
}
