//! The terminals in `/dev`.

use super::Location;
use super::synthetic::Synthetic;
use crate::errno::{Errno, Result};
use crate::file::{File, OpenFlags};
use crate::io::terminal::{self, pty};
use crate::task::Task;
use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::FileKind;

/// The group `tty`, which some C libraries expect a slave to have.
const TTY_GROUP: u32 = 5;

pub(super) enum TerminalDevice {
    /// `/dev/tty`.
    Controlling,
    /// `/dev/console`: the caller's.
    Console,
    /// `/dev/ptmx`.
    Multiplexer,
    /// `/dev/pts/NUMBER`.
    Slave { number: u32, user: u32 },
}

impl Synthetic for TerminalDevice {
    fn kind(&self) -> FileKind {
        FileKind::CharDevice
    }

    fn permissions(&self) -> u32 {
        if matches!(self, Self::Slave { .. }) { 0o620 } else { 0o666 }
    }

    fn owner(&self, _task: &Task) -> (u32, u32) {
        if let Self::Slave { user, .. } = self { (*user, TTY_GROUP) } else { (0, 0) }
    }

    fn device_number(&self) -> (u32, u32) {
        match self {
            Self::Controlling => (5, 0),
            Self::Console => (5, 1),
            Self::Multiplexer => (5, 2),
            Self::Slave { number, .. } => (136, *number),
        }
    }

    fn open(&self, task: &Task, here: &Location, flags: OpenFlags) -> Result<Option<Arc<File>>> {
        match self {
            Self::Controlling => terminal::open_controlling(task, flags, here),
            Self::Console => terminal::open_console(task, flags, here),
            Self::Multiplexer => pty::open_master(task, flags, here),
            Self::Slave { number, .. } => pty::open_slave(task, *number, flags, here),
        }
        .map(Some)
    }
}

/// `/dev/pts`.
pub(super) struct Slaves;

impl Synthetic for Slaves {
    fn kind(&self) -> FileKind {
        FileKind::Directory
    }

    fn permissions(&self) -> u32 {
        0o755
    }

    fn lookup(&self, task: &Task, name: &[u8]) -> Result<Arc<dyn Synthetic>> {
        if name == b"ptmx" {
            return Ok(Arc::new(TerminalDevice::Multiplexer));
        }
        let number = str::from_utf8(name).ok().and_then(|name| name.parse::<u32>().ok());
        let number = number.filter(|number| number.to_string().as_bytes() == name).ok_or(Errno::ENOENT)?;
        let user = pty::status(task, number).map_err(|_| Errno::ENOENT)?.user;
        Ok(Arc::new(TerminalDevice::Slave { number, user }))
    }

    fn list(&self, task: &Task) -> Result<Vec<(Vec<u8>, FileKind)>> {
        let names = pty::numbers(task)?.into_iter().map(|number| number.to_string()).chain(["ptmx".into()]);
        Ok(names.map(|name| (name.into(), FileKind::CharDevice)).collect())
    }
}
