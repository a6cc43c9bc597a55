//! The terminal of a process that wants one: a pty of the host's, whose master goes to the engine.

use super::Context;
use crate::control::visit::own;
use crate::error::{Result, fail};
use crate::text::show;
use oci_spec::runtime::Process;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::pty::{self, OpenptFlags};
use rustix::stdio::{self, stdin, stdout};
use rustix::termios::{OptionalActions, Termios, Winsize, isatty, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};
use std::fs::File;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread::{self, JoinHandle};

/// Gives the slave, if there is a terminal, and the master too if no engine takes it.
pub fn open(process: &Process, socket: Option<&Path>, is_detached: bool) -> Result<(Option<OwnedFd>, Option<File>)> {
    match (process.terminal() == Some(true), socket) {
        (false, None) => return Ok((None, None)),
        (false, Some(_)) => fail!("--console-socket is for a process with a terminal; set process.terminal"),
        (true, None) if is_detached => fail!("a detached process with a terminal needs --console-socket"),
        (true, None) if !isatty(stdin()) => {
            fail!(
                "the process wants a terminal, and standard input isn't one; turn off process.terminal or --tty, or give --console-socket"
            )
        }
        (true, _) => {}
    }
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags).to("make a terminal")?;
    let slave = pty::unlockpt(&master).and_then(|()| pty::ioctl_tiocgptpeer(&master, flags)).to("make a terminal")?;
    let size = match process.console_size() {
        Some(size) => {
            Some(Winsize { ws_row: size.height() as u16, ws_col: size.width() as u16, ws_xpixel: 0, ws_ypixel: 0 })
        }
        None => tcgetwinsize(stdin()).ok(),
    };
    size.map_or(Ok(()), |size| tcsetwinsize(&master, size)).to("size the terminal")?;
    let Some(socket) = socket else { return Ok((Some(slave), Some(master.into()))) };
    send(&master, socket).to(format_args!("send the terminal to {}", show(socket))).map(|()| (Some(slave), None))
}

fn send(master: &OwnedFd, socket: &Path) -> io::Result<()> {
    let (fds, mut space) = ([master.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    let name = pty::ptsname(master, Vec::new())?;
    sendmsg(UnixStream::connect(socket)?, &[IoSlice::new(name.as_bytes())], &mut control, SendFlags::empty())?;
    Ok(())
}

/// Puts `stream` in the place of all three standard streams.
pub fn redirect(stream: impl AsFd) -> Result<()> {
    let replace = || stdio::dup2_stdin(&stream).and(stdio::dup2_stdout(&stream)).and(stdio::dup2_stderr(&stream));
    replace().to("replace the standard streams")
}

/// Starts a session, which `slave` controls if there is one.
pub fn start_session(slave: Option<&OwnedFd>) -> Result<()> {
    rustix::process::setsid().to("start a session")?;
    let Some(slave) = slave else { return Ok(()) };
    rustix::process::ioctl_tiocsctty(slave).to("take the terminal")?;
    redirect(slave)
}

/// Joins a master to this process's own streams, until the slave is closed and this is dropped.
pub struct Relay {
    master: File,
    output: Option<JoinHandle<io::Result<u64>>>,
    callers_settings: Option<Termios>,
}

impl Relay {
    pub fn start(master: File) -> io::Result<Self> {
        let (mut keys, mut screen) = ((own(stdin())?, master.try_clone()?), (master.try_clone()?, own(stdout())?));
        let callers_settings = tcgetattr(stdin()).ok();
        if let Some(mut settings) = callers_settings.clone() {
            settings.make_raw();
            tcsetattr(stdin(), OptionalActions::Now, &settings)?;
        }
        let mut relay = Self { master, output: None, callers_settings };
        thread::Builder::new().spawn(move || io::copy(&mut keys.0, &mut keys.1))?;
        relay.output = Some(thread::Builder::new().spawn(move || io::copy(&mut screen.0, &mut screen.1))?);
        Ok(relay)
    }

    pub fn resize(&self) {
        let _ = tcgetwinsize(stdin()).and_then(|size| tcsetwinsize(&self.master, size));
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.output.take().map(JoinHandle::join);
        let _ = self.callers_settings.as_ref().map(|settings| tcsetattr(stdin(), OptionalActions::Drain, settings));
    }
}
