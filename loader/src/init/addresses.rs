//! The network rules that a run needs.

use crate::manifest::draft::{self, Item};
use crate::policy::network::narrowest_rule;
use linux_sandbox::{Hosts, Rule, is_host_name};
use pal_abi::launch::Use;
use pal_abi::{Address, Protocol};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

const MAX_ADDRESSES: usize = 100_000;
/// With more ports than this at one host, the rule is their range.
const MAX_PORTS: usize = 8;
/// A name resolves only if a rule has it, and this port discards what it gets.
const DISCARD: u16 = 9;

#[derive(Default)]
pub struct Addresses {
    bound: BTreeSet<(Protocol, Address)>,
    served: BTreeSet<(Protocol, Address)>,
    /// With the port that it was reached from.
    reached: BTreeSet<(Protocol, Address, u16)>,
    names: BTreeMap<String, BTreeSet<IpAddr>>,
}

impl Addresses {
    /// Gives whether there was room.
    pub fn record(&mut self, used: Use) -> bool {
        match used {
            _ if self.bound.len() + self.served.len() + self.reached.len() >= MAX_ADDRESSES => return false,
            Use::Bind(protocol, at) => _ = self.bound.insert((protocol, at)),
            Use::Serve(protocol, at) => _ = self.served.insert((protocol, at)),
            Use::Reach(protocol, to, from) => _ = self.reached.insert((protocol, to, from)),
            Use::Name(name, found) if is_host_name(&name) && self.names.len() < 1000 => {
                let known = self.names.entry(name).or_default();
                known.extend(found.iter().map(IpAddr::to_canonical).take(1000_usize.saturating_sub(known.len())));
            }
            Use::Name(..) | Use::Path(..) => {}
        }
        true
    }

    fn has_chosen(&self, protocol: Protocol, port: u16) -> bool {
        self.bound.iter().any(|(own, at)| (*own, at.port) == (protocol, port))
    }

    /// A server on loopback whose port the host chose is taken to be the program's own business.
    pub fn listen_rules(&self) -> Vec<Item> {
        let unnumbered = self.served.iter().filter(|(protocol, at)| {
            *protocol == Protocol::Tcp && !at.ip().is_loopback() && !self.has_chosen(*protocol, at.port)
        });
        let unnumbered = unnumbered.map(|(protocol, at)| (*protocol, Address { port: 0, ..*at }));
        let item = |(protocol, at): (Protocol, Address)| {
            let who = if at.ip().is_loopback() { "open to this machine" } else { "open to other machines" };
            (draft::string(&narrowest_rule(protocol, at).to_string()), who.into())
        };
        self.bound.iter().copied().chain(unnumbered).map(item).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn connect_rules(&self) -> Vec<Item> {
        let served: BTreeSet<_> = self.served.iter().map(|(protocol, at)| (*protocol, at.port)).collect();
        let tcp = self.reached.iter().filter(|(protocol, ..)| *protocol == Protocol::Tcp);
        let tcp_ports: BTreeSet<_> = tcp.map(|(_, to, _)| to.port).collect();
        let is_needless = |&&(protocol, to, from): &&(Protocol, Address, u16)| {
            let is_own = to.ip().is_loopback() && served.contains(&(protocol, to.port));
            // A resolver ranks addresses by connecting UDP sockets to them.
            let is_probe = to.port == 0 || tcp_ports.contains(&to.port) || served.contains(&(Protocol::Tcp, to.port));
            is_own || protocol == Protocol::Udp && (is_probe || self.has_chosen(protocol, from))
        };
        let mut ports = BTreeMap::<_, (Rule, BTreeSet<u16>)>::new();
        for &(protocol, to, _) in self.reached.iter().filter(|reach| !is_needless(reach)) {
            let rule = narrowest_rule(protocol, to);
            let names = self.names.iter().filter(|(_, found)| found.contains(&to.ip()));
            let mut hosts: Vec<_> = names.map(|(name, _)| Hosts::Name(name.clone())).collect();
            hosts.extend(hosts.is_empty().then(|| rule.hosts.clone()));
            for hosts in hosts {
                let entry = ports.entry((hosts.to_string(), protocol));
                entry.or_insert_with(|| (Rule { hosts, ..rule.clone() }, BTreeSet::new())).1.insert(to.port);
            }
        }
        let mut items = Vec::new();
        for (rule, ports) in ports.values() {
            let ranges: Vec<_> = match ports.first().zip(ports.last()) {
                Some((first, last)) if ports.len() > MAX_PORTS => vec![*first..=*last],
                _ => ports.iter().map(|port| *port..=*port).collect(),
            };
            let text = |ports| draft::string(&Rule { ports, ..rule.clone() }.to_string());
            items.extend(ranges.into_iter().map(|ports| (text(ports), String::new())));
        }
        let unreached = self.names.keys().filter(|name| !ports.keys().any(|(host, _)| host == *name));
        let lookup = |name| (draft::string(&format!("udp:{name}:{DISCARD}")), "it only looked this name up".into());
        items.into_iter().chain(unreached.map(lookup)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Protocol::{Tcp, Udp};

    #[test]
    fn names_replace_addresses_and_replies_and_probes_need_no_rule() {
        let at = |text: &str| text.parse().map(|at: std::net::SocketAddr| Address::new(at.ip(), at.port())).unwrap();
        let mut addresses = Addresses::default();
        for used in [
            Use::Name("db.example".into(), vec![at("192.0.2.1:0").ip(), at("192.0.2.2:0").ip()]),
            Use::Name("idle.example".into(), vec![at("192.0.2.9:0").ip()]),
            Use::Reach(Udp, at("192.0.2.2:5432"), 40000),
            Use::Reach(Tcp, at("192.0.2.1:5432"), 0),
            Use::Reach(Udp, at("192.0.2.3:123"), 40001),
            Use::Bind(Udp, at("0.0.0.0:5353")),
            Use::Serve(Udp, at("0.0.0.0:5353")),
            Use::Reach(Udp, at("192.0.2.4:50000"), 5353),
            Use::Serve(Tcp, at("127.0.0.1:41000")),
            Use::Reach(Tcp, at("127.0.0.1:41000"), 0),
            Use::Serve(Tcp, at("0.0.0.0:42000")),
        ] {
            assert!(addresses.record(used));
        }
        let rules = |items: Vec<Item>| items.into_iter().map(|(rule, _)| rule.replace('"', "")).collect::<Vec<_>>();
        assert_eq!(rules(addresses.listen_rules()), ["tcp:0.0.0.0:*", "udp:0.0.0.0:5353"]);
        let expected = ["udp:192.0.2.3:123", "tcp:db.example:5432", "udp:idle.example:9"];
        assert_eq!(rules(addresses.connect_rules()), expected);
    }
}
