//! `struct sockaddr_in` and `struct sockaddr_in6`.

use crate::errno::{Errno, Result, ensure};
use alloc::vec::Vec;
use linux_raw_sys::net::{AF_INET, AF_INET6};
use pal_abi::{Address, Family};

const V4_LEN: usize = 16;
/// Without the scope, which came later.
const V6_LEN: usize = 24;

pub fn family_number(family: Family) -> u32 {
    if family == Family::V4 { AF_INET } else { AF_INET6 }
}

/// The `AF_*` that the bytes claim.
pub fn family_of(bytes: &[u8]) -> Result<u32> {
    bytes.first_chunk().map(|family| u16::from_ne_bytes(*family).into()).ok_or(Errno::EINVAL)
}

/// Reads the bytes as an address of `family`, whatever they claim.
pub fn read_as(family: Family, bytes: &[u8]) -> Result<Address> {
    fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
        bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; N])
    }
    ensure!(bytes.len() >= if family == Family::V4 { V4_LEN } else { V6_LEN }, EINVAL);
    let port = u16::from_be_bytes(field(bytes, 2));
    if family == Family::V4 {
        return Ok(Address::new(field::<4>(bytes, 4).into(), port));
    }
    let octets = field::<16>(bytes, 8);
    let is_scoped = matches!(octets, [0xfe, 0x80..0xc0, ..] | [0xff, ..]);
    Ok(Address { octets, scope: if is_scoped { u32::from_ne_bytes(field(bytes, V6_LEN)) } else { 0 }, port })
}

pub fn parse(family: Family, bytes: &[u8]) -> Result<Address> {
    let address = read_as(family, bytes)?;
    ensure!(family_of(bytes)? == family_number(family), EAFNOSUPPORT);
    Ok(address)
}

pub fn encode(family: Family, address: &Address) -> Vec<u8> {
    let (number, port) = ((family_number(family) as u16).to_ne_bytes(), address.port.to_be_bytes());
    match family {
        Family::V4 => [&number[..], &port, &address.octets[12..], &[0; 8]].concat(),
        Family::V6 => [&number[..], &port, &[0; 4], &address.octets, &address.scope.to_ne_bytes()].concat(),
    }
}
