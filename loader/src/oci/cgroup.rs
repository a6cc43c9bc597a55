//! The cgroup that an engine names, in each hierarchy of the host's: version 1, version 2, or both.

use super::{Context, is_host_root};
use crate::error::{Result, fail};
use crate::text::{excerpt, show};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

const ROOT: &str = "/sys/fs/cgroup";
/// How long the kernel has to freeze or empty a cgroup, and systemd to make one.
const PATIENCE: Duration = Duration::from_secs(10);

/// A directory in each hierarchy. There is none if the bundle wants no cgroup.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cgroup(Vec<PathBuf>);

fn read(file: impl AsRef<Path>) -> String {
    std::fs::read_to_string(file).unwrap_or_default().trim().into()
}

/// It makes no file.
pub fn write(file: impl AsRef<Path>, value: &str) -> io::Result<()> {
    std::fs::File::options().write(true).open(file)?.write_all(value.as_bytes())
}

fn eventually(mut is_done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !is_done() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}

/// The root of each hierarchy that is mounted at its usual place, and the path there of a process's cgroup.
fn hierarchies(process: Pid) -> Vec<(PathBuf, PathBuf)> {
    let table = read(format!("/proc/{}/cgroup", process.as_raw_pid()));
    let parse = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let names = if controllers.is_empty() { ["", "unified"] } else { [controllers.trim_start_matches("name="); 2] };
        let root =
            names.map(|name| Path::new(ROOT).join(name)).into_iter().find(|it| it.join("cgroup.procs").exists())?;
        Some((root, path.into()))
    };
    table.lines().filter_map(parse).collect()
}

/// Makes the directories from `base` to `path`, each with its parent's controllers.
fn make(base: &Path, path: &Path) -> io::Result<()> {
    let mut directory = base.to_owned();
    for name in path {
        for controller in read(directory.join("cgroup.controllers")).split_whitespace() {
            // A limit that needs one that isn't delegated will say so.
            let _ = write(directory.join("cgroup.subtree_control"), &format!("+{controller}"));
        }
        let parent = directory.clone();
        directory.push(name);
        std::fs::create_dir_all(&directory)?;
        // Under version 1, a new set of CPUs is empty and takes no process.
        for file in ["cpuset.cpus", "cpuset.mems"].into_iter().filter(|_| directory.join("tasks").exists()) {
            if directory.join(file).exists() && read(directory.join(file)).is_empty() {
                write(directory.join(file), &read(parent.join(file)))?;
            }
        }
    }
    Ok(())
}

impl Cgroup {
    /// Moves `process` to `path`. A rootless engine may name one that it can't have, which matters only to a limit.
    pub fn enter(&mut self, path: &Path, process: Pid) -> Result<()> {
        let relative = path.strip_prefix("/").unwrap_or(path);
        if relative.file_name().is_none() || relative.components().any(|it| !matches!(it, Component::Normal(_))) {
            fail!("linux.cgroupsPath `{}` must name a cgroup, with no `..`", excerpt(&show(path)));
        }
        for (root, own) in hierarchies(process) {
            let base = match root.join("cgroup.controllers").exists() {
                _ if path.is_absolute() => root,
                // Under version 2, a cgroup with processes has no children with limits.
                true => root.join(own.parent().unwrap_or(&own)),
                false => root.join(own),
            };
            match self.join(&base, relative, process) {
                Err(error) if !is_host_root() && error.kind() != ErrorKind::ResourceBusy => {}
                joined => joined.to(format_args!("use the cgroup {}", show(base.join(relative))))?,
            }
        }
        Ok(())
    }

    fn join(&mut self, base: &Path, path: &Path, process: Pid) -> io::Result<()> {
        let directory = base.join(path);
        if !read(directory.join("cgroup.procs")).is_empty() {
            return Err(io::Error::new(ErrorKind::ResourceBusy, "other processes are in it"));
        }
        let joined =
            make(base, path).and_then(|()| write(directory.join("cgroup.procs"), &process.as_raw_pid().to_string()));
        joined.inspect_err(|_| _ = std::fs::remove_dir(&directory)).map(|()| self.0.push(directory))
    }

