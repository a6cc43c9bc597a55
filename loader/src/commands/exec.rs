//! `graphene exec`: a further program in a running sandbox.
//!
//! The program gets pipes, which this command relays. The sandbox's walls know nothing of the caller's own streams, and
//! a process that stays behind must not keep the caller's terminal.

use super::named;
use crate::caller;
use crate::control::{Request, Sandbox};
use crate::error::{Error, NOT_EXECUTABLE, NOT_FOUND, Result, fail, reason};
use crate::paths;
use crate::text::{excerpt, say, show};
use clap::{Arg, ArgMatches, Command, value_parser};
use linux_sandbox::control::{Connection, MAX_MESSAGE, Signals};
use pal_abi::launch::{StartProblem, Visit};
use rustix::event::{PollFd, PollFlags, poll};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

/// How long a sandbox has to start the program. One that is being checkpointed does nothing else.
const PATIENCE: Duration = Duration::from_secs(60);
const PASSED_ON: [i32; 6] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2];

pub fn grammar() -> Command {
    let command = Arg::new("PROGRAM").required(true).value_parser(value_parser!(OsString)).num_args(1..);
    Command::new("exec")
        .after_help("Examples:\n  graphene exec web ps -e")
        .about("Run a further program in a sandbox")
        .args([named::name_argument(), command.trailing_var_arg(true).help("The program, and its arguments")])
}

pub fn run(matches: &ArgMatches) -> Result<u8> {
    let arguments: Vec<_> =
        matches.get_many::<OsString>("PROGRAM").into_iter().flatten().map(paths::to_bytes).collect();
    let sandbox = named::sandbox(matches)?;
    let broken = |error: io::Error| Error(format!("can't run a program in {}: {}", sandbox.name, reason(&error)));
    let signals = Signals::hold(&PASSED_ON).map_err(broken)?;
    let (line, guests_line) = Connection::pair().map_err(broken)?;
    if line.send(&arguments, &[]).is_err() {
        fail!("the command is too long: the limit is {} KiB", MAX_MESSAGE >> 10);
    }
    let [input, output, errors] =
        [io::pipe().map_err(broken)?, io::pipe().map_err(broken)?, io::pipe().map_err(broken)?];
    sandbox.ask::<()>(&Request::Visit, &[guests_line.as_fd(), input.0.as_fd(), output.1.as_fd(), errors.1.as_fd()])?;
    drop((guests_line, input.0, output.1, errors.1));

    line.set_patience(Some(PATIENCE)).map_err(broken)?;
    let pid = match line.receive() {
        Ok((Visit::Started(pid), _)) => pid,
        Ok((Visit::Failed(problem, path), _)) => {
            return Ok(explain(&problem, &excerpt(&show(paths::from_bytes(&path)))));
        }
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => fail!("{} doesn't answer", sandbox.name),
        _ => fail!("{} has ended, or has no room for another process", sandbox.name),
    };
    let mut input = input.1;
    let relay_input = move || own(io::stdin().as_fd()).and_then(|mut own| io::copy(&mut own, &mut input));
    std::thread::Builder::new().spawn(relay_input).map_err(broken)?;
    let outputs = vec![
        (output.0, own(io::stdout().as_fd()).map_err(broken)?),
        (errors.0, own(io::stderr().as_fd()).map_err(broken)?),
    ];
    follow(&sandbox, pid, &line, &signals, outputs).map_err(broken)
}

/// Without the standard library's buffer.
fn own(stream: BorrowedFd<'_>) -> io::Result<File> {
    stream.try_clone_to_owned().map(File::from)
}

fn explain(problem: &StartProblem, name: &str) -> u8 {
    let (status, message) = match problem {
        StartProblem::NotFound => (NOT_FOUND, format!("{name}: not found in the sandbox")),
        StartProblem::InterpreterNotFound => (NOT_EXECUTABLE, format!("the program's interpreter {name} is missing")),
        StartProblem::NotExecutable(why) | StartProblem::BadDirectory(why) => {
            (NOT_EXECUTABLE, format!("can't run the program: {name} {}", excerpt(why)))
        }
    };
    say(&message);
    status
}

/// Passes on output and signals until the program ends, and gives the status.
fn follow(
    sandbox: &Sandbox,
    pid: u32,
    line: &Connection,
    signals: &Signals,
    mut outputs: Vec<(PipeReader, File)>,
) -> io::Result<u8> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let sources = [line.as_fd(), signals.as_fd()].into_iter().chain(outputs.iter().map(|(from, _)| from.as_fd()));
        let mut watched: Vec<_> = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)).collect();
        rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
        let ready: Vec<_> = watched.iter().map(|source| !source.revents().is_empty()).collect();
        if ready[0] {
            break;
        }
        while let Some(signal) = signals.take() {
            let _ = sandbox.ask::<()>(&Request::ProcessSignal(pid, signal), &[]);
        }
        // A pipe that is dropped gives the program SIGPIPE, as the caller's would have.
        let mut ready = ready.into_iter().skip(2);
        outputs.retain_mut(|(from, to)| {
            ready.next() == Some(false)
                || from.read(&mut buffer).is_ok_and(|len| len > 0 && to.write_all(&buffer[..len]).is_ok())
        });
    }
    // Its children may hold the pipes for long, so only what is there now is passed on.
    for (from, mut to) in outputs {
        let unread = rustix::io::ioctl_fionread(&from)?;
        let _ = io::copy(&mut from.take(unread), &mut to);
    }
    Ok(match line.receive() {
        Ok((Visit::Exited(code), _)) => code,
        Ok((Visit::Killed(signal @ 1..=64), _)) => caller::die_of(signal),
        _ => caller::die_of(libc::SIGKILL as u8),
    })
}
