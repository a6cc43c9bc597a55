//! The containers under a `--root`.

use super::cgroup::Cgroup;
use super::container::{Identity, RECORD, Record};
use super::{Bundle, Container, Context, Status, is_host_root, read_json};
use crate::error::{Result, fail};
use crate::text::{excerpt, show};
use rustix::process::getpid;
use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Of a [`Record`].
const VERSION: u32 = 1;

/// A `--root`, with a directory for each container.
pub struct Store(PathBuf);

impl Store {
    pub fn new(root: Option<PathBuf>) -> Result<Self> {
        // A rootless engine is root in a namespace of its own.
        let is_root = is_host_root() || std::env::var_os("USER").is_some_and(|user| user == "root");
        let runtime = std::env::var_os("XDG_RUNTIME_DIR").filter(|path| !is_root && !path.is_empty());
        let root = match root.or(runtime.map(|path| Path::new(&path).join("graphene-oci"))) {
            Some(root) => root,
            None if rustix::process::geteuid().is_root() => "/run/graphene-oci".into(),
            None => fail!("there is no place for the state of containers; give --root, or set XDG_RUNTIME_DIR"),
        };
        std::path::absolute(root).to("find --root").map(Self)
    }

    fn directory(&self, id: &str) -> Result<PathBuf> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._+-".contains(c);
        if !(1..=255).contains(&id.len()) || !id.chars().all(is_plain) || [".", ".."].contains(&id) {
            fail!(
                "`{}` can't be a container's ID; use up to 255 letters, digits, `.`, `_`, `+` and `-`",
                excerpt(&show(id))
            );
        }
        Ok(self.0.join(id))
    }

    /// Claims an ID. The directory appears with its record, or not at all.
    pub fn add(&self, id: &str, bundle: &Bundle) -> Result<Container> {
        let (directory, step) = (self.directory(id)?, format!("keep state in {}", show(&self.0)));
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0).to(&step)?;
        let mut drafts = tempfile::Builder::new();
        let draft = drafts
            .prefix("~")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir_in(&self.0)
            .to(&step)?;
        let record = Record {
            version: VERSION,
            status: Status::Creating,
            process: Identity::of(getpid().as_raw_pid()),
            created: humantime::format_rfc3339_nanos(SystemTime::now()).to_string(),
            bundle: bundle.path.clone(),
            rootfs: bundle.rootfs.clone(),
            cgroup: Cgroup::default(),
            config: bundle.spec.clone(),
        };
        let container = Container { id: id.into(), directory: draft.path().into(), record };
        container.save()?;
        match fs::rename(draft.path(), &directory) {
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {
                fail!("a container with the ID {id} already exists; delete it, or choose another")
            }
            renamed => renamed.to(&step).map(|()| Container { directory, ..container }),
        }
    }

    pub fn find(&self, id: &str) -> Result<Option<Container>> {
        let directory = self.directory(id)?;
        let record: serde_json::Value = match read_json(&directory.join(RECORD)) {
            Err(_) if matches!(directory.join(RECORD).try_exists(), Ok(false)) => return Ok(None),
            record => record?,
        };
        if record["version"] != VERSION {
            fail!("container {id} was made by another version of Graphene; use that one, or another --root");
        }
        let record = serde_json::from_value(record).to(format_args!("read the state of {id}"))?;
        Ok(Some(Container { id: id.into(), directory, record }))
    }

    pub fn get(&self, id: &str) -> Result<Container> {
        // Engines look for these words.
        self.find(id)?.map_or_else(|| fail!("container {id} does not exist under {}", show(&self.0)), Ok)
    }

    pub fn all(&self) -> Result<Vec<Container>> {
        let entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.to(format_args!("list {}", show(&self.0)))?,
        };
        let mut all: Vec<_> = entries.filter_map(|entry| self.find(entry.ok()?.file_name().to_str()?).ok()?).collect();
        all.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_version_1_is_read() {
        let root = tempfile::tempdir().unwrap();
        let record = r#"{"version": 1, "status": "running", "process": {"pid": 1, "born": 18446744073709551615},
            "created": "2026-01-01T00:00:00Z", "bundle": "/b", "rootfs": "/b/r", "cgroup": [], "config": {"ociVersion": "1.0.2"}}"#;
        fs::create_dir(root.path().join("old")).unwrap();
        fs::write(root.path().join("old").join(RECORD), record).unwrap();
        let state = Store(root.path().into()).get("old").unwrap().state();
        assert_eq!((&state["status"], &state["bundle"]), (&"stopped".into(), &"/b".into()));
    }
}
