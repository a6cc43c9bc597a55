//! `graphene checkpoint` and `restore`: what is kept.

mod faults;
mod trust;

use crate::named::unique_name;
use crate::{ROUTES, python, shell};
use harness::{Job, Link, Mode, Running, Scratch, Status};
use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

/// It only ends hangs.
const TIMEOUT: Duration = Duration::from_secs(300);

/// Starts a named sandbox with `words`, and waits until it says that it is ready.
#[track_caller]
fn start<'a>(scratch: &Scratch, mode: Mode, words: impl IntoIterator<Item = &'a str>) -> Running {
    let mut sandbox =
        scratch.launcher(mode).args(["--name", &unique_name(scratch)]).args(words).timeout(TIMEOUT).start();
    sandbox.expect("ready\n");
    sandbox
}

pub fn checkpoint(scratch: &Scratch, flags: &str) -> Job {
    scratch.tool().args(["checkpoint", &unique_name(scratch)]).args(flags.split_whitespace()).timeout(TIMEOUT)
}

pub fn restore(scratch: &Scratch, mode: Mode, line: &str) -> Job {
    mode.select(scratch.tool().arg("restore")).args(line.split_whitespace()).timeout(TIMEOUT)
}

/// Saves it in `saved`, which ends it.
#[track_caller]
pub fn save(scratch: &Scratch, sandbox: &mut Running) {
    checkpoint(scratch, "-o saved").run().prints("");
    sandbox.finish().success();
}

/// Restores a guest that then reads a line, and checks itself.
#[track_caller]
fn is_intact(restore: Job) {
    restore.start().send("\n").finish().prints("intact");
}

fn with_state(mode: Mode, checks: &str) -> (Scratch, Running) {
    let scratch = Scratch::default();
    scratch.write("state.py", include_str!("state.py"));
    let sandbox = start(&scratch, mode, [harness::PYTHON, "state.py", checks]);
    (scratch, sandbox)
}

#[test]
fn all_state_is_kept_and_the_source_is_unharmed() {
    for (from, to) in
        [(Mode::Rewrite, Mode::NoNamespaces), (Mode::NoNamespaces, Mode::NoCopies), (Mode::Trap, Mode::Rewrite)]
    {
        let (scratch, mut source) = with_state(from, "all");
        checkpoint(&scratch, "-o saved --leave-running").run().prints("");
        source.send("\n").finish().prints("ready\nintact");
        is_intact(restore(&scratch, to, "saved"));
        restore(&scratch, Mode::LinuxBasic, "saved").run().refuses(125, "use --host linux");
    }
}

#[test]
fn it_moves_to_the_basic_host_and_back() {
    let (scratch, mut source) = with_state(Mode::Rewrite, "basic");
    save(&scratch, &mut source);
    let mut moved = restore(&scratch, Mode::LinuxBasic, "saved").start();
    await_name(&scratch, &moved);
    checkpoint(&scratch, "-o again --leave-running").run().prints("");
    moved.send("\n").finish().prints("intact");
    is_intact(restore(&scratch, Mode::Rewrite, "again"));
}

/// Waits until a restored sandbox can be reached.
pub fn await_name(scratch: &Scratch, sandbox: &Running) {
    while !sandbox.has_ended() && !scratch.tool().arg("ps").run().success().contains(&unique_name(scratch)) {}
}

#[test]
fn it_moves_through_a_pipe_and_keeps_its_name() {
    let scratch = Scratch::default();
    let mut source = start(&scratch, Mode::Rewrite, shell("echo ready; read || echo intact"));
    let script = r#"set -o pipefail; "$@" | "$1" restore -"#;
    checkpoint(&scratch, "-o -").under(&["bash", "-c", script, "bash"]).run().prints("intact");
    source.finish().prints("ready");
}

