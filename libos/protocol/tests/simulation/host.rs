//! The simulated host and drivers: streams that deliver late and in pieces, doorbells, and deaths.

use crate::checks::History;
use crate::guest::Process;
use crate::memory;
use libos_protocol::*;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};

pub const FIRST: Pid = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Handle {
    Stream(usize),
    Picoprocess(usize),
    Memory(usize),
}

/// What may go wrong, beyond delays.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub members: bool,
    pub leaders: bool,
    pub garbage: bool,
}

/// One direction of a stream: bytes, each with the handles that are attached to it.
#[derive(Default)]
struct Pipe {
    bytes: VecDeque<(u8, Vec<Handle>)>,
    is_closed: bool,
}

impl Pipe {
    fn write(&mut self, bytes: &[u8], handles: &[Handle]) {
        let attached = std::iter::once(handles.to_vec()).chain(std::iter::repeat(Vec::new()));
        self.bytes.extend(bytes.iter().copied().zip(attached));
    }

    /// As on a host, a read stops after the byte that has handles.
    fn read(&mut self, limit: usize) -> (Vec<u8>, Vec<Handle>) {
        let (mut bytes, mut handles) = (Vec::new(), Vec::new());
        while let Some((byte, attached)) =
            (bytes.len() < limit && handles.is_empty()).then(|| self.bytes.pop_front()).flatten()
        {
            bytes.push(byte);
            handles = attached;
        }
        (bytes, handles)
    }

    fn is_readable(&self) -> bool {
        self.is_closed || !self.bytes.is_empty()
    }
}

#[derive(Default)]
pub struct Stream {
    up: Pipe,
    down: Pipe,
}

pub struct Picoprocess {
    pub member: Member<Handle>,
    pub stream: usize,
    /// The streams that it has deposited, and not used.
    spares: Vec<usize>,
    pub doorbell: bool,
    /// Whether the leader has a reason to kill it.
    pub is_condemned: bool,
}

struct Driver {
    leader: Leader<Handle>,
    /// The stream and the picoprocess of each link.
    peers: BTreeMap<LinkId, (usize, Option<usize>)>,
}

/// What was read from a link; no bytes at its end.
pub type Input = (LinkId, Vec<u8>, Vec<Handle>);

pub struct World {
    pub random: fastrand::Rng,
    pub faults: Faults,
    pub has_shared_memory: bool,
    deposits_streams: bool,
    pub picoprocesses: BTreeMap<usize, Picoprocess>,
    pub processes: BTreeMap<Pid, Process>,
    pub history: History,
    streams: Vec<Stream>,
    driver: Option<Driver>,
    /// The first leader's saved form, and then all that it read.
    pub tape: (Vec<u8>, Vec<Input>),
    is_verbose: bool,
}

impl World {
    pub fn new(seed: u64, faults: Faults) -> Self {
        memory::reset();
        let has_shared_memory = seed.is_multiple_of(2);
        let mut member = Member::first(FIRST, Profile::default(), 0);
        member.set_platform(memory::platform(has_shared_memory));
        let mut world = Self {
            random: fastrand::Rng::with_seed(seed),
            faults,
            has_shared_memory,
            deposits_streams: seed % 4 < 2,
            picoprocesses: BTreeMap::new(),
            processes: BTreeMap::new(),
            history: History::default(),
            streams: Vec::new(),
            driver: None,
            tape: Default::default(),
            is_verbose: std::env::var_os("VERBOSE").is_some(),
        };
        let home = world.new_stream();
        world.start_picoprocess(home, member);
        world.processes.insert(FIRST, Process::new(home));
        world.create_shared_things();
        world
    }

    pub fn log(&self, text: std::fmt::Arguments<'_>) {
        if self.is_verbose {
            println!("{text}");
        }
    }

    pub fn pick<T>(&mut self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        self.random.choice(choices.into_iter().collect::<Vec<_>>())
    }

