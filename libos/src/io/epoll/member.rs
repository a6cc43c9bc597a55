//! One of an epoll's own members, and how its events reach the epoll.

use super::Interest;
use crate::file::{Fd, File, Traffic};
use crate::io::waiter::ALWAYS_REPORTED;
use crate::sync::Mutex;
use crate::task::{Observer, Subscription, WaitQueue};
use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::SeqCst};
use pal_abi::{Readiness, WatchFlags};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub fd: Fd,
    /// The file's address, which isn't reused while a member points to it.
    file: usize,
}

impl Key {
    pub fn new(fd: Fd, file: &Arc<File>) -> Self {
        Self { fd, file: Arc::as_ptr(file) as usize }
    }
}

/// The members that are worth looking at.
#[derive(Default)]
pub struct Candidates {
    list: Mutex<CandidateList>,
    pub queue: WaitQueue,
    /// The memberships of this epoll in others.
    above: Mutex<Vec<Weak<Trigger>>>,
}

#[derive(Default)]
struct CandidateList {
    /// Each with the value of `touches` when it was last touched.
    keys: BTreeMap<Key, u64>,
    touches: u64,
    last_reported: Option<Key>,
}

impl Candidates {
    pub fn touch(&self, key: Key) {
        let mut list = self.list.lock();
        list.touches += 1;
        let touches = list.touches;
        list.keys.insert(key, touches);
        drop(list);
        self.queue.notify(Readiness::READ);
    }

    /// The candidates, starting after the one that was last reported, so that each gets its turn.
    pub fn list(&self) -> Vec<(Key, u64)> {
        let list = self.list.lock();
        let mut keys: Vec<_> = list.keys.iter().map(|(key, touches)| (*key, *touches)).collect();
        let served = keys.partition_point(|(key, _)| Some(*key) <= list.last_reported);
        keys.rotate_left(served);
        keys
    }

    pub fn resume_after(&self, key: Key) {
        self.list.lock().last_reported = Some(key);
    }

    /// Drops a candidate, unless it has been touched since it was listed.
    pub fn dismiss(&self, key: Key, touches: u64) {
        let mut list = self.list.lock();
        if list.keys.get(&key) == Some(&touches) {
            list.keys.remove(&key);
        }
    }

    /// The longest chain of epolls above this one.
    pub fn depth(&self) -> usize {
        let above: Vec<_> = self.above.lock().iter().filter_map(Weak::upgrade).collect();
        above.iter().map(|trigger| trigger.candidates.depth() + 1).max().unwrap_or(0)
    }
}

/// The part of a member that queues hold.
struct Trigger {
    key: Key,
    interest: Readiness,
    events: AtomicU64,
    candidates: Arc<Candidates>,
}

impl Observer for Trigger {
    /// With no events, the member is only to be looked at again.
    fn notify(&self, events: Readiness) {
        if events.intersects(self.interest) {
            self.events.fetch_add(1, SeqCst);
        } else if !events.is_empty() {
            return;
        }
        self.candidates.touch(self.key);
    }
}

pub struct Member {
    pub file: Weak<File>,
    pub wanted: Interest,
    trigger: Arc<Trigger>,
    state: Mutex<State>,
    _use_of_file: Subscription,
}

#[derive(Default)]
struct State {
    subscription: Option<Subscription>,
    /// A one-shot member has had its shot.
    is_spent: bool,
    /// What the guest has been told, and has stayed true since.
    reported: Readiness,
    /// The count of events and the traffic at that time.
    events: u64,
    traffic: Traffic,
}

impl Member {
    pub fn new(key: Key, file: &Arc<File>, wanted: Interest, candidates: &Arc<Candidates>) -> Self {
        let (interest, candidates) = (wanted.events | ALWAYS_REPORTED, candidates.clone());
        let trigger = Arc::new(Trigger { key, interest, events: AtomicU64::new(0), candidates });
        let _use_of_file = file.observe_use(trigger.clone());
        Self { file: Arc::downgrade(file), wanted, trigger, state: Mutex::default(), _use_of_file }
    }

    pub fn key(&self) -> Key {
        self.trigger.key
    }

    /// Notes that this member's file is the epoll that has `inner`.
    pub fn lies_above(&self, inner: &Candidates) {
        let mut above = inner.above.lock();
        above.retain(|trigger| trigger.strong_count() > 0);
        above.push(Arc::downgrade(&self.trigger));
    }

    /// Subscribes to the file's queue. Gives `false` if that was done before.
    pub fn follow(&self, queue: &WaitQueue) -> bool {
        let mut state = self.state.lock();
        let is_new = state.subscription.is_none();
        state.subscription.get_or_insert_with(|| queue.subscribe(self.trigger.clone()));
        is_new
    }

    /// The number of events so far.
    pub fn events(&self) -> u64 {
        self.trigger.events.load(SeqCst)
    }

    pub fn is_spent(&self) -> bool {
        self.state.lock().is_spent
    }

    pub fn spend(&self) {
        self.state.lock().is_spent = true;
    }

    /// Whether the guest should hear that the file is `ready`. With `take`, it then counts as told. `traffic` stands
    /// in for events where there may be none.
    pub fn is_news(&self, ready: Readiness, events: u64, traffic: Option<Traffic>, take: bool) -> bool {
        let mut state = self.state.lock();
        let renewed = traffic.map_or(Readiness::empty(), |traffic| traffic.renewed_since(state.traffic));
        state.reported = if events > state.events { Readiness::empty() } else { state.reported & (ready - renewed) };
        let told = if self.wanted.flags.contains(WatchFlags::EDGE) { state.reported } else { Readiness::empty() };
        let is_news = !state.is_spent && !(ready - told).is_empty();
        if is_news && take {
            state.is_spent = self.wanted.flags.contains(WatchFlags::ONCE);
            (state.reported, state.events) = (ready, events.max(state.events));
            state.traffic = traffic.unwrap_or_default();
        }
        is_news
    }
}
