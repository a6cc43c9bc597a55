//! Remembers the last addresses that were refused, and says which flag allows each.

use crate::policy::network::narrowest_rule;
use crate::text::quote;
use linux_sandbox::{Rules, is_host_name};
use pal_abi::{Address, Protocol};
use std::collections::VecDeque;

const MAX_SHOWN: usize = 5;
/// Linux's usual `ip_unprivileged_port_start`.
const FIRST_FREE_PORT: u16 = 1024;

#[derive(PartialEq, Eq)]
pub enum Refusal {
    Lookup(String),
    Listen(Protocol, Address),
    Connect(Protocol, Address),
}

/// Distinct refusals, oldest first.
#[derive(Default)]
pub struct Refusals(VecDeque<Refusal>);

impl Refusals {
    pub fn record(&mut self, refusal: Refusal) {
        // A resolver also tries each name with its search domains.
        let extends = |long: &Refusal, short: &Refusal| match (long, short) {
            (Refusal::Lookup(long), Refusal::Lookup(short)) => long.starts_with(&format!("{short}.")),
            _ => false,
        };
        if self.0.iter().any(|earlier| extends(&refusal, earlier)) {
            return;
        }
        self.0.retain(|earlier| *earlier != refusal && !extends(earlier, &refusal));
        if self.0.len() == MAX_SHOWN {
            self.0.pop_front();
        }
        self.0.push_back(refusal);
    }

    pub fn explain(&self, rules: &Rules) -> impl Iterator<Item = String> {
        self.0.iter().filter(|refusal| !self.is_probe(refusal)).filter_map(|refusal| explain(refusal, rules))
    }

    /// A resolver ranks addresses by connecting a UDP socket to the port that the program is about to use for TCP.
    fn is_probe(&self, refusal: &Refusal) -> bool {
        let Refusal::Connect(Protocol::Udp, probed) = refusal else { return false };
        self.0.iter().any(|other| {
            matches!(other, Refusal::Listen(Protocol::Tcp, at) | Refusal::Connect(Protocol::Tcp, at) if at.port == probed.port)
        })
    }
}

fn flag(name: &str, protocol: Protocol, address: Address) -> String {
    format!("--{name} {}", quote(narrowest_rule(protocol, address).to_string()))
}

fn explain(refusal: &Refusal, rules: &Rules) -> Option<String> {
    Some(match *refusal {
        Refusal::Lookup(ref name)
            if !is_host_name(name) || name.match_indices('.').any(|(end, _)| rules.has_name(&name[..end])) =>
        {
            return None;
        }
        Refusal::Lookup(ref name) => format!("denied: look up {name} (no rule); allow with --connect {name}:PORT"),
        Refusal::Listen(_, at) if (1..FIRST_FREE_PORT).contains(&at.port) && !at.ip().is_loopback() => {
            format!("denied: listen at {at} (a sandbox has no privileges); use a port from {FIRST_FREE_PORT} up")
        }
        Refusal::Listen(protocol, at) if rules.lets_listen(protocol, &at) => {
            format!("denied: listen at {at} (the host refuses it); use a port from {FIRST_FREE_PORT} up")
        }
        Refusal::Listen(protocol, at) => {
            format!("denied: listen at {at} (no rule); allow with {}", flag("listen", protocol, at))
        }
        // Resolvers connect to port 0 only to rank addresses, and the host has reasons of its own for the others.
        Refusal::Connect(protocol, to) if to.port == 0 || rules.lets_connect(protocol, &to) => return None,
        Refusal::Connect(protocol, to) if rules.denies(protocol, &to) => {
            format!("denied: connect to {to} (a deny rule); remove that from the manifest's [net]")
        }
        Refusal::Connect(protocol, to) => {
            format!("denied: connect to {to} (no rule); allow with {}", flag("connect", protocol, to))
        }
    })
}

/// What a user at a terminal is told of a server that only the sandbox can reach.
pub fn private_notice(protocol: Protocol, at: Address) -> String {
    format!("{at} is private to the sandbox; open it to the host with {}", flag("listen", protocol, at))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::Ipv4Addr;

    #[test]
    fn a_resolvers_probe_gets_no_advice() {
        let at = |port| Address::new(Ipv4Addr::LOCALHOST.into(), port);
        let mut refusals = Refusals::default();
        refusals.record(Refusal::Connect(Protocol::Udp, at(8000)));
        refusals.record(Refusal::Connect(Protocol::Udp, at(9000)));
        refusals.record(Refusal::Listen(Protocol::Tcp, at(8000)));
        let rules = Rules::default();
        let flags: Vec<_> =
            refusals.explain(&rules).filter_map(|line| Some(line.split_once("--")?.1.to_owned())).collect();
        assert_eq!(flags, ["connect udp:127.0.0.1:9000", "listen tcp:127.0.0.1:8000"]);
    }
}
