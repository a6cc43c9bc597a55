//! The command line of `graphene-run`.

use crate::control::Name;
use crate::error::{Result, fail};
use crate::glibc::Libc;
use crate::manifest::Manifest;
use crate::paths;
use crate::policy::network::{address_rule, connect_rule};
use crate::policy::{Grant, Origin, Request, Shown, Variable};
use crate::text::{excerpt, quote, show};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use linux_sandbox::Rule;
use std::ffi::{OsStr, OsString};
use std::mem::take;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

const USAGE: &str = "\
graphene-run [OPTIONS] [--] PROGRAM [ARGS...]
       graphene-run PROGRAM --manifest FILE [--] [ARGS...]
       graphene-run --manifest FILE";

const EPILOGUE: &str = "\
By default a program can read the system directories and the current directory, and has a
private /tmp and home directory. It sees no other file, and no network but its own loopback.

Examples:
  graphene-run python3 script.py                  run with the defaults
  graphene-run --rw . sqlite3 notes.db            let it write in the current directory
  graphene-run --ro ~/photos:/in ls /in           show a directory at another path
  graphene-run --listen 127.0.0.1:8000 ./server   let the host reach a server
  graphene-run ./app --manifest app.toml          take the policy from a manifest
  graphene-run --trace=calls.log cat /etc/hosts   log each system call

The exit status is the program's, or 125 for an error of Graphene's own, 126 if the program
can't be executed, and 127 if it isn't found.";

/// Where `--trace` or `--stats` goes.
#[derive(Debug, PartialEq, Eq)]
pub enum Destination {
    StandardError,
    File(PathBuf),
}

/// The PAL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    Linux,
    Basic,
    Sgx,
    SgxSimulator,
}

const HOSTS: [(&str, Host); 4] =
    [("linux", Host::Linux), ("linux-basic", Host::Basic), ("sgx", Host::Sgx), ("sgx-sim", Host::SgxSimulator)];

#[derive(Debug)]
pub struct Options {
    /// The names of the flags that were given, and `command` if a program was.
    pub given: Vec<String>,
    pub manifest: Option<PathBuf>,
    pub name: Option<Name>,
    pub command: Vec<OsString>,
    pub mounts: Vec<Grant>,
    pub variables: Vec<Variable>,
    pub listen: Vec<Rule>,
    pub connect: Vec<Rule>,
    pub limits: Vec<String>,
    /// By their names.
    pub keys: Vec<(String, PathBuf)>,
    pub audit: Option<PathBuf>,
    pub checkpoint: Option<PathBuf>,
    pub trace: Option<Destination>,
    pub stats: Option<Destination>,
    /// `--gdb`, and its file of commands.
    pub gdb: Option<Option<PathBuf>>,
    pub host: Host,
    pub rewrite: bool,
    pub libc: Option<Libc>,
    /// What else the words may have meant, for when the program can't be run.
    pub doubt: Option<String>,
}

