//! Attaching and detaching System V shared memory.
//!
//! An attachment is a mapping of a file that holds a [`Cell`]. So PID 1's count of attachments follows `fork`,
//! `munmap`, `execve` and every death, with no help from those.

use super::cell::Cell;
use super::{ask, caller, sysv};
use crate::coordination::{self, with_member};
use crate::errno::{Errno, Result};
use crate::file::{Backing, File, FileOps, OpenFlags};
use crate::memory::{self, Label, MappedFile, Origin, Placement, Region, Traits};
use crate::snapshot::{Carried, saved_fields};
use crate::task::Task;
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use libos_protocol::Call;
use libos_protocol::ipc::{ObjectId, READ, Request, WRITE};
use pal_abi::{FileKind, Metadata, PAGE_SIZE, Protection};

const EXECUTE: u16 = 1;

pub struct Attachment {
    cell: Cell,
    pages: Carried,
    number: u32,
    key: u32,
    size: u64,
}

saved_fields!(Attachment { cell, pages, number, key, size });

impl FileOps for Attachment {
    fn metadata(&self, _task: &Task, _file: &File) -> Result<Metadata> {
        let (inode, size) = (self.number.into(), self.size);
        Ok(Metadata { device: 1, inode, kind: FileKind::Regular, permissions: 0o777, size, ..Metadata::default() })
    }

    fn describe(&self) -> Vec<u8> {
        format!("/SYSV{:08x} (deleted)", self.key).into()
    }

    fn backing(&self) -> Result<Backing<'_>> {
        Ok(Backing::Host(&self.pages))
    }
}

impl Attachment {
    /// Its segment's ID.
    pub fn number(&self) -> u32 {
        self.number
    }
}

/// The file to map, and the segment's size.
fn open(task: &Task, id: ObjectId, protection: Protection) -> Result<(Arc<File>, u64)> {
    let is_writable = protection.contains(Protection::WRITE);
    let access =
        READ | if is_writable { WRITE } else { 0 } | if protection.contains(Protection::EXECUTE) { EXECUTE } else { 0 };
    let cell = Cell::new([0; 4]);
    let status = sysv::into_status(ask(task, Request::Attach(caller(task).to_static(), id, access, cell.share()))?)?;
    let name = cell.share();
    let pages = with_member(|member| member.take_segment(name)).ok_or(Errno::EIO)?;
    let size = status.detail.size();
    let attachment = Attachment { cell, pages, number: id.number, key: status.key as u32, size };
    Ok((File::new(attachment, if is_writable { OpenFlags::O_RDWR } else { OpenFlags::empty() }, None), size))
}

/// The file for a mapping that is being restored.
pub fn attach_again(task: &Task, number: u32, is_writable: bool) -> Result<Arc<File>> {
    let id = ObjectId { kind: libos_protocol::ipc::Kind::Segment, number };
    open(task, id, if is_writable { Protection::WRITE } else { Protection::READ }).map(|(file, _)| file)
}

/// Gives the address.
pub fn attach(task: &Task, id: ObjectId, placement: Placement, protection: Protection) -> Result<usize> {
    let ((file, size), is_writable) = (open(task, id, protection)?, protection.contains(Protection::WRITE));
    let len = (size as usize).checked_next_multiple_of(PAGE_SIZE).ok_or(Errno::ENOMEM)?;
    let traits = if is_writable { Traits::SHARED } else { Traits::SHARED | Traits::READ_ONLY };
    let request = memory::Request { traits, ..memory::Request::zeros(placement, len, protection, Label::None) };
    task.memory.lock().admit(&task.process.limits, len, false)?;
    task.memory
        .map(request.of_file(task, &file, 0)?)
        .map_err(|error| if error == Errno::EEXIST { Errno::EINVAL } else { error })
}

/// The attachment that a region is part of, and its size, if its first byte is or was at `address`.
fn attachment_at(region: &Region, address: usize) -> Option<(&Arc<MappedFile>, u64)> {
    let Origin::File(mapped, offset) = &region.origin else { return None };
    let size = mapped.open.as_ref()?.downcast::<Attachment>()?.size;
    (region.range.start.checked_sub(address)? as u64 == *offset).then_some((mapped, size))
}

/// Unmaps what is left of the attachment that was made at `address`.
pub fn detach(task: &Task, address: usize) -> Result<()> {
    let mut space = task.memory.lock();
    let after = |start: usize| space.regions.after(start);
    let mut regions = core::iter::successors(after(address), |region| after(region.range.end));
    let first = regions.find_map(|region| Some((region.range, attachment_at(region, address)?)));
    let (range, (first, size)) = first.ok_or(Errno::EINVAL)?;
    let is_part = |region: &&Region| attachment_at(region, address).is_some_and(|(of, _)| Arc::ptr_eq(of, first));
    let within = regions.take_while(|region| ((region.range.start - address) as u64) < size);
    let rest = within.filter(is_part).map(|region| region.range);
    for range in [range].into_iter().chain(rest).collect::<Vec<_>>() {
        space.unmap(range)?;
    }
    drop(space);
    coordination::call(task, Call::Flush)
}
