//! A container's record, and what can be done to one that has been created.

use super::cgroup::Cgroup;
use super::{Context, SPECIFICATION, hooks, log, resources, stand_in};
use crate::control::{Name, Request, Sandbox};
use crate::error::{Result, fail};
use crate::text::show;
use linux_sandbox::control::{Connection, Listener};
use oci_spec::runtime::{LinuxResources, Spec};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub const RECORD: &str = "state.json";
const SOCKET: &str = "control";
/// How long a container that has been killed has to end.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Creating,
    Created,
    Running,
    Paused,
    Stopped,
}

impl Status {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// A process, told from a later one with its ID by the time of its birth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub pid: i32,
    born: u64,
}

impl Identity {
    /// `None` once it has ended.
    pub fn of(pid: i32) -> Option<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let mut fields = status.rsplit_once(')')?.1.split_whitespace();
        fields.next().filter(|state| !["Z", "X"].contains(state))?;
        Some(Self { pid, born: fields.nth(18)?.parse().ok()? })
    }

    fn open(self) -> Option<OwnedFd> {
        let process = pidfd_open(Pid::from_raw(self.pid.max(0))?, PidfdFlags::empty()).ok()?;
        (Self::of(self.pid) == Some(self)).then_some(process)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub(super) version: u32,
    /// The last that it was given: pauses and its end show elsewhere.
    pub status: Status,
    /// The stand-in, or the command that is about to start it.
    pub process: Option<Identity>,
    pub created: String,
    pub bundle: PathBuf,
    pub rootfs: PathBuf,
    pub cgroup: Cgroup,
    /// The bundle's may change or go.
    pub config: Spec,
}

#[derive(Clone)]
pub struct Container {
    pub id: String,
    pub directory: PathBuf,
    pub record: Record,
}

impl Container {
    pub(super) fn save(&self) -> Result<()> {
        let save = || -> io::Result<()> {
            let draft = tempfile::NamedTempFile::new_in(&self.directory)?;
            fs::write(&draft, serde_json::to_vec(&self.record)?)?;
            Ok(draft.persist(self.directory.join(RECORD)).map(drop)?)
        };
        save().to(format_args!("save the state of {}", self.id))
    }

    pub fn status(&self) -> Status {
        match self.record.process.filter(|process| Identity::of(process.pid) == Some(*process)) {
            None => Status::Stopped,
            Some(_) if self.record.cgroup.is_frozen() => Status::Paused,
            Some(_) => self.record.status,
        }
    }

    /// What `state` prints, and hooks read.
    pub fn state(&self) -> serde_json::Value {
        let (Record { process, created, bundle, rootfs, config, .. }, status) = (&self.record, self.status());
        serde_json::json!({
            "ociVersion": SPECIFICATION,
            "id": self.id,
            "status": status,
            "pid": process.filter(|_| status != Status::Stopped).map_or(0, |process| process.pid),
            "bundle": bundle,
            "rootfs": rootfs,
            "created": created,
            "annotations": config.annotations().clone().unwrap_or_default(),
        })
    }

    pub(super) fn run_hooks(&self, kind: hooks::Kind) -> Result<()> {
        hooks::run(&self.record.config, kind, &self.state().to_string())
    }

    pub(super) fn require(&self, allowed: &[Status], action: &str) -> Result<Status> {
        match self.status() {
            status if allowed.contains(&status) => Ok(status),
            // Engines look for the last words.
            Status::Stopped => fail!("can't {action} {}, which has stopped: container not running", self.id),
            status => fail!("can't {action} {}, which is {}", self.id, status.name()),
        }
    }

    /// A socket's address is short, and the directory's path may not be.
    fn with_socket<T>(&self, action: impl FnOnce(&Path) -> T) -> io::Result<T> {
        let directory = File::open(&self.directory)?;
        Ok(action(format!("/proc/self/fd/{}/{SOCKET}", directory.as_raw_fd()).as_ref()))
    }

    pub(super) fn listen(&self) -> Result<Listener> {
        self.with_socket(Listener::at).and_then(|listener| listener).to("make the control socket")
    }

    pub(super) fn sandbox(&self) -> Result<Sandbox> {
        match self.with_socket(Connection::at) {
            Ok(Some(connection)) => Ok(Sandbox::new(Name::of_container(&self.id), connection)),
            _ => fail!("{} has ended, or is another user's: container not running", self.id),
        }
    }

