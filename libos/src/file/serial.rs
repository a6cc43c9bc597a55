//! What tells a checkpoint that open files in several picoprocesses are one.

use super::File;
use crate::errno::Result;
use crate::snapshot::{Restorer, Save, Saver};
use crate::unique;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// 0 until it is needed, and 1 to 3 for the caller's streams.
#[derive(Default)]
pub(super) struct Serial(AtomicU64);

impl Serial {
    fn get(&self) -> u64 {
        if self.0.load(Relaxed) == 0 {
            let _ = self.0.compare_exchange(0, unique::number(), Relaxed, Relaxed);
        }
        self.0.load(Relaxed)
    }
}

impl Save for Serial {
    fn save(&self, out: &mut Saver) -> Result<()> {
        out.put(&self.get())
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        input.restore().map(Self)
    }
}

impl File {
    pub fn serial(&self) -> u64 {
        self.serial.get()
    }

    /// Whether it has ever been prepared for another picoprocess, or a checkpoint.
    pub(super) fn may_be_shared(&self) -> bool {
        self.serial.0.load(Relaxed) != 0
    }

    pub fn mark_standard(&self, number: u8) {
        self.serial.0.store(u64::from(number) + 1, Relaxed);
    }

    /// Which of the caller's streams it is, if any.
    pub fn standard_number(&self) -> Option<u8> {
        Some(self.serial.0.load(Relaxed).wrapping_sub(1)).filter(|number| *number < 3).map(|number| number as u8)
    }
}
