//! Moving bytes from one file to another, through a buffer of the libOS's: sendfile, splice and their kin.

use super::pipe::{ATOMIC_WRITE, Pipe};
use super::wait_until_ready;
use crate::errno::{Errno, Result, ensure};
use crate::file::{File, FileOps, OpenFlags, Pollable};
use crate::fs::HostFile;
use crate::guest::Sources;
use crate::host::pal;
use crate::net::{Kind, SocketFile};
use crate::signal::Signal;
use crate::task::Task;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use linux_raw_sys::net::{AF_INET, AF_INET6};
use pal_abi::{Deadline, Error, Extent, FilePart, Position, Readiness, Source, Transfer, TransferFlags, Whence};

const CHUNK: usize = 128 * 1024;

/// One side of a copy.
pub struct End {
    pub file: Arc<File>,
    /// Moves with the copy.
    pub position: Position,
}

impl End {
    fn advance(&mut self, len: usize) {
        if let Position::At(offset) = &mut self.position {
            *offset += len as u64;
        }
    }

    fn write(&mut self, task: &Task, bytes: &[u8]) -> Result<usize> {
        let outcome = super::write(task, &self.file, self.position, &[bytes.into()]);
        super::without_resuming(task, outcome).inspect(|len| self.advance(*len))
    }

    /// Writes bytes that can't be put back where they came from, so that a signal is no reason to stop.
    fn deliver(&mut self, task: &Task, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let done = task.uninterrupted(|| match self.write(task, bytes) {
                Err(Errno::EAGAIN) => wait_until_ready(task, &self.file, Readiness::WRITE, Deadline::NEVER).map(|_| 0),
                other => other,
            })?;
            bytes = &bytes[done..];
        }
        Ok(())
    }
}

fn patience(file: &File, no_wait: bool) -> Deadline {
    if no_wait || file.flags().contains(OpenFlags::O_NONBLOCK) { Deadline::NOW } else { Deadline::NEVER }
}

/// Waits until `file` can be written, and gives how much it will take without waiting again.
fn wait_for_room(task: &Task, file: &Arc<File>, no_wait: bool) -> Result<usize> {
    if matches!(file.ops().pollable(task), Pollable::Always) {
        return Ok(CHUNK);
    }
    let ready = wait_until_ready(task, file, Readiness::WRITE, patience(file, no_wait))?;
    match Pipe::of(file) {
        Some(_) if ready.contains(Readiness::ERROR) => {
            task.raise(Signal::SIGPIPE);
            Err(Errno::EPIPE)
        }
        Some(pipe) if pipe.unread()? == 0 => pipe.capacity(),
        _ => Ok(ATOMIC_WRITE),
    }
}

/// Repeats `step`, which moves up to a given number of bytes and says whether to go on. Errors count only at first.
fn repeat(task: &Task, len: usize, mut step: impl FnMut(usize) -> Result<(usize, bool)>) -> Result<usize> {
    let mut done = 0;
    while done < len {
        let (moved, goes_on) = match step(len - done) {
            Err(errno) if done == 0 => return Err(errno),
            outcome => outcome.unwrap_or((0, false)),
        };
        done += moved;
        if !goes_on || task.check_interrupt().is_err() {
            break;
        }
    }
    Ok(done)
}

/// Copies up to `len` bytes. With `no_wait`, a pipe that isn't ready gives `EAGAIN`.
pub fn copy(task: &Task, from: &mut End, to: &mut End, len: usize, no_wait: bool) -> Result<usize> {
    if from.position != Position::Next {
        return copy_from_offset(task, from, to, len, no_wait);
    }
    let Ok(cursor) = from.file.ops().seek(task, Whence::Current, 0) else {
        return match (Pipe::of(&from.file), to.file.ops().pollable(task)) {
            (Some(_), Pollable::Host(_) | Pollable::Always) if Pipe::of(&to.file).is_none() => {
                drain_pipe(task, &from.file, to, len, no_wait)
            }
            _ => copy_from_stream(task, &from.file, to, len, no_wait),
        };
    };
    let mut source = End { file: from.file.clone(), position: Position::At(cursor) };
    let done = copy_from_offset(task, &mut source, to, len, no_wait)?;
    from.file.ops().seek(task, Whence::Current, done as i64).map(|_| done)
}

/// From a file to a TCP socket that doesn't wait, as a server has. `None` leaves the copy, or its error, to the libOS.
fn send_by_host(from: &End, to: &File, len: usize) -> Option<Result<usize>> {
    let socket = SocketFile::socket_of(to).ok().filter(|socket| [AF_INET, AF_INET6].contains(&socket.family()))?;
    let Position::At(offset) = from.position else { return None };
    let file = from.file.downcast::<HostFile>()?.host_stream().ok()??;
    let part = FilePart { file, extent: Extent { offset, len: len as u64 } };
    let how = Transfer { source: Some(&part), ..Transfer::next(TransferFlags::empty()) };
    let is_eligible = socket.kind() == Kind::Stream && to.flags().contains(OpenFlags::O_NONBLOCK);
    match is_eligible.then(|| pal().stream_write(socket.stream(), &how, [].as_slice().into()))? {
        Err(Error::Unsupported | Error::Invalid | Error::BrokenPipe) => None,
        outcome => Some(outcome.map_err(Errno::from)),
    }
}

