//! `graphene-run`.

use super::checkpoint::Resumed;
use super::options::{Destination, Host, Options};
use crate::caller::{self, Caller};
use crate::checkpoint::Offer;
use crate::control::{Name, SEALED, Server};
use crate::enclave::launch::{self, Launch};
use crate::error::{Error, OWN_ERROR, Result, fail, reason};
use crate::manifest::Manifest;
use crate::policy::Policy;
use crate::report::{self, Audit, Reports};
use crate::text::{say, show};
use crate::vaults::Vaults;
use linux_sandbox::{Ending, Plan};
use pal_abi::launch::{Config, Limit, Report};
use rustix::termios::{OptionalActions, tcgetattr, tcgetpgrp, tcsetattr};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

/// The status when a time limit ends the run, as with `timeout`.
const OUT_OF_TIME: u8 = 124;

/// Runs the command, and gives its exit status. The process must be as the caller left it.
pub fn main() -> u8 {
    caller::hold_closed_streams();
    let caller = Caller::capture();
    caller::ignore_broken_pipes();
    super::exit_status(run(&caller).map(status))
}

/// It doesn't return if the program died of a signal.
pub(crate) fn status(ending: Ending) -> u8 {
    match ending {
        Ending::Exited(status) => status,
        Ending::Killed(signal) => caller::die_of(signal),
        Ending::Passed(Limit::CpuTime | Limit::WallTime) => OUT_OF_TIME,
        Ending::Passed(_) => caller::die_of(libc::SIGKILL as u8),
    }
}

/// What a sandbox starts from.
pub(super) enum Start {
    Program,
    Enclave(Box<Launch>),
    Checkpoint(Box<Resumed>),
}

fn run(caller: &Caller) -> Result<Ending> {
    let words: Vec<_> = std::env::args_os().collect();
    let Some(mut options) = Options::parse(&words)? else { return Ok(Ending::Exited(0)) };
    let file = options.manifest.as_deref();
    let (policy, start) = match options.host {
        Host::Sgx | Host::SgxSimulator if options.checkpoint.is_some() => fail!("--checkpoint: {SEALED}"),
        Host::Sgx | Host::SgxSimulator => {
            let mut enclave = Launch::open(file, options.host != Host::Sgx, &options.given)?;
            (enclave.policy(options.take_request(None), caller)?, Start::Enclave(enclave.into()))
        }
        _ if options.given.iter().any(|flag| flag == "relocate") => {
            fail!("--relocate is for a signed manifest, with --host sgx or sgx-sim; here, use --ro or --rw")
        }
        _ => {
            let manifest = file.map(Manifest::load).transpose()?;
            (Policy::compile(options.take_request(manifest), caller)?, Start::Program)
        }
    };
    match (&options.gdb, &start) {
        (Some(commands), Start::Program) => crate::debugger::start(&words, commands.as_deref())?,
        (Some(_), _) => {
            fail!("--gdb can't look into an enclave; debug the program on --host linux-basic, or use --trace")
        }
        (None, _) => {}
    }
    launch(options, &policy, start, caller)
}