/// Those that `graphene restore` has too.
pub fn arguments() -> Vec<Arg> {
    let option = |name: &'static str, value: &'static str, help: &'static str| {
        Arg::new(name).long(name).value_name(value).value_parser(value_parser!(OsString)).help(help)
    };
    let repeated = |name, value, help| option(name, value, help).action(ArgAction::Append);
    let log = |name, help| option(name, "FILE", help).num_args(0..=1).require_equals(true).overrides_with(name);
    vec![
        option("manifest", "FILE", "Take the policy from a manifest; flags add to it"),
        repeated("ro", "HOST[:GUEST]", "Show a host file or directory, read-only"),
        repeated("rw", "HOST[:GUEST]", "Show one that the program may change"),
        repeated("listen", "RULE", "Let it serve at [tcp:|udp:]ADDRESS[/PREFIX]:PORT[-PORT]; * is any"),
        repeated("connect", "RULE", "Let it connect or send to such an address, or to HOST_NAME:PORT"),
        repeated("limit", "KEY=VALUE", "Limit memory, processes, threads, open_files, tmp_size, cpu_time or wall_time"),
        repeated("env", "NAME[=VALUE]", "Set a variable, or pass the caller's"),
        option("name", "NAME", "Name the sandbox, for the commands of `graphene`").overrides_with("name"),
        option("libc", "LIBC", "The program's own (default), or the glibc of `graphene libc build`")
            .value_parser(Libc::NAMES)
            .overrides_with("libc"),
        option("host", "HOST", "linux (default), linux-basic (no optional capability), sgx or sgx-sim")
            .value_parser(HOSTS.map(|(name, _)| name))
            .hide_possible_values(true)
            .overrides_with("host"),
        repeated("relocate", "HOST:GUEST", "Say where this host has a mount of a signed manifest"),
        option("entry", "WAY", "How system calls enter the library OS")
            .value_parser(["rewrite", "trap"])
            .default_value("rewrite")
            .overrides_with("entry"),
        option("audit", "FILE", "Log what the policy denies, as JSON lines").overrides_with("audit"),
        log("trace", "Print each system call, to standard error by default"),
        log("stats", "At exit, print counts of system calls as JSON"),
        option("checkpoint", "FILE", "Save a warm checkpoint and end, when the program reads /dev/graphene/checkpoint")
            .overrides_with("checkpoint"),
    ]
}

pub(super) fn grammar() -> Command {
    Command::new("graphene-run")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Runs an unmodified Linux program in a sandbox, on a library OS")
        .override_usage(USAGE)
        .after_help(EPILOGUE)
        .args(arguments())
        .arg(
            Arg::new("key")
                .long("key")
                .value_name("NAME=FILE")
                .value_parser(value_parser!(OsString))
                .action(ArgAction::Append)
                .help("Give the key of an encrypted mount or image"),
        )
        .args(super::pack::launch_arguments())
        .arg(
            super::file_option("gdb", "Debug the program in gdb, or run a file of gdb's commands on it")
                .num_args(0..=1)
                .require_equals(true),
        )
        .arg(Arg::new("command").value_parser(value_parser!(OsString)).num_args(1..).trailing_var_arg(true).hide(true))
}

impl Options {
    /// Gives nothing if the command line only asked for help or the version.
    pub fn parse(words: &[OsString]) -> Result<Option<Self>> {
        let Some(matches) = super::parse(grammar(), words, &[])? else { return Ok(None) };
        let mut command: Vec<_> = values(&matches, "command").cloned().collect();
        let mut manifest = matches.get_one::<OsString>("manifest").cloned();
        let before = &words[words.len() - command.len() - 1];
        let purpose = match before.to_str().filter(|_| command.len() > 1) {
            Some("--trace" | "--stats") => Some("write to that file"),
            Some("--gdb") => Some("run that file of gdb's commands"),
            _ => None,
        };
        let doubt = purpose.map(|purpose| format!("to {purpose}, use {}={}", show(before), quote(&command[0])));
        if before != "--"
            && let Some(file) = take_manifest(&mut command)?
            && manifest.replace(file).is_some()
        {
            fail!("--manifest is given twice; if the second is the program's own option, put -- before the program");
        }
        let manifest = manifest.map(|file| paths::host(&file).map_err(|error| error.at("--manifest"))).transpose()?;
        let gdb = matches.contains_id("gdb").then(|| super::file(&matches, "gdb")).transpose()?;
        let keys: Vec<_> = values(&matches, "key").map(|word| crate::vaults::key_flag(word)).collect::<Result<_>>()?;
        let mut options = Self { manifest, command, gdb, keys, doubt, ..Self::of(&matches)? };
        options.mounts.extend(super::pack::mount(&matches, &options.keys)?);
        Ok(Some(options))
    }

