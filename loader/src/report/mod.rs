//! Turns what a sandbox reports into messages. A hostile guest writes the reports, so all that is kept is bounded.

mod audit;
mod denials;
mod enclave;
mod limits;
mod network;
mod start;
mod stats;
mod warnings;

pub use audit::Audit;
pub use warnings::warnings;

use crate::error::OWN_ERROR;
use crate::policy::Policy;
use crate::text::{excerpt, say};
use denials::Denials;
use linux_sandbox::Ending;
use network::{Refusal, Refusals};
use pal_abi::launch::{Limit, Report, StartProblem};
use stats::Totals;
use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::path::Path;

/// The most characters of a guest's own words that are shown.
const MAX_TEXT: usize = 1000;
const MAX_UNSERVED: usize = 4;
/// Absent calls that runtimes try at every start, and do without.
const ROUTINE_CALLS: [&str; 4] = ["get_mempolicy", "mbind", "pkey_alloc", "set_mempolicy"];

/// What a sandbox has reported so far.
#[derive(Default)]
pub struct Reports {
    start_failure: Option<(StartProblem, Vec<u8>)>,
    /// If the sandbox is being restored: how a message about that starts.
    restoring: Option<String>,
    restore_failure: Option<String>,
    first_panic: Option<String>,
    denials: Denials,
    refusals: Refusals,
    has_private_server: bool,
    was_refused_sharing: bool,
    last_denied_ioctl: Option<(Vec<u8>, u32)>,
    /// The last system calls that the libOS lacked, oldest first.
    unserved: Vec<String>,
    trace_failure: Option<String>,
    limits_reached: BTreeSet<Limit>,
    stats: Totals,
    enclave: enclave::Problems,
}

impl Reports {
    pub fn new(restoring: Option<String>) -> Self {
        Self { restoring, ..Self::default() }
    }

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
            Report::IoctlDenied(path, request) => self.last_denied_ioctl = Some((path, request)),
            Report::SharingRefused => self.was_refused_sharing = true,
            Report::TraceFailed(why) => _ = self.trace_failure.get_or_insert(why),
            Report::LimitReached(limit) => _ = self.limits_reached.insert(limit),
            Report::Stats(stats) => self.stats.add(stats),
            Report::EnclaveStats(stats) => self.stats.add_enclave(stats),
            Report::Panicked(message) => _ = self.first_panic.get_or_insert(message),
            Report::EnclaveProblem(problem) => self.enclave.record(problem).iter().for_each(|line| say(line)),
            Report::RestoreFailed(why) => _ = self.restore_failure.get_or_insert(why),
            Report::Unserved(call) if ROUTINE_CALLS.contains(&call.as_str()) => {}
            Report::Unserved(call) => {
                self.unserved.retain(|earlier| *earlier != call);
                self.unserved.drain(..self.unserved.len().saturating_sub(MAX_UNSERVED - 1));
                self.unserved.push(call);
            }
            // These have been acted on.
            Report::Stopped(_)
            | Report::Killed(_)
            | Report::Vault(..)
            | Report::Warm
            | Report::Running
            | Report::Used(_) => {}
        }
    }

    pub fn has_started(&self) -> bool {
        self.start_failure.is_none()
    }

    /// The counts, if the program ran.
    pub fn stats(&self, counts_calls: bool) -> Option<serde_json::Value> {
        let mut counts = self.stats.to_json();
        if !counts_calls {
            ["entries", "syscalls"].into_iter().for_each(|key| counts[key] = serde_json::Value::Null);
        }
        self.has_started().then_some(counts)
    }

    /// How the launcher should end, and what it should say first. `doubt` is said if the program never ran.
    pub fn conclude(&self, ending: Ending, policy: &Policy, doubt: Option<&str>) -> (Ending, Vec<String>) {
        if let Some(explained) = self.enclave.explain_end(ending, self.start_failure.is_some()) {
            return explained;
        }
        if let Ending::Passed(limit) = ending {
            // A program that was refused a thread or a process may have waited for it until the time was up.
            let is_cause = |&&other: &&Limit| limit == Limit::WallTime && other != limit;
            let causes = self.limits_reached.iter().filter(is_cause);
            let causes = causes.filter_map(|&other| limits::reached(&policy.limits, other));
            return (ending, causes.chain([limits::passed(&policy.limits, limit)]).collect());
        }
        if let (Some(subject), Some(why)) = (&self.restoring, &self.restore_failure) {
            let lines = [format!("{subject}: {}", clip(why))].into_iter().chain(self.refusals.explain(&policy.network));
            return (Ending::Exited(OWN_ERROR), lines.collect());
        }
        if let Some(message) = &self.first_panic {
            let message = format!("a process ended on a bug in Graphene; please report it: {}", clip(message));
            // A program that outlived the process still decides the status.
            let ending = if ending == Ending::Exited(0) { ending } else { Ending::Exited(OWN_ERROR) };
            return (ending, vec![message]);
        }
        if let Some((problem, path)) = &self.start_failure {
            let (status, message) = start::explain(problem, path, policy);
            let message = doubt.map_or_else(|| message.clone(), |doubt| format!("{message}; {doubt}"));
            return (Ending::Exited(status), vec![message]);
        }
        let has_failed = match ending {
            Ending::Exited(code) => code != 0,
            Ending::Passed(_) => true,
            // These come from outside: the program didn't give up.
            Ending::Killed(signal) => ![libc::SIGINT, libc::SIGPIPE, libc::SIGTERM].contains(&signal.into()),
        };
        let mut lines = if has_failed { self.hints(policy) } else { Vec::new() };
        lines.extend(self.trace_failure.iter().map(|why| format!("--trace: can't write the trace: {}", clip(why))));
        (ending, lines)
    }

    fn hints(&self, policy: &Policy) -> Vec<String> {
        let unserved = |call: &String| {
            format!(
                "unsupported: the system call {}, which the program may have needed; see `graphene compat`",
                excerpt(call)
            )
        };
        let mut lines: Vec<_> = self.unserved.iter().map(unserved).collect();
        lines.extend(self.denials.explain(policy));
        lines.extend(self.refusals.explain(&policy.network));
        lines
            .extend(self.last_denied_ioctl.iter().filter_map(|(path, request)| denials::ioctl(path, *request, policy)));
        lines.extend(self.enclave.hints());
        lines.extend(self.limits_reached.iter().filter_map(|&limit| limits::reached(&policy.limits, limit)));
        if self.was_refused_sharing {
            lines.push("denied: a writable shared mapping (this host has no shared memory); use --host linux".into());
        }
        lines.extend(policy.arguments.iter().find_map(|word| withheld_descriptor(word.to_str()?)).map(|path| {
            format!("denied: open {path} (only descriptors 0 to 2 are passed); use standard input, or a file")
        }));
        lines
    }
}

/// The end of `word`, if that names a descriptor that the caller has and the program hasn't, as `<(command)` does.
fn withheld_descriptor(word: &str) -> Option<&str> {
    let path = &word[word.find("/dev/fd/").or_else(|| word.find("/proc/self/fd/"))?..];
    let number: u32 = path.rsplit('/').next()?.parse().ok()?;
    (number > 2 && Path::new(path).is_symlink()).then_some(path)
}

fn clip(text: &str) -> String {
    text.chars().take(MAX_TEXT).collect()
}
