//! The data of a vault's files, and the entries of its directories.

use super::files::{self, Open, State};
use super::{Portable, Turn};
use crate::guest::{Sinks, Sources, sink};
use crate::host::{self, bare};
use crate::vaults::ledger::{MIRROR_SPAN, PAST_THE_END};
use alloc::vec::Vec;
use pal_abi::*;
use zerocopy::IntoBytes;

/// `.` and `..`.
const DOTS: u64 = 2;

fn offset_of(file: &Portable, how: &Transfer<'_>, is_allowed: bool) -> Result<u64> {
    match how.position {
        _ if !is_allowed => Err(Error::BadHandle),
        _ if file.kind == FileKind::Directory => Err(Error::IsDirectory),
        Position::At(offset) if i64::try_from(offset).is_ok() => Ok(offset),
        _ => Err(Error::Invalid),
    }
}

fn read_file(turn: &mut Turn<'_>, inode: u64, offset: u64, buffers: &[Sink<'_>]) -> vault::Result<usize> {
    if let Some(mirror) = turn.mirror_of(inode) {
        let rest = turn.vault.inode(inode)?.size.saturating_sub(offset);
        let parts: Vec<_> = buffers.part(0, rest as usize).collect();
        return Ok(bare().stream_read(
            turn.ledger.file(),
            &Transfer::at(mirror + offset.min(MIRROR_SPAN)),
            parts.as_slice().into(),
        )?);
    }
    let mut done = 0;
    let mut take = |piece: &[u8]| buffers.scatter(done, piece).map(|len| done += len).map_err(|_| Error::BadAddress);
    match turn.vault.read(inode, offset, buffers.total(), &mut take) {
        Err(vault::Error::Plain(Error::BadAddress)) if done != 0 => Ok(done),
        outcome => outcome,
    }
}

pub fn read(handle: &Handle, how: &Transfer<'_>, buffers: &[Sink<'_>]) -> Result<usize> {
    let open = files::find(handle)?;
    if how.flags.contains(TransferFlags::ENTRIES) {
        return read_entries(&open, buffers);
    }
    let offset = offset_of(&open.file, how, matches!(open.file.access, Access::Read | Access::ReadWrite))?;
    open.file.turn(|turn| read_file(turn, open.file.inode, offset, buffers))
}

pub fn write(handle: &Handle, how: &Transfer<'_>, buffers: &[Source<'_>]) -> Result<usize> {
    let open = files::find(handle).ok().filter(|_| how.source.is_none()).ok_or(Error::Unsupported)?;
    let (offset, inode) = (offset_of(&open.file, how, open.file.can_write())?, open.file.inode);
    let appends = open.state.lock().mode.contains(StreamMode::APPEND);
    open.file.turn(|turn| {
        let offset = if appends { turn.vault.inode(inode)?.size } else { offset };
        let mirror = turn.mirror_of(inode);
        if let Some(mirror) = mirror {
            if offset.saturating_add(buffers.total() as u64) > MIRROR_SPAN {
                return Err(Error::FileTooLarge.into());
            }
            // A mapping may have written past the end.
            let size = turn.vault.inode(inode)?.size;
            turn.clear(mirror, size, offset)?;
        }
        let mut supply = |at, bytes: &mut [u8]| buffers.gather(at, bytes).map(drop).map_err(|_| Error::BadAddress);
        let len = turn.vault.write(inode, offset, buffers.total(), &mut supply)?;
        if let Some(mirror) = mirror {
            let parts: Vec<_> = buffers.part(0, len).collect();
            bare().stream_write(turn.ledger.file(), &Transfer::at(mirror + offset), parts.as_slice().into())?;
        }
        if open.file.is_synchronous {
            turn.vault.flush()?;
        }
        Ok(len)
    })
}

/// Shows `take` the entries from where `state` is, and moves past each that it takes.
fn advance(
    turn: &mut Turn<'_>,
    directory: u64,
    state: &mut State,
    mut take: impl FnMut(&[u8], u64, FileKind, u64) -> bool,
) -> vault::Result<()> {
    while state.entries_read < DOTS {
        let inode = if state.entries_read == 0 {
            turn.vault.inode(directory).map(|_| directory)
        } else {
            turn.vault.lookup(directory, b"..")
        };
        if !take(&b".."[..=state.entries_read as usize], inode?, FileKind::Directory, state.entries_read + 1) {
            return Ok(());
        }
        state.entries_read += 1;
    }
    loop {
        let entries = turn.vault.entries_after(directory, &state.last_name)?;
        if entries.is_empty() {
            return Ok(());
        }
        for (name, inode, kind) in entries {
            if !take(&name, inode, kind, state.entries_read + 1) {
                return Ok(());
            }
            (state.entries_read, state.last_name) = (state.entries_read + 1, name);
        }
    }
}

