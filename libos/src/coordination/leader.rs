//! PID 1: a picoprocess with no program, which drives the protocol's [`Leader`].

use super::link::read_some;
use super::poller::Poller;
use crate::boot::{self, Role};
use crate::errno::Result;
use crate::host::{self, pal};
use crate::snapshot::{Carried, Restorer, Save, stream};
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use libos_protocol::{LinkId, Outbox, Output, TICK_NANOSECONDS};
use pal_abi::{
    Change, Clock, Deadline, Error, Handle, PipeKind, PipeName, Query, Readiness, StreamMode, Uri, Wait, WaitItem,
};

type Leader = libos_protocol::Leader<Carried>;

/// The poller's key for the well-known pipe. The others are those of links.
const SERVER: u64 = u64::MAX;
/// How long a process has to obey SIGKILL.
const GRACE: u64 = TICK_NANOSECONDS / 2;

/// Where members that have lost their stream find the leader.
pub(super) fn name() -> PipeName<'static> {
    PipeName { name: b"leader".as_slice().into(), kind: PipeKind::Bytes }
}

/// Starts PID 1: from the leader of a lone member and its end of their stream, or else to rebuild a dead one's tables.
pub(super) fn start(server: Handle, lone: Option<(&Leader, Handle)>) -> Result<()> {
    let mut snapshot = Role::Leader.begin()?;
    Carried::from(server).save(&mut snapshot)?;
    snapshot.put_carrying(&lone.map(|(leader, stream)| (leader, Carried::from(stream), Carried::ThisProcess)))?;
    boot::start_picoprocess(&snapshot).map(drop)
}

struct Peer {
    stream: Carried,
    process: Option<Carried>,
    /// The name of a process that hasn't been needed yet. Most never are.
    identity: Option<u64>,
    outbox: Outbox<Carried>,
    /// Whether its doorbell is to ring once the outbox has been written.
    must_ring: bool,
    awaits_room: bool,
}

impl Peer {
    fn process(&mut self) -> Option<&Carried> {
        if let Some(process) = self.identity.and_then(|identity| host::open(&Uri::Process(identity)).ok()) {
            // The stream ends before the name can pass to another.
            let ended = pal().stream_get_event(&self.stream, Readiness::HANG_UP).ok()?;
            self.process = (!wait_for(&ended, Deadline::NOW)).then(|| process.into());
            self.identity = self.identity.filter(|_| self.process.is_none());
        }
        self.process.as_ref()
    }

    /// A picoprocess that is killed loses its stream a moment before its other handles, and its parent must find its
    /// pipes closed and its locks free. One that has only wrecked its stream isn't waited for long.
    fn await_end(&self) {
        let opened = self.identity.and_then(|identity| host::open(&Uri::Process(identity)).ok());
        if let Some(process) = self.process.as_deref().or(opened.as_ref()) {
            wait_for(process, Deadline::monotonic(host::now(Clock::Monotonic) + TICK_NANOSECONDS));
        }
    }
}

/// Gives whether the object was ready in time.
pub(super) fn wait_for(object: &Handle, deadline: Deadline) -> bool {
    let wait = Wait { deadline, interruptible: false };
    pal().objects_wait_any([WaitItem::new(object)].as_mut_slice().into(), &wait).is_ok()
}

struct Driver {
    leader: Leader,
    peers: BTreeMap<LinkId, Peer>,
    poller: Poller,
    next_tick: Option<u64>,
    /// Those that were sent SIGKILL, and when the host is to end them. A libOS that works releases its robust locks,
    /// and ends by itself.
    doomed: BTreeMap<LinkId, u64>,
    /// Those whose process the host couldn't open, when they were to be rung.
    unrung: BTreeSet<LinkId>,
}

/// Serves the sandbox. It returns only if the host fails it.
pub fn serve(mut input: Restorer) -> Result<()> {
    let server: Carried = input.restore()?;
    host::change(&server, &Change::Mode(StreamMode::NONBLOCKING))?;
    let mut driver = Driver {
        leader: Leader::recovering(),
        peers: BTreeMap::new(),
        poller: Poller::new()?,
        next_tick: None,
        doomed: BTreeMap::new(),
        unrung: BTreeSet::new(),
    };
    if let Some((leader, stream, process)) = input.take_carrying()? {
        driver.leader = leader;
        driver.open(LinkId::FIRST, stream);
        driver.carry_out(Output::Process { link: LinkId::FIRST, process });
    }
    driver.leader.set_platform(crate::ipc::platform());
    driver.poller.watch(SERVER, &server, Readiness::READ)?;
    loop {
        let deadline = driver.tick();
        for (key, readiness) in driver.poller.wait(deadline)? {
            match key {
                SERVER => driver.accept(&server),
                link => driver.serve_link(LinkId(link), readiness),
            }
        }
    }
}

