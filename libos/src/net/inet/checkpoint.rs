//! TCP and UDP sockets, in a checkpoint. Servers are bound again, and a connection reads as reset.

use super::{InetSocket, address};
use crate::checkpoint::{Explain, Outcome, Problem, refuse};
use crate::errno::{Errno, Result};
use crate::host::{self, pal};
use crate::net::checkpoint::restore_options;
use crate::net::{MAX_BACKLOG, Socket};
use crate::task::Task;
use crate::time::SECOND;
use alloc::format;
use core::net::Ipv4Addr;
use linux_raw_sys::net::{AF_INET, SOCK_STREAM};
use pal_abi::{
    Address, Change, Clock, Deadline, Family, Protocol, Query, Readiness, SocketOption, TcpState, Wait, WaitItem,
};
use stored::SocketState;

impl InetSocket {
    pub fn to_stored(&self) -> Result<SocketState> {
        let (own, is_listening) = (self.own()?, self.is_listening()?);
        let encode = |address: Address| address::encode(self.family, &address);
        let peer = self.peer().ok().filter(|_| !is_listening);
        if self.protocol == Protocol::Tcp
            && !is_listening
            && (peer.is_some() || self.status()?.state != TcpState::Closed)
        {
            return Ok(SocketState::Severed(encode(own)));
        }
        Ok(SocketState::Inet { own: (own.port != 0).then(|| encode(own)), peer: peer.map(encode), is_listening })
    }

    pub fn from_stored(task: &Task, record: &stored::Socket) -> Outcome<Self> {
        let socket = Self::new(record.family, record.kind, 0)?;
        restore_options(&socket, record).about("a socket's options")?;
        match &record.state {
            SocketState::Severed(own) => {
                socket.sever().about("a TCP connection")?;
                *socket.server.lock() = Some(address::read_as(socket.family, own)?);
            }
            SocketState::Inet { own, peer, is_listening } => {
                if let Some(own) = own {
                    socket.bind_again(task, address::read_as(socket.family, own)?, *is_listening, peer.is_some())?;
                }
                if let Some(peer) = peer {
                    let to = address::read_as(socket.family, peer)?;
                    socket.connect(task, peer).about(format!("can't send to {to}"))?;
                }
            }
            _ => return Err(Problem::malformed()),
        }
        Ok(socket)
    }

    fn bind_again(&self, task: &Task, own: Address, is_listening: bool, is_client: bool) -> Outcome<()> {
        // The source's connections linger on this port for a while.
        let reuses = host::query(&self.stream, Query::Option(SocketOption::ReuseAddress))? as i32;
        let set_reuse = |on| host::change(&self.stream, &Change::Option(SocketOption::ReuseAddress, on));
        set_reuse(reuses | i32::from(is_listening))?;
        let outcome = match is_listening {
            true => self.expose(&Change::Bind(own), false, || Ok(own)).and_then(|()| self.listen(task, MAX_BACKLOG)),
            false => host::change(&self.stream, &Change::Bind(own)).map(drop),
        };
        set_reuse(reuses)?;
        match outcome {
            // The host chose a client's port, and will choose another.
            Err(_) if is_client => Ok(()),
            Err(Errno::EACCES) if !is_listening && own.ip().is_unspecified() => Ok(()),
            Err(Errno::EACCES) => refuse!("the policy doesn't let it listen at {own}; allow with --listen {own}"),
            Err(Errno::EADDRINUSE) => refuse!("can't listen at {own}, which is in use; end what uses it"),
            Err(Errno::EADDRNOTAVAIL) => refuse!("can't listen at {own}, which this machine doesn't have"),
            other => other.about(format!("can't listen at {own}")),
        }
    }

    /// Connects to a server of its own that never accepts, whose end then resets the connection.
    fn sever(&self) -> Result<()> {
        let server = Self::new(AF_INET, SOCK_STREAM, 0)?;
        host::change(&server.stream, &Change::Bind(Address::new(Ipv4Addr::LOCALHOST.into(), 0)))?;
        host::change(&server.stream, &Change::Listen(1))?;
        if self.family == Family::V6 {
            host::change(&self.stream, &Change::Option(SocketOption::V6Only, 0))?;
        }
        let until = |stream: &pal_abi::Handle, interest| -> Result<usize> {
            let (event, deadline) =
                (pal().stream_get_event(stream, interest)?, host::now(Clock::Monotonic) + 10 * SECOND);
            let wait = Wait { deadline: Deadline::monotonic(deadline), interruptible: false };
            Ok(pal().objects_wait_any([WaitItem::new(&event)].as_mut_slice().into(), &wait)?)
        };
        let connect = Change::Connect(server.own()?);
        if let Err(errno) = host::change(&self.stream, &connect) {
            // The second attempt collects the success, without which the reset would count as a refusal.
            Some(errno).filter(|errno| *errno != Errno::EINPROGRESS).map_or(Ok(()), Err)?;
            until(&self.stream, Readiness::WRITE).and_then(|_| host::change(&self.stream, &connect))?;
        }
        until(&server.stream, Readiness::READ)?;
        drop(server);
        until(&self.stream, Readiness::READ).map(drop)
    }
}
