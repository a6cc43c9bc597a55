//! A command that is yet to start.

use crate::{Outcome, Running};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

/// Far more than any test needs on a busy machine. It only ends hangs.
const TIMEOUT: Duration = Duration::from_secs(60);

/// A command with an environment that is empty at first.
#[derive(Clone)]
#[must_use]
pub struct Job {
    words: Vec<OsString>,
    environment: BTreeMap<OsString, OsString>,
    directory: PathBuf,
    timeout: Duration,
}

impl Job {
    pub fn new(program: impl AsRef<OsStr>, directory: &Path) -> Self {
        let words = vec![program.as_ref().to_owned()];
        Self { words, environment: BTreeMap::new(), directory: directory.to_owned(), timeout: TIMEOUT }
    }

    pub fn arg(self, word: impl AsRef<OsStr>) -> Self {
        self.args([word])
    }

    pub fn args(mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.words.extend(words.into_iter().map(|word| word.as_ref().to_owned()));
        self
    }

    /// Puts `wrapper`, such as `strace -f`, before the command.
    pub fn under(mut self, wrapper: &[&str]) -> Self {
        self.words.splice(..0, wrapper.iter().map(OsString::from));
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.environment.insert(name.as_ref().to_owned(), value.as_ref().to_owned());
        self
    }

    /// Starts in `directory`, which may be relative to where it would have started.
    pub fn directory(mut self, directory: impl AsRef<Path>) -> Self {
        self.directory.push(directory);
        self
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Runs it to its end, with empty input.
    pub fn run(&self) -> Outcome {
        self.start().finish()
    }

    /// Starts it with pipes as its standard streams, and no terminal.
    pub fn start(&self) -> Running {
        let mut command = self.in_new_session(&[]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let input = OwnedFd::from(child.stdin.take().unwrap());
        let outputs = [OwnedFd::from(child.stdout.take().unwrap()), child.stderr.take().unwrap().into()];
        Running::new(self.to_string(), child, input.into(), outputs.map(File::from).into(), self.timeout)
    }

    /// Starts it in the foreground of a new terminal of 24 rows and 80 columns.
    pub fn start_on_terminal(&self) -> Running {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&master).unwrap();
        tcsetwinsize(&master, Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let slave = pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        let stream = || slave.try_clone().unwrap();
        let mut command = self.in_new_session(&["--ctty"]);
        let child = command.env("TERM", "vt100").stdin(stream()).stdout(stream()).stderr(stream()).spawn().unwrap();
        Running::new(self.to_string(), child, master.try_clone().unwrap(), vec![master], self.timeout)
    }

    /// Neither wrapper forks, so the child is the command itself. A background shell may have left signals ignored.
    fn in_new_session(&self, flags: &[&str]) -> Command {
        let mut command = Command::new("/usr/bin/env");
        command.args(["--default-signal", "/usr/bin/setsid"]).args(flags).args(&self.words);
        command.env_clear().envs(&self.environment).current_dir(&self.directory);
        command
    }
}

/// Shows what to type to run it again.
impl fmt::Display for Job {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let switches = self.environment.iter().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"GRAPHENE_"));
        let switches = switches.map(|(name, value)| format!("{}={}", name.display(), value.display()));
        let words = self.words.iter().map(|word| match word.to_string_lossy() {
            word if word.is_empty() || word.contains(char::is_whitespace) => format!("'{word}'"),
            word => word.into_owned(),
        });
        formatter.write_str(&switches.chain(words).collect::<Vec<_>>().join(" "))
    }
}