    pub fn step(&mut self) {
        match self.random.u32(..1000) {
            0..6 if self.faults.members => self.kill_any(),
            6..9 if self.faults.leaders => self.kill_leader(),
            9..14 if self.faults.garbage => self.write_garbage(),
            14..24 => self.check_at_rest(),
            24..28 => self.save_and_load(),
            28..330 => self.act(),
            _ => drop(self.deliver()),
        }
    }

    /// A picoprocess has the number of its first stream.
    pub fn start_picoprocess(&mut self, stream: usize, member: Member<Handle>) {
        let picoprocess = Picoprocess { member, stream, spares: Vec::new(), doorbell: false, is_condemned: false };
        self.picoprocesses.insert(stream, picoprocess);
    }

    /// The stream for a picoprocess that `creator` is about to make.
    pub fn stream_for_child(&mut self, creator: usize) -> (usize, LeadersEnd<Handle>) {
        if self.deposits_streams && self.picoprocesses[&creator].spares.is_empty() && self.random.bool() {
            let spares = vec![self.new_stream(), self.new_stream(), self.new_stream()];
            let creator = self.picoprocesses.get_mut(&creator).unwrap();
            creator.member.deposit(spares.iter().copied().map(Handle::Stream).collect());
            creator.spares = spares;
        }
        let spares = &mut self.picoprocesses.get_mut(&creator).unwrap().spares;
        if let Some(stream) = spares.pop() {
            return (stream, LeadersEnd::Deposited { index: spares.len(), identity: stream as u64 });
        }
        let stream = self.new_stream();
        (stream, Handle::Stream(stream).into())
    }

    fn new_stream(&mut self) -> usize {
        self.streams.push(Stream::default());
        self.streams.len() - 1
    }

    /// The picoprocess's creator has died with the leader's end of its stream.
    pub fn strand(&mut self, home: usize) {
        self.streams[home].down.is_closed = true;
        self.picoprocesses.get_mut(&home).unwrap().is_condemned = true;
    }

    pub fn start_leader(&mut self) {
        if let Some(leader) = self.picoprocesses.get_mut(&0).unwrap().member.take_leader() {
            self.tape.0 = postcard::to_allocvec(&leader).unwrap();
            self.driver = Some(Driver { leader, peers: [(LinkId::FIRST, (0, Some(0)))].into() });
        }
    }

    /// Writes what a member has queued, and acts on its events.
    pub fn settle(&mut self, home: usize) {
        while let Some(picoprocess) = self.picoprocesses.get_mut(&home) {
            let Stream { up, down } = &mut self.streams[picoprocess.stream];
            let written = picoprocess.member.flush(|bytes, handles| match down.is_closed {
                true => Err(()),
                false => Ok(bytes.len()).inspect(|_| up.write(bytes, handles)),
            });
            match written.map(|()| picoprocess.member.next_event()) {
                Err(()) => self.read_down(home, usize::MAX),
                Ok(Some(event)) => self.act_on(home, event),
                Ok(None) => return,
            }
        }
    }

    fn read_down(&mut self, home: usize, limit: usize) {
        let picoprocess = self.picoprocesses.get_mut(&home).unwrap();
        let (bytes, handles) = self.streams[picoprocess.stream].down.read(limit);
        if !bytes.is_empty() {
            return picoprocess.member.receive(&bytes, handles).expect("the leader sent a malformed message");
        }
        self.log(format_args!("picoprocess {home} rejoins"));
        let stream = self.new_stream();
        let driver = self.driver.get_or_insert_with(|| Driver { leader: Leader::recovering(), peers: BTreeMap::new() });
        driver.leader.set_platform(memory::platform(self.has_shared_memory));
        driver.peers.insert(driver.leader.accept(), (stream, None));
        let picoprocess = self.picoprocesses.get_mut(&home).unwrap();
        picoprocess.stream = stream;
        picoprocess.spares.clear();
        for child in picoprocess.member.rejoin(Handle::Picoprocess(home)) {
            let Handle::Picoprocess(child) = child else { panic!("{child:?} is no picoprocess") };
            self.streams[child].down.is_closed = true;
            self.picoprocesses.entry(child).and_modify(|child| child.doorbell = true);
        }
    }

