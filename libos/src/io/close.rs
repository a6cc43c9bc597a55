//! Closing descriptors.

use super::lock;
use crate::errno::Result;
use crate::file::{Descriptor, Fd};
use crate::task::Task;

/// Does what closing does, to a descriptor that has left the table.
#[inline]
pub fn release(task: &Task, descriptor: Descriptor) {
    if task.files.may_hold_locks() {
        let _ = lock::drop_process_locks(task, &descriptor.file);
    }
    descriptor.file.close();
}

pub fn close(task: &Task, fd: Fd) -> Result<()> {
    task.files.remove(fd).map(|descriptor| release(task, descriptor))
}

fn close_where(task: &Task, chosen: fn(&mut Descriptor) -> bool) {
    for fd in task.files.numbers().filter(|fd| task.files.with(*fd, chosen) == Ok(true)) {
        let _ = close(task, fd);
    }
}

pub fn close_on_exec(task: &Task) {
    close_where(task, |descriptor| descriptor.close_on_exec);
}

/// For the last user of the table, at exit.
pub fn close_all(task: &Task) {
    close_where(task, |_| true);
}
