//! docs/syscalls.md, and the list of `graphene compat`, are written from the table.
//! `UPDATE_DOCS=1 cargo test -p libos --test reference` writes them anew.

use libos::{REFUSED, TABLE};
use std::{env, fs};
use syscalls::x86_64::Sysno;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/syscalls.md");
const LIST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../loader/src/compat/calls.txt");
const WIDTH: usize = 120;

/// A paragraph of the calls' names, in alphabetical order.
fn list(calls: impl Iterator<Item = Sysno>) -> String {
    let mut names: Vec<_> = calls.map(|call| format!("`{}`", call.name())).collect();
    names.sort();
    let mut lines: Vec<String> = Vec::new();
    for name in names {
        match lines.last_mut().filter(|line| line.len() + name.len() < WIDTH) {
            Some(line) => *line += &format!(" {name}"),
            None => lines.push(name),
        }
    }
    lines.join("\n")
}

fn page() -> String {
    let served = || TABLE.iter().flatten();
    let mut partial: Vec<_> =
        served().filter_map(|call| Some(format!("| `{}` | {} |", call.number.name(), call.caveat?))).collect();
    partial.sort();
    let is_absent = |call: &Sysno| TABLE.get(*call as usize).is_none_or(Option::is_none) && !REFUSED.contains(call);
    format!(
        "# System calls\n\n\
         This page is generated from the table in `libos/src/syscall/table/`. The libOS serves {} calls of x86-64 Linux: \
         {} in\nfull, and {} in part. 32-bit and x32 calls give `ENOSYS`.\n\n\
         ## Full\n\n{}\n\n\
         ## Partial\n\n| call | how it differs from Linux |\n| --- | --- |\n{}\n\n\
         ## Absent\n\nThese give `EPERM`, as in a container:\n\n{}\n\nThese give `ENOSYS`:\n\n{}\n",
        served().count(),
        served().count() - partial.len(),
        partial.len(),
        list(served().filter(|call| call.caveat.is_none()).map(|call| call.number)),
        partial.join("\n"),
        list(REFUSED.iter().copied()),
        list(Sysno::iter().filter(is_absent)),
    )
}

/// For each call: its number, its name, how it is served, and any caveat.
fn compat_list() -> String {
    let line = |call: Sysno| {
        let support = match TABLE.get(call as usize).copied().flatten().map(|row| row.caveat) {
            Some(None) => "full".into(),
            Some(Some(caveat)) => format!("partial {caveat}"),
            None if REFUSED.contains(&call) => "EPERM".into(),
            None => "ENOSYS".into(),
        };
        format!("{} {} {support}\n", call as usize, call.name())
    };
    "# Generated from the table by libos/tests/reference.rs.\n".to_owned()
        + &Sysno::iter().map(line).collect::<String>()
}

#[test]
fn the_reference_page_and_the_list_follow_the_table() {
    for (file, text) in [(PAGE, page()), (LIST, compat_list())] {
        if env::var_os("UPDATE_DOCS").is_some() {
            fs::write(file, &text).unwrap();
        }
        assert!(fs::read_to_string(file).unwrap() == text, "{file} is out of date: see the top of this test");
    }
}

#[test]
fn at_least_275_calls_are_served_and_none_of_them_is_also_refused() {
    assert!(TABLE.iter().flatten().count() >= 275);
    assert!(REFUSED.iter().all(|call| TABLE[*call as usize].is_none()));
}
