//! The members of an epoll that the host doesn't watch for it.
//!
//! A scan looks only at the *candidates*: members that have had an event, that were ready when last seen, or that
//! can only be sampled.

use super::member::{Candidates, Key, Member};
use super::{Epoll, Interest};
use crate::errno::{Errno, Result, ensure};
use crate::file::{Fd, File, Pollable};
use crate::host;
use crate::io::waiter::{ALWAYS_REPORTED, Slot, Waiter};
use crate::snapshot::{Restorer, Save, Saver};
use crate::sync::Mutex;
use crate::task::WaitQueue;
use crate::time::MILLISECOND;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use pal_abi::{Clock, Query, Readiness, ReadyEvent, WatchAction, WatchFlags};

/// The most epolls that can lie below another, as on Linux.
const MAX_NESTING: usize = 4;
/// How often to look for more data in a sampled, edge-triggered stream that the guest has left readable.
const RESAMPLE_INTERVAL: u64 = 10 * MILLISECOND;

#[derive(Default)]
pub struct OwnMembers {
    members: Mutex<BTreeMap<Key, Arc<Member>>>,
    /// The length of `members`.
    count: AtomicUsize,
    candidates: Arc<Candidates>,
}

pub struct Report {
    pub event: ReadyEvent,
    pub is_epoll: bool,
}

/// A candidate during a scan.
struct Examined {
    member: Arc<Member>,
    file: Arc<File>,
    /// What [`Candidates::list`] gave for it.
    touches: u64,
    /// What [`Member::events`] gave, before the file was looked at.
    events: u64,
    state: Sighting,
}

enum Sighting {
    /// Its queue tells of every change.
    Notifying(Readiness),
    /// It also changes with time, or with members of its own that are sampled.
    Drifting(Readiness),
    Sampled(Slot),
}

impl OwnMembers {
    pub fn is_empty(&self) -> bool {
        self.count.load(SeqCst) == 0
    }

    /// Notified whenever a scan may find something new.
    pub fn queue(&self) -> &WaitQueue {
        &self.candidates.queue
    }

    pub fn contains(&self, fd: Fd, file: &Arc<File>) -> bool {
        !self.is_empty() && self.members.lock().contains_key(&Key::new(fd, file))
    }

    pub fn control(&self, action: WatchAction, fd: Fd, file: &Arc<File>, wanted: Interest) -> Result<()> {
        let key = Key::new(fd, file);
        let mut members = self.members.lock();
        match (action, members.get(&key)) {
            (WatchAction::Add, Some(_)) => return Err(Errno::EEXIST),
            (WatchAction::Modify | WatchAction::Remove, None) => return Err(Errno::ENOENT),
            (WatchAction::Modify, Some(old)) => ensure!(!old.wanted.flags.contains(WatchFlags::EXCLUSIVE), EINVAL),
            _ => {}
        }
        if action == WatchAction::Remove {
            members.remove(&key);
        } else {
            let member = Member::new(key, file, wanted, &self.candidates);
            if let Some(inner) = file.downcast::<Epoll>() {
                member.lies_above(&inner.own.candidates);
            }
            members.insert(key, Arc::new(member));
        }
        self.count.store(members.len(), SeqCst);
        drop(members);
        self.candidates.touch(key);
        Ok(())
    }

    fn forget(&self, member: &Arc<Member>) -> bool {
        let mut members = self.members.lock();
        let is_current = members.get(&member.key()).is_some_and(|current| Arc::ptr_eq(current, member));
        if is_current {
            members.remove(&member.key());
            self.count.store(members.len(), SeqCst);
        }
        is_current
    }

    /// Whether `inner` can become a member with no loop, and no chain that is too long.
    pub fn can_nest(&self, inner: &Self) -> bool {
        MAX_NESTING.checked_sub(self.candidates.depth() + 1).is_some_and(|levels| inner.fits_below(self, levels))
    }

    fn fits_below(&self, outer: &Self, levels: usize) -> bool {
        let files: Vec<_> = self.members.lock().values().filter_map(|member| member.file.upgrade()).collect();
        let mut epolls = files.iter().filter_map(|file| file.downcast::<Epoll>());
        !core::ptr::eq(self, outer) && epolls.all(|epoll| levels > 0 && epoll.own.fits_below(outer, levels - 1))
    }

    /// Takes up to `room` reports; with `None`, finds one and leaves it there. If there are none, `waiter` will
    /// wake for each change that [`Self::queue`] doesn't tell of.
    pub fn scan(&self, epoll: &Epoll, waiter: &mut Waiter<'_>, room: Option<usize>) -> Result<Vec<Report>> {
        let mut sampler = Waiter::new(waiter.task);
        let mut examined = Vec::new();
        for (key, touches) in self.candidates.list() {
            match self.examine(epoll, key, touches, waiter, &mut sampler)? {
                Some(candidate) => examined.push(candidate),
                None => self.candidates.dismiss(key, touches),
            }
        }
        sampler.sample()?;
        let mut reports = Vec::new();
        for candidate in examined {
            if reports.len() == room.unwrap_or(1) {
                break;
            }
            reports.extend(self.judge(&candidate, &sampler, waiter, room.is_some())?);
        }
        Ok(reports)
    }

