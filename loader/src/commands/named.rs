//! `graphene ps` and `kill`: the commands for running sandboxes.

use crate::control::{Description, Name, Request, Sandbox};
use crate::error::{Result, fail};
use crate::text::{excerpt, show};
use clap::{Arg, ArgMatches, Command, value_parser};
use std::ffi::OsString;

/// Linux's signals, from number 1.
const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP \
    TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";

pub fn name_argument() -> Arg {
    Arg::new("NAME").required(true).value_parser(value_parser!(OsString)).help("What `graphene-run --name` called it")
}

/// The sandbox that a command's [`name_argument`] means.
pub fn sandbox(matches: &ArgMatches) -> Result<Sandbox> {
    Sandbox::find(&Name::new(matches.get_one::<OsString>("NAME").expect("it is required"))?)
}

pub fn grammar() -> [Command; 2] {
    let json = super::flag("json", "Print a JSON array");
    let signal = Arg::new("signal").short('s').long("signal").value_name("SIGNAL");
    [
        Command::new("ps")
            .after_help("Examples:\n  graphene-run --name web ./server &\n  graphene ps")
            .about("List your running sandboxes that have a name")
            .arg(json),
        Command::new("kill")
            .after_help("Examples:\n  graphene kill web\n  graphene kill web --signal HUP")
            .about("End a sandbox, and wait until it is gone")
            .args([name_argument(), signal.help("Only send its program a signal, such as TERM or 15")]),
    ]
}

pub fn ps(matches: &ArgMatches) -> Result<()> {
    let mut rows = Vec::new();
    for sandbox in Sandbox::all()? {
        let describe = || sandbox.ask::<Description>(&Request::Describe, &[]).ok();
        let description = if sandbox.connection.is_peer_stopped() { None } else { describe() };
        let state = if description.is_some() { "running" } else { "stopped" };
        // Any other has ended meanwhile.
        if description.is_some() || sandbox.connection.is_peer_stopped() {
            rows.push((sandbox.name.to_string(), sandbox.connection.peer(), state, description));
        }
    }
    if matches.get_flag("json") {
        let objects = rows.iter().map(|(name, pid, state, description)| {
            let (seconds, command) = description.as_ref().map(|known| (known.seconds, &known.command)).unzip();
            serde_json::json!({ "name": name, "pid": pid, "state": state, "seconds": seconds, "command": command })
        });
        return super::print(&format!("{}\n", serde_json::Value::from_iter(objects)));
    }
    let width = rows.iter().map(|(name, ..)| name.len()).fold("NAME".len(), usize::max);
    let mut table = format!("{:width$}  {:>7}  STATE    {:>9}  COMMAND\n", "NAME", "PID", "TIME");
    for (name, pid, state, description) in rows {
        let (time, command) = description.map_or_else(Default::default, |known| (clock(known.seconds), known.command));
        table += format!("{name:width$}  {pid:>7}  {state}  {time:>9}  {}", show(command)).trim_end();
        table.push('\n');
    }
    super::print(&table)
}

fn clock(seconds: u64) -> String {
    format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

pub fn kill(matches: &ArgMatches) -> Result<()> {
    match matches.get_one::<String>("signal").map(|word| signal_number(word)).transpose()? {
        Some(number) if i32::from(number) != libc::SIGKILL => sandbox(matches)?.ask(&Request::Signal(number), &[]),
        _ => sandbox(matches)?.kill(),
    }
}

pub fn signal_number(word: &str) -> Result<u8> {
    let name = word.to_uppercase();
    let by_name = (1..).zip(SIGNALS.split(' ')).find(|(_, known)| *known == name.trim_start_matches("SIG"));
    match by_name.map(|(number, _)| number).or(word.parse().ok()) {
        Some(number @ 1..=64) => Ok(number),
        _ => fail!("the signal can't be `{}`; give a name such as TERM, or a number up to 64", excerpt(&show(word))),
    }
}
