//! The sandbox's name server. It is a helper of the launcher's, on the host's own resolver, and starts when first needed.
//! Were it a thread, a copy of the launcher could be born with that resolver's locks taken.
//!
//! The monitor sends it [`Job`]s, and it tells the monitor the addresses of each name that a rule has.

use crate::helper::{self, Helper};
use crate::{Rules, channel};
use pal_abi::Protocol;
use pal_abi::launch::{Report, Use};
use serde::{Deserialize, Serialize};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use std::cell::OnceCell;
use std::net::{IpAddr, ToSocketAddrs, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::thread;

/// How long an answer holds, in seconds.
pub const TIME_TO_LIVE: u32 = 30;
/// The most addresses of a name that the monitor is told.
pub const MAX_ADDRESSES: usize = 64;
/// The most that are in an answer, which then fits every resolver's 512 bytes.
const MAX_ANSWERS: usize = 8;
const MAX_QUERY: usize = 1232;
/// How many lookups can wait for the host at once.
const WORKERS: usize = 4;
/// The launcher reads them at the end, so they must fit its socket.
const MAX_REPORTS: usize = 64;

/// Each comes with a descriptor.
#[derive(Serialize, Deserialize)]
pub enum Job {
    /// Answer the queries that come to this socket.
    Serve,
    /// Look up the names that rules give this port, and then close the descriptor.
    Refresh(Protocol, u16),
}

/// A name of a rule's, and its addresses.
pub type Update = (String, Vec<IpAddr>);

pub struct Resolver {
    rules: Rules,
    /// Whether the launcher wants to hear of the names that were found too.
    survey: bool,
    pub monitor: OwnedFd,
    process: OnceCell<Helper>,
}

impl Resolver {
    pub fn new(rules: Rules, survey: bool, monitor: OwnedFd) -> Self {
        Self { rules, survey, monitor, process: OnceCell::new() }
    }

    /// Takes the monitor's jobs from now on. Without a process or threads, lookups time out.
    pub fn start(&self) {
        let process = Helper::start(&[self.monitor.as_raw_fd()], |launcher| {
            helper::die_on_hang_up(&launcher);
            if let Ok(monitor) = self.monitor.try_clone() {
                let (rules, survey) = (self.rules.clone(), self.survey);
                Arc::new(Server { rules, survey, monitor, launcher, told: Mutex::default() }).take_jobs();
            }
        });
        let _ = process.map(|process| self.process.set(process));
    }

    /// The first names that the guest asked for in vain, or in a survey with success.
    pub fn reports(&self) -> Vec<Report> {
        let mut buffer = [0; 256 + 32 * MAX_ADDRESSES];
        let next =
            || postcard::from_bytes(channel::receive(&self.process.get()?.line, &mut buffer, false).ok()?.bytes).ok();
        std::iter::from_fn(next).collect()
    }
}

struct Server {
    rules: Rules,
    survey: bool,
    monitor: OwnedFd,
    /// Is sent each report in `told`.
    launcher: OwnedFd,
    told: Mutex<Vec<Report>>,
}

impl Server {
    fn take_jobs(self: Arc<Self>) {
        let mut buffer = [0; 16];
        while let Ok(mut message) = channel::receive(&self.monitor, &mut buffer, true)
            && let Ok(job) = postcard::from_bytes(message.bytes)
        {
            match (job, message.fds.pop()) {
                (Job::Serve, Some(socket)) => {
                    let socket = Arc::new(UdpSocket::from(socket));
                    for (resolver, socket) in [(); WORKERS].map(|()| (self.clone(), socket.clone())) {
                        let _ = thread::Builder::new().spawn(move || resolver.serve(&socket));
                    }
                }
                (Job::Refresh(protocol, port), _closed_when_done) => {
                    self.rules.names_for(protocol, port).for_each(|name| _ = self.look_up(name));
                }
                (Job::Serve, None) => {}
            }
        }
    }

    fn serve(&self, socket: &UdpSocket) {
        let mut query = [0; MAX_QUERY];
        while let Ok((len, client)) = socket.recv_from(&mut query) {
            if let Some(answer) = self.answer(&query[..len]) {
                let _ = socket.send_to(&answer, client);
            }
        }
    }

    fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Packet::parse(query).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
        let [question] = query.questions.as_slice() else { return None };
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        reply.questions.push(question.clone());
        let record = |ip| match (ip, question.qtype) {
            (IpAddr::V4(ip), QTYPE::TYPE(TYPE::A)) => Some(RData::A(ip.into())),
            (IpAddr::V6(ip), QTYPE::TYPE(TYPE::AAAA)) => Some(RData::AAAA(ip.into())),
            _ => None,
        };
        match self.judge(question.qname.to_string().to_ascii_lowercase()).and_then(|name| self.look_up(&name)) {
            Ok(addresses) => reply.answers.extend(
                (addresses.into_iter().filter_map(record).take(MAX_ANSWERS))
                    .map(|data| ResourceRecord::new(question.qname.clone(), CLASS::IN, TIME_TO_LIVE, data)),
            ),
            Err(code) => *reply.rcode_mut() = code,
        }
        reply.build_bytes_vec_compressed().ok()
    }

    /// A name that the rules don't allow never leaves this process, since a query can carry data.
    fn judge(&self, name: String) -> Result<String, RCODE> {
        if !crate::is_host_name(&name) || name.ends_with(".in-addr.arpa") || name.ends_with(".ip6.arpa") {
            return Err(RCODE::NameError);
        }
        if self.rules.lets_look_up(&name) {
            return Ok(name);
        }
        crate::audit::record("look up", &name, "no rule");
        self.tell(Report::LookupDenied(name));
        Err(RCODE::NameError)
    }

    fn tell(&self, report: Report) {
        if let Ok(mut told) = self.told.lock()
            && told.len() < MAX_REPORTS
            && !told.contains(&report)
            && let Ok(message) = postcard::to_allocvec(&report)
        {
            let _ = channel::send(&self.launcher, [&message], channel::NO_FDS);
            told.push(report);
        }
    }

    fn look_up(&self, name: &str) -> Result<Vec<IpAddr>, RCODE> {
        let outcome = match (name, 0).to_socket_addrs() {
            Ok(found) => Ok(found.map(|address| address.ip()).take(MAX_ADDRESSES).collect::<Vec<_>>()),
            // Only the text tells EAI_AGAIN from a name that doesn't exist.
            Err(error) if error.to_string().contains("Temporary") => return Err(RCODE::ServerFailure),
            Err(_) => Err(RCODE::NameError),
        };
        if let (true, Ok(found)) = (self.survey, &outcome) {
            self.tell(Report::Used(Use::Name(name.into(), found.clone())));
        }
        if self.rules.has_name(name) {
            let update: Update = (name.to_owned(), outcome.clone().unwrap_or_default());
            let update = postcard::to_allocvec(&update).map_err(|_| RCODE::ServerFailure)?;
            channel::send(&self.monitor, [&update], channel::NO_FDS).map_err(|_| RCODE::ServerFailure)?;
        }
        outcome
    }
}
