//! Making and closing descriptors.

use crate::errno::{Result, ensure};
use crate::file::{Descriptor, Fd, OpenFlags};
use crate::guest::GuestPtr;
use crate::io;
use crate::syscall::{Flags, linux_flags};
use crate::task::Task;
use alloc::sync::Arc;
use linux_raw_sys::general::RLIMIT_NOFILE;

linux_flags! {
    pub struct CloseOptions: u32 { CLOSE_RANGE_UNSHARE = 2, CLOSE_RANGE_CLOEXEC = 4 }
}

pub(super) fn descriptor_limit(task: &Task) -> u64 {
    task.process.limits.soft(RLIMIT_NOFILE)
}

pub fn close(task: &Task, fd: Fd) -> Result<()> {
    io::close(task, fd)
}

pub fn close_range(task: &mut Task, first: u32, last: u32, options: CloseOptions) -> Result<()> {
    ensure!(first <= last, EINVAL);
    if options.known()?.contains(CloseOptions::CLOSE_RANGE_UNSHARE) {
        task.files = Arc::new(task.files.duplicate());
        if task.is_main_thread() {
            task.publish_resources();
        }
    }
    for fd in task.files.numbers_from(first as usize).take_while(|fd| fd.0 as u32 <= last) {
        // Another thread may close it first.
        let _ = match options.contains(CloseOptions::CLOSE_RANGE_CLOEXEC) {
            true => task.files.with(fd, |descriptor| descriptor.close_on_exec = true),
            false => io::close(task, fd),
        };
    }
    Ok(())
}

pub fn dup(task: &Task, fd: Fd) -> Result<Fd> {
    task.install(task.files.get_any(fd)?, false)
}

pub fn dup2(task: &Task, old: Fd, new: Fd) -> Result<Fd> {
    if old == new { task.files.with(old, |_| new) } else { dup3(task, old, new, OpenFlags::empty()) }
}

pub fn dup3(task: &Task, old: Fd, new: Fd, flags: OpenFlags) -> Result<Fd> {
    ensure!(old != new && OpenFlags::O_CLOEXEC.contains(flags), EINVAL);
    ensure!(u64::from(new.0 as u32) < descriptor_limit(task), EBADF);
    let descriptor = Descriptor { file: task.files.get_any(old)?, close_on_exec: !flags.is_empty() };
    if let Some(replaced) = task.files.replace(new, descriptor)? {
        io::release(task, replaced);
    }
    Ok(new)
}

pub fn pipe(task: &Task, out: GuestPtr<[i32; 2]>) -> Result<()> {
    pipe2(task, out, OpenFlags::empty())
}

/// Other threads can't use the descriptors until the guest has their numbers.
pub fn pipe2(task: &Task, out: GuestPtr<[i32; 2]>, flags: OpenFlags) -> Result<()> {
    ensure!((OpenFlags::O_CLOEXEC | OpenFlags::O_NONBLOCK | OpenFlags::O_DIRECT).contains(flags), EINVAL);
    let slots = [task.reserve_fd(0)?, task.reserve_fd(0)?];
    let ends = io::pipe::open_pair(flags)?;
    out.write(&slots.each_ref().map(|slot| slot.fd().0))?;
    for (slot, end) in slots.into_iter().zip(ends) {
        slot.install(end, flags.contains(OpenFlags::O_CLOEXEC));
    }
    Ok(())
}
