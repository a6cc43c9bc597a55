//! The descriptor table.
//!
//! A lookup locks only its own slot. Lock order: `allocation`, then a slot.

use super::{File, OpenFlags};
use crate::errno::{Errno, Result, ensure};
use crate::fs::Location;
use crate::sync::Mutex;
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use once_cell::race::OnceBox;

/// The most descriptors that any limit can allow: Linux's `nr_open`.
pub const MAX_DESCRIPTORS: usize = 1 << 20;
/// Slots come in chunks that never move: this many, and then twice as many each time.
const FIRST_CHUNK: usize = 64;
const CHUNKS: usize = (MAX_DESCRIPTORS / FIRST_CHUNK).ilog2() as usize + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Fd(pub i32);

/// Where a relative path starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DirFd {
    Cwd,
    Fd(Fd),
}

#[derive(Clone)]
pub struct Descriptor {
    pub file: Arc<File>,
    pub close_on_exec: bool,
}

type KeptOpen = Vec<Arc<File>>;
type Slot = Mutex<Option<Descriptor>>;

/// Which numbers are open or reserved.
#[derive(Default)]
struct Allocation {
    taken: Vec<u64>,
    /// No word before this one has a free bit.
    first_free_word: usize,
}

impl Allocation {
    fn lowest_free(&mut self, from: usize) -> usize {
        while self.taken.get(self.first_free_word) == Some(&u64::MAX) {
            self.first_free_word += 1;
        }
        let mut number = from.max(self.first_free_word * 64);
        while let Some(word) = self.taken.get(number / 64) {
            match !word >> (number % 64) {
                0 => number = (number / 64 + 1) * 64,
                free => return number + free.trailing_zeros() as usize,
            }
        }
        number
    }

    /// Gives whether it was free.
    fn take(&mut self, number: usize) -> bool {
        if self.taken.len() <= number / 64 {
            self.taken.resize(number / 64 + 1, 0);
        }
        let was_free = self.taken[number / 64] & 1 << (number % 64) == 0;
        self.taken[number / 64] |= 1 << (number % 64);
        was_free
    }

    fn release(&mut self, number: usize) {
        self.taken[number / 64] &= !(1 << (number % 64));
        self.first_free_word = self.first_free_word.min(number / 64);
    }
}

#[derive(Default)]
pub struct FdTable {
    chunks: [OnceBox<Vec<Slot>>; CHUNKS],
    allocation: Mutex<Allocation>,
    /// The files on which its users may have record locks in the host, by device and inode. The host drops
    /// those locks when any handle to the file goes, so each has the open files that the libOS must not close yet.
    locked_files: Mutex<BTreeMap<(u64, u64), KeptOpen>>,
    /// Its users have taken a record lock, so closing has more to do.
    may_hold_locks: AtomicBool,
    /// What `/dev/tty` opens on the caller's terminal. It is inherited as descriptors are, but has no number.
    callers_terminal: Mutex<Option<Arc<File>>>,
}

/// The chunk of a descriptor, and its index there.
fn place(number: usize) -> (usize, usize) {
    let chunk = (number / FIRST_CHUNK + 1).ilog2() as usize;
    (chunk, number - FIRST_CHUNK * ((1 << chunk) - 1))
}

impl FdTable {
    #[inline(always)]
    fn slot(&self, fd: Fd) -> Result<&Slot> {
        let (chunk, index) = place(fd.0 as u32 as usize);
        self.chunks.get(chunk).and_then(|chunk| chunk.get()?.get(index)).ok_or(Errno::EBADF)
    }

    fn make_slot(&self, number: usize) -> &Slot {
        let (chunk, index) = place(number);
        let empty = || Box::new((0..FIRST_CHUNK << chunk).map(|_| Slot::default()).collect());
        &self.chunks[chunk].get_or_init(empty)[index]
    }

    /// Reads or changes an open descriptor.
    #[inline(always)]
    pub fn with<T>(&self, fd: Fd, body: impl FnOnce(&mut Descriptor) -> T) -> Result<T> {
        self.slot(fd)?.lock().as_mut().map(body).ok_or(Errno::EBADF)
    }

    /// The file, even if it was opened with `O_PATH`.
    #[inline(always)]
    pub fn get_any(&self, fd: Fd) -> Result<Arc<File>> {
        self.with(fd, |descriptor| descriptor.file.clone())
    }

    #[inline(always)]
    pub fn get(&self, fd: Fd) -> Result<Arc<File>> {
        let file = self.get_any(fd)?;
        ensure!(!file.flags().contains(OpenFlags::O_PATH), EBADF);
        Ok(file)
    }

