//! Simulated processes, which fork, exec, signal, wait and end at random.

use crate::host::{FIRST, Handle, World};
use crate::sharing::{Holdings, Use};
use libos_protocol::*;
use linux_raw_sys::general::{__WALL, SIGCONT, SIGKILL, SIGRTMIN, SIGSTOP, WCONTINUED, WEXITED, WSTOPPED};
use std::collections::BTreeSet;

const MAX_PROCESSES: usize = 10;

pub struct Process {
    pub home: usize,
    /// The call that it waits for.
    pub call: Option<(Ticket, Purpose)>,
    pub wants_id: bool,
    pub threads: Vec<Pid>,
    pub watches: BTreeSet<Pin>,
    pub holdings: Holdings,
}

/// What to check a reply against.
#[derive(Clone, Debug)]
pub enum Purpose {
    Any,
    /// A real-time signal with this serial number to this process.
    Signal(Pid, u32),
    Ask(Pid),
    Share(Use),
}

impl Process {
    pub fn new(home: usize) -> Self {
        Self {
            home,
            call: None,
            wants_id: false,
            threads: Vec::new(),
            watches: BTreeSet::new(),
            holdings: Holdings::default(),
        }
    }

    pub fn awaits_leader(&self) -> bool {
        self.call.is_some() || self.wants_id
    }
}

impl World {
    pub fn process(&mut self, pid: Pid) -> &mut Process {
        self.processes.get_mut(&pid).unwrap()
    }

    pub fn member(&mut self, pid: Pid) -> &mut Member<Handle> {
        &mut self.picoprocesses.get_mut(&self.processes[&pid].home).unwrap().member
    }

    pub fn start_call(&mut self, pid: Pid, call: Call, purpose: Purpose) {
        self.log(format_args!("{pid} calls {call:?}"));
        let ticket = self.member(pid).call(pid, call);
        self.process(pid).call = Some((ticket, purpose));
    }

    /// One process does one thing.
    pub fn act(&mut self) {
        let pid = self.pick(self.processes.keys().copied().collect::<Vec<_>>()).unwrap();
        let Process { home, ref call, wants_id, ref holdings, .. } = self.processes[&pid];
        if wants_id || call.is_some() || holdings.sleep.is_some() {
            if self.random.u8(..10) == 0 {
                self.interrupt(pid);
            }
        } else if self.random.bool() {
            self.share(pid);
        } else {
            self.live(pid);
        }
        self.settle(home);
    }

    pub fn interrupt(&mut self, pid: Pid) {
        if let Some((ticket, _)) = self.process(pid).call {
            self.member(pid).cancel(ticket);
        }
        self.end_sleep(pid, true);
    }

    fn live(&mut self, pid: Pid) {
        let anyone = self.pick(self.history.ids.iter().copied().rev().take(15).collect::<Vec<_>>()).unwrap_or(FIRST);
        let plain = |number: u32| Signal::plain(number as u8);
        match self.random.u8(..24) {
            0..5 if self.processes.len() < MAX_PROCESSES => self.fork(pid),
            5..7 => self.exec(pid),
            7..9 if pid != FIRST => self.exit(pid, State::Exited(pid as u8)),
            9..12 => self.reap(pid),
            12 => match self.process(pid).threads.pop() {
                Some(id) => self.member(pid).release_id(id),
                None => self.take_id(pid).into_iter().for_each(|id| self.process(pid).threads.push(id)),
            },
            13..15 => {
                let serial = self.random.u32(..);
                let signal = Signal { number: SIGRTMIN as u8, info: serial.to_le_bytes().into() };
                self.start_call(pid, Call::Kill(Target::Process(anyone), signal), Purpose::Signal(anyone, serial));
            }
            15 if self.processes.contains_key(&anyone) && anyone != FIRST && !self.is_as_good_as_dead(pid) => {
                self.history.sentenced.insert(anyone);
                self.start_call(pid, Call::Kill(Target::Process(anyone), plain(SIGKILL)), Purpose::Any);
            }
            16 => {
                let (target, number) =
                    (self.pick([Target::Group(0), Target::Process(anyone)]), self.pick([SIGSTOP, SIGCONT]));
                self.start_call(pid, Call::Kill(target.unwrap(), plain(number.unwrap())), Purpose::Any);
            }
            17 => {
                let (target, group) = self.pick([(0, 0), (anyone, 0), (0, anyone)]).unwrap();
                self.start_call(pid, Call::SetGroup { pid: target, group }, Purpose::Any);
            }
            18 => {
                let terminal = self.random.u64(..2);
                let calls = [
                    Call::NewSession,
                    Call::AcquireTerminal { terminal, steal: false },
                    Call::DescribeTerminal(terminal),
                    Call::SetForeground(terminal, anyone),
                ];
                let call = self.pick(calls).unwrap();
                self.start_call(pid, call, Purpose::Any);
            }
            19 => {
                let profile = Profile { subreaper: self.random.bool(), ..Profile::default() };
                self.member(pid).set_profile(pid, profile);
            }
            20 if self.history.announced.contains(&anyone) => {
                let watched = Pin { pid: anyone, lap: 0 };
                self.process(pid).watches.insert(watched);
                self.member(pid).watch(pid, watched, true);
            }
            21 => self.start_call(pid, Call::Ask(anyone, Vec::new()), Purpose::Ask(anyone)),
            _ => {}
        }
    }

    fn take_id(&mut self, pid: Pid) -> Option<Pid> {
        let id = self.member(pid).take_id(pid).unwrap();
        self.process(pid).wants_id = id.is_none();
        id.inspect(|&id| assert!(self.history.ids.insert(id), "ID {id} was given out twice"))
    }

