//! `/dev`. None of it is the host's.

use super::Location;
use super::synthetic::{Symlink, Synthetic};
use super::terminals::{Slaves, TerminalDevice};
use crate::errno::{Errno, Result, ensure};
use crate::file::{Backing, File, FileOps, Io, OpenFlags};
use crate::guest::{GuestPtr, Sinks, Sources};
use crate::host;
use crate::task::Task;
use alloc::sync::Arc;
use alloc::vec::Vec;
use linux_raw_sys::ioctl::RNDGETENTCNT;
use pal_abi::{Capabilities, FileKind, Metadata, PAGE_SIZE, Sink, Source, Whence};

pub(super) type Make = fn() -> Arc<dyn Synthetic>;

const ENTRIES: &[(&str, Make)] = &[
    // Only a host that attests has this one.
    ("attestation", super::dev_attestation::directory),
    ("console", || Arc::new(TerminalDevice::Console)),
    ("fd", || link("/proc/self/fd")),
    ("full", || Arc::new(MemoryDevice::Full)),
    ("graphene", || Arc::new(Table(super::dev_graphene::ENTRIES))),
    ("null", || Arc::new(MemoryDevice::Null)),
    ("ptmx", || Arc::new(TerminalDevice::Multiplexer)),
    ("pts", || Arc::new(Slaves)),
    ("random", || Arc::new(MemoryDevice::Random)),
    ("stderr", || link("/proc/self/fd/2")),
    ("stdin", || link("/proc/self/fd/0")),
    ("stdout", || link("/proc/self/fd/1")),
    ("tty", || Arc::new(TerminalDevice::Controlling)),
    ("urandom", || Arc::new(MemoryDevice::Urandom)),
    ("zero", || Arc::new(MemoryDevice::Zero)),
];

fn link(text: &str) -> Arc<dyn Synthetic> {
    Arc::new(Symlink(text.into()))
}

pub(super) fn root() -> Arc<dyn Synthetic> {
    Arc::new(Table(&ENTRIES[usize::from(!host::has(Capabilities::ATTESTATION))..]))
}

/// A directory whose entries never change.
pub(super) struct Table(pub &'static [(&'static str, Make)]);

impl Synthetic for Table {
    fn kind(&self) -> FileKind {
        FileKind::Directory
    }

    fn permissions(&self) -> u32 {
        0o755
    }

    fn lookup(&self, _task: &Task, name: &[u8]) -> Result<Arc<dyn Synthetic>> {
        self.0.iter().find(|entry| entry.0.as_bytes() == name).map(|(_, make)| make()).ok_or(Errno::ENOENT)
    }

    fn list(&self, _task: &Task) -> Result<Vec<(Vec<u8>, FileKind)>> {
        Ok(self.0.iter().map(|(name, make)| (name.as_bytes().into(), make().kind())).collect())
    }
}

/// Each has its minor number.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub enum MemoryDevice {
    Null = 3,
    Zero = 5,
    Full = 7,
    Random = 8,
    Urandom = 9,
}

impl Synthetic for MemoryDevice {
    fn kind(&self) -> FileKind {
        FileKind::CharDevice
    }

    fn device_number(&self) -> (u32, u32) {
        (1, *self as u32)
    }

    fn open(&self, _task: &Task, here: &Location, flags: OpenFlags) -> Result<Option<Arc<File>>> {
        Ok(Some(File::new(*self, flags, Some(here.clone()))))
    }
}

/// Fills `buffers` from `fill`, which is given the offset to go on from. A fault ends the read early.
fn fill_all(buffers: &[Sink<'_>], mut fill: impl FnMut(usize) -> Result<usize>) -> Result<usize> {
    let (mut done, total) = (0, buffers.total());
    while done < total {
        match fill(done) {
            Ok(len) => done += len,
            Err(errno) if done == 0 => return Err(errno),
            Err(_) => break,
        }
    }
    Ok(done)
}

impl FileOps for MemoryDevice {
    fn read(&self, _io: Io<'_>, buffers: &[Sink<'_>]) -> Result<usize> {
        static ZEROS: [u8; PAGE_SIZE] = [0; PAGE_SIZE];
        match self {
            Self::Null => Ok(0),
            Self::Zero | Self::Full => fill_all(buffers, |offset| buffers.scatter(offset, &ZEROS)),
            Self::Random | Self::Urandom => fill_all(buffers, |offset| {
                let mut page = [0; PAGE_SIZE];
                let bytes = &mut page[..PAGE_SIZE.min(buffers.total() - offset)];
                host::random_bytes(bytes);
                buffers.scatter(offset, bytes)
            }),
        }
    }

    fn write(&self, _io: Io<'_>, buffers: &[Source<'_>]) -> Result<usize> {
        if matches!(self, Self::Full) { Err(Errno::ENOSPC) } else { Ok(buffers.total()) }
    }

    fn seek(&self, _task: &Task, _whence: Whence, _offset: i64) -> Result<u64> {
        Ok(0)
    }

    fn metadata(&self, task: &Task, file: &File) -> Result<Metadata> {
        super::metadata_of(task, file)
    }

    fn ioctl(&self, _task: &Task, _file: &File, request: u32, argument: usize) -> Result<usize> {
        /// As on Linux, the pool is a key of this many bits, and always full.
        const ENTROPY: u32 = 256;
        ensure!(matches!(self, Self::Random | Self::Urandom), ENOTTY);
        ensure!(request == RNDGETENTCNT, EINVAL);
        GuestPtr::new(argument).write(&ENTROPY).map(|()| 0)
    }

    fn backing(&self) -> Result<Backing<'_>> {
        if matches!(self, Self::Zero) { Ok(Backing::Zeros) } else { Err(Errno::ENODEV) }
    }
}
