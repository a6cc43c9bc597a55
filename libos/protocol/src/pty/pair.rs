//! The two ends of one pty.

use super::discipline::Discipline;
use super::{MAX_TRANSFER, Op, Status, View};
use crate::errno::require;
use crate::{Errno, Reply, Result};
use alloc::vec::Vec;
use linux_raw_sys::general::{SIGINT, SIGQUIT, SIGTSTP, SIGWINCH, VMIN, VSTART, VSTOP, VTIME};
use pal_abi::{Queue, Readiness, WindowSize};
use serde::{Deserialize, Serialize};

const TIOCPKT_FLUSHREAD: u8 = 1;
const TIOCPKT_FLUSHWRITE: u8 = 2;
const TIOCPKT_STOP: u8 = 4;
const TIOCPKT_START: u8 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Side {
    Master,
    Slave,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Pair {
    user: u32,
    discipline: Discipline,
    size: WindowSize,
    is_locked: bool,
    /// The slave has been open, and no longer is.
    pub is_deserted: bool,
    /// In packet mode: the `TIOCPKT_*` events that the master has yet to read.
    packet_events: Option<u8>,
    /// See [`View::arrivals`]; by side.
    arrivals: [u64; 2],
}

impl Pair {
    pub fn new(user: u32) -> Self {
        Self { user, is_locked: true, ..Self::default() }
    }

    pub fn to_stored(&self) -> stored::Pty {
        let Self { user, ref discipline, size, is_locked, is_deserted, packet_events, arrivals: _ } = *self;
        stored::Pty {
            user,
            size: size.into(),
            is_locked,
            is_deserted,
            packet_events,
            discipline: discipline.to_stored(),
        }
    }

    pub fn from_stored(record: &stored::Pty) -> Self {
        let stored::Pty { user, ref size, is_locked, is_deserted, packet_events, ref discipline } = *record;
        let (discipline, size) = (Discipline::from_stored(discipline.clone()), size.clone().into());
        Self { user, discipline, size, is_locked, is_deserted, packet_events, arrivals: [0; 2] }
    }

    pub fn status(&self) -> Status {
        Status {
            user: self.user,
            settings: self.discipline.settings(),
            size: self.size,
            unread_output: self.discipline.screen.unread.len() as u32,
            unread_input: self.discipline.unread() as u32,
            is_locked: self.is_locked,
            has_packets: self.packet_events.is_some(),
        }
    }

    pub fn open_slave(&mut self) -> Result<()> {
        require(!self.is_locked, Errno::EIO)?;
        self.is_deserted = false;
        Ok(())
    }

    pub fn view(&self, side: Side) -> View {
        let Self { discipline, .. } = self;
        let mut view = View { arrivals: self.arrivals[side as usize], ..View::default() };
        if side == Side::Master {
            let has_events = self.packet_events.is_some_and(|events| events != 0);
            view.readiness.set(Readiness::READ, has_events || !discipline.screen.unread.is_empty());
            view.readiness.set(Readiness::URGENT, has_events);
            view.readiness.set(Readiness::WRITE, !discipline.is_full());
            view.readiness.set(Readiness::HANG_UP, self.is_deserted);
        } else {
            let characters = discipline.settings().characters;
            view.timing =
                (!discipline.is_canonical()).then_some((characters[VMIN as usize], characters[VTIME as usize]));
            view.readiness.set(Readiness::READ, discipline.is_readable());
            view.readiness.set(Readiness::WRITE, !discipline.is_stopped && !discipline.screen.is_full());
        }
        view
    }

    /// Adds to `signals` those that the foreground group is to get.
    pub fn apply(&mut self, side: Side, op: &Op, signals: &mut Vec<u8>) -> Result<Reply> {
        let (before, was_stopped) = (self.discipline.backlog(), self.discipline.is_stopped);
        let reply = match *op {
            Op::Read(limit) => self.read(side, (limit as usize).min(MAX_TRANSFER)).map(Reply::from),
            Op::Write(ref bytes) => self.write(side, bytes, signals).map(|len| Reply::from(len as u32)),
            _ => self.control(side, op, signals).map(Reply::from),
        };
        for ((arrivals, before), now) in self.arrivals.iter_mut().zip(before).zip(self.discipline.backlog()) {
            *arrivals += u64::from(now > before);
        }
        if self.discipline.is_stopped != was_stopped {
            self.packet_events = self.packet_events.map(|events| events & !(TIOCPKT_STOP | TIOCPKT_START));
            self.tell_master(if was_stopped { TIOCPKT_START } else { TIOCPKT_STOP });
        }
        reply
    }

    fn tell_master(&mut self, event: u8) {
        self.packet_events = self.packet_events.map(|events| events | event);
    }

    fn read(&mut self, side: Side, limit: usize) -> Result<Vec<u8>> {
        if side == Side::Slave {
            return self.discipline.read(limit).ok_or(Errno::EAGAIN);
        }
        let unread = &mut self.discipline.screen.unread;
        let header = self.packet_events.as_mut().map(core::mem::take);
        if header.is_some_and(|events| events != 0) {
            return Ok(header.into_iter().collect());
        }
        require(!unread.is_empty(), if self.is_deserted { Errno::EIO } else { Errno::EAGAIN })?;
        let len = unread.len().min(limit.saturating_sub(header.iter().len()));
        Ok(header.into_iter().chain(unread.drain(..len)).collect())
    }

    fn write(&mut self, side: Side, bytes: &[u8], signals: &mut Vec<u8>) -> Result<usize> {
        require(self.view(side).readiness.contains(Readiness::WRITE), Errno::EAGAIN)?;
        let bytes = &bytes[..bytes.len().min(MAX_TRANSFER)];
        if side == Side::Slave {
            let settings = self.discipline.settings();
            return Ok(self.discipline.screen.print(&settings, bytes));
        }
        for signal in bytes.iter().filter_map(|key| self.discipline.press(*key)) {
            if !signals.contains(&signal) {
                signals.push(signal);
            }
        }
        Ok(bytes.len())
    }

    fn control(&mut self, side: Side, op: &Op, signals: &mut Vec<u8>) -> Result<()> {
        match (op, side) {
            (&Op::Configure { settings, discard_input }, _) => {
                if discard_input {
                    self.control(Side::Slave, &Op::Discard(Queue::Input), signals)?;
                }
                self.discipline.configure(settings);
            }
            (&Op::Resize(size), _) => {
                signals.extend((core::mem::replace(&mut self.size, size) != size).then_some(SIGWINCH as u8));
            }
            (Op::Discard(Queue::Input), Side::Slave) => {
                self.discipline.discard_input();
                self.tell_master(TIOCPKT_FLUSHREAD);
            }
            (Op::Discard(Queue::Input), Side::Master) => self.discipline.screen.unread.clear(),
            (Op::Discard(Queue::Output), Side::Slave) => self.tell_master(TIOCPKT_FLUSHWRITE),
            // What an end has written has already reached the other.
            (Op::Discard(Queue::Output), Side::Master) => {}
            (&Op::Pause(Queue::Output, paused), Side::Slave) => self.discipline.is_stopped = paused,
            (&Op::Pause(Queue::Input, paused), _) => {
                let key = self.discipline.settings().characters[if paused { VSTOP } else { VSTART } as usize];
                self.write(side, &[key], signals)?;
            }
            (&Op::SetLocked(locked), Side::Master) => self.is_locked = locked,
            (&Op::SetPackets(on), Side::Master) => self.packet_events = on.then_some(self.packet_events.unwrap_or(0)),
            (&Op::Raise(signal), Side::Master) if matches!(signal.into(), SIGINT | SIGQUIT | SIGTSTP) => {
                signals.push(signal);
            }
            _ => return Err(Errno::EINVAL),
        }
        Ok(())
    }
}
