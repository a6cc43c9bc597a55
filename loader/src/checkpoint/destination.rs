//! Where a checkpoint is written. A file appears whole and durable, or not at all.

use crate::error::{Error, Result, fail, reason};
use crate::text::show;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};
use tempfile::TempPath;

pub struct Destination {
    /// For messages.
    name: String,
    pub(super) file: File,
    draft: Option<Draft>,
}

/// The path that a draft is to take, and the draft's own name where it can't do without one.
type Draft = (PathBuf, Option<TempPath>);

fn drafts() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".graphene-");
    builder
}

impl Destination {
    /// `-` is standard output. A pipe or a device is written as it is.
    pub fn open(path: &Path) -> Result<Self> {
        let is_standard = path == Path::new("-");
        let name = if is_standard { "standard output".into() } else { show(path) };
        let stream = |file| (file, None);
        let opened = match path.metadata() {
            _ if is_standard => io::stdout().as_fd().try_clone_to_owned().map(File::from).map(stream),
            Ok(existing) if !existing.is_file() => File::options().write(true).open(path).map(stream),
            _ if path.as_os_str().as_encoded_bytes().ends_with(b"/") => Err(io::ErrorKind::IsADirectory.into()),
            _ => Self::draft(path.canonicalize().unwrap_or_else(|_| Path::new(".").join(path))),
        };
        let (file, draft) = opened.map_err(|error| Error(format!("can't write {name}: {}", reason(&error))))?;
        if file.is_terminal() {
            fail!("{name} is a terminal; redirect it, or give -o a file");
        }
        Ok(Self { name, file, draft })
    }

    fn draft(path: PathBuf) -> io::Result<(File, Option<Draft>)> {
        let (folder, mode) = (path.parent().ok_or(io::ErrorKind::NotFound)?, Mode::RUSR | Mode::WUSR);
        // A file with no name leaves nothing behind, however this process ends.
        let (file, name) = match rustix::fs::open(folder, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, mode) {
            Ok(file) => (file.into(), None),
            Err(rustix::io::Errno::OPNOTSUPP) => {
                let (file, name) = drafts().tempfile_in(folder).map_err(|error| error.kind())?.into_parts();
                (file, Some(name))
            }
            Err(error) => return Err(error.into()),
        };
        rustix::fs::fchmod(&file, mode)?;
        Ok((file, Some((path, name))))
    }

    pub(super) fn failure(&self, error: &io::Error) -> Error {
        Error(format!("can't write {}: {}", self.name, reason(error)))
    }

    pub(super) fn commit(&mut self) -> io::Result<()> {
        if self.file.metadata()?.is_file() {
            self.file.sync_all()?;
        }
        let Some((path, name)) = self.draft.take() else { return Ok(()) };
        let (folder, own) = (path.parent().unwrap_or(&path), format!("/proc/self/fd/{}", self.file.as_raw_fd()));
        let link = |name: &Path| Ok(rustix::fs::linkat(CWD, &own, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        let name = name.map_or_else(|| drafts().make_in(folder, link).map(|draft| draft.into_temp_path()), Ok)?;
        name.persist(&path)?;
        // A folder that can't be read can't be flushed, and the file is there all the same.
        File::open(folder).map_or(Ok(()), |folder| folder.sync_all())
    }
}
