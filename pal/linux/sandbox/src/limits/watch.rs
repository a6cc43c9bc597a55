//! What the warden does, in its own process.

use super::Limits;
use super::admission::{Admission, Birth};
use super::census::{Family, Task};
use super::cgroup::Cgroup;
use super::ledger::Ledger;
use super::memory;
use super::meter::Note;
use super::seccomp::HeldClone;
use super::warden::Verdict;
use crate::error::Context;
use crate::{Error, audit, channel};
use pal_abi::launch::Limit;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{Shutdown, shutdown};
use rustix::process::{self, DumpableBehavior, Resource, Rlimit};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

/// The bounds on the time between two measurements.
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// About the most that a CPU can fault in, in bytes a millisecond.
const GROWTH: u64 = 2 << 20;
/// How many counts in a row must find too much memory.
const COUNTS: usize = 4;
/// How long a `clone` waits for room: its caller may have heard of an end that the host hasn't finished yet.
const GRACE: Duration = Duration::from_millis(250);
/// For this long after a refusal, the next is at once.
const AFTERMATH: Duration = Duration::from_secs(1);

pub struct Watch {
    limits: Limits,
    family: Family,
    cgroup: Option<Cgroup>,
    ledger: Ledger,
    admission: Admission,
    listener: Option<OwnedFd>,
    /// A call for which there is no room yet, and when it will be refused.
    held: Option<(HeldClone, Instant)>,
    last_refusal: Option<Instant>,
    started: Instant,
    cpus: u32,
    verdict: Verdict,
}

impl Watch {
    pub fn prepare(limits: Limits, launcher: u32, may_use_cgroup: bool) -> Result<(Self, Option<OwnedFd>), Error> {
        let descriptors = process::getrlimit(Resource::Nofile).maximum;
        process::setsid()
            .and_then(|_| rustix::thread::set_name(c"graphene-warden"))
            .and_then(|()| process::setrlimit(Resource::Nofile, Rlimit { current: descriptors, maximum: descriptors }))
            .and_then(|()| process::set_dumpable_behavior(DumpableBehavior::NotDumpable))
            .to("prepare the process that holds the limits")?;
        let family = Family::of(launcher).to("watch the sandbox's processes in /proc")?;
        let (cgroup, door) = limits.memory.filter(|_| may_use_cgroup).and_then(Cgroup::create).unzip();
        let watch = Self {
            limits,
            family,
            cgroup,
            ledger: Ledger::default(),
            admission: Admission::new(&limits),
            listener: None,
            held: None,
            last_refusal: None,
            started: Instant::now(),
            cpus: crate::confine::cpu_count() as u32,
            verdict: Verdict::default(),
        };
        Ok((watch, door))
    }

    pub fn run(mut self, line: &OwnedFd, notes: &OwnedFd) -> Result<Verdict, Error> {
        let outcome = self.watch(line, notes);
        // Each monitor ends its sandbox when this hangs up, but one may be waiting for a disk.
        let _ = shutdown(notes, Shutdown::Both);
        self.listener = None;
        if let Ok(Some(limit)) = outcome {
            audit::record("use", limit.key(), "limit");
        }
        if !matches!(outcome, Ok(None)) {
            self.family.census().members.iter().filter(|member| member.is_picoprocess).for_each(Task::kill);
        }
        // The cgroup can go only once the sandbox has.
        let _ = poll(&mut [PollFd::new(line, PollFlags::IN)], None);
        outcome.map(|passed| Verdict { passed, ..std::mem::take(&mut self.verdict) })
    }

    /// Returns when a limit is passed, or the launcher is done.
    fn watch(&mut self, line: &OwnedFd, notes: &OwnedFd) -> Result<Option<Limit>, Error> {
        let (mut next_look, mut earliest_look) = (Instant::now(), Instant::now());
        loop {
            let pause =
                if self.held.is_some() { SHORTEST_PAUSE } else { next_look.saturating_duration_since(Instant::now()) };
            let listener = self.listener.as_ref().filter(|_| self.held.is_none());
            let mut watched: Vec<_> =
                [line, notes].into_iter().chain(listener).map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
            let _ = poll(&mut watched, pause.try_into().ok().as_ref());
            let [is_done, has_note, has_call] =
                [0, 1, 2].map(|index| watched.get(index).is_some_and(|fd| fd.revents().contains(PollFlags::IN)));
            if is_done {
                self.note_a_full_store();
                return Ok(self.cgroup.as_ref().filter(|cgroup| cgroup.has_overflowed()).map(|_| Limit::Memory));
            }
            if has_note {
                self.take_note(notes)?;
                // A file that the guest has freed keeps its pages until the ledger lets go of it.
                next_look = next_look.min(earliest_look);
            }
            self.admit(has_call);
            let now = Instant::now();
            if now >= next_look {
                let pause = match self.measure()? {
                    Ok(pause) => pause,
                    Err(limit) => return Ok(Some(limit)),
                };
                // However much there is to measure, it takes a part of one CPU.
                earliest_look = Instant::now() + now.elapsed().min(LONGEST_PAUSE) * 4;
                next_look = earliest_look.max(Instant::now() + pause);
            }
        }
    }

