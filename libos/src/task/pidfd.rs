//! Descriptors for processes.

use super::{Pid, Task, WaitQueue};
use crate::coordination;
use crate::errno::Result;
use crate::file::{File, FileOps, OpenFlags, Pollable};
use crate::snapshot::{Restorer, Save, Saver};
use crate::sync::Mutex;
use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use libos_protocol::{Call, Pin};
use pal_abi::{Metadata, Readiness};

/// What all the pidfds of one process share.
#[derive(Default)]
struct Watch {
    has_ended: AtomicBool,
    events: WaitQueue,
    /// The process that the leader will tell. A child that inherits the descriptor has to ask for itself.
    watcher: AtomicU32,
}

static WATCHES: Mutex<BTreeMap<Pin, Weak<Watch>>> = Mutex::new(BTreeMap::new());

pub struct PidFd {
    pub pin: Pin,
    watch: Arc<Watch>,
}

impl PidFd {
    pub fn new(pin: Pin) -> Self {
        let mut watches = WATCHES.lock();
        let watch = watches.get(&pin).and_then(Weak::upgrade).unwrap_or_default();
        watches.insert(pin, Arc::downgrade(&watch));
        Self { pin, watch }
    }

    pub fn open(task: &Task, pin: Pin, flags: OpenFlags) -> Result<Arc<File>> {
        let pidfd = Self::new(pin);
        pidfd.watch_as(task.process.pid);
        coordination::call::<()>(task, Call::Flush)?;
        Ok(File::new(pidfd, flags | OpenFlags::O_RDWR, None))
    }

    fn watch_as(&self, watcher: Pid) {
        if self.watch.watcher.swap(watcher, SeqCst) != watcher {
            coordination::with_member(|member| member.watch(watcher, self.pin, true));
        }
    }

    pub fn note_end(pin: Pin) {
        let watch = WATCHES.lock().remove(&pin).as_ref().and_then(Weak::upgrade);
        if let Some(watch) = watch {
            watch.has_ended.store(true, SeqCst);
            watch.events.notify(Readiness::READ);
        }
    }
}

impl FileOps for PidFd {
    fn metadata(&self, _task: &Task, _file: &File) -> Result<Metadata> {
        let inode = u64::from(self.pin.lap) << 32 | u64::from(self.pin.pid);
        Ok(Metadata { inode, permissions: 0o700, links: 1, block_size: 4096, ..Metadata::default() })
    }

    fn describe(&self) -> Vec<u8> {
        b"anon_inode:[pidfd]".into()
    }

    fn pollable(&self, task: &Task) -> Pollable<'_> {
        if self.watch.has_ended.load(SeqCst) {
            return Pollable::Local(Readiness::READ, &self.watch.events);
        }
        self.watch_as(task.process.pid);
        Pollable::Local(Readiness::empty(), &self.watch.events)
    }
}

impl Save for PidFd {
    fn save(&self, out: &mut Saver) -> Result<()> {
        out.put(&self.pin)
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        input.take().map(Self::new)
    }
}
