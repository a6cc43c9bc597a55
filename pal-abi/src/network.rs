//! `tcp:` and `udp:` streams.
//!
//! One starts with no address, so that it can be given options and be watched before it has one.
//! [`Change::Connect`](crate::Change::Connect) makes it a client. [`Change::Bind`](crate::Change::Bind) makes it a
//! `udp.srv:`, and with [`Change::Listen`](crate::Change::Listen) a `tcp.srv:`. The host judges each address by the
//! sandbox's rules, and gives [`Error::Denied`](crate::Error::Denied) for one that they don't allow.

use core::fmt;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use serde::{Deserialize, Serialize};

/// Which addresses a stream can have.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Family {
    /// IPv4.
    V4,
    /// IPv6, and IPv4 too unless [`SocketOption::V6Only`] is on.
    V6,
}

/// What a stream carries.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Protocol {
    /// Bytes, on a connection.
    Tcp,
    /// Datagrams.
    Udp,
}

/// An IP address and a port. An IPv4 address has one form in both families: `::ffff:a.b.c.d`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address {
    /// The address, in network order.
    pub octets: [u8; 16],
    /// The interface of a link-local IPv6 address; else 0.
    pub scope: u32,
    /// The port.
    pub port: u16,
}

impl Address {
    /// An address with no scope.
    pub const fn new(ip: IpAddr, port: u16) -> Self {
        let ip = match ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        Self { octets: ip.octets(), scope: 0, port }
    }

    /// Any address of the family, and any port.
    pub const fn any(family: Family) -> Self {
        match family {
            Family::V4 => Self::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0),
            Family::V6 => Self::new(IpAddr::V6(Ipv6Addr::UNSPECIFIED), 0),
        }
    }

    /// The address alone: IPv4, if it is one.
    pub fn ip(&self) -> IpAddr {
        Ipv6Addr::from(self.octets).to_canonical()
    }

    /// Where a connection to this address leads: to loopback, if it is unspecified.
    pub fn as_destination(self) -> Self {
        match self.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Self::new(Ipv4Addr::LOCALHOST.into(), self.port),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Self::new(Ipv6Addr::LOCALHOST.into(), self.port),
            _ => self,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        SocketAddr::new(self.ip(), self.port).fmt(formatter)
    }
}

/// What goes with a datagram. On a read, a host fills in more than the peer only with [`SocketOption::Labels`].
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    /// Where it goes, or where it came from.
    pub peer: Address,
    /// The address at this end, with no port; unspecified to let the host choose. On a read, its scope is the interface.
    pub local: Address,
    /// Its hop limit.
    pub hops: i32,
    /// Its traffic class.
    pub class: i32,
}

impl Label {
    /// In place of a number: the stream's own setting, or unknown.
    pub const UNSET: i32 = -1;

    /// A label with a peer alone.
    pub const fn to(peer: Address) -> Self {
        Self { peer, local: Address::any(Family::V6), hops: Self::UNSET, class: Self::UNSET }
    }
}

/// What [`Change::Bind`](crate::Change::Bind) and [`Change::Listen`](crate::Change::Listen) give for a loopback
/// address that only this sandbox can reach. For any other they give 0.
pub const PRIVATE_ADDRESS: u64 = 1;

/// Where a host answers DNS queries over UDP, for the names that the rules allow, unless a rule leads elsewhere.
pub const NAME_SERVER: Address = Address::new(IpAddr::V4(Ipv4Addr::new(127, 0, 0, 53)), 53);

/// A number that tunes a `tcp:` or `udp:` stream. A switch is 0 or 1. A connection inherits its server's.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SocketOption {
    /// Switch: bind although closed connections still have the port.
    ReuseAddress,
    /// Switch: share the port with other servers that have this on.
    ReusePort,
    /// Switch: probe an idle connection.
    KeepAlive,
    /// Switch: allow datagrams to a broadcast address.
    Broadcast,
    /// Switch: leave urgent data among the other bytes.
    UrgentInline,
    /// Switch: closing resets the connection, and drops what is unsent.
    ResetOnClose,
    /// Bytes of buffer for sending. The host may round it, and a query gives what it chose.
    SendBuffer,
    /// The same for receiving.
    ReceiveBuffer,
    /// The stream isn't readable until it has this many bytes.
    ReceiveLowWater,
    /// Switch: an IPv6 stream takes no IPv4 traffic.
    V6Only,
    /// The time to live of IPv4 packets; -1 for the default, as in the next three.
    HopsV4,
    /// The hop limit of IPv6 packets.
    HopsV6,
    /// The time to live of IPv4 multicast.
    MulticastHopsV4,
    /// The hop limit of IPv6 multicast.
    MulticastHopsV6,
    /// Switch: this machine hears the stream's IPv4 multicast.
    MulticastLoopV4,
    /// The same for IPv6.
    MulticastLoopV6,
    /// The type-of-service byte of IPv4 packets.
    TrafficClassV4,
    /// The traffic class of IPv6 packets.
    TrafficClassV6,
    /// For IPv4: 0 fragments, 1 discovers the path's MTU, 2 never fragments, and 3 ignores the path's MTU too.
    FragmentsV4,
    /// The same for IPv6.
    FragmentsV6,
    /// Query only: the MTU of the path to an IPv4 peer.
    PathMtuV4,
    /// The same for IPv6.
    PathMtuV6,
    /// Switch: fill in the whole [`Label`] of each datagram that arrives.
    Labels,
    /// Switch: send small writes at once.
    NoDelay,
    /// Switch: send only full segments.
    Cork,
    /// Switch: acknowledge at once, for now.
    QuickAcknowledge,
    /// The largest segment, in bytes.
    SegmentSize,
    /// Idle seconds before the first probe.
    KeepAliveIdle,
    /// Seconds between probes.
    KeepAliveInterval,
    /// Unanswered probes that end the connection.
    KeepAliveProbes,
    /// How often an unanswered request to connect is repeated.
    ConnectRetries,
    /// Milliseconds that data may go unacknowledged; 0 for the default.
    AcknowledgeTimeout,
    /// Seconds that a server holds back a connection which has sent nothing.
    DeferAccept,
    /// The stream isn't writable while this many bytes are unsent.
    UnsentLowWater,
    /// The largest window to offer, in bytes.
    WindowLimit,
    /// How many connections to a server may bring data before their handshake ends.
    FastOpenQueue,
}

/// The states of RFC 9293.
#[repr(u8)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the RFC defines them")]
pub enum TcpState {
    Established = 1,
    SynSent,
    SynReceived,
    FinWait1,
    FinWait2,
    TimeWait,
    #[default]
    Closed,
    CloseWait,
    LastAck,
    Listen,
    Closing,
}

/// How a `tcp:` stream is doing. A host gives 0 for what it doesn't know.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TcpStatus {
    /// Its state.
    pub state: TcpState,
    /// The smoothed round trip, in microseconds.
    pub round_trip: u32,
    /// Its variance.
    pub round_trip_variance: u32,
    /// The size of the segments that it sends.
    pub segment_size: u32,
    /// The congestion window, in segments.
    pub congestion_window: u32,
    /// Segments sent again so far.
    pub retransmissions: u32,
    /// Segments in flight; of a server, connections that wait.
    pub outstanding: u32,
}
