//! Who owns a file, for the guest.
//!
//! The host has one user, whose files appear as the first guest user's. Any other owner, and set-ID bits, are kept in
//! a hash table that all picoprocesses share: a sparse file with no name, keyed by inode. It is made when it is first
//! written or shared. Writers take no lock: each inode has slots of its own, but for rare collisions.

use super::host_node::metadata_of_stream;
use super::tree::tree;
use super::{Location, memory_file, path};
use crate::errno::{Errno, Result};
use crate::host::{self, pal};
use crate::snapshot::{Restorer, Save, Saver};
use crate::task::Task;
use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};
use linux_raw_sys::general::{CAP_FSETID, S_ISGID, S_ISUID, S_IXGRP};
use once_cell::race::OnceBox;
use pal_abi::{Capabilities, FileKind, Handle, Metadata, PAGE_SIZE, Resize, Transfer, UNKNOWN_ID};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub(super) const SET_ID: u32 = S_ISUID | S_ISGID;

const SLOTS: u64 = 1 << 21;
/// The number of slots that an inode can have.
const CHOICES: u64 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Owner {
    pub user: u32,
    pub group: u32,
    pub set_id: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
struct Slot {
    device: u64,
    inode: u64,
    /// From the time of birth. It tells a file from an earlier one with the same inode.
    generation: u32,
    user: u32,
    group: u32,
    set_id: u16,
    state: u16,
}

const NEVER_USED: u16 = 0;
const LINKED: u16 = 1;
/// The file has lost its last name. It may still be open, so the slot holds until another file needs it.
const UNLINKED: u16 = 2;

struct Table {
    /// A page that starts with the "in use" word, and then the slots.
    file: Handle,
    /// That word, where the host can map it. Most sandboxes never set it, and then pay nothing.
    in_use: Option<&'static AtomicU32>,
}

static TABLE: OnceBox<Table> = OnceBox::new();

impl Owner {
    pub fn of(file: &Metadata) -> Self {
        Self { user: file.user, group: file.group, set_id: file.permissions & SET_ID }
    }

    /// Without the bits that a write or a change of owner takes away. Set-group-ID alone marks mandatory locking.
    pub fn without_privileges(self, file: &Metadata) -> Self {
        Self { set_id: self.set_id & if file.permissions & S_IXGRP == 0 { S_ISGID } else { 0 }, ..self }
    }
}

fn generation_of(file: &Metadata) -> u32 {
    file.born.nanoseconds ^ file.born.seconds as u32
}

impl Table {
    fn new(file: Handle) -> Result<Box<Self>> {
        let in_use = host::has(Capabilities::SHARED_MEMORY).then(|| host::map_shared_word(&file)).transpose()?;
        Ok(Box::new(Self { file, in_use }))
    }

    fn get_or_make() -> Result<&'static Self> {
        TABLE.get_or_try_init(|| {
            let file = memory_file::unnamed()?;
            pal().stream_set_length(&file, &Resize::To(PAGE_SIZE as u64))?;
            Self::new(file)
        })
    }

    #[inline]
    fn if_in_use() -> Option<&'static Self> {
        TABLE.get().filter(|table| table.in_use.map_or_else(|| table.read::<u32>(0), |word| word.load(SeqCst)) != 0)
    }

    /// Past the end of the file there are zeros.
    fn read<T: FromBytes + IntoBytes>(&self, offset: u64) -> T {
        let mut value = T::new_zeroed();
        let _ = pal().stream_read(&self.file, &Transfer::at(offset), [value.as_mut_bytes().into()].as_slice().into());
        value
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        pal().stream_write(&self.file, &Transfer::at(offset), [bytes.into()].as_slice().into())?;
        Ok(())
    }

    /// The offset and contents of the file's slot; or else the offset of one that it could have.
    fn search(&self, file: &Metadata) -> core::result::Result<(u64, Slot), Option<u64>> {
        let mut free = None;
        for choice in 0..CHOICES {
            // Neighbouring inodes get neighbouring slots, so few pages are touched.
            let start = path::hash([file.device, file.inode / SLOTS, choice].as_bytes());
            let offset = PAGE_SIZE as u64 + start.wrapping_add(file.inode) % SLOTS * size_of::<Slot>() as u64;
            match self.read::<Slot>(offset) {
                Slot { state: NEVER_USED, .. } => return Err(free.or(Some(offset))),
                slot if (slot.device, slot.inode) == (file.device, file.inode) => return Ok((offset, slot)),
                Slot { state: UNLINKED, .. } => free = free.or(Some(offset)),
                _ => {}
            }
        }
        Err(free)
    }
}

#[inline]
pub(super) fn in_use() -> bool {
    Table::if_in_use().is_some()
}

pub(super) fn prepare_to_share() -> Result<()> {
    Table::get_or_make().map(drop)
}

pub(super) fn save_table(out: &mut Saver) -> Result<()> {
    Table::get_or_make()?.file.save(out)
}

