//! The namespaces of the stand-in, and so of the sandbox around which the monitor makes further ones.

use super::{Bundle, Context, LEAVE_OUT, is_given, log, refuse_any, unsupported};
use crate::error::{Result, fail};
use crate::text::{excerpt, show};
use linux_sandbox::container::{self, Caller};
use linux_sandbox::is_administrator;
use oci_spec::runtime::LinuxNamespaceType::{self as Kind, Ipc, Mount, Network, Pid, Time, User, Uts};
use oci_spec::runtime::{LinuxIdMapping, LinuxNamespace};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketType};
use rustix::process::{getegid, geteuid};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const FIRST_FREE_PORT: &str = "/proc/sys/net/ipv4/ip_unprivileged_port_start";

fn listed(bundle: &Bundle, kind: Kind) -> Option<&LinuxNamespace> {
    bundle.linux.namespaces().iter().flatten().find(|namespace| namespace.typ() == kind)
}

/// The path of the one to join.
fn joined(bundle: &Bundle, kind: Kind) -> Option<&Path> {
    listed(bundle, kind)?.path().as_deref().filter(|path| !path.as_os_str().is_empty())
}

fn is_new(bundle: &Bundle, kind: Kind) -> bool {
    listed(bundle, kind).is_some() && joined(bundle, kind).is_none()
}

/// Whether the namespace to join is the caller's or the first process's. `name` is its kind's in /proc.
fn joins_hosts(bundle: &Bundle, kind: Kind, name: &str) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let hosts = ["self", "1"].map(|process| identity(format!("/proc/{process}/ns/{name}").as_ref()));
    joined(bundle, kind).and_then(identity).is_some_and(|joined| hosts.contains(&Some(joined)))
}

pub fn check(bundle: &Bundle) -> Result<()> {
    let (linux, user) = (&bundle.linux, bundle.process.user());
    // Without privileges the caller appears as the container's user anyway.
    let is_moot = |maps: &Option<Vec<LinuxIdMapping>>, inside: u32, outside: u32| {
        let is_callers = |map: &LinuxIdMapping| (map.container_id(), map.host_id(), map.size()) == (inside, outside, 1);
        maps.iter().flatten().all(|map| is_callers(map) && (inside == outside || !is_administrator()))
    };
    let shares_processes = is_given(linux.namespaces()) && !is_new(bundle, Pid);
    const NO_MAPS: &str = "a container has the engine's own users, so do without `--userns` and `--uidmap`";
    refuse_any([
        ("linux.namespaces: sharing a pid namespace", shares_processes, "a container sees only its own processes"),
        ("linux.namespaces: joining a mount namespace", joined(bundle, Mount).is_some(), "leave out its path"),
        ("linux.namespaces: joining a user namespace", joined(bundle, User).is_some(), NO_MAPS),
        ("linux.namespaces: joining a time namespace", joined(bundle, Time).is_some(), "leave out its path"),
        ("linux.uidMappings", !is_moot(linux.uid_mappings(), user.uid(), geteuid().as_raw()), NO_MAPS),
        ("linux.gidMappings", !is_moot(linux.gid_mappings(), user.gid(), getegid().as_raw()), NO_MAPS),
        // Root's sandbox gets none, so its capabilities would count on the host.
        ("linux.namespaces: a user namespace for root", is_new(bundle, User) && is_administrator(), NO_MAPS),
    ])?;
    for key in linux.sysctl().iter().flat_map(|settings| settings.keys()) {
        let name = format!("linux.sysctl: {}", excerpt(&show(key)));
        if !key.starts_with("net.") || key.contains('/') {
            return Err(unsupported(name, &format!("only those under net. can be set, so {LEAVE_OUT}")));
        } else if listed(bundle, Network).is_none() || joins_hosts(bundle, Network, "net") {
            fail!("{name} would change the host's network; give the container a network namespace of its own");
        }
    }
    if bundle.spec.hostname().as_ref().is_some_and(|name| name.len() > 64) {
        fail!("hostname is too long: the limit is 64 bytes");
    } else if is_given(bundle.spec.hostname()) && joins_hosts(bundle, Uts, "uts") {
        fail!("hostname would change the host's name; give the container a uts namespace of its own");
    }
    // Every container of a pod asks for this, and few have a use for it.
    if !is_new(bundle, Ipc) {
        log::warning(
            "linux.namespaces: no ipc namespace is shared; System V and POSIX queues stay the container's own",
        );
    }
    Ok(())
}

/// The `CLONE_NEW*` flags of the stand-in. Engines let others join its namespaces, so none is the host's unasked.
pub fn flags(bundle: &Bundle) -> u32 {
    let optional = [(Network, is_new(bundle, Network)), (User, !is_administrator())];
    let optional = optional.into_iter().filter_map(|(kind, is_wanted)| is_wanted.then_some(kind));
    [Pid, Mount, Ipc, Uts].into_iter().chain(optional).map(|kind| kind as u32).sum()
}

/// For the stand-in, which `caller` has made with `flags`.
pub fn settle(bundle: &Bundle, flags: u32, caller: Caller) -> Result<()> {
    if flags & User as u32 != 0 {
        container::keep_ids(caller).to("enter a user namespace, which a container needs without root")?;
    }
    container::keep_mounts_in().to("make a mount namespace")?;
    for (kind, link) in [(Network, LinkNameSpaceType::Network), (Uts, LinkNameSpaceType::HostNameAndNISDomainName)] {
        if let Some(path) = joined(bundle, kind) {
            let join = File::open(path).and_then(|file| Ok(move_into_link_name_space(file.as_fd(), Some(link))?));
            join.to(format_args!("join the {kind} namespace {}", show(path)))?;
        }
    }
    if let Some(name) = bundle.spec.hostname().as_ref().filter(|name| !name.is_empty()) {
        rustix::system::sethostname(name.as_bytes()).to("set the hostname")?;
    }
    if is_new(bundle, Network) {
        raise_loopback().to("bring up the container's loopback")?;
    }
    for (key, value) in bundle.linux.sysctl().iter().flatten() {
        fs::write(format!("/proc/sys/{}", key.replace('.', "/")), value).to(format_args!("set {}", show(key)))?;
    }
    Ok(())
}

/// Gives the lowest port that the guest can bind with no capability.
pub fn settle_ports(bundle: &Bundle) -> u16 {
    let port = fs::read_to_string(FIRST_FREE_PORT).ok().and_then(|text| text.trim().parse().ok());
    // The monitor then has no capability to lend to the guest's root.
    if is_new(bundle, Network) && !is_administrator() {
        let _ = fs::write(FIRST_FREE_PORT, "0");
    }
    port.unwrap_or(1024)
}

fn raise_loopback() -> io::Result<()> {
    const LEN: u32 = 32;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u32;
    // An `nlmsghdr`, and an `ifinfomsg` for interface 1.
    let request =
        [LEN, flags << 16 | u32::from(libc::RTM_NEWLINK), 0, 0, 0, 1, libc::IFF_UP as u32, libc::IFF_UP as u32];
    let socket = net::socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    net::send(&socket, request.map(u32::to_le_bytes).as_flattened(), SendFlags::empty())?;
    let mut answer = [0; 20];
    net::recv(&socket, &mut answer, RecvFlags::empty())?;
    match i32::from_le_bytes([answer[16], answer[17], answer[18], answer[19]]) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}