    /// Has systemd make the scope that `SLICE:PREFIX:NAME` means, which ends with its last process.
    pub fn enter_scope(&mut self, path: &Path, process: Pid) -> Result<()> {
        let text = path.to_string_lossy();
        let [slice, prefix, name] = text.split(':').collect::<Vec<_>>()[..] else {
            fail!("with --systemd-cgroup, linux.cgroupsPath must be SLICE:PREFIX:NAME, not `{}`", excerpt(&show(path)));
        };
        let (manager, usual) = if is_host_root() { ("--system", "system.slice") } else { ("--user", "user.slice") };
        let (unit, slice) = (format!("{prefix}-{name}.scope"), if slice.is_empty() { usual } else { slice });
        let call = Command::new("busctl")
            .args([manager, "--", "call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1"])
            .args(["org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))", &unit, "fail", "3"])
            .args([
                "Slice",
                "s",
                slice,
                "Delegate",
                "b",
                "true",
                "PIDs",
                "au",
                "1",
                &process.as_raw_pid().to_string(),
                "0",
            ])
            .output();
        let scopes = || hierarchies(process).into_iter().filter(|(_, own)| own.ends_with(&unit));
        let failure = match call {
            Ok(call) if !call.status.success() => Some(String::from_utf8_lossy(&call.stderr).trim().to_owned()),
            Ok(_) => (!eventually(|| scopes().next().is_some())).then(|| "it doesn't appear".into()),
            Err(error) => Some(format!("busctl: {}", crate::error::reason(&error))),
        };
        if let Some(why) = failure {
            fail!("--systemd-cgroup: can't make the scope {} ({why}); have the engine use cgroupfs", show(&unit));
        }
        // The scope's own files are systemd's to write, and it can lend its controllers only once it is empty.
        for scope in scopes().map(|(root, own)| root.join(own)).collect::<Vec<_>>() {
            let inner = Path::new("container");
            self.join(&scope, inner, process)
                .and_then(|()| make(&scope, inner))
                .to(format_args!("use {}", show(&scope)))?;
        }
        Ok(())
    }

    /// The file with this name, in whichever hierarchy has it.
    pub fn file(&self, name: &str) -> Option<PathBuf> {
        self.0.iter().map(|directory| directory.join(name)).find(|file| file.is_file())
    }

    pub fn value(&self, name: &str) -> Option<String> {
        self.file(name).map(read)
    }

    pub fn is_frozen(&self) -> bool {
        match self.value("cgroup.events").filter(|_| self.file("cgroup.freeze").is_some()) {
            Some(events) => events.lines().any(|line| line == "frozen 1"),
            None => self.value("freezer.state").is_some_and(|state| state == "FROZEN"),
        }
    }

    pub fn set_frozen(&self, frozen: bool) -> Result<()> {
        let ways = [("cgroup.freeze", ["0", "1"]), ("freezer.state", ["THAWED", "FROZEN"])];
        let Some((file, words)) = ways.into_iter().find_map(|(name, words)| Some((self.file(name)?, words))) else {
            fail!("pausing takes a cgroup with a freezer, and the container has none; give it a linux.cgroupsPath");
        };
        write(&file, words[usize::from(frozen)]).to(format_args!("write {}", show(&file)))?;
        if !eventually(|| self.is_frozen() == frozen) {
            let _ = write(&file, words[0]);
            fail!("the container doesn't pause; a process may be waiting for a disk");
        }
        Ok(())
    }

    /// The kernel lets one go a moment after its last process.
    pub fn remove(&self) -> Result<()> {
        let is_gone = |directory| !std::fs::remove_dir(directory).is_err_and(|it| it.kind() == ErrorKind::ResourceBusy);
        match self.0.iter().find(|directory| !eventually(|| is_gone(*directory))) {
            Some(directory) => fail!("can't remove the cgroup {}, which is still in use", show(directory)),
            None => Ok(()),
        }
    }
}
