//! A bundle's hooks: programs of the host's, which get the container's state on standard input.

use super::Context;
use crate::error::{Result, fail};
use crate::text::show;
use linux_sandbox::control::Signals;
use oci_spec::runtime::{Hook, Hooks, Spec};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::time::Duration;

/// How much of a failed hook's output is shown.
const MAX_OUTPUT: usize = 1000;

/// The name of a kind of hook, and its list.
pub type Kind = (&'static str, fn(&Hooks) -> &Option<Vec<Hook>>);

#[allow(deprecated, reason = "engines still set up networks by it")]
pub const PRESTART: Kind = ("prestart", Hooks::prestart);
pub const CREATE_RUNTIME: Kind = ("createRuntime", Hooks::create_runtime);
pub const CREATE_CONTAINER: Kind = ("createContainer", Hooks::create_container);
pub const POSTSTART: Kind = ("poststart", Hooks::poststart);
pub const POSTSTOP: Kind = ("poststop", Hooks::poststop);

/// Runs them in order, until one fails.
pub fn run(spec: &Spec, (kind, list): Kind, state: &str) -> Result<()> {
    for hook in spec.hooks().iter().flat_map(list).flatten() {
        let name = format!("the {kind} hook {}", show(hook.path()));
        let (status, output) = run_one(hook, state).to(format_args!("run {name}"))?;
        match status {
            Some(status) if status.success() => {}
            Some(status) => fail!("{name} failed ({status}): {}", output.trim()),
            None => fail!("{name} didn't end within its timeout"),
        }
    }
    Ok(())
}

/// Gives no status if it ran out of time. Its streams are files, so neither side waits for the other.
fn run_one(hook: &Hook, state: &str) -> io::Result<(Option<ExitStatus>, String)> {
    let file = || memfd_create("hook", MemfdFlags::CLOEXEC).map(File::from);
    let (input, output) = (file()?, file()?);
    input.write_all_at(state.as_bytes(), 0)?;
    let mut command = Command::new(hook.path());
    if let Some([first, rest @ ..]) = hook.args().as_deref() {
        command.arg0(first).args(rest);
    }
    command.env_clear().envs(hook.env().iter().flatten().filter_map(|variable| variable.split_once('=')));
    // It would inherit the signals that this process holds.
    Signals::hold(&[])?;
    let mut child = command.stdin(input).stdout(output.try_clone()?).stderr(output.try_clone()?).spawn()?;
    let patience = hook.timeout().filter(|seconds| *seconds > 0).map(|seconds| Duration::from_secs(seconds as u64));
    let has_ended = super::stand_in::ends_within(&pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?, patience)?;
    if !has_ended {
        child.kill()?;
    }
    let (status, mut text) = (child.wait()?, [0; MAX_OUTPUT]);
    let len = output.read_at(&mut text, 0)?;
    Ok((has_ended.then_some(status), String::from_utf8_lossy(&text[..len]).into()))
}