pub(super) fn launch(mut options: Options, policy: &Policy, start: Start, caller: &Caller) -> Result<Ending> {
    let (enclave, resumed) = match start {
        Start::Program => (None, None),
        Start::Enclave(enclave) => (Some(enclave), None),
        Start::Checkpoint(resumed) => (None, Some(resumed)),
    };
    let config = policy.config(caller)?;
    let devices = policy.devices()?;
    if resumed.is_some() && policy.has_vault() {
        fail!("a checkpoint can't be restored with an encrypted mount or an image; leave that out of the manifest");
    }
    let (mut vaults, vault_mounts) = Vaults::prepare(policy, &options.keys, enclave.as_deref())?;
    let config = Config { vaults: vault_mounts, ..config };
    let mut offer = options.checkpoint.map(|path| Offer::new(&path, &mut options.name)).transpose()?;
    let server = |name: &Name| Arc::new(Server::new(name, policy, &devices, enclave.is_some()));
    let named = match (options.name, resumed.as_ref().and_then(|resumed| resumed.old_name())) {
        (Some(name), _) => Some(server(&name).listen()?),
        (None, Some(name)) => {
            server(&name).listen().inspect_err(|_| say(&format!("{name} is in use, so this one has no name"))).ok()
        }
        (None, None) => None,
    };
    let (server, control) = named.unzip();

    // These come last, so that a mistake above truncates nothing.
    let trace = options.trace.map(|destination| open(&destination, "--trace")).transpose()?;
    let stats = options.stats.map(|destination| open(&destination, "--stats")).transpose()?;
    let audit = options.audit.map(|path| Audit::start(&path, policy, &config.mounts)).transpose()?;
    for device in &devices {
        let unusable = |error| Error(format!("can't open the device {}: {}", show(&device.rule.host), reason(&error)));
        let (settings, is_granted) =
            resumed.as_ref().and_then(|resumed| resumed.device(&device.path)).unwrap_or((Vec::new(), true));
        device.preset(&settings).and_then(|()| device.set_granted(is_granted)).map_err(unusable)?;
    }
    let mut plan = Plan {
        enclave: None,
        config: Config {
            trace: trace.is_some(),
            stats: stats.is_some(),
            // A rewritten site would move code from under the debugger's breakpoints.
            rewrite: options.rewrite && options.gdb.is_none(),
            debugger: options.gdb.is_some(),
            offers_checkpoint: offer.is_some(),
            ..config
        },
        sources: policy.sources(),
        network: policy.network.clone(),
        limits: policy.limits,
        devices,
        libos: crate::LIBOS,
        trace: trace.map(Into::into),
        checkpoint: Default::default(),
        container: Default::default(),
        basic: options.host == Host::Basic,
    };
    enclave.iter().try_for_each(|enclave| enclave.enclose(&mut plan))?;
    let counts_calls = enclave.as_ref().is_none_or(|enclave| enclave.is_debug());
    let mut reports = Reports::new(resumed.map(|resumed| resumed.hand_over(&mut plan)));
    report::warnings(policy, caller).iter().for_each(|warning| say(warning));
    let terminal = server.as_ref().and_then(|_| tcgetattr(io::stderr()).ok());
    let ending = linux_sandbox::run_named(plan, control, &mut |report| {
        if let (Report::Warm, Some(offer)) = (&report, &mut offer) {
            offer.accept();
        }
        audit.iter().for_each(|audit| audit.record(&report));
        vaults.record(&report);
        reports.record(report);
    });
    audit.into_iter().for_each(Audit::finish);
    let mut ending = ending.map_err(|error| Error(error.to_string()))?;
    if server.is_some_and(|server| server.is_retired()) {
        ending = Ending::Exited(0);
        // The program had no chance to. From the background, this would stop the launcher.
        if let Some(settings) = terminal.filter(|_| tcgetpgrp(io::stderr()) == Ok(rustix::process::getpgrp())) {
            let _ = tcsetattr(io::stderr(), OptionalActions::Now, &settings);
        }
    } else if let Some(offer) = offer {
        offer.explain(ending)?;
    }

    if vaults.has_failed() {
        return Ok(Ending::Exited(OWN_ERROR));
    }
    let counts = stats.and_then(|file| Some((file, reports.stats(counts_calls)?)));
    let stats_written = counts.map_or(Ok(()), |(mut file, counts)| file.write_all(format!("{counts}\n").as_bytes()));
    let (ending, messages) = reports.conclude(ending, policy, options.doubt.as_deref());
    messages.into_iter().for_each(|message| say(&if enclave.is_some() { launch::reword(&message) } else { message }));
    stats_written.map_err(|error| Error(format!("--stats: can't write the counts: {}", reason(&error))))?;
    Ok(ending)
}

fn open(destination: &Destination, flag: &str) -> Result<File> {
    let (file, name) = match destination {
        Destination::StandardError => {
            (io::stderr().as_fd().try_clone_to_owned().map(File::from), "standard error".into())
        }
        Destination::File(path) => (File::create(path), show(path)),
    };
    file.map_err(|error| Error(format!("{flag}: can't write to {name}: {}", reason(&error))))
}
