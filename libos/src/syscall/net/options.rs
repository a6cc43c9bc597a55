//! Socket options.

use super::with_socket;
use crate::errno::{Result, ensure};
use crate::file::Fd;
use crate::guest::{GuestPtr, InBytes};
use crate::task::Task;

/// No option's value is longer, so the rest of a guest's buffer isn't read.
const MAX_VALUE: usize = 256;

pub fn getsockopt(task: &Task, fd: Fd, level: u32, name: u32, out: GuestPtr<u8>, len: GuestPtr<i32>) -> Result<()> {
    with_socket(task, fd, |socket| {
        let room = len.read()?;
        ensure!(room >= 0, EINVAL);
        let mut value = socket.any_option(level, name)?;
        value.truncate(room as usize);
        out.write_array(&value)?;
        len.write(&(value.len() as i32))
    })
}

pub fn setsockopt(task: &Task, fd: Fd, level: u32, name: u32, value: InBytes, len: i32) -> Result<()> {
    with_socket(task, fd, |socket| {
        ensure!(len >= 0, EINVAL);
        socket.set_any_option(level, name, &value.read(MAX_VALUE.min(len as usize))?)
    })
}