    fn fork(&mut self, creator: Pid) {
        let Some(pid) = self.take_id(creator) else { return };
        let birth = Birth { creator, pid, exit_signal: 17, sibling: self.random.u8(..8) == 0, started: 0 };
        let mut home = self.process(creator).home;
        let (is_condemned, creators_home) = (self.picoprocesses[&home].is_condemned, home);
        if self.random.u8(..3) == 0 {
            self.log(format_args!("{creator} vforks {pid}, as a sibling: {}", birth.sibling));
            self.member(creator).lodge(&birth).unwrap();
        } else {
            self.start_leader();
            let member = self.member(creator).derive(&birth).unwrap();
            let leaders_end;
            (home, leaders_end) = self.stream_for_child(creators_home);
            self.start_picoprocess(home, member);
            self.picoprocesses.get_mut(&home).unwrap().is_condemned = is_condemned;
            self.log(format_args!("{creator} forks {pid} in picoprocess {home}, as a sibling: {}", birth.sibling));
            if self.faults.members && creators_home != 0 && self.random.u8(..20) == 0 {
                self.strand(home);
                self.kill(creators_home);
            } else {
                self.member(creator).announce(&birth, leaders_end, Handle::Picoprocess(home)).unwrap();
            }
        }
        self.processes.insert(pid, Process::new(home));
    }

    fn exec(&mut self, pid: Pid) {
        self.process(pid).threads.clear();
        let profile = self.member(pid).record(pid).unwrap().profile;
        self.member(pid).exec(pid, profile);
        if self.member(pid).hosted().len() > 1 && pid != FIRST {
            self.start_leader();
            let old = self.process(pid).home;
            let member = self.member(pid).derive_moved(pid).unwrap();
            let (home, leaders_end) = self.stream_for_child(old);
            self.start_picoprocess(home, member);
            self.picoprocesses.get_mut(&home).unwrap().is_condemned = self.picoprocesses[&old].is_condemned;
            self.log(format_args!("{pid} moves to picoprocess {home}"));
            self.member(pid).announce_move(pid, leaders_end, Handle::Picoprocess(home));
            self.process(pid).home = home;
            self.process(pid).holdings.replicas.clear();
            self.process(pid).holdings.watches_counter = false;
        }
    }

    pub fn exit(&mut self, pid: Pid, state: State) {
        self.log(format_args!("{pid} ends: {state:?}"));
        let home = self.process(pid).home;
        self.member(pid).report(pid, state, Default::default());
        self.note_end(pid, state);
        self.settle(home);
        if self.processes.values().all(|process| process.home != home) {
            self.end_picoprocess(home);
        }
    }

    pub fn reap(&mut self, pid: Pid) {
        let options = WaitOptions(WEXITED | WSTOPPED | WCONTINUED | __WALL);
        while let Ok(Some(child)) = self.member(pid).wait(pid, Which::Any, options) {
            self.log(format_args!("{pid} learns that {} is {:?}", child.pid, child.state));
            // What a process does after its garbage never reaches the leader, so it doesn't count.
            if child.state.has_ended() && !self.is_as_good_as_dead(pid) {
                self.check_reaped(&child);
            }
        }
    }

    pub fn act_on(&mut self, home: usize, event: Event) {
        self.log(format_args!("picoprocess {home} has {event:?}"));
        let mut residents = self.processes.iter_mut().filter(|(_, process)| process.home == home);
        match event {
            Event::Ids => residents.for_each(|(_, process)| process.wants_id = false),
            Event::Replied(ticket) => {
                if let Some((&pid, _)) = residents.find(|(_, it)| it.call.as_ref().is_some_and(|call| call.0 == ticket))
                {
                    self.replied(pid);
                }
            }
            Event::Signal { pid, signal, .. } if self.processes.contains_key(&pid) => self.signalled(pid, &signal),
            Event::Asked { thread, question, .. } => {
                let member = &mut self.picoprocesses.get_mut(&home).unwrap().member;
                member.answer(question, Ok(thread.to_le_bytes().into()));
            }
            Event::Ended { pid, watched } => {
                assert!(self.is_as_good_as_dead(watched.pid), "{pid} hears of the end of {watched:?}, which lives");
                self.processes.get_mut(&pid).map(|process| process.watches.remove(&watched));
            }
            _ => {}
        }
    }

    fn signalled(&mut self, pid: Pid, signal: &Signal) {
        match u32::from(signal.number) {
            SIGKILL => self.exit(pid, State::Killed(signal.number)),
            SIGSTOP => self.member(pid).report(pid, State::Stopped(signal.number), Default::default()),
            SIGCONT if self.member(pid).record(pid).unwrap().state.is_stopped() => {
                self.member(pid).report(pid, State::Continued, Default::default())
            }
            SIGRTMIN => {
                let serial = u32::from_le_bytes(signal.info[..].try_into().unwrap());
                assert!(self.history.signals_received.insert(serial), "{pid} got a real-time signal twice");
            }
            _ => {}
        }
    }

    fn replied(&mut self, pid: Pid) {
        let Some((ticket, purpose)) = self.process(pid).call.take() else { return };
        let reply: Result<Reply> = self.member(pid).reply(ticket).unwrap();
        self.log(format_args!("{pid} gets {reply:?}"));
        match (purpose, reply) {
            (Purpose::Signal(target, serial), Ok(_)) => self.history.signals_sent.push((target, serial)),
            (Purpose::Signal(target, _) | Purpose::Ask(target), Err(Errno::ESRCH)) => self.check_missing(target),
            (Purpose::Ask(target), Ok(answer)) => assert_eq!(answer, Reply::Bytes(target.to_le_bytes().into())),
            (Purpose::Share(purpose), reply) => self.shared(pid, purpose, reply),
            _ => {}
        }
    }
}
