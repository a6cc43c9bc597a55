//! What an enclave knows of readiness without asking.

use crate::readiness::answering;
use crate::{HEAD_LEN, Id, Notice};
use alloc::collections::BTreeMap;
use pal_abi::Readiness;

/// The latest [`Notice`] of each object. With it, a wait on many streams asks only about those that have stirred.
#[derive(Default)]
pub struct Watched {
    latest: BTreeMap<Id, (Notice, u64)>,
    count: u64,
}

impl Watched {
    /// Takes in a notice, and gives the object if it has become ready.
    pub fn note(&mut self, notice: Notice) -> Option<Id> {
        self.count += 1;
        let (Notice::Quiet(id, _) | Notice::Ready(id, _) | Notice::Head(id, _)) = notice;
        let is_ready = matches!(notice, Notice::Ready(..));
        // One that was closed meanwhile stays forgotten.
        if !is_ready || self.latest.contains_key(&id) {
            self.latest.insert(id, (notice, self.count));
        }
        is_ready.then_some(id)
    }

    /// For an object of which a handle is dropped.
    pub fn forget(&mut self, id: Id) {
        self.latest.remove(&id);
    }

    /// How the file starts, if that is known.
    pub fn head(&self, id: Id) -> Option<[u8; HEAD_LEN]> {
        if let (Notice::Head(_, bytes), _) = self.latest.get(&id)? { Some(*bytes) } else { None }
    }

    /// A moment in the order of notices.
    pub fn now(&self) -> u64 {
        self.count
    }

    /// What `id` is ready for, of `interest`, unless the hub must be asked. Another process may have used up what was
    /// ready before the moment `since`, so older news of that doesn't count.
    pub fn outcome(&self, id: Id, interest: Readiness, since: u64) -> Option<Readiness> {
        match *self.latest.get(&id)? {
            (Notice::Quiet(_, watched), _) => watched.contains(interest).then_some(Readiness::empty()),
            (Notice::Head(..), _) => None,
            (Notice::Ready(_, readiness), when) => {
                Some(answering(readiness, interest)).filter(|outcome| when > since && !outcome.is_empty())
            }
        }
    }
}
