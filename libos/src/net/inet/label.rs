//! The control messages of a UDP datagram: its local address, hop limit and traffic class. See ip(7) and ipv6(7).

use super::InetSocket;
use super::options::{IP, IPV6};
use crate::errno::{Errno, Result, ensure};
use crate::net::Note;
use alloc::vec::Vec;
use linux_raw_sys::net::*;
use pal_abi::{Address, Label};
use zerocopy::{FromBytes, IntoBytes};

fn exactly<T: FromBytes>(value: &[u8]) -> Result<T> {
    T::read_from_bytes(value).map_err(|_| Errno::EINVAL)
}

pub fn parse(peer: Address, notes: &[Note]) -> Result<Label> {
    let mut label = Label::to(peer);
    for Note { level, kind, value } in notes {
        match (*level, *kind) {
            (IP, IP_PKTINFO) => label.local = Address::new(exactly::<[[u8; 4]; 3]>(value)?[1].into(), 0),
            (IPV6, IPV6_PKTINFO) => label.local.octets.copy_from_slice(&exactly::<[u8; 20]>(value)?[..16]),
            (IP, IP_TOS) if value.len() == 1 => label.class = value[0].into(),
            (IP, IP_TOS) | (IPV6, IPV6_TCLASS) => label.class = exactly(value)?,
            (IP, IP_TTL) | (IPV6, IPV6_HOPLIMIT) => label.hops = exactly(value)?,
            (IP | IPV6, _) => return Err(Errno::EINVAL),
            // To ignore UDP_SEGMENT would send one datagram in place of many.
            (level, _) => ensure!(level != IPPROTO_UDP as u32, EINVAL),
        }
    }
    Ok(label)
}

impl InetSocket {
    /// What the guest has asked to hear of a datagram, in Linux's order.
    pub(super) fn notes_on(&self, label: &Label) -> Vec<Note> {
        let (is_v4, interface) = (label.peer.ip().is_ipv4(), label.local.scope.to_ne_bytes());
        let (v6, v4) = (&label.local.octets[..], &label.local.octets[12..]);
        let notes = [
            (true, IPV6, IPV6_RECVPKTINFO, IPV6_PKTINFO, [v6, &interface].concat()),
            (!is_v4, IPV6, IPV6_RECVHOPLIMIT, IPV6_HOPLIMIT, label.hops.as_bytes().into()),
            (!is_v4, IPV6, IPV6_RECVTCLASS, IPV6_TCLASS, label.class.as_bytes().into()),
            (is_v4, IP, IP_PKTINFO, IP_PKTINFO, [&interface, v4, v4].concat()),
            (is_v4, IP, IP_RECVTTL, IP_TTL, label.hops.as_bytes().into()),
            (is_v4, IP, IP_RECVTOS, IP_TOS, [label.class as u8].into()),
        ];
        let wanted =
            notes.into_iter().filter(|(applies, level, switch, ..)| *applies && self.is_kept_on(*level, *switch));
        wanted.map(|(_, level, _, kind, value)| Note { level, kind, value }).collect()
    }
}
