//! Sandbox splitting. docs/splitting.md has the design.
//!
//! ```text
//! launcher
//! ├─ monitor       refers a request to the launcher
//! └─ deputy        one for each split: narrows the plan, and is the new sandbox's launcher
//!    └─ monitor    with walls of its own, built from the host's view as the first were
//! ```
//!
//! No descriptor passes between two sandboxes but those that the deputy has looked at: each monitor takes it for granted
//! that a directory in a guest's hands is of its own mounts.

mod bridge;
mod deputy;
mod mounts;
mod network;

use crate::helper::Helper;
use crate::launcher::Standing;
use crate::{audit, channel, monitor};
use pal_abi::launch::{MAX_MESSAGE, Report};
use pal_abi::split::{MAX_TERMS, Terms};
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::{Errno, Result};
use serde::{Deserialize, Serialize};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

/// How many splits a sandbox can have at once: the first, one that was split from it, and so on.
const MOST_SPLITS: [usize; 3] = [256, 4, 4];

/// A file, whichever mount leads to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inode(u64, u64);

impl Inode {
    pub fn of(file: &OwnedFd) -> Result<Self> {
        rustix::fs::fstat(file).map(|file| Self(file.st_dev, file.st_ino))
    }
}

/// From the monitor, with the guest's socket for the reply, and then the streams to take along.
#[derive(Serialize, Deserialize)]
pub struct Petition {
    /// As the guest wrote them.
    pub terms: Terms,
    /// What it holds, for the paths that have a file.
    pub files: Vec<Inode>,
    /// For each of its mounts.
    pub roots: Vec<Option<Inode>>,
}

/// What a split sandbox starts with, beside its plan.
pub struct Heritage {
    /// What each mount's root must turn out to be. The old sandbox may be moving files about meanwhile.
    roots: Vec<Option<Inode>>,
    /// The streams that it takes along. Whoever has no more need of them takes them, so that their peers see them close.
    pub streams: Cell<Vec<OwnedFd>>,
    /// The other end of its `Device::Creator`.
    pub creator: Cell<Option<OwnedFd>>,
}

impl Heritage {
    pub fn expects(&self, roots: &[Option<OwnedFd>]) -> bool {
        let is_it =
            |expected, root: &Option<OwnedFd>| root.as_ref().is_some_and(|root| Inode::of(root) == Ok(expected));
        self.roots.iter().zip(roots).all(|(expected, root)| expected.is_none_or(|expected| is_it(expected, root)))
    }
}

/// Why a split was refused.
#[derive(Debug)]
struct Refusal {
    error: Errno,
    subject: Vec<u8>,
    reason: &'static str,
}

impl Refusal {
    fn new(error: Errno, subject: impl AsRef<[u8]>, reason: &'static str) -> Self {
        Self { error, subject: subject.as_ref().into(), reason }
    }

    fn tell(self, client: OwnedFd) {
        audit::record("split", self.subject, self.reason);
        monitor::send_reply(client, Err(self.error));
    }
}

impl From<Errno> for Refusal {
    fn from(error: Errno) -> Self {
        Self::new(error, "", "the host refuses it")
    }
}

/// The launcher's side: the deputies of one sandbox's splits. It is readable when [`Self::serve`] has work.
pub struct Deputies {
    petitions: OwnedFd,
    /// By the descriptors of their lines.
    deputies: RefCell<BTreeMap<RawFd, Helper>>,
    events: OwnedFd,
}

impl Deputies {
    pub fn new(petitions: OwnedFd) -> Result<Self> {
        let new = Self { petitions, deputies: RefCell::default(), events: epoll::create(epoll::CreateFlags::CLOEXEC)? };
        new.watch(&new.petitions).map(|()| new)
    }

    fn watch(&self, socket: &OwnedFd) -> Result<()> {
        epoll::add(&self.events, socket, EventData::new_u64(socket.as_raw_fd() as u64), EventFlags::IN)
    }

    /// Takes a few messages, and waits for none.
    pub fn serve(&self, standing: Standing<'_>, on_report: &mut dyn FnMut(Report)) {
        let mut events = [MaybeUninit::uninit(); 16];
        let Ok((events, _)) = epoll::wait(&self.events, &mut events, Some(&Timespec::default())) else { return };
        for fd in events.iter().map(|event| event.data.u64() as RawFd) {
            let mut deputies = self.deputies.borrow_mut();
            if deputies.get(&fd).is_some_and(|deputy| !hear(deputy, on_report))
                && let Some(ended) = deputies.remove(&fd)
            {
                let _ = epoll::delete(&self.events, &ended.line);
            }
        }
        self.take_petition(standing);
    }

    fn take_petition(&self, standing: Standing<'_>) {
        let mut buffer = vec![0; 2 * MAX_TERMS];
        let Ok(mut message) = channel::receive(&self.petitions, &mut buffer, false) else { return };
        let Ok(petition) = postcard::from_bytes(message.bytes) else { return };
        if message.lost_fds || message.fds.is_empty() {
            return;
        }
        let kept: Vec<_> = message.fds.iter().map(AsRawFd::as_raw_fd).chain(standing.descriptors()).collect();
        // Only the deputy's copy of the descriptors is taken.
        let deputy = self.admit(standing).and_then(|()| {
            let deputy = Helper::start(&kept, |line| {
                deputy::run(standing, &petition, message.fds.remove(0), std::mem::take(&mut message.fds), &line);
            })?;
            Ok(self.watch(&deputy.line).map(|()| deputy)?)
        });
        match deputy {
            Ok(deputy) => drop(self.deputies.borrow_mut().insert(deputy.line.as_raw_fd(), deputy)),
            Err(refusal) => refusal.tell(message.fds.remove(0)),
        }
    }

    fn admit(&self, standing: Standing<'_>) -> std::result::Result<(), Refusal> {
        match MOST_SPLITS.get(standing.depth) {
            _ if standing.plan.basic || standing.plan.enclave.is_some() => {
                Err(Refusal::new(Errno::OPNOTSUPP, "", "this host doesn't split"))
            }
            // A split would have private directories and a resolver that the bundle knows nothing of.
            _ if standing.plan.config.container.is_some() => {
                Err(Refusal::new(Errno::OPNOTSUPP, "", "a container doesn't split"))
            }
            None => Err(Refusal::new(Errno::NOSPC, "", "nested too deeply")),
            Some(&most) if self.deputies.borrow().len() >= most => {
                Err(Refusal::new(Errno::AGAIN, "", "too many at once"))
            }
            Some(_) => Ok(()),
        }
    }

    /// Ends every split, and waits until they are gone.
    pub fn dismiss(&self, on_report: &mut dyn FnMut(Report)) {
        let deputies = self.deputies.take();
        deputies.values().for_each(Helper::hang_up);
        for deputy in deputies.values() {
            while hear(deputy, on_report) {}
        }
    }
}

/// Waits for a deputy's next report, and says whether it is still there.
fn hear(deputy: &Helper, on_report: &mut dyn FnMut(Report)) -> bool {
    let mut buffer = vec![0; MAX_MESSAGE];
    let message = channel::receive(&deputy.line, &mut buffer, true);
    message.is_ok_and(|message| postcard::from_bytes(message.bytes).map(on_report).is_ok())
}

impl AsFd for Deputies {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}
