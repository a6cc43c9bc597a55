//! `/proc/net`: the interfaces. Their traffic is the host's, so it isn't counted.

use super::fixed::Fixed::Made;
use super::fixed::Table;
use crate::net::interfaces;
use alloc::format;
use alloc::string::String;
use core::net::IpAddr;
use pal_abi::launch::Interface;

pub const NET: Table = &[("dev", Made(|_| Ok(devices().into()))), ("if_inet6", Made(|_| Ok(v6_addresses().into())))];

const HEADING: &str = "\
Inter-|   Receive                                                |  Transmit
 face |bytes    packets errs drop fifo frame compressed multicast|bytes    packets errs drop fifo colls carrier compressed
";

fn devices() -> String {
    let line = |link: &Interface| format!("{:>6}:{}\n", link.name, "       0".repeat(16));
    interfaces::links().iter().map(line).fold(HEADING.into(), |text: String, line| text + &line)
}

/// Java takes a host without this file to have no IPv6.
fn v6_addresses() -> String {
    let line = |Interface { name, index, ip, prefix }| {
        let IpAddr::V6(ip) = ip else { return None };
        let scope = u8::from(ip.is_loopback()) << 4 | u8::from(ip.is_unicast_link_local()) << 5;
        Some(format!("{:032x} {index:02x} {prefix:02x} {scope:02x} 80 {name:>8}\n", ip.to_bits()))
    };
    interfaces::addresses().filter_map(line).collect()
}
