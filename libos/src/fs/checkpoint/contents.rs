//! Files whose contents matter: those with no name, which are stored, and mapped or locked ones, which must not change.

use super::{locate_path, missing, save_place};
use crate::checkpoint::{Body, Explain, Outcome, Problem, Saving, refuse, shown};
use crate::errno::{Errno, Result};
use crate::file::{File, OpenFlags};
use crate::fs::host_node::{HostNode, metadata_of_stream, request};
use crate::fs::tree::tree;
use crate::fs::{Location, Target, create_memory_file, ownership};
use crate::host::{self, pal};
use crate::io::lock;
use crate::sync::Mutex;
use crate::task::Task;
use alloc::collections::btree_map::{BTreeMap, Entry};
use alloc::sync::Arc;
use alloc::vec;
use pal_abi::launch::MountKind;
use pal_abi::{Access, Capabilities, Change, Clock, FileKind, Handle, Metadata, NewTime, Query, Resize, Seals, Uri};
use stored::{Fingerprint, NodeId, Place, UnnamedOrigin};
use xxhash_rust::xxh3::Xxh3Default;

const MEMORY_FILE: &[u8] = b"/memfd:";

/// Opens a file for the checkpoint's own reading.
pub(super) fn open_node(node: &HostNode) -> Result<Arc<Handle>> {
    /// The host drops a process's record locks when any handle to their file goes, so these stay for good.
    static KEPT: Mutex<BTreeMap<NodeId, Arc<Handle>>> = Mutex::new(BTreeMap::new());
    let id = (node.seen.device, node.seen.inode);
    if let Some(kept) = KEPT.lock().get(&id) {
        return Ok(kept.clone());
    }
    let handle = Arc::new(node.insist(|| host::open(&Uri::File(request(node.place(), Access::Read))))?);
    if lock::is_held_in_host(id) {
        KEPT.lock().insert(id, handle.clone());
    }
    Ok(handle)
}

fn open_same(location: &Location) -> Outcome<(Arc<Handle>, Metadata)> {
    let name = shown(location.last_path());
    let opened = location.host().ok_or(Errno::EPERM).and_then(open_node);
    match opened.and_then(|handle| Ok((metadata_of_stream(&handle)?, handle))) {
        Ok((file, handle)) if (file.device, file.inode) == location.identity() => Ok((handle, file)),
        // The host has changed a mount that it was to leave alone.
        Ok(_) | Err(Errno::ENOENT) => refuse!("{name} has been replaced since it was mapped"),
        Err(errno) => Err(errno).about(name),
    }
}

/// With its length.
pub fn open_to_read(location: &Location) -> Outcome<(Arc<Handle>, u64)> {
    open_same(location).map(|(handle, file)| (handle, file.size))
}

pub(super) fn save_unnamed(location: &Location, saving: &mut Saving<'_>) -> Outcome<Place> {
    let id = location.identity();
    if saving.ledger.unnamed.insert((id, 0, u64::MAX)) {
        let (handle, file) = open_same(location)?;
        let (origin, seals) = match location.last_path().strip_prefix(MEMORY_FILE) {
            Some(name) => (UnnamedOrigin::Memory(name.into()), host::query(&handle, Query::Seals).unwrap_or(0) as u32),
            None => (UnnamedOrigin::Unlinked(location.last_path().into()), 0),
        };
        let contents = saving.writer.store_file(&handle, file.size)?;
        let Metadata { permissions, user, group, modified, .. } = ownership::as_seen_by_guest(file);
        let (owner, modified) = ((user, group), modified.into());
        saving.shared.unnamed.push(stored::Unnamed { id, origin, permissions, owner, modified, seals, contents });
    }
    Ok(Place::Unnamed(id))
}

fn create_unnamed(task: &Task, record: &stored::Unnamed) -> Result<Arc<File>> {
    let in_memory = |name| create_memory_file(task, name, host::has(Capabilities::SHARED_MEMORY), true);
    let file = match &record.origin {
        UnnamedOrigin::Memory(name) => in_memory(name)?,
        // In its old mount it takes no memory, and can still be given a name.
        UnnamedOrigin::Unlinked(path) => Some(tree().deepest(path).0.mount())
            .filter(|mount| mount.is_writable())
            .and_then(|mount| mount.root_location().ok())
            .and_then(|root| crate::fs::open::create(task, &root, b"", OpenFlags::O_RDWR, 0o600).ok())
            .map_or_else(|| in_memory(path), Ok)?,
    };
    let (target, (user, group)) = (Target::File(file.clone()), record.owner);
    target.set_owner(task, Some(user), Some(group))?;
    target.set_mode(task, record.permissions & 0o777).map(|()| file)
}

