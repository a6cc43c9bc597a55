//! `graphene compat`.

use super::{file, file_option, print};
use crate::compat::libraries::{Linker, behind_scripts, find_program};
use crate::compat::{CALLS, Holdings, Support, packages};
use crate::error::{Result, fail};
use crate::text::{show, wrap};
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use std::ffi::OsString;
use std::path::Path;

const DPKG: &str = "/var/lib/dpkg";
const MAX_OBSTACLES: usize = 10;

const EPILOGUE: &str = "\
Examples:
  graphene compat                         the calls that are served, and the share of this host's packages
  graphene compat --popularity by_inst    the same, with each package weighted by its installations
  graphene compat ./app                   the calls in a program and its libraries that Graphene lacks";

pub fn grammar() -> Command {
    let calls = Arg::new("calls").long("calls").action(ArgAction::SetTrue).conflicts_with_all(["popularity", "dpkg"]);
    Command::new("compat")
        .about("Say which system calls are served, and which a program would miss")
        .after_help(EPILOGUE)
        .args([
            Arg::new("PROGRAM")
                .value_parser(value_parser!(OsString))
                .conflicts_with_all(["calls", "popularity", "dpkg"])
                .help("A program, library or script; it is read, and never run"),
            calls.help("List every call with its caveat, and read no package"),
            file_option("popularity", "Weigh packages by popcon's by_inst, or by lines of NAME COUNT"),
            file_option("dpkg", "The database of packages, if not /var/lib/dpkg").value_name("DIR"),
        ])
}

pub fn run(matches: &ArgMatches) -> Result<()> {
    if let Some(program) = file(matches, "PROGRAM")? {
        return print(&describe_program(&program)?);
    }
    if matches.get_flag("calls") {
        let line = |call: &crate::compat::Call| match call.support {
            Support::Full => format!("{:24}full\n", call.name),
            Support::Partial(caveat) => format!("{:24}partial: {caveat}\n", call.name),
            Support::Absent(error) => format!("{:24}absent: {error}\n", call.name),
        };
        return print(&CALLS.values().map(line).collect::<String>());
    }
    let weights = file(matches, "popularity")?.map(|list| packages::read_weights(&list)).transpose()?;
    print(&describe_calls())?;
    match file(matches, "dpkg")? {
        None if weights.is_none() && !Path::new(DPKG).exists() => {
            print("This host has no dpkg, so weighted completeness is unknown.\n")
        }
        database => print(&describe_packages(&database.unwrap_or(DPKG.into()), weights.as_ref())?),
    }
}

fn describe_calls() -> String {
    let group = |title: &str, is_in: fn(&Support) -> bool| {
        let mut names: Vec<_> = CALLS.values().filter(|call| is_in(&call.support)).map(|call| call.name).collect();
        names.sort_unstable();
        format!("{} system calls are {title}:\n  {}\n\n", names.len(), wrap(&names.join(" "), 98).join("\n  "))
    };
    group("supported in full", |support| *support == Support::Full)
        + &group("supported in part (--calls says how)", |support| matches!(support, Support::Partial(_)))
        + &group("absent", |support| matches!(support, Support::Absent(_)))
}

fn describe_packages(database: &Path, weights: Option<&packages::Weights>) -> Result<String> {
    let result = packages::measure(database, weights)?;
    if result.weight == 0.0 {
        fail!("no package in {} has both x86-64 code and a weight", show(database));
    }
    let share = |weight: f64| format!("{:.1}%", 100.0 * weight / result.weight);
    let mut text = format!(
        "Weighted completeness: {}. Of {} installed packages with code, {} hold no absent call.\n",
        share(result.complete_weight),
        result.packages,
        result.complete_packages
    );
    text += &match weights.map(|weights| 100.0 * result.installed_weight / weights.values().sum::<f64>()) {
        Some(seen) => format!("Only what is installed here can be read: {seen:.1}% of the list's weight.\n"),
        None => "Each package counts once; --popularity weighs them.\n".into(),
    };
    let mut obstacles: Vec<_> = result.obstacles.iter().collect();
    obstacles.sort_by(|a, b| b.1.total_cmp(a.1));
    if !obstacles.is_empty() {
        text += "\nThe absent calls that are held most, though seldom needed:\n";
    }
    text.extend(
        obstacles.iter().take(MAX_OBSTACLES).map(|(call, weight)| format!("  {call:24}{:>6}\n", share(**weight))),
    );
    Ok(text)
}

fn describe_program(name: &Path) -> Result<String> {
    let program = behind_scripts(&find_program(name))?;
    let holdings = Holdings::of(&program, &mut Linker::new())?;
    let lacking: Vec<_> = holdings.lacking().collect();
    let libraries = match holdings.files.len() - 1 {
        0 => " holds".into(),
        1 => " and its library hold".into(),
        count => format!(" and its {count} libraries hold"),
    };
    let verdict = if lacking.is_empty() { "none of them.".into() } else { format!("{}:", lacking.len()) };
    let mut text =
        format!("{}{libraries} {} system calls. Graphene lacks {verdict}\n", show(&program), holdings.calls.len());
    for (call, files) in &lacking {
        let files: Vec<_> = files.iter().filter_map(|file| file.file_name()).map(show).collect();
        text += &format!("  {:24}in {}\n", call.name, files.join(", "));
    }
    if !lacking.is_empty() {
        text +=
            "A program may never make a call that it holds, or may do without. A run that fails after one says so.\n";
    }
    if holdings.unknown_sites > 0 {
        text += &format!("Places where the call's number is computed, and so unknown: {}.\n", holdings.unknown_sites);
    }
    text.extend(
        holdings
            .missing_libraries
            .iter()
            .map(|name| format!("The library {} wasn't found, and isn't counted.\n", show(name))),
    );
    Ok(text)
}
