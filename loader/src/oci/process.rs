//! The `process` of a bundle, or of an `exec`.

use super::bundle::NO_SELINUX;
use super::{LEAVE_OUT, is_given, log, refuse_any};
use crate::caller::Caller;
use crate::control::visit;
use crate::error::{Error, Result, fail};
use crate::policy::Policy;
use crate::text::{excerpt, show};
use oci_spec::runtime::{Capabilities, LinuxCapabilities, PosixRlimitType, Process};
use pal_abi::container::Container;
use pal_abi::launch::{Config, StartProblem};
use rustix::fs::{self, Mode, OFlags, ResolveFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

/// Linux's, from number 0.
pub const CAPABILITIES: &str = "CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP \
    LINUX_IMMUTABLE NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO SYS_CHROOT \
    SYS_PTRACE SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE \
    AUDIT_CONTROL SETFCAP MAC_OVERRIDE MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE";
const MAX_PASSWD: u64 = 16 << 20;

pub fn check(process: &Process) -> Result<()> {
    let has_profile = process.apparmor_profile().as_ref().is_some_and(|name| !["", "unconfined"].contains(&&**name));
    refuse_any([
        ("process.apparmorProfile", has_profile, "turn it off, as with `--security-opt apparmor=unconfined`"),
        ("process.selinuxLabel", is_given(process.selinux_label()), NO_SELINUX),
        ("process.scheduler", process.scheduler().is_some(), LEAVE_OUT),
        ("process.ioPriority", process.io_priority().is_some(), LEAVE_OUT),
        ("process.execCPUAffinity", is_given(process.exec_cpu_affinity()), "use linux.resources.cpu.cpus"),
    ])?;
    let strings = || process.args().iter().chain(process.env()).flatten();
    if !is_given(process.args()) {
        fail!("process.args is empty; name a program");
    } else if !process.cwd().is_absolute() {
        fail!("process.cwd `{}` is relative; start it with /", show(process.cwd()));
    } else if let Some(text) = strings().find(|text| text.contains('\0')) {
        fail!("`{}` has a NUL in it, which no argument or variable can", excerpt(&show(text)));
    } else if let Some(limit) = process.rlimits().iter().flatten().find(|limit| limit.soft() > limit.hard()) {
        fail!("process.rlimits: the soft {} is above the hard one", limit.typ());
    } else if [process.user().uid(), process.user().gid()].contains(&u32::MAX) {
        fail!("process.user: {} isn't an ID", u32::MAX);
    }
    // The specification asks for a warning here, and no error.
    let ambient = set(process, LinuxCapabilities::ambient) & set(process, LinuxCapabilities::inheritable);
    if process.user().uid() != 0 && ambient != 0 {
        log::warning("process.capabilities.ambient isn't granted: only root has capabilities in a container");
    }
    Ok(())
}

fn set(process: &Process, which: fn(&LinuxCapabilities) -> &Option<Capabilities>) -> u64 {
    let names = process.capabilities().iter().flat_map(which).flatten().map(ToString::to_string);
    names.filter_map(|name| CAPABILITIES.split(' ').position(|known| known == name)).map(|number| 1 << number).sum()
}

/// Those that root has after `execve`.
pub fn capabilities(process: &Process) -> u64 {
    let can_gain = process.no_new_privileges() != Some(true) || process.user().uid() != 0;
    set(process, LinuxCapabilities::bounding) & if can_gain { !0 } else { set(process, LinuxCapabilities::permitted) }
}

/// A policy with no files and no network yet.
pub fn policy(process: &Process, rootfs: &Path) -> Result<Policy> {
    let (user, arguments) = (process.user(), process.args().iter().flatten());
    let mut environment = BTreeMap::new();
    for variable in process.env().iter().flatten() {
        let Some((name, value)) = variable.split_once('=').filter(|(name, _)| !name.is_empty()) else {
            fail!("process.env: `{}` isn't NAME=VALUE", excerpt(&show(variable)));
        };
        environment.insert(name.into(), value.into());
    }
    let look_up = || home_of(user.uid(), rootfs).ok().flatten().unwrap_or_else(|| "/".into()).into();
    environment.entry("HOME".into()).or_insert_with(look_up);
    let policy = Policy {
        program: arguments.clone().next().map(PathBuf::from),
        arguments: arguments.map(Into::into).collect(),
        environment,
        directory: process.cwd().clone(),
        directory_is_chosen: true,
        home: "/".into(),
        uid: user.uid(),
        gid: user.gid(),
        groups: user.additional_gids().clone().unwrap_or_default(),
        hostname: Vec::new(),
        tree: Default::default(),
        network: Default::default(),
        limits: Default::default(),
    };
    policy.check_sizes().map(|()| policy)
}

/// The image's `/etc/passwd` may be anything, so it is opened only once it is known to be a regular file of the image's.
fn home_of(uid: u32, rootfs: &Path) -> io::Result<Option<String>> {
    let (flags, rules) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS);
    let found = File::from(fs::openat2(File::open(rootfs)?, "etc/passwd", flags, Mode::empty(), rules)?);
    if !found.metadata()?.is_file() {
        return Ok(None);
    }
    let lines = BufReader::new(File::open(format!("/proc/self/fd/{}", found.as_raw_fd()))?.take(MAX_PASSWD)).lines();
    Ok(lines.map_while(io::Result::ok).find_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
        [_, _, id, _, _, home, ..] if id.parse() == Ok(uid) && !home.contains('\0') => Some(home.to_owned()),
        _ => None,
    }))
}

