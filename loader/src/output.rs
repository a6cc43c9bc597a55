//! Files that a command writes. Each appears whole, or not at all.

use crate::error::{Error, Result, fail, reason};
use crate::text::{say, show};
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use tempfile::{NamedTempFile, TempPath};

/// A name that can be written.
pub struct Output {
    /// With no link in it.
    path: PathBuf,
    is_secret: bool,
}

impl Output {
    /// One that takes the place of any regular file. A symbolic link is followed.
    pub fn replacing(path: &Path) -> Result<Self> {
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            fail!("can't write {}: it is a directory, pipe or device; name a regular file", show(path));
        }
        crate::key::spare(path)?;
        Self::checked(&path.canonicalize().unwrap_or_else(|_| path.into()), false)
    }

    /// One for its owner alone, which never takes another's place.
    pub fn secret(path: &Path) -> Result<Self> {
        if path.symlink_metadata().is_ok() {
            return Err(unwritable(path, &ErrorKind::AlreadyExists.into()));
        }
        Self::checked(path, true)
    }

    /// What is to be written may take long to make, so a wrong folder is found first.
    fn checked(path: &Path, is_secret: bool) -> Result<Self> {
        let Some(name) = path.file_name().filter(|_| !path.as_os_str().as_encoded_bytes().ends_with(b"/")) else {
            fail!("can't write {}: it names a directory; name a file", show(path));
        };
        let folder = folder_of(path).map_err(|error| unwritable(path, &error))?;
        let output = Self { path: folder.join(name), is_secret };
        output.draft().map_err(|error| unwritable(path, &error))?;
        Ok(output)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().expect("it has a name")
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        let permissions = Permissions::from_mode(if self.is_secret { 0o600 } else { 0o666 });
        let draft = drafts().permissions(permissions).tempfile_in(self.folder());
        // The draft's own name would only confuse.
        draft.map_err(|error| error.kind().into())
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        self.write_after(|_| (), bytes)
    }

    /// The same, but a file that is there keeps its owner and mode.
    pub fn update(&self, bytes: &[u8]) -> Result<()> {
        self.write_after(|draft| inherit(draft, &self.path), bytes)
    }

    fn write_after(&self, prepare: impl Fn(&File), bytes: &[u8]) -> Result<()> {
        let write = || {
            let draft = self.draft()?;
            prepare(draft.as_file());
            draft.as_file().write_all(bytes)?;
            draft.as_file().sync_all()?;
            if self.is_secret { draft.persist_noclobber(&self.path) } else { draft.persist(&self.path) }?;
            flush_folder(self.folder())
        };
        write().map_err(|error| unwritable(&self.path, &error))
    }
}

/// Gives `new` the owner, group and mode of the file at `path`, if there is one, whose place it is about to take.
pub fn inherit(new: &File, path: &Path) {
    let Ok(old) = path.metadata() else { return };
    // Only root can give a file away, so each is tried by itself.
    let outcomes = [
        fchown(new, None, Some(old.gid())),
        new.set_permissions(Permissions::from_mode(old.mode() & 0o777)),
        fchown(new, Some(old.uid()), None),
    ];
    if let Some(error) = outcomes.into_iter().find_map(io::Result::err) {
        let (owner, mode) = (format!("{}:{}", old.uid(), old.gid()), old.mode() & 0o777);
        say(&format!("warning: {} can't keep its owner {owner} and mode {mode:o}: {}", show(path), reason(&error)));
    }
}

fn drafts() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".graphene-");
    builder
}

/// A file that takes long to write, and gets its name when it is whole.
pub struct Draft {
    path: PathBuf,
    /// Where it can't do without one meanwhile.
    name: Option<TempPath>,
}

impl Draft {
    pub fn start(path: PathBuf, permissions: u32) -> io::Result<(File, Self)> {
        let (folder, flags) = (path.parent().ok_or(ErrorKind::NotFound)?, OFlags::TMPFILE | OFlags::RDWR);
        // A file with no name leaves nothing behind, however this process ends.
        let (file, name) = match rustix::fs::open(folder, flags | OFlags::CLOEXEC, Mode::from(permissions)) {
            Ok(file) => (file.into(), None),
            Err(rustix::io::Errno::OPNOTSUPP) => {
                let draft = drafts().permissions(Permissions::from_mode(permissions)).tempfile_in(folder);
                let (file, name) = draft.map_err(|error| error.kind())?.into_parts();
                (file, Some(name))
            }
            Err(error) => return Err(error.into()),
        };
        Ok((file, Self { path, name }))
    }

    pub fn commit(self, file: &File) -> io::Result<()> {
        file.sync_all()?;
        let (folder, own) = (self.path.parent().unwrap_or(&self.path), format!("/proc/self/fd/{}", file.as_raw_fd()));
        let link = |name: &Path| Ok(rustix::fs::linkat(CWD, &own, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        let name = self.name.map_or_else(|| drafts().make_in(folder, link).map(|draft| draft.into_temp_path()), Ok)?;
        name.persist(&self.path)?;
        flush_folder(folder)
    }
}

/// A folder that can't be read can't be flushed, and its new file is there all the same.
fn flush_folder(folder: &Path) -> io::Result<()> {
    File::open(folder).map_or(Ok(()), |folder| folder.sync_all())
}

/// The canonical path of the directory that holds `file`.
pub fn folder_of(file: &Path) -> io::Result<PathBuf> {
    Path::new(".").join(file).parent().ok_or(ErrorKind::NotFound)?.canonicalize()
}

fn unwritable(path: &Path, error: &io::Error) -> Error {
    let name = show(path);
    Error(match error.kind() {
        ErrorKind::AlreadyExists => format!("{name} exists, and a key never overwrites a file; choose another name"),
        ErrorKind::NotFound => format!("can't write {name}: its folder doesn't exist; create it"),
        _ => format!("can't write {name}: {}", reason(error)),
    })
}
