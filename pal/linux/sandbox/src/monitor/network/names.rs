//! The addresses of the hosts that rules name, as the launcher's resolver has found them.

use crate::monitor::reply::Reply;
use crate::resolver::{Job, MAX_ADDRESSES, TIME_TO_LIVE, Update};
use crate::{Rules, channel};
use pal_abi::{Address, Protocol};
use rustix::io::{Errno, Result};
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

/// An address that a name no longer has stays allowed for this long, since the guest may have just been given it.
const GRACE: Duration = Duration::from_secs(2 * TIME_TO_LIVE as u64);

pub struct Names {
    resolver: OwnedFd,
    /// For each name, its addresses, and when those that it no longer has were found to be gone.
    addresses: BTreeMap<String, BTreeMap<IpAddr, Option<Instant>>>,
    pub has_server: bool,
}

impl Names {
    pub fn new(resolver: OwnedFd) -> Self {
        Self { resolver, addresses: BTreeMap::new(), has_server: false }
    }

    fn send(&self, job: &Job, fd: &OwnedFd) -> Result<()> {
        channel::send(&self.resolver, [&postcard::to_allocvec(job).map_err(|_| Errno::INVAL)?], &[fd]).map(drop)
    }

    pub fn start_server(&mut self, socket: &OwnedFd) -> Result<()> {
        self.send(&Job::Serve, socket).map(|()| self.has_server = true)
    }

    /// Gives a socket that hangs up once the names for this port have been looked up again.
    pub fn refresh(&self, protocol: Protocol, port: u16) -> Result<Reply> {
        let [guests, resolvers] = channel::pair()?;
        self.send(&Job::Refresh(protocol, port), &resolvers).map(|()| Reply::fd(guests))
    }

    /// Whether a rule's name has this address.
    pub fn allow(&self, rules: &Rules, protocol: Protocol, to: &Address) -> bool {
        let is_current = |gone: &Option<Instant>| gone.is_none_or(|gone| gone.elapsed() < GRACE);
        let has = |name| self.addresses.get(name).and_then(|known| known.get(&to.ip())).is_some_and(is_current);
        rules.names_for(protocol, to.port).any(has) && !rules.denies(protocol, to)
    }

    /// The resolver sends each update before it answers the guest, so it is here before it is needed.
    pub fn take_updates(&mut self) {
        let mut buffer = [0; 256 + 32 * MAX_ADDRESSES];
        while let Ok(message) = channel::receive(&self.resolver, &mut buffer, false)
            && let Ok((name, found)) = postcard::from_bytes::<Update>(message.bytes)
        {
            let known = self.addresses.entry(name).or_default();
            known.retain(|_, gone| gone.get_or_insert_with(Instant::now).elapsed() < GRACE);
            known.extend(found.into_iter().map(|ip| (ip.to_canonical(), None)));
        }
    }
}
