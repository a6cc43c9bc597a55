//! A vault's folder on the host.

use super::explain;
use crate::error::{Error, Result, fail, reason};
use crate::key;
use crate::output::inherit;
use crate::text::show;
use pal_abi::Timestamp;
use pal_abi::launch::{Secret, VaultNews};
use rustix::fs::FlockOperation::{NonBlockingLockExclusive, NonBlockingLockShared};
use rustix::io::Errno;
use std::cell::RefCell;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use vault::{Disk, FILE_NAME, NEW_FILE_NAME, STANDARD_JOURNAL, Vault};

/// A sandbox whose launcher has been killed takes a moment to end.
const PATIENCE: Duration = Duration::from_secs(2);

/// While this lives, nobody else changes the vault, and if it is for writing, nobody reads it.
pub struct Folder {
    path: PathBuf,
    handle: File,
}

pub struct FileDisk {
    pub file: File,
    /// The host's own words for the last failure.
    failure: RefCell<Option<io::Error>>,
}

impl FileDisk {
    pub fn of(file: File) -> Self {
        Self { file, failure: RefCell::default() }
    }

    fn note<T>(&self, outcome: io::Result<T>) -> pal_abi::Result<T> {
        outcome.map_err(|error| {
            self.failure.replace(Some(error));
            pal_abi::Error::Io
        })
    }
}

impl Disk for &FileDisk {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> pal_abi::Result<usize> {
        self.note(self.file.read_at(buffer, offset))
    }

    fn read_image(&self, offset: u64, buffer: &mut [u8]) -> pal_abi::Result<usize> {
        self.read(offset, buffer)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> pal_abi::Result<()> {
        self.note(self.file.write_all_at(bytes, offset))
    }

    fn flush(&self) -> pal_abi::Result<()> {
        self.note(self.file.sync_data())
    }

    fn shorten(&self, len: u64) -> pal_abi::Result<()> {
        self.note(self.file.metadata().and_then(|file| self.file.set_len(len.min(file.len()))))
    }

    fn random(&self, buffer: &mut [u8]) {
        key::fill_randomly(buffer);
    }

    fn now(&self) -> Timestamp {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Timestamp { seconds: now.as_secs() as i64, nanoseconds: now.subsec_nanos() }
    }
}

/// A vault that a command has open.
pub struct Open<'a, D = &'a FileDisk> {
    pub vault: Vault<D>,
    pub blame: Blame<'a>,
}

impl Open<'_> {
    /// Refuses a vault that a run with this `root_file` would refuse.
    pub fn check_pin(&self, file: &Path) -> Result<()> {
        match super::read_root(file)? {
            Some(root) if self.vault.descends_from(&root) => Ok(()),
            Some(_) => Err(Error(explain(&VaultNews::OtherRoot(self.vault.root()), self.blame.place, ""))),
            None => fail!("--root-file: there is no {}; correct the path", show(file)),
        }
    }
}

/// Puts a vault's errors in words.
#[derive(Clone, Copy)]
pub struct Blame<'a> {
    place: &'a Path,
    key: &'a Path,
    disk: &'a FileDisk,
    explain: fn(&VaultNews, &Path, &str) -> String,
}

impl<'a> Blame<'a> {
    pub fn image(file: &'a Path, disk: &'a FileDisk) -> Self {
        Self { place: file, key: Path::new("that"), disk, explain: crate::images::explain }
    }

    /// `path` is of the file in the vault that was being worked on.
    pub fn about(self, path: Option<&Path>) -> impl Fn(vault::Error) -> Error {
        move |error| {
            let news = match error {
                vault::Error::Damaged | vault::Error::NotAVault => VaultNews::Damaged(path.map(crate::paths::to_bytes)),
                vault::Error::NewerFormat(version) => VaultNews::NewerFormat(version),
                vault::Error::WrongKey => VaultNews::WrongKey,
                vault::Error::Plain(error) => VaultNews::Failed(match (self.disk.failure.take(), path) {
                    (Some(failure), _) => reason(&failure),
                    (None, path) => format!("{error:?}, at {}", show(path.unwrap_or(Path::new("/")))),
                }),
            };
            Error((self.explain)(&news, self.place, &show(self.key)))
        }
    }
}

