//! `/dev/graphene/split`, as programs use it. What holds against a hostile worker is tested in `pal/linux/tests`.

use crate::audit::{assert_logged, entries};
use crate::{ROUTES, launch, python};
use harness::{Job, Mode, Scratch, Status};
use std::net::TcpListener;

const PRELUDE: &str = r"
import errno, os, signal, socket, sys, time
def split(*words):
    file = os.open('/dev/graphene/split', os.O_WRONLY)
    try: os.write(file, b''.join(os.fsencode(word) + b'\0' for word in words))
    finally: os.close(file)
def failure(call, *arguments):
    try: call(*arguments)
    except OSError as error: return errno.errorcode[error.errno]
def in_child(body):
    child = os.fork()
    if not child:
        try: os._exit(body() or 0)
        finally: sys.excepthook(*sys.exc_info()); os._exit(99)
    return child
def status(child): return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
";

fn with_users() -> Scratch {
    let scratch = Scratch::default();
    scratch.write("../users/alice/notes", "hers\n");
    scratch.write("../users/bob/notes", "his\n");
    scratch
}

fn server(scratch: &Scratch, mode: Mode, flags: &str, code: &str) -> Job {
    let job = scratch.launcher(mode).args(["--rw", "../users:/users"]).args(flags.split_whitespace());
    job.args(python(&format!("{PRELUDE}{code}")))
}

#[test]
fn a_shell_confines_a_subshell_and_then_itself() {
    let script = "echo old > /tmp/file
(echo system rw=/users/alice > /dev/graphene/split || exit; ls /users /tmp/file; echo new > /users/alice/new; exit 7)
echo $? $(cat /users/*/n*)
echo system ro=/users/bob > /dev/graphene/split
cat /users/*/notes; touch /users/bob/notes 2> /dev/null || exit 3";
    for (mode, shell) in [Mode::Rewrite, Mode::NoNamespaces, Mode::NoCopies].into_iter().zip(["bash", "sh", "bash"]) {
        let scratch = with_users();
        scratch.write("script", script);
        let outcome = scratch.launcher(mode).args(["--rw", "../users:/users", shell, "script"]).run();
        assert_eq!(outcome.stdout, "/users:\nalice\n7 new hers his\nhis\n", "{outcome}");
        outcome.ends(Status::Exited(3));
    }
}

#[test]
fn a_worker_goes_on_with_its_state_and_the_streams_that_it_names() {
    let code = "
import mmap
(near, far), (reader, writer) = socket.socketpair(), os.pipe()
kept, dropped = os.open('/users/bob/notes', os.O_RDONLY), os.open('/users/bob', os.O_RDONLY)
mapped = mmap.mmap(kept, 0, prot=mmap.PROT_READ)
os.chdir('/users/alice')
def worker():
    pid = os.getpid()
    signal.alarm(1000)
    split('system', 'ro=.', *(f'keep={fd}' for fd in (far.fileno(), writer, kept)))
    print(os.getpid() == pid, os.getppid(), signal.alarm(0) > 0, open('notes').read().strip(), mapped[:3])
    print(os.read(kept, 3), failure(os.fstat, dropped), failure(os.kill, 2, 0), status(in_child(lambda: 5)))
    os.write(writer, b'ready')
    data, fds, _, _ = socket.recv_fds(far, 9, 1)
    far.sendall(data * 100_000 + bytes(len(fds)))
child = in_child(worker)
far.close()
os.read(reader, 5)
socket.send_fds(near, [b'ping'], [dropped])
print(near.makefile('rb').read() == b'ping' * 100_000, status(child))";
    for mode in ROUTES {
        server(&with_users(), mode, "", code).run().prints("True 1 True hers b'his'\nb'his' EBADF ESRCH 5\nTrue 0");
    }
}

#[test]
fn a_worker_is_signalled_stopped_and_waited_for_as_any_child() {
    let code = "
def start():
    reader, writer = os.pipe()
    def worker():
        split(f'keep={writer}')
        signal.signal(signal.SIGUSR1, lambda *_: os._exit(42))
        os.write(writer, b'!')
        while True: time.sleep(0.05)
    child = in_child(worker)
    os.close(writer)
    os.read(reader, 1)
    return child, reader
for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGKILL):
    child, reader = start()
    os.kill(child, signal.SIGSTOP)
    assert os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1])
    os.kill(child, signal.SIGCONT)
    os.kill(child, number)
    print(status(child), os.read(reader, 1))
start()";
    for mode in ROUTES {
        // The last worker holds the output open, unless it ends with the whole.
        server(&with_users(), mode, "", code).run().prints("42 b''\n-15 b''\n-9 b''");
    }
}

