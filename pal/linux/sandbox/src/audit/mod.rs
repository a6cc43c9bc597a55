//! `--audit`. Any process outside the picoprocesses calls [`record`], and one of its own writes the [`Log`].

mod log;

pub use log::Log;

use crate::channel::{self, NO_FDS};
use crate::plan::guest_path;
use pal_abi::launch::{Denial, Mount, MountKind, Report};
use rustix::event::PollFlags;
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A longer subject is cut. No path is that long.
const MAX_SUBJECT: usize = 8192;

/// Who says that something was denied.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Source {
    Monitor,
    /// A picoprocess, which can make reports up or keep quiet.
    Guest,
}

#[derive(Serialize, Deserialize)]
struct Entry<'a> {
    source: Source,
    /// The PID of the worker, in a split sandbox; else 0.
    split: u32,
    action: &'a str,
    subject: &'a [u8],
    reason: &'a str,
}

/// The way to the log, which the processes that the launcher forks inherit.
struct Line {
    socket: OwnedFd,
    /// Counts the entries for which the socket had no room.
    lost: OwnedFd,
}

static LINE: OnceLock<Line> = OnceLock::new();
static SPLIT: AtomicU32 = AtomicU32::new(0);

/// From now on, this process and its copies speak of the split sandbox of this worker.
pub(crate) fn enter_split(worker: u32) {
    SPLIT.store(worker.max(1), Relaxed);
}

/// Whether there is a log, for those who must work to describe a denial.
pub fn is_on() -> bool {
    LINE.get().is_some()
}

/// Those that a process must keep, to record anything.
pub(crate) fn descriptors() -> impl Iterator<Item = RawFd> {
    LINE.get().into_iter().flat_map(|line| [line.socket.as_raw_fd(), line.lost.as_raw_fd()])
}

/// Notes that the guest was refused `action` on `subject`, which may be any bytes. It never waits.
pub fn record(action: &str, subject: impl AsRef<[u8]>, reason: &str) {
    send(Source::Monitor, action, subject.as_ref(), reason);
}

/// Notes a guest's report, if it is of a denial that only the guest can tell of.
pub fn record_report(report: &Report, mounts: &[Mount]) {
    let (Report::Denied { denial, path }, true) = (report, is_on()) else { return };
    let file = Path::new(OsStr::from_bytes(path));
    let mount = mounts.iter().rfind(|mount| file.starts_with(guest_path(mount)));
    let is_private = mount.is_some_and(|mount| matches!(mount.kind, MountKind::Private { .. }));
    // The guest chose it, and mustn't lead this process elsewhere.
    let is_plain = !file.components().any(|part| part == Component::ParentDir);
    let (action, reason) = match denial {
        Denial::ReadOnly => ("write", "read-only"),
        Denial::Hidden if is_private && is_plain && !file.exists() => return,
        Denial::Hidden => ("read", "not in the sandbox"),
        Denial::HiddenWrite => ("write", "not in the sandbox"),
    };
    send(Source::Guest, action, path, reason);
}

fn send(source: Source, action: &str, subject: &[u8], reason: &str) {
    let Some(line) = LINE.get() else { return };
    let entry = Entry {
        source,
        split: SPLIT.load(Relaxed),
        action,
        subject: &subject[..subject.len().min(MAX_SUBJECT)],
        reason,
    };
    // A socket polls as writable while it is mostly empty. The rest of its room is for what the monitor saw.
    let has_room = matches!(source, Source::Monitor) || channel::is_ready(&line.socket, PollFlags::OUT);
    let send = |bytes: Vec<u8>| has_room && channel::send(&line.socket, [&bytes], NO_FDS).is_ok();
    if !postcard::to_allocvec(&entry).is_ok_and(send) {
        let _ = rustix::io::write(&line.lost, &1u64.to_ne_bytes());
    }
}
