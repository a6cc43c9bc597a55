//! Properties, on inputs that follow from a seed. `SEEDS=0..1000` is the long mode.

use crate::guards::under_each_guard;
use crate::world::{names, passes};
use fastrand::Rng;
use linux_sandbox::{ANY_PORT, Hosts, Rule, Rules};
use pal_abi::{Address, Protocol};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Range;

fn seeds() -> Range<u64> {
    let text = std::env::var("SEEDS").unwrap_or_else(|_| "0..3".into());
    let (first, end) = text.split_once("..").expect("SEEDS is a range, such as 0..100");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn no_walk_leaves_the_mounts() {
    for seed in seeds() {
        under_each_guard("seeded::walks", |world, command| {
            passes(command.arg(seed.to_string()).arg(world.path("")));
            assert_eq!(names(world.path(".")), ["data", "fixed", "secret", "tmp"], "seed {seed}");
        });
    }
}

#[test]
fn the_monitor_survives_any_bytes() {
    for seed in seeds() {
        under_each_guard("seeded::garbage", |_, command| passes(command.arg(seed.to_string())));
    }
}

/// Near the edges of the ranges that rules treat apart.
fn ip(random: &mut Rng) -> IpAddr {
    const NEAR: [&str; 12] = [
        "127.0.0.1",
        "10.0.0.0",
        "172.31.255.255",
        "192.168.0.0",
        "169.254.169.254",
        "8.8.8.8",
        "224.0.0.0",
        "::1",
        "fe80::",
        "fd00::",
        "2001:db8::",
        "2606:4700::1",
    ];
    let flip = random.bool();
    match random.choice(NEAR).unwrap().parse().unwrap() {
        IpAddr::V4(ip) => Ipv4Addr::from_bits(ip.to_bits() ^ u32::from(flip) << random.u32(..32)).into(),
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() ^ u128::from(flip) << random.u32(..128)).into(),
    }
}

fn rule(random: &mut Rng) -> Rule {
    let (base, first) = (ip(random), random.u16(1..4));
    // An unspecified address means more than itself, and has tests of its own.
    let hosts = match random.u8(..4) == 0 || base.is_unspecified() {
        true => Hosts::Any,
        false => Hosts::Range(base, random.u8(..=if base.is_ipv4() { 32 } else { 128 })),
    };
    let ports = if random.bool() { ANY_PORT } else { first..=first + random.u16(..2) };
    Rule { protocol: random.choice([None, None, Some(Protocol::Tcp), Some(Protocol::Udp)]).unwrap(), hosts, ports }
}

/// The meaning of a rule, by the addresses' digits.
fn covers(rule: &Rule, protocol: Protocol, ip: IpAddr, port: u16) -> bool {
    let digits = |ip| match ip {
        IpAddr::V4(ip) => format!("4{:032b}", ip.to_bits()),
        IpAddr::V6(ip) => format!("6{:0128b}", ip.to_bits()),
    };
    let has_host = match rule.hosts {
        Hosts::Range(base, prefix) => digits(ip).starts_with(&digits(base)[..=prefix.into()]),
        _ => true,
    };
    has_host && rule.ports.contains(&port) && rule.protocol.unwrap_or(protocol) == protocol
}

fn is_local(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_loopback() || ip.is_private() || ip.is_link_local() || ip.is_multicast(),
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unique_local() || ip.is_unicast_link_local(),
    }
}

/// No packet is sent: these are questions to the rules.
#[test]
fn rules_allow_what_they_say_and_no_more() {
    for seed in seeds() {
        let (random, mut allowed) = (&mut Rng::with_seed(seed), 0);
        for _ in 0..5000 {
            let [listen, connect, deny] = [3, 4, 2].map(|most| (0..random.u8(..=most)).map(|_| rule(random)).collect());
            let rules = Rules { listen, connect, deny, local: Vec::new() };
            let (protocol, ip, port) =
                (if random.bool() { Protocol::Tcp } else { Protocol::Udp }, ip(random), random.u16(1..5));
            if ip.is_unspecified() {
                continue;
            }
            let (address, case) = (Address::new(ip, port), format!("seed {seed}: {protocol:?} {ip} {port} {rules:?}"));
            let matching =
                |rules: &[Rule]| Vec::from_iter(rules.iter().filter(|rule| covers(rule, protocol, ip, port)).cloned());
            let (grants, is_denied) = (matching(&rules.connect), !matching(&rules.deny).is_empty());
            let connects = rules.lets_connect(protocol, &address);
            if grants.iter().any(|rule| rule.hosts != Hosts::Any) || grants.is_empty() || is_denied {
                assert_eq!(connects, !grants.is_empty() && !is_denied, "{case}");
            } else {
                assert!(!(connects && is_local(ip)), "{case}");
            }
            assert_eq!(rules.lets_listen(protocol, &address), !matching(&rules.listen).is_empty(), "{case}");
            if let IpAddr::V4(ip) = ip {
                assert_eq!(
                    rules.lets_connect(protocol, &Address::new(ip.to_ipv6_mapped().into(), port)),
                    connects,
                    "{case}"
                );
            }
            allowed += u32::from(connects);
        }
        assert!((250..4750).contains(&allowed), "seed {seed} allows {allowed}");
    }
}
