//! Copying between processes. The other process does its own half, when its doorbell rings.

use crate::errno::{Result, ensure};
use crate::guest::{GuestPtr, IoVec, MAX_TRANSFER, Sinks, Sources};
use crate::task::Task;
use crate::task::remote::{MAX_PEEK, Request};
use alloc::vec::Vec;
use pal_abi::MAX_BUFFERS;

type Vectors = GuestPtr<IoVec>;

pub fn process_vm_readv(
    task: &Task,
    pid: i32,
    own: Vectors,
    count: usize,
    its: Vectors,
    its_count: usize,
    flags: u64,
) -> Result<usize> {
    ensure!(flags == 0, EINVAL);
    let sinks = own.sinks(count)?;
    copy_in_steps(pid, its, its_count, sinks.total(), |done, address, len| {
        sinks.scatter(done, &task.request::<Vec<u8>>(pid, Request::Peek { address, len })?)
    })
}

pub fn process_vm_writev(
    task: &Task,
    pid: i32,
    own: Vectors,
    count: usize,
    its: Vectors,
    its_count: usize,
    flags: u64,
) -> Result<usize> {
    ensure!(flags == 0, EINVAL);
    let sources = own.sources(count)?;
    copy_in_steps(pid, its, its_count, sources.total(), |done, address, len| {
        let mut bytes = alloc::vec![0; len];
        sources.gather(done, &mut bytes)?;
        task.request(pid, Request::Poke { address, bytes })
    })
}

/// Calls `step` with the bytes done and each next part of the other process's buffers, until one falls short.
fn copy_in_steps(
    pid: i32,
    its: Vectors,
    count: usize,
    total: usize,
    step: impl Fn(usize, usize, usize) -> Result<usize>,
) -> Result<usize> {
    ensure!(count <= MAX_BUFFERS, EINVAL);
    let vectors = its.read_array(count)?;
    ensure!(vectors.iter().all(|vector| isize::try_from(vector.len).is_ok()), EINVAL);
    ensure!(pid > 0 || total == 0, ESRCH);
    let mut done = 0;
    for IoVec { base, len } in vectors {
        let len = len.min(total.min(MAX_TRANSFER) - done);
        for offset in (0..len).step_by(MAX_PEEK) {
            let wanted = MAX_PEEK.min(len - offset);
            match step(done, base.saturating_add(offset), wanted) {
                Ok(moved) if moved == wanted => done += moved,
                Ok(moved) => return Ok(done + moved),
                Err(error) => return if done > 0 { Ok(done) } else { Err(error) },
            }
        }
    }
    Ok(done)
}
