//! Where an object is: in the leader's heap, or in shared memory.

use super::*;
use alloc::boxed::Box;

#[derive(Serialize, Deserialize)]
pub enum Store<H> {
    /// While the object is lent, this is as it was when it left.
    Here(Object),
    /// The memory, which is mapped on first need.
    Shared(H, #[serde(skip)] Option<Box<dyn Pages>>),
}

impl<H> Store<H> {
    /// Puts a new object into shared memory, or keeps it here if the host can't give any.
    pub fn shared_if_possible(platform: &Platform<H>, object: Object) -> Self {
        match (platform.create_memory)(LOG_BYTES as u64).and_then(|memory| Ok(((platform.map)(&memory)?, memory))) {
            Ok((pages, memory)) => {
                publish(&*pages, &object);
                Self::Shared(memory, Some(pages))
            }
            Err(_) => Self::Here(object),
        }
    }

    pub fn memory(&self) -> Option<&H> {
        if let Self::Shared(memory, _) = self { Some(memory) } else { None }
    }

    /// Lends the object to `body`. Waiters in shared memory are woken, and the others are added to `woken`.
    pub fn hold<T>(
        &mut self,
        platform: &Platform<H>,
        is_dead: impl Fn(Pid) -> bool,
        woken: &mut Vec<WaiterId>,
        body: impl FnOnce(&View<'_>) -> Result<T>,
    ) -> Result<T> {
        let pages = match self {
            Self::Here(object) => {
                let view = object.view();
                let outcome = body(&view);
                woken.extend(view.woken.take());
                return outcome;
            }
            Self::Shared(_, Some(pages)) => pages,
            Self::Shared(memory, unmapped) => unmapped.insert((platform.map)(memory)?),
        };
        visit(&**pages, (platform.now)(), is_dead, body).unwrap_or(Err(POSTPONED))
    }
}
