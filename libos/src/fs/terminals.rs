//! The terminals in `/dev`.

use super::Location;
use super::synthetic::Synthetic;
use crate::errno::Result;
use crate::file::{File, OpenFlags};
use crate::io::terminal;
use crate::task::Task;
use alloc::sync::Arc;
use pal_abi::FileKind;

pub(super) enum TerminalDevice {
    /// `/dev/tty`.
    Controlling,
    /// `/dev/console`: the caller's.
    Console,
}

impl Synthetic for TerminalDevice {
    fn kind(&self) -> FileKind {
        FileKind::CharDevice
    }

    fn device_number(&self) -> (u32, u32) {
        match self {
            Self::Controlling => (5, 0),
            Self::Console => (5, 1),
        }
    }

    fn open(&self, task: &Task, here: &Location, flags: OpenFlags) -> Result<Option<Arc<File>>> {
        match self {
            Self::Controlling => terminal::open_controlling(task, flags, here),
            Self::Console => terminal::open_console(task, flags, here),
        }
        .map(Some)
    }
}
