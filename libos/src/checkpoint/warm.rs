//! `/dev/graphene/checkpoint`: a program reads it to say that it is initialised.

use crate::errno::Result;
use crate::fs::synthetic::Synthetic;
use crate::host::{self, launcher};
use crate::task::Task;
use alloc::vec::Vec;
use pal_abi::launch::Report;
use pal_abi::{Deadline, FileKind};

pub struct WarmFile;

impl Synthetic for WarmFile {
    fn kind(&self) -> FileKind {
        FileKind::Regular
    }

    /// The pause unwinds the read, so each copy makes it again.
    fn contents(&self, task: &Task) -> Result<Vec<u8>> {
        let config = host::config();
        if !config.offers_checkpoint {
            return Ok(if config.resumption.is_some() { "restored\n" } else { "none\n" }.into());
        }
        launcher::report(&Report::Warm);
        loop {
            task.sleep(Deadline::NEVER)?;
        }
    }
}
