//! `exec`. The engine gets a stand-in for the further program too, and the program dies with it.

use super::create::{Attachment, kept};
use super::stand_in::{follow, hear, hold_signals};
use super::{Container, Context, Status, console, process};
use crate::commands::run::status;
use crate::control::visit::{Guest, Refusal};
use crate::control::{Request, answer};
use crate::error::{OWN_ERROR, Result};
use linux_sandbox::control::Connection;
use linux_sandbox::{Ending, container};
use oci_spec::runtime::Process;
use pal_abi::launch::Visitor;
use rustix::process::{Signal, pidfd_send_signal};
use std::os::fd::OwnedFd;

/// Gives the exit status.
pub fn exec(container: &Container, process: &Process, attachment: &Attachment) -> Result<u8> {
    container.require(&[Status::Running], "run a program in")?;
    process::check(process)?;
    let config = process::config(process, &process::policy(process, &container.record.rootfs)?)?;
    let (terminal, master) = console::open(process, attachment.console_socket.as_deref(), attachment.is_detached)?;
    let visitor =
        Visitor { arguments: config.arguments.clone(), config: Some(config), has_terminal: terminal.is_some() };
    let (line, far_end) = Connection::pair().to("make a socket")?;
    let child = container::spawn(0, &kept(&far_end, terminal.as_ref()), move || {
        let line = Connection::from(far_end);
        let ending = stand_in(container, &visitor, terminal, &line).map_err(|error| answer::<()>(&line, Err(error)));
        ending.map_or(OWN_ERROR, status)
    });
    let child = child.to("start a process")?;
    let signals = (!attachment.is_detached).then(hold_signals).transpose()?;
    hear(&line)?;
    attachment.announce(&child).inspect_err(|_| _ = pidfd_send_signal(&child.pidfd, Signal::KILL))?;
    signals.map_or(Ok(0), |signals| follow(&child, &signals, master))
}

fn stand_in(container: &Container, visitor: &Visitor, terminal: Option<OwnedFd>, line: &Connection) -> Result<Ending> {
    console::start_session(terminal.as_ref())?;
    let sandbox = container.sandbox()?;
    let guest =
        Guest::start(&sandbox, visitor)?.map_err(|Refusal(problem, path)| process::explain(&problem, &path).1)?;
    // If these fail the container has ended, and the program with it.
    let tie = |pid| drop(sandbox.ask::<()>(&Request::Tie(pid), &[]));
    tie(Some(guest.pid));
    answer(line, Ok(()));
    guest.follow().inspect(|_| tie(None))
}
