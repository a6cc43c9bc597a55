//! A launcher for tests: `run-image linux|linux-basic CHECK [MOUNT | ARGUMENT]...`.
//!
//! A mount is `ro:PATH:HOST`, `rw:PATH:HOST`, `public:PATH:HOST`, `private:PATH`, `link:PATH:TEXT` or `proc:PATH`.
//! A limit is `limit:KEY=NUMBER`, in MiB or milliseconds, and `connect:PORT` allows that port of loopback.
//! Each report is a line on standard error. Death by a signal gives 128 and its number, a limit 124, a refusal 125.

use linux_sandbox::{Ending, Hosts, Limits, MountSource, Plan, Rule, Rules};
use pal_abi::launch::{Config, Mount, MountKind, Report};
use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::time::Duration;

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

fn parse_limit(word: &str) -> Option<Limits> {
    let (key, number) = word.strip_prefix("limit:")?.split_once('=')?;
    let (number, mut limits) = (number.parse().ok()?, Limits::default());
    match key {
        "memory" => limits.memory = Some(number << 20),
        "processes" => limits.processes = Some(number),
        "threads" => limits.threads = Some(number),
        "open_files" => limits.open_files = Some(number),
        "tmp_size" => limits.tmp_size = Some(number << 20),
        "cpu_time" => limits.cpu_time = Some(Duration::from_millis(number)),
        "wall_time" => limits.wall_time = Some(Duration::from_millis(number)),
        _ => return None,
    }
    Some(limits)
}

fn parse_rule(word: &str) -> Option<Rule> {
    let port = word.strip_prefix("connect:")?.parse().ok()?;
    Some(Rule { protocol: None, hosts: Hosts::Range(Ipv4Addr::LOCALHOST.into(), 32), ports: port..=port })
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
    let limits = rest.iter().find_map(|word| parse_limit(word)).unwrap_or_default();
    let network = Rules { connect: rest.iter().filter_map(|word| parse_rule(word)).collect(), ..Rules::default() };
    let is_argument =
        |word: &&String| parse_mount(word).is_none() && parse_limit(word).is_none() && parse_rule(word).is_none();
    let arguments = rest.iter().filter(is_argument).map(|word| word.as_str().into()).collect();
    let config = Config { program: check.as_str().into(), arguments, mounts, ..Config::default() };
    let libos = if pal_conformance::CHECKS.iter().any(|known| known.name == check) { CONFORMANCE } else { HOSTILE };
    let plan = Plan {
        devices: Vec::new(),
        config,
        sources,
        network,
        limits,
        libos,
        trace: None,
        basic: host == "linux-basic",
        enclave: None,
        checkpoint: Default::default(),
        container: Default::default(),
    };
    ExitCode::from(match linux_sandbox::run(plan, &mut print) {
        Ok(Ending::Exited(code)) => code,
        Ok(Ending::Killed(signal)) => 128 + signal,
        Ok(Ending::Passed(limit)) => {
            eprintln!("passed {}", limit.key());
            124
        }
        Err(error) => {
            eprintln!("graphene: {error}");
            125
        }
    })
}
