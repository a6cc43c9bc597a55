//! Picoprocesses are killed from the host, PID 1 among them.

use super::python;
use harness::{Mode, Running, Scratch};
use std::collections::BTreeSet;
use std::fs;

/// Says `alone`, and then starts PID 1. `step` says a word, and waits for a line.
const PRELUDE: &str = "
import ctypes, errno, fcntl, mmap, os, select, signal, struct
libc = ctypes.CDLL(None, use_errno=True)
def step(word): print(word); input()
def call(name, *arguments):
    result = getattr(libc, name)(*arguments)
    return errno.errorcode[ctypes.get_errno()] if result == -1 else result
def semop(set, change, flags=0): return call('semop', set, struct.pack('Hhh', 0, change, flags), 1)
def spawn(body):
    if not (child := os.fork()): body(); os._exit(0)
    return child
UNDO = 0x1000
step('alone')
os.waitpid(spawn(int), 0)
";

pub fn descendants(root: u32) -> BTreeSet<u32> {
    let threads = fs::read_dir(format!("/proc/{root}/task")).into_iter().flatten().flatten();
    let lists = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    let children: Vec<u32> = lists.collect::<String>().split_whitespace().map(|pid| pid.parse().unwrap()).collect();
    children.iter().flat_map(|&child| descendants(child)).chain(children.iter().copied()).collect()
}

/// Lets the program run up to `word`, and gives the one host process that this has added.
fn newcomer(program: &mut Running, word: &str) -> u32 {
    let before = descendants(program.id());
    program.send("\n").expect(word);
    // A child that has been waited for may take a moment to leave the host.
    for _ in 0..2000 {
        if let [one] = descendants(program.id()).difference(&before).collect::<Vec<_>>()[..] {
            return *one;
        }
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    panic!("{word:?} didn't add exactly one process");
}

fn signal(scratch: &Scratch, name: &str, pid: u32) {
    scratch.native("bash").args(["-c", &format!("kill -{name} {pid}")]).run().success();
}

fn kill(scratch: &Scratch, pid: u32) {
    signal(scratch, "KILL", pid);
}

/// Gives the program, waiting in its first step, and PID 1's ID on the host.
fn start(scratch: &Scratch, mode: Mode, code: &str) -> (Running, u32) {
    let mut program = scratch.launcher(mode).args(python(&format!("{PRELUDE}step('led'){code}"))).start();
    let leader = newcomer(program.expect("alone"), "led");
    (program, leader)
}

#[test]
fn a_removed_watch_holds_nothing_on_the_host() {
    let code = "
watcher = libc.inotify_init()
step('before')
for path in b'/proc/cpuinfo', b'/proc/meminfo', b'/dev/null':
    assert libc.inotify_rm_watch(watcher, libc.inotify_add_watch(watcher, path, 2)) == 0
step('after')";
    let scratch = Scratch::default();
    let (mut program, _) = start(&scratch, Mode::Rewrite, code);
    let mut descriptors_at = |word| {
        let processes = descendants(program.send("\n").expect(word).id());
        let entries = processes.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten());
        let files = entries.flatten().filter_map(|entry| entry.path().read_link().ok());
        files.filter(|file| file.to_string_lossy().starts_with("/memfd:")).count()
    };
    assert_eq!(descriptors_at("before"), descriptors_at("after"));
}

#[test]
fn a_killed_child_leaves_nothing_held() {
    let code = "
set, lock = libc.semget(0, 1, 0o600), open('/tmp/lock', 'w')
semop(set, 1)
child = spawn(lambda: (semop(set, -1, UNDO), fcntl.lockf(lock, fcntl.LOCK_EX), print('held'), signal.pause()))
semop(set, 0)
print('after', semop(set, -1), fcntl.lockf(lock, fcntl.LOCK_EX), os.waitpid(child, 0)[1])";
    for mode in [Mode::Rewrite, Mode::LinuxBasic] {
        let scratch = Scratch::default();
        let (mut program, _) = start(&scratch, mode, code);
        kill(&scratch, newcomer(&mut program, "held"));
        program.expect("after 0 None 9\n").finish().success();
    }
}