    /// From the [`arguments`] alone.
    pub fn of(matches: &ArgMatches) -> Result<Self> {
        let path = |name| super::file(matches, name).map_err(|error| error.at(format!("--{name}")));
        let is_given = |name: &&str| matches.value_source(name) == Some(ValueSource::CommandLine);
        let host = matches.get_one::<String>("host").and_then(|word| HOSTS.into_iter().find(|(name, _)| name == word));
        Ok(Self {
            given: matches.ids().map(|id| id.as_str()).filter(is_given).map(str::to_owned).collect(),
            manifest: path("manifest")?,
            name: values(matches, "name").next().map(|name| Name::new(name)).transpose()?,
            command: Vec::new(),
            mounts: mounts(matches)?,
            variables: values(matches, "env").map(|word| variable(word)).collect::<Result<_>>()?,
            listen: rules(matches, "listen", address_rule)?,
            connect: rules(matches, "connect", connect_rule)?,
            audit: path("audit")?,
            limits: values(matches, "limit").map(show).collect(),
            trace: destination(matches, "trace")?,
            stats: destination(matches, "stats")?,
            host: host.map_or(Host::Linux, |(_, host)| host),
            rewrite: matches.get_one::<String>("entry").is_some_and(|way| way == "rewrite"),
            libc: matches.get_one::<String>("libc").map(|name| Libc::named(name)),
            checkpoint: path("checkpoint")?,
            keys: Vec::new(),
            gdb: None,
            doubt: None,
        })
    }

    /// Moves out what bears on the policy.
    pub fn take_request(&mut self, manifest: Option<Manifest>) -> Request {
        Request {
            manifest,
            command: take(&mut self.command),
            mounts: take(&mut self.mounts),
            variables: take(&mut self.variables),
            listen: take(&mut self.listen),
            connect: take(&mut self.connect),
            libc: self.libc,
            limits: take(&mut self.limits),
        }
    }
}

pub(super) fn values<'a>(matches: &'a ArgMatches, name: &str) -> impl Iterator<Item = &'a OsString> {
    matches.get_many(name).into_iter().flatten()
}

/// Removes a `--manifest FILE` that comes directly after the program, and a `--` after that.
fn take_manifest(command: &mut Vec<OsString>) -> Result<Option<OsString>> {
    let (file, mut end) = match command.get(1).and_then(|word| word.as_bytes().strip_prefix(b"--manifest")) {
        Some([]) => match command.get(2) {
            Some(file) => (file.clone(), 3),
            None => fail!("--manifest needs a FILE; if it is the program's own option, put -- before the program"),
        },
        Some([b'=', file @ ..]) => (OsStr::from_bytes(file).to_owned(), 2),
        _ => return Ok(None),
    };
    end += usize::from(command.get(end).is_some_and(|word| word == "--"));
    command.drain(1..end);
    Ok(Some(file))
}

/// The `--ro`, `--rw` and `--relocate` flags, in the order given.
fn mounts(matches: &ArgMatches) -> Result<Vec<Grant>> {
    let mut flags = Vec::new();
    for name in ["ro", "rw", "relocate"] {
        let positions = matches.indices_of(name).into_iter().flatten();
        flags.extend(positions.zip(values(matches, name)).map(|(position, word)| (position, name, word)));
    }
    flags.sort();
    let grants = flags.into_iter().map(|(_, name, word)| {
        let flag = format!("--{name} {}", excerpt(&quote(word)));
        let (path, guest) = split_mount(word).map_err(|error| error.at(&flag))?;
        let shown = Shown::Host { path, writable: name == "rw", cached: false };
        Ok(Grant { guest, shown, origin: Origin::Flag(flag), signing: Default::default() })
    });
    grants.collect()
}