    /// Sets aside the lowest free number in `from..limit`.
    pub fn reserve(&self, from: usize, limit: usize) -> Result<Reserved<'_>> {
        let mut allocation = self.allocation.lock();
        let number = allocation.lowest_free(from);
        ensure!(number < limit.min(MAX_DESCRIPTORS), EMFILE);
        allocation.take(number);
        Ok(Reserved { table: self, number })
    }

    /// Puts `descriptor` at `fd`, and gives what was there.
    pub fn replace(&self, fd: Fd, descriptor: Descriptor) -> Result<Option<Descriptor>> {
        let number = usize::try_from(fd.0).ok().filter(|number| *number < MAX_DESCRIPTORS).ok_or(Errno::EBADF)?;
        let mut allocation = self.allocation.lock();
        let mut slot = self.make_slot(number).lock();
        ensure!(allocation.take(number) || slot.is_some(), EBUSY);
        Ok(slot.replace(descriptor))
    }

    pub fn remove(&self, fd: Fd) -> Result<Descriptor> {
        let mut allocation = self.allocation.lock();
        let descriptor = self.slot(fd)?.lock().take().ok_or(Errno::EBADF)?;
        allocation.release(fd.0 as usize);
        Ok(descriptor)
    }

    /// A multiple of 64 that is above every descriptor that has been open.
    pub fn span(&self) -> usize {
        self.allocation.lock().taken.len().max(1) * 64
    }

    /// The numbers that are open or reserved now, in order.
    pub fn numbers(&self) -> impl Iterator<Item = Fd> + use<> {
        self.numbers_from(0)
    }

    pub fn numbers_from(&self, first: usize) -> impl Iterator<Item = Fd> + use<> {
        let words = self.allocation.lock().taken.clone().into_iter().zip(0..).skip(first / 64);
        let numbers = words.filter(|(word, _)| *word != 0).flat_map(|(word, index)| {
            (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| Fd(64 * index + bit))
        });
        numbers.skip_while(move |fd| (fd.0 as usize) < first)
    }

    /// The open descriptors, in order.
    pub fn entries(&self) -> impl Iterator<Item = (Fd, Descriptor)> {
        self.numbers().filter_map(|fd| Some((fd, self.with(fd, |descriptor| descriptor.clone()).ok()?)))
    }

    #[inline]
    pub fn may_hold_locks(&self) -> bool {
        self.may_hold_locks.load(Relaxed)
    }

    /// `mapped` gives the open files that mappings of a file hold.
    pub fn note_lock(&self, file: &File, mapped: impl FnOnce((u64, u64)) -> Vec<Arc<File>>) {
        self.may_hold_locks.store(true, Relaxed);
        let Some(identity) = file.location().map(Location::identity) else { return };
        if !self.locked_files.lock().contains_key(&identity) {
            let mapped = mapped(identity);
            self.locked_files.lock().entry(identity).or_default().extend(mapped);
        }
    }

    /// Opens a file for the libOS's own writing, in a way that keeps the record locks on it.
    pub fn open_sparing_locks(&self, at: &Location, open: impl FnOnce() -> Result<Arc<File>>) -> Result<Arc<File>> {
        let writable = |kept: &KeptOpen| kept.iter().find(|file| file.flags().can_write()).cloned();
        if let Some(file) = self.locked_files.lock().get(&at.identity()).and_then(writable) {
            return Ok(file);
        }
        let file = open()?;
        self.locked_files.lock().entry(at.identity()).and_modify(|kept| kept.push(file.clone()));
        Ok(file)
    }

    /// Gives whether a lock on that file was noted.
    pub fn forget_locks(&self, file: &File) -> bool {
        file.location().is_some_and(|location| self.locked_files.lock().remove(&location.identity()).is_some())
    }

    pub fn callers_terminal(&self) -> Option<Arc<File>> {
        self.callers_terminal.lock().clone()
    }

    pub fn set_callers_terminal(&self, terminal: Option<Arc<File>>) {
        *self.callers_terminal.lock() = terminal;
    }

    pub fn duplicate(&self) -> Self {
        let copy = Self::default();
        copy.set_callers_terminal(self.callers_terminal());
        for (fd, descriptor) in self.entries() {
            let _ = copy.replace(fd, descriptor);
        }
        copy
    }
}

/// A number that no other thread can take or use. Dropping it gives it back.
pub struct Reserved<'a> {
    table: &'a FdTable,
    number: usize,
}

impl Reserved<'_> {
    pub fn fd(&self) -> Fd {
        Fd(self.number as i32)
    }

    pub fn install(self, file: Arc<File>, close_on_exec: bool) -> Fd {
        let fd = self.fd();
        *self.table.make_slot(self.number).lock() = Some(Descriptor { file, close_on_exec });
        core::mem::forget(self);
        fd
    }
}

impl Drop for Reserved<'_> {
    fn drop(&mut self) {
        self.table.allocation.lock().release(self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_free_number_is_reserved() {
        let table = FdTable::default();
        let mut held: Vec<_> = (0..200).map(|_| table.reserve(0, 201).unwrap()).collect();
        assert_eq!(table.reserve(0, 200).err(), Some(Errno::EMFILE));
        drop(held.remove(130));
        drop(held.remove(7));
        assert_eq!(table.reserve(0, 201).unwrap().fd(), Fd(7));
        assert_eq!(table.reserve(8, 201).unwrap().fd(), Fd(130));
        assert_eq!(table.reserve(5000, 9000).unwrap().fd(), Fd(5000));
    }

    #[test]
    fn every_number_has_a_slot_of_its_own() {
        assert_eq!([0, 63, 64, 191, 192].map(place), [(0, 0), (0, 63), (1, 0), (1, 127), (2, 0)]);
        assert!(place(MAX_DESCRIPTORS - 1).0 < CHUNKS);
    }
}
