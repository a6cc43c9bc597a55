//! What epoll needs to know about a file, beyond its readiness.

use super::{Fd, File};
use crate::errno::{Errno, Result};
use crate::host;
use crate::sync::Mutex;
use crate::task::{Observer, Subscription, WaitQueue};
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use once_cell::race::OnceBox;
use pal_abi::{Handle, Readiness, Uri};

#[derive(Default)]
pub(super) struct Watching {
    /// One more than the descriptor as which the file first joined a set of the host's; else 0.
    first_fd: AtomicU32,
    /// Second handles to its stream, for the other descriptors as which it has joined one.
    aliases: Mutex<BTreeMap<Fd, Handle>>,
    /// Only files that are an epoll's own members pay for this.
    usage: OnceBox<Usage>,
}

#[derive(Default)]
struct Usage {
    traffic: Mutex<Traffic>,
    queue: WaitQueue,
}

/// Counts that change when a stream has an edge, for a host that only tells of levels.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    /// Bytes that have arrived, plus reads that found none.
    input: u64,
    /// Writes that found too little room.
    output: u64,
}

impl Traffic {
    pub fn renewed_since(self, earlier: Self) -> Readiness {
        let mut renewed = Readiness::empty();
        renewed.set(Readiness::READ, self.input != earlier.input);
        renewed.set(Readiness::WRITE, self.output != earlier.output);
        renewed
    }
}

impl Drop for Usage {
    fn drop(&mut self) {
        self.queue.notify(Readiness::empty());
    }
}

impl File {
    /// Lends `body` the handle that stands for descriptor `fd` in the host's sets. Linux tells a file's descriptors
    /// apart there, and a host its handles.
    pub fn with_stream_as(&self, fd: Fd, stream: &Handle, body: impl FnOnce(&Handle) -> Result<()>) -> Result<()> {
        let mark = fd.0 as u32 + 1;
        if self
            .watching
            .first_fd
            .compare_exchange(0, mark, Relaxed, Relaxed)
            .map_or_else(|first| first == mark, |_| true)
        {
            return body(stream);
        }
        match self.watching.aliases.lock().entry(fd) {
            Entry::Occupied(alias) => body(alias.get()),
            Entry::Vacant(place) => body(place.insert(host::open(&Uri::Same(stream))?)),
        }
    }

    pub fn has_joined_a_set(&self) -> bool {
        self.watching.first_fd.load(Relaxed) != 0
    }

    /// Each descriptor that [`Self::with_stream_as`] was given, by the low half of its handle's value.
    pub fn handles_in_sets(&self, stream: &Handle) -> Vec<(u32, Fd)> {
        let first = (stream.value() as u32, Fd(self.watching.first_fd.load(Relaxed) as i32 - 1));
        self.watching.aliases.lock().iter().map(|(fd, alias)| (alias.value() as u32, *fd)).chain([first]).collect()
    }

    /// Has `observer` notified, with no events, after each transfer or close.
    pub fn observe_use(&self, observer: Arc<dyn Observer>) -> Subscription {
        self.watching.usage.get_or_init(Box::default).queue.subscribe(observer)
    }

    /// `unread` gives the number of bytes that wait in the stream.
    pub fn traffic(&self, unread: impl FnOnce() -> u64) -> Traffic {
        let traffic = self.watching.usage.get().map(|usage| *usage.traffic.lock()).unwrap_or_default();
        Traffic { input: traffic.input.wrapping_add(unread()), ..traffic }
    }

    /// For whatever takes input from the file without [`File::read`]: how many bytes, or connections, it took.
    #[inline(always)]
    pub fn note_read(&self, outcome: Result<usize>) {
        if let Some(usage) = self.watching.usage.get() {
            usage.traffic.lock().input += outcome.unwrap_or(1) as u64;
            usage.queue.notify(Readiness::empty());
        }
    }

    /// The same for output, of which `wanted` gives the full length.
    #[inline(always)]
    pub fn note_write(&self, outcome: Result<usize>, wanted: impl FnOnce() -> usize) {
        if let Some(usage) = self.watching.usage.get()
            && outcome.map_or_else(|errno| errno == Errno::EAGAIN, |done| done < wanted())
        {
            usage.traffic.lock().output += 1;
            usage.queue.notify(Readiness::empty());
        }
    }

    /// Drops a descriptor's reference. A thread that sleeps in epoll may hold another, and is made to let go.
    #[inline]
    pub fn close(self: Arc<Self>) {
        let queue = self.watching.usage.get().map(|usage| usage.queue.clone());
        drop(self);
        queue.inspect(|queue| queue.notify(Readiness::empty()));
    }
}
