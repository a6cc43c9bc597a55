//! The text of network rules, and the host's interfaces.

use crate::error::{Error, Result};
use crate::text::excerpt;
use linux_sandbox::{ANY_PORT, Hosts, Rule, Rules};
use pal_abi::launch::Interface;
use pal_abi::{Address, Protocol};

/// The most rules of one kind that a manifest may list.
pub const MAX_RULES: usize = 1024;

const FORM: &str =
    "a rule is [tcp:|udp:]ADDRESS[/PREFIX]:PORT[-PORT], such as 127.0.0.1:8080, tcp:[::1]:80 or 10.0.0.0/8:*";

/// Reads a `listen` or `deny` rule.
pub fn address_rule(text: &str) -> Result<Rule> {
    match connect_rule(text)? {
        Rule { hosts: Hosts::Name(_), .. } => {
            Err(bad_rule(text, "only a connect rule can name a host; give an address, such as 127.0.0.1"))
        }
        rule => Ok(rule),
    }
}

/// Reads a `connect` rule.
pub fn connect_rule(text: &str) -> Result<Rule> {
    text.parse().map_err(|problem: String| bad_rule(text, &problem))
}

/// The narrowest rule for an address.
pub fn narrowest_rule(protocol: Protocol, address: Address) -> Rule {
    let (ip, port) = (address.ip(), address.port);
    let hosts = Hosts::Range(ip, if ip.is_ipv4() { 32 } else { 128 });
    Rule { protocol: Some(protocol), hosts, ports: if port == 0 { ANY_PORT } else { port..=port } }
}

/// Reads the `HOST:PORT` of one server. An IPv6 address loses its brackets.
pub fn split_address(text: &str) -> Result<(&str, u16)> {
    let split = text.rsplit_once(':').and_then(|(host, port)| {
        let bare = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        let host = bare.or(Some(host).filter(|host| !host.contains(':')))?;
        Some((host, port.parse().ok().filter(|port| *port != 0 && is_host(host))?))
    });
    split.ok_or_else(|| Error(format!("`{}` isn't HOST:PORT, such as keys.example.com:4433", excerpt(text))))
}

/// Whether it is one IP address, or one name.
pub fn is_host(text: &str) -> bool {
    rustls::pki_types::ServerName::try_from(text).is_ok()
}

fn bad_rule(text: &str, problem: &str) -> Error {
    Error(format!("bad rule `{}`: {problem}; {FORM}", excerpt(text)))
}

