//! Linux AIO.

use super::poll::use_indirect_mask;
use super::transfer::{TransferOptions, position, read_with, write_with};
use crate::errno::{Errno, Result, ensure};
use crate::file::{Fd, File};
use crate::guest::{GuestPtr, IoVec, MAX_TRANSFER, sink, source};
use crate::io::aio::{Completion, Header, Ring};
use crate::io::counter::Counter;
use crate::io::without_resuming;
use crate::task::Task;
use crate::time::Timespec;
use alloc::sync::Arc;
use alloc::vec;
use pal_abi::{Flush, Position, Whence};
use zerocopy::{FromBytes, IntoBytes};

const READ: u16 = 0;
const WRITE: u16 = 1;
const FLUSH_FILE: u16 = 2;
const FLUSH_DATA: u16 = 3;
const READ_VECTORS: u16 = 7;
const WRITE_VECTORS: u16 = 8;
const IOCB_FLAG_RESFD: u32 = 1;

/// `struct iocb`.
#[repr(C)]
#[derive(FromBytes, IntoBytes)]
pub struct Request {
    data: u64,
    _key: u32,
    options: u32,
    operation: u16,
    _priority: i16,
    fd: i32,
    buffer: usize,
    len: usize,
    offset: i64,
    reserved: u64,
    flags: u32,
    counter: i32,
}

impl Request {
    /// The outer error refuses the request, and the inner one is its result.
    fn carry_out(&self, task: &Task, file: &Arc<File>) -> Result<Result<usize>> {
        let options = TransferOptions::from_bits_retain(self.options);
        let (vectors, len) = (GuestPtr::<IoVec>::new(self.buffer), self.len.min(MAX_TRANSFER));
        let position = match file.ops().seek(task, Whence::Current, 0) {
            Ok(_) => position(self.offset, len)?,
            Err(_) => Position::Next,
        };
        let outcome = match self.operation {
            READ | READ_VECTORS => {
                let buffers =
                    if self.operation == READ { vec![sink(self.buffer, len)?] } else { vectors.sinks(len)? };
                read_with(task, file, position, &buffers, options)
            }
            WRITE | WRITE_VECTORS => {
                let buffers =
                    if self.operation == WRITE { vec![source(self.buffer, len)?] } else { vectors.sources(len)? };
                without_resuming(task, write_with(task, file, position, &buffers, options))
            }
            FLUSH_FILE => file.ops().flush(Flush::File).map(|()| 0),
            FLUSH_DATA => file.ops().flush(Flush::Data).map(|()| 0),
            _ => return Err(Errno::EINVAL),
        };
        match outcome {
            Err(errno) if errno.is_restart() || matches!(errno, Errno::EBADF | Errno::EOPNOTSUPP) => Err(errno),
            result => Ok(result),
        }
    }
}

pub fn io_setup(task: &Task, events: u32, context: GuestPtr<usize>) -> Result<()> {
    ensure!(context.read()? == 0, EINVAL);
    let ring = Ring::create(task, events)?;
    context.write(&ring.0.address()).or_else(|errno| ring.destroy(task).and(Err(errno)))
}

pub fn io_destroy(task: &Task, context: GuestPtr<Header>) -> Result<()> {
    Ring(context).destroy(task)
}

fn submit(task: &Task, ring: Ring, pointer: GuestPtr<Request>) -> Result<()> {
    let request = pointer.read()?;
    ensure!(request.reserved == 0 && request.len as isize >= 0, EINVAL);
    ring.check_room()?;
    let file = task.files.get(Fd(request.fd))?;
    let counter = (request.flags & IOCB_FLAG_RESFD != 0).then(|| task.files.get(Fd(request.counter))).transpose()?;
    ensure!(counter.as_ref().is_none_or(|file| file.downcast::<Counter>().is_some()), EINVAL);
    let result = request.carry_out(task, &file)?.map_or_else(Errno::to_register, |len| len as u64);
    ring.complete(&Completion { data: request.data, request: pointer.address() as u64, result, second_result: 0 })?;
    let count =
        |counter: Arc<File>| task.uninterrupted(|| counter.write(task, Position::Next, &[1u64.as_bytes().into()]));
    counter.map(count).transpose().map(drop)
}

pub fn io_submit(task: &Task, context: GuestPtr<Header>, count: i64, requests: GuestPtr<usize>) -> Result<usize> {
    let count = usize::try_from(count).map_err(|_| Errno::EINVAL)?;
    Ring(context).header()?;
    for index in 0..count {
        if let Err(errno) = requests.at(index).read().and_then(|at| submit(task, Ring(context), GuestPtr::new(at))) {
            return if index == 0 { Err(errno) } else { Ok(index) };
        }
    }
    Ok(count)
}

/// No request is ever in flight, and Linux gives `EINVAL` for one that isn't.
pub fn io_cancel(_task: &Task, _context: GuestPtr<Header>, request: GuestPtr<Request>) -> Result<()> {
    request.read().and(Err(Errno::EINVAL))
}

pub fn io_getevents(
    task: &Task,
    context: GuestPtr<Header>,
    least: i64,
    most: i64,
    out: GuestPtr<Completion>,
    timeout: GuestPtr<Timespec>,
) -> Result<usize> {
    let deadline = task.deadline_of(timeout)?;
    ensure!((0..=most).contains(&least), EINVAL);
    Ring(context).collect(task, least as usize, most as usize, out, deadline)
}

pub fn io_pgetevents(
    task: &Task,
    context: GuestPtr<Header>,
    least: i64,
    most: i64,
    out: GuestPtr<Completion>,
    timeout: GuestPtr<Timespec>,
    mask: GuestPtr<[usize; 2]>,
) -> Result<usize> {
    use_indirect_mask(task, mask)?;
    io_getevents(task, context, least, most, out, timeout)
}
