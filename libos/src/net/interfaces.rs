//! The network interfaces that a guest sees: loopback, and the host's if the policy reaches beyond that.

use crate::errno::{Errno, Result};
use crate::guest::GuestPtr;
use crate::host;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use linux_raw_sys::ioctl::*;
use linux_raw_sys::net::AF_INET;
use linux_raw_sys::net::net_device_flags::*;
use pal_abi::launch::Interface;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const LOOPBACK_INDEX: u32 = 1;
const NAME_LEN: usize = 16;

/// Every address, with loopback's first.
pub fn addresses() -> impl Iterator<Item = Interface> {
    let loopback = |ip: IpAddr, prefix| Interface { name: "lo".into(), index: LOOPBACK_INDEX, ip, prefix };
    let own = [loopback(Ipv4Addr::LOCALHOST.into(), 8), loopback(Ipv6Addr::LOCALHOST.into(), 128)];
    own.into_iter().chain(host::config().interfaces.iter().cloned())
}

/// Each interface once.
pub fn links() -> Vec<Interface> {
    let mut links: Vec<_> = addresses().collect();
    links.sort_by_key(|link| link.index);
    links.dedup_by_key(|link| link.index);
    links
}

/// What Linux says of an interface. The host's hardware stays hidden, so each has an address of zeros.
pub struct Link {
    pub flags: u32,
    pub mtu: u32,
    /// Its `ARPHRD_*`.
    pub hardware: u16,
}

impl Link {
    pub fn of(interface: &Interface) -> Self {
        let up = IFF_UP as u32 | IFF_RUNNING as u32 | IFF_LOWER_UP as u32;
        match interface.index {
            LOOPBACK_INDEX => Self { flags: up | IFF_LOOPBACK as u32, mtu: 65536, hardware: 772 },
            _ => Self { flags: up | IFF_BROADCAST as u32, mtu: 1500, hardware: 1 },
        }
    }
}

/// `struct ifreq`.
#[repr(C)]
#[derive(Default, FromBytes, IntoBytes, Immutable)]
struct Request {
    name: [u8; NAME_LEN],
    value: [u8; 24],
}

impl Request {
    fn new(interface: &Interface, value: &[u8]) -> Self {
        let (mut request, name) = (Self::default(), interface.name.as_bytes());
        request.name[..NAME_LEN - 1].iter_mut().zip(name).for_each(|(place, byte)| *place = *byte);
        request.value[..value.len()].copy_from_slice(value);
        request
    }
}

fn v4(interface: &Interface) -> Option<u32> {
    if let IpAddr::V4(ip) = interface.ip { Some(ip.to_bits()) } else { None }
}

fn socket_address(ip: u32) -> Vec<u8> {
    [AF_INET.to_le_bytes(), ip.to_be_bytes()].concat()
}

/// netdevice(7). Any socket takes these.
pub fn ioctl(number: u32, argument: usize) -> Result<()> {
    match number {
        SIOCGIFCONF => list(GuestPtr::new(argument)),
        SIOCGIFNAME | SIOCGIFFLAGS | SIOCGIFADDR | SIOCGIFBRDADDR | SIOCGIFNETMASK | SIOCGIFMTU | SIOCGIFHWADDR
        | SIOCGIFINDEX => {
            let place = GuestPtr::new(argument);
            place.write(&answer(number, &place.read()?)?)
        }
        SIOCSIFFLAGS => GuestPtr::<Request>::new(argument).read().and(Err(Errno::EPERM)),
        _ => Err(Errno::ENOTTY),
    }
}

fn answer(number: u32, request: &Request) -> Result<Request> {
    let name = request.name[..NAME_LEN - 1].split(|byte| *byte == 0).next();
    let is_meant = |interface: &Interface| match number {
        SIOCGIFNAME => request.value.starts_with(interface.index.as_bytes()),
        _ => Some(interface.name.as_bytes()) == name,
    };
    let interface = addresses().filter(is_meant).min_by_key(|address| address.ip.is_ipv6()).ok_or(Errno::ENODEV)?;
    let (link, ip) = (Link::of(&interface), v4(&interface).ok_or(Errno::EADDRNOTAVAIL));
    let host_bits = u32::MAX.checked_shr(interface.prefix.into()).unwrap_or(0);
    let value = match number {
        SIOCGIFFLAGS => (link.flags as u16).as_bytes().into(),
        SIOCGIFADDR => socket_address(ip?),
        SIOCGIFBRDADDR => socket_address(if interface.index == LOOPBACK_INDEX { 0 } else { ip? | host_bits }),
        SIOCGIFNETMASK => ip.map(|_| socket_address(!host_bits))?,
        SIOCGIFMTU => link.mtu.as_bytes().into(),
        SIOCGIFHWADDR => link.hardware.as_bytes().into(),
        _ => interface.index.as_bytes().into(),
    };
    Ok(Request::new(&interface, &value))
}

/// `struct ifconf` is an `int` of room, and a buffer. Without a buffer, it learns how much room is needed.
fn list(place: GuestPtr<[usize; 2]>) -> Result<()> {
    let [room, buffer] = place.read()?;
    let entry = |interface| Some(Request::new(&interface, &socket_address(v4(&interface)?)));
    let mut entries: Vec<_> = addresses().filter_map(entry).collect();
    if buffer != 0 {
        entries.truncate((room as i32).max(0) as usize / size_of::<Request>());
        GuestPtr::<u8>::new(buffer).write_array(entries.as_bytes())?;
    }
    place.cast::<u32>().write(&(entries.as_bytes().len() as u32))
}