fn stream_of(file: &File) -> Result<&Handle> {
    file.ops().host_stream()?.ok_or(Errno::EIO)
}

pub fn restore_unnamed(task: &Task, records: &[stored::Unnamed], body: &Body) -> Outcome<BTreeMap<NodeId, Arc<File>>> {
    let mut files = BTreeMap::new();
    let mut restore = |record: &stored::Unnamed| -> Outcome<()> {
        if let Entry::Vacant(entry) = files.entry(record.id) {
            entry.insert(create_unnamed(task, record)?);
        }
        let stream = stream_of(&files[&record.id])?;
        pal().stream_set_length(stream, &Resize::To(record.contents.len.max(metadata_of_stream(stream)?.size)))?;
        body.fill_file(stream, &record.contents)?;
        let modified = NewTime::At(record.modified.into());
        Ok(Target::File(files[&record.id].clone()).set_times(task, modified, modified)?)
    };
    records.iter().try_for_each(|record| restore(record).about("a file that has no name"))?;
    Ok(files)
}

/// A seal may forbid the mappings that were made before it, so this comes after them all.
pub fn restore_seals(files: BTreeMap<NodeId, Arc<File>>, records: &[stored::Unnamed]) -> Outcome<()> {
    for record in records.iter().filter(|record| record.seals != 0) {
        let seals = Seals::from_bits_truncate(record.seals);
        if host::has(Capabilities::SHARED_MEMORY) {
            host::change(stream_of(files.get(&record.id).ok_or_else(Problem::malformed)?)?, &Change::Seals(seals))?;
        } else if seals != Seals::SEAL {
            refuse!("it has a sealed memfd, and this host has no seals; use --host linux");
        }
    }
    Ok(())
}

fn hash(file: &Handle) -> Result<u128> {
    let (mut hasher, mut buffer, mut at) = (Xxh3Default::new(), vec![0; 64 << 10], 0);
    while let len @ 1.. = host::read_at(file, at, &mut buffer)? {
        hasher.update(&buffer[..len]);
        at += len as u64;
    }
    Ok(hasher.digest128())
}

fn shortcut(file: &Metadata) -> (u64, u64, stored::Timestamp) {
    (file.device, file.inode, file.changed.into())
}

/// The place of a mapped file. If that is the host's, the checkpoint gets its fingerprint.
pub fn save_mapped(location: &Location, is_shared: bool, saving: &mut Saving<'_>) -> Outcome<Place> {
    let place = save_place(location, saving)?;
    if let Place::Path(path) = &place
        && matches!(location.mount().kind, MountKind::Host { .. })
        && saving.ledger.fingerprints.insert(path.clone())
    {
        let (handle, file) = open_same(location)?;
        // A write through a mapping, or within the tick of the last one, may leave the time of change as it is.
        let is_settled = file.changed.seconds + 2 < (host::now(Clock::Calendar) / crate::time::SECOND) as i64;
        let shortcut = (is_settled && !is_shared).then(|| shortcut(&file));
        saving.shared.fingerprints.push(Fingerprint {
            path: path.clone(),
            len: file.size,
            hash: hash(&handle)?,
            shortcut,
        });
    }
    Ok(place)
}

/// A lock promises that nobody else changes a file, and that must hold until the restore.
pub fn save_locked(file: &File, saving: &mut Saving<'_>) -> Outcome<()> {
    let location = file.location().filter(|location| location.kind() == FileKind::Regular && location.host().is_some());
    location.map_or(Ok(()), |location| save_mapped(location, true, saving).map(drop))
}

pub fn verify(task: &Task, fingerprint: &Fingerprint) -> Outcome<()> {
    let Fingerprint { path, len, .. } = fingerprint;
    let location = locate_path(task, path, true).map_err(|errno| missing(path, errno))?;
    let file = location.metadata(task)?;
    let is_same = file.size == *len
        && (fingerprint.shortcut == Some(shortcut(&file)) || hash(&open_same(&location)?.0)? == fingerprint.hash);
    if !is_same {
        refuse!(
            "{} has changed, and the program has it mapped or locked; mount the old file at that path",
            shown(path)
        );
    }
    Ok(())
}
