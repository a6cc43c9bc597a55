//! signalfd(2). It reads the signals of whichever thread reads it, so it has no state to share but its mask.

use super::{Info, Signal, SignalSet, arrivals};
use crate::errno::{Errno, Result, ensure};
use crate::file::{File, FileOps, Io, OpenFlags, Pollable};
use crate::guest::Sinks;
use crate::task::Task;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use linux_raw_sys::general::{SI_KERNEL, SI_TIMER};
use pal_abi::{Deadline, Metadata, Readiness, Sink};
use zerocopy::{FromZeros, Immutable, IntoBytes};

/// `struct signalfd_siginfo`.
#[repr(C)]
#[derive(FromZeros, IntoBytes, Immutable)]
struct Record {
    signal: u32,
    errno: i32,
    code: i32,
    sender: [u32; 2],
    fd: i32,
    timer: u32,
    band: u32,
    overrun: u32,
    trap: u32,
    status: u32,
    value_as_int: u32,
    value: u64,
    times: [u64; 2],
    rest: [u64; 7],
}

impl From<Info> for Record {
    fn from(info: Info) -> Self {
        let (signal, errno, code) = (info.signal().number().into(), info.errno, info.code);
        let plain = Self { signal, errno, code, ..Self::new_zeroed() };
        let valued = Self { value_as_int: info.value as u32, value: info.value, ..plain };
        match code {
            SI_TIMER => Self { timer: info.origin[0], overrun: info.origin[1], ..valued },
            ..0 => Self { sender: info.origin, ..valued },
            _ if info.signal() == Signal::SIGCHLD && code != SI_KERNEL as i32 => {
                Self { sender: info.origin, status: info.value as u32, times: info.times, ..plain }
            }
            _ => Self { sender: info.origin, ..plain },
        }
    }
}

#[derive(Default)]
pub struct SignalFd {
    mask: AtomicU64,
}

crate::snapshot::saved_fields!(SignalFd { mask });

impl SignalFd {
    pub fn set_mask(&self, mask: SignalSet) {
        self.mask.store(mask.blockable().0, Relaxed);
        arrivals().notify(Readiness::READ);
    }

    pub fn mask(&self) -> SignalSet {
        SignalSet(self.mask.load(Relaxed))
    }
}

impl FileOps for SignalFd {
    fn read(&self, io: Io<'_>, buffers: &[Sink<'_>]) -> Result<usize> {
        let room = buffers.total() / size_of::<Record>();
        ensure!(room > 0, EINVAL);
        let take = || io.task.take_signal(self.mask());
        let first = match io.file.flags().contains(OpenFlags::O_NONBLOCK) {
            true => take().ok_or(Errno::EAGAIN)?,
            false => arrivals().wait_for(io.task, Deadline::NEVER, take)?,
        };
        let mut signals = core::iter::once(first).chain(core::iter::from_fn(take)).take(room);
        signals.try_fold(0, |done, info| Ok(done + buffers.scatter(done, Record::from(info).as_bytes())?))
    }

    fn metadata(&self, _task: &Task, _file: &File) -> Result<Metadata> {
        Ok(Metadata { permissions: 0o600, links: 1, block_size: 4096, ..Metadata::default() })
    }

    fn describe(&self) -> Vec<u8> {
        b"anon_inode:[signalfd]".into()
    }

    fn pollable(&self, task: &Task) -> Pollable<'_> {
        let is_idle = (task.pending() & self.mask()).is_empty();
        Pollable::Local(if is_idle { Readiness::empty() } else { Readiness::READ }, arrivals())
    }
}
