//! Where a checkpoint is written. A file appears whole and durable, or not at all.

use crate::error::{Error, Result, fail, reason};
use crate::output::Draft;
use crate::text::show;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::ioctl_fionread;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

const PERMISSIONS: u32 = 0o600;

pub struct Destination {
    /// For messages.
    name: String,
    pub(super) file: File,
    draft: Option<Draft>,
}

impl Destination {
    /// `-` is standard output. A pipe or a device is written as it is.
    pub fn open(path: &Path) -> Result<Self> {
        crate::key::spare(path)?;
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
        let (file, draft) = Draft::start(path, PERMISSIONS)?;
        rustix::fs::fchmod(&file, PERMISSIONS.into())?;
        Ok((file, Some(draft)))
    }

    pub(super) fn failure(&self, error: &io::Error) -> Error {
        Error(format!("can't write {}: {}", self.name, reason(error)))
    }

    /// A reader that gives up before the end must fail the command, even if the rest fitted in the pipe.
    fn await_reader(&self) -> io::Result<()> {
        let has_no_reader = || {
            let pause = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };
            poll(&mut [PollFd::new(&self.file, PollFlags::empty())], Some(&pause)) == Ok(1)
        };
        while ioctl_fionread(&self.file)? > 0 {
            if has_no_reader() && ioctl_fionread(&self.file)? > 0 {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
        }
        Ok(())
    }

    pub(super) fn commit(&mut self) -> io::Result<()> {
        match self.draft.take() {
            Some(draft) => draft.commit(&self.file),
            None if self.file.metadata()?.is_file() => self.file.sync_all(),
            None if self.file.metadata()?.file_type().is_fifo() => self.await_reader(),
            None => Ok(()),
        }
    }
}