fn read_entries(open: &Open, buffers: &[Sink<'_>]) -> Result<usize> {
    let (mut state, mut records, mut is_full) = (open.state.lock().clone(), Vec::new(), false);
    let append = |name: &[u8], inode, kind, next| {
        let (start, len) = (records.len(), (size_of::<EntryHeader>() + name.len() + 1).next_multiple_of(8));
        is_full = start + len > buffers.total();
        if !is_full {
            records
                .extend(EntryHeader { inode, next, len: len as u16, kind: kind as u8 }.as_bytes().iter().chain(name));
            records.resize(start + len, 0);
        }
        !is_full
    };
    open.file.turn(|turn| advance(turn, open.file.inode, &mut state, append))?;
    if is_full && records.is_empty() {
        return Err(Error::BufferTooSmall);
    }
    let len = buffers.scatter(0, &records).map_err(|_| Error::BadAddress)?;
    *open.state.lock() = state;
    Ok(len)
}

/// A directory's cursor counts entries. Of a regular file, this only finds data and holes.
pub(super) fn seek(open: &Open, whence: Whence, offset: i64) -> Result<u64> {
    let (inode, old) = (open.file.inode, open.state.lock().clone());
    let wanted = match (open.file.kind, whence) {
        (FileKind::Regular, Whence::Data | Whence::Hole) => {
            let find = |turn: &mut Turn<'_>| {
                turn.write_back(inode).and_then(|()| turn.vault.seek(inode, offset as u64, whence == Whence::Data))
            };
            return open.file.turn(find);
        }
        (FileKind::Directory, Whence::Start) => u64::try_from(offset).ok(),
        (FileKind::Directory, Whence::Current) => old.entries_read.checked_add_signed(offset),
        _ => None,
    };
    let wanted = wanted.ok_or(Error::Invalid)?;
    if wanted != old.entries_read {
        let mut state = State { mode: old.mode, ..State::default() };
        open.file.turn(|turn| advance(turn, inode, &mut state, |_, _, _, next| next <= wanted))?;
        *open.state.lock() = state;
    }
    Ok(wanted)
}

pub(super) fn resize(turn: &mut Turn<'_>, inode: u64, size: u64) -> vault::Result<()> {
    let (old, mirror) = (turn.vault.inode(inode)?.size, turn.mirror_of(inode));
    if mirror.is_some() && size > MIRROR_SPAN {
        return Err(Error::FileTooLarge.into());
    }
    turn.vault.set_length(inode, size)?;
    mirror.map_or(Ok(()), |mirror| turn.clear(mirror, old.min(size), MIRROR_SPAN))
}

/// A block is never written where it lies, so no storage can be set aside for one.
pub fn set_length(handle: &Handle, change: &Resize) -> Result<()> {
    let open = files::find(handle)?;
    let inode = open.file.inode;
    match *change {
        _ if !open.file.can_write() => Err(Error::BadHandle),
        Resize::To(size) => open.file.turn(|turn| resize(turn, inode, size)),
        Resize::Punch(Extent { offset, len }) => open.file.turn(|turn| {
            turn.vault.punch(inode, offset, offset.saturating_add(len))?;
            turn.mirror_of(inode).map_or(Ok(()), |mirror| turn.clear(mirror, offset, offset.saturating_add(len)))
        }),
        _ => Err(Error::Unsupported),
    }
}

pub fn flush(handle: &Handle, depth: Flush) -> Result<()> {
    let file = &files::find(handle)?.file;
    if !file.mounted()?.keeps_changes() {
        return Ok(());
    }
    file.turn(|turn| {
        if depth == Flush::FileSystem { turn.write_back_all() } else { turn.write_back(file.inode) }?;
        turn.vault.flush()
    })
}

/// A private mapping is a copy, made at once. Its pages past the file's end fault, as on Linux.
pub fn map(handle: &Handle, offset: u64, mapping: Mapping) -> crate::errno::Result<()> {
    let file = &files::find(handle)?.file;
    crate::errno::ensure!(file.holds_its_file(), ENODEV);
    let range = mapping.range;
    if mapping.flags.contains(MapFlags::SHARED) {
        crate::errno::ensure!(host::has(Capabilities::SHARED_MEMORY), EOPNOTSUPP);
        crate::errno::ensure!(offset.saturating_add(range.len() as u64) <= MIRROR_SPAN, ENOMEM);
        let mirror = file.turn(|turn| turn.make_mirror(file.inode, file.can_write()))?;
        return host::map_stream(file.mounted()?.ledger.file(), mirror + offset, mapping);
    }
    host::map_zeroed(Mapping { protection: Protection::READ | Protection::WRITE, flags: MapFlags::SPARSE, range })?;
    let buffers = [sink(range.start, range.len())?];
    let filled = file.turn(|turn| read_file(turn, file.inode, offset, &buffers)).map_err(Into::into);
    let protected =
        filled.and_then(|len| host::change_pages(range, PageChange::Protect(mapping.protection)).map(|()| len));
    let len = protected.inspect_err(|_| _ = host::unmap(range))?;
    let beyond = Mapping { range: Range { start: range.start + len.next_multiple_of(PAGE_SIZE), ..range }, ..mapping };
    if beyond.range.is_empty() {
        return Ok(());
    }
    // The host may not let code be mapped from where it keeps the ledger.
    host::map_stream(file.mounted()?.ledger.file(), PAST_THE_END, beyond).or_else(|_| host::map_zeroed(beyond))
}
