//! `checkpoint`. A restore is a [`Creation`](super::Creation) with an image.

use super::{Container, Context, Status};
use crate::checkpoint::{self, Destination};
use crate::error::Result;
use crate::text::show;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

/// The checkpoint's name in an `--image-path`.
pub const IMAGE: &str = "graphene.ckpt";

impl Container {
    /// Unless it is left running, it is deleted, so that its ID is free for the restore.
    pub fn checkpoint(self, image: &Path, leaves_running: bool) -> Result<()> {
        let was_paused = self.require(&[Status::Running, Status::Paused], "checkpoint")? == Status::Paused;
        DirBuilder::new().recursive(true).mode(0o700).create(image).to(format_args!("make {}", show(image)))?;
        let (sandbox, destination) = (self.sandbox()?, Destination::open(&image.join(IMAGE))?);
        // Podman restores only from a directory that has this file of CRIU's.
        File::options()
            .append(true)
            .create(true)
            .open(image.join("inventory.img"))
            .to(format_args!("write in {}", show(image)))?;
        // The container writes its own checkpoint.
        let set_frozen = |is_frozen| if was_paused { self.record.cgroup.set_frozen(is_frozen) } else { Ok(()) };
        set_frozen(false)?;
        match checkpoint::take(sandbox, destination, None, false) {
            Ok(taken) if !leaves_running => taken.retire()?,
            taken => return set_frozen(true).and(taken.map(drop)),
        }
        // The stand-in is about to report a success.
        self.await_end()?;
        self.delete(true)
    }
}
