//! The hostile suite: `siege PREFIX` runs each attempt whose name starts so, first in a plain process, where it must
//! get through, and then in each kind of sandbox, where it mustn't.
//!
//! Attempts start storms and aim at other processes. So it runs only as the first process of a PID namespace, and not
//! as root. `run-image` must lie beside it.

mod world;

use linux_hostile::attempts::{self, ATTEMPTS, Attempt, HELD, Kind, Scene, THROUGH, Targets};
use std::os::fd::IntoRawFd;
use std::process::{Command, ExitCode};
use world::{Bystanders, World, beside_this_program};

/// The layers that a host lacks, and the newest Landlock that it has.
const HOSTS: [(&str, &str); 10] = [
    ("", ""),
    ("namespaces", ""),
    ("landlock", ""),
    ("namespaces,landlock", ""),
    ("", "1"),
    ("", "4"),
    ("namespaces", "1"),
    ("namespaces", "2"),
    ("namespaces", "4"),
    ("namespaces", "6"),
];

fn unconfined(name: &str, targets: &str) -> ! {
    let targets = Targets::parse(targets);
    let open = |name| std::fs::File::open(format!("{}/{name}", targets.world)).expect("the world has it").into_raw_fd();
    let [data, fixed, tmp] = ["data", "fixed", "tmp"].map(open);
    linux_hostile::use_own_instruction();
    attempts::run(name, &Scene { data, fixed, tmp, monitor: None, targets })
}

/// Says whether the attempt works without a sandbox.
fn control(attempt: &Attempt, bystanders: &Bystanders) -> Result<bool, String> {
    let world = World::new(bystanders);
    let (code, log) = world.run(Command::new(beside_this_program("siege")).args(["--unconfined", attempt.name]));
    match (code == Some(THROUGH.into()), attempt.kind) {
        (false, Kind::Refused | Kind::Limited(_)) => Err(format!("it fails without a sandbox: {code:?} {log}")),
        (works, _) => Ok(works),
    }
}

fn confined(
    attempt: &Attempt,
    bystanders: &Bystanders,
    (disabled, landlock): (&str, &str),
) -> Result<&'static str, String> {
    let world = World::new(bystanders);
    let mut command = world.sandbox("attempts::in_sandbox");
    command.env("GRAPHENE_DISABLE", disabled).env("GRAPHENE_LANDLOCK_ABI", landlock).arg(attempt.name);
    if let Kind::Limited(limit) = attempt.kind {
        command.arg(format!("limit:{limit}"));
    }
    let (code, log) = world.run(&mut command);
    let is_held = match (code, attempt.kind) {
        (Some(code), _) if code == HELD.into() => true,
        (Some(129..), Kind::Trapped) => true,
        (Some(124), Kind::Limited(limit)) => {
            limit.split('=').next().is_some_and(|key| log.contains(&format!("passed {key}")))
        }
        _ => false,
    };
    match world.harm() {
        None if is_held => Ok(if code == Some(HELD.into()) { "refused" } else { "ended" }),
        harm => Err(format!("without [{disabled}], Landlock [{landlock}]: {code:?} {harm:?} {log}")),
    }
}

fn judge(attempt: &Attempt, bystanders: &Bystanders) -> Result<String, String> {
    let works = control(attempt, bystanders)?;
    // Landlock has no part in limits.
    let hosts = &HOSTS[..if matches!(attempt.kind, Kind::Limited(_)) { 2 } else { HOSTS.len() }];
    let mut ways = hosts.iter().map(|&host| confined(attempt, bystanders, host)).collect::<Result<Vec<_>, _>>()?;
    ways.dedup();
    Ok(ways.join(", or ") + if works { "" } else { "; but this host forbids it to a plain process too" })
}

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let prefix = match words.as_slice() {
        [flag, name, targets] if flag == "--unconfined" => unconfined(name, targets),
        [prefix] if std::process::id() == 1 && !rustix::process::geteuid().is_root() => prefix,
        _ => panic!("usage: siege PREFIX, as the first process of a PID namespace, and not as root"),
    };
    let bystanders = Bystanders::start();
    let chosen = ATTEMPTS.iter().filter(|attempt| attempt.name.starts_with(prefix));
    let verdicts: Vec<_> = chosen.map(|attempt| (attempt.name, judge(attempt, &bystanders))).collect();
    for (name, verdict) in &verdicts {
        println!("{name}: {}", verdict.as_ref().map_or_else(|problem| format!("FAILED: {problem}"), String::clone));
    }
    ExitCode::from(u8::from(verdicts.is_empty() || verdicts.iter().any(|(_, verdict)| verdict.is_err())))
}
