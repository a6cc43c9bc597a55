//! A System V semaphore set.
//!
//! An operation waits at the first semaphore that is in its way, so a change looks only at those that it may help.

use super::heap::FIELDS;
use super::waiters::{bucket, line};
use super::*;
use crate::ipc::limits::SEMVMX;
use smallvec::SmallVec;

pub const COUNT: usize = BODY;
/// The time of the last semop.
pub const OPERATED: usize = BODY + 1;

// A semaphore.
const VALUE: usize = 0;
const LAST_USER: usize = 1;
/// The waiters that need it to be 0, with those that change nothing first.
const FOR_ZERO: usize = 2;
/// Those that need some other value.
const FOR_MORE: usize = 3;

// An account: what to add to one semaphore when a process ends.
const INDEX: usize = FIELDS + 2;
const OWED: usize = FIELDS + 3;

/// The semaphores that have changed.
pub type Changed = SmallVec<[u16; 8]>;

/// Where a semaphore is.
pub fn place(index: usize) -> usize {
    BODY + 3 + 4 * index
}

impl View<'_> {
    #[inline]
    pub(super) fn count(&self) -> usize {
        self.heap.index(COUNT).min(limits::SEMMSL as usize)
    }

    #[inline]
    fn value(&self, index: u16) -> u16 {
        self.heap.get(place(index.into()) + VALUE) as u16
    }

    #[inline]
    fn set_value(&self, pid: Pid, index: u16, value: u16) {
        self.heap.set(place(index.into()) + VALUE, value.into());
        self.heap.set(place(index.into()) + LAST_USER, pid);
    }

    fn account(&self, pid: Pid, index: u16) -> Option<usize> {
        self.left_by(pid).find(|&node| !self.is_waiter(node) && self.heap.get(node + INDEX) == index.into())
    }

    /// The first adjustment of the list that has to wait, if any, and the ring to wait in. It changes nothing.
    #[inline]
    fn obstacle(&self, pid: Pid, list: &[Adjustment]) -> Result<Option<(Adjustment, usize)>> {
        for (position, &this) in list.iter().enumerate() {
            let earlier = || list[..position].iter().filter(|other| other.index == this.index);
            let so_far: i64 = earlier().map(|other| i64::from(other.change)).sum();
            let result = i64::from(self.value(this.index)) + so_far + i64::from(this.change);
            if result < 0 || (this.change == 0 && result != 0) {
                let ring = if this.change == 0 && so_far == 0 { FOR_ZERO } else { FOR_MORE };
                return if this.wait { Ok(Some((this, place(this.index.into()) + ring))) } else { Err(Errno::EAGAIN) };
            }
            require(result <= SEMVMX.into(), Errno::ERANGE)?;
            if this.undo {
                let owed = self.account(pid, this.index).map_or(0, |node| self.heap.get(node + OWED) as i16);
                let added: i64 = earlier().filter(|other| other.undo).map(|other| i64::from(other.change)).sum();
                require(i16::try_from(i64::from(owed) - added - i64::from(this.change)).is_ok(), Errno::ERANGE)?;
            }
        }
        Ok(None)
    }

    /// Makes adjustments that have no obstacle.
    #[inline]
    fn carry_out(&self, Stamp { pid, time }: Stamp, list: &[Adjustment]) {
        for &Adjustment { index, change, undo, .. } in list {
            self.set_value(pid, index, self.value(index).wrapping_add_signed(change));
            if let Some(node) = undo.then(|| self.account(pid, index)).flatten() {
                self.heap.add(node + OWED, -i32::from(change));
            }
        }
        self.heap.set_wide(OPERATED, time);
    }

    /// semop. `op` holds `list`.
    #[inline]
    pub(super) fn adjust(&self, stamp: Stamp, op: &Op, list: &[Adjustment]) -> Result<Progress> {
        // The accounts are opened now, so that serving a waiter needs no memory.
        for this in list.iter().filter(|this| this.undo && self.account(stamp.pid, this.index).is_none()) {
            let node = self.heap.allocate([stamp.pid, 0, this.index.into(), 0, 0, 0], &[])?;
            self.heap.insert(bucket(stamp.pid), node, None);
        }
        if let Some((_, ring)) = self.obstacle(stamp.pid, list)? {
            return self.park(stamp.pid, Some(op), 0, ring);
        }
        self.carry_out(stamp, list);
        if self.has_waiters() {
            self.serve_adjusters(stamp.time, changed_by(list).collect());
        }
        Ok(Progress::Done(Ok(Answer::Done)))
    }

    /// Ends the step, and does the waiting operations that its changes allow. Those that only wait for zeros come
    /// before each that could take the zero away.
    pub(super) fn serve_adjusters(&self, time: u64, mut changed: Changed) {
        self.heap.commit();
        let (mut pending, mut turns) = (Changed::new(), self.heap.turns());
        loop {
            for index in changed.drain(..).rev() {
                while self.serve_one(time, index, true).is_some() && turns.next().is_some() {}
                pending.push(index);
            }
            let Some(index) = pending.pop() else { return };
            if let Some(list) = self.serve_one(time, index, false).filter(|_| turns.next().is_some()) {
                changed.extend(changed_by(&list).filter(|&other| other != index).chain([index]));
            }
        }
    }

    /// Finishes the first waiter at a semaphore that can be finished, and gives its list.
    fn serve_one(&self, time: u64, index: u16, only_watchers: bool) -> Option<Adjustments> {
        let ring = match self.value(index) {
            0 => FOR_ZERO,
            _ if only_watchers => return None,
            _ => FOR_MORE,
        };
        for node in self.heap.nodes(line(place(index.into()) + ring)) {
            let op = self.operation(node).filter(|op| !only_watchers || op.only_awaits_zero())?;
            let (is_watcher, Op::Adjust(list)) = (op.only_awaits_zero(), op) else { return None };
            match self.obstacle(self.owner(node), &list) {
                Ok(Some((_, ring))) => self.requeue(node, ring, is_watcher),
                outcome => {
                    let stamp = Stamp { pid: self.owner(node), time };
                    self.finish(node, outcome.map(|_| self.carry_out(stamp, &list)));
                    return Some(list);
                }
            }
            self.heap.commit();
        }
        None
    }

    /// Sets the semaphores from `first` on, and forgets what would be undone to them.
    pub(super) fn set_values(&self, pid: Pid, first: u32, values: &[u16]) -> Result<Changed> {
        require(values.iter().all(|&value| value <= SEMVMX), Errno::ERANGE)?;
        let range = first as usize..first as usize + values.len();
        require(range.end <= self.count(), Errno::EINVAL)?;
        range.clone().zip(values).for_each(|(index, &value)| self.set_value(pid, index as u16, value));
        let is_reset = |&node: &usize| !self.is_waiter(node) && range.contains(&self.heap.index(node + INDEX));
        self.left_by_all().filter(is_reset).for_each(|node| self.heap.set(node + OWED, 0));
        Ok(range.map(|index| index as u16).collect())
    }

    /// Adds what an account owes, and gives its semaphore if that was anything.
    pub(super) fn settle_account(&self, node: usize, time: u64) -> Option<u16> {
        let (index, owed) = (self.heap.get(node + INDEX) as u16, self.heap.get(node + OWED) as i16);
        (owed != 0).then(|| {
            self.set_value(self.owner(node), index, self.value(index).saturating_add_signed(owed).min(SEMVMX));
            self.heap.set_wide(OPERATED, time);
            index
        })
    }

    /// Does an operation that only reads.
    pub(super) fn inspect_set(&self, op: &Op) -> Result<Answer> {
        let checked = |index: u32| require((index as usize) < self.count(), Errno::EINVAL).map(|()| index as u16);
        Ok(Answer::Number(match *op {
            Op::Value(index) => self.value(checked(index)?).into(),
            Op::LastUser(index) => self.heap.get(place(checked(index)?.into()) + LAST_USER),
            Op::Count => self.count() as u32,
            Op::Waiting(index, for_zero) => {
                let index = checked(index)?;
                let obstacles = self.waiting().filter_map(|node| match self.operation(node)? {
                    Op::Adjust(list) => self.obstacle(self.owner(node), &list).ok()?,
                    _ => None,
                });
                obstacles.filter(|(at, _)| at.index == index && (at.change == 0) == for_zero).count() as u32
            }
            _ => return Ok(Answer::Values((0..self.count() as u16).map(|index| self.value(index)).collect())),
        }))
    }
}

