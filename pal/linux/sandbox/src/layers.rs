//! Which of the sandbox's layers this host has.

use crate::{Error, Finding, confine, landlock, limits, os, view};
use pal_abi::Capabilities;
use rustix::process::{WaitId, WaitIdOptions, WaitIdStatus};
use std::os::fd::AsFd;

/// Names layers to do without, so that the routes for lesser hosts can be tested.
const DISABLE: &str = "GRAPHENE_DISABLE";
/// The newest version of Landlock's ABI to use, for the same end.
const LANDLOCK_ABI: &str = "GRAPHENE_LANDLOCK_ABI";
/// The first with `mount_setattr`.
const OLDEST_KERNEL: (u32, u32) = (5, 12);

/// The optional layers that may be tried.
#[derive(Clone, Copy)]
pub struct Layers {
    pub namespaces: bool,
    pub landlock: bool,
    newest_landlock: usize,
    pub cgroups: bool,
    /// The optional capabilities not to declare.
    pub withheld: Capabilities,
}

impl Layers {
    pub fn wanted() -> Result<Self, Error> {
        let newest_landlock = match std::env::var_os(LANDLOCK_ABI).filter(|text| !text.is_empty()) {
            Some(text) => text
                .to_string_lossy()
                .parse()
                .map_err(|_| Error(format!("{LANDLOCK_ABI} is {text:?}; it takes a version's number")))?,
            None => usize::MAX,
        };
        let mut layers =
            Self { namespaces: true, landlock: true, newest_landlock, cgroups: true, withheld: Capabilities::empty() };
        for word in std::env::var_os(DISABLE).unwrap_or_default().to_string_lossy().split(',').map(str::trim) {
            match word {
                "" => {}
                "namespaces" => layers.namespaces = false,
                "landlock" => layers.landlock = false,
                "cgroups" => layers.cgroups = false,
                "copy-on-write" => layers.withheld |= Capabilities::COPY_ON_WRITE,
                "bulk-ipc" => layers.withheld |= Capabilities::BULK_IPC,
                _ => {
                    let known = "`namespaces`, `landlock`, `cgroups`, `copy-on-write` and `bulk-ipc`";
                    return Err(Error(format!("{DISABLE} names {word:?}; it takes {known}")));
                }
            }
        }
        Ok(layers)
    }

    /// The version of Landlock to use.
    pub fn landlock_version(self) -> Option<usize> {
        self.landlock
            .then(os::landlock_version)?
            .ok()
            .map(|version| version.min(self.newest_landlock))
            .filter(|&version| version != 0)
    }
}

fn finding(feature: &'static str, detail: impl Into<String>, advice: Option<&str>) -> Finding {
    Finding { feature, detail: detail.into(), advice: advice.map(Into::into), fatal: false }
}

/// What no sandbox can do without.
fn essentials() -> [Finding; 3] {
    let essential = |feature, detail: &str, present: bool, advice| Finding {
        fatal: !present,
        ..finding(feature, detail, (!present).then_some(advice))
    };
    let plain = |feature, present, advice| essential(feature, if present { "yes" } else { "no" }, present, advice);
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    [
        essential("kernel", &release, version >= OLDEST_KERNEL, "use Linux 5.12 or later"),
        plain("seccomp", os::has_seccomp(), "use a kernel with CONFIG_SECCOMP_FILTER"),
        plain("FSGSBASE", os::has_fsgsbase(), "use a processor from 2013 on, and boot without `nofsgsbase`"),
    ]
}

/// Refuses a host that lacks something essential.
pub fn require_essentials() -> Result<(), Error> {
    let Some(missing) = essentials().into_iter().find(|finding| finding.fatal) else { return Ok(()) };
    let Finding { feature, detail, advice, .. } = missing;
    Err(Error(format!("this host can't run a sandbox ({feature}: {detail}); {}", advice.unwrap_or_default())))
}

/// What this host offers. The caller must have one thread.
pub fn probe() -> Vec<Finding> {
    let mut findings = Vec::from(essentials());
    match Layers::wanted() {
        Ok(layers) => findings.extend([namespaces(layers), landlock(layers), memory_limit(layers)]),
        Err(error) => findings.push(Finding { fatal: true, ..finding(DISABLE, "not understood", Some(&error.0)) }),
    }
    findings
}

fn namespaces(layers: Layers) -> Finding {
    const ADVICE: &str = "the monitor opens every file, which is slower; to allow user namespaces, see the sysctls \
        user.max_user_namespaces and kernel.apparmor_restrict_unprivileged_userns, or the container's seccomp profile";
    if !layers.namespaces {
        return finding("namespaces", format!("turned off by {DISABLE}"), Some("unset it for faster file access"));
    }
    let caller = confine::Caller::current();
    let attempt = || os::exit(caller.map_into_namespace().and_then(|()| view::detach_from_host()).is_err().into());
    match os::fork(confine::NAMESPACES, attempt).ok().and_then(|child| wait_for(&child)?.exit_status()) {
        Some(0) => finding("namespaces", "user, mount and PID", None),
        _ => finding("namespaces", "not allowed", Some(ADVICE)),
    }
}

/// Waits for a child that sends no signal when it ends.
pub fn wait_for(child: &os::Child) -> Option<WaitIdStatus> {
    let options = WaitIdOptions::EXITED | WaitIdOptions::from_bits_retain(libc::__WALL as u32);
    rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::PidFd(child.pidfd.as_fd()), options)).ok()?
}

fn landlock(layers: Layers) -> Finding {
    const NO_SCOPES: &str =
        "without namespaces, threads interrupt each other through the monitor, which is slower; Linux 6.12 avoids that";
    const ABSENT: &str = "paths have one guard and not two; use Linux 5.13 or later, with `landlock` in `lsm=`";
    match layers.landlock_version() {
        Some(version) => finding(
            "Landlock",
            format!("version {version}"),
            (version < landlock::FIRST_WITH_SCOPES).then_some(NO_SCOPES),
        ),
        None if layers.landlock => finding("Landlock", "no", Some(ABSENT)),
        None => finding("Landlock", format!("turned off by {DISABLE}"), Some("unset it for a second guard on paths")),
    }
}

fn memory_limit(layers: Layers) -> Finding {
    const ADVICE: &str = "a sandbox can pass it for a moment; for a hard limit, start Graphene alone in a delegated \
        cgroup, as with `systemd-run --user --scope -p Delegate=yes graphene-run ...`";
    match layers.cgroups.then(limits::describe_cgroup).flatten() {
        Some(kind) => finding("memory limit", format!("held by {kind}"), None),
        None => finding("memory limit", "held by watching", Some(ADVICE)),
    }
}
