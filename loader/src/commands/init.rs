//! `graphene init`.

use super::options::{values, variable};
use crate::caller::Caller;
use crate::error::{Error, Result, fail};
use crate::init::{Survey, open_policy};
use crate::manifest::{App, draft};
use crate::paths;
use crate::report::Reports;
use crate::text::{quote, say, show};
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use linux_sandbox::{Ending, Plan};
use pal_abi::launch::{Config, Report};
use std::ffi::{OsStr, OsString};

const EPILOGUE: &str = "\
This run isn't confined: the program can change your files and use the network. Give it only one that you trust.

Examples:
  graphene init -o app.toml -- python3 report.py    watch a job
  graphene init -o web.toml -- ./server             try each of its features, then press Ctrl-C
  graphene-run --manifest app.toml                  run it again, confined";

pub fn grammar() -> Command {
    let repeated = |name, value, help| super::file_option(name, help).value_name(value).action(ArgAction::Append);
    let command = Arg::new("PROGRAM").required(true).value_parser(value_parser!(OsString)).num_args(1..);
    Command::new("init")
        .about("Run a program once, and write the least manifest that allows that run")
        .after_help(EPILOGUE)
        .args([
            super::file_option("output", "Where to write the manifest").short('o').required(true),
            repeated("env", "NAME[=VALUE]", "Set a variable, or pass the caller's, now and in the manifest"),
            repeated("socket", "PATH", "Let it reach this Unix socket of the host's"),
            command.trailing_var_arg(true).help("The program, and its arguments"),
        ])
}

fn text(word: &OsStr) -> Result<String> {
    match word.to_str() {
        Some(text) => Ok(text.into()),
        None => fail!("a manifest can't hold {}, which isn't UTF-8; put the command in a script", quote(word)),
    }
}

fn app(matches: &ArgMatches, caller: &Caller) -> Result<App> {
    let mut args = values(matches, "PROGRAM").map(|word| text(word)).collect::<Result<Vec<_>>>()?;
    let mut program = paths::host(args.remove(0).as_ref())?;
    // The manifest may be kept in another folder.
    if let Some(directory) = caller.directory.as_ref().filter(|_| program.components().count() > 1) {
        program = text(directory.join(program).components().collect::<std::path::PathBuf>().as_os_str())?.into();
    }
    let mut app = App { program: Some(program), args, ..App::default() };
    for word in values(matches, "env") {
        let (name, value) = variable(word)?;
        let name = text(&name)?;
        app.env.retain(|(earlier, _)| *earlier != name);
        match value {
            Some(value) => app.env.push((name, text(&value)?)),
            None => app.pass_env.push(name),
        }
    }
    Ok(app)
}

/// Gives the program's status. One that was interrupted, as a server is, hasn't failed.
pub fn run(matches: &ArgMatches) -> Result<u8> {
    let caller = Caller::capture_in_rust_main();
    let file = super::file(matches, "output")?.expect("it is required");
    let output = draft::destination(&file)?;
    let sockets = values(matches, "socket").map(|word| paths::host(word)).collect::<Result<Vec<_>>>()?;
    let app = app(matches, &caller)?;
    let policy = open_policy(app.clone(), &sockets, &caller)?;
    let plan = Plan {
        config: Config { survey: true, rewrite: true, ..policy.config(&caller)? },
        sources: policy.sources(),
        network: policy.network.clone(),
        libos: crate::LIBOS,
        ..Plan::default()
    };
    say("this run is not confined, as later ones will be: the program can change your files and use the network");
    let (mut survey, mut reports) = (Survey::default(), Reports::default());
    let ending = linux_sandbox::run(plan, &mut |report| match report {
        Report::Used(used) => survey.record(used),
        other => reports.record(other),
    });
    let (ending, messages) = reports.conclude(ending.map_err(|error| Error(error.to_string()))?, &policy, None);
    messages.iter().for_each(|message| say(message));
    let status = match ending {
        Ending::Exited(status) => status,
        Ending::Killed(signal) if ![libc::SIGINT, libc::SIGTERM].contains(&signal.into()) => signal | 128,
        _ => 0,
    };
    if !reports.has_started() {
        return Ok(status);
    }
    let (draft, notes) = survey.conclude(&app, &sockets, output.path(), &caller)?;
    draft.save(&output)?;
    notes.iter().for_each(|note| say(note));
    if status != 0 {
        say(&format!("the program ended with status {status}, so it may not have used all that it needs"));
    }
    say(&format!("wrote {}; read it, and then run: graphene-run --manifest {}", show(&file), quote(&file)));
    Ok(status)
}
