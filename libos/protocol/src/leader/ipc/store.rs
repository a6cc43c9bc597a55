//! Where an object is: in the leader's heap, or in shared memory.

use super::*;
use alloc::boxed::Box;

#[derive(Serialize, Deserialize)]
pub enum Store<H> {
    Here(Object),
    /// The memory, which is mapped on first need.
    Shared(H, #[serde(skip)] Option<(Box<dyn Pages>, Replica)>),
}

/// An object that the leader has to itself for now.
pub enum Held<'a, 'b> {
    /// With the list of waiters that have an outcome now.
    Here(&'a mut Object, &'a mut Vec<Woken>),
    Shared(&'a mut Visit<'b>),
}

impl Held<'_, '_> {
    pub fn object(&self) -> Result<&Object> {
        match self {
            Self::Here(object, _) => Ok(object),
            Self::Shared(visit) => visit.object(),
        }
    }

    pub fn apply(&mut self, stamp: Stamp, op: &Op) -> Result<Progress> {
        match self {
            Self::Here(object, woken) => Ok(object.apply(stamp, op, woken)),
            Self::Shared(visit) => visit.apply(stamp, op),
        }
    }
}

impl<H> Store<H> {
    /// Puts a new object into shared memory, or keeps it here if the host can't give any.
    pub fn shared_if_possible(platform: &Platform<H>, object: Object) -> Self {
        let mapped =
            (platform.create_memory)(LOG_BYTES as u64).and_then(|memory| Ok(((platform.map)(&memory)?, memory)));
        match mapped {
            Ok((pages, memory)) if Replica::publish(&*pages, &object).is_ok() => {
                Self::Shared(memory, Some((pages, Replica::default())))
            }
            _ => Self::Here(object),
        }
    }

    pub fn memory(&self) -> Option<&H> {
        if let Self::Shared(memory, _) = self { Some(memory) } else { None }
    }

    pub fn hold<T>(
        &mut self,
        platform: &Platform<H>,
        is_dead: impl Fn(Pid) -> bool,
        woken: &mut Vec<Woken>,
        body: impl FnOnce(Held<'_, '_>) -> Result<T>,
    ) -> Result<T> {
        let (pages, replica) = match self {
            Self::Here(object) => return body(Held::Here(object, woken)),
            Self::Shared(_, Some(mapped)) => mapped,
            Self::Shared(memory, unmapped) => unmapped.insert(((platform.map)(memory)?, Replica::default())),
        };
        replica.visit(&**pages, is_dead, |visit| body(Held::Shared(visit))).unwrap_or(Err(POSTPONED))
    }
}
