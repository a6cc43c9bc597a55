//! Which addresses a sandbox may use.

use pal_abi::{Address, Protocol};
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

/// The addresses that a rule is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hosts {
    /// `*`.
    Any,
    /// Those that share this many first bits with this one. An IPv6 range holds no IPv4 address, mapped or not.
    Range(IpAddr, u8),
    /// In a connect rule: those that this name has. It is in lower case, with no last dot.
    Name(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// `None` for both.
    pub protocol: Option<Protocol>,
    pub hosts: Hosts,
    pub ports: RangeInclusive<u16>,
}

/// `*` as a port. No other range has port 0, with which a program lets the host choose.
pub const ANY_PORT: RangeInclusive<u16> = 0..=u16::MAX;

#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub listen: Vec<Rule>,
    pub connect: Vec<Rule>,
    pub deny: Vec<Rule>,
    /// This machine's own addresses, which `*` leaves out.
    pub local: Vec<IpAddr>,
}

/// What `*` leaves out of a connect rule: all that leads to this machine or to its own networks.
const NOT_PUBLIC: &[(IpAddr, u8)] = &[
    (v4(0, 0), 8),
    (v4(10, 0), 8),
    (v4(100, 64), 10),
    (v4(127, 0), 8),
    (v4(169, 254), 16),
    (v4(172, 16), 12),
    (v4(192, 0), 24),
    (v4(192, 168), 16),
    (v4(198, 18), 15),
    // Multicast, reserved and broadcast.
    (v4(224, 0), 3),
    // Unspecified, loopback and IPv4-compatible.
    (v6([0, 0, 0]), 96),
    // A site's own IPv4 translator.
    (v6([0x64, 0xff9b, 1]), 48),
    (v6([0xfc00, 0, 0]), 7),
    // Link-local and site-local.
    (v6([0xfe80, 0, 0]), 9),
    (v6([0xff00, 0, 0]), 8),
];
/// The well-known prefix of IPv4 translators.
const NAT64: (IpAddr, u8) = (v6([0x64, 0xff9b, 0]), 96);

const fn v4(first: u8, second: u8) -> IpAddr {
    IpAddr::V4(Ipv4Addr::new(first, second, 0, 0))
}

const fn v6([first, second, third]: [u16; 3]) -> IpAddr {
    IpAddr::V6(Ipv6Addr::new(first, second, third, 0, 0, 0, 0, 0))
}

pub(crate) fn is_within(ip: IpAddr, (base, prefix): (IpAddr, u8)) -> bool {
    let shared = match (ip, base) {
        (IpAddr::V4(ip), IpAddr::V4(base)) => (ip.to_bits() ^ base.to_bits()).leading_zeros(),
        (IpAddr::V6(ip), IpAddr::V6(base)) => (ip.to_bits() ^ base.to_bits()).leading_zeros(),
        _ => return false,
    };
    shared >= prefix.into()
}

/// The IPv4 address that a translator would pass `ip` on to, or else `ip`.
fn beyond_translator(ip: IpAddr) -> IpAddr {
    match ip {
        IpAddr::V6(v6) if is_within(ip, NAT64) => Ipv4Addr::from_bits(v6.to_bits() as u32).into(),
        _ => ip,
    }
}

/// Whether `text` can only be a name. The host's resolver would read one that ends in a number as an address.
pub fn is_host_name(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
    let is_label =
        |label: &str| (1..=63).contains(&label.len()) && !label.starts_with('-') && label.bytes().all(is_plain);
    let is_number = |label: &str| label.starts_with("0x") || label.bytes().all(|byte| byte.is_ascii_digit());
    text.len() <= 253 && text.split('.').all(is_label) && !text.rsplit('.').next().is_some_and(is_number)
}

impl Rule {
    fn name(&self) -> Option<&str> {
        if let Hosts::Name(name) = &self.hosts { Some(name) } else { None }
    }

    fn has_port(&self, protocol: Protocol, port: u16) -> bool {
        self.protocol.is_none_or(|own| own == protocol) && self.ports.contains(&port)
    }

    /// For `listen` and `deny`, where an unspecified address stands for every other, and `::` for IPv4 too.
    fn covers(&self, ip: IpAddr) -> bool {
        match self.hosts {
            Hosts::Range(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 32) => ip.is_ipv4(),
            Hosts::Range(IpAddr::V6(Ipv6Addr::UNSPECIFIED), 128) => true,
            _ => self.has_host(ip),
        }
    }

    fn has_host(&self, ip: IpAddr) -> bool {
        match self.hosts {
            Hosts::Any => true,
            Hosts::Name(_) => false,
            Hosts::Range(base, prefix) => is_within(ip, (base, prefix)),
        }
    }
}

impl Rules {
    /// Whether the host may reach the sandbox at `address`.
    pub fn lets_listen(&self, protocol: Protocol, address: &Address) -> bool {
        self.listen.iter().any(|rule| rule.has_port(protocol, address.port) && rule.covers(address.ip()))
    }

    pub fn denies(&self, protocol: Protocol, address: &Address) -> bool {
        let ip = address.as_destination().ip();
        let is_named = |rule: &Rule| rule.covers(ip) || rule.covers(beyond_translator(ip));
        self.deny.iter().any(|rule| rule.has_port(protocol, address.port) && is_named(rule))
    }

    /// The hosts that connect rules name with this port.
    pub fn names_for(&self, protocol: Protocol, port: u16) -> impl Iterator<Item = &str> {
        self.connect.iter().filter(move |rule| rule.has_port(protocol, port)).filter_map(Rule::name)
    }

    pub fn has_name(&self, name: &str) -> bool {
        self.connect.iter().any(|rule| rule.name() == Some(name))
    }

    pub fn lets_look_up(&self, name: &str) -> bool {
        self.has_name(name) || self.connect.iter().any(|rule| matches!(rule.hosts, Hosts::Any | Hosts::Range(_, 0)))
    }

    /// By the rules that give addresses, not names.
    pub fn lets_connect(&self, protocol: Protocol, address: &Address) -> bool {
        let ip = address.as_destination().ip();
        let is_public = || {
            !self.local.contains(&beyond_translator(ip))
                && !NOT_PUBLIC.iter().any(|range| is_within(beyond_translator(ip), *range))
        };
        let allows = |rule: &Rule| rule.has_host(ip) && (rule.hosts != Hosts::Any || is_public());
        self.connect.iter().any(|rule| rule.has_port(protocol, address.port) && allows(rule))
            && !self.denies(protocol, address)
    }
}

/// As a user writes it.
impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.protocol {
            Some(Protocol::Tcp) => write!(out, "tcp:")?,
            Some(Protocol::Udp) => write!(out, "udp:")?,
            None => {}
        }
        write!(out, "{}", self.hosts)?;
        match (*self.ports.start(), *self.ports.end()) {
            _ if self.ports == ANY_PORT => write!(out, ":*"),
            (first, last) if first == last => write!(out, ":{first}"),
            (first, last) => write!(out, ":{first}-{last}"),
        }
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => write!(out, "*"),
            Self::Name(name) => write!(out, "{name}"),
            Self::Range(IpAddr::V4(ip), 32) => write!(out, "{ip}"),
            Self::Range(IpAddr::V4(ip), prefix) => write!(out, "{ip}/{prefix}"),
            Self::Range(IpAddr::V6(ip), 128) => write!(out, "[{ip}]"),
            Self::Range(IpAddr::V6(ip), prefix) => write!(out, "[{ip}]/{prefix}"),
        }
    }
}