/// What the target doesn't take is left in the source, so a short write loses nothing.
fn copy_from_offset(task: &Task, from: &mut End, to: &mut End, len: usize, no_wait: bool) -> Result<usize> {
    if let Some(outcome) = send_by_host(from, &to.file, len) {
        to.file.note_write(outcome, || len);
        return outcome.inspect(|sent| from.advance(*sent));
    }
    let mut buffer = vec![0; len.min(CHUNK)];
    let is_pipe = Pipe::of(&to.file).is_some();
    let mut is_first = true;
    repeat(task, len, |left| {
        let no_wait = no_wait || !core::mem::take(&mut is_first);
        let room = if is_pipe { wait_for_room(task, &to.file, no_wait)? } else { CHUNK };
        let chunk = &mut buffer[..left.min(room).min(CHUNK)];
        let filled = from.file.read(task, from.position, &[chunk.into()])?;
        let moved = if filled == 0 { 0 } else { to.write(task, &chunk[..filled])? };
        from.advance(moved);
        Ok((moved, moved == chunk.len()))
    })
}

/// Takes from the source only what the target has room for.
fn copy_from_stream(task: &Task, from: &Arc<File>, to: &mut End, len: usize, no_wait: bool) -> Result<usize> {
    let mut buffer = vec![0; len.min(CHUNK)];
    let mut is_first = true;
    repeat(task, len, |left| {
        let is_later = !core::mem::take(&mut is_first);
        let waits_not = |file| is_later || no_wait && Pipe::of(file).is_some();
        // A socket is left to wait in its read, which may refuse at once.
        if is_later || Pipe::of(from).is_some() {
            wait_until_ready(task, from, Readiness::READ, patience(from, waits_not(from)))?;
        }
        let room = wait_for_room(task, &to.file, waits_not(&to.file))?;
        let chunk = &mut buffer[..left.min(room).min(CHUNK)];
        let filled = from.read(task, Position::Next, &[chunk.into()])?;
        to.deliver(task, &chunk[..filled])?;
        Ok((filled, filled == chunk.len()))
    })
}

/// Waits until the pipe has bytes or no writer, and gives up to `len` of them, which stay in it.
fn peek(task: &Task, file: &Arc<File>, len: usize, no_wait: bool) -> Result<Vec<u8>> {
    let pipe = Pipe::of(file).ok_or(Errno::EINVAL)?;
    loop {
        wait_until_ready(task, file, Readiness::READ, patience(file, no_wait))?;
        let mut bytes = vec![0; len.min(pipe.unread()?).max(1)];
        match pipe.peek(&mut bytes) {
            // Another reader was quicker.
            Err(Errno::EAGAIN) => {}
            found => return found.map(|found| bytes[..found].into()),
        }
    }
}

/// For a target that can't say how much room it has: bytes leave the pipe only once they are written.
fn drain_pipe(task: &Task, pipe: &Arc<File>, to: &mut End, len: usize, no_wait: bool) -> Result<usize> {
    let mut bytes = peek(task, pipe, len, no_wait)?;
    let moved = if bytes.is_empty() { 0 } else { to.write(task, &bytes)? };
    // Another reader may have taken them meanwhile, and then there is nothing to wait for.
    let left = moved.min(Pipe::of(pipe).ok_or(Errno::EINVAL)?.unread()?);
    task.uninterrupted(|| pipe.read(task, Position::Next, &[(&mut bytes[..left]).into()])).map(|_| moved)
}

/// tee: copies between two pipes, and leaves the first as it was.
pub fn duplicate(task: &Task, from: &Arc<File>, to: &mut End, len: usize, no_wait: bool) -> Result<usize> {
    wait_until_ready(task, from, Readiness::READ, patience(from, no_wait))?;
    let bytes = peek(task, from, len.min(wait_for_room(task, &to.file, no_wait)?), no_wait)?;
    to.write(task, &bytes)
}

/// vmsplice: writes as much as the pipe has room for, and waits only while it has none.
pub fn fill_pipe(task: &Task, pipe: &Arc<File>, buffers: &[Source<'_>], no_wait: bool) -> Result<usize> {
    ensure!(Pipe::of(pipe).is_some(), EBADF);
    let mut done = 0;
    repeat(task, buffers.total(), |_| {
        let part: Vec<_> = buffers.part(done, wait_for_room(task, pipe, no_wait || done > 0)?).collect();
        let moved = super::without_resuming(task, super::write(task, pipe, Position::Next, &part))?;
        done += moved;
        Ok((moved, true))
    })
}
