//! The address space across a split, which no mapping's handle crosses.
//!
//! The worker maps a file again if its new sandbox has that very file at the same path. Else it is sent a copy.

use super::{Courier, Label, MappedFile, Origin, Placement, Region, Regions, Request, Space, Traits};
use crate::errno::{Errno, Result};
use crate::file::{File, OpenFlags};
use crate::host;
use crate::snapshot::{Restorer, Saver, stream};
use crate::split::reopen;
use crate::task::Task;
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::{Handle, PageChange, Protection, Range};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
enum Source {
    Zeros(Label),
    /// The number of a file in the list, and an offset.
    File(usize, u64),
}

/// A mapped file: its path if it has one, its device and its inode.
type Listed = (Option<Vec<u8>>, u64, u64);

fn is_same(one: &MappedFile, other: &MappedFile) -> bool {
    (one.device, one.inode) == (other.device, other.inode)
}

impl Space {
    /// Memory that it can write, and others see, would be a way back.
    pub fn can_leave(&self) -> bool {
        self.regions.iter().all(|region| region.traits & (Traits::SHARED | Traits::READ_ONLY) != Traits::SHARED)
    }

    /// Saves the layout, and the list of mapped files, which it also gives.
    pub fn save_for_split(&mut self, task: &Task, out: &mut Saver) -> Result<Vec<Arc<MappedFile>>> {
        self.undo_patches(host::start().guest_range)?;
        let mut files: Vec<Arc<MappedFile>> = Vec::new();
        for region in self.regions.iter() {
            if let Origin::File(file, _) = &region.origin
                && !files.iter().any(|known| is_same(known, file))
            {
                files.push(file.clone());
            }
        }
        let path = |file: &MappedFile| file.location.as_ref()?.path(task).ok();
        let list: Vec<Listed> = files.iter().map(|file| (path(file), file.device, file.inode)).collect();
        out.put(&(self.regions.arena(), &self.layout, list)).map(|()| files)
    }

    /// Hears which of `files` the worker has found, and sends it the regions, each with the pages that it lacks.
    pub fn send_to_split(&self, files: &[Arc<MappedFile>], worker: &Handle) -> Result<()> {
        let found: Vec<bool> = stream::receive(worker)?.take()?;
        let mut regions = Vec::new();
        for region in self.regions.iter().filter(|region| !region.has_label(Label::Trampolines)) {
            let (mut region, is_found) = (region.clone(), |&index: &usize| found.get(index) == Some(&true));
            let source = match region.origin.clone() {
                Origin::Zeros(label) => Source::Zeros(label),
                Origin::File(file, offset) => {
                    match files.iter().position(|known| is_same(known, &file)).filter(is_found) {
                        Some(index) => Source::File(index, offset),
                        None => {
                            region.traits = (region.traits - Traits::SHARED - Traits::READ_ONLY) | Traits::WRITTEN;
                            Source::Zeros(Label::None)
                        }
                    }
                }
            };
            regions.push((region, source));
        }
        let mut list = Saver::default();
        list.put(
            &regions
                .iter()
                .map(|(region, source)| (region.range, region.protection, region.traits, source))
                .collect::<Vec<_>>(),
        )?;
        stream::send(worker, &list)?;
        for (region, _) in regions.iter().filter(|(region, _)| region.traits.contains(Traits::WRITTEN)) {
            let is_hidden = !region.protection.contains(Protection::READ);
            let protect = |rights| host::change_pages(region.range, PageChange::Protect(rights));
            is_hidden.then(|| protect(Protection::READ)).transpose()?;
            let sent = Courier::default().send(region, worker);
            is_hidden.then(|| protect(region.protection)).transpose().and(sent)?;
        }
        Ok(())
    }
}

/// The other half of [`Space::save_for_split`] and [`Space::send_to_split`].
pub fn restore_after_split(task: &Task, input: &mut Restorer, creator: &Handle) -> Result<()> {
    let (arena, layout, list): (Range, _, Vec<Listed>) = input.take()?;
    *task.memory.lock() = Space { regions: Regions::new(arena), layout, ..Space::default() };
    let find = |(path, device, inode): Listed| {
        let file = reopen(task, &path?, OpenFlags::O_NONBLOCK | OpenFlags::O_LARGEFILE).ok()?;
        file.metadata(task).is_ok_and(|seen| (seen.device, seen.inode) == (device, inode)).then_some(file)
    };
    let files: Vec<Option<Arc<File>>> = list.into_iter().map(find).collect();
    let mut found = Saver::default();
    found.put(&files.iter().map(Option::is_some).collect::<Vec<_>>())?;
    stream::send(creator, &found)?;
    for (range, wanted, traits, source) in
        stream::receive(creator)?.take::<Vec<(Range, Protection, Traits, Source)>>()?
    {
        let is_written = traits.contains(Traits::WRITTEN);
        let protection = if is_written { Protection::READ | Protection::WRITE } else { wanted };
        let zeros = |label| Request {
            traits: traits - Traits::LOCKED - Traits::STORED,
            ..Request::zeros(Placement::Exactly(range.start), range.len(), protection, label)
        };
        task.memory.map(match source {
            Source::Zeros(label) => zeros(label),
            Source::File(index, offset) => zeros(Label::None).of_file(
                task,
                files.get(index).and_then(Option::as_ref).ok_or(Errno::EIO)?,
                offset,
            )?,
        })?;
        if is_written {
            let mut region: Region = task.memory.lock().regions.parts(range).pop().ok_or(Errno::EIO)?;
            Courier::default().receive(&mut region, creator)?;
            task.memory.lock().protect(range, wanted)?;
        }
    }
    Ok(())
}
