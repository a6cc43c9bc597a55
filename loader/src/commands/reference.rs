//! `graphene completions`, `manual` and `schema`: the reference, for shells, `man` and editors.

use super::{file, file_option, oci, options, print, tools};
use crate::error::{Error, Result, reason};
use crate::text::show;
use clap::{Arg, ArgMatches, Command, value_parser};
use clap_complete::Shell;
use std::fs;

pub fn grammar() -> [Command; 3] {
    [
        Command::new("completions")
            .about("Print a script with which a shell completes Graphene's commands")
            .after_help("Examples:\n  source <(graphene completions bash)\n  graphene completions zsh graphene-run > ~/.zfunc/_graphene-run")
            .args([
                Arg::new("SHELL").required(true).value_parser(value_parser!(Shell)).help("The shell"),
                Arg::new("COMMAND").value_parser(NAMES).help("Complete only this one"),
            ]),
        Command::new("manual")
            .about("Write a man page for each command")
            .after_help("Examples:\n  graphene manual -o ~/.local/share/man/man1")
            .arg(file_option("output", "The folder for them").value_name("DIR").short('o').required(true)),
        Command::new("schema")
            .about("Print a JSON Schema of the manifest, for an editor")
            .after_help("Examples:\n  graphene schema > graphene.schema.json    then start a manifest with #:schema ./graphene.schema.json"),
    ]
}

const NAMES: [&str; 3] = ["graphene", "graphene-run", "graphene-oci"];

fn programs() -> [Command; NAMES.len()] {
    [tools::grammar(), options::grammar(), oci::grammar()]
}

pub fn completions(matches: &ArgMatches) -> Result<()> {
    let (shell, only) =
        (matches.get_one::<Shell>("SHELL").expect("it is required"), matches.get_one::<String>("COMMAND"));
    let mut script = Vec::new();
    for (name, mut program) in
        NAMES.into_iter().zip(programs()).filter(|(name, _)| only.is_none_or(|only| only == name))
    {
        clap_complete::generate(*shell, &mut program, name, &mut script);
    }
    print(&String::from_utf8_lossy(&script))
}

pub fn manual(matches: &ArgMatches) -> Result<()> {
    let folder = file(matches, "output")?.expect("it is required");
    let write = || {
        fs::create_dir_all(&folder)?;
        programs().into_iter().try_for_each(|program| clap_mangen::generate_to(program, &folder))
    };
    write().map_err(|error| Error(format!("can't write in {}: {}", show(&folder), reason(&error))))
}

pub fn schema() -> Result<()> {
    print(crate::manifest::JSON_SCHEMA)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example_and_a_version() {
        for mut program in programs() {
            program.build();
            for command in program.get_subcommands().chain([&program]).filter(|command| command.get_name() != "help") {
                let (name, epilogue) = (command.get_name(), command.get_after_help().map(ToString::to_string));
                assert!(
                    epilogue.is_some_and(|text| text.contains("Examples:") && text.contains(name)),
                    "{name} has no example"
                );
                assert!(command.get_version().is_some(), "{name} has no version");
            }
        }
    }
}