    pub fn start(&self) -> Result<()> {
        self.require(&[Status::Created], "start")?;
        let line = &self.sandbox()?.connection;
        line.send(&Request::Start, &[]).to("reach the container")?;
        stand_in::hear(line)?;
        let started = Self { record: Record { status: Status::Running, ..self.record.clone() }, ..self.clone() };
        started.run_hooks(hooks::POSTSTART).unwrap_or_else(|error| log::warning(&error.0));
        Ok(())
    }

    pub fn kill(&self, signal: u8, is_for_all: bool) -> Result<()> {
        let is_fatal = i32::from(signal) == libc::SIGKILL;
        if is_for_all && self.status() == Status::Stopped {
            return Ok(());
        }
        // The stand-in passes these on.
        let relayed = Signal::from_named_raw(signal.into()).filter(|it| ![Signal::STOP, Signal::CHILD].contains(it));
        let relay = || relayed.map(|signal| self.signal_stand_in(signal).map(drop));
        match self.require(&[Status::Created, Status::Running, Status::Paused], "signal")? {
            _ if is_fatal => self.end(),
            Status::Running if is_for_all => self.sandbox()?.ask(&Request::SignalAll(signal), &[]),
            // At the cgroup's limit on tasks, the launcher has no thread for a request.
            Status::Running => {
                self.sandbox()?.ask(&Request::Signal(signal), &[]).or_else(|error| relay().ok_or(error)?)
            }
            _ => relay().unwrap_or_else(|| fail!("only a running container takes signal {signal}")),
        }
    }

    fn signal_stand_in(&self, signal: Signal) -> Result<Option<OwnedFd>> {
        let process = self.record.process.and_then(Identity::open);
        match process.as_ref().map(|process| pidfd_send_signal(process, signal)) {
            None | Some(Err(rustix::io::Errno::SRCH)) => Ok(None),
            Some(sent) => sent.to(format_args!("signal {}", self.id)).map(|()| process),
        }
    }

    /// Gives the stand-in time to end by itself.
    pub(super) fn await_end(&self) -> Result<()> {
        let Some(process) = self.record.process.and_then(Identity::open) else { return Ok(()) };
        stand_in::ends_within(&process, Some(PATIENCE)).map(drop).to("wait for the container")
    }

    /// The stand-in is the first of a PID namespace, so it ends last.
    fn end(&self) -> Result<()> {
        let Some(process) = self.signal_stand_in(Signal::KILL)? else { return Ok(()) };
        if self.record.cgroup.is_frozen() {
            self.record.cgroup.set_frozen(false)?;
        }
        if !stand_in::ends_within(&process, Some(PATIENCE)).to("wait for the container")? {
            fail!("{} doesn't end; a process may be waiting for a disk", self.id);
        }
        Ok(())
    }

    pub fn delete(self, is_forced: bool) -> Result<()> {
        if let status @ (Status::Creating | Status::Running | Status::Paused) = self.status()
            && !is_forced
        {
            fail!("can't delete {}, which is {}; kill it first, or use --force", self.id, status.name());
        }
        self.end()?;
        self.record.cgroup.remove()?;
        match fs::remove_dir_all(&self.directory) {
            // Whoever was first runs the hooks.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            removed => removed.to(format_args!("remove {}", show(&self.directory)))?,
        }
        self.run_hooks(hooks::POSTSTOP).unwrap_or_else(|error| log::warning(&error.0));
        Ok(())
    }

    pub fn set_paused(&self, is_paused: bool) -> Result<()> {
        match is_paused {
            true => self.require(&[Status::Created, Status::Running], "pause"),
            false => self.require(&[Status::Paused], "resume"),
        }?;
        self.record.cgroup.set_frozen(is_paused)
    }

    pub fn update(&self, resources: &LinuxResources) -> Result<()> {
        self.require(&[Status::Created, Status::Running, Status::Paused], "update")?;
        resources::check(resources).and_then(|()| resources::apply(resources, &self.record.cgroup))
    }

    /// The IDs of the host's processes that make it up.
    pub fn processes(&self) -> Vec<i32> {
        let first = self.record.process.filter(|_| self.status() != Status::Stopped);
        let (mut all, mut done) = (Vec::from_iter(first.map(|process| process.pid)), 0);
        while let Some(pid) = all.get(done).copied() {
            let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
            all.extend(children.split_whitespace().filter_map(|child| child.parse::<i32>().ok()));
            done += 1;
        }
        all
    }
}