/// What the libOS is told. Its [`Container`] has only what belongs to a process.
pub fn config(process: &Process, policy: &Policy) -> Result<Config> {
    let mut limits = Caller::capture().limits;
    for limit in process.rlimits().iter().flatten() {
        // The crate lists them in Linux's order.
        limits[limit.typ() as usize] = (limit.soft(), limit.hard());
    }
    let caller = Caller { limits, umask: process.user().umask().unwrap_or(0o022) & 0o777, ..Caller::default() };
    let container = Container {
        capabilities: capabilities(process),
        no_new_privileges: process.no_new_privileges() == Some(true),
        ..Container::default()
    };
    Ok(Config { container: Some(container), ..policy.config(&caller)? })
}

/// Gives this process what a container's must inherit from the host.
pub fn prepare_host(process: &Process) -> Result<()> {
    let descriptors = process.rlimits().iter().flatten().filter(|limit| limit.typ() == PosixRlimitType::RlimitNofile);
    let own = getrlimit(Resource::Nofile);
    if let (Some(wanted), Some(most)) = (descriptors.map(|limit| limit.hard()).max(), own.maximum)
        && wanted > most
        && setrlimit(Resource::Nofile, Rlimit { maximum: Some(wanted), ..own }).is_err()
    {
        fail!(
            "process.rlimits: this host allows an RLIMIT_NOFILE of {most}, not {wanted}; use `--ulimit nofile={most}`"
        );
    }
    let adjust = |score: i32| std::fs::write("/proc/self/oom_score_adj", score.to_string());
    super::Context::to(process.oom_score_adj().map_or(Ok(()), adjust), "set process.oomScoreAdj")
}

/// The exit status and the error for a program that never ran. Engines choose their own status by these words.
pub fn explain(problem: &StartProblem, path: &[u8]) -> (u8, Error) {
    let (status, message) = visit::explain(problem, path);
    let words = match problem {
        StartProblem::NotFound => " (executable file not found in $PATH)",
        StartProblem::NotExecutable(_) => " (permission denied)",
        _ => "",
    };
    (status, Error(message + words))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_have_their_numbers_on_linux() {
        let json =
            r#"{"cwd": "/", "user": {}, "capabilities": {"bounding": ["CAP_CHOWN", "CAP_SYS_ADMIN", "CAP_BPF"]}}"#;
        assert_eq!(capabilities(&serde_json::from_str(json).unwrap()), 1 | 1 << 21 | 1 << 39);
        assert!(CAPABILITIES.split(' ').all(|name| name.parse::<oci_spec::runtime::Capability>().is_ok()));
        let limits = [PosixRlimitType::RlimitCpu, PosixRlimitType::RlimitNofile, PosixRlimitType::RlimitRttime];
        assert_eq!(limits.map(|limit| limit as u32), [libc::RLIMIT_CPU, libc::RLIMIT_NOFILE, libc::RLIMIT_RTTIME]);
    }
}
