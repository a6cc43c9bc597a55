//! The options of TCP and UDP sockets.

use super::{InetSocket, protocol_number};
use crate::errno::{Errno, Result, ensure};
use crate::host;
use crate::net::options::{Setting, number, parse};
use alloc::vec::Vec;
use linux_raw_sys::net::*;
use pal_abi::{Change, Family, Protocol, Query, SocketOption};
use zerocopy::IntoBytes;

pub const IP: u32 = IPPROTO_IP as u32;
pub const IPV6: u32 = IPPROTO_IPV6 as u32;
const TCP: u32 = IPPROTO_TCP as u32;
const UDP: u32 = IPPROTO_UDP as u32;

fn hosts(level: u32, name: u32) -> Option<SocketOption> {
    use SocketOption::*;
    Some(match (level, name) {
        (SOL_SOCKET, SO_REUSEADDR) => ReuseAddress,
        (SOL_SOCKET, SO_REUSEPORT) => ReusePort,
        (SOL_SOCKET, SO_KEEPALIVE) => KeepAlive,
        (SOL_SOCKET, SO_BROADCAST) => Broadcast,
        (SOL_SOCKET, SO_OOBINLINE) => UrgentInline,
        (SOL_SOCKET, SO_SNDBUF) => SendBuffer,
        (SOL_SOCKET, SO_RCVBUF) => ReceiveBuffer,
        (SOL_SOCKET, SO_RCVLOWAT) => ReceiveLowWater,
        (IP, IP_TTL) => HopsV4,
        (IP, IP_MULTICAST_TTL) => MulticastHopsV4,
        (IP, IP_MULTICAST_LOOP) => MulticastLoopV4,
        (IP, IP_TOS) => TrafficClassV4,
        (IP, IP_MTU_DISCOVER) => FragmentsV4,
        (IP, IP_MTU) => PathMtuV4,
        (IPV6, IPV6_V6ONLY) => V6Only,
        (IPV6, IPV6_UNICAST_HOPS) => HopsV6,
        (IPV6, IPV6_MULTICAST_HOPS) => MulticastHopsV6,
        (IPV6, IPV6_MULTICAST_LOOP) => MulticastLoopV6,
        (IPV6, IPV6_TCLASS) => TrafficClassV6,
        (IPV6, IPV6_MTU_DISCOVER) => FragmentsV6,
        (IPV6, IPV6_MTU) => PathMtuV6,
        (TCP, TCP_NODELAY) => NoDelay,
        (TCP, TCP_CORK) => Cork,
        (TCP, TCP_QUICKACK) => QuickAcknowledge,
        (TCP, TCP_MAXSEG) => SegmentSize,
        (TCP, TCP_KEEPIDLE) => KeepAliveIdle,
        (TCP, TCP_KEEPINTVL) => KeepAliveInterval,
        (TCP, TCP_KEEPCNT) => KeepAliveProbes,
        (TCP, TCP_SYNCNT) => ConnectRetries,
        (TCP, TCP_USER_TIMEOUT) => AcknowledgeTimeout,
        (TCP, TCP_DEFER_ACCEPT) => DeferAccept,
        (TCP, TCP_NOTSENT_LOWAT) => UnsentLowWater,
        (TCP, TCP_WINDOW_CLAMP) => WindowLimit,
        (TCP, TCP_FASTOPEN) => FastOpenQueue,
        _ => return None,
    })
}

/// Whether the host has a part in this `SOL_SOCKET` option.
pub fn is_hosts(name: u32) -> bool {
    name == SO_LINGER || hosts(SOL_SOCKET, name).is_some()
}

/// Switches that ask for a part of each datagram's label.
const LABEL_SWITCHES: [(u32, u32); 6] = [
    (IP, IP_PKTINFO),
    (IP, IP_RECVTTL),
    (IP, IP_RECVTOS),
    (IPV6, IPV6_RECVPKTINFO),
    (IPV6, IPV6_RECVHOPLIMIT),
    (IPV6, IPV6_RECVTCLASS),
];
/// Switches that have no effect. Resolvers and runtimes give up if they can't set them.
const IDLE_SWITCHES: [(u32, u32); 3] = [(IP, IP_RECVERR), (IPV6, IPV6_RECVERR), (IP, IP_BIND_ADDRESS_NO_PORT)];

/// The bit of one of those in [`Setting::FamilySwitches`].
fn kept(level: u32, name: u32) -> Option<u64> {
    LABEL_SWITCHES.iter().chain(&IDLE_SWITCHES).position(|kept| *kept == (level, name)).map(|index| 1 << index)
}

