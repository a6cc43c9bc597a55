//! `graphene-run`.

use super::options::{Destination, Host, Options};
use crate::caller::{self, Caller};
use crate::control::Server;
use crate::enclave::launch::{self, Launch};
use crate::error::{Error, OWN_ERROR, Result, fail, reason};
use crate::manifest::Manifest;
use crate::policy::{Policy, Request};
use crate::report::{self, Audit, Reports};
use crate::text::{say, show};
use crate::vaults::Vaults;
use linux_sandbox::{Ending, Plan};
use pal_abi::launch::{Config, Limit};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

/// The status when a time limit ends the run, as with `timeout`.
const OUT_OF_TIME: u8 = 124;

/// Runs the command, and gives its exit status. The process must be as the caller left it.
pub fn main() -> u8 {
    caller::hold_closed_streams();
    let caller = Caller::capture();
    caller::ignore_broken_pipes();
    super::exit_status(run(&caller).map(|ending| match ending {
        Ending::Exited(status) => status,
        Ending::Killed(signal) => caller::die_of(signal),
        Ending::Passed(Limit::CpuTime | Limit::WallTime) => OUT_OF_TIME,
        Ending::Passed(_) => caller::die_of(libc::SIGKILL as u8),
    }))
}

fn run(caller: &Caller) -> Result<Ending> {
    let words: Vec<_> = std::env::args_os().collect();
    let Some(options) = Options::parse(&words)? else { return Ok(Ending::Exited(0)) };
    let file = options.manifest.as_deref();
    let (manifest, mut enclave) = match options.host {
        Host::Sgx | Host::SgxSimulator => (None, Some(Launch::open(file, options.host != Host::Sgx, &options.given)?)),
        _ if options.given.iter().any(|flag| flag == "relocate") => {
            fail!("--relocate is for a signed manifest, with --host sgx or sgx-sim; here, use --ro or --rw")
        }
        _ => (file.map(Manifest::load).transpose()?, None),
    };
    let request = Request {
        manifest,
        command: options.command,
        mounts: options.mounts,
        variables: options.variables,
        listen: options.listen,
        connect: options.connect,
        libc: options.libc,
        limits: options.limits,
    };
    let policy = match &mut enclave {
        Some(enclave) => enclave.policy(request, caller)?,
        None => Policy::compile(request, caller)?,
    };
    let config = policy.config(caller)?;
    let devices = policy.devices()?;
    let (mut vaults, vault_mounts) = Vaults::prepare(&policy, &options.keys)?;
    let config = Config { vaults: vault_mounts, ..config };
    let control = options.name.map(|name| Server::new(&policy.arguments, &devices).listen(&name)).transpose()?;

    // These come last, so that a mistake above truncates nothing.
    let trace = options.trace.map(|destination| open(&destination, "--trace")).transpose()?;
    let stats = options.stats.map(|destination| open(&destination, "--stats")).transpose()?;
    let audit = options.audit.map(|path| Audit::start(&path, &policy, &config.mounts)).transpose()?;
    for device in &devices {
        let unusable = |error| Error(format!("can't open the device {}: {}", show(&device.rule.host), reason(&error)));
        device.set_granted(true).map_err(unusable)?;
    }
    let mut plan = Plan {
        enclave: None,
        config: Config { trace: trace.is_some(), stats: stats.is_some(), rewrite: options.rewrite, ..config },
        sources: policy.sources(),
        network: policy.network.clone(),
        limits: policy.limits,
        devices,
        libos: crate::LIBOS,
        trace: trace.map(Into::into),
        basic: options.host == Host::Basic,
    };
    enclave.iter().try_for_each(|enclave| enclave.enclose(&mut plan))?;
    report::warnings(&policy, caller).iter().for_each(|warning| say(warning));
    let mut reports = Reports::default();
    let ending = linux_sandbox::run_named(plan, control, &mut |report| {
        audit.iter().for_each(|audit| audit.record(&report));
        vaults.record(&report);
        reports.record(report);
    });
    audit.into_iter().for_each(Audit::finish);
    let ending = ending.map_err(|error| Error(error.to_string()))?;

    if vaults.has_failed() {
        return Ok(Ending::Exited(OWN_ERROR));
    }
    let counts = stats.and_then(|file| Some((file, reports.stats()?)));
    let stats_written = counts.map_or(Ok(()), |(mut file, counts)| file.write_all(format!("{counts}\n").as_bytes()));
    let (ending, messages) = reports.conclude(ending, &policy, options.doubt.as_deref());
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