#[test]
fn processes_locks_and_offsets_outlive_the_leader() {
    let code = "
log = os.open('/tmp/log', os.O_RDWR | os.O_CREAT)
ready, go = os.pipe(), os.pipe()
def holder():
    fcntl.lockf(log, fcntl.LOCK_EX); os.write(log, b'a'); os.write(ready[1], b'.')
    os.read(go[0], 1); os.write(log, b'c'); os._exit(7)
child, sleeper = spawn(holder), spawn(signal.pause)
os.read(ready[0], 1)
step('held')
try: fcntl.lockf(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError: os.write(log, b'b')
os.write(go[1], b'.'); os.kill(sleeper, signal.SIGTERM); fcntl.lockf(log, fcntl.LOCK_EX)
print([os.waitpid(pid, 0)[1] for pid in (child, sleeper, spawn(int))], os.pread(log, 9, 0))";
    for mode in [Mode::Rewrite, Mode::LinuxBasic] {
        let scratch = Scratch::default();
        let (mut program, leader) = start(&scratch, mode, code);
        program.send("\n").expect("held");
        kill(&scratch, leader);
        program.send("\n").expect("[1792, 15, 0] b'abc'\n").finish().success();
    }
}

#[test]
fn only_objects_in_shared_memory_outlive_the_leader() {
    let code = "
set, unused = libc.semget(5, 1, 0o1600), libc.msgget(0, 0o600)
mailbox = libc.mq_open(b'/box', os.O_RDWR | os.O_CREAT, 0o600, None)
semop(set, 1)
holder = spawn(lambda: (semop(set, -1, UNDO), signal.pause()))
semop(set, 0)
waiter = spawn(lambda: print('waiter', semop(set, -1)))
step('held')
os.kill(holder, signal.SIGKILL); os.waitpid(waiter, 0); select.select([mailbox], [], [])
print('after', call('semget', 5, 0, 0), call('msgsnd', unused, struct.pack('l', 1), 0, 0), call('mq_send', mailbox, b'', 0, 0))";
    for (mode, ending) in
        [(Mode::Rewrite, "waiter 0\nafter 0 EIDRM EIO\n"), (Mode::LinuxBasic, "waiter EIDRM\nafter ENOENT EIDRM EIO\n")]
    {
        let scratch = Scratch::default();
        let (mut program, leader) = start(&scratch, mode, code);
        program.send("\n").expect("held");
        kill(&scratch, leader);
        program.send("\n").expect(ending).finish().success();
    }
}

/// `change` sets a counter, a timer and an offset, and `look` reads them.
const CELLS: &str = "
counter, timer, log = os.eventfd(0), libc.timerfd_create(1, 0), os.open('/tmp/log', os.O_RDWR | os.O_CREAT)
def change():
    os.eventfd_write(counter, 5); libc.timerfd_settime(timer, 0, struct.pack('4l', 0, 0, 0, 1), None); os.write(log, b'abc')
def attempt(body):
    try: return body()
    except OSError as error: return errno.errorcode[error.errno]
def look():
    select.select([timer], [], [])
    print(*map(attempt, [lambda: os.eventfd_read(counter), lambda: os.eventfd_read(timer), lambda: os.lseek(log, 0, 1)]))";

#[test]
fn what_an_ended_child_changed_outlives_the_leader() {
    let scratch = Scratch::default();
    let code = format!("{CELLS}\nos.waitpid(spawn(change), 0); step('changed'); look()");
    let (mut program, leader) = start(&scratch, Mode::LinuxBasic, &code);
    program.send("\n").expect("changed");
    kill(&scratch, leader);
    program.send("\n").expect("5 1 3\n").finish().success();
}

#[test]
fn what_only_the_dead_knew_gives_an_error() {
    let scratch = Scratch::default();
    let code = format!("{CELLS}\nspawn(lambda: (change(), print('changed'), signal.pause())); input(); look()");
    let (mut program, leader) = start(&scratch, Mode::LinuxBasic, &code);
    let child = newcomer(&mut program, "changed");
    signal(&scratch, "STOP", leader);
    kill(&scratch, child);
    kill(&scratch, leader);
    program.send("\n").expect("EIO EIO EIO\n").finish().success();
}

#[test]
fn a_killed_owner_gives_up_a_robust_mutex() {
    let code = "
memory, attributes = mmap.mmap(-1, 4096), ctypes.create_string_buffer(8)
mutexes = [ctypes.byref(ctypes.c_char.from_buffer(memory, 64 * protocol)) for protocol in (0, 1)]
libc.pthread_mutexattr_setpshared(attributes, 1); libc.pthread_mutexattr_setrobust(attributes, 1)
for protocol, mutex in enumerate(mutexes):
    libc.pthread_mutexattr_setprotocol(attributes, protocol); libc.pthread_mutex_init(mutex, attributes)
def lock(): return [libc.pthread_mutex_lock(mutex) for mutex in mutexes]
spawn(lambda: (lock(), print('held'), signal.pause()))
input(); print('after', lock() == [errno.EOWNERDEAD] * 2)";
    let scratch = Scratch::default();
    let (mut program, _) = start(&scratch, Mode::Rewrite, code);
    let child = newcomer(&mut program, "held");
    program.send("\n");
    kill(&scratch, child);
    program.expect("after True\n").finish().success();
}

/// The holder goes on while PID 1 is stopped, which shows that it has both sets to itself.
#[test]
fn a_killed_holder_of_leases_leaves_the_right_state_or_none() {
    let code = "
undone, changed = (libc.semget(0, 1, 0o600) for _ in range(2))
semop(undone, 3)
def holder():
    for turn in range(100): semop(undone, turn % 2 * 2 - 1, UNDO); semop(changed, 1, UNDO)
    step('lent')
    print('alone', semop(undone, -2, UNDO), semop(changed, 1)); signal.pause()
os.waitpid(spawn(holder), 0)
print('after', call('semctl', undone, 0, 12), semop(changed, -1))";
    let scratch = Scratch::default();
    let (mut program, leader) = start(&scratch, Mode::LinuxBasic, code);
    let child = newcomer(&mut program, "lent");
    signal(&scratch, "STOP", leader);
    program.send("\n").expect("alone 0 0");
    kill(&scratch, child);
    signal(&scratch, "CONT", leader);
    program.expect("after 3 EIDRM\n").finish().success();
}

/// Some of the deaths fall between a copy and its announcement.
#[test]
fn a_parent_that_is_killed_in_a_fork_leaves_no_child_out_of_reach() {
    let code = "
def forker():
    os.setpgid(0, 0); step('ready')
    for turn in range(100000):
        if turn == 10: print('forking')
        child = spawn(signal.pause); os.kill(child, signal.SIGKILL); os.waitpid(child, 0)
while True:
    reader, writer = os.pipe()
    parent = spawn(forker); os.close(writer); os.waitpid(parent, 0)
    call('kill', -parent, signal.SIGKILL)
    step(f'closed {os.read(reader, 1)}')";
    let scratch = Scratch::default();
    let (mut program, _) = start(&scratch, Mode::Rewrite, code);
    for _ in 0..12 {
        let parent = newcomer(&mut program, "ready");
        program.send("\n").expect("forking");
        kill(&scratch, parent);
        program.expect("closed b''");
    }
}
