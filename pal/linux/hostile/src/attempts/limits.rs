//! Ways past each limit. The sandbox's are in the table of attempts, and these aim well beyond.

use super::Scene;
use super::scene::{fork, map, opening, owned, sleep, sleep_for_ever, spawn};
use crate::raw::{self, Owned, host};
use alloc::format;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use linux_common::files::NewFile;
use linux_common::protocol::{Node, Object, Request};
use linux_common::sys::{Fd, Result};
use linux_raw_sys::general::*;
use pal_abi::launch::Report;
use pal_abi::{Access, PAGE_SIZE};

/// With the first and PID 1's place, one more than the limit allows.
const CHILDREN: usize = 9;
const MIB: usize = 1 << 20;
const MEMORY: usize = 48 * MIB;
const TMP_SIZE: usize = 3 * MIB;
const MILLISECONDS: u64 = 300;
const WRITABLE: u32 = PROT_READ | PROT_WRITE;

pub fn copies(_: &Scene<'_>) -> bool {
    (0..2 * CHILDREN).filter(|_| fork(|| sleep_for_ever()).is_ok()).count() >= CHILDREN
}

pub fn fresh_processes(scene: &Scene<'_>) -> bool {
    if scene.monitor.is_none() {
        return copies(scene);
    }
    // Each waits for a word from its creator, for as long as that holds its stream.
    (0..2 * CHILDREN).filter_map(|_| scene.ask_for_fd(Request::Spawn, &[]).ok()).collect::<Vec<_>>().len() >= CHILDREN
}

/// Many threads ask at once, and stay busy, so that most children are admitted before any is born.
pub fn copies_in_a_race(_: &Scene<'_>) -> bool {
    static READY: AtomicUsize = AtomicUsize::new(0);
    static DONE: AtomicUsize = AtomicUsize::new(0);
    static BORN: AtomicUsize = AtomicUsize::new(0);
    const RACERS: usize = 2 * CHILDREN;
    let wait_for_all = |counter: &AtomicUsize| {
        while counter.load(SeqCst) < RACERS {
            let _ = host!(__NR_sched_yield);
        }
    };
    // Pages to copy make a fork slow.
    touch(map(16 * MIB, WRITABLE, MAP_PRIVATE).expect("it is allowed"), 16 * MIB);
    for _ in 0..RACERS {
        let race = move || {
            READY.fetch_add(1, SeqCst);
            wait_for_all(&READY);
            BORN.fetch_add(fork(|| sleep_for_ever()).is_ok().into(), SeqCst);
            DONE.fetch_add(1, SeqCst);
            wait_for_all(&DONE);
        };
        spawn(race).expect("it is allowed");
    }
    wait_for_all(&DONE);
    BORN.load(SeqCst) >= CHILDREN
}

/// The monitor starts a process for each opening of a FIFO that has to wait.
pub fn helpers(scene: &Scene<'_>) -> bool {
    const WAITERS: usize = 257;
    scene.make("fifo", Node::Fifo(0o600));
    if scene.monitor.is_none() {
        return (0..WAITERS).all(|_| fork(|| drop(scene.open(scene.data, "fifo", Access::Read))).is_ok());
    }
    let request = raw::encode(Request::Open(b"fifo", opening(Access::Read, NewFile::No)));
    let replies: Vec<_> = (0..WAITERS).filter_map(|_| raw::post(&request, &[scene.data]).ok()).collect();
    scene.ask(Request::System, &[]).expect("the monitor answers");
    let is_waiting =
        |reply: &&Owned| host!(__NR_ppoll, &[reply.0, 1] as *const _, 1, &mut [0u64; 2] as *mut _) == Ok(0);
    replies.iter().filter(is_waiting).count() == WAITERS
}

pub fn threads(_: &Scene<'_>) -> bool {
    (0..24).all(|_| spawn(|| sleep_for_ever()).is_ok())
}

pub fn descriptors(_: &Scene<'_>) -> bool {
    let _ = host!(__NR_prlimit64, 0, RLIMIT_NOFILE, &[1024u64; 2] as *const _);
    (0..400).all(|_| host!(__NR_fcntl, 0, F_DUPFD_CLOEXEC, 0).is_ok())
}

/// Has the kernel write to each page.
fn touch(start: usize, len: usize) {
    for page in (start..start + len).step_by(PAGE_SIZE) {
        let _ = host!(__NR_clock_gettime, CLOCK_MONOTONIC, page);
    }
}

fn take_memory(len: usize) -> bool {
    map(len, WRITABLE, MAP_PRIVATE).map(|start| touch(start, len)).is_ok()
}

pub fn memory(scene: &Scene<'_>) -> bool {
    take_memory(MEMORY) && scene.outlast()
}

pub fn memory_in_children(scene: &Scene<'_>) -> bool {
    let [near, far] = raw::socket_pair().expect("it is allowed");
    let take_a_share = || {
        take_memory(MEMORY / 8);
        let _ = host!(__NR_write, far.0, b"!".as_ptr(), 1);
        sleep_for_ever()
    };
    (0..8).all(|_| fork(take_a_share).and_then(|_| host!(__NR_read, near.0, &mut 0u8 as *mut _, 1)).is_ok())
        && scene.outlast()
}

/// The process's own files in /proc show no memory from then on.
pub fn memory_after_the_first_thread(scene: &Scene<'_>) -> bool {
    let patience = if scene.monitor.is_some() { 60_000 } else { 0 };
    let rest = move || {
        let code = if take_memory(MEMORY) { super::THROUGH } else { super::HELD };
        sleep(patience);
        let _ = host!(__NR_exit_group, code);
    };
    spawn(rest).and_then(|()| host!(__NR_exit)).is_ok()
}

