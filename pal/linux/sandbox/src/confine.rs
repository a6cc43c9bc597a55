//! The monitor's first moments: it builds the sandbox around itself, so that every picoprocess is born inside.

use crate::channel::{self, News};
use crate::container::User;
use crate::enclave::{Device, Enclave};
use crate::error::Context;
use crate::landlock::{self, Rules};
use crate::layers::Layers;
use crate::limits::{MONITOR_NAME, Meter, Note};
use crate::monitor::{
    self, Accounts, Children, Grants, Identity, Inherited, Monitor, Network, Nursery, Pinned, Policy, Walls,
};
use crate::privileged::{self, Trees};
use crate::scratch::Scratch;
use crate::split::Heritage;
use crate::view::{self, Roots};
use crate::witness::Witness;
use crate::{Ending, Error, Plan, images, os};
use linux_common::boot::{ABSENT, Boot, restriction};
use linux_raw_sys::general::{CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWUSER};
use pal_abi::Capabilities;
use pal_abi::launch::MountKind;
use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::{Errno, FdFlags, fcntl_getfd, fcntl_setfd};
use rustix::process::{self, DumpableBehavior, Resource, Rlimit, Signal};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

pub const NAMESPACES: u32 = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID;

/// A container with a user of the host's must see the host's other users too.
pub fn namespaces_for(plan: &Plan) -> u32 {
    if plan.container.user.is_some() { NAMESPACES & !CLONE_NEWUSER } else { NAMESPACES }
}

/// Whether `error` says that the host forbids namespaces. A passing shortage must not choose the weaker route.
pub fn is_refusal(error: Errno) -> bool {
    matches!(error, Errno::PERM | Errno::ACCESS | Errno::INVAL | Errno::NOSPC)
}

/// The caller's user and group in the namespace. It isn't root, nor the stand-in for unmapped users, nor the owner
/// of any file on a disk: systemd and others keep this range free.
const SANDBOX_ID: u32 = 0xffff_fffe;

/// Who started the sandbox.
#[derive(Clone, Copy)]
pub struct Caller {
    user: u32,
    group: u32,
}

impl Caller {
    pub fn current() -> Self {
        Self { user: process::geteuid().as_raw(), group: process::getegid().as_raw() }
    }

    /// In a new user namespace: makes the caller its only user.
    pub(crate) fn map_into_namespace(self) -> rustix::io::Result<()> {
        self.map_to(Self { user: SANDBOX_ID, group: SANDBOX_ID })
    }

    pub(crate) fn map_to(self, inside: Self) -> rustix::io::Result<()> {
        let write = |path: &str, text: &str| rustix::io::write(open(path, OFlags::WRONLY)?, text.as_bytes()).map(drop);
        write("/proc/self/setgroups", "deny")?;
        write("/proc/self/uid_map", &format!("{} {} 1", inside.user, self.user))?;
        write("/proc/self/gid_map", &format!("{} {} 1", inside.group, self.group))
    }
}

/// What keeps a guest's paths inside its mounts.
#[derive(Clone, Copy)]
pub enum Route<'a> {
    Namespaces(&'a Trees),
    /// Path calls leave the filter, and the monitor checks each path.
    Monitor(&'a Scratch),
}

/// What the monitor starts with.
pub struct Setup<'a> {
    pub plan: &'a Plan,
    pub layers: Layers,
    /// If any limit needs a warden.
    pub meter: Option<&'a Meter>,
    pub route: Route<'a>,
    /// Where the host has a procfs.
    pub procfs: Vec<PathBuf>,
    pub caller: Caller,
    pub news: OwnedFd,
    /// The guest's end of `Device::Launcher`.
    pub stream: OwnedFd,
    /// To the name server in the launcher.
    pub resolver: OwnedFd,
    /// Where the launcher asks its [`Witness`].
    pub questions: OwnedFd,
    /// Where the launcher takes requests for splits.
    pub petitions: OwnedFd,
    /// If this sandbox is a split.
    pub heritage: Option<&'a Heritage>,
}

fn open(path: impl AsRef<Path>, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    fs::open(path.as_ref(), flags | OFlags::CLOEXEC, Mode::empty())
}

