//! `graphene device`.

use super::named;
use crate::control::Request;
use crate::error::Result;
use crate::paths;
use clap::{Arg, ArgMatches, Command, value_parser};
use std::ffi::OsString;

pub fn grammar() -> Command {
    Command::new("device")
        .after_help(
            "Examples:\n  graphene device withdraw modem /dev/ttyUSB0\n  graphene device grant modem /dev/ttyUSB0",
        )
        .about("Take a device from a running sandbox, or give it back")
        .args([
            Arg::new("ACTION").required(true).value_parser(["withdraw", "grant"]),
            named::name_argument(),
            Arg::new("PATH")
                .required(true)
                .value_parser(value_parser!(OsString))
                .help("Where the guest sees the device"),
        ])
}

pub fn run(matches: &ArgMatches) -> Result<()> {
    let path = paths::to_bytes(paths::guest(matches.get_one::<OsString>("PATH").expect("it is required"))?);
    let is_granted = matches.get_one::<String>("ACTION").is_some_and(|action| action == "grant");
    named::sandbox(matches)?.ask(&Request::Device { path, is_granted }, &[])
}
