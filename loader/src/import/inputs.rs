//! What a Gramine manifest has the importer read. It may be a stranger's, and what is read ends up in ours.

use crate::error::{Error, Result, fail, reason};
use crate::places::is_secret;
use crate::text::{excerpt, show};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

/// Its copies share one list.
#[derive(Clone, Debug)]
pub struct Inputs {
    /// The manifest's, with no link in it. Gramine's relative paths start there.
    pub folder: PathBuf,
    used: Arc<Mutex<BTreeSet<String>>>,
}

impl Inputs {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, used: Arc::default() }
    }

    pub fn record(&self, name: String) {
        self.used.lock().expect("no holder panics").insert(name);
    }

    /// The path of each file that was read, and `$NAME` for each variable of the environment.
    pub fn used(&self) -> Vec<String> {
        self.used.lock().expect("no holder panics").iter().cloned().collect()
    }

    /// The text of a regular file beneath the folder.
    pub fn read(&self, name: &str, max_kib: usize) -> Result<String> {
        let shown = excerpt(&show(name));
        let unreadable = |error: io::Error| Error(format!("can't read {shown}: {}", reason(&error)));
        let path = self.folder.join(name).canonicalize().map_err(unreadable)?;
        if !path.starts_with(&self.folder) || path.starts_with("/proc") {
            fail!("{shown} is outside the manifest's folder; if it is meant, copy it there");
        } else if is_secret(path.strip_prefix(&self.folder).unwrap_or(&path)) {
            fail!("{shown} is in a folder of keys; if it is meant, copy it beside the manifest");
        }
        let Some(file) = open_regular(&path).map_err(unreadable)? else { fail!("{shown} isn't a regular file") };
        let mut bytes = Vec::new();
        file.take((max_kib << 10) as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        if bytes.len() > max_kib << 10 {
            fail!("{shown} is too large: the limit is {max_kib} KiB");
        }
        self.record(show(&path));
        String::from_utf8(bytes).or_else(|_| fail!("{shown} isn't UTF-8 text"))
    }
}

/// Opening a device can have effects, and opening a FIFO can wait for ever, so neither is opened.
fn open_regular(path: &Path) -> io::Result<Option<File>> {
    let found =
        File::from(openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?);
    found.metadata()?.is_file().then(|| File::open(format!("/proc/self/fd/{}", found.as_raw_fd()))).transpose()
}
