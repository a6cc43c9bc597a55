//! A thread's scheduling attributes. They are checked, kept and inherited as on Linux; the host's scheduler isn't told.

use crate::errno::{Result, ensure};
use core::ops::RangeInclusive;
use linux_raw_sys::general::{SCHED_BATCH, SCHED_FIFO, SCHED_IDLE, SCHED_NORMAL, SCHED_RR};
use serde::{Deserialize, Serialize};

pub(super) const NICE_RANGE: RangeInclusive<i32> = -20..=19;
pub const DEFAULT_TIMER_SLACK: u64 = 50_000;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Scheduling {
    pub policy: u32,
    pub priority: u32,
    pub nice: i32,
    pub resets_on_fork: bool,
    pub io_priority: u32,
    /// The host enforces this one. It is kept for a child that the host doesn't copy.
    pub affinity: Option<pal_abi::CpuSet>,
    pub timer_slack: u64,
    /// What a slack of 0 goes back to.
    pub default_timer_slack: u64,
}

crate::snapshot::saved_by_serde!(Scheduling);

impl Default for Scheduling {
    fn default() -> Self {
        Self {
            policy: SCHED_NORMAL,
            priority: 0,
            nice: 0,
            resets_on_fork: false,
            io_priority: 0,
            affinity: None,
            timer_slack: DEFAULT_TIMER_SLACK,
            default_timer_slack: DEFAULT_TIMER_SLACK,
        }
    }
}

/// The priorities that `policy` takes.
pub fn priorities(policy: u32) -> Result<RangeInclusive<u32>> {
    let is_realtime = matches!(policy, SCHED_FIFO | SCHED_RR);
    ensure!(is_realtime || matches!(policy, SCHED_NORMAL | SCHED_BATCH | SCHED_IDLE), EINVAL);
    Ok(if is_realtime { 1..=99 } else { 0..=0 })
}

impl Scheduling {
    pub(super) fn inherited(&self) -> Self {
        let kept = Self { default_timer_slack: self.timer_slack, resets_on_fork: false, ..*self };
        if !self.resets_on_fork {
            return kept;
        }
        let policy = if self.priority > 0 { SCHED_NORMAL } else { self.policy };
        Self { policy, priority: 0, nice: self.nice.max(0), ..kept }
    }
}
