//! The socket calls.

mod address;
pub mod connection;
mod control;
pub mod options;
pub mod transfer;

use crate::errno::Result;
use crate::file::{Fd, File};
use crate::net::{Socket, SocketFile};
use crate::task::Task;

#[inline(always)]
fn with_socket_file<T>(task: &Task, fd: Fd, body: impl FnOnce(&File) -> Result<T>) -> Result<T> {
    let file = task.file_of_call(fd)?;
    let outcome = SocketFile::socket_of(&file).and_then(|_| body(&file));
    task.keep_file(file, outcome)
}

fn with_socket<T>(task: &Task, fd: Fd, body: impl FnOnce(&dyn Socket) -> Result<T>) -> Result<T> {
    body(SocketFile::socket_of(&*task.files.get(fd)?)?)
}
