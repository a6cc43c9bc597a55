//! Starts `run-enclave` on files that the test sets up.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use tempfile::TempDir;

const TIME_LIMIT: Duration = Duration::from_secs(120);

/// A launcher that is killed if the test ends first.
pub struct Run {
    pub launcher: Child,
    world: TempDir,
}

/// How a run ended.
#[derive(Debug)]
pub struct End {
    /// `None` if it ran out of time.
    pub code: Option<i32>,
    pub reports: Vec<String>,
}

impl Run {
    pub fn start(model: &str, check: &str, arguments: &[&str]) -> Self {
        let world = tempfile::tempdir().unwrap();
        let root = world.path().canonicalize().unwrap();
        ["data", "fixed", "tmp"].iter().for_each(|name| fs::create_dir(root.join(name)).unwrap());
        fs::write(root.join("fixed/greeting"), "hello\n").unwrap();
        fs::write(root.join("fixed/large"), sgx_victim::pattern()).unwrap();
        fs::set_permissions(&root, Permissions::from_mode(0o755)).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_run-enclave"));
        command.arg(&root).args([model, check]).args(arguments).env("TMPDIR", root.join("tmp"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(root.join("log")).unwrap());
        Self { launcher: command.spawn().unwrap(), world }
    }

    /// The signed manifest, once the enclave runs.
    pub fn signed_manifest(&self) -> PathBuf {
        let entries = fs::read_dir(self.world.path().join("tmp")).unwrap().map(|entry| entry.unwrap().path());
        entries.into_iter().find(|path| path.is_file()).unwrap()
    }

    /// Gives it its input, and waits for it.
    pub fn finish(mut self) -> End {
        // It may have ended without reading.
        let _ = self.launcher.stdin.take().map(|mut input| input.write_all(b"input"));
        let start = Instant::now();
        while self.launcher.try_wait().unwrap().is_none() && start.elapsed() < TIME_LIMIT {
            std::thread::sleep(Duration::from_millis(2));
        }
        let code = self.launcher.try_wait().unwrap().and_then(|status| status.code());
        let log = fs::read_to_string(self.world.path().join("log")).unwrap();
        End { code, reports: log.lines().map(Into::into).collect() }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.launcher.kill();
        let _ = self.launcher.wait();
    }
}

impl End {
    /// Takes out the reports that start with `prefix`, and gives the rest of each.
    pub fn take(&mut self, prefix: &str) -> Vec<String> {
        let taken = self.reports.extract_if(.., |line| line.starts_with(prefix));
        taken.map(|line| line[prefix.len()..].into()).collect()
    }

    /// Whether the check passed, with no report left.
    pub fn has_passed(&self) -> bool {
        self.code == Some(pal_conformance::PASSED.into()) && self.reports.is_empty()
    }
}
