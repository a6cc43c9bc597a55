//! Descriptors.

use crate::task::Task;

pub fn open_standard_streams(_task: &Task) {}

pub fn close_on_exec(_task: &Task) {}

pub fn close_all(_task: &Task) {}

use crate::errno::{Errno, Result};
use crate::file::{File, OpenFlags};
use crate::fs::Location;
use alloc::sync::Arc;

pub fn fifo(_handle: pal_abi::Handle, flags: OpenFlags, location: Location) -> Arc<File> {
    File::new(crate::fs::PathOnly, flags, Some(location))
}

pub fn reopen(_task: &Task, _file: &Arc<File>, _flags: OpenFlags) -> Result<Arc<File>> {
    Err(Errno::ENOSYS)
}

pub fn open_controlling_terminal(_task: &Task, _flags: OpenFlags, _location: &Location) -> Result<Arc<File>> {
    Err(Errno::ENOSYS)
}

pub fn anonymous_metadata() -> pal_abi::Metadata {
    pal_abi::Metadata::default()
}

impl OpenFlags {
    pub fn stream_mode(self) -> pal_abi::StreamMode {
        pal_abi::StreamMode::empty()
    }
}
