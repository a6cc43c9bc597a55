//! What comes with a signal.

use super::Signal;
use crate::task::Pid;
use crate::time::CLOCK_TICK;
use libos_protocol::{Record, Sender};
use linux_raw_sys::general::{SI_KERNEL, SI_TIMER, SI_TKILL, SI_USER};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The part of `siginfo_t` that Linux keeps.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, Serialize, Deserialize)]
pub struct Info {
    number: i32,
    pub errno: i32,
    pub code: i32,
    /// Padding to the guest. Here it is 1 for a real timer, whose code a guest could forge.
    timer_mark: u32,
    /// The sender's process and user; or a timer and its overrun; or the halves of an address.
    pub origin: [u32; 2],
    /// `si_value`, or a child's status.
    pub value: u64,
    /// A child's user and system time.
    pub times: [u64; 2],
}

/// All of `siginfo_t`.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct GuestInfo {
    pub info: Info,
    unused: [u64; 10],
}

impl From<Info> for GuestInfo {
    fn from(info: Info) -> Self {
        Self { info: Info { timer_mark: 0, ..info }, unused: [0; 10] }
    }
}

impl Info {
    pub fn from_process(signal: Signal, code: i32, pid: Pid, uid: u32) -> Self {
        Self {
            number: signal.number().into(),
            errno: 0,
            code,
            timer_mark: 0,
            origin: [pid, uid],
            value: 0,
            times: [0; 2],
        }
    }

    pub fn from_kernel(signal: Signal) -> Self {
        Self::from_process(signal, SI_KERNEL as i32, 0, 0)
    }

    pub fn from_fault(signal: Signal, code: u32, address: usize) -> Self {
        Self::from_process(signal, code as i32, address as u32, (address >> 32) as u32)
    }

    pub fn from_timer(signal: Signal, timer: u32, overrun: u32, value: u64) -> Self {
        Self { value, timer_mark: 1, ..Self::from_process(signal, SI_TIMER, timer, overrun) }
    }

    pub fn from_child(signal: Signal, child: &Record) -> Self {
        let (code, status) = child.state.code_and_status();
        let times = [child.usage.user_time, child.usage.system_time].map(|time| time / CLOCK_TICK);
        let sender = Self::from_process(signal, code as i32, child.pid, child.profile.credentials.uid);
        Self { value: status.into(), times, ..sender }
    }

    /// The guest's own information, for `signal`.
    pub fn with_signal(self, signal: Signal) -> Self {
        Self { number: signal.number().into(), timer_mark: 0, ..self }
    }

    pub fn signal(&self) -> Signal {
        Signal::new(self.number).unwrap_or(Signal::SIGKILL)
    }

    pub fn is_from_timer(&self) -> bool {
        self.timer_mark == 1
    }

    /// Whether its code is one that only the kernel and kill(2) may use.
    pub fn is_privileged(&self) -> bool {
        self.code >= 0 || self.code == SI_TKILL
    }

    /// The form in which it goes to another picoprocess.
    pub fn to_wire(self) -> libos_protocol::Signal {
        libos_protocol::Signal { number: self.signal().number(), info: self.as_bytes().into() }
    }

    pub fn received(wire: &libos_protocol::Signal, sender: Option<Sender>) -> Option<Self> {
        let signal = Signal::new(wire.number.into()).ok()?;
        Some(match (Self::read_from_bytes(&wire.info), sender) {
            (Ok(info), _) => info.with_signal(signal),
            (_, Some(Sender { pid, uid })) => Self::from_process(signal, SI_USER as i32, pid, uid),
            (_, None) => Self::from_kernel(signal),
        })
    }
}
