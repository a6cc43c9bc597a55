//! The monitor's side of the limits: it joins the cgroup, and tells the warden of the files that are to be counted.

use super::Limits;
use crate::channel;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{self, CWD, Mode, OFlags};
use rustix::io::{Errno, Result, fcntl_dupfd_cloexec};
use rustix::process::{self, PidfdFlags};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

/// What the descriptor in a message to the warden is. The message is this one byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Note {
    /// Where `clone` calls are held.
    Listener,
    /// The tmpfs of a sandbox's private directories. That of a split comes after a pidfd of its monitor.
    Store,
    /// A file of any kind in a private directory on the host.
    PrivateFile,
    Memfd,
}

pub struct Meter {
    pub(super) limits: Limits,
    /// It hangs up when the sandbox must end.
    pub(super) warden: OwnedFd,
    /// Where a process writes to join the cgroup, if there is one.
    pub(super) cgroup: Option<OwnedFd>,
}

impl Meter {
    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { limits: self.limits, warden: fcntl_dupfd_cloexec(&self.warden, 0)?, cgroup: None })
    }

    /// Those that a process must keep, to build another sandbox under the same limits.
    pub fn descriptors(&self) -> impl Iterator<Item = std::os::fd::RawFd> {
        self.cgroup.iter().chain([&self.warden]).map(AsRawFd::as_raw_fd)
    }

    pub fn join_cgroup(&self) -> Result<()> {
        self.cgroup.iter().try_for_each(|door| rustix::io::write(door, b"0").map(drop))
    }

    /// Whether the warden must know of all shared memory. Under a cgroup, its hold on a freed memfd would be charged.
    pub fn counts_memfds(&self) -> bool {
        self.limits.memory.is_some() && self.cgroup.is_none()
    }

    pub fn note(&self, note: Note, fd: BorrowedFd<'_>) -> Result<()> {
        self.send(note, &[fd])
    }

    /// The warden lets go of the `store` of a split when this process ends, since the whole goes on.
    pub fn note_store(&self, store: &OwnedFd, is_split: bool) -> Result<()> {
        let owner = is_split.then(|| process::pidfd_open(process::getpid(), PidfdFlags::empty())).transpose()?;
        self.send(Note::Store, &Vec::from_iter(owner.iter().chain([store]).map(AsFd::as_fd)))
    }

    fn send(&self, note: Note, fds: &[BorrowedFd<'_>]) -> Result<()> {
        let bytes = postcard::to_allocvec(&note).map_err(|_| Errno::INVAL)?;
        loop {
            match channel::send(&self.warden, [&bytes], fds) {
                // The warden waits for nothing that a guest can hold up.
                Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&self.warden, PollFlags::OUT)], None),
                result => return result.map(drop),
            }
        }
    }

    /// From the monitor's working directory. The warden gets no share in the guest's offset or locks.
    pub fn note_file(&self, note: Note, file: &OwnedFd) -> Result<()> {
        if fs::fcntl_getfl(file)?.contains(OFlags::PATH) {
            return self.note(note, file.as_fd());
        }
        let place = fs::openat(CWD, file.as_raw_fd().to_string(), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        self.note(note, place.as_fd())
    }
}

impl AsFd for Meter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.warden.as_fd()
    }
}
