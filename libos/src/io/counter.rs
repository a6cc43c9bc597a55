//! eventfd: a counter of the host's, or else one in a cell.

use super::keeper::Keeper;
use super::poll::retry;
use super::stream::{read_host, write_host};
use crate::errno::{Errno, Result, ensure};
use crate::file::{File, FileOps, Io, OpenFlags, Pollable};
use crate::guest::{Sinks, Sources};
use crate::host::{self, pal};
use crate::ipc::cell::{Cell, Value};
use crate::snapshot::saved_fields;
use crate::task::Task;
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::{
    Deadline, Device, Handle, Metadata, Position, Readiness, Sink, Source, Transfer, TransferFlags, Uri, Whence,
};
use zerocopy::IntoBytes;

const MAX_COUNT: u64 = u64::MAX - 1;
// The words of the cell.
const COUNT: usize = 1;
/// Each write is an event, even one that adds nothing.
const WRITES: usize = 2;
const IS_SEMAPHORE: usize = 3;

/// With whether a read takes only 1.
pub struct Counter(Keeper, bool);

saved_fields!(Counter { 0, 1 });

impl Counter {
    pub fn open(initial: u64, is_semaphore: bool, flags: OpenFlags) -> Result<Arc<File>> {
        let keeper = if Keeper::can_be_host() {
            let handle = host::open(&Uri::Device(if is_semaphore { Device::Semaphore } else { Device::Counter }))?;
            if initial > 0 {
                let how = Transfer::next(TransferFlags::empty());
                pal().stream_write(&handle, &how, [initial.as_bytes().into()].as_slice().into())?;
            }
            flags.apply_to_new(&handle)?;
            Keeper::Host(handle)
        } else {
            Keeper::Cell(flags.new_cell([initial, 0, is_semaphore.into()]))
        };
        Ok(File::new(Self(keeper, is_semaphore), flags | OpenFlags::O_RDWR, None))
    }

    pub fn to_stored(&self, task: &Task) -> Result<stored::OpenKind> {
        let count = match &self.0 {
            Keeper::Host(stream) => super::keeper::count_of(stream)?,
            Keeper::Cell(cell) => cell.get(task)?[COUNT],
        };
        Ok(stored::OpenKind::Counter { count, is_semaphore: self.1 })
    }
}

fn take(value: &mut Value) -> Result<u64> {
    ensure!(value[COUNT] > 0, EAGAIN);
    let taken = if value[IS_SEMAPHORE] == 0 { value[COUNT] } else { 1 };
    value[COUNT] -= taken;
    Ok(taken)
}

fn add(value: &mut Value, amount: u64) -> Result<()> {
    value[COUNT] = value[COUNT].checked_add(amount).filter(|sum| *sum <= MAX_COUNT).ok_or(Errno::EAGAIN)?;
    value[WRITES] = value[WRITES].wrapping_add(1);
    Ok(())
}

fn readiness(readable: bool, writable: bool) -> Readiness {
    [(readable, Readiness::READ), (writable, Readiness::WRITE)]
        .into_iter()
        .filter_map(|(is, bit)| is.then_some(bit))
        .collect()
}

impl FileOps for Counter {
    fn read(&self, io: Io<'_>, buffers: &[Sink<'_>]) -> Result<usize> {
        ensure!(io.position == Position::Next, ESPIPE);
        ensure!(buffers.total() >= size_of::<u64>(), EINVAL);
        match &self.0 {
            Keeper::Host(stream) => read_host(stream, io, buffers),
            Keeper::Cell(cell) => {
                buffers.scatter(0, retry(io, Deadline::NEVER, || cell.update(io.task, take))?.as_bytes())
            }
        }
    }

    fn write(&self, io: Io<'_>, buffers: &[Source<'_>]) -> Result<usize> {
        ensure!(io.position == Position::Next, ESPIPE);
        ensure!(buffers.total() == size_of::<u64>(), EINVAL);
        let cell = match &self.0 {
            Keeper::Host(stream) => return write_host(stream, io, buffers),
            Keeper::Cell(cell) => cell,
        };
        let mut amount = 0u64;
        let len = buffers.gather(0, amount.as_mut_bytes())?;
        ensure!(amount <= MAX_COUNT, EINVAL);
        retry(io, Deadline::NEVER, || cell.update(io.task, |value| add(value, amount))).map(|()| len)
    }

    fn seek(&self, _task: &Task, _whence: Whence, _offset: i64) -> Result<u64> {
        Ok(0)
    }

    fn metadata(&self, _task: &Task, _file: &File) -> Result<Metadata> {
        Ok(super::anonymous_metadata())
    }

    fn describe(&self) -> Vec<u8> {
        b"anon_inode:[eventfd]".into()
    }

    fn pollable(&self, task: &Task) -> Pollable<'_> {
        let edges = |old: &Value, new: &Value| readiness(new[WRITES] != old[WRITES], new[COUNT] < old[COUNT]);
        self.0.pollable(task, edges, |value| readiness(value[COUNT] > 0, value[COUNT] < MAX_COUNT))
    }

    fn host_stream(&self) -> Result<Option<&Handle>> {
        Ok(self.0.stream())
    }

    fn description(&self) -> Option<&Cell> {
        self.0.cell()
    }
}