/// Splits `HOST[:GUEST]`. Either may have colons, so the longest host path that exists wins.
pub(super) fn split_mount(word: &OsStr) -> Result<(PathBuf, Option<PathBuf>)> {
    let bytes = word.as_bytes();
    let Some(first_colon) = bytes.iter().position(|&byte| byte == b':') else { return Ok((paths::host(word)?, None)) };
    let host = |end| paths::host(OsStr::from_bytes(&bytes[..end]));
    let ends = (first_colon..=bytes.len()).rev().filter(|&end| bytes.get(end).is_none_or(|&byte| byte == b':'));
    let existing = ends.into_iter().find(|&end| host(end).is_ok_and(|path| path.symlink_metadata().is_ok()));
    let end = existing.or_else(|| bytes.windows(2).position(|pair| pair == b":/")).unwrap_or(bytes.len());
    let guest = bytes.get(end + 1..);
    if guest.is_some_and(|guest| matches!(guest.rsplit(|&byte| byte == b':').next(), Some(b"ro" | b"rw"))) {
        fail!("the flag itself gives the access, so leave out the last `:ro` or `:rw`");
    }
    Ok((host(end)?, guest.map(|guest| paths::guest(OsStr::from_bytes(guest))).transpose()?))
}

fn rules(matches: &ArgMatches, name: &str, parse: fn(&str) -> Result<Rule>) -> Result<Vec<Rule>> {
    values(matches, name).map(|word| parse(&show(word)).map_err(|error| error.at(format!("--{name}")))).collect()
}

pub(super) fn variable(word: &OsStr) -> Result<Variable> {
    let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=').map(|part| OsStr::from_bytes(part).to_owned());
    match parts.next() {
        Some(name) if !name.is_empty() => Ok((name, parts.next())),
        _ => fail!("--env needs a name: write --env NAME=VALUE, or --env NAME to pass the caller's"),
    }
}

fn destination(matches: &ArgMatches, name: &str) -> Result<Option<Destination>> {
    Ok(match values(matches, name).next() {
        Some(file) => Some(Destination::File(paths::host(file).map_err(|error| error.at(format!("--{name}")))?)),
        None => matches.contains_id(name).then_some(Destination::StandardError),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Options> {
        let words: Vec<_> = ["graphene-run"].into_iter().chain(line.split(' ')).map(OsString::from).collect();
        Options::parse(&words).map(Option::unwrap)
    }

    #[test]
    fn only_a_manifest_can_follow_the_program() {
        for (line, manifest, command) in [
            ("app --manifest m a", Some("m"), "app a"),
            ("app --manifest=m -- --manifest x", Some("m"), "app --manifest x"),
            ("--manifest m -- app --manifest x", Some("m"), "app --manifest x"),
            ("-- app --manifest m", None, "app --manifest m"),
            ("app a --manifest m", None, "app a --manifest m"),
            ("app -- --ro x --help", None, "app -- --ro x --help"),
            ("app --manifest-path x", None, "app --manifest-path x"),
            ("--trace app --stats", None, "app --stats"),
            ("--manifest m", Some("m"), ""),
        ] {
            let options = parse(line).unwrap();
            assert_eq!(options.manifest, manifest.map(PathBuf::from), "{line}");
            assert_eq!(options.command.join(OsStr::new(" ")), command, "{line}");
        }
    }

    #[test]
    fn values_are_read() {
        let options = parse("--trace --stats=s --host linux-basic --entry trap --env A=b=c --env D app").unwrap();
        assert_eq!(options.trace, Some(Destination::StandardError));
        assert_eq!(options.stats, Some(Destination::File("s".into())));
        assert!(options.host == Host::Basic && !options.rewrite);
        assert_eq!(options.variables, [("A".into(), Some("b=c".into())), ("D".into(), None)]);
    }

    #[test]
    fn a_host_path_may_have_colons() {
        let folder = tempfile::tempdir().unwrap();
        let host = folder.path().join("12:30");
        std::fs::create_dir(&host).unwrap();
        assert_eq!(split_mount(host.as_ref()).unwrap(), (host.clone(), None));
        let both = format!("{}:/a:b/", host.display());
        assert_eq!(split_mount(both.as_ref()).unwrap(), (host, Some("/a:b".into())));
    }
}
