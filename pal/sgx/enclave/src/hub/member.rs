//! An enclave other than the first.
//!
//! It has no thread for its session. Of the threads that wait for the hub, one is the *listener*, which has the host
//! watch the carrier too, and wakes the others when it reads something for them.

use super::link::{Cut, Link, READ_SIZE};
use super::waiting::{self, FOREVER, News};
use super::{Cargo, Side, State};
use crate::outside::HostStream;
use crate::shield;
use crate::wait::{Waiters, Waker};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use pal_abi::{Deadline, Readiness, Result};
use sgx_calls::Watch;
use sgx_hub::{FromHub, Reply, Role, ToHub, Welcome};

/// How many messages may wait for an urgent one.
const MAX_HELD_BACK: usize = 16;
/// The status of an enclave that has lost the keeper. Nobody is left to tell.
const ORPHANED: u8 = 125;

enum Call {
    Awaited(Option<Waker>),
    Answered(Result<(Reply, Cargo)>),
}

pub struct Member {
    link: Link,
    buffer: Vec<u8>,
    calls: BTreeMap<u32, Call>,
    last_tag: u32,
    held_back: usize,
    has_listener: bool,
    /// The waits that would take the listener's place.
    standby: Waiters,
}

fn connected<T>(outcome: core::result::Result<T, Cut>) -> T {
    outcome.unwrap_or_else(|Cut| shield::exit(ORPHANED))
}

fn sleep_until(watch: Watch) {
    let _ = shield::watch(&mut [watch], Deadline::NEVER, false);
}

impl Member {
    /// Attests the keeper, and waits to be made a process. Gives the sandbox's config too.
    pub fn join(carrier: HostStream) -> (Self, Welcome, Vec<u8>) {
        let mut member = Self {
            link: Link::new(Role::Member, carrier),
            buffer: alloc::vec![0; READ_SIZE],
            calls: BTreeMap::new(),
            last_tag: 0,
            held_back: 0,
            has_listener: false,
            standby: Waiters::default(),
        };
        loop {
            if let Some((FromHub::Welcome(welcome), cargo)) = member.link.next_message() {
                return (member, welcome, cargo.data);
            }
            sleep_until(member.link.watch(Readiness::READ));
            connected(member.link.fill(&mut member.buffer));
            member.flush();
        }
    }

    /// The keeper reads whatever else it is doing, so this wait ends.
    fn flush(&mut self) {
        self.held_back = 0;
        connected(self.link.flush());
        while self.link.is_backed_up {
            sleep_until(self.link.watch(Readiness::WRITE));
            connected(self.link.flush());
        }
    }

    pub fn tell(&mut self, message: &ToHub, is_urgent: bool) {
        self.link.send(message, Cargo::default());
        self.held_back += 1;
        if is_urgent || self.held_back == MAX_HELD_BACK {
            self.flush();
        }
    }

    /// Sends a request, and gives the tag for [`await_reply`].
    pub fn ask(&mut self, make: impl FnOnce(u32) -> ToHub, cargo: Cargo) -> u32 {
        self.last_tag = self.last_tag.wrapping_add(1);
        self.calls.insert(self.last_tag, Call::Awaited(None));
        self.link.send(&make(self.last_tag), cargo);
        self.flush();
        self.last_tag
    }

    /// Takes in all that has come.
    pub fn drain(&mut self, news: &mut News) {
        while connected(self.link.fill(&mut self.buffer)) {}
        while let Some((message, cargo)) = self.link.next_message() {
            match message {
                FromHub::Notice(notice) => news.note(notice),
                FromHub::Reply(tag, outcome) => {
                    let answered = Call::Answered(outcome.map(|reply| (reply, cargo)));
                    if let Some(Call::Awaited(Some(waker))) = self.calls.insert(tag, answered) {
                        waker.wake();
                    }
                }
                FromHub::Welcome(_) => {}
            }
        }
    }

    /// Makes the calling thread the listener, unless there is one. Gives what it is to watch.
    pub fn listen(&mut self) -> Option<Watch> {
        (!core::mem::replace(&mut self.has_listener, true)).then(|| self.link.watch(Readiness::READ))
    }

    pub fn stop_listening(&mut self) {
        self.has_listener = false;
        self.standby.wake_all();
    }

    /// Has `waker` woken when the listener stops. Gives `false` if it has.
    pub fn stand_by(&mut self, waker: &Waker) -> bool {
        self.standby.add(waker);
        self.has_listener
    }

    fn collect(&mut self, tag: u32, waker: &Waker) -> Option<Result<(Reply, Cargo)>> {
        if let Some(Call::Answered(outcome)) = self.calls.remove(&tag) {
            return Some(outcome);
        }
        self.calls.insert(tag, Call::Awaited(Some(waker.clone())));
        None
    }
}

pub fn await_reply(tag: u32) -> Result<(Reply, Cargo)> {
    let collect = |state: &mut State, waker: &Waker| match &mut state.side {
        Side::Member(member) => member.collect(tag, waker),
        Side::Keeper(_) => None,
    };
    // The request may have had its effect, so there is no error to give for a host that fails the wait.
    waiting::until(&FOREVER, &mut Vec::new(), collect, |found, _, _| found).unwrap_or_else(|_| connected(Err(Cut)))
}
