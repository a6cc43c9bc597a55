//! Runs each program in tests/guests natively and in every mode of Graphene, and compares. See docs/testing.md.

mod guest;
mod header;

use guest::Guest;
use harness::{Link, Mode};
use header::Header;
use libtest_mimic::{Arguments, Trial};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

const LANGUAGES: [&str; 4] = ["c", "go", "py", "sh"];

fn main() -> ExitCode {
    let root = harness::repository().join("tests/guests");
    let sources = entries(&root).into_iter().filter(|area| area.is_dir()).flat_map(|area| entries(&area));
    let sources = sources.filter(|file| LANGUAGES.iter().any(|language| file.extension() == Some(language.as_ref())));
    let trials = sources.flat_map(|source| trials_of_file(&root, &source)).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn trials_of_file(root: &Path, source: &Path) -> Vec<Trial> {
    let name = source.strip_prefix(root).unwrap().with_extension("").display().to_string();
    let header = match Header::parse(&fs::read_to_string(source).unwrap()) {
        Ok(header) => Arc::new(header),
        Err(problem) => return vec![Trial::test(name, || Err(problem.into()))],
    };
    let guests = header.links.iter().map(|&link| {
        let name = if link == Link::DYNAMIC { name.clone() } else { format!("{name}+{}", link.name) };
        Arc::new(Guest::new(name, source.to_owned(), Arc::clone(&header), link))
    });
    guests.flat_map(|guest| trials_of_guest(&guest)).collect()
}

fn trials_of_guest(guest: &Arc<Guest>) -> Vec<Trial> {
    let header = &guest.header;
    let native = header.runs_natively.then_some(None);
    let modes = Mode::ALL.into_iter().filter(|mode| *mode != Mode::Patched || guest.link == Link::DYNAMIC);
    let trials = native.into_iter().chain(modes.map(Some)).map(|mode| {
        let name = format!("{}@{}", guest.name, mode.map_or("native", Mode::name));
        let lacks_root = header.needs_root && !harness::is_root();
        let guest = Arc::clone(guest);
        let run = move || match mode {
            Some(mode) => Ok(guest.run_in(mode)?),
            None => Ok(guest.run_natively().map(drop)?),
        };
        Trial::test(name, run).with_ignored_flag(lacks_root || mode.is_some_and(|mode| header.skipped.contains(&mode)))
    });
    trials.collect()
}
