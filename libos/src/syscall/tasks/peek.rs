//! Copying between processes. Only the caller's own memory is in reach, which programs use to probe addresses.

use crate::errno::{Errno, Result, ensure};
use crate::guest::{self, GuestPtr, IoVec, Sinks};
use crate::task::Task;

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
    copy_within(task, pid, flags, (own, count), (its, its_count))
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
    copy_within(task, pid, flags, (its, its_count), (own, count))
}

fn copy_within(task: &Task, pid: i32, flags: u64, to: (Vectors, usize), from: (Vectors, usize)) -> Result<usize> {
    ensure!(flags == 0, EINVAL);
    let (sinks, sources) = (to.0.sinks(to.1)?, from.0.sources(from.1)?);
    if task.process.thread(pid as u32).is_none() {
        return Err(crate::coordination::describe(task, pid).err().unwrap_or(Errno::EPERM));
    }
    let mut done = 0;
    for (mut address, len) in sources.iter().map(pal_abi::Source::parts) {
        for sink in sinks.part(done, len) {
            match guest::copy(&sink, guest::source(address, sink.parts().1)?) {
                Ok(len) => (address, done) = (address + len, done + len),
                Err(error) => return if done > 0 { Ok(done) } else { Err(error) },
            }
        }
    }
    Ok(done)
}
