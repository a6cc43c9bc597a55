//! The commands in the manual, and the Debian package. docs/testing.md has the rule for blocks.

use harness::{Scratch, Status, executable, repository};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.chain(["README.md", "CONTRIBUTING.md"].map(|name| repository().join(name)));
    pages
        .filter(|page| page.extension() == Some("md".as_ref()))
        .map(|page| (page.clone(), fs::read_to_string(page).unwrap()))
        .collect()
}

/// The first line of each fenced block, and the rest.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("\n```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
}

#[test]
fn the_marked_blocks_run() {
    let path = format!("{}:/usr/bin:/bin", executable("").display());
    let mut count = 0;
    for (_, text) in pages() {
        let scratch = Scratch::default();
        for (_, script) in blocks(&text).filter(|(kind, _)| *kind == "sh test") {
            let shell = scratch.native("bash").args(["-euo", "pipefail", "-c", script]);
            shell.env("PATH", &path).run().ends(Status::Exited(0));
            count += 1;
        }
    }
    assert!(count >= 8);
}

#[test]
fn the_other_blocks_use_only_commands_and_flags_that_exist() {
    let (scratch, mut helps) = (Scratch::default(), BTreeMap::new());
    for (page, text) in pages() {
        for line in blocks(&text).filter(|(kind, _)| *kind == "sh").flat_map(|(_, script)| script.lines()) {
            let words: Vec<_> = line.split_whitespace().take_while(|word| !["#", "|", "--"].contains(word)).collect();
            let (command, rest) = match words[..] {
                ["graphene", name, ref rest @ ..] if !name.starts_with('-') => (vec!["graphene", name], rest),
                // What follows the first flag may be the program's.
                ["graphene-run", ..] => (vec!["graphene-run"], &words[1..words.len().min(2)]),
                _ => continue,
            };
            let help = helps.entry(command.join(" ")).or_insert_with(|| {
                scratch.native(executable(command[0])).args(&command[1..]).arg("--help").run().success().to_owned()
            });
            for flag in rest.iter().filter(|word| word.starts_with("--")).filter_map(|word| word.split('=').next()) {
                assert!(help.contains(flag), "{}: `{line}` has an unknown flag", page.display());
            }
        }
    }
}

#[test]
fn links_lead_somewhere_and_every_page_has_one() {
    let mut linked = Vec::new();
    for (page, text) in pages() {
        for target in
            text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next()).filter(|to| !to.contains("://"))
        {
            let file = page.parent().unwrap().join(target).canonicalize();
            linked.push(file.unwrap_or_else(|_| panic!("{} links to {target}", page.display())));
        }
    }
    for (page, _) in pages().iter().filter(|(page, _)| !page.ends_with("README.md")) {
        assert!(linked.contains(&page.canonicalize().unwrap()), "nothing links to {}", page.display());
    }
}

#[test]
fn the_debian_package_is_whole_and_runs() {
    if !Path::new("/usr/bin/dpkg-deb").exists() {
        return eprintln!("skipped: this host has no dpkg-deb");
    }
    let scratch = Scratch::default();
    let mut packager =
        scratch.native(repository().join("scripts/package-deb")).timeout(std::time::Duration::from_secs(300));
    for (name, value) in std::env::vars_os()
        .filter(|(name, _)| ["PATH", "HOME", "CARGO_HOME", "RUSTUP_HOME"].iter().any(|kept| name == kept))
    {
        packager = packager.env(name, value);
    }
    let outcome =
        packager.env("DPKG_DEB_COMPRESSOR_TYPE", "none").arg("--bin").arg(executable("")).args(["--out", "."]).run();
    outcome.ends(Status::Exited(0));
    scratch.native("dpkg-deb").args(["--extract", outcome.stdout.trim(), "root"]).run().success();
    for file in [
        "man/man1/graphene-run.1.gz",
        "man/man1/graphene-init.1.gz",
        "bash-completion/completions/graphene",
        "graphene/manifest.schema.json",
        "doc/graphene/docs/getting-started.md",
    ] {
        assert!(scratch.path("root/usr/share").join(file).metadata().is_ok_and(|file| file.len() > 0), "{file}");
    }
    assert!(scratch.read("root/usr/share/doc/graphene/copyright").contains("== ring "));
    scratch.native(scratch.path("root/usr/bin/graphene-run")).args(["sh", "-c", "echo $$"]).run().prints("2");
}

#[test]
fn completions_and_man_pages_are_fit_for_use() {
    let scratch = Scratch::default();
    scratch.write("script", scratch.tool().args(["completions", "bash", "graphene-run"]).run().success());
    for (flag, offered) in [("--host", "sgx sgx-sim"), ("--listen", "s"), ("--manifest", "script")] {
        let script = "compopt() { :; }; . ./script; COMP_WORDS=(graphene-run $0 s) COMP_CWORD=2
            $(complete -p graphene-run | grep -o ' _[^ ]*') graphene-run s $0; echo ${COMPREPLY[*]}";
        scratch.native("bash").args(["-c", script, flag]).run().prints(offered);
    }
    scratch.tool().args(["manual", "-o", "man"]).run().success();
    let page = scratch.read("man/graphene-run.1");
    let (text, examples) = page.split_once(".SH EXAMPLES\n.nf\n").unwrap();
    assert!(!text.contains("EXTRA") && text.contains("The exit status") && examples.contains("script.py"), "{page}");
}