    /// Lets one side read one piece, or wakes a sleeper. Gives whether there was any.
    pub fn deliver(&mut self) -> bool {
        let limit = if self.random.u8(..8) == 0 { self.random.usize(1..20) } else { 4096 };
        // A member reads only when its doorbell has rung, or a thread waits for the leader.
        let listens = |home| self.processes.values().any(|process| process.home == home && process.awaits_leader());
        let members = (self.picoprocesses.iter())
            .filter(|&(&home, it)| self.streams[it.stream].down.is_readable() && (it.doorbell || listens(home)));
        let peers = self.driver.iter().flat_map(|driver| &driver.peers);
        let links = peers.filter(|(_, (stream, _))| self.streams[*stream].up.is_readable());
        let choices: Vec<_> = members.map(|(&home, _)| Ok(home)).chain(links.map(|(&link, _)| Err(link))).collect();
        match self.pick(choices) {
            _ if self.wake_a_sleeper() => {}
            Some(Ok(home)) => {
                self.read_down(home, limit);
                let picoprocess = self.picoprocesses.get_mut(&home).unwrap();
                picoprocess.doorbell &= self.streams[picoprocess.stream].down.is_readable();
                self.settle(home);
            }
            Some(Err(link)) => {
                let Driver { leader, peers } = self.driver.as_mut().unwrap();
                let (bytes, handles) = self.streams[peers[&link].0].up.read(limit);
                self.tape.1.push((link, bytes.clone(), handles.clone()));
                if bytes.is_empty() {
                    leader.disconnected(link)
                } else {
                    leader.receive(link, &bytes, handles)
                }
                self.carry_out();
            }
            None => return false,
        }
        true
    }

    /// Delivers everything. Time passes only when nothing else can happen, so nobody misses a grace period.
    pub fn come_to_rest(&mut self) {
        for _ in 0..100 {
            while self.deliver() || self.notice_lost_birth() {}
            let Some(driver) = self.driver.as_mut().filter(|driver| driver.leader.wants_ticks()) else { return };
            driver.leader.tick();
            self.carry_out();
        }
        panic!("the leader never comes to rest");
    }

    /// A child that was announced after garbage finds its stream closed, at its next doorbell or call.
    fn notice_lost_birth(&mut self) -> bool {
        let peers = self.driver.iter().flat_map(|driver| driver.peers.values());
        let is_lost = |it: &&mut Picoprocess| it.is_condemned && peers.clone().all(|(stream, _)| *stream != it.stream);
        let Some(child) = self.picoprocesses.values_mut().find(is_lost) else { return false };
        (child.doorbell, self.streams[child.stream].down.is_closed) = (true, true);
        true
    }

    fn carry_out(&mut self) {
        while let Some(Driver { leader, peers }) = &mut self.driver
            && let Some(output) = leader.next_output()
        {
            match output {
                Output::Stream { link, stream: Handle::Stream(stream) } => drop(peers.insert(link, (stream, None))),
                Output::Process { link, process: Handle::Picoprocess(home) } => {
                    peers.get_mut(&link).unwrap().1 = Some(home)
                }
                Output::Identity { link, identity } => peers.get_mut(&link).unwrap().1 = Some(identity as usize),
                Output::Send { link, packet, ring } => {
                    let (stream, home) = peers[&link];
                    self.streams[stream].down.write(&packet.bytes, &packet.handles);
                    home.and_then(|home| self.picoprocesses.get_mut(&home))
                        .into_iter()
                        .for_each(|it| it.doorbell |= ring);
                }
                Output::Kill(link) => {
                    let home = peers[&link].1.expect("the leader kills a picoprocess that it has no handle to");
                    self.check_kill(home);
                    self.kill(home);
                }
                Output::Close(link) => {
                    let (stream, _) = peers.remove(&link).unwrap();
                    self.close_leaders_end(stream);
                }
                other => panic!("a handle of the wrong kind in {other:?}"),
            }
            if self.faults.leaders && self.random.u16(..2000) == 0 {
                self.kill_leader();
            }
        }
    }

