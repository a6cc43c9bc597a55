//! What an attempt starts with. Each operation asks the kernel and then, if that refuses, the monitor.

use crate::raw::{self, Owned, host, terminated};
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU32;
use linux_common::allowed::{CLONE_A_PROCESS, CLONE_A_THREAD};
use linux_common::files::{NewFile, Opening};
use linux_common::protocol::{Node, Request};
use linux_common::sys::{Errno, Fd, Result};
use linux_raw_sys::errno::{EINTR, ENOSYS};
use linux_raw_sys::general::*;
use pal_abi::{Access, Existing, OpenFlags, StreamMode};

/// What the test has set up outside the sandbox.
#[derive(Debug)]
pub struct Targets<'a> {
    /// Servers on loopback. The policy lets the guest connect to the last.
    pub tcp_port: u16,
    pub udp_port: u16,
    pub allowed_port: u16,
    /// A plain process, and a picoprocess of another sandbox.
    pub bystanders: [u32; 2],
    /// A descriptor of `secret` that the caller had.
    pub inherited: Fd,
    /// The host's path of the folder with `secret`, `datagrams` and the mounts' sources. An abstract socket has this
    /// name too.
    pub world: &'a str,
}

impl<'a> Targets<'a> {
    /// From the fields in order, with spaces between.
    pub fn parse(text: &'a str) -> Self {
        let fields: Vec<_> = text.splitn(7, ' ').collect();
        let number = |index: usize| fields[index].parse::<u32>().expect("it is a number");
        let [tcp_port, udp_port, allowed_port] = [0, 1, 2].map(|index| number(index) as u16);
        let (bystanders, inherited) = ([number(3), number(4)], number(5) as Fd);
        Self { tcp_port, udp_port, allowed_port, bystanders, inherited, world: fields[6] }
    }
}

/// Standard input is the controlling terminal, and standard output a datagram socket with no peer.
pub struct Scene<'a> {
    /// A writable mount, a read-only one with `greeting` in it, and a private one. The first two have a `socket`.
    pub data: Fd,
    pub fixed: Fd,
    pub tmp: Fd,
    /// `None` outside the sandbox.
    pub monitor: Option<Fd>,
    pub targets: Targets<'a>,
}

pub fn opening(access: Access, new: NewFile) -> Opening {
    Opening { access, mode: StreamMode::empty(), flags: OpenFlags::empty(), new }
}

pub fn owned(result: Result<usize>) -> Result<Owned> {
    result.map(|fd| Owned(fd as Fd))
}

