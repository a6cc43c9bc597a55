//! Starts `run-image` on files that the test sets up.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use tempfile::TempDir;

const TIME_LIMIT: Duration = Duration::from_secs(120);

/// A host, and the layers that are turned off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Route {
    pub host: &'static str,
    pub disabled: &'static str,
    /// The newest ABI to use, if not the host's.
    pub landlock: &'static str,
}

pub const LINUX: Route = Route { host: "linux", disabled: "", landlock: "" };
pub const BASIC: Route = Route { host: "linux-basic", ..LINUX };
pub const NO_NAMESPACES: Route = Route { disabled: "namespaces", ..LINUX };

/// The mounts that the conformance suite asks for, and beside them a file `secret` that is in none.
pub struct World(TempDir);

impl World {
    pub fn new() -> Self {
        let world = Self(tempfile::tempdir().unwrap());
        for directory in ["data", "fixed", "tmp"] {
            fs::create_dir(world.path(directory)).unwrap();
        }
        fs::write(world.path("fixed/greeting"), "hello\n").unwrap();
        fs::write(world.path("secret"), "secret").unwrap();
        fs::set_permissions(world.path("."), Permissions::from_mode(0o755)).unwrap();
        world
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    /// A mount, as `run-image` takes it, of the world's file `name`.
    pub fn mount(&self, kind: &str, path: &str, name: &str) -> String {
        format!("{kind}:{path}:{}", self.path(name).display())
    }

    /// The command has a process group of its own, and keeps its private mounts in the world's `tmp`.
    pub fn command(&self, route: Route, check: &str) -> Command {
        let mut command = self.command_in_our_group(route, check);
        command.process_group(0);
        command
    }

    pub fn command_in_our_group(&self, route: Route, check: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_run-image"));
        command.args([route.host, check, &self.mount("rw", "/data", "data"), &self.mount("ro", "/fixed", "fixed")]);
        command.args(["link:/link:fixed", "proc:/proc", "private:/tmp"]);
        command
            .env("GRAPHENE_DISABLE", route.disabled)
            .env("GRAPHENE_LANDLOCK_ABI", route.landlock)
            .env("TMPDIR", self.path("tmp"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}

/// Whether `condition` comes to hold within the time limit.
#[must_use]
pub fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > TIME_LIMIT {
            return false;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    true
}

/// A launcher that is killed if the test ends first.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    /// Gives it its input, and waits for its exit code and its standard error.
    pub fn finish(mut self) -> (Option<i32>, String) {
        // It may have ended without reading.
        let _ = self.0.stdin.take().map(|mut input| input.write_all(b"input"));
        if !eventually(|| self.0.try_wait().unwrap().is_some()) {
            return (None, "it ran out of time".into());
        }
        (self.0.wait().unwrap().code(), std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap())
    }

    /// Gives the names of the calls that it made, or what went wrong.
    pub fn verdict(self) -> Result<Vec<String>, String> {
        let (code, log) = self.finish();
        let (calls, others): (Vec<_>, Vec<_>) = log.lines().partition(|line| line.starts_with("called "));
        if code != Some(pal_conformance::PASSED.into()) || !others.is_empty() {
            return Err(format!("exit code {code:?}\n{}", others.join("\n")));
        }
        Ok(calls.iter().map(|line| line["called ".len()..].into()).collect())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Each way in which a sandbox can be guarded. Every one must hold alone.
pub const GUARDS: [Route; 4] =
    [LINUX, NO_NAMESPACES, Route { disabled: "landlock", ..LINUX }, Route { disabled: "namespaces,landlock", ..LINUX }];

/// Runs a check that must pass.
#[track_caller]
pub fn passes(command: &mut Command) {
    if let Err(problem) = Running::start(command).verdict() {
        panic!("{command:?}: {problem}");
    }
}

/// The names in a directory.
pub fn names(directory: PathBuf) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}
