//! UDP datagrams with their labels, as the monitor moves them. Addresses here are the host's.

use crate::message::Header;
use crate::network::{LEVEL_IP, LEVEL_IPV6, RawAddress};
use crate::sys::{self, Fd};
use crate::syscall;
use core::net::IpAddr;
use linux_raw_sys::net::*;
use pal_abi::{Address, Label};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The switches that make the kernel fill a label in. An IPv4 socket has the first three.
pub const LABEL_SWITCHES: [(u32, u32); 6] = [
    (LEVEL_IP, IP_PKTINFO),
    (LEVEL_IP, IP_RECVTTL),
    (LEVEL_IP, IP_RECVTOS),
    (LEVEL_IPV6, IPV6_RECVPKTINFO),
    (LEVEL_IPV6, IPV6_RECVHOPLIMIT),
    (LEVEL_IPV6, IPV6_RECVTCLASS),
];

/// A [`Label`], as it comes before the datagram in the monitor's reply.
#[repr(C)]
#[derive(Default, FromBytes, IntoBytes, Immutable)]
pub struct RawLabel {
    pub peer: RawAddress,
    pub local: RawAddress,
    pub hops: i32,
    pub class: i32,
}

/// `struct cmsghdr`.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Heading {
    len: usize,
    level: u32,
    kind: u32,
}

const HEADING: usize = size_of::<Heading>();
/// Room for the control messages of a label.
type Control = [u8; 256];

/// Gives the datagram's length, and its label. It never waits.
pub fn receive(socket: Fd, data: &mut [u8], peeks: bool) -> sys::Result<(usize, Label)> {
    let (mut peer, mut control): (RawAddress, Control) = (RawAddress::default(), [0; size_of::<Control>()]);
    let buffer = [data.as_mut_ptr() as usize, data.len()];
    let mut header = Header {
        name: [&raw mut peer as usize, size_of::<RawAddress>()],
        buffers: &raw const buffer as usize,
        buffer_count: 1,
        control: &raw mut control as usize,
        control_len: size_of::<Control>(),
        flags: 0,
    };
    let flags = MSG_DONTWAIT | if peeks { MSG_PEEK } else { 0 };
    // SAFETY: the header points to this function's variables and to `data`, with their lengths.
    let len = unsafe { syscall!(__NR_recvmsg, socket, &raw mut header, flags) }?;
    let mut label = Label::to(peer.parse().unwrap_or_default());
    let mut rest = control.get(..header.control_len).unwrap_or_default();
    while let Ok((heading, _)) = Heading::read_from_prefix(rest)
        && let Some(value) = rest.get(HEADING..heading.len)
    {
        let mut words = [0u32; 5];
        words.as_mut_bytes().iter_mut().zip(value).for_each(|(place, byte)| *place = *byte);
        let local = |ip, scope| Address { scope, ..Address::new(ip, 0) };
        match (heading.level, heading.kind) {
            (LEVEL_IP, IP_PKTINFO) => label.local = local(words[2].to_ne_bytes().into(), words[0]),
            (LEVEL_IPV6, IPV6_PKTINFO) => {
                label.local = local(value.first_chunk::<16>().copied().unwrap_or_default().into(), words[4]);
            }
            (LEVEL_IP, IP_TTL) | (LEVEL_IPV6, IPV6_HOPLIMIT) => label.hops = words[0] as i32,
            (LEVEL_IP, IP_TOS) | (LEVEL_IPV6, IPV6_TCLASS) => label.class = words[0] as i32,
            _ => {}
        }
        rest = rest.get(heading.len.next_multiple_of(size_of::<usize>())..).unwrap_or_default();
    }
    Ok((len, label))
}

/// `name` is `label.peer` in the socket's own form. It never waits.
pub fn send(socket: Fd, data: &[u8], name: &[u8], label: &Label) -> sys::Result<usize> {
    let (mut control, mut control_len): (Control, _) = ([0; size_of::<Control>()], 0);
    let is_v4 = label.peer.ip().is_ipv4();
    let mut attach = |[v4, v6]: [u32; 2], value: &[u8]| {
        let (level, kind) = if is_v4 { (LEVEL_IP, v4) } else { (LEVEL_IPV6, v6) };
        let heading = Heading { len: HEADING + value.len(), level, kind };
        control[control_len..][..HEADING].copy_from_slice(heading.as_bytes());
        control[control_len + HEADING..][..value.len()].copy_from_slice(value);
        control_len += heading.len.next_multiple_of(size_of::<usize>());
    };
    match label.local.ip() {
        ip if ip.is_unspecified() => {}
        IpAddr::V4(ip) if is_v4 => attach([IP_PKTINFO; 2], [[0; 4], ip.octets(), [0; 4]].as_bytes()),
        ip => {
            let mut info = [0; 20];
            info[..16].copy_from_slice(&Address::new(ip, 0).octets);
            attach([IP_PKTINFO, IPV6_PKTINFO], &info);
        }
    }
    for (kinds, value) in [([IP_TTL, IPV6_HOPLIMIT], label.hops), ([IP_TOS, IPV6_TCLASS], label.class)] {
        if value != Label::UNSET {
            attach(kinds, value.as_bytes());
        }
    }
    let (name, buffer) = ([name.as_ptr() as usize, name.len()], [data.as_ptr() as usize, data.len()]);
    let (buffers, control) = (&raw const buffer as usize, &raw const control as usize);
    let header = Header { name, buffers, buffer_count: 1, control, control_len, flags: 0 };
    // SAFETY: the kernel only reads.
    unsafe { syscall!(__NR_sendmsg, socket, &raw const header, MSG_DONTWAIT | MSG_NOSIGNAL) }
}
