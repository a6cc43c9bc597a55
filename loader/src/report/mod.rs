//! Turns what a sandbox reports into messages. A hostile guest writes the reports, so all that is kept is bounded.

mod denials;
mod network;
mod start;
mod stats;

use crate::error::OWN_ERROR;
use crate::policy::Policy;
use crate::text::say;
use denials::Denials;
use linux_sandbox::Ending;
use network::{Refusal, Refusals};
use pal_abi::launch::{Report, StartProblem};
use stats::Totals;
use std::io::{self, IsTerminal};

/// The most characters of a guest's own words that are shown.
const MAX_TEXT: usize = 1000;

/// What a sandbox has reported so far.
#[derive(Default)]
pub struct Reports {
    start_failure: Option<(StartProblem, Vec<u8>)>,
    first_panic: Option<String>,
    denials: Denials,
    refusals: Refusals,
    has_private_server: bool,
    pub stats: Totals,
}

impl Reports {
    pub fn record(&mut self, report: Report) {
        match report {
            Report::StartFailed { problem, path } => _ = self.start_failure.get_or_insert((problem, path)),
            Report::Denied { denial, path } => self.denials.record(denial, &path),
            Report::ListenDenied(protocol, at) => self.refusals.record(Refusal::Listen(protocol, at)),
            Report::ConnectDenied(protocol, to) => self.refusals.record(Refusal::Connect(protocol, to)),
            Report::LookupDenied(name) => self.refusals.record(Refusal::Lookup(name)),
            Report::PrivateServer(protocol, at) => {
                if !std::mem::replace(&mut self.has_private_server, true) && io::stderr().is_terminal() {
                    say(&network::private_notice(protocol, at));
                }
            }
            Report::Stats(stats) => self.stats.add(stats),
            Report::Panicked(message) => _ = self.first_panic.get_or_insert(message),
            // The sandbox acts on these itself.
            Report::Stopped(_) | Report::Killed(_) => {}
        }
    }

    /// How the launcher should end, and what it should say first.
    pub fn conclude(&self, ending: Ending, policy: &Policy) -> (Ending, Vec<String>) {
        if let Some(message) = &self.first_panic {
            let message = format!("a process ended on a bug in Graphene; please report it: {}", clip(message));
            // A program that outlived the process still decides the status.
            let ending = if ending == Ending::Exited(0) { ending } else { Ending::Exited(OWN_ERROR) };
            return (ending, vec![message]);
        }
        if let Some((problem, path)) = &self.start_failure {
            let (status, message) = start::explain(problem, path, policy);
            return (Ending::Exited(status), vec![message]);
        }
        let has_failed = match ending {
            Ending::Exited(code) => code != 0,
            // These come from outside: the program didn't give up.
            Ending::Killed(signal) => ![libc::SIGINT, libc::SIGPIPE, libc::SIGTERM].contains(&signal.into()),
        };
        let hints = || self.denials.explain(policy).into_iter().chain(self.refusals.explain(&policy.network)).collect();
        (ending, if has_failed { hints() } else { Vec::new() })
    }
}

fn clip(text: &str) -> String {
    text.chars().take(MAX_TEXT).collect()
}
