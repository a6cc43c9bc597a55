//! `graphene completions`, `manual` and `schema`: the reference, for shells, `man` and editors.

use super::{file, file_option, oci, options, print, tools};
use crate::error::{Error, Result, reason};
use crate::text::show;
use clap::{Arg, ArgMatches, Command, ValueHint, value_parser};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};
use std::path::Path;
use std::{fs, io};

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

/// Keeps a shell from offering files for a value that is none.
fn with_hints(command: Command) -> Command {
    #[rustfmt::skip]
    const WORDS: &[&str] = &[
        "ADDRESS:PORT", "GID", "HEX", "KEY=VALUE", "NAME", "NAME=VALUE", "NAME[=VALUE]", "NUMBER", "RULE", "SIGNAL", "STATUS",
        "TIME", "UID[:GID]",
    ];
    let is_word = |option: &Arg| option.get_value_names().is_some_and(|names| WORDS.contains(&names[0].as_str()));
    command
        .mut_args(|option| if is_word(&option) { option.value_hint(ValueHint::Other) } else { option })
        .mut_subcommands(with_hints)
}

pub fn completions(matches: &ArgMatches) -> Result<()> {
    let (shell, only) =
        (matches.get_one::<Shell>("SHELL").expect("it is required"), matches.get_one::<String>("COMMAND"));
    let mut script = Vec::new();
    for (name, program) in NAMES.into_iter().zip(programs()).filter(|(name, _)| only.is_none_or(|only| only == name)) {
        clap_complete::generate(*shell, &mut with_hints(program), name, &mut script);
    }
    print(&String::from_utf8_lossy(&script))
}

pub fn manual(matches: &ArgMatches) -> Result<()> {
    let folder = file(matches, "output")?.expect("it is required");
    let write = || {
        fs::create_dir_all(&folder)?;
        programs().into_iter().try_for_each(|program| {
            let mut program = program.disable_help_subcommand(true);
            program.build();
            write_pages(&program, &folder)
        })
    };
    write().map_err(|error| Error(format!("can't write in {}: {}", show(&folder), reason(&error))))
}

/// The prose of an epilogue joins the description, and its examples get a section whose lines aren't filled.
fn write_pages(command: &Command, folder: &Path) -> io::Result<()> {
    command.get_subcommands().try_for_each(|command| write_pages(command, folder))?;
    let [about, epilogue] =
        [command.get_about(), command.get_after_help()].map(|text| text.map(ToString::to_string).unwrap_or_default());
    let (examples, prose): (Vec<_>, Vec<_>) = epilogue.split("\n\n").partition(|part| part.starts_with("Examples:"));
    let description = [vec![format!("{about}.").as_str()], prose].concat().join("\n\n");
    let page = Man::new(command.clone().long_about(description).after_help(None));
    let mut section = Roff::new();
    section.control("SH", ["EXAMPLES"]).control("nf", []);
    for line in examples.iter().flat_map(|part| part.lines().skip(1)).map(str::trim) {
        let (example, purpose) = line.split_once("  ").unwrap_or((line, ""));
        section.control("PP", []).text([bold(example)]);
        if !purpose.is_empty() {
            section.control("RS", ["4"]).text([roman(purpose.trim())]).control("RE", []);
        }
    }
    let mut file = fs::File::create(folder.join(page.get_filename()))?;
    page.render(&mut file)?;
    section.control("fi", []).to_writer(&mut file)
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
