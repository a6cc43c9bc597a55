//! `graphene exec`: a further program in a running sandbox.

use super::named;
use crate::control::visit::{Guest, Refusal};
use crate::error::Result;
use crate::paths;
use crate::text::say;
use clap::{Arg, ArgMatches, Command, value_parser};
use pal_abi::launch::Visitor;
use std::ffi::OsString;

pub fn grammar() -> Command {
    let command = Arg::new("PROGRAM").required(true).value_parser(value_parser!(OsString)).num_args(1..);
    Command::new("exec")
        .after_help("Examples:\n  graphene exec web ps -e")
        .about("Run a further program in a sandbox")
        .args([named::name_argument(), command.trailing_var_arg(true).help("The program, and its arguments")])
}

pub fn run(matches: &ArgMatches) -> Result<u8> {
    let arguments = matches.get_many::<OsString>("PROGRAM").into_iter().flatten().map(paths::to_bytes).collect();
    let sandbox = named::sandbox(matches)?;
    match Guest::start(&sandbox, &Visitor { arguments, config: None, has_terminal: false })? {
        Ok(guest) => guest.follow().map(super::run::status),
        Err(Refusal(problem, path)) => {
            let (status, message) = crate::control::visit::explain(&problem, &path);
            say(&message);
            Ok(status)
        }
    }
}
