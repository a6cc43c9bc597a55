//! The commands that start workers. This executable is their launcher too, so all is built in one profile.

use linux_sandbox::{Ending, MountSource, Plan};
use pal_abi::launch::{Config, Mount, MountKind, Report};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

const ROLE: &str = "GRAPHENE_BENCH_ROLE";

static IMAGE: &[u8] = include_bytes!(env!("BENCH_IMAGE"));

/// Compiles `workers/NAME.c`.
pub fn compile(name: &str) -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("workers/{name}.c"));
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("worker-{name}"));
    let mut gcc = Command::new("gcc");
    gcc.args(["-O2", "-Wall", "-Werror", "-pthread", "-D_GNU_SOURCE", "-o"]).args([&program, &source]);
    assert!(gcc.status().expect("gcc is installed").success());
    program
}

fn in_role(role: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env(ROLE, role);
    command
}

/// `graphene-run`, with a program and a writable directory.
pub fn guest(flags: &[&str], program: &Path) -> Command {
    let mut command = in_role("guest");
    command.args(flags).args(["--rw", "."]).arg(program);
    command
}

/// One benchmark of the image's, on `host`.
pub fn image(host: &str, benchmark: &str) -> Command {
    let mut command = in_role(host);
    command.arg(benchmark);
    command
}

/// Acts as one of those commands, if this process was started as one.
pub fn play_role() -> Option<ExitCode> {
    let role = std::env::var(ROLE).ok()?;
    if role == "guest" {
        return Some(graphene::commands::run::main().into());
    }
    let data = Mount { path: "/data".into(), kind: MountKind::Host { writable: true, cached: false } };
    let plan = Plan {
        config: Config { program: std::env::args().nth(1)?.into(), mounts: vec![data], ..Config::default() },
        sources: vec![Some(MountSource { path: std::env::current_dir().unwrap(), unprivileged: false })],
        libos: IMAGE,
        ..Plan::default()
    };
    let mut print = |report| {
        if !matches!(report, Report::Stats(_)) {
            eprintln!("{report:?}");
        }
    };
    let ending = match role.as_str() {
        "sgx-sim" => sgx_launcher::sign_and_run(plan, &Default::default(), &mut print).unwrap(),
        _ => linux_sandbox::run(plan, &mut print).unwrap(),
    };
    Some(if ending == Ending::Exited(bench_image::PASSED) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
