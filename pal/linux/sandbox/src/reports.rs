//! What picoprocesses report to the process that follows their sandbox.

use crate::channel;
use pal_abi::launch::{MAX_MESSAGE, Report};
use rustix::net::{Shutdown, shutdown};
use std::os::fd::OwnedFd;

pub struct Reports<'a> {
    stream: &'a OwnedFd,
    buffer: Vec<u8>,
    /// The signal of which the guest says that the program died.
    pub fatal_signal: Option<u8>,
}

impl<'a> Reports<'a> {
    pub fn new(stream: &'a OwnedFd) -> Self {
        Self { stream, buffer: Vec::with_capacity(MAX_MESSAGE), fatal_signal: None }
    }

    /// Takes one report, so that a flood holds up nothing else; at the `end`, all that have come, and never any more.
    pub fn take(&mut self, end: bool) -> Vec<Report> {
        if end {
            let _ = shutdown(self.stream, Shutdown::Read);
        }
        let next = || {
            let message = channel::receive_into(self.stream, &mut self.buffer, false).ok()?;
            (!message.bytes.is_empty()).then(|| postcard::from_bytes(message.bytes).ok())
        };
        let reports: Vec<_> = std::iter::from_fn(next).take(if end { usize::MAX } else { 1 }).flatten().collect();
        for report in &reports {
            if let Report::Killed(signal @ 1..=64) = *report {
                self.fatal_signal = Some(signal);
            }
        }
        reports
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_can_be_added_after_the_end() {
        let [ours, guests] = channel::pair().unwrap();
        let report = |signal| {
            channel::send(&guests, [&postcard::to_allocvec(&Report::Killed(signal)).unwrap()], channel::NO_FDS)
        };
        assert!([1, 2, 99].into_iter().all(|signal| report(signal).is_ok()));
        let mut reports = Reports::new(&ours);
        assert_eq!([reports.take(false).len(), reports.take(true).len()], [1, 2]);
        assert_eq!((report(3), reports.fatal_signal), (Err(rustix::io::Errno::PIPE), Some(2)));
    }
}