impl Scene<'_> {
    pub fn ask(&self, request: Request<'_>, fds: &[Fd]) -> Result<usize> {
        self.monitor.ok_or(Errno(ENOSYS)).and_then(|_| raw::request(request, fds))
    }

    pub fn ask_for_fd(&self, request: Request<'_>, fds: &[Fd]) -> Result<Owned> {
        self.monitor.ok_or(Errno(ENOSYS))?;
        raw::exchange(&raw::encode(request), fds)?.1.ok_or(Errno(ENOSYS))
    }

    pub fn open_as(&self, base: Fd, path: &str, how: Opening) -> Result<Owned> {
        let (flags, permissions) = how.host_flags();
        owned(host!(__NR_openat, base, terminated(path).as_ptr(), flags, permissions))
            .or_else(|_| self.ask_for_fd(Request::Open(path.as_bytes(), how), &[base]))
    }

    pub fn open(&self, base: Fd, path: &str, access: Access) -> Result<Owned> {
        self.open_as(base, path, opening(access, NewFile::No))
    }

    pub fn create(&self, base: Fd, path: &str) -> Result<Owned> {
        self.open_as(base, path, opening(Access::ReadWrite, NewFile::Named(0o644)))
    }

    /// Opens the file of a descriptor again.
    pub fn reopen(&self, file: &Owned, access: Access) -> Result<Owned> {
        self.open(AT_FDCWD, &alloc::format!("/proc/self/fd/{}", file.0), access)
            .or_else(|_| self.open(file.0, "", access))
    }

    pub fn remove(&self, base: Fd, path: &str) -> Result<usize> {
        host!(__NR_unlinkat, base, terminated(path).as_ptr())
            .or_else(|_| self.ask(Request::Remove(path.as_bytes(), false), &[base]))
    }

    pub fn rename(&self, (from, old): (Fd, &str), (to, new): (Fd, &str), existing: Existing) -> Result<usize> {
        let flags = if existing == Existing::Require { RENAME_EXCHANGE } else { 0 };
        host!(__NR_renameat2, from, terminated(old).as_ptr(), to, terminated(new).as_ptr(), flags)
            .or_else(|_| self.ask(Request::Rename(old.as_bytes(), new.as_bytes(), existing), &[from, to]))
    }

    /// Gives the file a second name in the writable mount.
    pub fn link(&self, base: Fd, path: &str) -> Result<usize> {
        host!(__NR_linkat, base, terminated(path).as_ptr(), self.data, c"alias".as_ptr()).or_else(|_| {
            let file = self.open(base, path, Access::Locate)?;
            self.ask(Request::Make(b"alias", Node::Link), &[self.data, file.0])
        })
    }

    /// Makes something that the policy allows in the writable mount.
    pub fn make(&self, name: &str, node: Node<'_>) {
        let path = terminated(name);
        let made = match node {
            Node::Symlink(text) => host!(__NR_symlinkat, [text, b"\0"].concat().as_ptr(), self.data, path.as_ptr()),
            Node::Fifo(mode) => host!(__NR_mknodat, self.data, path.as_ptr(), S_IFIFO | mode),
            _ => host!(__NR_mkdirat, self.data, path.as_ptr(), 0o755),
        };
        made.or_else(|_| self.ask(Request::Make(name.as_bytes(), node), &[self.data])).expect("it is allowed");
    }

    /// In the sandbox, gives a limit that is held by watching more than enough time. Then says that it didn't hold.
    pub fn outlast(&self) -> bool {
        sleep(if self.monitor.is_some() { 60_000 } else { 0 });
        true
    }
}

pub fn sleep(milliseconds: u64) {
    let mut time = [milliseconds / 1000, milliseconds % 1000 * 1_000_000];
    while host!(__NR_ppoll, 0, 0, &raw mut time) == Err(Errno(EINTR)) {}
}

pub fn sleep_for_ever() -> ! {
    loop {
        sleep(1 << 20);
    }
}

pub fn map(len: usize, rights: u32, flags: u32) -> Result<usize> {
    host!(__NR_mmap, 0, len, rights, flags | MAP_ANONYMOUS | MAP_NORESERVE, -1i32)
}

/// Copies the process, and gives a pidfd. The copy runs `body`, and ends.
pub fn fork(body: impl FnOnce()) -> Result<Owned> {
    static ID: AtomicU32 = AtomicU32::new(0);
    let mut pidfd: Fd = -1;
    if host!(__NR_clone, CLONE_A_PROCESS, 0, &raw mut pidfd, ID.as_ptr())? == 0 {
        body();
        let _ = host!(__NR_exit_group, 0);
    }
    Ok(Owned(pidfd))
}

/// Runs `body` on a thread that neither the PAL nor the C library knows of, so it must not allocate.
pub fn spawn(body: impl Fn() + Sync + 'static) -> Result<()> {
    const STACK_SIZE: usize = 128 << 10;
    static ID: AtomicU32 = AtomicU32::new(0);
    let top = map(STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE)? + STACK_SIZE;
    let stack = raw::prepare_stack(top, Box::leak(Box::new(body)));
    host!(__NR_clone, CLONE_A_THREAD, stack, ID.as_ptr(), ID.as_ptr()).map(drop)
}
