//! A thread's registers, in a checkpoint. XSAVE's components are stored one by one, since processors lay them out differently.

use super::{Cpu, ExtendedState, rflags};
use crate::checkpoint::{Outcome, Problem, refuse};
use crate::host;
use pal_abi::{Context, Exception};

/// The components after x87 and SSE, without the protection keys, which no guest has.
fn components(present: u64) -> impl Iterator<Item = u32> {
    const PROTECTION_KEYS: u32 = 9;
    (2..64).filter(move |number| present >> number & 1 != 0 && *number != PROTECTION_KEYS)
}

impl Cpu {
    /// For a [`Cpu::suspended_copy`].
    pub fn to_stored(&self) -> Outcome<stored::Cpu> {
        let (mut state, fs_base) = self.suspended.clone().ok_or_else(Problem::malformed)?;
        let in_use = components(state.present());
        Ok(stored::Cpu {
            registers: zerocopy::transmute!(self.registers),
            fs_base,
            legacy: state.bytes()[..ExtendedState::LEGACY_LEN].into(),
            components: in_use.filter_map(|number| Some((number, state.component(number)?.to_vec()))).collect(),
            fault: (self.exception.vector, self.exception.error_code.into(), self.exception.address as u64),
        })
    }

    pub fn from_stored(record: &stored::Cpu) -> Outcome<Self> {
        let (mut state, mut registers): (_, Context) = (ExtendedState::new(), zerocopy::transmute!(record.registers));
        registers.rflags = registers.rflags & rflags::WRITABLE | rflags::CLEAN;
        // A base in the lower half is all that a guest can have set through the libOS.
        if record.legacy.len() != ExtendedState::LEGACY_LEN || record.fs_base >> 47 != 0 {
            return Err(Problem::malformed());
        }
        state.bytes()[..ExtendedState::LEGACY_LEN].copy_from_slice(&record.legacy);
        state.keep_legacy_only();
        for (number, bytes) in &record.components {
            let is_offered = components(host::start().xsave_features).any(|offered| offered == *number);
            match is_offered.then(|| state.component(*number)).flatten() {
                Some(place) if place.len() == bytes.len() => place.copy_from_slice(bytes),
                _ => refuse!("this CPU lacks registers that are in use (XSAVE component {number})"),
            }
            let present = state.present();
            state.set_present(present | 1 << number);
        }
        if state.mxcsr() >> 16 != 0 {
            return Err(Problem::malformed());
        }
        let (new, (vector, error_code, address)) = (Self::new(), record.fault);
        let exception = Exception { vector, error_code: error_code as u32, address: address as usize, ..new.exception };
        Ok(Self { registers, exception, suspended: Some((state, record.fs_base)), ..new })
    }
}
