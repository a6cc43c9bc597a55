//! The command lines. docs/commands.md is their reference.

mod check;
mod checkpoint;
mod compat;
mod device;
mod doctor;
mod exec;
mod expected;
mod import;
mod init;
mod inspect;
mod keygen;
mod named;
pub mod oci;
mod options;
mod pack;
mod provision;
mod reference;
pub mod run;
mod sign;
pub mod tools;
mod vault;
mod verify;

use crate::error::{Error, OWN_ERROR, Result, reason};
use crate::text::say;
use clap::error::{ContextKind, ContextValue};
use clap::{Arg, ArgAction, ArgMatches, value_parser};
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

/// Parses a command line. Gives nothing if it asked for help or the version, which has then been printed.
///
/// The flags and subcommands in `later` belong to features that this version lacks.
fn parse(command: clap::Command, words: &[OsString], later: &[&str]) -> Result<Option<ArgMatches>> {
    let name = command.get_name().to_owned();
    let error = match command.try_get_matches_from(words) {
        Ok(matches) => return Ok(Some(matches)),
        Err(error) if !error.use_stderr() => return print(&error.to_string()).map(|()| None),
        Err(error) => error,
    };
    if let Some(ContextValue::String(word)) =
        error.get(ContextKind::InvalidArg).or(error.get(ContextKind::InvalidSubcommand))
        && later.contains(&word.as_str())
    {
        return Err(Error(format!("this version of Graphene doesn't support `{word}`")));
    }
    let text = error.to_string();
    let lines =
        text.lines().map(str::trim).take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let lines: Vec<_> = lines.filter(|line| !line.is_empty() && !line.starts_with("tip: to pass")).collect();
    let message = lines.join(" ").replace(" tip: ", "; ");
    Err(Error(format!("{}; see `{name} --help`", message.trim_start_matches("error: "))))
}

fn flag(name: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).action(ArgAction::SetTrue).help(help)
}

fn file_option(name: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).value_name("FILE").value_parser(value_parser!(OsString)).help(help)
}

/// The host path that was given for an argument.
fn file(matches: &ArgMatches, name: &str) -> Result<Option<PathBuf>> {
    matches.get_one::<OsString>(name).map(|word| crate::paths::host(word)).transpose()
}

/// Writes a command's result on standard output. A reader that has seen enough is no error.
fn print(text: &str) -> Result<()> {
    let mut output = io::stdout();
    match output.write_all(text.as_bytes()).and_then(|()| output.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error(format!("can't write to standard output: {}", reason(&error))))
        }
        _ => Ok(()),
    }
}

fn exit_status(result: Result<u8>) -> u8 {
    result.unwrap_or_else(|error| {
        say(&error.0);
        OWN_ERROR
    })
}