    fn take_note(&mut self, notes: &OwnedFd) -> Result<(), Error> {
        let mut buffer = [0];
        let Ok(mut message) = channel::receive(notes, &mut buffer, false) else { return Ok(()) };
        match (postcard::from_bytes(message.bytes), message.fds.pop()) {
            _ if message.lost_fds => Err(Error(
                "the sandbox was ended, since it had more files than could be measured for its limits; raise `ulimit -Hn`"
                    .into(),
            )),
            (Ok(Note::Listener), listener) => {
                self.listener = listener;
                Ok(())
            }
            (Ok(Note::Store), Some(store)) => {
                self.ledger.add_store(store, message.fds.pop());
                Ok(())
            }
            (Ok(note), Some(file)) => self.ledger.add(note, file).to("measure a file"),
            _ => Ok(()),
        }
    }

    fn admit(&mut self, has_call: bool) {
        let Some(listener) = &self.listener else { return };
        let now = Instant::now();
        let is_crowded = self.last_refusal.is_some_and(|refusal| now < refusal + AFTERMATH);
        let new = || Some((HeldClone::take(listener).ok()?, if is_crowded { now } else { now + GRACE }));
        let Some((call, deadline)) = self.held.take().or_else(|| has_call.then(new)?) else { return };
        match self.admission.ask(call.caller, Birth::by_flags(call.flags), || self.family.census()) {
            Ok(()) => {
                self.last_refusal = None;
                call.answer(listener, true);
            }
            // Else a guest at the limit would keep its owner's commands, and its own lookups, from being served.
            Err(Limit::Threads) if self.family.is_staff(call.caller) => call.answer(listener, true),
            Err(_) if now < deadline => self.held = Some((call, deadline)),
            Err(limit) => {
                self.verdict.reached.insert(limit);
                audit::record("start", if limit == Limit::Processes { "process" } else { "thread" }, "limit");
                self.last_refusal = self.last_refusal.filter(|_| is_crowded).or(Some(now));
                call.answer(listener, false);
            }
        }
    }

    fn note_a_full_store(&mut self) {
        if self.limits.tmp_size.is_some() && self.ledger.totals().is_ok_and(|totals| totals.is_full) {
            self.verdict.reached.insert(Limit::TmpSize);
        }
    }

    /// Gives the limit that has been passed, or else how long none can be passed by much.
    fn measure(&mut self) -> Result<Result<Duration, Limit>, Error> {
        let Limits { memory, tmp_size, cpu_time, wall_time, .. } = self.limits;
        let mut pause = Duration::from_secs(3600);
        if let Some(limit) = wall_time {
            let Some(left) = limit.checked_sub(self.started.elapsed()) else { return Ok(Err(Limit::WallTime)) };
            pause = pause.min(left);
        }
        if let Some(limit) = cpu_time {
            let Some(left) = limit.checked_sub(self.family.census().cpu_time) else { return Ok(Err(Limit::CpuTime)) };
            pause = pause.min((left / self.cpus).max(SHORTEST_PAUSE));
        }
        if !self.limits.counts_private_files() {
            return Ok(Ok(pause));
        }
        let files = self.ledger.totals().to("measure a file")?;
        if files.is_full && tmp_size.is_some() {
            self.verdict.reached.insert(Limit::TmpSize);
        }
        let Some(mut room) = tmp_size.unwrap_or(u64::MAX).checked_sub(files.private) else {
            return Ok(Err(Limit::TmpSize));
        };
        if self.cgroup.as_ref().is_some_and(Cgroup::has_overflowed) {
            return Ok(Err(Limit::Memory));
        }
        if let Some(limit) = memory.filter(|_| self.cgroup.is_none() || self.ledger.is_on_disk()) {
            let in_files = files.private + files.other + self.cgroup.as_ref().map_or(0, Cgroup::shared_memory);
            let Some(left) = limit.checked_sub(in_files).and_then(|left| self.memory_left(left)) else {
                return Ok(Err(Limit::Memory));
            };
            room = room.min(left);
        }
        let to_fill = Duration::from_millis(room / GROWTH / u64::from(self.cpus));
        Ok(Ok(pause.min(to_fill.clamp(SHORTEST_PAUSE, LONGEST_PAUSE))))
    }

    /// What the processes leave of `budget`.
    fn memory_left(&self, budget: u64) -> Option<u64> {
        let left =
            |measure: fn(&Task) -> u64| budget.checked_sub(self.family.census().members.iter().map(measure).sum());
        // Pages whose sharers change during a count, by a birth or a death, are counted twice.
        left(memory::at_most).or_else(|| (0..COUNTS).find_map(|_| left(memory::share_of)))
    }
}