#[test]
fn running_threads_keep_their_registers() {
    let scratch = Scratch::default();
    scratch.compile("registers", include_str!("registers.c"), Link::STATIC, &[]);
    let mut sandbox = start(&scratch, Mode::Rewrite, ["./registers"]);
    for mode in [Mode::Trap, Mode::Rewrite, Mode::LinuxBasic, Mode::Rewrite] {
        save(&scratch, &mut sandbox);
        sandbox = restore(&scratch, mode, "saved").start();
        await_name(&scratch, &sandbox);
    }
    sandbox.send("\n").finish().prints("intact");
}

#[test]
fn owners_follow_a_mount_that_is_copied() {
    let code = "import os
os.chown('/data/deep/file', 7, 8); os.setuid(7)
nameless = os.open('/tmp', os.O_TMPFILE | os.O_RDWR, 0o600); print('ready'); input()
os.fchmod(nameless, 0o400); print(open('/data/deep/file', 'a').write('x'), os.stat('/data/deep/file').st_gid)";
    let scratch = Scratch::default();
    ["old", "new"].into_iter().for_each(|folder| scratch.write(&format!("{folder}/deep/file"), ""));
    scratch.write("root.toml", "app.uid = 0");
    let flags = ["--manifest", "root.toml", "--rw", "old:/data"];
    save(&scratch, &mut start(&scratch, Mode::Rewrite, flags.into_iter().chain(python(code))));
    restore(&scratch, Mode::Rewrite, "saved --rw new:/data").start().send("\n").finish().prints("1 8");
}

#[test]
fn a_worker_takes_no_step_after_it_is_saved() {
    let scratch = Scratch::default();
    let script = "for ((turn = 1; ; turn++)); do echo $turn >> log; ((turn == 9)) && echo ready; done & read";
    let mut sandbox = start(&scratch, Mode::Rewrite, ["--rw", "."].into_iter().chain(shell(script)));
    for _ in 0..3 {
        save(&scratch, &mut sandbox);
        sandbox = restore(&scratch, Mode::Rewrite, "saved --accept-policy").start();
        await_name(&scratch, &sandbox);
    }
    save(&scratch, &mut sandbox);
    assert!(scratch.read("log").lines().zip(1..).all(|(line, turn): (_, u32)| line == turn.to_string()));
}

#[test]
fn the_clock_goes_on_in_a_split() {
    let code = "import time; print('ready'); input(); before = time.monotonic()
with open('/dev/graphene/split', 'w') as split: print('system', file=split)
print(0 <= time.monotonic() - before < 1000)";
    let scratch = Scratch::default();
    save(&scratch, &mut start(&scratch, Mode::Rewrite, python(code)));
    let elsewhen = ["unshare", "--user", "--map-current-user", "--time", "--monotonic", "99999", "--fork"];
    if scratch.native("true").under(&elsewhen).run().status == Status::Exited(0) {
        let restored = restore(&scratch, Mode::Rewrite, "saved").under(&elsewhen);
        restored.start().send("\n").finish().prints("True");
    }
}

#[test]
fn each_version_of_the_format_still_restores() {
    let scratch = Scratch::default();
    scratch.write("bare.toml", "fs.system = false");
    scratch.write("saved", include_bytes!("version-1.ckpt"));
    for mode in [Mode::Rewrite, Mode::LinuxBasic] {
        let restored =
            restore(&scratch, mode, "saved --any-cpu --manifest bare.toml --name").arg(unique_name(&scratch));
        restored.start().send("\n").finish().prints("file pipe socket queue 42 10 7");
    }
}

