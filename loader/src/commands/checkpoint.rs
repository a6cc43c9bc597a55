//! `graphene checkpoint` and `restore`.

use super::options::{self, Host, Options};
use super::run::{self, Start};
use super::{file, file_option, flag, named};
use crate::caller::Caller;
use crate::checkpoint::{self, Checkpoint, DataKey, Destination, Warrant, cpu};
use crate::control::Name;
use crate::error::{Error, Result, fail};
use crate::manifest::Manifest;
use crate::text::show;
use clap::{Arg, ArgMatches, Command, value_parser};
use linux_sandbox::{Plan, Setting};
use std::ffi::OsString;
use std::path::Path;

/// The options of `graphene-run` that are settled once a program runs.
const SETTLED: [&str; 4] = ["env", "libc", "relocate", "checkpoint"];

pub fn grammar() -> [Command; 2] {
    let checkpoint = Command::new("checkpoint")
        .after_help(
            "Examples:\n  graphene checkpoint web -o web.ckpt\n  graphene checkpoint web -o web.ckpt --leave-running",
        )
        .about("Save a running sandbox to a file, and end it")
        .args([
            named::name_argument(),
            file_option("output", "Where to write it; - is standard output").short('o').required(true),
            flag("leave-running", "Let the sandbox go on afterwards"),
            flag("warm", "Don't compress it, so that many copies can start from it quickly"),
            file_option("key", "Encrypt it with a key from `graphene keygen data`"),
        ]);
    let launchers = options::arguments().into_iter().map(|option| match option.get_id().as_str() {
        "manifest" => option.help("Take the policy from a manifest, and not from the checkpoint"),
        "name" => option.help("Name the sandbox; by default it has its old name, if that is free"),
        "host" => option.help("linux (default), or linux-basic: no optional capability"),
        name if SETTLED.contains(&name) => option.hide(true),
        _ => option,
    });
    let restore = Command::new("restore")
        .after_help("Examples:\n  graphene restore web.ckpt\n  graphene restore web.ckpt --manifest web.toml")
        .about("Resume a sandbox from a checkpoint")
        .args(launchers)
        .args([
            Arg::new("FILE")
                .required(true)
                .value_parser(value_parser!(OsString))
                .help("The checkpoint; - is standard input"),
            file_option("key", "The key that it was encrypted with"),
            flag("accept-policy", "Allow what the checkpoint's policy asks, whoever wrote it"),
            flag("any-cpu", "Restore on a CPU that lacks some of the old one's features"),
        ]);
    [checkpoint, restore]
}

pub fn key(matches: &ArgMatches) -> Result<Option<DataKey>> {
    file(matches, "key")?.map(|path| DataKey::load(&path)).transpose()
}

pub fn save(matches: &ArgMatches) -> Result<()> {
    let (sandbox, key) = (named::sandbox(matches)?, key(matches)?);
    let destination = Destination::open(&file(matches, "output")?.expect("it is required"))?;
    let taken = checkpoint::take(sandbox, destination, key.as_ref(), matches.get_flag("warm"))?;
    if matches.get_flag("leave-running") { Ok(()) } else { taken.retire() }
}

pub fn restore(matches: &ArgMatches) -> Result<u8> {
    let caller = Caller::capture_in_rust_main();
    let mut options = Options::of(matches)?;
    if let Some(flag) = options.given.iter().find(|flag| SETTLED.contains(&flag.as_str())) {
        fail!("--{flag} is for the start of a program, and a checkpoint has its own; leave it out");
    }
    if !matches!(options.host, Host::Linux | Host::Basic) {
        fail!("an enclave takes no state from its host; restore on --host linux or linux-basic");
    }
    let manifest = options.manifest.as_deref().map(Manifest::load).transpose()?;
    let request = options.take_request(manifest);
    let (path, key) = (file(matches, "FILE")?.expect("it is required"), key(matches)?);
    let subject =
        format!("can't restore {}", if path == Path::new("-") { "standard input".into() } else { show(&path) });
    let about = |error: Error| error.at(&subject);

    let mut checkpoint = Checkpoint::open(&path, key.as_ref()).map_err(about)?;
    let _rescue = checkpoint.rescue();
    let description = &checkpoint.description;
    if !matches.get_flag("any-cpu") {
        cpu::require(&description.cpu_features).map_err(about)?;
    }
    let warrant = match (matches.get_flag("accept-policy"), checkpoint.is_own) {
        (true, _) => Warrant::User,
        (false, true) => Warrant::Seal,
        (false, false) => Warrant::Nobody,
    };
    let policy = description.origin.policy(request, warrant, &caller).map_err(about)?;
    run::launch(options, &policy, Start::Checkpoint(Resumed { checkpoint, subject }.into()), &caller).map(run::status)
}

/// A checkpoint that is about to be restored.
pub struct Resumed {
    checkpoint: Checkpoint,
    /// How a message about its failure starts.
    subject: String,
}

impl Resumed {
    /// Copies of a warm one have none.
    pub fn old_name(&self) -> Option<Name> {
        let description = &self.checkpoint.description;
        Name::new(description.origin.name.as_ref()).ok().filter(|_| !description.is_warm)
    }

    pub fn device(&self, path: &Path) -> Option<(Vec<Setting>, bool)> {
        self.checkpoint.description.origin.rights.device(path)
    }

    /// Gives the subject.
    pub fn hand_over(self, plan: &mut Plan) -> String {
        self.checkpoint.hand_over(plan);
        self.subject
    }
}