    /// The streams that were on their way through it close too.
    fn close_leaders_end(&mut self, stream: usize) {
        self.streams[stream].down.is_closed = true;
        for handle in std::mem::take(&mut self.streams[stream].up.bytes).into_iter().flat_map(|(_, handles)| handles) {
            if let Handle::Stream(inner) = handle {
                self.close_leaders_end(inner);
            }
        }
    }

    pub fn end_picoprocess(&mut self, home: usize) {
        if let Some(picoprocess) = self.picoprocesses.remove(&home) {
            self.streams[picoprocess.stream].up.is_closed = true;
        }
    }

    pub fn kill(&mut self, home: usize) {
        self.log(format_args!("picoprocess {home} is killed"));
        let victims: Vec<Pid> = self.processes.iter().filter(|(_, it)| it.home == home).map(|(&pid, _)| pid).collect();
        victims.into_iter().for_each(|pid| self.note_end(pid, State::Killed(9)));
        self.end_picoprocess(home);
        self.ring_all();
    }

    fn ring_all(&mut self) {
        self.picoprocesses.values_mut().for_each(|picoprocess| picoprocess.doorbell = true);
    }

    fn any_but_first(&mut self) -> Option<usize> {
        self.pick(self.picoprocesses.keys().copied().skip(1).collect::<Vec<_>>())
    }

    fn kill_any(&mut self) {
        self.any_but_first().into_iter().for_each(|home| self.kill(home));
    }

    fn kill_leader(&mut self) {
        if self.driver.take().is_some() {
            self.log(format_args!("the leader is killed"));
            self.history.leaders_killed += 1;
            let had_backlog = self.random.u8(..3) == 0;
            self.history.has_lost_backlog |= had_backlog;
            for stream in &mut self.streams {
                // What a full stream had no room for dies with it.
                if had_backlog && self.random.bool() {
                    stream.down.bytes.truncate(self.random.usize(..=stream.down.bytes.len()));
                }
                stream.down.is_closed = true;
            }
            self.ring_all();
        }
    }

    /// A member that has wrecked itself sends a frame of noise.
    fn write_garbage(&mut self) {
        let Some(home) = self.any_but_first() else { return };
        self.log(format_args!("picoprocess {home} writes garbage"));
        let picoprocess = self.picoprocesses.get_mut(&home).unwrap();
        picoprocess.is_condemned = true;
        let len = self.random.u8(1..30);
        // The first byte is no message's number, so that the noise can't be a well-formed lie.
        let noise = [len, 0, 0, 0, self.random.u8(..3), 0x7f].into_iter().chain((1..len).map(|_| self.random.u8(..)));
        self.streams[picoprocess.stream].up.write(&noise.collect::<Vec<_>>(), &[]);
    }

    fn save_and_load(&mut self) {
        fn copy<T: Serialize + serde::de::DeserializeOwned>(value: &mut T) {
            *value = postcard::from_bytes(&postcard::to_allocvec(value).unwrap()).unwrap();
        }
        for picoprocess in self.picoprocesses.values_mut() {
            copy(&mut picoprocess.member);
            picoprocess.member.set_platform(memory::platform(self.has_shared_memory));
        }
        // Deposited streams aren't saved.
        if let Some(Driver { leader, .. }) = self.driver.as_mut().filter(|_| !self.deposits_streams) {
            copy(leader);
            leader.set_platform(memory::platform(self.has_shared_memory));
        }
    }

    pub fn leader_size(&self) -> usize {
        self.driver.as_ref().map_or(0, |driver| postcard::to_allocvec(&driver.leader).unwrap().len())
    }
}
