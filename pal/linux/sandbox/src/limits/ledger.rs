//! The bytes in a sandbox's files, where no tmpfs or cgroup counts them.
//!
//! A guest can keep a file where /proc doesn't show it: without a name, and in a socket's queue. So the monitor hands
//! over each file as it makes it or opens it, and the ledger holds on until the file is surely gone.

use super::meter::Note;
use crate::{channel, os};
use rustix::event::PollFlags;
use rustix::fs::{self, FileType, Mode, OFlags, Stat, inotify};
use rustix::io::Result;
use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};

/// What the kernel spends on a file or a name, roughly.
const OVERHEAD: u64 = 1024;

/// A device and an inode.
type Key = (u64, u64);

struct Entry {
    note: Note,
    /// It only locates the file.
    file: OwnedFd,
}

/// A file that has no name and is open nowhere, so it can't grow, but which a guest may still locate.
struct Remnant {
    key: Key,
    note: Note,
    bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub private: u64,
    /// Memfds, and the kernel's records of the files in a tmpfs.
    pub other: u64,
    /// Whether a tmpfs has no room left.
    pub is_full: bool,
}

#[derive(Default)]
pub struct Ledger {
    /// Each with the process that it ends with, if that is before the whole does.
    stores: Vec<(OwnedFd, Option<OwnedFd>)>,
    files: BTreeMap<Key, Entry>,
    /// By their watches, which end when they do.
    remnants: BTreeMap<i32, Remnant>,
    watcher: Option<OwnedFd>,
}

fn own_path(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

fn cost(file: &Stat) -> u64 {
    let names = if FileType::from_raw_mode(file.st_mode).is_dir() { 1 } else { file.st_nlink.max(1) };
    (file.st_blocks as u64 * 512).max(names * OVERHEAD)
}

/// Runs `action`, which takes the right to read, whatever permissions the guest has chosen.
fn as_reader<T>(file: &OwnedFd, mode: u32, action: impl Fn(&str) -> Result<T>) -> Result<T> {
    let path = own_path(file);
    action(&path).or_else(|_| {
        fs::chmod(&path, Mode::from(mode) | Mode::RUSR)?;
        let result = action(&path);
        fs::chmod(&path, Mode::from(mode)).and(result)
    })
}

/// The kernel grants a lease only on a file that nobody else has open or mapped.
fn is_unused(file: &OwnedFd, mode: u32) -> bool {
    let open = |path: &str| fs::open(path, OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty());
    as_reader(file, mode, open).and_then(|opened| os::take_write_lease(&opened)).is_ok()
}

impl Totals {
    fn add(&mut self, note: Note, bytes: u64) {
        *if note == Note::Memfd { &mut self.other } else { &mut self.private } += bytes;
    }
}

impl Ledger {
    pub fn add_store(&mut self, store: OwnedFd, owner: Option<OwnedFd>) {
        self.stores.push((store, owner));
    }

    pub fn add(&mut self, note: Note, file: OwnedFd) -> Result<()> {
        let info = fs::fstat(&file)?;
        let key = (info.st_dev, info.st_ino);
        self.remnants.retain(|_, remnant| remnant.key != key);
        self.files.entry(key).or_insert(Entry { note, file });
        Ok(())
    }

    /// Whether the private directories are where a cgroup doesn't count them.
    pub fn is_on_disk(&self) -> bool {
        let private = self.files.values().find(|entry| entry.note == Note::PrivateFile);
        private.is_some_and(|entry| !fs::fstatfs(&entry.file).is_ok_and(|system| system.f_type == libc::TMPFS_MAGIC))
    }

    /// Also lets go of the files that the guest has.
    pub fn totals(&mut self) -> Result<Totals> {
        let mut totals = Totals::default();
        let has_ended = |owner: &OwnedFd| channel::is_ready(owner, PollFlags::IN);
        self.stores.retain(|(_, owner)| !owner.as_ref().is_some_and(has_ended));
        for (store, _) in &self.stores {
            let info = fs::fstatfs(store)?;
            totals.private += (info.f_blocks - info.f_bfree) * info.f_frsize as u64;
            totals.other += (info.f_files - info.f_ffree) * OVERHEAD;
            totals.is_full |= info.f_bfree == 0 || info.f_ffree == 0;
        }
        let mut released = Vec::new();
        for (&key, entry) in &self.files {
            let info = fs::fstat(&entry.file)?;
            let is_regular = FileType::from_raw_mode(info.st_mode).is_file();
            if info.st_nlink == 0 && (!is_regular || is_unused(&entry.file, info.st_mode)) {
                released.push((key, is_regular));
            } else {
                totals.add(entry.note, cost(&info));
            }
        }
        for (key, is_regular) in released {
            self.release(key, is_regular, &mut totals);
        }
        self.forget_the_dead();
        self.remnants.values().for_each(|remnant| totals.add(remnant.note, remnant.bytes));
        Ok(totals)
    }

    fn release(&mut self, key: Key, is_regular: bool, totals: &mut Totals) {
        let Some(entry) = self.files.remove(&key) else { return };
        let Some(info) = fs::fstat(&entry.file).ok().filter(|info| is_regular && info.st_blocks != 0) else { return };
        if self.watcher.is_none() {
            self.watcher = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK).ok();
        }
        let watch = self.watcher.as_ref().and_then(|watcher| {
            let watch = |path: &str| inotify::add_watch(watcher, path, inotify::WatchFlags::DELETE_SELF);
            as_reader(&entry.file, info.st_mode, watch).ok()
        });
        match watch {
            Some(watch) => _ = self.remnants.insert(watch, Remnant { key, note: entry.note, bytes: cost(&info) }),
            None => {
                totals.add(entry.note, cost(&info));
                self.files.insert(key, entry);
            }
        }
        self.forget_the_dead();
    }

    fn forget_the_dead(&mut self) {
        let Some(watcher) = &self.watcher else { return };
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut events = inotify::Reader::new(watcher, &mut buffer);
        while let Ok(event) = events.next() {
            self.remnants.remove(&event.wd());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reopen(file: &OwnedFd, flags: OFlags) -> OwnedFd {
        fs::open(own_path(file), flags | OFlags::CLOEXEC, Mode::empty()).unwrap()
    }

    #[test]
    fn a_file_counts_for_as_long_as_anything_holds_it() {
        let file = reopen(&fs::memfd_create(c"file", fs::MemfdFlags::CLOEXEC).unwrap(), OFlags::RDWR);
        let (mut ledger, place) = (Ledger::default(), reopen(&file, OFlags::PATH));
        ledger.add(Note::Memfd, reopen(&file, OFlags::PATH)).unwrap();
        assert_eq!(ledger.totals().unwrap().other, OVERHEAD);
        rustix::io::write(&file, &[1; 8192]).unwrap();
        fs::fchmod(&file, Mode::empty()).unwrap();
        assert_eq!(ledger.totals().unwrap().other, 8192);
        drop(file);
        assert_eq!([(); 2].map(|()| ledger.totals().unwrap().other), [8192; 2]);
        drop(place);
        assert_eq!(ledger.totals().unwrap(), Totals::default());
    }
}
