//! Open files that have a place in the tree, and inotify.

use super::{locate, locate_path, missing, open_place, save_place};
use crate::checkpoint::{Outcome, Problem, Restoring, Saving, refuse, shown};
use crate::errno::{Errno, Result};
use crate::file::{File, OpenFlags};
use crate::fs::host_node::request;
use crate::fs::listing::{self, Entry};
use crate::fs::synthetic::Text;
use crate::fs::{HostFile, Inotify, Listing, MemoryDevice, PathOnly, Target, memory_file};
use crate::host;
use crate::io::device::HostDevice;
use crate::sync::Mutex;
use crate::task::Task;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use pal_abi::{Access, Capabilities, Change, FileEvents, Holding, Query, Transfer, TransferFlags, Uri, Whence};
use stored::{OpenKind, Place};

/// The highest number of an inotify watch. The host hands them out in order, so each one below costs two calls.
const MAX_WATCH: u32 = 1 << 20;

/// `None` for another kind of file.
pub fn save_open_file(file: &File, saving: &mut Saving<'_>) -> Outcome<Option<OpenKind>> {
    if let Some(inotify) = file.downcast::<Inotify>() {
        return save_watches(saving.task, inotify).map(Some);
    }
    let Some(location) = file.location() else { return Ok(None) };
    let (task, mut place) = (saving.task, || save_place(location, saving));
    let rest = |entries: &[Entry]| entries.iter().map(|entry| (entry.name.clone(), entry.inode, entry.kind)).collect();
    Ok(Some(if file.downcast::<HostFile>().is_some() {
        match file.ops().seek(task, Whence::Current, 0)? {
            // The cursor of a directory means nothing to another file system.
            cursor @ 1.. if location.is_directory() => {
                let entries = listing::read_all(file.ops().host_stream()?.ok_or(Errno::EIO)?);
                file.ops().seek(task, Whence::Start, cursor as i64)?;
                OpenKind::Listing(place()?, rest(&entries?))
            }
            offset => OpenKind::File(place()?, offset),
        }
    } else if let Some(listing) = file.downcast::<Listing>() {
        match (listing.entries.lock().clone(), listing.next.load(Relaxed)) {
            (Some(all), next @ 1..) => OpenKind::Listing(place()?, rest(all.get(next as usize..).unwrap_or_default())),
            (_, next) => OpenKind::File(place()?, next),
        }
    } else if let Some(text) = file.downcast::<Text>() {
        let offset = text.offset.load(Relaxed);
        OpenKind::Text(place()?, offset, text.contents.lock().as_deref().filter(|_| offset > 0).cloned())
    } else if file.downcast::<PathOnly>().is_some()
        || file.downcast::<MemoryDevice>().is_some()
        || file.downcast::<HostDevice>().is_some()
    {
        OpenKind::File(place()?, 0)
    } else {
        return Ok(None);
    }))
}

pub fn restore_open_file(restoring: &Restoring<'_>, record: &OpenKind, flags: OpenFlags) -> Outcome<Arc<File>> {
    let list = |place| -> Outcome<_> {
        let location = locate(restoring, place)?;
        let open = |node| host::open(&Uri::File(request(node, Access::Read)));
        let stream = location.host().map(|node| node.insist(|| open(node.place()))).transpose()?;
        Ok((Listing::new(stream), location))
    };
    match record {
        OpenKind::File(place, offset) => {
            let file = match place {
                Place::MadeUp(_, kind) if *kind == pal_abi::FileKind::Directory as u8 && flags.can_read() => {
                    list(place).map(|(listing, location)| File::new(listing, flags, Some(location)))?
                }
                _ => open_place(restoring, place, flags)?,
            };
            if *offset != 0 {
                file.ops().seek(restoring.task, Whence::Start, *offset as i64)?;
            }
            Ok(file)
        }
        OpenKind::Listing(place, rest) => {
            let (listing, location) = list(place)?;
            // Offset 0 would start over, so the first entry stands for those that have been read.
            let entries = [Default::default()].into_iter().chain(rest.iter().cloned());
            let entries = entries.map(|(name, inode, kind)| Entry { name, inode, kind }).collect();
            *listing.entries.lock() = Some(Arc::new(entries));
            listing.next.store(1, Relaxed);
            Ok(File::new(listing, flags, Some(location)))
        }
        OpenKind::Text(place, offset, contents) => {
            let text = Text { contents: Mutex::new(contents.clone().map(Arc::new)), offset: (*offset).into() };
            Ok(File::new(text, flags, Some(locate(restoring, place)?)))
        }
        OpenKind::Inotify(watches) => restore_watches(restoring.task, watches, flags),
        _ => Err(Problem::malformed()),
    }
}

fn save_watches(task: &Task, inotify: &Inotify) -> Outcome<OpenKind> {
    if host::query(&inotify.watcher, Query::Unread)? > 0 {
        refuse!("an inotify has events that haven't been read; try again");
    }
    let (paths, mut watches) = (inotify.paths.lock().clone(), Vec::new());
    for holding in host::holdings(&inotify.watcher)? {
        if let Holding::FileWatch { number, events } = holding {
            let Some((path, identity)) = paths.get(&number.into()) else {
                refuse!("another process has added a watch to an inotify")
            };
            if !locate_path(task, path, false).is_ok_and(|found| found.identity() == *identity) {
                refuse!("{} has been moved or removed since an inotify began to watch it", shown(path));
            }
            check_number(number)?;
            watches.push((number, path.clone(), events.bits()));
        }
    }
    watches.sort_by_key(|(number, ..)| *number);
    Ok(OpenKind::Inotify(watches))
}

fn check_number(watch: u32) -> Outcome<()> {
    if watch > MAX_WATCH {
        refuse!("an inotify has had more than {MAX_WATCH} watches");
    }
    Ok(())
}

fn restore_watches(task: &Task, watches: &[(u32, Vec<u8>, u32)], flags: OpenFlags) -> Outcome<Arc<File>> {
    if !host::has(Capabilities::FILE_WATCHES) {
        refuse!("it uses inotify, which this host lacks; use --host linux");
    }
    let (file, mut next) = (Inotify::open(flags)?, 1);
    let inotify = file.downcast::<Inotify>().ok_or(Errno::EIO)?;
    for (number, path, events) in watches {
        check_number(*number)?;
        skip_watches(inotify, number.saturating_sub(next))?;
        let target = Target::Location(locate_path(task, path, false).map_err(|errno| missing(path, errno))?);
        if inotify.watch(task, &target, FileEvents::from_bits_truncate(*events))? != u64::from(*number) {
            refuse!("{} is watched under two names", shown(path));
        }
        next = number + 1;
    }
    Ok(file)
}

/// Uses up the next `count` numbers, and discards the events that tell of that.
fn skip_watches(inotify: &Inotify, count: u32) -> Result<()> {
    let Some(stand_in) = (count > 0).then(memory_file::unnamed).transpose()? else { return Ok(()) };
    for _ in 0..count {
        let number = host::change(&inotify.watcher, &Change::WatchFile(&stand_in, FileEvents::SELF_MOVED))?;
        host::change(&inotify.watcher, &Change::UnwatchFile(number as i32))?;
    }
    while host::query(&inotify.watcher, Query::Unread)? > 0 {
        let how = Transfer::next(TransferFlags::empty());
        host::pal().stream_read(&inotify.watcher, &how, [[0; 4096].as_mut_slice().into()][..].into())?;
    }
    Ok(())
}
