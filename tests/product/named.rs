//! `--name`, and the commands that reach a sandbox by it.

use crate::{ROUTES, python, shell};
use harness::{Mode, Running, Scratch, Status};
use libc::{SIGKILL, SIGSTOP};
use std::os::unix::fs::MetadataExt;

/// A name that no other test has.
pub fn unique_name(scratch: &Scratch) -> String {
    scratch.root().file_name().unwrap().to_str().unwrap().to_owned()
}

fn start(scratch: &Scratch, mode: Mode, script: &str) -> (String, Running) {
    let name = unique_name(scratch);
    let mut sandbox = scratch.launcher(mode).args(["--name", &name]).args(shell(script)).start();
    sandbox.expect("ready\n");
    (name, sandbox)
}

fn listed(scratch: &Scratch, name: &str) -> Option<String> {
    scratch.tool().arg("ps").run().success().lines().find(|row| row.starts_with(name)).map(str::to_owned)
}

#[test]
fn a_sandbox_is_listed_until_it_is_killed() {
    for mode in ROUTES {
        let scratch = Scratch::default();
        let (name, mut sandbox) = start(&scratch, mode, "sleep 100 & echo ready; read");
        let row = listed(&scratch, &name).unwrap();
        assert!(row.contains(&format!(" {}  running ", sandbox.id())) && row.contains("bash -euc 'sleep 100"), "{row}");
        scratch.launcher(mode).args(["--name", &name, "true"]).run().refuses(125, "choose another name");
        scratch.tool().args(["kill", &name]).run().prints("");
        assert_eq!(listed(&scratch, &name), None);
        sandbox.finish().ends(Status::Killed(SIGKILL));
        scratch.tool().args(["kill", &name]).run().refuses(125, "no sandbox of yours");
    }
}

#[test]
fn a_killed_launcher_frees_its_name() {
    let scratch = Scratch::default();
    let (name, mut sandbox) = start(&scratch, Mode::Rewrite, "echo ready; read");
    sandbox.signal(SIGKILL).finish().ends(Status::Killed(SIGKILL));
    scratch.launcher(Mode::Rewrite).args(["--name", &name, "echo", "again"]).run().prints("again");
}

#[test]
fn a_stopped_launcher_can_be_listed_and_killed() {
    let scratch = Scratch::default();
    let (name, mut sandbox) = start(&scratch, Mode::Rewrite, "echo ready; read");
    sandbox.signal(SIGSTOP);
    while !listed(&scratch, &name).unwrap().contains("stopped") {}
    scratch.tool().args(["kill", &name]).run().prints("");
    sandbox.finish().ends(Status::Killed(SIGKILL));
}

#[test]
fn a_signal_reaches_the_program() {
    let scratch = Scratch::default();
    let (name, mut sandbox) = start(&scratch, Mode::Rewrite, "trap 'exit 7' USR1; sleep 100 & echo ready; wait");
    scratch.tool().args(["kill", "--signal", "banana", &name]).run().refuses(125, "such as TERM");
    scratch.tool().args(["kill", "-s", "usr1", &name]).run().prints("");
    sandbox.finish().ends(Status::Exited(7));
}

#[test]
fn a_bad_name_is_refused() {
    for name in ["", "a/b", ".a", "a b", "é", &"x".repeat(65)] {
        Scratch::default().launcher(Mode::Rewrite).args(["--name", name, "true"]).run().refuses(125, "can't name");
    }
}

const CONNECT: &str = "
import socket, sys
s = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
try:
    s.connect('\\0' + sys.argv[1]); s.send(b'\\0'); print('answered' if s.recv(999) else 'refused')
except ConnectionError:
    print('refused')";

fn address(name: &str) -> String {
    format!("graphene/{}/{name}", std::fs::metadata("/proc/self").unwrap().uid())
}

#[test]
fn only_the_owner_reaches_the_socket() {
    let scratch = Scratch::default();
    let (name, _sandbox) = start(&scratch, Mode::Rewrite, "echo ready; read");
    let client = scratch.native("env").args(python(CONNECT)).arg(address(&name));
    client.run().prints("answered");
    for mode in ROUTES {
        scratch.launcher(mode).args(python(CONNECT)).arg(address(&name)).run().prints("refused");
    }
    if harness::is_root() {
        client.under(&["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]).run().prints("refused");
    }
}

#[test]
fn another_user_cannot_hold_a_name() {
    if !harness::is_root() {
        return;
    }
    let scratch = Scratch::default();
    let code = "import socket, sys; s = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
s.bind('\\0' + sys.argv[1]); s.listen(); print('held'); input()";
    let squatter = scratch.native("setpriv").arg("--reuid=65534").args(python(code));
    let mut squatter = squatter.arg(address(&unique_name(&scratch))).start();
    squatter.expect("held");
    assert_eq!(listed(&scratch, &unique_name(&scratch)), None);
    let (name, mut sandbox) = start(&scratch, Mode::Rewrite, "echo ready; read");
    scratch.launcher(Mode::Rewrite).args(["--name", &name, "true"]).run().refuses(125, "choose another name");
    scratch.tool().args(["kill", &name]).run().prints("");
    sandbox.finish().ends(Status::Killed(SIGKILL));
}

#[test]
fn a_guest_that_has_taken_every_thread_can_be_killed() {
    let code = "import threading
try:
    while True: threading.Thread(target=threading.Event().wait).start()
except RuntimeError: print('ready'); input()";
    let scratch = Scratch::default();
    let name = unique_name(&scratch);
    let flags = ["--name", &name, "--limit", "threads=10"];
    let mut sandbox = scratch.launcher(Mode::Rewrite).args(flags).args(python(code)).start();
    sandbox.expect("ready\n");
    scratch.tool().args(["kill", &name]).run().prints("");
    sandbox.finish().ends(Status::Killed(SIGKILL));
}

#[test]
fn commands_reach_a_stopped_program_and_leave_it_stopped() {
    let scratch = Scratch::default();
    for ending in ["kill", "kill --signal CONT"] {
        let (name, mut sandbox) = start(&scratch, Mode::Rewrite, "echo ready; kill -STOP $$; echo on");
        let await_stop = || while !listed(&scratch, &name).unwrap().contains("stopped") {};
        await_stop();
        scratch.tool().args(["checkpoint", &name, "-o", "saved", "--leave-running"]).run().prints("");
        await_stop();
        scratch.tool().args(ending.split(' ')).arg(&name).run().prints("");
        assert_eq!(sandbox.finish().stdout, if ending == "kill" { "ready\n" } else { "ready\non\n" });
    }
}
