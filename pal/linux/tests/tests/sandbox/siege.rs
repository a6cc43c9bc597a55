//! Runs the hostile suite in a PID namespace, as a user with no privileges, under limits.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

const NOBODY: u32 = 65534;

fn jailed(program: &Path) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--signal=KILL", "900", "unshare", "--map-current-user", "--pid", "--fork", "--kill-child"]);
    command.args(["--mount-proc", "prlimit", "--nproc=1000", "--fsize=268435456", "--core=0"]).arg(program);
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir("/").env_remove("TMPDIR").stdin(Stdio::null());
    command
}

fn holds(prefix: &str) {
    if !jailed("true".as_ref()).status().unwrap().success() {
        return eprintln!("skipped: this takes user namespaces");
    }
    // That user may not be able to reach the build directory.
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).unwrap();
    let programs = [env!("CARGO_BIN_EXE_run-image"), env!("CARGO_BIN_EXE_siege")];
    assert!(Command::new("install").args(programs).arg(folder.path()).status().unwrap().success());
    let output = jailed(&folder.path().join("siege")).arg(prefix).output().unwrap();
    println!("{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    assert!(output.status.success());
}

#[test]
fn files_hold() {
    holds("files::");
}

#[test]
fn addresses_hold() {
    holds("network::");
}

#[test]
fn other_processes_are_out_of_reach() {
    holds("processes::");
}

#[test]
fn limits_hold() {
    holds("limits::");
}