#[test]
fn a_refusal_changes_nothing_and_is_logged() {
    let code = "
import mmap, threading
listener = socket.create_server(('127.0.0.1', 0))
for word in ('rw=/usr', 'ro=/proc/self', 'ro=/absent', 'rw=/tmp/../dev/shm', 'connect=*:80', 'listen=x', 'all', 'keep=99', f'keep={listener.fileno()}'):
    print(failure(split, word), end=' ')
with mmap.mmap(-1, 1): print(failure(split, 'system'), end=' ')
threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
print(failure(split, 'system'), os.listdir('/users/bob'))";
    let scratch = with_users();
    let expected = "EACCES ELOOP ENOENT EACCES EACCES EINVAL EINVAL EBADF ENOTSUP EBUSY EBUSY ['notes']";
    server(&scratch, Mode::Rewrite, "--audit ../log", code).run().prints(expected);
    assert_logged(&entries(&scratch), ["monitor", "split", "/usr"]);
    assert_logged(&entries(&scratch), ["monitor", "split", "*:80"]);
    server(&scratch, Mode::LinuxBasic, "", "print(failure(split, 'system'))").run().prints("ENOTSUP");
}

#[test]
fn a_worker_has_only_the_rules_that_it_keeps_and_a_loopback_of_its_own() {
    let servers = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [kept, dropped] = servers.each_ref().map(|server| server.local_addr().unwrap().port());
    let code = format!(
        "
private = socket.create_server(('127.0.0.1', 0))
ports = {kept}, {dropped}, private.getsockname()[1]
def connect(): print(*(failure(socket.socket().connect, ('127.0.0.1', port)) for port in ports))
connect()
status(in_child(lambda: split('system', 'connect=tcp:127.0.0.1:{kept}') or connect()))"
    );
    let (scratch, flags) =
        (with_users(), format!("--audit ../log --connect 127.0.0.1:{kept} --connect 127.0.0.1:{dropped}"));
    server(&scratch, Mode::Rewrite, &flags, &code).run().prints("None None None\nNone EACCES EACCES");
    assert_logged(&entries(&scratch), ["monitor", "connect", &format!("tcp:127.0.0.1:{dropped}")]);
    assert!(entries(&scratch).iter().all(|entry| entry["action"] != "connect" || entry["split"] == 3));
}

#[test]
fn nesting_and_number_are_bounded() {
    let code = "
split('ro=/users')
reader, writer = os.pipe()
def worker():
    os.write(writer, (failure(split, f'keep={writer}') or 'split').encode())
    time.sleep(1000)
children = []
for _ in range(5):
    children.append(in_child(worker))
    print(os.read(reader, 9).decode(), end=' ')
print(failure(split, 'rw=/users/bob'))";
    server(&with_users(), Mode::Rewrite, "", code).run().prints("split split split split EAGAIN EAGAIN");
    for mode in ROUTES {
        let code = "print(*(failure(split, word) for word in ('ro=/users', 'rw=/users/bob', 'ro=/users/bob', 'ro=/', 'ro=/')))";
        server(&with_users(), mode, "", code).run().prints("None EACCES None None ENOSPC");
    }
}

#[test]
fn a_mount_in_a_system_directory_is_not_kept_with_it() {
    let scratch = with_users();
    let script = "echo system > /dev/graphene/split && ls -A /usr/include";
    launch(&scratch, "--ro ../users:/usr/include sh -c").arg(script).run().prints("");
    let script =
        "cat /usr/include/stdio.h; echo system > /dev/graphene/split && { cat /usr/include/stdio.h; echo $?; }";
    for mode in [Mode::Rewrite, Mode::NoNamespaces] {
        let flags = ["--ro", "../users/bob/notes:/usr/include/stdio.h", "sh", "-c", script];
        assert_eq!(scratch.launcher(mode).args(flags).run().stdout, "his\n1\n");
    }
}

#[test]
fn splits_count_against_the_limits_of_the_whole_while_they_last() {
    let hoard = "
def worker(stays):
    split('system', f'keep={writer}')
    open('/tmp/file', 'wb').write(bytes(6 << 20))
    os.write(writer, b'!')
    if stays: time.sleep(1000)
reader, writer = os.pipe()
print(*(status(in_child(lambda: worker(False))) for _ in range(4)))
for _ in range(3): in_child(lambda: worker(True))
time.sleep(1000)";
    let crowd = "
def worker():
    split('system')
    for count in range(20):
        if failure(in_child, lambda: time.sleep(1000)): return count
print(status(in_child(worker)))";
    for mode in ROUTES {
        let outcome = server(&with_users(), mode, "--limit tmp_size=14M", hoard).run();
        assert!(outcome.stdout == "0 0 0 0\n" && outcome.stderr.contains("tmp_size"), "{outcome}");
        // The server, the stand-in, the worker and its PID 1 are four.
        server(&with_users(), mode, "--limit processes=8", crowd).run().prints("4");
    }
}

#[test]
fn a_split_ends_when_the_launcher_is_killed() {
    for mode in ROUTES {
        let scratch = with_users();
        let mut running =
            server(&scratch, mode, "", "split('system'); split('system'); print('in'); time.sleep(1000)").start();
        // This waits for the output to be closed.
        running.expect("in\n").signal(libc::SIGKILL).finish().ends(Status::Killed(libc::SIGKILL));
    }
}

#[test]
fn the_terminal_serves_a_worker_and_interrupts_its_children() {
    let scratch = Scratch::default();
    let script =
        r#"echo system > /dev/graphene/split; trap : INT; read word; sh -c "echo got $word; exec sleep 1000"; echo $?"#;
    let mut running = launch(&scratch, "bash -c").arg(script).start_on_terminal();
    running.send("it\n").expect("got it").send("\x03").expect("130").finish().ends(Status::Exited(0));
}
