//! Linux's forms of addresses and socket options, and where the sandbox's private loopback lies on the host.

use crate::sys::{self, Errno, Fd};
use crate::syscall;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use linux_raw_sys::errno::{EINVAL, ENOTSOCK};
use linux_raw_sys::net::*;
use pal_abi::{Address, SocketOption, TcpState, TcpStatus};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const LEVEL_IP: u32 = IPPROTO_IP as u32;
pub const LEVEL_IPV6: u32 = IPPROTO_IPV6 as u32;
pub const LEVEL_TCP: u32 = IPPROTO_TCP as u32;

/// The level and the name of an option. All but `SO_LINGER` are one `int`.
pub fn option_name(option: SocketOption) -> (u32, u32) {
    use SocketOption::*;
    match option {
        ReuseAddress => (SOL_SOCKET, SO_REUSEADDR),
        ReusePort => (SOL_SOCKET, SO_REUSEPORT),
        KeepAlive => (SOL_SOCKET, SO_KEEPALIVE),
        Broadcast => (SOL_SOCKET, SO_BROADCAST),
        UrgentInline => (SOL_SOCKET, SO_OOBINLINE),
        ResetOnClose => (SOL_SOCKET, SO_LINGER),
        SendBuffer => (SOL_SOCKET, SO_SNDBUF),
        ReceiveBuffer => (SOL_SOCKET, SO_RCVBUF),
        ReceiveLowWater => (SOL_SOCKET, SO_RCVLOWAT),
        V6Only => (LEVEL_IPV6, IPV6_V6ONLY),
        HopsV4 => (LEVEL_IP, IP_TTL),
        HopsV6 => (LEVEL_IPV6, IPV6_UNICAST_HOPS),
        MulticastHopsV4 => (LEVEL_IP, IP_MULTICAST_TTL),
        MulticastHopsV6 => (LEVEL_IPV6, IPV6_MULTICAST_HOPS),
        MulticastLoopV4 => (LEVEL_IP, IP_MULTICAST_LOOP),
        MulticastLoopV6 => (LEVEL_IPV6, IPV6_MULTICAST_LOOP),
        TrafficClassV4 => (LEVEL_IP, IP_TOS),
        TrafficClassV6 => (LEVEL_IPV6, IPV6_TCLASS),
        FragmentsV4 => (LEVEL_IP, IP_MTU_DISCOVER),
        FragmentsV6 => (LEVEL_IPV6, IPV6_MTU_DISCOVER),
        PathMtuV4 => (LEVEL_IP, IP_MTU),
        PathMtuV6 => (LEVEL_IPV6, IPV6_MTU),
        Labels => (LEVEL_IP, IP_PKTINFO),
        NoDelay => (LEVEL_TCP, TCP_NODELAY),
        Cork => (LEVEL_TCP, TCP_CORK),
        QuickAcknowledge => (LEVEL_TCP, TCP_QUICKACK),
        SegmentSize => (LEVEL_TCP, TCP_MAXSEG),
        KeepAliveIdle => (LEVEL_TCP, TCP_KEEPIDLE),
        KeepAliveInterval => (LEVEL_TCP, TCP_KEEPINTVL),
        KeepAliveProbes => (LEVEL_TCP, TCP_KEEPCNT),
        ConnectRetries => (LEVEL_TCP, TCP_SYNCNT),
        AcknowledgeTimeout => (LEVEL_TCP, TCP_USER_TIMEOUT),
        DeferAccept => (LEVEL_TCP, TCP_DEFER_ACCEPT),
        UnsentLowWater => (LEVEL_TCP, TCP_NOTSENT_LOWAT),
        WindowLimit => (LEVEL_TCP, TCP_WINDOW_CLAMP),
        FastOpenQueue => (LEVEL_TCP, TCP_FASTOPEN),
    }
}

