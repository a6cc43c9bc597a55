//! Reads a network rule as a user writes it.

use crate::{ANY_PORT, Hosts, Rule, is_host_name};
use pal_abi::Protocol;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::str::FromStr;

/// The length of the prefix that maps IPv4 into IPv6.
const MAPPED_PREFIX: u8 = 96;

type Result<T> = std::result::Result<T, String>;

macro_rules! fail {
    ($($words:tt)*) => { return Err(format!($($words)*)) };
}

impl FromStr for Rule {
    /// What is wrong with it.
    type Err = String;

    fn from_str(text: &str) -> Result<Self> {
        let (protocol, rest) = match text.split_once(':') {
            Some((scheme, _)) if text.contains("://") => fail!("leave out `{:.80}://`, and give the port", scheme),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("tcp") => (Some(Protocol::Tcp), rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("udp") => (Some(Protocol::Udp), rest),
            _ => (None, text),
        };
        match rest.rsplit_once(':').filter(|(_, port)| !port.contains(']')) {
            Some((address, port)) => Ok(Rule { protocol, hosts: hosts(address)?, ports: ports(port)? }),
            None if number::<u32>(rest).is_some() => fail!("it has no address"),
            None => fail!("it has no port"),
        }
    }
}

/// Digits alone, with no sign.
fn number<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

fn ports(text: &str) -> Result<RangeInclusive<u16>> {
    let port = |text| match number(text) {
        Some(port @ 1..) => Ok(port),
        _ => fail!("`{:.80}` isn't a port, which is from 1 to 65535, or * for any", text),
    };
    match text.split_once('-') {
        None if text == "*" => Ok(ANY_PORT),
        None => port(text).map(|port| port..=port),
        Some((first, last)) if port(first)? > port(last)? => fail!("the lower port comes first"),
        Some((first, last)) => Ok(port(first)?..=port(last)?),
    }
}

fn hosts(text: &str) -> Result<Hosts> {
    if text == "*" {
        return Ok(Hosts::Any);
    }
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    if is_host_name(&name) {
        return Ok(Hosts::Name(name));
    }
    // An IPv6 prefix may stand inside the brackets or after them.
    let (is_v6, bare) = (text.starts_with('[') && text.contains(']'), text.replacen('[', "", 1).replacen(']', "", 1));
    let (address, prefix) = bare.split_once('/').map_or((&*bare, None), |(address, prefix)| (address, Some(prefix)));
    let (ip, bits) = match (address.parse::<Ipv4Addr>(), address.parse::<Ipv6Addr>()) {
        (Ok(ip), _) if bare == text => (IpAddr::from(ip), 32),
        (_, Ok(ip)) if is_v6 => (ip.into(), 128),
        _ if address.is_empty() => fail!("it has no address"),
        _ if !is_v6 && address.contains(':') => {
            fail!("the protocol is tcp or udp, and an IPv6 address needs [brackets]")
        }
        _ => fail!("`{:.80}` isn't an IP address or a host's whole name", text),
    };
    let Some(prefix) = prefix.map_or(Some(bits), number).filter(|prefix| *prefix <= bits) else {
        fail!("the prefix must be from 0 to {bits}");
    };
    Ok(match ip.to_canonical() {
        v4 if v4 != ip && prefix >= MAPPED_PREFIX => Hosts::Range(v4, prefix - MAPPED_PREFIX),
        _ => Hosts::Range(ip, prefix),
    })
}
