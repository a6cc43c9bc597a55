//! Which of the monitor's refusals are the policy's, in the words of the audit log.

use super::policy::{Policy, host_path};
use crate::{Rules, audit};
use linux_common::files::NewFile;
use linux_common::protocol::{Network, Request};
use pal_abi::{Access, Address, NAME_SERVER, Protocol};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

/// `request` has given `EACCES`, on a socket whose address is `own`.
pub fn address(rules: &Rules, request: Network, protocol: Protocol, own: Option<Address>) {
    let (action, address) = match (request, own) {
        (Network::Bind(at), _) | (Network::Listen(_), Some(at)) => ("listen", at),
        (Network::Connect(to), _) => ("connect", to),
        (Network::SendTo(label), _) => ("connect", label.peer),
        _ => return,
    };
    let reason = match action {
        "connect" if rules.denies(protocol, &address) => "a deny rule",
        "connect" if rules.lets_connect(protocol, &address) => "the host refuses it",
        "listen" if rules.lets_listen(protocol, &address) => "the host refuses it",
        "connect" if (protocol, address.port) == (Protocol::Udp, NAME_SERVER.port) => {
            "no rule; the sandbox's own name server stands in"
        }
        _ => "no rule",
    };
    audit::record(action, format!("{}:{address}", if protocol == Protocol::Tcp { "tcp" } else { "udp" }), reason);
}

/// `request` has given `error`.
pub fn path(policy: &Policy, request: Request<'_>, fds: &[OwnedFd], error: Errno) {
    use Request::*;
    let Some(base) = fds.first().filter(|_| audit::is_on()) else { return };
    let (action, relative): (_, &[u8]) = match request {
        Open(path, how) if matches!(how.access, Access::Locate | Access::Read) && how.new == NewFile::No => {
            ("read", path)
        }
        Metadata(path) | LinkTarget(path) => ("read", path),
        Open(path, _) | Make(path, _) | Remove(path, _) | Rename(path, ..) => ("write", path),
        SetXattr(..) | RemoveXattr(_) | Permissions(_) | Times(..) => ("write", b""),
        ConnectToHost => ("connect", b""),
        _ => return,
    };
    let Ok(mut path) = host_path(base) else { return };
    for name in relative.split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
        if name == b".." { _ = path.pop() } else { path.push(OsStr::from_bytes(name)) }
    }
    let reason = match error {
        Errno::ROFS => "read-only",
        Errno::NOENT if policy.hides(&path) => "not in the sandbox",
        Errno::ACCESS if action == "connect" => "not a writable mount",
        _ => return,
    };
    audit::record(action, path.as_os_str().as_bytes(), reason);
}
