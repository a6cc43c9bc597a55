//! inotify. The host does the watching, so changes from other processes and from outside are seen alike.

use super::permission::{self, Want};
use super::{Target, memory_file};
use crate::errno::{Errno, Result, ensure};
use crate::file::{File, FileOps, Io, OpenFlags, Pollable};
use crate::guest::GuestPtr;
use crate::host::{self, pal};
use crate::io;
use crate::sync::Mutex;
use crate::task::Task;
use alloc::collections::btree_map::{BTreeMap, Entry};
use alloc::sync::Arc;
use alloc::vec::Vec;
use linux_raw_sys::ioctl::FIONREAD;
use pal_abi::{
    Capabilities, Change, Device, FileEvents, Handle, Holding, Metadata, Position, Query, Sink, Transfer,
    TransferFlags, Uri,
};

const PATHS_BEFORE_PRUNING: usize = 1000;

pub struct Inotify {
    pub(super) watcher: Handle,
    /// Files that the libOS makes up have no events, as in Linux's `/proc`. So that their watches get numbers and can
    /// be removed, the host watches an empty file for each, which is kept here with its watch's number.
    pub(super) stand_ins: Mutex<BTreeMap<(u64, u64), (Handle, u64)>>,
    /// For a checkpoint.
    pub(super) paths: Mutex<BTreeMap<u64, Watched>>,
}

/// Where a watch was added, and the device and inode that were there.
pub(super) type Watched = (Vec<u8>, (u64, u64));

impl Inotify {
    pub fn open(flags: OpenFlags) -> Result<Arc<File>> {
        ensure!(host::has(Capabilities::FILE_WATCHES), ENOSYS);
        let watcher = host::open(&Uri::Device(Device::FileWatcher))?;
        host::change(&watcher, &Change::Mode(flags.stream_mode()))?;
        Ok(File::new(Self { watcher, stand_ins: Mutex::default(), paths: Mutex::default() }, flags, None))
    }

    /// Gives the watch's number.
    pub fn watch(&self, task: &Task, target: &Target, events: FileEvents) -> Result<u64> {
        let number = self.add_watch(task, target, events)?;
        let mut paths = self.paths.lock();
        paths.extend(target.location().map(|location| (number, (location.last_path().into(), location.identity()))));
        // A watch ends with its file, and only the host knows of that.
        if paths.len() > PATHS_BEFORE_PRUNING
            && paths.len().is_power_of_two()
            && let Ok(held) = host::holdings(&self.watcher)
        {
            let path = |holding| {
                if let Holding::FileWatch { number, .. } = holding { paths.remove_entry(&number.into()) } else { None }
            };
            *paths = held.into_iter().filter_map(path).collect();
        }
        Ok(number)
    }

    fn add_watch(&self, task: &Task, target: &Target, events: FileEvents) -> Result<u64> {
        let file = target.metadata(task)?;
        permission::check(&task.credentials, &file, Want::READ)?;
        let watch = |stream: &Handle| host::change(&self.watcher, &Change::WatchFile(stream, events));
        if let Some(node) = target.location().and_then(|location| location.host()) {
            let stream = node.stream()?;
            return node.insist(|| watch(&stream));
        }
        match self.stand_ins.lock().entry((file.device, file.inode)) {
            Entry::Occupied(entry) => watch(&entry.get().0),
            Entry::Vacant(entry) => {
                let stand_in = memory_file::unnamed()?;
                watch(&stand_in).inspect(|number| _ = entry.insert((stand_in, *number)))
            }
        }
    }

    pub fn unwatch(&self, number: i32) -> Result<()> {
        let mut stand_ins = self.stand_ins.lock();
        host::change(&self.watcher, &Change::UnwatchFile(number)).map_err(|_| Errno::EINVAL)?;
        self.paths.lock().remove(&(number as u64));
        stand_ins.retain(|_, (_, watch)| *watch != number as u64);
        Ok(())
    }
}

impl FileOps for Inotify {
    /// The host's records are laid out as Linux's.
    fn read(&self, io: Io<'_>, buffers: &[Sink<'_>]) -> Result<usize> {
        ensure!(io.position == Position::Next, ESPIPE);
        let how = Transfer::next(TransferFlags::INTERRUPTIBLE);
        let outcome = io.task.wait_in_host(|| pal().stream_read(&self.watcher, &how, buffers.into()));
        outcome.map_err(|errno| if errno == Errno::ERANGE { Errno::EINVAL } else { errno })
    }

    fn metadata(&self, _task: &Task, _file: &File) -> Result<Metadata> {
        Ok(io::anonymous_metadata())
    }

    fn describe(&self) -> Vec<u8> {
        b"anon_inode:inotify".into()
    }

    fn pollable(&self, _task: &Task) -> Pollable<'_> {
        Pollable::Host(&self.watcher)
    }

    fn ioctl(&self, _task: &Task, _file: &File, request: u32, argument: usize) -> Result<usize> {
        ensure!(request == FIONREAD, ENOTTY);
        GuestPtr::new(argument).write(&(host::query(&self.watcher, Query::Unread)? as i32)).map(|()| 0)
    }

    fn host_stream(&self) -> Result<Option<&Handle>> {
        Ok(Some(&self.watcher))
    }
}
