//! A table of advisory locks. The leader has the whole of it, and each member the part that it owns.

use super::CellId;
use crate::Pid;
use crate::relation::Relation;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use pal_abi::LockKind;
use serde::{Deserialize, Serialize};

/// Names a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId {
    /// Its device.
    pub device: u64,
    /// Its number there.
    pub inode: u64,
}

/// Who holds a [`Lock`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Owner {
    /// A process: `F_SETLK`.
    Process(Pid),
    /// An open file description: `F_OFD_SETLK`.
    Description(CellId),
    /// The same for flock, whose locks meet only each other.
    Flock(CellId),
}

impl Owner {
    /// The two owners that an open file can be.
    pub fn both_of(cell: CellId) -> [Self; 2] {
        [Self::Description(cell), Self::Flock(cell)]
    }

    fn competes_with(self, other: Self) -> bool {
        self != other && matches!(self, Self::Flock(_)) == matches!(other, Self::Flock(_))
    }
}

/// A lock on a range of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lock {
    /// The file.
    pub file: FileId,
    /// Who holds it.
    pub owner: Owner,
    /// Whom it keeps out.
    pub kind: LockKind,
    /// Its first byte.
    pub start: u64,
    /// The byte after its last; `u64::MAX` to reach any end that the file may have.
    pub end: u64,
}

impl Lock {
    /// What takes away all of the owner's locks on a file.
    pub fn release(file: FileId, owner: Owner) -> Self {
        Self { file, owner, kind: LockKind::Unlocked, start: 0, end: u64::MAX }
    }
}

/// One owner's locks on one file, by their start. They don't overlap, and those of a kind don't touch.
type Ranges = BTreeMap<u64, Lock>;

/// The ranges that hold a byte from `start` up to `end`, in order.
fn overlapping(ranges: &Ranges, start: u64, end: u64) -> impl Iterator<Item = Lock> {
    let before = ranges.range(..start).next_back().filter(|(_, lock)| lock.end > start);
    before.into_iter().chain(ranges.range(start..end.max(start))).map(|(_, lock)| *lock)
}

/// Who has locked what.
#[derive(Default, Serialize, Deserialize)]
pub struct LockTable {
    files: BTreeMap<FileId, BTreeMap<Owner, Ranges>>,
    by_owner: Relation<Owner, FileId>,
    len: usize,
}

impl LockTable {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = Lock> {
        self.files.values().flat_map(BTreeMap::values).flat_map(Ranges::values).copied()
    }

    pub(crate) fn files_of(&self, owner: Owner) -> impl Iterator<Item = FileId> {
        self.by_owner.get(owner)
    }

    /// The locks of one owner.
    pub fn owned_by(&self, owner: Owner) -> impl Iterator<Item = Lock> {
        self.files_of(owner)
            .filter_map(move |file| self.files.get(&file)?.get(&owner))
            .flat_map(Ranges::values)
            .copied()
    }

    /// Whether the owner has a lock on the file.
    pub fn has(&self, file: FileId, owner: Owner) -> bool {
        self.files.get(&file).is_some_and(|owners| owners.contains_key(&owner))
    }

    /// For each owner that is in the way of `wanted`, the first of its locks that is.
    pub fn conflicts(&self, wanted: Lock) -> impl Iterator<Item = Lock> {
        let owners = self.files.get(&wanted.file).filter(|_| wanted.kind != LockKind::Unlocked).into_iter().flatten();
        owners.filter(move |(owner, _)| owner.competes_with(wanted.owner)).filter_map(move |(_, ranges)| {
            overlapping(ranges, wanted.start, wanted.end)
                .find(|held| held.kind == LockKind::Exclusive || wanted.kind == LockKind::Exclusive)
        })
    }

    /// Puts `lock` in place of what its owner has in that range, whatever others have.
    pub fn set(&mut self, mut lock: Lock) {
        if lock.start >= lock.end {
            return;
        }
        let owners = self.files.entry(lock.file).or_default();
        let ranges = owners.entry(lock.owner).or_default();
        self.len -= ranges.len();
        let touched: Vec<Lock> =
            overlapping(ranges, lock.start.saturating_sub(1), lock.end.saturating_add(1)).collect();
        for old in touched {
            ranges.remove(&old.start);
            if old.kind == lock.kind {
                lock = Lock { start: lock.start.min(old.start), end: lock.end.max(old.end), ..lock };
            } else {
                let rests = [Lock { end: lock.start, ..old }, Lock { start: lock.end, ..old }];
                ranges.extend(rests.into_iter().filter(|rest| rest.start < rest.end).map(|rest| (rest.start, rest)));
            }
        }
        if lock.kind != LockKind::Unlocked {
            ranges.insert(lock.start, lock);
        }
        self.len += ranges.len();
        self.by_owner.set(lock.owner, lock.file, !ranges.is_empty());
        if ranges.is_empty() && owners.remove(&lock.owner).is_some() && owners.is_empty() {
            self.files.remove(&lock.file);
        }
    }

    /// Takes away all of an owner's locks, and gives the files that they were on.
    pub fn release(&mut self, owner: Owner) -> Vec<FileId> {
        let files = self.by_owner.list(owner);
        files.iter().for_each(|&file| self.set(Lock::release(file, owner)));
        files
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use LockKind::{Exclusive, Shared, Unlocked};

    /// Random changes, against an array with one entry for each byte.
    #[test]
    fn ranges_split_and_merge_as_bytes_would() {
        let (file, owner) = (FileId { device: 1, inode: 2 }, Owner::Process(2));
        let (mut table, mut bytes, mut random) = (LockTable::default(), [Unlocked; 24], fastrand::Rng::with_seed(1));
        for _ in 0..5000 {
            let start = random.usize(..bytes.len());
            let end = random.usize(start + 1..=bytes.len());
            let kind = [Unlocked, Shared, Exclusive][random.usize(..3)];
            let lock = Lock { file, owner, kind, start: start as u64, end: end as u64 };

            let excludes =
                |&held: &LockKind| matches!((held, kind), (Exclusive, Shared) | (Shared | Exclusive, Exclusive));
            let conflict = |owner| table.conflicts(Lock { owner, ..lock }).next().is_some();
            assert_eq!(conflict(Owner::Description(CellId(1))), bytes[start..end].iter().any(excludes));
            assert!(!conflict(owner) && !conflict(Owner::Flock(CellId(1))));

            table.set(lock);
            bytes[start..end].fill(kind);
            let (mut runs, mut start) = (Vec::new(), 0);
            for run in bytes.chunk_by(|a, b| a == b) {
                let end = start + run.len() as u64;
                runs.extend((run[0] != Unlocked).then_some(Lock { kind: run[0], start, end, ..lock }));
                start = end;
            }
            assert_eq!((table.len(), table.owned_by(owner).collect()), (runs.len(), runs));
        }
    }
}