pub(super) fn restore_table(input: &mut Restorer) -> Result<()> {
    let file = input.restore()?;
    TABLE.get_or_try_init(|| Table::new(file)).map(drop)
}

/// The device and inode of each file in the table that has a name.
pub(super) fn recorded_files() -> Result<BTreeSet<(u64, u64)>> {
    let (mut files, mut slots, mut offset) = (BTreeSet::new(), alloc::vec![Slot::default(); 2048], PAGE_SIZE as u64);
    while let Some(table) = Table::if_in_use()
        && let len @ 1.. = host::read_at(&table.file, offset, slots.as_mut_bytes())?
    {
        let linked = slots[..len / size_of::<Slot>()].iter().filter(|slot| slot.state == LINKED);
        files.extend(linked.map(|slot| (slot.device, slot.inode)));
        offset += len as u64;
    }
    Ok(files)
}

/// Puts the guest's names for the host's user and group. An owner that the host hides appears as root.
#[inline]
pub(super) fn with_guest_ids(mut file: Metadata) -> Metadata {
    let translate = |id, ours, guests| match id {
        _ if id == ours => guests,
        UNKNOWN_ID => 0,
        _ => id,
    };
    file.user = translate(file.user, host::start().host_user, tree().user);
    file.group = translate(file.group, host::start().host_group, tree().group);
    file
}

/// Whether the host lets the sandbox act as the owner of a file that it describes so.
#[inline]
pub(super) fn is_sandboxs(file: &Metadata) -> bool {
    file.user == host::start().host_user || host::config().container.as_ref().is_some_and(|it| it.overrides_owners)
}

/// What the guest sees of a file that the host describes so.
#[inline]
pub fn as_seen_by_guest(file: Metadata) -> Metadata {
    if is_sandboxs(&file)
        && let Some(Ok((_, slot))) = Table::if_in_use().map(|table| table.search(&file))
        && slot.generation == generation_of(&file)
    {
        let permissions = file.permissions & !SET_ID | u32::from(slot.set_id);
        return Metadata { user: slot.user, group: slot.group, permissions, ..file };
    }
    with_guest_ids(file)
}

/// Gives the file that the host describes so a new owner.
pub(super) fn record(file: &Metadata, owner: Owner) -> Result<()> {
    if Owner::of(&as_seen_by_guest(*file)) == owner {
        return Ok(());
    }
    let table = Table::get_or_make()?;
    let offset = table.search(file).map_or_else(|free| free.ok_or(Errno::ENOSPC), |(offset, _)| Ok(offset))?;
    let (Metadata { device, inode, .. }, Owner { user, group, set_id }) = (*file, owner);
    let slot =
        Slot { device, inode, generation: generation_of(file), user, group, set_id: set_id as u16, state: LINKED };
    table.write(offset, slot.as_bytes())?;
    if in_use() { Ok(()) } else { table.write(0, 1u32.as_bytes()) }
}

/// Notes that a file has lost its last name, or has been given one again.
pub(super) fn set_linked(file: &Metadata, is_linked: bool) {
    if let Some(table) = Table::if_in_use()
        && let Ok((offset, slot)) = table.search(file)
    {
        let _ = table.write(offset, Slot { state: if is_linked { LINKED } else { UNLINKED }, ..slot }.as_bytes());
    }
}

/// Whether a file that the task makes with `mode` may need [`record_new`].
pub(super) fn must_record(task: &Task, mode: u32) -> bool {
    let maker = (task.credentials.user.files, task.credentials.group.files);
    mode & SET_ID != 0 || maker != (tree().user, tree().group) || in_use()
}

/// Gives a file that the task has just made its owner, as inode(7) describes.
pub(super) fn record_new(task: &Task, directory: Option<&Location>, file: &Metadata, mode: u32) -> Result<()> {
    if !must_record(task, mode) {
        return Ok(());
    }
    let maker = &task.credentials;
    let mut owner = Owner { user: maker.user.files, group: maker.group.files, set_id: mode & SET_ID };
    let directory = directory.map(|directory| directory.metadata(task)).transpose()?;
    if let Some(directory) = directory.filter(|directory| directory.permissions & S_ISGID != 0) {
        owner.group = directory.group;
        if file.kind == FileKind::Directory {
            owner.set_id |= S_ISGID;
        } else if mode & S_IXGRP != 0 && !maker.is_in_group(owner.group) && !maker.can(CAP_FSETID) {
            owner.set_id &= !S_ISGID;
        }
    }
    record(file, owner)?;
    // The inode may be that of an unlinked file with the same owner.
    set_linked(file, file.links > 0);
    Ok(())
}

/// The task changes the data of a file, which then must not lend its owner's rights any more.
pub(super) fn drop_set_id(task: &Task, stream: &Handle) -> Result<()> {
    if task.credentials.can(CAP_FSETID) || !in_use() {
        return Ok(());
    }
    let file = metadata_of_stream(stream)?;
    let seen = as_seen_by_guest(file);
    if seen.kind == FileKind::Regular { record(&file, Owner::of(&seen).without_privileges(&seen)) } else { Ok(()) }
}
