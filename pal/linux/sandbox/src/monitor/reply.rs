//! Answers, at once or from a helper process.

use crate::{channel, os};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{self, CWD, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, RawPid};
use serde::Serialize;
use std::collections::BTreeSet;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

/// What ends a helper whose client has stopped waiting.
const WITHDRAWN: i32 = libc::SIGIO;
/// The most calls that wait at a time. Each is a process of the host's, which a guest could else have without end.
const MAX_HELPERS: usize = 256;

/// A call about one file that may wait for long.
type Slow = Box<dyn FnOnce(&OwnedFd) -> Result<Reply>>;

pub enum Reply {
    Now {
        value: u64,
        payload: Vec<u8>,
        fds: Vec<OwnedFd>,
    },
    Later(OwnedFd, Slow),
    /// Another process answers. It is sent, on the socket, the bytes, the client and the descriptors.
    Referred(OwnedFd, Vec<u8>, Vec<OwnedFd>),
}

impl Reply {
    pub fn done((): ()) -> Self {
        Self::value(0)
    }

    pub fn value(value: u64) -> Self {
        Self::Now { value, payload: Vec::new(), fds: Vec::new() }
    }

    pub fn bytes(payload: Vec<u8>) -> Self {
        Self::Now { value: 0, payload, fds: Vec::new() }
    }

    pub fn encoded(answer: &impl Serialize) -> Result<Self> {
        postcard::to_allocvec(answer).map(Self::bytes).map_err(|_| Errno::IO)
    }

    pub fn referred(to: &OwnedFd, bytes: Vec<u8>, fds: &[OwnedFd]) -> Result<Self> {
        let copy = |fd| rustix::io::fcntl_dupfd_cloexec(fd, 0);
        Ok(Self::Referred(copy(to)?, bytes, fds.iter().map(copy).collect::<Result<_>>()?))
    }

    pub fn fd(fd: OwnedFd) -> Self {
        Self::Now { value: 0, payload: Vec::new(), fds: vec![fd] }
    }
}

/// The helpers that haven't been reaped.
#[derive(Default)]
pub struct Helpers(BTreeSet<RawPid>);

impl Helpers {
    /// Answers, and hangs up once the monitor holds none of the answer's descriptors.
    pub fn send(&mut self, client: OwnedFd, reply: Result<Reply>) {
        let sent = reply.and_then(|reply| match reply {
            Reply::Now { value, payload, fds } => {
                channel::send(&client, [&value.to_ne_bytes(), &payload], &fds).map(drop)
            }
            Reply::Referred(to, bytes, fds) => {
                channel::send(to, [&bytes], &[&client].into_iter().chain(&fds).collect::<Vec<_>>()).map(drop)
            }
            Reply::Later(..) if self.0.len() >= MAX_HELPERS => Err(Errno::NFILE),
            Reply::Later(file, call) => {
                // A helper can't get there by itself: only the monitor may search the monitor's working directory.
                let proc = locate(CWD, super::children::PROC)?;
                self.0.insert(os::fork(libc::SIGCHLD as u32, || help(&client, &proc, file, call))?.id.as_raw_pid());
                Ok(())
            }
        });
        if let Err(error) = sent {
            let _ = channel::send(&client, [&i64::from(-error.raw_os_error()).to_ne_bytes()], channel::NO_FDS);
        }
    }

    /// Says whether `child` was one.
    pub fn forget(&mut self, child: Pid) -> bool {
        self.0.remove(&child.as_raw_pid())
    }
}

/// Answers from a process other than the monitor.
pub fn send_reply(client: OwnedFd, reply: Result<Reply>) {
    Helpers::default().send(client, reply);
}

fn locate(base: impl AsFd, path: &str) -> Result<OwnedFd> {
    fs::openat(base, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}

fn help(client: &OwnedFd, proc: &OwnedFd, file: OwnedFd, call: Slow) {
    os::finish_with_only(&[client.as_raw_fd(), proc.as_raw_fd(), file.as_raw_fd()], || {
        let prepared = locate(proc, "self/fd").and_then(rustix::process::fchdir).and_then(|()| {
            os::restore_default_action(WITHDRAWN);
            os::set_signal_mask(!os::only(WITHDRAWN));
            os::signal_on_input(client.as_fd(), WITHDRAWN)
        });
        if !has_hung_up(client)
            && let Ok(client) = client.try_clone()
        {
            let reply = prepared.and_then(|()| call(&file));
            drop(file);
            send_reply(client, reply);
        }
    })
}

pub fn has_hung_up(socket: &OwnedFd) -> bool {
    let mut entry = [PollFd::new(socket, PollFlags::empty())];
    poll(&mut entry, Some(&Timespec::default())).is_ok() && entry[0].revents().contains(PollFlags::HUP)
}
