//! The secret by which Graphene knows this user's own checkpoints, and those that it has verified.
//!
//! It is an extended attribute that the monitor keeps from every guest, so no mount exposes it. A guest that may write
//! its folder can destroy it, and then restoring asks for confirmation.

use linux_sandbox::SECRET_XATTR;
use rustix::fs::{Mode, OFlags, XattrFlags};
use std::fs::{DirBuilder, File, Metadata};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// How many verified files are remembered. The secret's file holds a mark for each.
const MARKS: u64 = 128;
/// A file that has changed this lately could change again, and keep its time of change.
const SETTLING: Duration = Duration::from_millis(20);

pub struct Secret {
    key: [u8; 32],
    file: File,
}

/// In the order of preference.
fn folders() -> impl Iterator<Item = PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let state = state.or_else(|| Some(std::env::home_dir().filter(|home| home.is_dir())?.join(".local/state")));
    let spare = format!("/var/tmp/graphene-{}", rustix::process::geteuid().as_raw());
    state.map(|state| state.join("graphene")).into_iter().chain([spare.into()])
}

fn is_private(file: &Metadata) -> bool {
    file.uid() == rustix::process::geteuid().as_raw() && file.mode() & 0o077 == 0
}

impl Secret {
    pub fn find() -> Option<Self> {
        folders().find_map(|folder| Self::open(folder, false))
    }

    /// `None` if no folder can be written, or has extended attributes.
    pub fn find_or_make() -> Option<Self> {
        Self::find().or_else(|| folders().find_map(|folder| Self::open(folder, true)))
    }

    fn open(folder: PathBuf, may_make: bool) -> Option<Self> {
        let mut flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        if may_make {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
            flags |= OFlags::CREATE;
        }
        folder.symlink_metadata().ok().filter(is_private)?;
        let file = File::from(rustix::fs::open(folder.join("seal"), flags, Mode::RUSR | Mode::WUSR).ok()?);
        file.metadata().ok().filter(|file| file.is_file() && file.nlink() == 1 && is_private(file))?;
        if may_make {
            // Another command may have been first.
            let _ = rustix::fs::fsetxattr(&file, SECRET_XATTR, &super::random::<32>().ok()?, XattrFlags::CREATE);
            file.sync_all().ok()?;
        }
        let mut key = [0; 32];
        (rustix::fs::fgetxattr(&file, SECRET_XATTR, &mut key[..]) == Ok(32)).then_some(Self { key, file })
    }

    /// It is compared in constant time.
    pub fn seal(&self, digest: &blake3::Hash) -> blake3::Hash {
        blake3::Hasher::new_keyed(&self.key).update(b"seal").update(digest.as_bytes()).finalize()
    }

    /// Stands for a file that hasn't changed, with its description and footer. Gives its place too.
    fn mark(&self, file: &Metadata, tail: &[u8], is_own: bool) -> (blake3::Hash, u64) {
        let facts = [file.dev(), file.ino(), file.len(), file.ctime() as u64, file.ctime_nsec() as u64, is_own.into()];
        let mut hasher = blake3::Hasher::new_keyed(&self.key);
        let mark = hasher.update(b"mark").update(facts.map(u64::to_le_bytes).as_flattened()).update(tail).finalize();
        (mark, u64::from(mark.as_bytes()[0]) % MARKS * 32)
    }

    /// If the file has been verified: whether it is this user's own.
    pub fn recall(&self, file: &Metadata, tail: &[u8]) -> Option<bool> {
        [true, false].into_iter().find(|is_own| {
            let ((mark, place), mut found) = (self.mark(file, tail, *is_own), [0; 32]);
            self.file.read_exact_at(&mut found, place).is_ok() && mark == found
        })
    }

    pub fn remember(&self, file: &Metadata, tail: &[u8], is_own: bool, started: SystemTime) {
        let changed = UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
        // Whoever else may write the file could do so through a mapping, which leaves the time as it is.
        if changed + SETTLING < started
            && file.mode() & 0o022 == 0
            && [0, rustix::process::geteuid().as_raw()].contains(&file.uid())
        {
            let (mark, place) = self.mark(file, tail, is_own);
            let _ = self.file.write_all_at(mark.as_bytes(), place);
        }
    }
}
