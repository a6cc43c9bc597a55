//! Processes that stand for a program: they pass signals on to it, and end as it does.

use super::Context;
use super::console::Relay;
use crate::error::{Error, Result};
use linux_sandbox::container::Child;
use linux_sandbox::control::{Connection, Signals};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Signal, WaitOptions, pidfd_send_signal, waitpid};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

/// Whether the process behind a pidfd ends in that time.
pub fn ends_within(process: &OwnedFd, patience: Option<Duration>) -> io::Result<bool> {
    let patience = patience.and_then(|time| Timespec::try_from(time).ok());
    Ok(retry_on_intr(|| poll(&mut [PollFd::new(process, PollFlags::IN)], patience.as_ref()))? > 0)
}

/// Waits for a child to say how a step went.
pub fn hear(line: &Connection) -> Result<()> {
    match line.receive::<std::result::Result<(), String>>() {
        Ok((answer, _)) => answer.map_err(Error),
        Err(_) => Err(Error("the container ended unexpectedly; its limits may be too low for Graphene".into())),
    }
}

/// From now on, signals wait for [`follow`].
pub fn hold_signals() -> Result<Signals> {
    Signals::hold(&Vec::from_iter(1..32)).to("take signals")
}

/// Stands for `child`, and gives its status as a shell would. `master` is that of its terminal, if no engine has it.
pub fn follow(child: &Child, signals: &Signals, master: Option<File>) -> Result<u8> {
    let relay = master.map(Relay::start).transpose().to("relay the terminal")?;
    loop {
        let mut watched = [PollFd::new(&child.pidfd, PollFlags::IN), PollFd::new(signals, PollFlags::IN)];
        retry_on_intr(|| poll(&mut watched, None)).to("wait for the container")?;
        if !watched[0].revents().is_empty() {
            break;
        }
        match (signals.take().and_then(|number| Signal::from_named_raw(number.into())), &relay) {
            (Some(Signal::WINCH), Some(relay)) => relay.resize(),
            (None | Some(Signal::CHILD), _) => {}
            (Some(signal), _) => _ = pidfd_send_signal(&child.pidfd, signal),
        }
    }
    let ended = waitpid(Some(child.id), WaitOptions::empty()).to("wait for the container")?;
    let status = ended.and_then(|(_, status)| status.exit_status().or(status.terminating_signal().map(|it| it + 128)));
    Ok(status.unwrap_or_default() as u8)
}
