//! The host's Unix sockets that the policy names as writable mounts.

use super::unix::{UnixSocket, path_of};
use super::{Kind, Socket};
use crate::errno::{Result, ensure};
use crate::fs;
use crate::host;
use crate::task::Task;
use alloc::boxed::Box;
use alloc::vec::Vec;
use linux_raw_sys::net::{AF_UNIX, SO_ACCEPTCONN, SOL_SOCKET};
use once_cell::race::OnceBox;
use pal_abi::launch::MountKind;
use pal_abi::{Access, Change, FileKind, Handle, Metadata, Query, StreamMode, Uri};

fn servers() -> &'static [(&'static Handle, Metadata)] {
    static SERVERS: OnceBox<Vec<(&Handle, Metadata)>> = OnceBox::new();
    SERVERS.get_or_init(|| {
        let mounts = host::config().mounts.iter().zip(host::start().mounts.iter());
        let writable = mounts.filter(|(mount, _)| matches!(mount.kind, MountKind::Host { writable: true, .. }));
        let describe = |(_, root)| {
            let mut file = Metadata::default();
            host::query(root, Query::Metadata(&mut file)).ok()?;
            (file.kind == FileKind::Socket).then_some((root, file))
        };
        Box::new(writable.filter_map(describe).collect())
    })
}

/// Whether `socket` could yet be connected to one of them, and so get another stream.
pub fn could_reach(socket: &dyn Socket) -> bool {
    socket.family() == AF_UNIX
        && socket.kind() == Kind::Stream
        && !servers().is_empty()
        && socket.peer_address().is_err()
}

/// If `address` names one of them, gives a connection that is to take the place of `socket`.
pub fn connect(task: &Task, socket: &dyn Socket, address: &[u8]) -> Result<Option<Box<dyn Socket>>> {
    let Some(path) = could_reach(socket).then(|| path_of(address)).flatten() else { return Ok(None) };
    let file = fs::find_socket(task, &path)?;
    let is_it = |(_, server): &&(_, Metadata)| (server.device, server.inode) == (file.device, file.inode);
    let Some((root, _)) = servers().iter().find(is_it) else { return Ok(None) };
    ensure!(socket.option(SOL_SOCKET, SO_ACCEPTCONN)?.starts_with(&[0]), EINVAL);
    let stream = host::open(&Uri::HostServer(root))?;
    let (mut access, mut mode) = (Access::ReadWrite, StreamMode::empty());
    host::query(socket.stream(), Query::Mode(&mut access, &mut mode))?;
    host::change(&stream, &Change::Mode(mode))?;
    Ok(Some(Box::new(UnixSocket::to_host(stream, address, socket.options())?)))
}
