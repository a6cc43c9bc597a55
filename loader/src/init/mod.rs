//! `graphene init`: from what one run used to the least manifest that allows it. docs/getting-started.md has the rules.

mod addresses;
mod files;

use crate::caller::Caller;
use crate::error::Result;
use crate::manifest::draft::{self, Draft};
use crate::manifest::{App, Manifest};
use crate::paths::{self, PATH_MAX};
use crate::policy::network::{address_rule, connect_rule};
use crate::policy::{Grant, Origin, Policy, Request, Shown};
use addresses::Addresses;
use pal_abi::launch::{PathUse, Use};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// The program writes the reports, so what is kept of them is bounded.
const MAX_PATHS: usize = 500_000;
const MAX_PATH_BYTES: usize = 128 << 20;

/// The policy of the run that is watched: all that the caller has, and `sockets`, which no directory's mount opens.
pub fn open_policy(app: App, sockets: &[PathBuf], caller: &Caller) -> Result<Policy> {
    let grant = |path: &Path| Grant {
        guest: None,
        shown: Shown::Host { path: path.into(), writable: true, cached: false },
        origin: Origin::Flag(format!("--socket {}", crate::text::quote(path))),
        signing: Default::default(),
    };
    // Those that would otherwise be private, or be hidden by one that is.
    let usual = Policy::compile(Request { manifest: Some(Manifest::default()), ..Request::default() }, caller)?;
    let shown = [Path::new("/"), "/tmp".as_ref(), &usual.home].into_iter().filter(|path| path.is_dir());
    let mut manifest = Manifest { app, ..Manifest::default() };
    manifest.network.listen.push(address_rule("[::]:*")?);
    manifest.network.connect.extend([connect_rule("0.0.0.0/0:*")?, connect_rule("[::]/0:*")?]);
    // The sandbox's own name server then answers, and tells of each name.
    manifest.network.deny.push(address_rule("udp:*:53")?);
    let mounts = shown.chain(sockets.iter().map(PathBuf::as_path)).map(grant).collect();
    Policy::compile(Request { manifest: Some(manifest), mounts, ..Request::default() }, caller)
}

/// What a run has used so far.
#[derive(Default)]
pub struct Survey {
    paths: BTreeSet<(PathUse, PathBuf)>,
    path_bytes: usize,
    is_incomplete: bool,
    addresses: Addresses,
}

impl Survey {
    pub fn record(&mut self, used: Use) {
        match used {
            Use::Path(_, path) if !path.starts_with(b"/") || path.len() >= 2 * PATH_MAX || path.contains(&0) => {}
            Use::Path(..) if self.paths.len() == MAX_PATHS || self.path_bytes > MAX_PATH_BYTES => {
                self.is_incomplete = true;
            }
            Use::Path(how, path) => {
                if self.paths.insert((how, paths::from_bytes(&path).components().collect())) {
                    self.path_bytes += path.len();
                }
            }
            address => self.is_incomplete |= !self.addresses.record(address),
        }
    }

    /// The manifest for `app` that is to be kept in `file`, and what it can't allow. `sockets` are the host's that the run could reach.
    pub fn conclude(
        &self,
        app: &App,
        sockets: &[PathBuf],
        file: &Path,
        caller: &Caller,
    ) -> Result<(Draft, Vec<String>)> {
        let files::Plan { mounts, writable, mut notes, warnings } = files::plan(&self.paths, sockets, caller)?;
        if writable.iter().any(|mount| file.starts_with(mount)) {
            notes.push(
                "the program may write in the manifest's folder, and so could widen it; keep it elsewhere".into(),
            );
        }
        if self.is_incomplete {
            notes.push("the run used more files or addresses than can be recorded, so some are missing".into());
        }
        let mut draft = Draft::default();
        draft.comment(
            "Written by `graphene init`: it allows what one run used. `graphene check` puts it in plain words.",
        );
        warnings.iter().for_each(|warning| draft.comment(&format!("WARNING: {warning}.")));
        notes.iter().for_each(|note| draft.comment(&format!("Note: {note}.")));
        draft.line("");
        draft.set("version", 1);
        draft.table("app");
        app.program.iter().for_each(|program| draft.set("program", draft::string(&program.to_string_lossy())));
        draft.strings("args", &app.args);
        let directory = caller.directory.as_deref().and_then(Path::to_str);
        directory.iter().for_each(|directory| draft.set("cwd", draft::string(directory)));
        draft.variables(&app.env);
        draft.strings("pass_env", &app.pass_env);
        draft.table("fs");
        if !mounts.is_empty() {
            draft.comment("Beside the system directories, read-only, and a private /tmp and home directory:");
        }
        draft.list("mounts", &mounts);
        draft.table("net");
        draft.list("listen", &self.addresses.listen_rules());
        draft.list("connect", &self.addresses.connect_rules());
        notes.extend(warnings.iter().map(|warning| format!("WARNING: {warning}")));
        Ok((draft, notes))
    }
}
