//! The file tree.

use crate::errno::{Errno, Result};
use crate::file::{DirFd, File};
use crate::task::Task;
use alloc::sync::Arc;
use pal_abi::launch::Config;

#[derive(Clone)]
pub struct Location {}
crate::snapshot::saved_fields!(Location {});

pub struct FsContext {}
crate::snapshot::saved_fields!(FsContext {});

impl FsContext {
    pub fn new(_config: &Config) -> Result<Self> {
        Err(Errno::ENOSYS)
    }

    pub fn duplicate(&self) -> Self {
        Self {}
    }

    pub fn prepare_to_share(&self) -> Result<()> {
        Err(Errno::ENOSYS)
    }
}

pub fn change_directory(_task: &Task, _path: &[u8]) -> Result<()> {
    Err(Errno::ENOSYS)
}

pub fn open_executable(_task: &Task, _base: DirFd, _path: &[u8], _follow: bool) -> Result<Arc<File>> {
    Err(Errno::ENOSYS)
}

pub mod proc {
    use super::*;
    use crate::task::{Pid, Process};

    pub fn answer(_process: &Arc<Process>, _thread: Pid, _question: &[u8]) -> Result<alloc::vec::Vec<u8>> {
        Err(Errno::ENOSYS)
    }
}
