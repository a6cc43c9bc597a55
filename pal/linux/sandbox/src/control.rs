//! The control socket of a named sandbox.
//!
//! Its address is abstract, so it lies in no directory that a mount could show, and ends with the launcher. A
//! picoprocess can't connect a socket, and the monitor connects only to files. Such an address has no permissions, so
//! each side asks the kernel who its peer is, and hangs up on another user.

use crate::channel::{self, NO_FDS};
use crate::os::{self, SignalQueue};
use pal_abi::launch::Order;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{self, Pid, Signal};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// The longest name of a sandbox. With the rest of its address it fits a `sockaddr_un`.
pub const MAX_NAME: usize = 64;
/// The largest encoded request or answer.
pub const MAX_MESSAGE: usize = 128 << 10;

fn prefix() -> String {
    format!("graphene/{}/", process::geteuid().as_raw())
}

/// `place` is a name, or a name, a slash and a random number.
fn address(place: &str) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name((prefix() + place).as_bytes())?)
}

fn socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?)
}

/// The places in use under this user's prefix, whoever holds them.
fn places() -> io::Result<BTreeSet<String>> {
    let (table, prefix) = (std::fs::read("/proc/net/unix")?, format!(" @{}", prefix()));
    Ok(String::from_utf8_lossy(&table).lines().filter_map(|row| Some(row.split_once(&prefix)?.1.to_owned())).collect())
}

/// The names that may be those of this user's sandboxes. Anyone can make one appear; [`Connection::to`] tells.
pub fn names() -> io::Result<BTreeSet<String>> {
    Ok(places()?.iter().filter_map(|place| place.split('/').next()).map(str::to_owned).collect())
}

/// A name that this process holds.
pub struct Listener(OwnedFd);

impl Listener {
    /// `None` if one of this user's sandboxes has the name.
    pub fn claim(name: &str) -> io::Result<Option<Self>> {
        let socket = socket()?;
        // Another user who takes the plain address first mustn't keep the name from its owner.
        for place in [name.to_owned(), format!("{name}/{:016x}", RandomState::new().hash_one(0))] {
            if Connection::to(name).is_some() {
                break;
            }
            match net::bind(&socket, &address(&place)?) {
                // A launcher that has only just bound it is about to listen.
                Err(Errno::ADDRINUSE) => std::thread::sleep(Duration::from_millis(100)),
                bound => return Ok(Some(bound.and_then(|()| net::listen(&socket, 4096)).map(|()| Self(socket))?)),
            }
        }
        Ok(None)
    }

    /// A container's, which is a file, since its commands run outside its network namespace.
    pub fn at(path: &Path) -> io::Result<Self> {
        let socket = socket()?;
        net::bind(&socket, &SocketAddrUnix::new(path)?)?;
        Ok(net::listen(&socket, 4096).map(|()| Self(socket))?)
    }

    /// Waits for the owner's next connection.
    pub fn wait(&self) -> io::Result<Connection> {
        loop {
            rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&self.0, PollFlags::IN)], None))?;
            if let Some(connection) = self.accept() {
                return Ok(connection);
            }
        }
    }

    fn accept(&self) -> Option<Connection> {
        Connection::with_owner(net::accept_with(&self.0, SocketFlags::CLOEXEC).ok()?)
    }
}

/// A conversation between a command and a launcher of the same user.
pub struct Connection {
    socket: OwnedFd,
    /// Unless it is in a PID namespace that this process can't see.
    peer: Option<Pid>,
}

impl Connection {
    /// To this user's sandbox of that name, if there is one.
    pub fn to(name: &str) -> Option<Self> {
        let connect = |place: &str| Self::connect(&address(place).ok()?);
        let is_alias = |place: &&String| place.split_once('/').is_some_and(|(first, _)| first == name);
        connect(name).or_else(|| places().ok()?.iter().filter(is_alias).find_map(|place| connect(place)))
    }

    /// To the [`Listener::at`] this path, if it is there and this user's.
    pub fn at(path: &Path) -> Option<Self> {
        Self::connect(&SocketAddrUnix::new(path).ok()?)
    }

    fn connect(address: &SocketAddrUnix) -> Option<Self> {
        let socket = socket().ok()?;
        net::connect(&socket, address).ok()?;
        rustix::io::ioctl_fionbio(&socket, false).ok()?;
        Self::with_owner(socket)
    }

