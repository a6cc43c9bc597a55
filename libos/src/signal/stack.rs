//! The alternate signal stack.

use crate::errno::{Result, ensure};
use linux_raw_sys::general::{MINSIGSTKSZ, SS_AUTODISARM, SS_DISABLE, SS_ONSTACK};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `stack_t`.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct GuestStack {
    base: usize,
    flags: u32,
    padding: u32,
    len: usize,
}

/// A length of 0 means that there is none.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct AlternateStack {
    base: usize,
    len: usize,
    /// It is given up while a handler runs, so that the handler may switch away from it.
    pub(super) disarms: bool,
}

stored::mirror!(AlternateStack, stored::SignalStack { base, len, disarms });

impl AlternateStack {
    pub(super) fn holds(&self, stack_pointer: usize) -> bool {
        stack_pointer > self.base && stack_pointer - self.base <= self.len
    }

    pub(super) fn is_in_use(&self, stack_pointer: usize) -> bool {
        !self.disarms && self.holds(stack_pointer)
    }

    pub(super) fn top(&self) -> Option<usize> {
        (self.len > 0).then(|| self.base.wrapping_add(self.len))
    }

    pub fn describe(&self, stack_pointer: usize) -> GuestStack {
        let state = match self.len {
            0 => SS_DISABLE,
            _ if self.is_in_use(stack_pointer) => SS_ONSTACK,
            _ => 0,
        };
        let flags = if self.disarms { state | SS_AUTODISARM } else { state };
        GuestStack { base: self.base, flags, padding: 0, len: self.len }
    }

    pub fn set(&mut self, new: GuestStack, stack_pointer: usize) -> Result<()> {
        ensure!(!self.is_in_use(stack_pointer), EPERM);
        let (mode, disarms) = (new.flags & !SS_AUTODISARM, new.flags & SS_AUTODISARM != 0);
        ensure!([0, SS_ONSTACK, SS_DISABLE].contains(&mode), EINVAL);
        ensure!(mode == SS_DISABLE || new.len >= MINSIGSTKSZ as usize, ENOMEM);
        *self = if mode == SS_DISABLE { Self::default() } else { Self { base: new.base, len: new.len, disarms } };
        Ok(())
    }
}