impl Driver {
    /// Ticks if that is due, and gives the time of the next.
    fn tick(&mut self) -> Deadline {
        if self.next_tick.take_if(|due| *due <= host::now(Clock::Monotonic)).is_some() {
            self.leader.tick();
            let now = host::now(Clock::Monotonic);
            let overdue: Vec<_> = self.doomed.iter().filter(|(_, due)| **due <= now).map(|(link, _)| *link).collect();
            overdue.into_iter().for_each(|link| self.kill_if_doomed(link));
            core::mem::take(&mut self.unrung).into_iter().for_each(|link| self.flush(link));
            self.carry_out_all();
        }
        let due = || self.next_tick.unwrap_or_else(|| host::now(Clock::Monotonic) + TICK_NANOSECONDS);
        self.next_tick = (self.leader.wants_ticks() || !self.doomed.is_empty() || !self.unrung.is_empty()).then(due);
        self.next_tick.map_or(Deadline::NEVER, Deadline::monotonic)
    }

    /// It stays doomed until its stream ends, so that a failure here is made up for at the next tick.
    fn kill_if_doomed(&mut self, link: LinkId) {
        if let Some(process) = self.doomed.get(&link).and_then(|_| self.peers.get_mut(&link)?.process()) {
            let _ = host::change(process, &Change::Kill);
        }
    }

    fn accept(&mut self, server: &Handle) {
        while let Ok(stream) = pal().server_wait_for_client(server) {
            let link = self.leader.accept();
            self.open(link, stream.into());
        }
        self.carry_out_all();
    }

    fn open(&mut self, link: LinkId, stream: Carried) {
        if self.poller.watch(link.0, &stream, Readiness::READ).is_err() {
            return self.leader.disconnected(link);
        }
        let peer = Peer {
            stream,
            process: None,
            identity: None,
            outbox: Outbox::default(),
            must_ring: false,
            awaits_room: false,
        };
        self.peers.insert(link, peer);
    }

    fn serve_link(&mut self, link: LinkId, readiness: Readiness) {
        if readiness.contains(Readiness::WRITE) {
            self.flush(link);
        }
        let Some(peer) = self.peers.get(&link).filter(|_| readiness != Readiness::WRITE) else { return };
        if read_some(&peer.stream, |bytes, handles| self.leader.receive(link, bytes, handles)).is_err() {
            if self.leader.is_inhabited(link) {
                peer.await_end();
            }
            self.leader.disconnected(link);
        }
        self.carry_out_all();
    }

    /// Neighbouring packets for one member go in one write, with one ring.
    fn carry_out_all(&mut self) {
        let mut unflushed = None;
        while let Some(output) = self.leader.next_output() {
            let sends_to = matches!(output, Output::Send { .. }).then(|| output.link());
            if let Some(link) = core::mem::replace(&mut unflushed, sends_to).filter(|link| Some(*link) != sends_to) {
                self.flush(link);
            }
            self.carry_out(output);
        }
        unflushed.inspect(|link| self.flush(*link));
    }

    fn carry_out(&mut self, output: Output<Carried>) -> Option<()> {
        match output {
            Output::Stream { link, stream } => self.open(link, stream),
            Output::Process { link, process } => {
                if let Ok(identity) = host::query(&process, Query::Identity) {
                    self.leader.identify(link, identity);
                }
                self.peers.get_mut(&link)?.process = Some(process);
                self.flush(link);
            }
            Output::Identity { link, identity } => self.peers.get_mut(&link)?.identity = Some(identity),
            Output::Send { link, packet, ring } => {
                let peer = self.peers.get_mut(&link)?;
                peer.outbox.push(packet);
                peer.must_ring |= ring;
            }
            Output::Kill(link) => _ = self.doomed.entry(link).or_insert(host::now(Clock::Monotonic) + GRACE),
            Output::Close(link) => {
                self.kill_if_doomed(link);
                self.doomed.remove(&link);
                self.poller.forget(link.0);
                self.peers.remove(&link);
            }
        }
        Some(())
    }

    /// What doesn't fit stays in the outbox until the stream has room.
    fn flush(&mut self, link: LinkId) {
        let Some(peer) = self.peers.get_mut(&link) else { return };
        let written = peer.outbox.flush(|bytes, handles| stream::try_write(&peer.stream, bytes, handles));
        let awaits_room = written == Err(Error::WouldBlock);
        // News that rings no doorbell must not pile up here for a member that never asks anything.
        if peer.must_ring || awaits_room {
            if let Some(process) = peer.process() {
                let _ = pal().thread_interrupt(process);
                peer.must_ring = awaits_room;
            } else if peer.identity.is_some() {
                self.unrung.insert(link);
            }
        }
        if core::mem::replace(&mut peer.awaits_room, awaits_room) != awaits_room {
            let interest = if awaits_room { Readiness::READ | Readiness::WRITE } else { Readiness::READ };
            let _ = self.poller.watch(link.0, &peer.stream, interest);
        }
    }
}
