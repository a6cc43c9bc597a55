//! A launcher for tests: `run-image linux|linux-basic CHECK [MOUNT | ARGUMENT]...`.
//!
//! A mount is `ro:PATH:HOST`, `rw:PATH:HOST`, `public:PATH:HOST`, `private:PATH`, `link:PATH:TEXT` or `proc:PATH`.
//! Each report is a line on standard error. Death by a signal gives 128 and its number, and a refusal 125.

use linux_sandbox::{Ending, MountSource, Plan};
use pal_abi::launch::{Config, Mount, MountKind, Report};
use std::process::ExitCode;

static HOSTILE: &[u8] = include_bytes!(env!("HOSTILE_IMAGE"));
static CONFORMANCE: &[u8] = include_bytes!(env!("CONFORMANCE_IMAGE"));

fn parse_mount(word: &str) -> Option<(Mount, Option<MountSource>)> {
    let mut fields = word.splitn(3, ':');
    let (kind, path, rest) = (fields.next()?, fields.next()?, fields.next());
    let host = |writable| MountKind::Host { writable, cached: false };
    let source = |unprivileged| rest.map(|path| MountSource { path: path.into(), unprivileged });
    let (kind, source) = match kind {
        "ro" => (host(false), source(false)),
        "rw" => (host(true), source(false)),
        "public" => (host(false), source(true)),
        "private" => (MountKind::Private { permissions: 0o1777 }, None),
        "link" => (MountKind::Symlink(rest?.into()), None),
        "proc" => (MountKind::Proc, None),
        _ => return None,
    };
    Some((Mount { path: path.into(), kind }, source))
}

fn print(report: Report) {
    match report {
        Report::Stats(stats) => stats.syscalls.iter().for_each(|(name, _)| eprintln!("called {name}")),
        Report::Panicked(text) => eprintln!("{text}"),
        report => eprintln!("{report:?}"),
    }
}

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let [host, check, rest @ ..] = words.as_slice() else {
        panic!("usage: run-image HOST CHECK [MOUNT | ARGUMENT]...")
    };
    let mut mounts: Vec<_> = rest.iter().filter_map(|word| parse_mount(word)).collect();
    mounts.sort_by(|(a, _), (b, _)| a.path.cmp(&b.path));
    let (mounts, sources) = mounts.into_iter().unzip();
    let arguments = rest.iter().filter(|word| parse_mount(word).is_none()).map(|word| word.as_str().into()).collect();
    let config = Config { program: check.as_str().into(), arguments, mounts, ..Config::default() };
    let libos = if pal_conformance::CHECKS.iter().any(|known| known.name == check) { CONFORMANCE } else { HOSTILE };
    let plan = Plan {
        config,
        sources,
        network: Default::default(),
        libos,
        trace: None,
        basic: host == "linux-basic",
        enclave: None,
    };
    ExitCode::from(match linux_sandbox::run(plan, &mut print) {
        Ok(Ending::Exited(code)) => code,
        Ok(Ending::Killed(signal)) => 128 + signal,
        Err(error) => {
            eprintln!("graphene: {error}");
            125
        }
    })
}
