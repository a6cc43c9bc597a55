//! The saved forms of locations and open files. The tree itself comes from the start record, and caches start empty.

use super::host_file::{HostFile, Opening};
use super::host_node::{HostNode, Regime, Stream};
use super::inotify::Inotify;
use super::listing::Listing;
use super::mount::NOWHERE;
use super::synthetic::{SyntheticNode, Text};
use super::tree::tree;
use super::{FsContext, Location, MemoryDevice, PathOnly, mounts, ownership, path};
use crate::errno::{Errno, Result};
use crate::snapshot::{Restorer, Save, Saver, saved_by_serde, saved_fields};
use alloc::vec::Vec;
use pal_abi::{FileKind, Handle, Metadata};
use serde::{Deserialize, Serialize};

saved_by_serde!(MemoryDevice, super::listing::Entry);
saved_fields!(PathOnly {});
saved_fields!(HostFile { opening, cursor } skip { was_written });
saved_fields!(Listing { stream, entries, next });
saved_fields!(Text { offset } skip { contents });
saved_fields!(Inotify { watcher, stand_ins, paths });

/// What comes after a location's path.
#[derive(Serialize, Deserialize)]
enum Form {
    Point,
    /// Its directory follows.
    Cached,
    /// Its directory follows.
    Synthetic(FileKind),
    /// With the number of its mount, if that is known. Its stream follows.
    Loose(Option<u32>, Regime, Metadata),
}

impl Save for Location {
    fn save(&self, out: &mut Saver) -> Result<()> {
        out.put(self.last_path())?;
        if self.point().is_some() {
            return out.put(&Form::Point);
        }
        if let Some(node) = self.loose_node() {
            out.put(&Form::Loose(self.known_mount().map(|mount| mount.id), node.regime, node.seen))?;
            return node.stream()?.save(out);
        }
        out.put(&if self.host().is_some() { Form::Cached } else { Form::Synthetic(self.kind()) })?;
        self.parent()?.save(out)
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        let path: Vec<u8> = input.take()?;
        match input.take()? {
            Form::Point => tree().deepest(&path).0.location().cloned(),
            Form::Cached => {
                let directory: Self = input.restore()?;
                directory.host().ok_or(Errno::EIO)?.cached_child(&directory, path::split_last(&path).1)
            }
            Form::Synthetic(kind) => {
                let directory: Self = input.restore()?;
                let node = SyntheticNode::restored(&directory, kind, &path);
                Ok(directory.fixed_child(path, node))
            }
            Form::Loose(mount, regime, seen) => {
                let mount = mount.map(|id| mounts().find(|mount| mount.id == id).unwrap_or(&NOWHERE));
                Ok(Self::loose(path, mount, HostNode::new(input.restore()?, seen, regime)))
            }
        }
    }
}

impl Save for Stream {
    fn save(&self, out: &mut Saver) -> Result<()> {
        match self {
            Self::Counted(handle) => out.lend(handle),
            // Only a point holds one, and a point is saved as its path.
            Self::Lasting(_) => Err(Errno::EIO),
        }
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        input.restore().map(Self::Counted)
    }
}

impl Save for Opening {
    fn save(&self, out: &mut Saver) -> Result<()> {
        match self {
            Self::Done(stream) => out.put(&true).and_then(|()| stream.save(out)),
            Self::Deferred(..) => out.put(&false).and_then(|()| self.stream()?.save(out)),
        }
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        let stream = if input.take()? { input.restore()? } else { input.restore::<Handle>()?.into() };
        Ok(Self::Done(stream))
    }
}

impl Save for FsContext {
    fn save(&self, out: &mut Saver) -> Result<()> {
        ownership::save_table(out)?;
        ((self.cwd(), self.root()), self.umask()).save(out)
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        ownership::restore_table(input)?;
        let ((cwd, root), umask) = input.restore()?;
        Ok(Self::from_parts(cwd, root, umask))
    }
}