fn unusable(folder: &Path, error: &io::Error) -> Error {
    Error(format!("can't use the vault {}: {}", show(folder), reason(error)))
}

impl Folder {
    pub fn lock(path: &Path, for_writing: bool) -> Result<Self> {
        let unusable = |error| unusable(path, &error);
        let handle = OpenOptions::new().read(true).custom_flags(libc::O_DIRECTORY).open(path).map_err(unusable)?;
        let (kind, start) =
            (if for_writing { NonBlockingLockExclusive } else { NonBlockingLockShared }, Instant::now());
        while let Err(error) = rustix::fs::flock(&handle, kind) {
            match error {
                Errno::WOULDBLOCK if start.elapsed() < PATIENCE => std::thread::sleep(PATIENCE / 100),
                Errno::WOULDBLOCK => fail!(
                    "the vault {} is in use by another sandbox or command; wait until that ends, or let all of them only read",
                    show(path)
                ),
                _ => return Err(unusable(error.into())),
            }
        }
        let folder = Self { path: path.into(), handle };
        let is_ours =
            |entry: &std::fs::DirEntry| entry.file_name() == NEW_FILE_NAME || entry.file_name() == "lost+found";
        if !folder.has_vault() && !path.read_dir().map_err(unusable)?.flatten().all(|entry| is_ours(&entry)) {
            fail!(
                "{} has files, but no vault; name an empty folder, or make a vault of them with `graphene encrypt`",
                show(path)
            );
        }
        Ok(folder)
    }

    pub fn has_vault(&self) -> bool {
        self.path.join(FILE_NAME).symlink_metadata().is_ok()
    }

    /// Lends the vault for reading.
    pub fn read<T>(&self, key: &Path, body: impl FnOnce(&mut Open<'_>) -> Result<T>) -> Result<T> {
        self.read_with(&key::load(key)?, key, body)
    }

    /// The same, with a key that has been loaded from the file `key`.
    pub fn read_with<T>(
        &self,
        secret: &Secret,
        key: &Path,
        body: impl FnOnce(&mut Open<'_>) -> Result<T>,
    ) -> Result<T> {
        if !self.has_vault() {
            fail!("there is no vault in {}; correct the path", show(&self.path));
        }
        let disk = FileDisk::of(File::open(self.path.join(FILE_NAME)).map_err(|error| unusable(&self.path, &error))?);
        let blame = Blame { place: &self.path, key, disk: &disk, explain };
        body(&mut Open { vault: Vault::open(&disk, &secret.0.into()).map_err(blame.about(None))?, blame })
    }

    /// Has `fill` fill a new vault, which takes the place of any other once it is whole and durable. Gives its root.
    pub fn replace(&self, key: &Path, fill: impl FnOnce(&mut Open<'_>) -> Result<()>) -> Result<[u8; 32]> {
        let (secret, draft) = (key::load(key)?, self.path.join(NEW_FILE_NAME));
        let _ = std::fs::remove_file(&draft);
        let file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&draft);
        let disk = FileDisk::of(file.map_err(|error| unusable(&self.path, &error))?);
        let blame = Blame { place: &self.path, key, disk: &disk, explain };
        let make = || {
            let vault = Vault::create(&disk, &secret.0.into(), STANDARD_JOURNAL).map_err(blame.about(None))?;
            let mut open = Open { vault, blame };
            let root = fill(&mut open).and_then(|()| open.vault.close().map_err(blame.about(None)))?;
            let place = self.path.join(FILE_NAME);
            inherit(&disk.file, &place);
            let placed = disk.file.sync_all().and_then(|()| std::fs::rename(&draft, &place));
            placed.and_then(|()| self.handle.sync_all()).map(|()| root).map_err(|error| unusable(&self.path, &error))
        };
        make().inspect_err(|_| _ = std::fs::remove_file(&draft))
    }
}
