//! A launcher for tests: `run-enclave DIRECTORY MODEL CHECK [ARGUMENT]...`.
//!
//! `DIRECTORY` holds `data` and `fixed`, and `MODEL` is `hardware` or a value of `GRAPHENE_SGX_SIM`.
//!
//! A check of the conformance suite runs in a debug enclave, and any other with the liar as its host. The argument
//! `exitless` turns that mode on. Each report is a line on standard error. Death by a signal gives 128 and its number,
//! and a refusal 125.

use linux_sandbox::{Ending, MountSource, Plan};
use pal_abi::launch::{Config, Mount, MountKind, Report};
use sgx_launcher::Trial;
use sgx_signing::policy::Enclave;
use std::path::Path;
use std::process::ExitCode;

static CONFORMANCE: &[u8] = include_bytes!(env!("CONFORMANCE_IMAGE"));
static VICTIM: &[u8] = include_bytes!(env!("VICTIM_IMAGE"));
static LIAR: &[u8] = include_bytes!(env!("LIAR_IMAGE"));

fn mounts(directory: &Path) -> (Vec<Mount>, Vec<Option<MountSource>>) {
    let source = |name| Some(MountSource { path: directory.join(name), unprivileged: false });
    [
        ("/data", MountKind::Host { writable: true, cached: false }, source("data")),
        ("/fixed", MountKind::Host { writable: false, cached: false }, source("fixed")),
        ("/link", MountKind::Symlink("fixed".into()), None),
        ("/proc", MountKind::Proc, None),
        ("/tmp", MountKind::Private { permissions: 0o1777 }, None),
    ]
    .into_iter()
    .map(|(path, kind, source)| (Mount { path: path.into(), kind }, source))
    .unzip()
}

fn print(report: Report) {
    match report {
        Report::Stats(stats) if stats.trapped == 0 => {
            stats.syscalls.iter().for_each(|(name, _)| eprintln!("called {name}"));
        }
        Report::EnclaveStats(stats) => eprintln!("exitless {}", stats.exitless_calls),
        report => eprintln!("{report:?}"),
    }
}

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let [directory, model, check, arguments @ ..] = words.as_slice() else {
        panic!("usage: run-enclave DIRECTORY MODEL CHECK [ARGUMENT]...")
    };
    let is_conformance = pal_conformance::CHECKS.iter().any(|known| known.name == check);
    let exitless = arguments.iter().any(|word| word == "exitless");
    let (mounts, sources) = mounts(directory.as_ref());
    let arguments = arguments.iter().map(|word| word.as_str().into()).collect();
    let config = Config { program: check.as_str().into(), arguments, mounts, stats: exitless, ..Config::default() };
    let libos = if is_conformance { CONFORMANCE } else { VICTIM };
    let (network, limits, devices) = Default::default();
    let plan = Plan {
        config,
        sources,
        network,
        limits,
        devices,
        libos,
        trace: None,
        basic: false,
        enclave: None,
        checkpoint: Default::default(),
        container: Default::default(),
    };
    let trial = Trial {
        hardware: model == "hardware",
        model: sgx_layout::Model::parse(model.trim_start_matches("hardware")).expect("it is a model"),
        enclave: Enclave { size: 1 << 30, threads: 48, debug: is_conformance, exitless },
        trust: true,
        untrusted: (!is_conformance).then_some(LIAR),
    };
    ExitCode::from(match sgx_launcher::sign_and_run(plan, &trial, &mut print) {
        Ok(Ending::Exited(code)) => code,
        Ok(Ending::Killed(signal)) => 128 + signal,
        Ok(Ending::Passed(_)) => unreachable!("the plan has no limits"),
        Err(error) => {
            eprintln!("graphene: {error}");
            125
        }
    })
}
