//! The first enclave, which keeps the hub and starts all the others.
//!
//! Its own threads use the hub directly. One more thread, started with the first child, serves the sessions.

use super::link::{Cut, Link, READ_SIZE};
use super::waiting::{FOREVER, News};
use super::{Cargo, Side, State, with_state};
use crate::machine::{heap, thread};
use crate::object::{self, Object};
use crate::outside::{self, HostStream};
use crate::shield;
use crate::wait::{self, Waker};
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::{Change, Clock, Deadline, Error, Readiness, Result, Wait};
use sgx_calls::Watch;
use sgx_hub::{Control, Ending, FromHub, Hub, Id, Limits, Reply, Role, Stream, ToHub};

/// Where the spare is among the children. It is attested, and no process yet.
const SPARE: Id = Id(0);
/// After this many processes, a spare is kept. The first fork makes two, since PID 1 is one.
const SPARE_AFTER: u64 = 4;
/// How long the host has to end a process, in nanoseconds.
const KILL_PATIENCE: u64 = 1_000_000_000;

struct Child {
    process: HostStream,
    link: Link,
    stage: Stage,
    /// Its doorbell was rung before it could hear that.
    is_owed_ring: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// The hub's thread hasn't seen it yet.
    New,
    Running,
    /// Its session has ended with no goodbye. It keeps what it held until the host has closed its other streams.
    Dying,
    /// The hub's thread is to forget it.
    Over,
}

impl Child {
    fn start() -> Result<Self> {
        let (process, carrier) = HostStream::spawn()?;
        Ok(Self { process, link: Link::new(Role::Hub, carrier), stage: Stage::New, is_owed_ring: false })
    }

    fn watch(&self) -> Watch {
        match self.stage {
            Stage::Dying => self.process.watch(Readiness::READ),
            _ if self.link.is_backed_up => self.link.watch(Readiness::READ | Readiness::WRITE),
            _ => self.link.watch(Readiness::READ),
        }
    }
}

pub struct Keeper {
    hub: Hub<Arc<HostStream>>,
    config: Vec<u8>,
    children: BTreeMap<Id, Child>,
    /// Those for whom something is queued.
    unflushed: BTreeSet<Id>,
    has_thread: bool,
    spawned: u64,
    wants_spare: bool,
    /// The hub's thread, while what it has the host watch is up to date.
    sleeper: Option<Waker>,
    is_stale: bool,
}

impl Keeper {
    /// Gives the roots of the private mounts too.
    pub fn found(
        config: Vec<u8>,
        permissions: &[u32],
        private_size: Option<u64>,
        owner: (u32, u32),
    ) -> (Self, Vec<Stream>) {
        // The rest of the heap is for sessions, handles, trusted files and the heap's own waste.
        let files = (heap::capacity() / 8 * 5).min(private_size.map_or(usize::MAX, |size| size as usize));
        let limits = Limits { files, streams: heap::capacity() / 8 };
        let mut hub = Hub::new(limits, owner, || shield::now(Clock::Calendar).unwrap_or_default());
        let roots = permissions.iter().map(|permissions| hub.mount(*permissions)).collect();
        let keeper = Self {
            hub,
            config,
            children: BTreeMap::new(),
            unflushed: BTreeSet::new(),
            has_thread: false,
            spawned: 0,
            wants_spare: false,
            sleeper: None,
            is_stale: false,
        };
        (keeper, roots)
    }

    pub fn serve_locally(&mut self, message: ToHub, mut cargo: Cargo, news: &mut News) -> Result<(Reply, Cargo)> {
        let outcome = self.serve(Id::FIRST, message, &mut cargo, news);
        self.flush_all(Id::FIRST);
        outcome.map_or(Err(Error::Invalid), |(_, reply)| Ok((reply?, cargo)))
    }

