//! The warden: admits each new process and thread, and ends the sandbox when it passes a limit.
//!
//! It is the launcher's child, but in a session of its own: a guest can have the launcher stopped, and keep the monitor
//! busy. It reads nothing that a guest wrote.

use super::Limits;
use super::census::Task;
use super::meter::{Meter, Note};
use super::seccomp;
use super::watch::Watch;
use crate::error::Context;
use crate::{Error, audit, channel, layers, os};
use pal_abi::launch::Limit;
use rustix::io::Errno;
use rustix::net::{Shutdown, shutdown};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

/// What the warden has to say at the end.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Verdict {
    /// The limit for which it ended the sandbox.
    pub passed: Option<Limit>,
    /// Those at which something was refused.
    pub reached: BTreeSet<Limit>,
}

/// From the warden to the launcher: first with the cgroup's door, if any, and then at the end.
type Word = Result<Verdict, String>;

/// The launcher's side.
pub struct Warden {
    process: os::Child,
    /// The warden ends when this does.
    line: OwnedFd,
    pub meter: Meter,
}

fn say(line: &OwnedFd, word: &Word, door: Option<&OwnedFd>) {
    let _ = postcard::to_allocvec(word).map(|bytes| channel::send(line, [&bytes], door.as_slice()));
}

fn hear(line: &OwnedFd) -> Result<(Verdict, Option<OwnedFd>), Error> {
    let mut buffer = [0; 1024];
    let message = channel::receive(line, &mut buffer, true).ok();
    let word =
        message.and_then(|mut message| Some((postcard::from_bytes::<Word>(message.bytes).ok()?, message.fds.pop())));
    let (word, door) =
        word.ok_or_else(|| Error("the process that holds the limits was killed, and the sandbox with it".into()))?;
    Ok((word.map_err(Error)?, door))
}

impl Warden {
    /// `None` if no limit needs one. The caller must have one thread, and block every signal.
    pub fn start(limits: Limits, may_use_cgroup: bool) -> Result<Option<Self>, Error> {
        if !limits.needs_warden() {
            return Ok(None);
        }
        let [line, wardens_line] = channel::pair().to("make a socket")?;
        let [notes, wardens_notes] = channel::pair().to("make a socket")?;
        let launcher = std::process::id();
        let body = || {
            let own = [wardens_line.as_raw_fd(), wardens_notes.as_raw_fd()];
            os::finish_with_only(&Vec::from_iter(audit::descriptors().chain(own)), || {
                let outcome = Watch::prepare(limits, launcher, may_use_cgroup).and_then(|(watch, door)| {
                    say(&wardens_line, &Ok(Verdict::default()), door.as_ref());
                    watch.run(&wardens_line, &wardens_notes)
                });
                say(&wardens_line, &outcome.map_err(|error| error.0), None);
            })
        };
        let process = os::fork(0, body).to("start the process that holds the limits")?;
        drop((wardens_line, wardens_notes));
        let mut warden = Self { process, line, meter: Meter { limits, warden: notes, cgroup: None } };
        warden.meter.cgroup = hear(&warden.line)?.1;
        if Task::find(warden.process.id.as_raw_pid() as u32).is_none() {
            return Err(Error("limits can't be held where /proc hides processes; mount it without `hidepid`".into()));
        }
        if limits.threads_in_force().is_some() {
            let listener = seccomp::hold_clones().map_err(|error| match error {
                Errno::BUSY => Error(
                    "processes and threads can't be limited, since a supervisor of this process has seccomp's one \
                    listener; remove those limits, and set the container's own"
                        .into(),
                ),
                error => Err::<(), _>(error).to("limit processes").unwrap_err(),
            })?;
            warden.meter.note(Note::Listener, listener.as_fd()).to("limit processes")?;
        }
        Ok(Some(warden))
    }

    /// For when the sandbox is gone.
    pub fn finish(self) -> Result<Verdict, Error> {
        let _ = shutdown(&self.line, Shutdown::Write);
        hear(&self.line).map(|(verdict, _)| verdict)
    }
}

impl Drop for Warden {
    fn drop(&mut self) {
        let _ = shutdown(&self.line, Shutdown::Write);
        layers::wait_for(&self.process);
    }
}
