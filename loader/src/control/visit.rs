//! A command's side of a further program in a running sandbox.
//!
//! The program gets pipes, which the command relays. The sandbox's walls know nothing of the caller's own streams, and
//! a process that stays behind must not keep the caller's terminal. Only a terminal that was made for it is passed on.

use super::{Request, Sandbox};
use crate::error::{Error, NOT_EXECUTABLE, NOT_FOUND, Result, fail, reason};
use crate::paths;
use crate::text::{excerpt, show};
use libc::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH};
use linux_sandbox::Ending;
use linux_sandbox::control::{Connection, MAX_MESSAGE, Signals};
use pal_abi::launch::{StartProblem, Visit, Visitor};
use rustix::event::{PollFd, PollFlags, poll};
use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

/// How long a sandbox has to start the program. One that is being checkpointed does nothing else.
const PATIENCE: Duration = Duration::from_secs(60);
const PASSED_ON: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
const FROM_TERMINAL: [i32; 5] = [SIGHUP, SIGINT, SIGQUIT, SIGTSTP, SIGWINCH];

/// A program that has started.
pub struct Guest<'a> {
    pub pid: u32,
    sandbox: &'a Sandbox,
    line: Connection,
    signals: Signals,
    has_terminal: bool,
    outputs: Vec<(PipeReader, File)>,
}

/// Why one hasn't, and the file that this is about.
pub struct Refusal(pub StartProblem, pub Vec<u8>);

fn broken(sandbox: &Sandbox, error: &io::Error) -> Error {
    Error(format!("can't run a program in {}: {}", sandbox.name, reason(error)))
}

impl<'a> Guest<'a> {
    /// If the visitor has a terminal, that is this process's standard input, and controls it.
    pub fn start(sandbox: &'a Sandbox, visitor: &Visitor) -> Result<std::result::Result<Self, Refusal>> {
        let (broken, has_terminal) = (|error| broken(sandbox, &error), visitor.has_terminal);
        let held: Vec<_> =
            (1..32).filter(|it| PASSED_ON.contains(it) || has_terminal && FROM_TERMINAL.contains(it)).collect();
        let signals = Signals::hold(&held).map_err(broken)?;
        let (line, guests_line) = Connection::pair().map_err(broken)?;
        if line.send(visitor, &[]).is_err() {
            fail!("the command is too long: the limit is {} KiB", MAX_MESSAGE >> 10);
        }
        let [input, output, errors] =
            [io::pipe().map_err(broken)?, io::pipe().map_err(broken)?, io::pipe().map_err(broken)?];
        let streams = if has_terminal {
            [rustix::stdio::stdin(); 3]
        } else {
            [input.0.as_fd(), output.1.as_fd(), errors.1.as_fd()]
        };
        sandbox.ask::<()>(&Request::Visit, &[&[guests_line.as_fd()], &streams[..]].concat())?;
        drop((guests_line, input.0, output.1, errors.1));

        line.set_patience(Some(PATIENCE)).map_err(broken)?;
        let pid = match line.receive() {
            Ok((Visit::Started(pid), _)) => pid,
            Ok((Visit::Failed(problem, path), _)) => return Ok(Err(Refusal(problem, path))),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => fail!("{} doesn't answer", sandbox.name),
            _ => fail!("{} has ended, or has no room for another process", sandbox.name),
        };
        let mut guest = Self { pid, sandbox, line, signals, has_terminal, outputs: Vec::new() };
        if !has_terminal {
            let mut input = input.1;
            let relay_input = move || own(io::stdin().as_fd()).and_then(|mut own| io::copy(&mut own, &mut input));
            std::thread::Builder::new().spawn(relay_input).map_err(broken)?;
            guest.outputs.push((output.0, own(io::stdout().as_fd()).map_err(broken)?));
            guest.outputs.push((errors.0, own(io::stderr().as_fd()).map_err(broken)?));
        }
        Ok(Ok(guest))
    }

    /// Passes on output and signals until the program ends.
    pub fn follow(mut self) -> Result<Ending> {
        self.relay().map_err(|error| broken(self.sandbox, &error))?;
        Ok(match self.line.receive() {
            Ok((Visit::Exited(code), _)) => Ending::Exited(code),
            Ok((Visit::Killed(signal @ 1..=64), _)) => Ending::Killed(signal),
            _ => Ending::Killed(SIGKILL as u8),
        })
    }

    fn relay(&mut self) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let outputs = self.outputs.iter().map(|(from, _)| from.as_fd());
            let sources = [self.line.as_fd(), self.signals.as_fd()].into_iter().chain(outputs);
            let mut watched: Vec<_> = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)).collect();
            rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
            let ready: Vec<_> = watched.iter().map(|source| !source.revents().is_empty()).collect();
            if ready[0] {
                break;
            }
            while let Some(signal) = self.signals.take() {
                let is_terminals = self.has_terminal && FROM_TERMINAL.contains(&signal.into());
                let request = if is_terminals { Request::VisitorsTerminalSignal } else { Request::ProcessSignal };
                let _ = self.sandbox.ask::<()>(&request(self.pid, signal), &[]);
            }
            // A pipe that is dropped gives the program SIGPIPE, as the caller's would have.
            let mut ready = ready.into_iter().skip(2);
            self.outputs.retain_mut(|(from, to)| {
                ready.next() == Some(false)
                    || from.read(&mut buffer).is_ok_and(|len| len > 0 && to.write_all(&buffer[..len]).is_ok())
            });
        }
        // Its children may hold the pipes for long, so only what is there now is passed on.
        for (from, mut to) in self.outputs.drain(..) {
            let unread = rustix::io::ioctl_fionread(&from)?;
            let _ = io::copy(&mut from.take(unread), &mut to);
        }
        Ok(())
    }
}

/// Without the standard library's buffer.
pub fn own(stream: BorrowedFd<'_>) -> io::Result<File> {
    stream.try_clone_to_owned().map(File::from)
}

/// The exit status and the message for a program that never ran.
pub fn explain(problem: &StartProblem, path: &[u8]) -> (u8, String) {
    let name = excerpt(&show(paths::from_bytes(path)));
    match problem {
        StartProblem::NotFound => (NOT_FOUND, format!("{name}: not found in the sandbox")),
        StartProblem::InterpreterNotFound => (NOT_EXECUTABLE, format!("the program's interpreter {name} is missing")),
        StartProblem::NotExecutable(why) => (NOT_EXECUTABLE, format!("can't run the program: {name} {}", excerpt(why))),
        StartProblem::BadDirectory(why) => (NOT_EXECUTABLE, format!("can't start in {name}: {}", excerpt(why))),
    }
}
