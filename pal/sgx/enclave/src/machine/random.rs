//! Random bytes, from the processor.

use crate::shield;
use core::arch::x86_64::_rdrand64_step;

/// Intel takes ten failures in a row to mean a broken generator.
const TRIES: usize = 10;

pub fn fill(buffer: &mut [u8]) {
    for chunk in buffer.chunks_mut(8) {
        let mut word = 0;
        // SAFETY: every processor with SGX has the instruction.
        if !(0..TRIES).any(|_| unsafe { _rdrand64_step(&mut word) } == 1) {
            shield::abort("its processor gives no random numbers");
        }
        chunk.copy_from_slice(&word.to_ne_bytes()[..chunk.len()]);
    }
}