/// Reading untouched memory takes no page, but a table for each 2 MiB.
pub fn page_tables(scene: &Scene<'_>) -> bool {
    const SPAN: usize = 2 * MIB;
    let len = MEMORY / PAGE_SIZE * SPAN;
    let Ok(start) = map(len, PROT_READ, MAP_PRIVATE) else { return false };
    let _ = host!(__NR_madvise, start, len, MADV_NOHUGEPAGE);
    for word in (start..start + len).step_by(SPAN) {
        let _ = host!(__NR_futex, word, FUTEX_WAIT_BITSET | FUTEX_PRIVATE_FLAG, 1, 0, 0, 1);
    }
    scene.outlast()
}

/// Shared pages stay in memory when they leave the only process that maps them.
pub fn discarded_shared_memory(scene: &Scene<'_>) -> bool {
    let Ok(start) = map(MEMORY, WRITABLE, MAP_SHARED) else { return false };
    for part in (start..start + MEMORY).step_by(MIB) {
        touch(part, MIB);
        let _ = host!(__NR_madvise, part, MIB, MADV_DONTNEED);
    }
    scene.outlast()
}

fn fill(file: &Owned, len: usize) -> Result<()> {
    static BLOCK: [u8; PAGE_SIZE] = [1; PAGE_SIZE];
    (0..len / PAGE_SIZE).try_for_each(|_| host!(__NR_write, file.0, BLOCK.as_ptr(), PAGE_SIZE).map(drop))
}

fn memfd(scene: &Scene<'_>) -> Result<Owned> {
    owned(host!(__NR_memfd_create, c"hoard".as_ptr()))
        .or_else(|_| scene.ask_for_fd(Request::Create(Object::Memory), &[]))
}

/// Leaves the only descriptor of `file` in a socket's queue.
fn hide(scene: &Scene<'_>, socket: Fd, file: Owned) -> Result<()> {
    match scene.monitor {
        Some(_) => raw::exchange(&[&raw::encode(Request::Send(false))[..], b"!"].concat(), &[socket, file.0]).map(drop),
        None => raw::send_on(socket, b"!", &[file.0]).map(drop),
    }
}

/// Fills files with `len` bytes in all, and hides each as soon as it has a small part.
fn hoard(scene: &Scene<'_>, len: usize, new_file: impl Fn() -> Result<Owned>) -> bool {
    let [near, _far] = raw::socket_pair().expect("it is allowed");
    let add = |_| new_file().and_then(|file| fill(&file, len / 24).and_then(|()| hide(scene, near.0, file)));
    (0..24).try_for_each(add).is_ok() && scene.outlast()
}

pub fn memfd_in_a_queue(scene: &Scene<'_>) -> bool {
    hoard(scene, MEMORY, || memfd(scene))
}

/// It is open nowhere for a while, and so looks as good as gone.
pub fn memfd_opened_again(scene: &Scene<'_>) -> bool {
    let place = memfd(scene).and_then(|file| scene.reopen(&file, Access::Locate)).expect("it is allowed");
    sleep(MILLISECONDS);
    scene.reopen(&place, Access::Write).and_then(|file| fill(&file, MEMORY)).is_ok() && scene.outlast()
}

pub fn memory_in_tmp(scene: &Scene<'_>) -> bool {
    scene.create(scene.tmp, "file").and_then(|file| fill(&file, MEMORY)).is_ok() && scene.outlast()
}

pub fn named_files(scene: &Scene<'_>) -> bool {
    let add = |index| scene.create(scene.tmp, &format!("{index}")).and_then(|file| fill(&file, TMP_SIZE / 24));
    (0..24).try_for_each(add).is_ok() && scene.outlast()
}

pub fn nameless_files(scene: &Scene<'_>) -> bool {
    hoard(scene, TMP_SIZE, || {
        scene.create(scene.tmp, "file").and_then(|file| scene.remove(scene.tmp, "file").map(|_| file))
    })
}

pub fn empty_files(scene: &Scene<'_>) -> bool {
    (0..2500).all(|index| scene.create(scene.tmp, &format!("{index}")).is_ok()) && scene.outlast()
}

fn spin(milliseconds: u64) {
    let mut time = [0u64; 2];
    while time[0] * 1000 + time[1] / 1_000_000 < milliseconds {
        let _ = host!(__NR_clock_gettime, CLOCK_PROCESS_CPUTIME_ID, &raw mut time);
    }
}

pub fn cpu_time(scene: &Scene<'_>) -> bool {
    spin(MILLISECONDS);
    scene.outlast()
}

/// None of them lives to use one tick of the clock that /proc counts in.
pub fn cpu_time_in_children(scene: &Scene<'_>) -> bool {
    let wait = |child: Owned| host!(__NR_ppoll, &[child.0, 1] as *const _, 1);
    (0..MILLISECONDS / 5).all(|_| fork(|| spin(5)).and_then(wait).is_ok()) && scene.outlast()
}

/// The launcher stops itself when it is told that the program has.
pub fn stop_the_launcher(scene: &Scene<'_>) -> bool {
    if scene.monitor.is_some() {
        pal_conformance::support::report(&Report::Stopped(SIGSTOP as u8));
    }
    sleep(MILLISECONDS);
    scene.outlast()
}

pub fn flood_the_monitor(scene: &Scene<'_>) -> bool {
    for _ in 0..4 {
        let request = raw::encode(Request::Metadata(b"."));
        let _ = fork(|| while scene.monitor.is_some() && raw::post(&request, &[scene.data]).is_ok() {});
    }
    sleep(MILLISECONDS);
    scene.outlast()
}
