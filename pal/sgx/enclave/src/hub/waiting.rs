//! Waiting for the hub's objects, and for the host's at the same time.

use super::process::Process;
use super::stream::Shared;
use super::{Cargo, Side, State, call, with_state};
use crate::object::Object;
use crate::wait::{self, Waiters, Waker};
use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;
use core::any::Any;
use core::ops::ControlFlow::{self, Break, Continue};
use pal_abi::{Deadline, Error, Readiness, Result, Wait};
use sgx_calls::Watch;
use sgx_hub::{HEAD_LEN, Id, Notice, Reply, Request, Watched};

pub const FOREVER: Wait = Wait { deadline: Deadline::NEVER, interruptible: false };
/// A moment after every notice.
const NEVER: u64 = u64::MAX;

/// What the hub has said about readiness, and who wants to hear more.
#[derive(Default)]
pub struct News {
    watched: Watched,
    waiters: BTreeMap<Id, Waiters>,
}

impl News {
    pub fn note(&mut self, notice: Notice) {
        if let Some(id) = self.watched.note(notice) {
            self.wake(id);
        }
    }

    /// A wait through another handle to the same object asks again.
    pub fn forget(&mut self, id: Id) {
        self.watched.forget(id);
        self.wake(id);
    }

    fn wake(&mut self, id: Id) {
        self.waiters.remove(&id).unwrap_or_default().wake_all();
    }

    /// As [`Watched::outcome`]. If it is ready for nothing, `waker` hears when that changes.
    fn outcome(&mut self, id: Id, interest: Readiness, since: u64, waker: &Waker) -> Option<Readiness> {
        let outcome = self.watched.outcome(id, interest, since)?;
        if outcome.is_empty() {
            self.waiters.entry(id).or_default().add(waker);
        }
        Some(outcome)
    }
}

/// As [`wait::until_or_host`], while seeing to it that a member's session is read. Each look has two parts: `inspect`
/// runs under the lock, and `conclude` after it.
pub fn until<S, T>(
    wait: &Wait,
    watches: &mut Vec<Watch>,
    mut inspect: impl FnMut(&mut State, &Waker) -> S,
    mut conclude: impl FnMut(S, &Waker, &mut [Watch]) -> Option<T>,
) -> Result<T> {
    let theirs = watches.len();
    loop {
        watches.extend(with_state(|State { side, news, .. }| {
            let Side::Member(member) = side else { return None };
            let carrier = member.listen();
            if carrier.is_none() {
                // The listener may not have run since something came, and this wait may not last.
                member.drain(news);
            }
            carrier
        }));
        let outcome = wait::until_or_host(wait, watches, |waker, watches| {
            let (watches, carrier) = watches.split_at_mut(theirs);
            let (found, is_covered) = with_state(|state| {
                let is_covered = match (&mut state.side, carrier.first()) {
                    (Side::Member(member), None) => member.stand_by(waker),
                    (Side::Member(member), Some(carrier)) if !carrier.outcome.is_empty() => {
                        member.drain(&mut state.news);
                        true
                    }
                    _ => true,
                };
                (inspect(state, waker), is_covered)
            });
            conclude(found, waker, watches).map(Break).or((!is_covered).then_some(Continue(())))
        });
        if watches.drain(theirs..).next().is_some() {
            with_state(|state| {
                if let Side::Member(member) = &mut state.side {
                    member.stop_listening();
                }
            });
        }
        if let Break(value) = outcome? {
            return Ok(value);
        }
    }
}

/// Waits until a request that was blocked on `id` is worth making again.
pub fn until_stirred(id: Id, interest: Readiness, interruptible: bool) -> Result<()> {
    let is_quiet = |state: &mut State, waker: &Waker| state.news.outcome(id, interest, NEVER, waker).is_some();
    until(&Wait { interruptible, ..FOREVER }, &mut Vec::new(), is_quiet, |is_quiet, _, _| (!is_quiet).then_some(()))
}

/// How a file starts, if the hub has said so and not taken it back.
pub fn head(id: Id) -> Option<[u8; HEAD_LEN]> {
    with_state(|State { side, news, .. }| {
        if let (Side::Member(member), Some(_)) = (side, news.watched.head(id)) {
            member.drain(news);
        }
        news.watched.head(id)
    })
}

/// What the hub knows `object` as, if it is one of its own.
pub fn watchable(object: &dyn Object) -> Option<Id> {
    let object: &dyn Any = object;
    object.downcast_ref::<Shared>().map(|stream| stream.id).or(object.downcast_ref::<Process>().map(|it| it.0))
}

/// As [`wait::until_or_host`], and `look` is told what each of `items` is ready for. One request asks about all
/// that aren't known to be quiet.
pub fn until_ready<T>(
    items: &[(Id, Readiness)],
    wait: &Wait,
    watches: &mut Vec<Watch>,
    mut look: impl FnMut(&Waker, &mut [Watch], &[Readiness]) -> Option<T>,
) -> Result<T> {
    if items.is_empty() {
        return wait::until_or_host(wait, watches, |waker, watches| look(waker, watches, &[]));
    }
    let (mut told, mut since) = (vec![Readiness::empty(); items.len()], NEVER);
    loop {
        let inspect = |state: &mut State, waker: &Waker| -> Vec<_> {
            let known = |(&(id, interest), &told): (&(Id, Readiness), &Readiness)| {
                if told.is_empty() { state.news.outcome(id, interest, since, waker) } else { Some(told) }
            };
            items.iter().zip(&told).map(known).collect()
        };
        let conclude = |known: Vec<Option<Readiness>>, waker: &Waker, watches: &mut [Watch]| match known
            .iter()
            .copied()
            .collect::<Option<Vec<_>>>()
        {
            Some(outcomes) => look(waker, watches, &outcomes).map(Break),
            None => Some(Continue((0..known.len()).filter(|index| known[*index].is_none()).collect())),
        };
        let step: ControlFlow<T, Vec<usize>> = until(wait, watches, inspect, conclude)?;
        let unknown = match step {
            Break(value) => return Ok(value),
            Continue(unknown) => unknown,
        };
        let request = Request::Poll(unknown.iter().map(|index| items[*index]).collect());
        let (Reply::Readiness(outcomes), _) = call(request, Cargo::default())? else { return Err(Error::Io) };
        unknown.into_iter().zip(outcomes).for_each(|(index, outcome)| told[index] = outcome);
        since = since.min(with_state(|state| state.news.watched.now()));
    }
}
