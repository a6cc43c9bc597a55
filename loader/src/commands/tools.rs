//! `graphene`: the commands around the launcher.

use super::{check, checkpoint, compat, device, doctor, exec, import, init, inspect, keygen, named, reference, sign};
use crate::caller::Caller;
use crate::error::Result;
use crate::glibc;
use crate::text::show;
use clap::{Arg, Command, value_parser};
use std::ffi::OsString;

const EPILOGUE: &str = "\
Examples:
  graphene doctor                      see whether this host can run a sandbox
  graphene init -o app.toml -- ./app   write a manifest from one run
  graphene check app.toml              see what a manifest allows
  graphene sign --help                 see how to sign one for an enclave

To run a program, use graphene-run.";

pub(super) fn grammar() -> Command {
    let manifest = Arg::new("FILE").required(true).value_parser(value_parser!(OsString)).help("The manifest");
    Command::new("graphene")
        .version(env!("CARGO_PKG_VERSION"))
        .propagate_version(true)
        .about("Writes, checks and signs manifests for Graphene, a library OS, and manages its sandboxes")
        .after_help(EPILOGUE)
        .subcommand_required(true)
        .subcommands([init::grammar(), import::grammar(), compat::grammar()])
        .subcommand(
            Command::new("check")
                .after_help("Examples:\n  graphene check app.toml")
                .about("Validate a manifest, and print its policy in plain words")
                .arg(manifest),
        )
        .subcommand(
            Command::new("doctor")
                .after_help("Examples:\n  graphene doctor")
                .about("Say what this host offers, and what to do about what it lacks"),
        )
        .subcommands([keygen::grammar(), sign::grammar(), inspect::grammar()])
        .subcommands([super::verify::grammar(), super::provision::grammar()])
        .subcommands(named::grammar())
        .subcommand(exec::grammar())
        .subcommands(checkpoint::grammar())
        .subcommand(
            Command::new("libc")
                .after_help("Examples:\n  graphene libc build\n  graphene-run --libc patched ls")
                .about("Manage the patched glibc of --libc patched")
                .subcommand_required(true)
                .subcommand(
                    Command::new("build")
                        .after_help("Examples:\n  graphene libc build")
                        .about("Build it from the package glibc-source, and install it in ~/.cache"),
                ),
        )
        .subcommand(device::grammar())
        .subcommands(super::vault::grammar())
        .subcommand(super::pack::grammar())
        .subcommands(reference::grammar())
}

/// Runs the command, and gives its exit status.
pub fn main() -> u8 {
    super::exit_status(run())
}

fn run() -> Result<u8> {
    let words: Vec<_> = std::env::args_os().collect();
    let Some(matches) = super::parse(grammar(), &words, &[])? else { return Ok(0) };
    match matches.subcommand() {
        Some(("check", matches)) => check::run(matches.get_one::<OsString>("FILE").expect("it is required"))?,
        Some(("encrypt", matches)) => super::vault::encrypt(matches)?,
        Some(("decrypt", matches)) => super::vault::decrypt(matches)?,
        Some(("rekey", matches)) => super::vault::rekey(matches)?,
        Some(("pack", matches)) => super::pack::run(matches)?,
        Some(("init", matches)) => return init::run(matches),
        Some(("import", matches)) => import::run(matches)?,
        Some(("compat", matches)) => compat::run(matches)?,
        Some(("completions", matches)) => reference::completions(matches)?,
        Some(("manual", matches)) => reference::manual(matches)?,
        Some(("schema", _)) => reference::schema()?,
        Some(("doctor", _)) => doctor::run()?,
        Some(("device", matches)) => device::run(matches)?,
        Some(("keygen", matches)) => keygen::run(matches)?,
        Some(("sign", matches)) => sign::run(matches)?,
        Some(("inspect", matches)) => inspect::run(matches)?,
        Some(("verify", matches)) => super::verify::run(matches)?,
        Some(("provision", matches)) => super::provision::run(matches)?,
        Some(("ps", matches)) => named::ps(matches)?,
        Some(("kill", matches)) => named::kill(matches)?,
        Some(("exec", matches)) => return exec::run(matches),
        Some(("checkpoint", matches)) => checkpoint::save(matches)?,
        Some(("restore", matches)) => return checkpoint::restore(matches),
        Some(("libc", _)) => build_libc()?,
        _ => unreachable!("the grammar has no other subcommand"),
    }
    Ok(0)
}

fn build_libc() -> Result<()> {
    let installed = glibc::build::install(&Caller::capture())?;
    super::print(&format!(
        "The patched glibc is installed in {}. Use it with --libc patched.\n",
        show(installed.directory)
    ))
}
