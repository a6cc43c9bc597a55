//! Which files the warden must hear of, to hold the limits on memory and on private directories.

use crate::limits::{Meter, Note};
use rustix::io::Result;
use std::os::fd::OwnedFd;

#[derive(Default)]
pub struct Accounts {
    pub meter: Option<Meter>,
    /// Where they aren't in a tmpfs of the sandbox's own.
    pub counts_private_files: bool,
    /// Where no cgroup does.
    pub counts_memfds: bool,
    /// The limit, which the guest sees as the machine's memory.
    pub memory: Option<u64>,
}

impl Accounts {
    pub fn counts(&self, kind: Note) -> bool {
        if kind == Note::Memfd { self.counts_memfds } else { self.counts_private_files }
    }

    /// For a file that is new, or has just been opened: the guest must not get it unless this succeeds.
    pub fn enter(&self, kind: Note, file: &OwnedFd) -> Result<()> {
        self.meter.iter().filter(|_| self.counts(kind)).try_for_each(|meter| meter.note_file(kind, file))
    }
}
