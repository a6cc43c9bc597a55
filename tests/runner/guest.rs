//! Builds one guest, runs it, and judges the result.

use crate::header::Header;
use harness::{Job, Link, Mode, Outcome, PYTHON, Scratch, Status};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// A program in tests/guests, linked in one way. It is built and run natively once, for all modes.
pub struct Guest {
    pub name: String,
    pub header: Arc<Header>,
    source: PathBuf,
    pub link: Link,
    command: OnceLock<Result<Vec<OsString>, String>>,
    native: OnceLock<Result<Outcome, String>>,
}

impl Guest {
    pub fn new(name: String, source: PathBuf, header: Arc<Header>, link: Link) -> Self {
        Self { name, header, source, link, command: OnceLock::new(), native: OnceLock::new() }
    }

    /// What it does on Linux.
    pub fn run_natively(&self) -> Result<&Outcome, String> {
        let run = || {
            let (command, scratch) = (self.command()?, Scratch::default());
            let outcome = self.run(scratch.native(&command[0]).args(&command[1..]), &scratch);
            outcome.map_err(|problem| format!("it fails natively: {problem}"))
        };
        self.native.get_or_init(run).as_ref().map_err(String::clone)
    }

    pub fn run_in(&self, mode: Mode) -> Result<(), String> {
        let native = self.header.runs_natively.then(|| self.run_natively()).transpose()?;
        let (command, scratch) = (self.command()?, Scratch::default());
        let launcher = scratch.launcher(mode).args(["--rw", ".", "--ro"]).args(command.last());
        let ours = self.run(launcher.args(&self.header.flags).arg("--").args(command), &scratch)?;
        let difference = native.and_then(|native| {
            first_difference(&native.stdout, &ours.stdout).or(first_difference(&native.stderr, &ours.stderr))
        });
        difference.map_or(Ok(()), |difference| Err(format!("{difference}\n{ours}")))
    }

    fn run(&self, mut job: Job, scratch: &Scratch) -> Result<Outcome, String> {
        if let Some(timeout) = self.header.timeout {
            job = job.timeout(timeout);
        }
        let mut outcome = job.run();
        // A check or the libOS can fail in a child whose status nobody looks at.
        let has_failed = ["check failed", "a bug in Graphene"].iter().any(|words| outcome.stderr.contains(words));
        if outcome.status != self.header.status || has_failed {
            return Err(format!("expected {:?}, and no failure in a child\n{outcome}", self.header.status));
        }
        for text in [&mut outcome.stdout, &mut outcome.stderr] {
            *text = text.replace(scratch.root().to_str().unwrap(), "SCRATCH");
        }
        Ok(outcome)
    }

    /// The words that run it. The last is its own file.
    fn command(&self) -> Result<&[OsString], String> {
        self.command.get_or_init(|| self.build()).as_deref().map_err(String::clone)
    }

    fn build(&self) -> Result<Vec<OsString>, String> {
        let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("guests").join(&self.name);
        let directory = program.parent().unwrap();
        std::fs::create_dir_all(directory).unwrap();
        let script =
            |interpreter: &[&str]| interpreter.iter().map(OsString::from).chain([(&self.source).into()]).collect();
        let built = match self.source.extension().and_then(|extension| extension.to_str()) {
            Some("py") => return Ok(script(&[PYTHON, "-B"])),
            Some("sh") => return Ok(script(&["/bin/bash", "-euo", "pipefail"])),
            Some("go") => {
                // Go needs the user's own PATH and cache, and may have to compile its standard library.
                let go = std::env::vars_os().fold(Job::new("go", directory), |job, (name, value)| job.env(name, value));
                go.args(["build", "-o"]).args([&program, &self.source]).timeout(Duration::from_secs(600)).run()
            }
            _ => harness::compile(&self.source, &program, self.link, &self.header.compiler_flags),
        };
        match built.status {
            Status::Exited(0) => Ok(vec![program.into()]),
            _ => Err(format!("it doesn't compile\n{built}")),
        }
    }
}

fn first_difference(native: &str, ours: &str) -> Option<String> {
    let [native, ours] = [native, ours].map(|text| text.split_inclusive('\n').chain([""]));
    let (number, (native, ours)) = (1..).zip(native.zip(ours)).find(|(_, (native, ours))| native != ours)?;
    Some(format!("line {number} differs\n  Linux:    {native:?}\n  Graphene: {ours:?}"))
}
