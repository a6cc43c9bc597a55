//! Resource limits.

use crate::errno::Result;
use crate::host::{self, launcher};
use crate::snapshot::{Restorer, Save, Saver};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use pal_abi::launch::{self, Report};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const UNLIMITED: u64 = u64::MAX;
pub const RESOURCES: usize = 16;

/// `struct rlimit`.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, serde::Serialize, serde::Deserialize)]
pub struct Limit {
    pub soft: u64,
    pub hard: u64,
}

/// The limits of a process, by `RLIMIT_*`. They are read on hot paths, and so have no lock.
pub struct Limits([[AtomicU64; 2]; RESOURCES]);

impl Limits {
    pub fn new(limits: [Limit; RESOURCES]) -> Self {
        Self(limits.map(|limit| [limit.soft.into(), limit.hard.into()]))
    }

    pub fn soft(&self, resource: u32) -> u64 {
        self.0[resource as usize][0].load(Relaxed)
    }

    pub fn get(&self, resource: u32) -> Limit {
        Limit { soft: self.soft(resource), hard: self.0[resource as usize][1].load(Relaxed) }
    }

    pub fn all(&self) -> [Limit; RESOURCES] {
        core::array::from_fn(|resource| self.get(resource as u32))
    }

    pub fn set(&self, resource: u32, limit: Limit) {
        let [soft, hard] = &self.0[resource as usize];
        soft.store(limit.soft, Relaxed);
        hard.store(limit.hard, Relaxed);
    }
}

/// Tells the launcher if the soft `limit` that was in the way is the policy's.
#[cold]
pub fn report_descriptor_shortage(limit: u64) {
    static NEWS: launcher::Once = launcher::Once::new();
    if host::config().descriptor_ceiling == Some(limit) {
        NEWS.report(&Report::LimitReached(launch::Limit::OpenFiles));
    }
}

impl Save for Limits {
    fn save(&self, out: &mut Saver) -> Result<()> {
        out.put(&self.all())
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        input.take().map(Self::new)
    }
}
