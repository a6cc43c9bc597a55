//! `graphene import`.

use super::options::values;
use super::{file, file_option};
use crate::error::{Result, fail};
use crate::import::{Conversion, convert};
use crate::manifest::draft;
use crate::text::{quote, show};
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use std::ffi::OsString;

const EPILOGUE: &str = "\
Examples:
  graphene import redis.manifest -o redis.toml
  graphene import app.manifest.template -Dentrypoint=/usr/bin/python3 -o app.toml";

pub fn grammar() -> Command {
    let define = file_option("define", "Give a variable of the template a value").short('D').value_name("NAME=VALUE");
    Command::new("import")
        .about("Convert a Gramine manifest or template, and list what can't be carried over")
        .after_help(EPILOGUE)
        .args([
            Arg::new("FILE").required(true).value_parser(value_parser!(OsString)).help("Gramine's manifest"),
            define.action(ArgAction::Append),
            file_option("output", "Where to write ours").short('o').required(true),
        ])
}

pub fn run(matches: &ArgMatches) -> Result<()> {
    let [input, name] = [file(matches, "FILE")?, file(matches, "output")?].map(|path| path.expect("it is required"));
    if input.canonicalize().is_ok_and(|input| name.canonicalize().is_ok_and(|name| name == input)) {
        fail!("{} is the file to convert; give the result another name", show(&name));
    }
    let output = draft::destination(&name)?;
    let variable = |word: &OsString| match word.to_str().map(|text| text.split_once('=').unwrap_or((text, "true"))) {
        Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => fail!("-D {}: write -DNAME=VALUE, in UTF-8", quote(word)),
    };
    let variables = values(matches, "define").map(variable).collect::<Result<_>>()?;
    let Conversion { draft, notes, sources } = convert(&input, &variables, output.folder())?;
    draft.save(&output)?;
    let notes: String = notes.iter().map(|note| format!("  {}\n", show(note))).collect();
    let sources = sources.map(|line| line + "\n").unwrap_or_default();
    super::print(&format!(
        "Wrote {}. Not carried over:\n{notes}{sources}See what it allows with: graphene check {}\n",
        show(&name),
        quote(&name)
    ))
}