fn changed_by(list: &[Adjustment]) -> impl Iterator<Item = u16> {
    list.iter().filter(|adjustment| adjustment.change != 0).map(|adjustment| adjustment.index)
}

impl View<'_> {
    pub(super) fn set_to_stored(&self, operated: u64) -> stored::ObjectBody {
        let values = (0..self.count()).map(|index| (self.value(index as u16), self.heap.get(place(index) + LAST_USER)));
        let accounts = self.participants().into_iter().flat_map(|pid| {
            let nodes = self.left_by(pid).filter(|node| !self.is_waiter(*node));
            nodes.map(move |node| (pid, self.heap.get(node + INDEX) as u16, self.heap.get(node + OWED) as i16))
        });
        stored::ObjectBody::Semaphores { values: values.collect(), undo: accounts.collect(), operated }
    }
}

impl Object {
    pub(super) fn with_values(
        mut self,
        values: &[(u16, Pid)],
        undo: &[(Pid, u16, i16)],
        operated: u64,
    ) -> Result<Self> {
        (0..).zip(values).for_each(|(index, &(value, pid))| self.view().set_value(pid, index, value));
        self.view().heap.set_wide(OPERATED, operated);
        for &(pid, index, owed) in undo {
            require(usize::from(index) < values.len(), Errno::EINVAL)?;
            self.make_room(&Op::Adjust(Adjustments::new()));
            let heap = self.view().heap;
            heap.insert(bucket(pid), heap.allocate([pid, 0, index.into(), owed as u32, 0, 0], &[])?, None);
        }
        Ok(self)
    }
}
