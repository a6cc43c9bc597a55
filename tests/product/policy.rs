//! What a guest can see and change, and what is said when it is refused.

use crate::{ROUTES, launch, python, shell};
use harness::{Link, Scratch, Status, executable};

/// Defines `attempt`, which gives the name of an action's error, or `ok`.
const ATTEMPT: &str = "
import errno, os
def attempt(action, *arguments):
    try: action(*arguments)
    except OSError as error: return errno.errorcode[error.errno]
    return 'ok'
";

#[test]
fn by_default_the_current_directory_is_read_only_and_its_neighbours_are_hidden() {
    for mode in ROUTES {
        let scratch = Scratch::default();
        scratch.write("inside", "x");
        scratch.write("../outside", "x");
        scratch.write("../home/secret", "x");
        std::os::unix::fs::symlink("../outside", scratch.path("link")).unwrap();
        let code = format!(
            "{ATTEMPT}
print(os.getcwd())
print(*(attempt(open, path) for path in ('inside', '../outside', 'link', os.path.expanduser('~/secret'))))
print(*(attempt(open, path, 'a') for path in ('inside', 'new')), os.access('/usr', os.W_OK))
print(attempt(os.chmod, 'inside', 0), attempt(os.unlink, 'inside'), attempt(os.utime, 'inside'))"
        );
        let expected = "ok ENOENT ENOENT ENOENT\nEROFS EROFS False\nEROFS EROFS EROFS";
        scratch.launcher(mode).args(python(&code)).run().prints(&format!("{}\n{expected}", scratch.work().display()));
    }
}

#[test]
fn etc_shows_only_what_is_public() {
    for mode in ROUTES {
        let code = "import os; print(os.access('/etc/passwd', os.R_OK), os.access('/etc/shadow', os.R_OK))";
        Scratch::default().launcher(mode).args(python(code)).run().prints("True False");
    }
}

#[test]
fn the_home_directory_is_not_shown_for_being_current() {
    let scratch = Scratch::default();
    scratch.write("../home/secret", "x");
    launch(&scratch, "ls -A").directory("../home").run().prints("");
}

#[test]
fn private_directories_start_empty_and_leave_nothing() {
    for mode in ROUTES {
        let scratch = Scratch::default();
        let name = format!("{}.private", scratch.root().file_name().unwrap().display());
        let paths = ["/tmp".into(), "/dev/shm".into(), scratch.root().join("home")].map(|place| place.join(&name));
        let code = "import sys\nfor path in sys.argv[1:]: open(path, 'x').write('a'); print(open(path).read(), end='')";
        for _ in 0..2 {
            scratch.launcher(mode).args(python(code)).args(&paths).run().prints("aaa");
        }
        assert!(!paths.iter().any(|path| path.exists()));
    }
}

#[test]
fn only_named_variables_pass() {
    let scratch = Scratch::default();
    let job = launch(&scratch, "--env PASSED --env SET=a=b --env UNSET env");
    let outcome = job.env("SECRET", "1").env("PASSED", "2").env("LC_TIME", "C").env("PATH", "/usr/bin").run();
    let home = scratch.root().join("home");
    outcome.prints(&format!("HOME={}\nLANG=C.UTF-8\nLC_TIME=C\nPASSED=2\nPATH=/usr/bin\nSET=a=b", home.display()));
}

#[test]
fn a_manifest_sets_the_identity() {
    let scratch = Scratch::default();
    let code = "import os; print(os.getpid(), os.getppid(), os.getuid(), os.getgid(), os.uname().nodename)";
    let native = scratch.native(harness::PYTHON).args(["-c", code]).run();
    let callers = native.success().splitn(3, ' ').last().unwrap();
    launch(&scratch, "").args(python(code)).run().prints(&format!("2 1 {callers}"));
    scratch.write("app.toml", "[app]\nuid = 33\ngid = 44\nhostname = 'box'");
    launch(&scratch, "--manifest app.toml").args(python(code)).run().prints("2 1 33 44 box");
}

#[test]
fn mounts_nest_and_may_be_single_files() {
    for mode in ROUTES {
        let scratch = Scratch::default();
        for name in ["data/locked/file", "other/file", "single"] {
            scratch.write(name, name);
        }
        let flags = "--rw data:/tmp/d --ro data/locked:/tmp/d/locked --ro other:/tmp/d/made/up --rw single:/etc/one";
        let code = format!(
            "{ATTEMPT}
print(*(attempt(open, path, 'a') for path in ('/tmp/d/new', '/tmp/d/locked/file', '/tmp/d/made/up/file')))
print(open('/tmp/d/made/up/file').read(), attempt(os.link, '/tmp/d/locked/file', '/tmp/d/alias'))
open('/etc/one', 'a').write(' changed')"
        );
        scratch
            .launcher(mode)
            .args(flags.split(' '))
            .args(python(&code))
            .run()
            .prints("ok EROFS EROFS\nother/file EXDEV");
        assert_eq!((scratch.read("data/new"), scratch.read("single")), ("".into(), "single changed".into()));
        assert!(!scratch.path("data/made").exists(), "a mount point was left on the host");
    }
}

#[test]
fn host_paths_start_at_the_manifest_and_flags_add_to_it() {
    let scratch = Scratch::default();
    scratch.write("my conf/données/in", "text");
    scratch.write("out/old", "");
    scratch.write("my conf/app.toml", "\u{feff}[fs]\r\nmounts = [{ path = '/in', host = 'données/' }]\r\n");
    launch(&scratch, "--rw out:/out --manifest").args(["my conf/app.toml", "cp", "/in/in", "/out"]).run().success();
    assert_eq!(scratch.read("out/in"), "text");
}

