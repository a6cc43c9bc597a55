//! A System V semaphore set.

use super::limits::SEMVMX;
use super::{Adjustment, Stamp};
use crate::errno::require;
use crate::{Errno, Pid, Result};
use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Semaphore {
    pub value: u16,
    pub last_user: Pid,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Semaphores {
    all: Vec<Semaphore>,
    /// What to add to each semaphore when a process ends. No entry is 0.
    undo: BTreeMap<(Pid, u16), i16>,
    /// The time of the last semop.
    pub operated: u64,
}

impl Semaphores {
    pub fn new(count: usize) -> Self {
        Self { all: vec![Semaphore::default(); count], undo: BTreeMap::new(), operated: 0 }
    }

    pub fn all(&self) -> &[Semaphore] {
        &self.all
    }

    pub fn get(&self, index: u32) -> Result<Semaphore> {
        self.all.get(index as usize).copied().ok_or(Errno::EINVAL)
    }

    /// The first adjustment of the list that has to wait, if any. It changes nothing.
    pub fn obstacle(&self, pid: Pid, list: &[Adjustment]) -> Result<Option<Adjustment>> {
        for (position, &this) in list.iter().enumerate() {
            let earlier = || list[..position].iter().filter(|other| other.index == this.index);
            let semaphore = self.all.get(usize::from(this.index)).ok_or(Errno::EFBIG)?;
            let value = i32::from(semaphore.value) + earlier().map(|other| i32::from(other.change)).sum::<i32>();
            let result = value + i32::from(this.change);
            if result < 0 || (this.change == 0 && value != 0) {
                return if this.wait { Ok(Some(this)) } else { Err(Errno::EAGAIN) };
            }
            require(result <= SEMVMX.into(), Errno::ERANGE)?;
            if this.undo {
                let owed = self.undo.get(&(pid, this.index)).copied().unwrap_or(0);
                let added: i32 = earlier().filter(|other| other.undo).map(|other| i32::from(other.change)).sum();
                require(i16::try_from(i32::from(owed) - added - i32::from(this.change)).is_ok(), Errno::ERANGE)?;
            }
        }
        Ok(None)
    }

    /// Makes all the adjustments, or none if one has to wait. Gives whether it made them.
    pub fn adjust(&mut self, stamp: Stamp, list: &[Adjustment]) -> Result<bool> {
        if self.obstacle(stamp.pid, list)?.is_some() {
            return Ok(false);
        }
        for &Adjustment { index, change, undo, .. } in list {
            let semaphore = &mut self.all[usize::from(index)];
            *semaphore = Semaphore { value: semaphore.value.wrapping_add_signed(change), last_user: stamp.pid };
            if undo {
                let owed = self.undo.entry((stamp.pid, index)).or_default();
                *owed = owed.wrapping_sub(change);
                if *owed == 0 {
                    self.undo.remove(&(stamp.pid, index));
                }
            }
        }
        self.operated = stamp.time;
        Ok(true)
    }

    /// Sets the semaphores from `first` on, and forgets what would be undone to them.
    pub fn set(&mut self, pid: Pid, first: u32, values: &[u16]) -> Result<()> {
        require(values.iter().all(|&value| value <= SEMVMX), Errno::ERANGE)?;
        let range = first as usize..first as usize + values.len();
        for (semaphore, &value) in self.all.get_mut(range.clone()).ok_or(Errno::EINVAL)?.iter_mut().zip(values) {
            *semaphore = Semaphore { value, last_user: pid };
        }
        self.undo.retain(|&(_, index), _| !range.contains(&index.into()));
        Ok(())
    }

    /// The processes that have something to undo, perhaps more than once.
    pub fn debtors(&self) -> impl Iterator<Item = Pid> {
        self.undo.keys().map(|&(pid, _)| pid)
    }

    pub fn undo(&mut self, Stamp { pid, time }: Stamp) {
        while let Some((&(_, index), &owed)) = self.undo.range((pid, 0)..=(pid, u16::MAX)).next() {
            self.undo.remove(&(pid, index));
            if let Some(semaphore) = self.all.get_mut(usize::from(index)) {
                *semaphore =
                    Semaphore { value: semaphore.value.saturating_add_signed(owed).min(SEMVMX), last_user: pid };
            }
            self.operated = time;
        }
    }
}
