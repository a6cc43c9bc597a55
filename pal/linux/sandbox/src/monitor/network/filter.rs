//! Packet filters that decide whom a UDP socket hears, since a guest reads it without the monitor.

use linux_common::network::private::Badge;
use linux_raw_sys::ptrace::*;
use pal_abi::Address;
use std::net::IpAddr;

pub type Instruction = sock_filter;

/// Where a filter finds the IP header. Offset 0 is the UDP header.
const IP_HEADER: u32 = SKF_NET_OFF as u32;
const V4_SOURCE: u32 = IP_HEADER + 12;
const V4_OPTIONS: u32 = IP_HEADER + 20;
const V6_SOURCE: u32 = IP_HEADER + 8;
const SOURCE_PORT: u32 = 0;

const fn step(code: u32, k: u32) -> Instruction {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

const KEEP: Instruction = step(BPF_RET | BPF_K, u32::MAX);
const DROP: Instruction = step(BPF_RET | BPF_K, 0);

pub const EVERYONE: &[Instruction] = &[KEEP];
pub const NOBODY: &[Instruction] = &[DROP];

/// A field of the packet, by its width and its offset, and the value that it must have.
type Test = (u32, u32, u32);

fn words(offset: u32, bytes: &[u8]) -> impl Iterator<Item = Test> {
    let values = bytes.as_chunks().0.iter().map(|word| u32::from_be_bytes(*word));
    values.zip(0..).map(move |(value, index)| (BPF_W, offset + 4 * index, value))
}

/// Keeps a packet that passes all the tests, and else goes on. A test of bytes that aren't there drops the packet, so
/// the first one is of the IP header's first byte, which has its version and length.
fn keep_if(program: &mut Vec<Instruction>, first_byte: u32, tests: impl Iterator<Item = Test>) {
    let tests: Vec<_> = [(BPF_B, IP_HEADER, first_byte)].into_iter().chain(tests).collect();
    for (index, &(width, offset, value)) in tests.iter().enumerate() {
        let past_the_end = 2 * (tests.len() - index) - 1;
        program.push(step(BPF_LD | BPF_ABS | width, offset));
        if index == 0 && first_byte == V6 {
            program.push(step(BPF_ALU | BPF_AND | BPF_K, 0xf0));
        }
        program.push(sock_filter { jf: past_the_end as u8, ..step(BPF_JMP | BPF_JEQ | BPF_K, value) });
    }
    program.push(KEEP);
}

const V4_PLAIN: u32 = 0x45;
const V4_WITH_BADGE: u32 = V4_PLAIN + size_of::<Badge>() as u32 / 4;
const V6: u32 = 0x60;

/// The sandbox itself, and `peers`.
pub fn only<'a>(badge: &Badge, peers: impl IntoIterator<Item = &'a Address>) -> Vec<Instruction> {
    let mut program = Vec::new();
    keep_if(&mut program, V4_WITH_BADGE, words(V4_OPTIONS, badge));
    for peer in peers {
        let port = [(BPF_H, SOURCE_PORT, peer.port.into())];
        match peer.ip() {
            IpAddr::V4(ip) => keep_if(&mut program, V4_PLAIN, words(V4_SOURCE, &ip.octets()).chain(port)),
            IpAddr::V6(ip) => keep_if(&mut program, V6, words(V6_SOURCE, &ip.octets()).chain(port)),
        }
    }
    program.push(DROP);
    program
}