    /// Acts on a message, and queues the notices that follow from it. Gives the tag and the reply, if it has one.
    fn serve(&mut self, from: Id, message: ToHub, cargo: &mut Cargo, news: &mut News) -> Option<(u32, Result<Reply>)> {
        let mut reply = None;
        match message {
            ToHub::Call(tag, request) => reply = Some((tag, self.hub.serve(from, request, cargo))),
            ToHub::Spawn(tag) => reply = Some((tag, self.spawn(from))),
            ToHub::Close(id) => self.hub.close(from, id),
            ToHub::Control(process, control) => self.control(process, control, news),
            ToHub::Goodbye => self.end(from, Ending::Intended, news),
        }
        self.pass_on_notices(news);
        reply
    }

    fn pass_on_notices(&mut self, news: &mut News) {
        while let Some((to, notice)) = self.hub.next_notice() {
            if to == Id::FIRST { news.note(notice) } else { self.send(to, &FromHub::Notice(notice), Cargo::default()) }
        }
    }

    fn send(&mut self, to: Id, message: &FromHub, cargo: Cargo) {
        if let Some(child) =
            self.children.get_mut(&to).filter(|child| matches!(child.stage, Stage::New | Stage::Running))
        {
            child.link.send(message, cargo);
            self.unflushed.insert(to);
        }
    }

    /// `last` hears after the others. Whatever it then tells them, by any way, their notices are there before it.
    fn flush_all(&mut self, last: Id) {
        let is_due = self.unflushed.remove(&last);
        for id in core::mem::take(&mut self.unflushed).into_iter().chain(is_due.then_some(last)) {
            // Reading shows whether the carrier is cut, and may yet bring a goodbye.
            let flush = |child: &mut Child| child.link.flush().is_ok() && child.link.is_backed_up;
            if self.children.get_mut(&id).is_some_and(flush) {
                self.rouse();
            }
        }
    }

    /// Has the hub's thread look at the children again.
    fn rouse(&mut self) {
        self.is_stale = true;
        self.sleeper.take().inspect(|waker| waker.wake());
    }

    /// The new process can be written to at once, while its enclave is still being built.
    fn spawn(&mut self, creator: Id) -> Result<Reply> {
        if !self.has_thread {
            thread::spawn_helper(run)?;
            self.has_thread = true;
        }
        let child = self.children.remove(&SPARE).map_or_else(Child::start, Ok)?;
        self.rouse();
        let (stream, welcome) = self.hub.spawn(creator)?;
        let process = welcome.process;
        self.children.insert(process, child);
        self.send(process, &FromHub::Welcome(welcome), self.config.clone().into());
        self.spawned += 1;
        self.wants_spare = self.spawned >= SPARE_AFTER;
        Ok(Reply::Spawned(process, stream))
    }

    fn control(&mut self, id: Id, control: Control, news: &mut News) {
        if id == Id::FIRST {
            // The others can't go on without the hub, so the keeper is never frozen.
            let this = outside::this_process();
            _ = object::of(&this).map(|this| match control {
                Control::Ring => _ = this.ring(),
                Control::Kill => _ = this.change(&Change::Kill),
                Control::Freeze(_) => {}
            });
        }
        let Some(child) = self.children.get_mut(&id).filter(|child| child.stage != Stage::Over) else { return };
        match control {
            Control::Ring if !child.link.is_attested() => child.is_owed_ring = true,
            Control::Ring => _ = child.process.ring(),
            Control::Freeze(is_frozen) => _ = child.process.change(&Change::Freeze(is_frozen)),
            Control::Kill => {
                _ = child.process.change(&Change::Kill);
                let deadline = Deadline::monotonic(
                    shield::now(Clock::Monotonic).map_or(0, |now| now.saturating_add(KILL_PATIENCE)),
                );
                let has_ended = |_: &Waker, watches: &mut [Watch]| (!watches[0].outcome.is_empty()).then_some(());
                let (wait, watch) = (Wait { deadline, interruptible: false }, child.process.watch(Readiness::READ));
                _ = wait::until_or_host(&wait, &mut [watch], has_ended);
                let ending = if child.stage == Stage::Dying { Ending::Vanished } else { Ending::Intended };
                self.end(id, ending, news);
                self.ring_all(news);
            }
        }
    }

