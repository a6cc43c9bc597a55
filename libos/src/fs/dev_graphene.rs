//! `/dev/graphene`: what a program can ask of Graphene itself.

use super::synthetic::Synthetic;
use crate::errno::{Errno, Result};
use crate::task::Task;
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::FileKind;

const ENTRIES: &[(&str, super::dev::Make)] =
    &[("checkpoint", || Arc::new(crate::checkpoint::WarmFile)), ("split", || Arc::new(crate::split::SplitFile))];

pub(super) struct Directory;

impl Synthetic for Directory {
    fn kind(&self) -> FileKind {
        FileKind::Directory
    }

    fn lookup(&self, _task: &Task, name: &[u8]) -> Result<Arc<dyn Synthetic>> {
        ENTRIES.iter().find(|entry| entry.0.as_bytes() == name).map(|(_, make)| make()).ok_or(Errno::ENOENT)
    }

    fn list(&self, _task: &Task) -> Result<Vec<(Vec<u8>, FileKind)>> {
        Ok(ENTRIES.iter().map(|(name, make)| (name.as_bytes().into(), make().kind())).collect())
    }
}