#[test]
fn without_the_system_a_program_sees_itself_alone() {
    for mode in ROUTES {
        let scratch = Scratch::default();
        let source = r#"#include "check.h"
            int main(int, char **arguments) {
                CHECK_OK(access(arguments[0], R_OK));
                CHECK_ERRNO(access("app.c", F_OK), ENOENT);
                CHECK_ERRNO(access("/usr", F_OK), ENOENT);
                CHECK_ERRNO(access("/etc", F_OK), ENOENT);
            }"#;
        scratch.compile("app", source, Link::STATIC, &[]);
        scratch.write("app.toml", "[fs]\nsystem = false");
        scratch.launcher(mode).args(["./app", "--manifest", "app.toml"]).run().prints("");
    }
}

#[test]
fn the_flag_in_a_denial_allows_what_was_denied() {
    for mode in ROUTES {
        let scratch = Scratch::default();
        scratch.write("../outside", "text");
        let (root, work) = (scratch.root().display(), scratch.work().display().to_string());
        for (command, denial, flag) in [
            (["touch", "new"], format!("write {work}/new (read-only)"), format!("--rw {work}")),
            (
                ["cat", "../outside"],
                format!("read {root}/outside (not in the sandbox)"),
                format!("--ro {root}/outside"),
            ),
        ] {
            let outcome = scratch.launcher(mode).args(command).run();
            outcome.ends(Status::Exited(1));
            let expected = format!("graphene: denied: {denial}; allow with {flag}");
            assert_eq!(outcome.stderr.lines().skip(1).collect::<Vec<_>>(), [expected], "{outcome}");
            scratch.launcher(mode).args(flag.split(' ')).args(command).run().success();
        }
    }
}

#[test]
fn a_denial_in_a_child_is_reported_unless_the_program_succeeds() {
    let scratch = Scratch::default();
    launch(&scratch, "").args(shell("touch new 2>/dev/null; true")).run().refuses(1, "denied: write");
    launch(&scratch, "").args(shell("touch new 2>/dev/null || true")).run().success();
}

#[test]
fn a_failure_that_the_policy_did_not_cause_gets_no_message() {
    for command in [&shell("exit 3")[..], &python("raise SystemExit(3)"), &["perl", "-e", "getpwuid(0); exit 3"]] {
        let outcome = launch(&Scratch::default(), "").args(command).run();
        assert_eq!((outcome.status, outcome.stderr.as_str()), (Status::Exited(3), ""));
    }
}

#[test]
fn a_denied_name_stays_text() {
    let code = "import os\ntry: open('\\x1b[2J\\nname', 'w')\nexcept OSError: os._exit(1)";
    launch(&Scratch::default(), "").args(python(code)).run().refuses(1, r"/\x1b[2J\x0aname (read-only)");
}

#[test]
fn neither_root_nor_a_home_directory_is_needed() {
    let scratch = Scratch::default();
    // The build may be where only its owner can reach it.
    scratch.native("install").arg(executable("graphene-run")).arg(".").run().success();
    for disabled in ["", "namespaces"] {
        let mut job = scratch.native("./graphene-run").env("HOME", "/nonexistent").env("GRAPHENE_DISABLE", disabled);
        if harness::is_root() {
            job = job.under(&["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]);
        }
        job.args(shell("echo ok > ~/file; cp ~/file /tmp; cat /tmp/file | cat")).run().prints("ok");
    }
}

#[test]
fn a_directory_keeps_its_set_group_id_bit_and_nothing_gains_one() {
    for mode in ROUTES {
        let scratch = Scratch::default();
        let native = |script| scratch.native("bash").args(["-euc", script]).run();
        native("umask 022; mkdir kept cleared plain; touch file; chmod 2755 kept cleared file").success();
        let script = "chmod o+w kept file; chmod g-s cleared; chmod g+s plain; stat -c %a kept cleared plain file";
        scratch.launcher(mode).args(["--rw", "."]).args(shell(script)).run().prints("2757\n755\n2755\n2757");
        native("stat -c %a kept cleared plain file").prints("2757\n755\n755\n757");
    }
}

#[test]
fn pid_1_starts_with_the_sandbox() {
    let code = "print(len({open(f'/proc/{pid}/stat').read().split()[21] for pid in (1, 2)}))";
    launch(&Scratch::default(), "").args(python(code)).run().prints("1");
}

#[test]
fn a_read_only_mount_refuses_to_change_a_name_that_is_not_there() {
    for mode in ROUTES {
        let scratch = Scratch::default();
        scratch.write("inner/file", "x");
        let code =
            format!("{ATTEMPT}print(attempt(os.unlink, 'inner/no'), attempt(os.rename, 'inner/no', 'inner/new'))");
        scratch.launcher(mode).args(python(&code)).run().prints("EROFS EROFS");
    }
}

#[test]
fn a_fifo_that_is_open_to_write_keeps_its_owner_on_a_read_only_mount() {
    let scratch = Scratch::default();
    scratch.native("mkfifo").arg("fifo").run().success();
    let code = "import errno, os
try: os.fchown(os.open('fifo', os.O_RDWR), -1, os.getgid())
except OSError as error: print(errno.errorcode[error.errno])";
    launch(&scratch, "").args(python(code)).run().prints("EROFS");
}