/// The level and name of each option beyond `SOL_SOCKET` that only the guest changes.
pub fn settable_options() -> impl Iterator<Item = (u32, u32)> {
    use SocketOption::{PathMtuV4, PathMtuV6, QuickAcknowledge, SegmentSize};
    const NAMES: u32 = 80;
    let all = [IP, IPV6, TCP].into_iter().flat_map(|level| (1..NAMES).map(move |name| (level, name)));
    all.filter(|&(level, name)| match hosts(level, name) {
        Some(PathMtuV4 | PathMtuV6 | QuickAcknowledge | SegmentSize) => false,
        option => option.is_some() || kept(level, name).is_some(),
    })
}

impl InetSocket {
    pub(super) fn is_kept_on(&self, level: u32, name: u32) -> bool {
        kept(level, name).is_some_and(|bit| self.options.get(Setting::FamilySwitches) & bit != 0)
    }

    pub(super) fn wants_labels(&self) -> bool {
        self.options.get(Setting::FamilySwitches) & ((1 << LABEL_SWITCHES.len()) - 1) != 0
    }

    fn has_level(&self, level: u32) -> bool {
        match level {
            IPV6 => self.family == Family::V6,
            TCP => self.protocol == Protocol::Tcp,
            UDP => self.protocol == Protocol::Udp,
            _ => matches!(level, SOL_SOCKET | IP),
        }
    }

    pub(super) fn read_option(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        if !self.has_level(level) {
            return Err(if self.family == Family::V4 { Errno::EOPNOTSUPP } else { Errno::ENOPROTOOPT });
        }
        if let Some(option) = hosts(level, name) {
            return host::query(&self.stream, Query::Option(option)).map(number);
        }
        Ok(match (level, name) {
            (SOL_SOCKET, SO_ERROR) => {
                number(host::query(&self.stream, Query::Failure).map_or_else(Errno::number, |_| 0))
            }
            (SOL_SOCKET, SO_PROTOCOL) => number(protocol_number(self.protocol)),
            (SOL_SOCKET, SO_ACCEPTCONN) => number(self.is_listening()?),
            (SOL_SOCKET, SO_LINGER) => {
                [number(self.options.is_on(name)), number(self.options.get(Setting::LingerSeconds))].concat()
            }
            (SOL_SOCKET, SO_PEERCRED) => [0, u32::MAX, u32::MAX].as_bytes().into(),
            // sshd looks for source routes.
            (IP, IP_OPTIONS) => Vec::new(),
            (TCP, TCP_INFO) => self.tcp_info()?,
            _ => number(self.options.get(Setting::FamilySwitches) & kept(level, name).ok_or(Errno::ENOPROTOOPT)? != 0),
        })
    }

    /// `struct tcp_info`, as far as `tcpi_total_retrans`.
    fn tcp_info(&self) -> Result<Vec<u8>> {
        let (status, mut words) = (self.status()?, [0u32; 26]);
        words[0] = status.state as u32;
        (words[4], words[6], words[20]) = (status.segment_size, status.outstanding, status.congestion_window);
        (words[17], words[18], words[25]) = (status.round_trip, status.round_trip_variance, status.retransmissions);
        Ok(words.as_bytes().into())
    }

    pub(super) fn write_option(&self, level: u32, name: u32, value: &[u8]) -> Result<()> {
        ensure!(self.has_level(level), ENOPROTOOPT);
        let set = |option, value| host::change(&self.stream, &Change::Option(option, value)).map(drop);
        let integer = || match value {
            [byte] | [byte, _] | [byte, _, _] if level == IP => Ok(i32::from(*byte)),
            _ => parse::<i32>(value),
        };
        if let Some(option) = hosts(level, name) {
            return set(option, integer()?);
        }
        if (level, name) == (SOL_SOCKET, SO_LINGER) {
            let [on, seconds] = parse::<[u32; 2]>(value)?;
            set(SocketOption::ResetOnClose, (on != 0 && seconds == 0).into())?;
            self.options.set_linger(on != 0, seconds);
            return Ok(());
        }
        let (bit, switches) = (kept(level, name).ok_or(Errno::ENOPROTOOPT)?, self.options.get(Setting::FamilySwitches));
        self.options.set(Setting::FamilySwitches, if integer()? == 0 { switches & !bit } else { switches | bit });
        if self.wants_labels() && self.protocol == Protocol::Udp { set(SocketOption::Labels, 1) } else { Ok(()) }
    }
}
