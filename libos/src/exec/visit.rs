//! `graphene exec`: a further program in a running sandbox.
//!
//! It starts as the sandbox's program did, but as its sibling in a session of its own. Its *line* leads to the
//! command, which says what to run and hears of the start and the end.

use super::find_program;
use crate::boot::{self, Role};
use crate::coordination::{self, Membership};
use crate::errno::{Errno, Result};
use crate::file::{Descriptor, Fd};
use crate::fs::{self, FsContext};
use crate::host::{self, launcher};
use crate::snapshot::{Carried, Restorer, Save};
use crate::task::{Pid, Task};
use crate::{io, ipc, time};
use alloc::sync::Arc;
use alloc::vec::Vec;
use libos_protocol::pty::visitors_terminal;
use libos_protocol::{Birth, Call, State};
use linux_raw_sys::general::SIGCHLD;
use pal_abi::launch::{Report, Visit, Visitor};
use pal_abi::{Clock, Handle};

/// If this fails, the command sees the line close.
pub fn admit(task: &Task, handles: [Handle; 4]) {
    let Ok(pid) = coordination::take_id(task) else { return };
    if start_picoprocess(task, pid, handles).is_err() {
        coordination::with_member(|member| member.release_id(pid));
    }
}

fn start_picoprocess(task: &Task, pid: Pid, handles: [Handle; 4]) -> Result<()> {
    let started = host::now(Clock::Monotonic);
    let birth = Birth { creator: task.process.pid, pid, exit_signal: SIGCHLD as u8, sibling: true, started };
    // No other thread may use the member between its derivation and the announcement.
    let _world = crate::task::world::stop(task)?;
    let (membership, leaders_end) = coordination::prepare(|member| member.derive(&birth))?;
    let mut snapshot = Role::Visitor.begin()?;
    membership.save(&mut snapshot)?;
    (pid, FsContext::new(host::config())?).save(&mut snapshot)?;
    Vec::from(handles.map(Carried::from)).save(&mut snapshot)?;
    let fresh = boot::start_picoprocess(&snapshot)?;
    let leaders_end = leaders_end.of(&fresh.process);
    Ok(coordination::with_member(|member| member.announce(&birth, leaders_end, fresh.process.into()))?)
}

/// The other half of [`admit`].
pub fn arrive(mut input: Restorer) -> Result<Task> {
    input.restore::<Membership>()?.take_up();
    ipc::cell::release_unused();
    let (pid, context): (Pid, FsContext) = input.restore()?;
    let [line, streams @ ..] = <[Handle; 4]>::try_from(input.restore::<Vec<Handle>>()?).map_err(|_| Errno::EIO)?;
    let Visitor { arguments, config: own, has_terminal } = launcher::receive(&line).ok_or(Errno::EIO)?;
    let config = own.as_ref().unwrap_or(host::config());
    context.set_umask(config.umask);
    let mut task = boot::configured_task(config, pid, Arc::new(context));
    task.publish();
    coordination::call::<()>(&task, Call::NewSession)?;
    if has_terminal {
        coordination::call::<()>(&task, Call::AcquireTerminal { terminal: visitors_terminal(pid), steal: false })?;
    }
    for (number, stream) in (0..).zip(streams) {
        task.files.replace(Fd(number), Descriptor { file: io::adopt_stream(&task, stream)?, close_on_exec: false })?;
    }
    let found = match fs::change_directory(&task, &config.directory) {
        // The first program's directory may be gone by now.
        Err(error) if own.is_some() => Err(boot::bad_directory(config, error)),
        _ => find_program(&task, arguments.first().map_or(&[][..], Vec::as_slice), &arguments, &config.environment),
    };
    match found {
        Ok(program) => {
            launcher::send(&line, &Visit::Started(pid));
            *task.process.line.lock() = Some(line);
            program.start(&mut task);
        }
        Err(report) => {
            if let Report::StartFailed { problem, path } = report {
                launcher::send(&line, &Visit::Failed(problem, path));
            }
            task.process.end(State::Exited(126));
        }
    }
    time::rearm();
    Ok(task)
}

pub fn tell_end(line: &Handle, state: State) {
    let (_, status) = state.code_and_status();
    launcher::send(
        line,
        &if matches!(state, State::Exited(_)) { Visit::Exited(status) } else { Visit::Killed(status) },
    );
}