    /// One whose other end is to be handed on.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let [socket, other] = channel::pair()?;
        Ok((socket.into(), other))
    }

    fn with_owner(socket: OwnedFd) -> Option<Self> {
        let (peer, user) = os::peer_of(socket.as_fd()).ok()?;
        (user == process::geteuid().as_raw()).then_some(Self { socket, peer })
    }

    /// The process at the other end, or 0.
    pub fn peer(&self) -> u32 {
        Pid::as_raw(self.peer) as u32
    }

    /// Whether that process is stopped, as by Ctrl-Z, and so won't answer.
    pub fn is_peer_stopped(&self) -> bool {
        let status = std::fs::read(format!("/proc/{}/stat", self.peer())).unwrap_or_default();
        status.rsplit(|&byte| byte == b')').next().is_some_and(|rest| rest.starts_with(b" T"))
    }

    /// Wakes it, but not its guest, as often as that has it stopped again, until it answers or hangs up, or `patience` is
    /// over. Gives whether it had to.
    pub fn keep_peer_awake(&self, patience: Duration) -> bool {
        let (started, mut was_stopped) = (Instant::now(), false);
        let pause = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };
        while poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&pause)) != Ok(1)
            && started.elapsed() < patience
        {
            if let Some(peer) = self.peer.filter(|_| self.is_peer_stopped()) {
                // A launcher doesn't pass on what is sent to its thread.
                was_stopped |= os::signal_thread(peer, peer, libc::SIGCONT as u32).is_ok();
            }
        }
        was_stopped
    }

    /// Stops it again, unless it has gone.
    pub fn stop_peer(&self) {
        if let Some(peer) = self.peer.filter(|_| !channel::is_ready(&self.socket, PollFlags::RDHUP)) {
            let _ = process::kill_process(peer, Signal::STOP);
        }
    }

    /// Bounds how long [`Self::receive`] waits.
    pub fn set_patience(&self, patience: Option<Duration>) -> io::Result<()> {
        Ok(sockopt::set_socket_timeout(&self.socket, Timeout::Recv, patience)?)
    }

    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let bytes = postcard::to_allocvec(message).ok().filter(|bytes| bytes.len() <= MAX_MESSAGE);
        channel::send(&self.socket, [&bytes.ok_or(Errno::MSGSIZE)?], fds)?;
        Ok(())
    }

    /// The next message, with its descriptors. `UnexpectedEof` once the peer has hung up.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut buffer = vec![0; MAX_MESSAGE];
        let message = channel::receive(&self.socket, &mut buffer, true)?;
        if message.bytes.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok((postcard::from_bytes(message.bytes).map_err(|_| Errno::PROTO)?, message.fds))
    }
}

/// The other end of a [`Connection::pair`].
impl From<OwnedFd> for Connection {
    fn from(socket: OwnedFd) -> Self {
        Self { socket, peer: None }
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Signals that a command passes on. They are blocked for good, in threads that start later too.
pub struct Signals(SignalQueue);

impl Signals {
    pub fn hold(signals: &[i32]) -> io::Result<Self> {
        let set = signals.iter().map(|&signal| os::only(signal)).sum();
        os::set_signal_mask(set);
        Ok(Self(SignalQueue::new(set)?))
    }

    pub fn take(&self) -> Option<u8> {
        self.0.take().map(|info| info.ssi_signo as u8)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// What the launcher can do to its running sandbox.
pub struct Remote {
    /// The other end of `Device::Launcher`.
    pub(crate) stream: OwnedFd,
    pub(crate) first_process: OwnedFd,
    /// Keeps an order and its descriptors together.
    pub(crate) turn: Mutex<()>,
}

impl Remote {
    /// Tells the first picoprocess, which may not listen.
    pub fn order(&self, order: Order) -> io::Result<()> {
        self.order_with(order, &[])
    }

    /// The same for an order that takes descriptors.
    pub fn order_with(&self, order: Order, fds: &[OwnedFd]) -> io::Result<()> {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        // A socket that says so has room for both messages.
        if !fds.is_empty() && !channel::is_ready(&self.stream, PollFlags::OUT) {
            return Err(Errno::AGAIN.into());
        }
        channel::send(&self.stream, [&postcard::to_allocvec(&order).map_err(|_| Errno::INVAL)?], NO_FDS)?;
        if !fds.is_empty() {
            channel::send(&self.stream, [&[0]], fds)?;
        }
        Ok(process::pidfd_send_signal(&self.first_process, Signal::URG)?)
    }

    /// Ends the sandbox, as if the program had died of SIGKILL.
    pub fn kill(&self) {
        let _ = process::pidfd_send_signal(&self.first_process, Signal::KILL);
    }
}

/// What answers the owner's commands. Each connection has a thread of its own.
pub type Service = Arc<dyn Fn(Connection, &Remote) + Send + Sync>;

/// A sandbox's name, and what is done for those who call it.
pub struct Control {
    pub listener: Listener,
    pub service: Service,
}

impl Control {
    pub(crate) fn socket(&self) -> BorrowedFd<'_> {
        self.listener.0.as_fd()
    }

    /// Takes one connection. A client that finds no thread sees it closed.
    pub(crate) fn accept(&self, remote: &Arc<Remote>) {
        if let Some(connection) = self.listener.accept() {
            let (service, remote) = (self.service.clone(), remote.clone());
            let _ = std::thread::Builder::new().spawn(move || service(connection, &remote));
        }
    }
}
