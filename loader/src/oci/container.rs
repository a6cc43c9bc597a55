//! The containers under a `--root`, and what can be done to one that has been created.

use super::cgroup::Cgroup;
use super::{Bundle, Context, SPECIFICATION, hooks, is_host_root, log, read_json, resources, stand_in};
use crate::checkpoint::{self, Destination};
use crate::control::{Name, Request, Sandbox};
use crate::error::{Result, fail};
use crate::text::{excerpt, show};
use linux_sandbox::control::{Connection, Listener};
use oci_spec::runtime::{LinuxResources, Spec};
use rustix::process::{Pid, PidfdFlags, Signal, getpid, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const VERSION: u32 = 1;
pub const RECORD: &str = "state.json";
const SOCKET: &str = "control";
/// The checkpoint's name in an `--image-path`.
pub const IMAGE: &str = "graphene.ckpt";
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
    version: u32,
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

/// A `--root`, with a directory for each container.
pub struct Store(PathBuf);

impl Store {
    pub fn new(root: Option<PathBuf>) -> Result<Self> {
        // A rootless engine is root in a namespace of its own.
        let is_root = is_host_root() || std::env::var_os("USER").is_some_and(|user| user == "root");
        let runtime = std::env::var_os("XDG_RUNTIME_DIR").filter(|path| !is_root && !path.is_empty());
        let root = match root.or(runtime.map(|path| Path::new(&path).join("graphene-oci"))) {
            Some(root) => root,
            None if rustix::process::geteuid().is_root() => "/run/graphene-oci".into(),
            None => fail!("there is no place for the state of containers; give --root, or set XDG_RUNTIME_DIR"),
        };
        std::path::absolute(root).to("find --root").map(Self)
    }

    fn directory(&self, id: &str) -> Result<PathBuf> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._+-".contains(c);
        if !(1..=255).contains(&id.len()) || !id.chars().all(is_plain) || [".", ".."].contains(&id) {
            fail!(
                "`{}` can't be a container's ID; use up to 255 letters, digits, `.`, `_`, `+` and `-`",
                excerpt(&show(id))
            );
        }
        Ok(self.0.join(id))
    }

    /// Claims an ID. The directory appears with its record, or not at all.
    pub fn add(&self, id: &str, bundle: &Bundle) -> Result<Container> {
        let (directory, step) = (self.directory(id)?, format!("keep state in {}", show(&self.0)));
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0).to(&step)?;
        let mut drafts = tempfile::Builder::new();
        let draft = drafts
            .prefix("~")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir_in(&self.0)
            .to(&step)?;
        let record = Record {
            version: VERSION,
            status: Status::Creating,
            process: Identity::of(getpid().as_raw_pid()),
            created: humantime::format_rfc3339_nanos(SystemTime::now()).to_string(),
            bundle: bundle.path.clone(),
            rootfs: bundle.rootfs.clone(),
            cgroup: Cgroup::default(),
            config: bundle.spec.clone(),
        };
        let container = Container { id: id.into(), directory: draft.path().into(), record };
        container.save()?;
        match fs::rename(draft.path(), &directory) {
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {
                fail!("a container with the ID {id} already exists; delete it, or choose another")
            }
            renamed => renamed.to(&step).map(|()| Container { directory, ..container }),
        }
    }

    pub fn find(&self, id: &str) -> Result<Option<Container>> {
        let directory = self.directory(id)?;
        let record: serde_json::Value = match read_json(&directory.join(RECORD)) {
            Err(_) if matches!(directory.join(RECORD).try_exists(), Ok(false)) => return Ok(None),
            record => record?,
        };
        if record["version"] != VERSION {
            fail!("container {id} was made by another version of Graphene; use that one, or another --root");
        }
        let record = serde_json::from_value(record).to(format_args!("read the state of {id}"))?;
        Ok(Some(Container { id: id.into(), directory, record }))
    }

    pub fn get(&self, id: &str) -> Result<Container> {
        // Engines look for these words.
        self.find(id)?.map_or_else(|| fail!("container {id} does not exist under {}", show(&self.0)), Ok)
    }

    pub fn all(&self) -> Result<Vec<Container>> {
        let entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.to(format_args!("list {}", show(&self.0)))?,
        };
        let mut all: Vec<_> = entries.filter_map(|entry| self.find(entry.ok()?.file_name().to_str()?).ok()?).collect();
        all.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(all)
    }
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

    /// Unless it is left running, it is deleted, so that its ID is free for the restore.
    pub fn checkpoint(self, image: &Path, leaves_running: bool) -> Result<()> {
        let was_paused = self.require(&[Status::Running, Status::Paused], "checkpoint")? == Status::Paused;
        DirBuilder::new().recursive(true).mode(0o700).create(image).to(format_args!("make {}", show(image)))?;
        let (sandbox, destination) = (self.sandbox()?, Destination::open(&image.join(IMAGE))?);
        // Podman restores only from a directory that has this file of CRIU's.
        File::options()
            .append(true)
            .create(true)
            .open(image.join("inventory.img"))
            .to(format_args!("write in {}", show(image)))?;
        // The container writes its own checkpoint.
        let set_frozen = |is_frozen| if was_paused { self.record.cgroup.set_frozen(is_frozen) } else { Ok(()) };
        set_frozen(false)?;
        match checkpoint::take(sandbox, destination, None, false) {
            Ok(taken) if !leaves_running => taken.retire()?,
            taken => return set_frozen(true).and(taken.map(drop)),
        }
        // The stand-in is about to report a success.
        let process = self.record.process.and_then(Identity::open);
        process
            .map(|process| stand_in::ends_within(&process, Some(PATIENCE)))
            .transpose()
            .to("wait for the container")?;
        self.delete(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_version_1_is_read() {
        let root = tempfile::tempdir().unwrap();
        let record = r#"{"version": 1, "status": "running", "process": {"pid": 1, "born": 18446744073709551615},
            "created": "2026-01-01T00:00:00Z", "bundle": "/b", "rootfs": "/b/r", "cgroup": [], "config": {"ociVersion": "1.0.2"}}"#;
        fs::create_dir(root.path().join("old")).unwrap();
        fs::write(root.path().join("old").join(RECORD), record).unwrap();
        let state = Store(root.path().into()).get("old").unwrap().state();
        assert_eq!((&state["status"], &state["bundle"]), (&"stopped".into(), &"/b".into()));
    }
}