    /// Looks at a candidate, or has `sampler` do so. Gives `None` if it has nothing more to say.
    fn examine(
        &self,
        epoll: &Epoll,
        key: Key,
        touches: u64,
        waiter: &mut Waiter<'_>,
        sampler: &mut Waiter<'_>,
    ) -> Result<Option<Examined>> {
        let Some(member) = self.members.lock().get(&key).cloned() else { return Ok(None) };
        let Some(file) = member.file.upgrade() else {
            self.forget(&member);
            return Ok(None);
        };
        if member.is_spent() {
            return Ok(None);
        }
        let events = member.events();
        let state = if let Some(inner) = file.downcast::<Epoll>() {
            member.follow(inner.own.queue());
            Sighting::Drifting(inner.own_readiness(waiter)?)
        } else {
            match file.ops().pollable(waiter.task) {
                Pollable::Always => return Ok(None),
                Pollable::Local(_, queue) if member.follow(queue) => {
                    return self.examine(epoll, key, touches, waiter, sampler);
                }
                Pollable::Local(ready, _) => file.ops().next_event().map_or(Sighting::Notifying(ready), |time| {
                    if !ready.contains(Readiness::READ) {
                        waiter.wake_at(time);
                    }
                    Sighting::Drifting(ready)
                }),
                // It has gained a stream since it joined, as a socket does when it connects.
                Pollable::Host(stream) if epoll.host_set.is_some() && !member.wanted.needs_outlet_of(&file) => {
                    if self.forget(&member) {
                        epoll.control_host(WatchAction::Add, key.fd, &file, stream, member.wanted)?;
                        waiter.wake_at(0);
                    }
                    return Ok(None);
                }
                Pollable::Host(stream) => {
                    Sighting::Sampled(sampler.watch_stream(&file, stream, member.wanted.events)?)
                }
            }
        };
        Ok(Some(Examined { member, file, touches, events, state }))
    }

    fn judge(
        &self,
        seen: &Examined,
        sampler: &Waiter<'_>,
        waiter: &mut Waiter<'_>,
        take: bool,
    ) -> Result<Option<Report>> {
        let Examined { member, file, .. } = seen;
        let is_edge = member.wanted.flags.contains(WatchFlags::EDGE);
        let stream = match seen.state {
            Sighting::Sampled(_) => file.ops().pollable(waiter.task).into_stream(),
            _ => None,
        };
        let ready = (member.wanted.events | ALWAYS_REPORTED)
            & match seen.state {
                Sighting::Notifying(ready) | Sighting::Drifting(ready) => ready,
                Sighting::Sampled(slot) => sampler.outcome(slot),
            };
        let traffic = (is_edge && !matches!(seen.state, Sighting::Notifying(_))).then(|| {
            let stream = stream.filter(|_| ready.contains(Readiness::READ));
            file.traffic(|| stream.and_then(|stream| host::query(stream, Query::Unread).ok()).unwrap_or(0))
        });
        let is_news = member.is_news(ready, seen.events, traffic, take);
        if matches!(seen.state, Sighting::Notifying(_)) && (!is_news || is_edge && take) {
            self.candidates.dismiss(member.key(), seen.touches);
        }
        if is_news {
            if take {
                self.candidates.resume_after(member.key());
            }
            let event = ReadyEvent { readiness: ready, key: member.wanted.data };
            return Ok(Some(Report { event, is_epoll: file.downcast::<Epoll>().is_some() }));
        }
        // The host would report a hang-up again at once, and nothing follows one.
        if let Some(stream) = stream.filter(|_| !ready.intersects(ALWAYS_REPORTED)) {
            waiter.watch_stream(file, stream, member.wanted.events - ready)?;
            if ready.contains(Readiness::READ) {
                waiter.wake_at(host::now(Clock::Monotonic) + RESAMPLE_INTERVAL);
            }
        }
        Ok(None)
    }
}

impl OwnMembers {
    /// Each member, with whether it is spent.
    pub fn list(&self) -> Vec<(Fd, Arc<File>, Interest, bool)> {
        let members: Vec<_> = self.members.lock().values().cloned().collect();
        let describe =
            |member: &Arc<Member>| Some((member.key().fd, member.file.upgrade()?, member.wanted, member.is_spent()));
        members.iter().filter_map(describe).collect()
    }

    /// The other half of [`Self::list`]. An edge that was reported is reported once more, if the file is still ready.
    pub fn add(&self, fd: Fd, file: &Arc<File>, wanted: Interest, is_spent: bool) -> Result<()> {
        self.control(WatchAction::Add, fd, file, wanted)?;
        self.members.lock().get(&Key::new(fd, file)).filter(|_| is_spent).inspect(|member| member.spend());
        Ok(())
    }
}

impl Save for OwnMembers {
    fn save(&self, out: &mut Saver) -> Result<()> {
        let members = self.list().into_iter().map(|(fd, file, wanted, is_spent)| ((fd, file), (wanted, is_spent)));
        members.collect::<Vec<_>>().save(out)
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        let own = Self::default();
        for ((fd, file), (wanted, is_spent)) in input.restore::<Vec<((Fd, Arc<File>), (Interest, bool))>>()? {
            own.add(fd, &file, wanted, is_spent)?;
        }
        Ok(own)
    }
}
