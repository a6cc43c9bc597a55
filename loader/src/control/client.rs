//! A command's side of the control socket.

use super::{Name, Request};
use crate::error::{Error, Result, reason};
use crate::text::nearest;
use linux_sandbox::control::{self, Connection};
use serde::de::DeserializeOwned;
use std::cell::Cell;
use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// How long a launcher may take over a request that needs nothing of the guest.
const PATIENCE: Duration = Duration::from_secs(20);

/// A running sandbox of this user's, ready for requests.
pub struct Sandbox {
    pub name: Name,
    pub connection: Connection,
    /// Its launcher had stopped with its program, and was woken to answer.
    was_stopped: Cell<bool>,
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if self.was_stopped.get() {
            self.connection.stop_peer();
        }
    }
}

impl Sandbox {
    /// All of them, by name.
    pub fn all() -> Result<Vec<Self>> {
        let names =
            control::names().map_err(|error| Error(format!("can't read /proc/net/unix: {}", reason(&error))))?;
        Ok(names.iter().filter_map(|name| Self::reach(&Name::new(name.as_ref()).ok()?)).collect())
    }

    fn reach(name: &Name) -> Option<Self> {
        Some(Self::new(name.clone(), Connection::to(&name.0)?))
    }

    pub fn new(name: Name, connection: Connection) -> Self {
        Self { name, connection, was_stopped: Cell::new(false) }
    }

    pub fn find(name: &Name) -> Result<Self> {
        Self::reach(name).ok_or_else(|| {
            let all = Self::all().unwrap_or_default();
            let names: Vec<_> = all.iter().map(|sandbox| sandbox.name.0.as_str()).collect();
            Error(match nearest(&name.0, &names) {
                Some(other) => format!("no sandbox of yours is named {name}; did you mean {other}?"),
                None => format!("no sandbox of yours is named {name}; `graphene ps` lists those started with --name"),
            })
        })
    }

    /// Makes a request, and gives its answer.
    pub fn ask<T: DeserializeOwned>(&self, request: &Request, fds: &[BorrowedFd<'_>]) -> Result<T> {
        self.send(request, fds)?;
        let (answer, _) =
            self.connection.receive::<std::result::Result<T, String>>().map_err(|error| self.lost(error))?;
        answer.map_err(|why| Error(why).at(&self.name))
    }

    fn send(&self, request: &Request, fds: &[BorrowedFd<'_>]) -> Result<()> {
        let sent = self.connection.set_patience(Some(PATIENCE)).and_then(|()| self.connection.send(request, fds));
        sent.map_err(|error| self.lost(error))?;
        let was_stopped = self.connection.keep_peer_awake(PATIENCE) || self.was_stopped.get();
        let goes_on = matches!(*request, Request::Signal(number) if i32::from(number) == libc::SIGCONT);
        self.was_stopped.set(was_stopped && !goes_on);
        Ok(())
    }

    /// Ends it, and waits until nothing is left of it.
    pub fn kill(&self) -> Result<()> {
        self.end(&Request::Kill)
    }

    /// Makes a request that ends it.
    pub fn end(&self, request: &Request) -> Result<()> {
        self.send(request, &[])?;
        match self.connection.receive::<()>() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(self.lost(error)),
            _ => Ok(()),
        }
    }

    fn lost(&self, error: io::Error) -> Error {
        use io::ErrorKind::*;
        Error(match error.kind() {
            WouldBlock => format!("{} doesn't answer; its launcher is process {}", self.name, self.connection.peer()),
            UnexpectedEof | BrokenPipe | ConnectionReset => format!("{} has ended", self.name),
            _ => format!("can't talk to {}: {}", self.name, reason(&error)),
        })
    }
}
