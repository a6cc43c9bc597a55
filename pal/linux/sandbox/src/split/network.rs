//! The network rules of a split sandbox.

use super::Refusal;
use crate::{Hosts, Plan, Rule, Rules};
use pal_abi::split::Terms;
use pal_abi::{Address, Protocol};
use rustix::io::Errno;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The rules in `terms`, if each lies within one of `plan`'s.
pub fn narrow(plan: &Plan, terms: &Terms) -> Result<Rules, Refusal> {
    let old = &plan.network;
    let local: Vec<_> = plan.config.interfaces.iter().map(|interface| interface.ip).collect();
    Ok(Rules {
        listen: read(&terms.listen, &old.listen, listens_within)?,
        connect: read(&terms.connect, &old.connect, |new, old| connects_within(new, old, &local))?,
        ..old.clone()
    })
}

fn read(texts: &[String], old: &[Rule], is_within: impl Fn(&Hosts, &Hosts) -> bool) -> Result<Vec<Rule>, Refusal> {
    let read = |text: &String| {
        let new: Rule = text.parse().map_err(|_| Refusal::new(Errno::INVAL, text, "not a rule"))?;
        let holds = |old: &Rule| {
            old.protocol.is_none_or(|protocol| new.protocol == Some(protocol))
                && [new.ports.start(), new.ports.end()].into_iter().all(|port| old.ports.contains(port))
                && is_within(&new.hosts, &old.hosts)
        };
        if old.iter().any(holds) { Ok(new) } else { Err(Refusal::new(Errno::ACCESS, text, "wider than any rule")) }
    };
    texts.iter().map(read).collect()
}

fn is_subrange(new: &Hosts, old: &Hosts) -> bool {
    matches!((new, old), (&Hosts::Range(ip, prefix), &Hosts::Range(base, shorter))
        if prefix >= shorter && crate::rules::is_within(ip, (base, shorter)))
}

fn listens_within(new: &Hosts, old: &Hosts) -> bool {
    // In a listen rule an unspecified address stands for every other.
    let [new, old] = [new, old].map(|hosts| match *hosts {
        Hosts::Range(any @ IpAddr::V4(Ipv4Addr::UNSPECIFIED), 32) => Hosts::Range(any, 0),
        Hosts::Range(IpAddr::V6(Ipv6Addr::UNSPECIFIED), 128) => Hosts::Any,
        _ => hosts.clone(),
    });
    !matches!(new, Hosts::Name(_)) && (old == Hosts::Any || is_subrange(&new, &old))
}

/// `*` leaves out private addresses, which a range or a name might have.
fn connects_within(new: &Hosts, old: &Hosts, local: &[IpAddr]) -> bool {
    match (new, old) {
        (&Hosts::Range(ip, prefix), Hosts::Any) if prefix == if ip.is_ipv4() { 32 } else { 128 } => {
            let connect = vec![Rule { protocol: None, hosts: Hosts::Any, ports: crate::ANY_PORT }];
            Rules { connect, local: local.into(), ..Rules::default() }.lets_connect(Protocol::Tcp, &Address::new(ip, 1))
        }
        _ => new == old || is_subrange(new, old),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passing(old: &str, new: &str, is_within: impl Fn(&Hosts, &Hosts) -> bool) -> String {
        let old: Vec<_> = old.split(' ').map(|rule| rule.parse().unwrap()).collect();
        new.split(' ').filter(|&rule| read(&[rule.into()], &old, &is_within).is_ok()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn no_rule_grows() {
        let connects = |old, new| passing(old, new, |new, old| connects_within(new, old, &[[203, 0, 113, 9].into()]));
        assert_eq!(
            connects(
                "tcp:10.0.0.0/8:80-90",
                "tcp:10.1.0.0/16:85 10.1.1.1:85 tcp:10.0.0.0/7:80 tcp:10.1.1.1:80-91 tcp:*:80"
            ),
            "tcp:10.1.0.0/16:85"
        );
        assert_eq!(
            connects(
                "*:* a.example:1",
                "*:1 192.0.2.1:1 127.0.0.1:1 203.0.113.9:1 0.0.0.0/0:1 b.example:1 a.example:1"
            ),
            "*:1 192.0.2.1:1 a.example:1"
        );
        assert_eq!(passing("0.0.0.0/8:1 [::]/8:1", "0.0.0.0:1 [::]:1 [::1]:1", listens_within), "[::1]:1");
        assert_eq!(passing("0.0.0.0:1", "127.0.0.1:1 127.0.0.1:* [::1]:1 *:1", listens_within), "127.0.0.1:1");
    }
}