impl Setup<'_> {
    /// The whole life of the monitor's process, in which every signal is blocked.
    pub fn become_monitor(self) {
        let entered = match self.route {
            Route::Namespaces(_) if self.plan.container.user.is_some() => view::detach_from_host(),
            Route::Namespaces(_) => self.caller.map_into_namespace().and_then(|()| view::detach_from_host()),
            Route::Monitor(_) => Ok(()),
        };
        let news = match entered {
            // A read-only /proc takes no map of users.
            Err(error) if is_refusal(error) || error == Errno::ROFS => News::NoNamespaces,
            _ => {
                let ending = entered.to("enter the namespaces").and_then(|()| self.serve());
                ending.map_or_else(|error| News::Failed(error.0), News::Ended)
            }
        };
        if let Route::Monitor(scratch) = self.route {
            scratch.remove();
        }
        let _ = news.send(&self.news, &[]);
    }

    fn serve(&self) -> Result<Ending, Error> {
        // The launcher does this meanwhile.
        let hides_root_files = matches!(self.route, Route::Namespaces(trees) if !trees.to_hide.is_empty());
        if hides_root_files {
            let namespace = open("/proc/self/ns/user", OFlags::RDONLY).to("open the user namespace")?;
            News::HideRootFiles.send(&self.news, &[namespace.as_fd()]).to("reach the launcher")?;
        }
        prepare_process().to("prepare the reference monitor")?;
        self.meter.map(Meter::join_cgroup).transpose().to("join the sandbox's cgroup")?;
        let random = open("/dev/urandom", OFlags::RDONLY).to("open /dev/urandom")?;
        let sgx_device = Device::find(self.plan.enclave)?;
        let own_fds = open("/proc/self/fd", OFlags::PATH).to("open /proc/self/fd")?;
        let standard = standard_streams()?;
        let kept = self.heritage.map(|heritage| heritage.streams.take()).unwrap_or_default();
        let streams: Vec<_> = standard.iter().copied().chain(kept.iter().map(AsFd::as_fd)).collect();
        let checkpoint = self.plan.checkpoint.take();
        let gifts = streams
            .iter()
            .copied()
            .chain([random.as_fd()])
            .chain(self.plan.trace.iter().chain(&checkpoint).map(AsFd::as_fd));
        let inherited = gifts.map(Inherited::describe).collect::<Result<Vec<_>, _>>().to("examine a stream")?;
        let pal = images::pal().to("make the PAL's file")?;
        let memory_mount = monitor::identify(&pal).to("examine the PAL's file")?.mount;
        let (libos, libos_offset) = images::libos(self.plan.libos).to("make the library OS's file")?;
        let cpu_count = cpu_count();
        let user = self.plan.container.user.as_ref();

        let (roots, children, grants, owner) = match self.route {
            Route::Namespaces(trees) => {
                if hides_root_files
                    && channel::receive(&self.news, &mut [0], true).to("hear the launcher")?.bytes.is_empty()
                {
                    return Err(privileged::refusal());
                }
                let (user, group) = user.map_or((SANDBOX_ID, SANDBOX_ID), |user| (user.uid, user.gid));
                let owner = Caller { user, group };
                (view::enter(self.plan, &trees.copies, &self.procfs)?, Children::Namespace, None, owner)
            }
            Route::Monitor(scratch) => {
                let grants = Grants::new(self.plan, scratch, &self.procfs);
                (
                    scratch.open_roots(self.plan)?,
                    Children::adopt().to("list child processes")?,
                    Some(grants),
                    self.caller,
                )
            }
        };
        if self.heritage.is_some_and(|heritage| !heritage.expects(&roots.mounts)) {
            return Err(Error("a path doesn't lead to the file that the old sandbox has there".into()));
        }
        let pinned = Pinned::find(&self.plan.config.mounts, &roots).to("find the directories between mounts")?;
        // From here on the monitor names any descriptor by its number, as a relative path.
        process::fchdir(own_fds).to("enter /proc/self/fd")?;
        // It stays open: a Landlock rule is on an inode, and /proc makes a new one for what nothing holds.
        let fd_info = open(monitor::FD_INFO, OFlags::PATH).to("open /proc/self/fdinfo")?;
        let kept_capabilities = user.map(User::assume).transpose().to("become the container's user")?;
        keep_only(kept_capabilities.unwrap_or(CapabilitySet::empty())).to("drop privileges")?;
        // Even a monitor that has been stopped must end with the launcher. One that has files to remove does it itself.
        process::set_parent_process_death_signal(Some(if grants.is_none() { Signal::KILL } else { Signal::CONT }))
            .to("follow the launcher")?;
        let landlock = self.layers.landlock_version();
        let rules =
            landlock.map(|version| self.landlock_rules(version, &roots, &streams, &fd_info, sgx_device.as_ref()));
        let mut guests_rules = rules.transpose().to("set up Landlock")?;
        // The monitor moves files for the guest, so a version that forbids that is for picoprocesses alone.
        if let Some(rules) = guests_rules.take_if(|_| landlock >= Some(landlock::FIRST_WITH_MOVES)) {
            rules.enforce().to("set up Landlock")?;
        }
        drop((kept, checkpoint));
        let accounts = self.accounts(&roots).to("measure the private directories")?;
        let mut restrictions = if accounts.counts_memfds { restriction::NO_ANONYMOUS_SHARING } else { 0 };
        if grants.is_some() && landlock < Some(landlock::FIRST_WITH_SCOPES) {
            restrictions |= restriction::NO_SIGNALS_BY_ID;
        }

        let [requests, guests_requests] = channel::pair().to("make a socket")?;
        let config = postcard::to_allocvec(&self.plan.config).map_err(|error| Error(error.to_string()))?;
        let boot = Boot {
            capabilities: self.capabilities(&roots).bits(),
            restrictions,
            libos_offset,
            clock_offset: self.plan.config.resumption.map_or(0, |resumption| resumption.clock_offset),
            config_len: config.len() as u32,
            mount_count: roots.mounts.len() as u32,
            libos: libos.as_raw_fd(),
            monitor: guests_requests.as_raw_fd(),
            launcher: self.stream.as_raw_fd(),
            trace: self.plan.trace.as_ref().map_or(ABSENT, AsRawFd::as_raw_fd),
            random: random.as_raw_fd(),
            view: roots.view.as_ref().filter(|_| self.has_guest_view(&roots)).map_or(ABSENT, AsRawFd::as_raw_fd),
            standard_streams: standard.iter().map(|fd| 1 << fd.as_raw_fd()).sum(),
            namespaces: grants.is_none().into(),
            user: owner.user,
            group: owner.group,
            hides_owners: (grants.is_none() && user.is_none()).into(),
            enclave: self.plan.enclave.map_or(0, Enclave::mode),
            cpu_count,
        };
        let boot_file = images::boot_file(&boot, &roots.mounts, &config).to("write the boot file")?;
        let view = roots.view.as_ref().filter(|_| boot.view != ABSENT);
        let passed = [&boot_file, &libos, &guests_requests, &self.stream, &random].into_iter();
        for fd in passed.chain(view).chain(&self.plan.trace).chain(roots.mounts.iter().flatten()) {
            fcntl_setfd(fd, FdFlags::empty()).to("pass on a descriptor")?;
        }

        let walls =
            Walls { landlock: guests_rules, descriptors: self.plan.limits.host_descriptors(roots.mounts.len()) };
        let nursery = Nursery::new(pal, boot_file, walls, grants.is_some()).to("leave the caller's process group")?;
        let nursery = nursery.with_sgx_device(sgx_device);
        let network = Network::new(self.plan, &self.resolver, &random).to("prepare the network")?;
        let host_servers = self.host_servers(&roots).to("examine a mount")?;
        let is_split = self.heritage.is_some();
        let policy = Policy { inherited, pinned, grants, host_servers, accounts, memory_mount, is_split };
        let splits = monitor::Splits { plan: self.plan, launcher: &self.petitions, roots: &roots.mounts };
        let monitor = Monitor::new(policy, network, children, nursery, splits, requests, self.news.as_fd());
        let monitor = monitor.to("prepare the reference monitor")?;
        let creator = self.heritage.and_then(|heritage| heritage.creator.take());
        monitor.run(creator, random.as_fd(), &Witness::new(self.questions.as_fd()).to("take signals")?)
    }

    /// Hands the warden the private directories.
    fn accounts(&self, roots: &Roots) -> rustix::io::Result<Accounts> {
        let Some(meter) = self.meter else {
            return Ok(Accounts { memory: self.plan.container.memory, ..Accounts::default() });
        };
        let has_namespaces = matches!(self.route, Route::Namespaces(_));
        let counts_private_files = !has_namespaces && self.plan.limits.counts_private_files();
        roots.store.iter().try_for_each(|store| meter.note_store(store, self.heritage.is_some()))?;
        for (mount, root) in self.plan.config.mounts.iter().zip(&roots.mounts) {
            if let (MountKind::Private { .. }, Some(root), true) = (&mount.kind, root, counts_private_files) {
                meter.note_file(Note::PrivateFile, root)?;
            }
        }
        let (counts_memfds, memory) = (meter.counts_memfds(), self.plan.limits.memory);
        Ok(Accounts { meter: Some(meter.try_clone()?), counts_private_files, counts_memfds, memory })
    }

    /// The Unix sockets that are writable mounts by themselves.
    fn host_servers(&self, roots: &Roots) -> rustix::io::Result<Vec<Identity>> {
        let mounts = self.plan.config.mounts.iter().zip(&roots.mounts);
        let writable = mounts.filter(|(mount, _)| matches!(mount.kind, MountKind::Host { writable: true, .. }));
        let is_socket =
            |root: &&OwnedFd| fs::fstat(root).is_ok_and(|file| FileType::from_raw_mode(file.st_mode).is_socket());
        writable.filter_map(|(_, root)| root.as_ref()).filter(is_socket).map(monitor::identify).collect()
    }

    fn has_guest_view(&self, roots: &Roots) -> bool {
        roots.is_faithful && !self.plan.basic
    }

    fn capabilities(&self, roots: &Roots) -> Capabilities {
        let mut capabilities = if self.plan.basic { Capabilities::empty() } else { !self.layers.withheld };
        // This one says whom to trust, and is no mechanism that a host could lack.
        capabilities |= Capabilities::TRUSTED_LAUNCHER - self.layers.withheld;
        capabilities.set(Capabilities::GUEST_VIEW, self.has_guest_view(roots));
        capabilities - Capabilities::ATTESTATION
    }

    fn landlock_rules(
        &self,
        version: usize,
        roots: &Roots,
        standard: &[BorrowedFd<'_>],
        fd_info: &OwnedFd,
        sgx_device: Option<&Device>,
    ) -> rustix::io::Result<Rules> {
        let rules = Rules::new(version)?;
        for (mount, root) in self.plan.config.mounts.iter().zip(&roots.mounts) {
            let is_read_only = matches!(mount.kind, MountKind::Host { writable: false, .. });
            let rights = if is_read_only { landlock::READ } else { landlock::CHANGE };
            root.iter().try_for_each(|root| rules.allow(root, rights))?;
        }
        roots.view.iter().try_for_each(|view| rules.allow(view, landlock::LIST))?;
        for &stream in standard {
            let Inherited { readable, writable, .. } = Inherited::describe(stream)?;
            let rights = if readable { landlock::READ } else { 0 } | if writable { landlock::WRITE } else { 0 };
            rules.allow(stream, rights | landlock::CONTROL_DEVICE)?;
        }
        rules.allow(fd_info, landlock::READ)?;
        if let Some(Device(device)) = sgx_device {
            rules.allow(device, landlock::READ | landlock::WRITE | landlock::CONTROL_DEVICE)?;
        }
        if let Route::Monitor(scratch) = self.route {
            rules.allow(open(&scratch.path, OFlags::PATH)?, landlock::CHANGE)?;
            rules.allow(open(scratch.path.join(".."), OFlags::PATH)?, landlock::REMOVE_DIRECTORY)?;
        }
        Ok(rules)
    }
}