/// Fills `value` with an option, and gives its length.
pub fn get_option(socket: Fd, (level, name): (u32, u32), value: &mut [u8]) -> sys::Result<usize> {
    // The length of a filter counts instructions, not bytes.
    assert!((level, name) != (SOL_SOCKET, SO_GET_FILTER));
    let mut len = value.len() as u32;
    // SAFETY: the kernel writes within `value`, and to `len`.
    unsafe { syscall!(__NR_getsockopt, socket, level, name, value.as_mut_ptr(), &raw mut len) }?;
    Ok(len as usize)
}

pub fn get_number(socket: Fd, name: (u32, u32)) -> sys::Result<i32> {
    let mut value = 0i32;
    get_option(socket, name, value.as_mut_bytes()).map(|_| value)
}

pub fn set_option(socket: Fd, (level, name): (u32, u32), value: &[u8]) -> sys::Result<()> {
    // SAFETY: the kernel only reads.
    unsafe { syscall!(__NR_setsockopt, socket, level, name, value.as_ptr(), value.len()) }.map(drop)
}

/// The start of `struct tcp_info` is a byte of state, and then, from its third word, numbers.
pub fn tcp_status(socket: Fd) -> sys::Result<TcpStatus> {
    use TcpState::*;
    const STATES: [TcpState; 11] =
        [Established, SynSent, SynReceived, FinWait1, FinWait2, TimeWait, Closed, CloseWait, LastAck, Listen, Closing];
    let mut info = [0u32; 26];
    get_option(socket, (LEVEL_TCP, TCP_INFO), info.as_mut_bytes())?;
    Ok(TcpStatus {
        state: STATES.into_iter().find(|state| *state as u8 == info[0] as u8).unwrap_or(SynReceived),
        segment_size: info[4],
        outstanding: info[6],
        round_trip: info[17],
        round_trip_variance: info[18],
        congestion_window: info[20],
        retransmissions: info[25],
    })
}

/// A `sockaddr_in6`, or a `sockaddr_in`, whose address is where the other has its flow label.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct RawAddress {
    family: u16,
    port: [u8; 2],
    v4: [u8; 4],
    v6: [u8; 16],
    scope: u32,
}

impl From<Address> for RawAddress {
    fn from(Address { octets, scope, port }: Address) -> Self {
        Self { family: AF_INET6 as u16, port: port.to_be_bytes(), v4: [0; 4], v6: octets, scope }
    }
}

impl RawAddress {
    /// For a socket of IPv4, which can't take the other form.
    pub fn v4(ip: Ipv4Addr, port: u16) -> Self {
        Self { family: AF_INET as u16, port: port.to_be_bytes(), v4: ip.octets(), ..Self::default() }
    }

    /// `None` if it is of another family.
    pub fn parse(&self) -> Option<Address> {
        let port = u16::from_be_bytes(self.port);
        match u32::from(self.family) {
            AF_INET => Some(Address::new(self.v4.into(), port)),
            AF_INET6 => Some(Address { octets: self.v6, scope: self.scope, port }),
            _ => None,
        }
    }
}

/// The host's address of the peer that a socket has, is connecting to, or last had.
pub fn peer_of(socket: Fd) -> sys::Result<Address> {
    // This option takes no more room than its answer fills.
    let mut peer = RawAddress::default();
    get_option(socket, (SOL_SOCKET, SO_PEERNAME), &mut peer.as_mut_bytes()[..size_of::<sockaddr_in>()]).map_err(
        // A Unix socket's name may be shorter.
        |errno| if errno.0 == EINVAL { Errno(ENOTSOCK) } else { errno },
    )?;
    if u32::from(peer.family) == AF_INET6 {
        get_option(socket, (SOL_SOCKET, SO_PEERNAME), peer.as_mut_bytes())?;
    }
    peer.parse().ok_or(Errno(ENOTSOCK))
}