#[test]
fn a_listener_is_bound_again_and_a_connection_is_reset() {
    let (scratch, address) = (Scratch::default(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let code = format!(
        "import socket
server = socket.create_server(('127.0.0.1', {})); print('ready')
old = server.accept()[0]; print('accepted')
try: old.recv(1)
except ConnectionResetError: print('reset')
server.accept()[0].send(b'new')",
        address.port()
    );
    let rule = address.to_string();
    let mut source = start(&scratch, Mode::Rewrite, ["--listen", &rule].into_iter().chain(python(&code)));
    let _old = TcpStream::connect(address).unwrap();
    save(&scratch, source.expect("accepted\n"));

    let rival = TcpListener::bind(address).unwrap();
    restore(&scratch, Mode::Rewrite, "saved").run().refuses(125, &rule);
    drop(rival);
    let (mut restored, mut answer) = (restore(&scratch, Mode::Rewrite, "saved").start(), String::new());
    restored.expect("reset\n");
    TcpStream::connect(address).and_then(|mut new| new.read_to_string(&mut answer)).unwrap();
    assert_eq!(answer, "new");
    restored.finish().success();
}

#[test]
fn a_warm_checkpoint_starts_many_copies() {
    let code = "import os; table = list(range(99999))
print(open('/dev/graphene/checkpoint').read().strip(), sum(table), input(), os.urandom(8).hex())";
    let scratch = Scratch::default();
    let launch = |flags: &[&str]| scratch.launcher(Mode::Rewrite).args(flags).timeout(TIMEOUT);
    launch(&[]).args(python(code)).start().send("a\n").expect("none 4999850001 a").finish().success();
    launch(&["--checkpoint", "warm", "true"]).run().refuses(125, "must read /dev/graphene/checkpoint");
    launch(&["--checkpoint", "/dev/full"]).args(python(code)).run().refuses(125, "/dev/full");
    launch(&["--checkpoint", "warm"]).args(python(code)).run().prints("");
    let copies = [Mode::Rewrite, Mode::Rewrite, Mode::LinuxBasic].map(|mode| restore(&scratch, mode, "warm").start());
    let lines = copies.map(|mut copy| copy.send("b\n").expect("restored 4999850001 b").finish().success().to_owned());
    assert_ne!(lines[0], lines[1]);
}

#[test]
fn a_parallel_make_builds_the_same_however_often_it_moves() {
    let scratch = Scratch::default();
    for index in 0..12 {
        scratch.write(
            &format!("part{index}.c"),
            format!("#include <stdio.h>\nvoid part{index}(void) {{ puts(\"{index}\"); }}"),
        );
    }
    scratch.write("main.c", "int main(void) {}");
    scratch.write("Makefile", "program: $(patsubst %.c,%.o,$(sort $(wildcard *.c)))\n\t$(CC) $^ -o $@\n");
    scratch.native("sh").args(["-c", "make -s -j4 && mv program native && rm *.o"]).timeout(TIMEOUT).run().prints("");

    let script = "echo ready; make -s -j4; touch done; read";
    let mut sandbox = start(&scratch, Mode::Rewrite, ["--rw", "."].into_iter().chain(shell(script)));
    let mut modes = [Mode::NoNamespaces, Mode::Rewrite, Mode::NoCopies].into_iter().cycle();
    for round in 0..40 {
        let moment = std::time::UNIX_EPOCH.elapsed().unwrap().subsec_micros() % (40 + 10 * round);
        std::thread::sleep(Duration::from_millis(moment.into()));
        if scratch.path("done").exists() {
            break;
        }
        save(&scratch, &mut sandbox);
        sandbox = restore(&scratch, modes.next().unwrap(), "saved").start();
        await_name(&scratch, &sandbox);
    }
    sandbox.send("\n").finish().success();
    scratch.native("cmp").args(["program", "native"]).run().prints("");
}

#[test]
fn exec_runs_a_program_beside_the_first() {
    for mode in ROUTES.into_iter().chain([Mode::LinuxBasic]) {
        let scratch = Scratch::default();
        let mut sandbox = start(&scratch, mode, shell("echo private > /tmp/note; echo ready; read"));
        let exec = |words: &[&str]| scratch.tool().args(["exec", &unique_name(&scratch)]).args(words);
        exec(&["cat", "/tmp/note", "-"]).start().send("typed\n").finish().prints("private\ntyped");
        exec(&shell("exit 9")).run().ends(Status::Exited(9));
        exec(&["no-such-program"]).run().refuses(127, "not found");
        let mut sleeper = exec(&shell("echo asleep; exec sleep 100")).start();
        sleeper.expect("asleep").signal(libc::SIGTERM).finish().ends(Status::Killed(libc::SIGTERM));
        sandbox.send("\n").finish().prints("ready");
    }
}
