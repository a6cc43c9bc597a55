//! The completion rings of Linux AIO.
//!
//! A context is a ring in the guest's memory, laid out as Linux does it, since libaio looks inside. The libOS keeps
//! nothing else, and trusts none of it. A request is carried out as it is submitted, as Linux does for buffered I/O.

use crate::errno::{Errno, Result, ensure};
use crate::guest::GuestPtr;
use crate::memory::{Label, Placement, Request, pages};
use crate::sync::Mutex;
use crate::task::{Task, WaitQueue};
use alloc::boxed::Box;
use core::mem::offset_of;
use once_cell::race::OnceBox;
use pal_abi::{Deadline, PAGE_SIZE, Protection, Readiness};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const MAGIC: u32 = 0xa10a_10a1;
/// Linux's default for `/proc/sys/fs/aio-max-nr`.
pub const MAX_EVENTS: u32 = 1 << 16;

/// Held while a ring changes.
static RINGS: Mutex<()> = Mutex::new(());

fn completions() -> &'static WaitQueue {
    static QUEUE: OnceBox<WaitQueue> = OnceBox::new();
    QUEUE.get_or_init(Box::default)
}

/// `struct io_event`.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct Completion {
    pub data: u64,
    pub request: u64,
    pub result: u64,
    pub second_result: u64,
}

/// `struct aio_ring`.
#[repr(C)]
#[derive(Default, FromBytes, IntoBytes, Immutable)]
pub struct Header {
    id: u32,
    slots: u32,
    head: u32,
    tail: u32,
    magic: u32,
    features: [u32; 2],
    header_len: u32,
}

impl Header {
    fn waiting(&self) -> usize {
        ((self.tail + self.slots - self.head) % self.slots) as usize
    }
}

#[derive(Clone, Copy)]
pub struct Ring(pub GuestPtr<Header>);

fn ring_len(slots: u32) -> usize {
    size_of::<Header>() + slots as usize * size_of::<Completion>()
}

impl Ring {
    pub fn create(task: &Task, events: u32) -> Result<Self> {
        ensure!(events > 0 && events as usize <= (1 << 28) / size_of::<Completion>(), EINVAL);
        ensure!(events <= MAX_EVENTS, EAGAIN);
        // One slot always stays empty.
        let len = ring_len(events + 1).next_multiple_of(PAGE_SIZE);
        let request = Request::zeros(Placement::Near(0), len, Protection::READ | Protection::WRITE, Label::None);
        let ring = Self(GuestPtr::new(task.memory.map(request)?));
        let (slots, header_len) = (((len - ring_len(0)) / size_of::<Completion>()) as u32, ring_len(0) as u32);
        ring.0.write(&Header { slots, magic: MAGIC, features: [1, 0], header_len, ..Header::default() })?;
        Ok(ring)
    }

    pub fn destroy(self, task: &Task) -> Result<()> {
        let range = pages(self.0.address(), ring_len(self.header()?.slots)).ok_or(Errno::EINVAL)?;
        task.memory.lock().unmap(range)?;
        completions().notify(Readiness::HANG_UP);
        Ok(())
    }

    /// `EINVAL` if this isn't a ring.
    pub fn header(self) -> Result<Header> {
        let header = self.0.read().map_err(|_| Errno::EINVAL)?;
        ensure!(header.magic == MAGIC && header.slots <= 2 * MAX_EVENTS, EINVAL);
        ensure!(header.head < header.slots && header.tail < header.slots, EINVAL);
        Ok(header)
    }

    fn slot(self, index: u32) -> GuestPtr<Completion> {
        self.0.at(1).cast().at(index as usize)
    }

    fn set_field(self, offset: usize, value: u32) -> Result<()> {
        self.0.cast::<u8>().at(offset).cast().write(&value)
    }

    /// `EAGAIN` if there is no room for another completion.
    pub fn check_room(self) -> Result<Header> {
        Some(self.header()?).filter(|header| header.waiting() + 1 < header.slots as usize).ok_or(Errno::EAGAIN)
    }

    pub fn complete(self, completion: &Completion) -> Result<()> {
        let rings = RINGS.lock();
        let header = self.check_room()?;
        self.slot(header.tail).write(completion)?;
        self.set_field(offset_of!(Header, tail), (header.tail + 1) % header.slots)?;
        drop(rings);
        completions().notify(Readiness::READ);
        Ok(())
    }

    /// Moves up to `most` completions to `out`, once there are `least` or the deadline has come.
    pub fn collect(
        self,
        task: &Task,
        least: usize,
        most: usize,
        out: GuestPtr<Completion>,
        deadline: Deadline,
    ) -> Result<usize> {
        let has_enough = || self.header().map_or(true, |header| header.waiting() >= least).then_some(());
        let waited = completions().wait_for(task, deadline, has_enough);
        let _rings = RINGS.lock();
        let header = self.header()?;
        let count = header.waiting().min(most);
        if let Err(errno) = waited
            && errno != Errno::ETIMEDOUT
            && count == 0
        {
            return Err(errno.ignoring_sa_restart());
        }
        let index = |taken: usize| (header.head + taken as u32) % header.slots;
        (0..count).try_for_each(|taken| out.at(taken).write(&self.slot(index(taken)).read()?))?;
        self.set_field(offset_of!(Header, head), index(count)).map(|()| count)
    }
}