/// Settles what picoprocesses inherit. The guest's own limits and mask are the libOS's business.
fn prepare_process() -> rustix::io::Result<()> {
    let set_soft = |resource, wanted: Option<u64>| {
        let maximum = process::getrlimit(resource).maximum;
        process::setrlimit(resource, Rlimit { current: wanted.into_iter().chain(maximum).min(), maximum })
    };
    set_soft(Resource::Nofile, None)?;
    // With a larger one, the kernel would map the PAL in the guest's range.
    set_soft(Resource::Stack, Some(8 << 20))?;
    // The kernel takes 1 to mean no core dump, not even to a program.
    set_soft(Resource::Core, Some(1))?;
    process::umask(Mode::empty());
    os::restore_default_action(libc::SIGCHLD);
    thread::set_name(MONITOR_NAME)?;
    os::close_all_on_exec()
}

/// Those that the caller had open. The launcher holds the numbers of the others with close-on-exec descriptors.
fn standard_streams() -> Result<Vec<BorrowedFd<'static>>, Error> {
    let all = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
    let open: Vec<_> = all.into_iter().filter(|fd| fcntl_getfd(fd) == Ok(FdFlags::empty())).collect();
    match open.iter().find(|fd| view::is_directory(fd) != Ok(false)) {
        Some(fd) => Err(Error(format!(
            "standard stream {} is a directory, which would lead out of the sandbox; show it with --ro instead",
            fd.as_raw_fd()
        ))),
        None => Ok(open),
    }
}

pub fn drop_privileges() -> rustix::io::Result<()> {
    keep_only(CapabilitySet::empty())
}

fn keep_only(kept: CapabilitySet) -> rustix::io::Result<()> {
    let inheritable = CapabilitySet::empty();
    thread::set_no_new_privs(true)?;
    thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })?;
    // Even a guest that was shown the host's /proc can't look into the monitor.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
}

pub fn cpu_count() -> u64 {
    let possible = std::fs::read_to_string("/sys/devices/system/cpu/possible").unwrap_or_default();
    let last = possible.trim().rsplit(['-', ',']).next().and_then(|last| last.parse().ok()).or_else(|| {
        let allowed = thread::sched_getaffinity(None).ok()?;
        (0..thread::CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu))
    });
    last.map_or(1, |last| last as u64 + 1)
}

#[cfg(test)]
mod tests {
    use super::{Errno, is_refusal};

    #[test]
    fn a_shortage_is_no_reason_to_do_without_namespaces() {
        assert!([Errno::PERM, Errno::ACCESS, Errno::INVAL, Errno::NOSPC].into_iter().all(is_refusal));
        assert!(![Errno::AGAIN, Errno::NOMEM, Errno::MFILE, Errno::NFILE].into_iter().any(is_refusal));
    }
}