/// The host's addresses, if the rules reach beyond loopback. Resolvers look at them to choose a family.
pub fn interfaces(rules: &Rules) -> Vec<Interface> {
    let is_loopback = |rule: &Rule| matches!(rule.hosts, Hosts::Range(ip, 8..) if ip.is_loopback());
    if rules.listen.iter().chain(&rules.connect).all(is_loopback) {
        return Vec::new();
    }
    let found = if_addrs::get_if_addrs().unwrap_or_default().into_iter().filter(|found| !found.is_loopback());
    let describe = |found: if_addrs::Interface| {
        let prefix = match &found.addr {
            if_addrs::IfAddr::V4(address) => address.prefixlen,
            if_addrs::IfAddr::V6(address) => address.prefixlen,
        };
        Some(Interface { index: found.index?, ip: found.ip(), prefix, name: found.name })
    };
    found.filter_map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::{Ipv4Addr, SocketAddr};

    fn rules(listen: &str, connect: &str, deny: &str) -> Rules {
        let list = |text: &str| text.split_whitespace().map(|rule| address_rule(rule).unwrap()).collect();
        Rules {
            listen: list(listen),
            connect: list(connect),
            deny: list(deny),
            local: vec![Ipv4Addr::new(198, 51, 99, 7).into()],
        }
    }

    /// Those of the addresses that pass.
    fn passing(addresses: &str, test: impl Fn(&Address) -> bool) -> String {
        let parse = |text: &str| text.parse().map(|at: SocketAddr| Address::new(at.ip(), at.port())).unwrap();
        addresses.split_whitespace().filter(|text| test(&parse(text))).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn rules_are_shown_in_one_form() {
        for (text, shown) in [
            ("*:*", "*:*"),
            ("TCP:10.0.0.0/8:1-1024", "tcp:10.0.0.0/8:1-1024"),
            ("udp:[::]:5353", "udp:[::]:5353"),
            ("[fd00::/8]:1", "[fd00::]/8:1"),
            ("DB.Example.com.:5432", "db.example.com:5432"),
            ("[fd00::]/8:7-7", "[fd00::]/8:7"),
            ("[::ffff:10.0.0.0]/104:80", "10.0.0.0/8:80"),
        ] {
            assert_eq!(connect_rule(text).unwrap().to_string(), shown);
        }
        assert!(address_rule("localhost:80").unwrap_err().0.contains("only a connect rule"));
    }

    #[test]
    fn a_bad_rule_gives_its_fault_and_the_form() {
        for (text, fault) in [
            ("", "no port"),
            ("8080", "no address"),
            (":8080", "no address"),
            ("10.0.0.1", "no port"),
            ("[::1]", "no port"),
            ("::1:80", "[brackets]"),
            ("sctp:10.0.0.1:80", "tcp or udp"),
            ("https://example.com", "leave out `https://`"),
            ("10.0.0.1:99999", "`99999` isn't a port"),
            ("10.0.0.1:0", "`0` isn't a port"),
            ("10.0.0.1:9-1", "lower port"),
            ("10.0.0.0/33:1", "0 to 32"),
            ("10.0.0.256:1", "isn't an IP address"),
            ("010.0.0.1:1", "isn't an IP address"),
            ("[10.0.0.1]:1", "isn't an IP address"),
            ("*.example.com:1", "whole name"),
            ("0x7f000001:1", "whole name"),
            ("*/8:1", "isn't an IP address"),
        ] {
            let Error(message) = connect_rule(text).unwrap_err();
            assert!(message.contains(fault) && message.contains(FORM), "{message}");
        }
    }

    #[test]
    fn any_address_is_any_public_one() {
        let public = "192.0.2.1:1 172.32.0.1:1 [2001:db8::1]:1 [::ffff:192.0.2.1]:1 [64:ff9b::192.0.2.1]:1";
        let others = "0.0.0.0:1 127.9.9.9:1 10.0.0.1:1 172.31.0.1:1 192.168.0.1:1 169.254.1.1:1 100.64.0.1:1 224.0.0.1:1 \
            255.255.255.255:1 [::]:1 [::1]:1 [fe80::1]:1 [fd00::1]:1 [ff02::1]:1 [::ffff:10.0.0.1]:1 [64:ff9b::a00:1]:1";
        let rules = rules("", "*:*", "");
        assert_eq!(passing(&format!("{others} {public}"), |to| rules.lets_connect(Protocol::Tcp, to)), public);
    }

    #[test]
    fn prefix_port_and_protocol_all_count_and_deny_wins() {
        let rules = rules("", "tcp:10.0.0.0/8:80-81 [::]/0:9", "10.9.0.0/16:* udp:10.1.0.1:80");
        let allowed = "10.1.0.1:80 10.255.0.1:81 [::ffff:10.1.0.1]:80 [fd00::1]:9";
        let others = "10.1.0.1:82 11.0.0.1:80 10.9.0.1:80 [::ffff:10.9.0.1]:80 [::ffff:10.1.0.1]:9 [64:ff9b::a09:1]:9";
        assert_eq!(passing(&format!("{others} {allowed}"), |to| rules.lets_connect(Protocol::Tcp, to)), allowed);
        assert_eq!(passing("10.2.0.1:80", |to| rules.lets_connect(Protocol::Udp, to)), "");
    }

    #[test]
    fn any_address_is_not_the_machines_own_and_deny_takes_the_unspecified_one() {
        let (own, other) = ("198.51.99.7:1", "198.51.99.8:1");
        assert_eq!(
            passing(&format!("{own} {other}"), |to| rules("", "*:*", "").lets_connect(Protocol::Tcp, to)),
            other
        );
        let rules = rules("", "*:*", "0.0.0.0:25 [::]:26");
        let all = "192.0.2.1:25 192.0.2.1:26 [2001:db8::1]:25 [2001:db8::1]:26";
        assert_eq!(passing(all, |to| rules.lets_connect(Protocol::Tcp, to)), "[2001:db8::1]:25");
    }

    #[test]
    fn a_listen_rule_for_every_address_covers_each() {
        let rules = rules("127.0.0.1:1 0.0.0.0:2 [::]:3 127.0.0.2:*", "", "");
        let allowed = "127.0.0.1:1 0.0.0.0:2 10.0.0.1:2 [::]:3 0.0.0.0:3 [::1]:3 127.0.0.2:0";
        let others = "0.0.0.0:1 [::1]:1 [::]:2 127.0.0.1:0 127.0.0.1:4";
        assert_eq!(passing(&format!("{others} {allowed}"), |at| rules.lets_listen(Protocol::Tcp, at)), allowed);
    }
}