    fn end(&mut self, id: Id, ending: Ending, news: &mut News) {
        if let Some(child) = self.children.get_mut(&id) {
            child.stage = Stage::Over;
            self.hub.end(id, ending);
            self.pass_on_notices(news);
            self.rouse();
        }
    }

    fn ring_all(&mut self, news: &mut News) {
        self.flush_all(Id::FIRST);
        let living: Vec<_> = self.children.keys().copied().filter(|id| *id != SPARE).chain([Id::FIRST]).collect();
        living.into_iter().for_each(|id| self.control(id, Control::Ring, news));
    }

    /// Starts the handshakes of new children, forgets those that are over, and gives what to watch of the rest.
    fn survey(&mut self) -> (Vec<Id>, Vec<Watch>) {
        self.is_stale = false;
        self.children.retain(|_, child| child.stage != Stage::Over);
        for child in self.children.values_mut().filter(|child| child.stage == Stage::New) {
            child.stage = Stage::Running;
            child.link.greet();
            _ = child.link.flush();
        }
        self.children.iter().map(|(id, child)| (*id, child.watch())).unzip()
    }

    /// Deals with a child of whom the host has news.
    fn attend(&mut self, id: Id, buffer: &mut [u8], news: &mut News) {
        let Some(child) = self.children.get_mut(&id) else { return };
        match child.stage {
            Stage::Running => {}
            Stage::New | Stage::Over => return,
            Stage::Dying => {
                self.end(id, Ending::Vanished, news);
                return self.ring_all(news);
            }
        }
        if let Err(Cut) = child.link.fill(buffer) {
            _ = child.process.change(&Change::Kill);
            child.stage = Stage::Dying;
            return drop((id == SPARE).then(|| self.children.remove(&id)));
        }
        if child.link.is_attested() && core::mem::take(&mut child.is_owed_ring) {
            _ = child.process.ring();
        }
        let next = |keeper: &mut Self| {
            keeper.children.get_mut(&id).filter(|child| child.stage == Stage::Running)?.link.next_message()
        };
        while let Some((message, mut cargo)) = next(self) {
            if let Some((tag, reply)) = self.serve(id, message, &mut cargo, news) {
                self.send(id, &FromHub::Reply(tag, reply), cargo);
            }
        }
        self.unflushed.insert(id);
        self.flush_all(id);
    }
}

fn with_keeper<T>(work: impl FnOnce(&mut Keeper, &mut News) -> T) -> T {
    with_state(|State { side, news, .. }| match side {
        Side::Keeper(keeper) => work(keeper, news),
        Side::Member(_) => unreachable!("only the keeper has the hub's thread"),
    })
}

/// The hub's thread.
fn run() {
    let mut buffer = alloc::vec![0; READ_SIZE];
    loop {
        if with_keeper(|keeper, _| core::mem::take(&mut keeper.wants_spare))
            && let Ok(spare) = Child::start()
        {
            with_keeper(|keeper, _| keeper.children.insert(SPARE, spare));
        }
        let (ids, mut watches) = with_keeper(|keeper, _| keeper.survey());
        let outcome = wait::until_or_host(&FOREVER, &mut watches, |waker, watches| {
            with_keeper(|keeper, news| {
                let mut stirred = ids.iter().zip(&*watches).filter(|(_, watch)| !watch.outcome.is_empty()).peekable();
                let is_over = stirred.peek().is_some() || keeper.is_stale || keeper.wants_spare;
                keeper.sleeper = (!is_over).then(|| waker.clone());
                stirred.for_each(|(id, _)| keeper.attend(*id, &mut buffer, news));
                is_over.then_some(())
            })
        });
        // A spare that was closed meanwhile can fail one wait.
        if outcome.is_err() && with_keeper(|keeper, _| !keeper.is_stale) {
            shield::abort("the host won't watch the sessions between enclaves");
        }
    }
}
