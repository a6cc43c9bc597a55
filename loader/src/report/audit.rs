//! `--audit`.

use crate::error::{Error, Result, reason};
use crate::policy::Policy;
use crate::text::{say, show};
use linux_sandbox::audit::{self, Log};
use pal_abi::launch::{Mount, MountKind, Report};
use std::fs::File;
use std::path::Path;

pub struct Audit {
    log: Log,
    mounts: Vec<Mount>,
}

impl Audit {
    pub fn start(path: &Path, policy: &Policy, mounts: &[Mount]) -> Result<Self> {
        let log = File::create(path).and_then(Log::start);
        let log = log.map_err(|error| Error(format!("--audit: can't write to {}: {}", show(path), reason(&error))))?;
        if let Some(mount) = writable_mount_above(path, policy) {
            let (path, mount) = (show(path), show(mount));
            say(&format!("--audit: the program can change {path}, since {mount} is writable; keep the log elsewhere"));
        }
        Ok(Self { log, mounts: mounts.into() })
    }

    pub fn record(&self, report: &Report) {
        audit::record_report(report, &self.mounts);
    }

    pub fn finish(self) {
        if let Err(error) = self.log.finish() {
            say(&format!("--audit: the log is incomplete: {}", reason(&error)));
        }
    }
}

/// The host's side of a writable mount that holds `file`, or the link that it is.
fn writable_mount_above<'a>(file: &Path, policy: &'a Policy) -> Option<&'a Path> {
    let folder = std::path::absolute(file).ok()?.parent()?.canonicalize();
    let places: Vec<_> = [file.canonicalize(), folder].into_iter().flatten().collect();
    let writable = policy.tree.iter().filter(|(_, node)| matches!(node.kind, MountKind::Host { writable: true, .. }));
    writable
        .filter_map(|(_, node)| Some(&*node.source.as_ref()?.path))
        .find(|source| places.iter().any(|place| place.starts_with(source)))
}
