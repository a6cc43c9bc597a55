//! What the kernel would answer on a `NETLINK_ROUTE` socket: the lists of links and addresses. See rtnetlink(7).

use super::interfaces::{self, Link};
use crate::errno::Errno;
use alloc::vec::Vec;
use core::net::IpAddr;
use linux_raw_sys::net::{AF_INET, AF_INET6};
use pal_abi::launch::Interface;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const RTM_NEWLINK: u16 = 16;
const RTM_GETLINK: u16 = 18;
const RTM_NEWADDR: u16 = 20;
const RTM_GETADDR: u16 = 22;
const RTM_GETROUTE: u16 = 26;

const NLM_F_REQUEST: u16 = 1;
const NLM_F_MULTI: u16 = 2;
const NLM_F_DUMP: u16 = 0x300;

const IFLA_ADDRESS: u16 = 1;
const IFLA_IFNAME: u16 = 3;
const IFLA_MTU: u16 = 4;
const IFLA_TXQLEN: u16 = 13;
const IFA_ADDRESS: u16 = 1;
const IFA_LOCAL: u16 = 2;
const IFA_LABEL: u16 = 3;
const IFA_F_PERMANENT: u8 = 0x80;
const SCOPE_LINK: u8 = 253;
const SCOPE_HOST: u8 = 254;

const ALIGNMENT: usize = 4;

/// `struct nlmsghdr`.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Header {
    len: u32,
    kind: u16,
    flags: u16,
    sequence: u32,
    port: u32,
}

/// Gives `post` the answers to each of `requests`, which came from the socket with this port.
pub fn answer(mut requests: &[u8], port: u32, mut post: impl FnMut(&[u8])) {
    while let Ok((request, _)) = Header::read_from_prefix(requests)
        && let Some(body) = requests.get(size_of::<Header>()..request.len as usize)
    {
        let mut reply = |kind, flags, body: &[u8]| {
            let len = (size_of::<Header>() + body.len()) as u32;
            post(&[Header { len, kind, flags, sequence: request.sequence, port }.as_bytes(), body].concat());
        };
        match list(&request, body.first().map_or(0, |family| u32::from(*family))) {
            _ if request.flags & NLM_F_REQUEST == 0 => {}
            Ok((kind, items)) => {
                items.iter().for_each(|item| reply(kind, NLM_F_MULTI, item));
                reply(NLMSG_DONE, NLM_F_MULTI, &[0; 4]);
            }
            Err(errno) => {
                reply(NLMSG_ERROR, 0, &[errno.number().wrapping_neg().as_bytes(), request.as_bytes()].concat())
            }
        }
        requests = requests.get((request.len as usize).next_multiple_of(ALIGNMENT)..).unwrap_or_default();
    }
}

fn list(request: &Header, family: u32) -> Result<(u16, Vec<Vec<u8>>), Errno> {
    let is_wanted = |address: &Interface| !matches!(family, AF_INET | AF_INET6) || family == family_of(address.ip);
    match request.kind {
        // The third request of each four is the one that only reads.
        kind if kind % 4 != 2 => Err(Errno::EPERM),
        _ if request.flags & NLM_F_DUMP == 0 => Err(Errno::EOPNOTSUPP),
        RTM_GETLINK => Ok((RTM_NEWLINK, interfaces::links().iter().map(link).collect())),
        RTM_GETADDR => Ok((RTM_NEWADDR, interfaces::addresses().filter(is_wanted).map(address).collect())),
        // The host's routes stay hidden.
        RTM_GETROUTE => Ok((NLMSG_DONE, Vec::new())),
        _ => Err(Errno::EOPNOTSUPP),
    }
}

fn family_of(ip: IpAddr) -> u32 {
    if ip.is_ipv4() { AF_INET } else { AF_INET6 }
}

fn attach(body: &mut Vec<u8>, kind: u16, value: &[u8]) {
    body.extend_from_slice([(ALIGNMENT + value.len()) as u16, kind].as_bytes());
    body.extend_from_slice(value);
    body.resize(body.len().next_multiple_of(ALIGNMENT), 0);
}

fn name(interface: &Interface) -> Vec<u8> {
    [interface.name.as_bytes(), &[0]].concat()
}

/// A `struct ifinfomsg`, and its attributes.
fn link(interface: &Interface) -> Vec<u8> {
    let link = Link::of(interface);
    let mut body = Vec::from([u32::from(link.hardware) << 16, interface.index, link.flags, 0].as_bytes());
    attach(&mut body, IFLA_IFNAME, &name(interface));
    attach(&mut body, IFLA_MTU, link.mtu.as_bytes());
    attach(&mut body, IFLA_TXQLEN, 1000u32.as_bytes());
    attach(&mut body, IFLA_ADDRESS, &[0; 6]);
    body
}

/// A `struct ifaddrmsg`, and its attributes.
fn address(interface: Interface) -> Vec<u8> {
    let scope = match interface.ip {
        ip if ip.is_loopback() => SCOPE_HOST,
        IpAddr::V6(ip) if ip.is_unicast_link_local() => SCOPE_LINK,
        _ => 0,
    };
    let start = [family_of(interface.ip) as u8, interface.prefix, IFA_F_PERMANENT, scope];
    let mut body = [start, interface.index.to_ne_bytes()].concat();
    match interface.ip {
        IpAddr::V6(ip) => attach(&mut body, IFA_ADDRESS, &ip.octets()),
        IpAddr::V4(ip) => {
            attach(&mut body, IFA_ADDRESS, &ip.octets());
            attach(&mut body, IFA_LOCAL, &ip.octets());
            attach(&mut body, IFA_LABEL, &name(&interface));
        }
    }
    body
}