/// On the host, a private address is `127.(192 + SLOT).PORT_HIGH.PORT_LOW`, and all of a sandbox's have one port,
/// which the monitor reserves. A slot stands for one of the guest's loopback addresses.
pub mod private {
    use super::*;

    const FIRST: u8 = 192;
    /// 0 is for `::1`, and those between are for `127.0.0.SLOT`.
    const HOSTNAME_SLOT: u8 = 62;
    /// Where Debian puts a machine's own name.
    const HOSTNAME: [u8; 4] = [127, 0, 1, 1];
    /// Where the monitor holds the port. It is in no slot.
    pub const RESERVATION: Ipv4Addr = Ipv4Addr::new(127, 255, 0, 1);

    /// Whether the host's `address` is in the range that private addresses take.
    pub fn is_in_range(address: &Address) -> bool {
        matches!(address.ip(), IpAddr::V4(ip) if matches!(ip.octets(), [127, FIRST..=255, ..]))
    }

    /// Where the guest's `address` lies on the host. `None` if it can't be private.
    pub fn on_host(address: &Address, reserved_port: u16) -> Option<Address> {
        let slot = match address.ip() {
            IpAddr::V6(ip) => ip.is_loopback().then_some(0)?,
            IpAddr::V4(ip) => match ip.octets() {
                [127, 0, 0, slot @ 1..HOSTNAME_SLOT] => slot,
                HOSTNAME => HOSTNAME_SLOT,
                _ => return None,
            },
        };
        let [high, low] = address.port.to_be_bytes();
        Some(Address::new([127, FIRST + slot, high, low].into(), reserved_port))
    }

    /// How the guest sees the host's `address`. One that holds port 0 is a client's, whose own port shows.
    pub fn in_guest(address: Address) -> Address {
        let IpAddr::V4(ip) = address.ip() else { return address };
        let [127, second @ FIRST..=254, high, low] = ip.octets() else { return address };
        let ip = match second - FIRST {
            0 => Ipv6Addr::LOCALHOST.into(),
            HOSTNAME_SLOT => HOSTNAME.into(),
            slot => [127, 0, 0, slot].into(),
        };
        Address::new(ip, Some(u16::from_be_bytes([high, low])).filter(|port| *port != 0).unwrap_or(address.port))
    }

    /// An IP option with a secret in it, which the sandbox's packets to its private addresses carry.
    pub type Badge = [u8; 12];

    /// A full "record route" option, which hosts pass on as it is.
    pub fn badge(secret: [u8; 8]) -> Badge {
        let mut option = [IPOPT_RR as u8, 11, 12, 0, 0, 0, 0, 0, 0, 0, 0, IPOPT_END as u8];
        option[3..11].copy_from_slice(&secret);
        option
    }

    /// The badge that a socket sends. An accepted one echoes its client's.
    pub fn badge_of(socket: Fd) -> Option<Badge> {
        let mut badge = Badge::default();
        get_option(socket, (LEVEL_IP, IP_OPTIONS), &mut badge).is_ok_and(|len| len > 0).then_some(badge)
    }
}

#[cfg(test)]
mod tests {
    use super::private::*;
    use super::*;

    #[test]
    fn a_private_address_comes_back_as_it_went() {
        for ip in ["::1", "127.0.0.1", "127.0.0.61", "127.0.1.1"] {
            for port in [1, 8080, 65535] {
                let address = Address::new(ip.parse().unwrap(), port);
                let hosts = on_host(&address, 40000).unwrap();
                assert!(is_in_range(&hosts) && hosts.port == 40000 && !is_in_range(&address));
                assert_eq!(in_guest(hosts), address);
            }
        }
        for ip in ["::", "0.0.0.0", "127.0.0.0", "127.0.0.62", "10.0.0.1", "127.255.0.1"] {
            let address = Address::new(ip.parse().unwrap(), 80);
            assert_eq!((on_host(&address, 40000), in_guest(address)), (None, address));
        }
    }
}
