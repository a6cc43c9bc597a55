//! `/dev/attestation`, with Gramine's files. See docs/attestation.md.
//!
//! What is written there belongs to the picoprocess, and a new one starts with its creator's.

use super::dev::Make;
use super::synthetic::Synthetic;
use crate::errno::{Errno, Result};
use crate::host;
use crate::snapshot::{Restorer, Saver};
use crate::sync::Mutex;
use crate::task::Task;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use pal_abi::{Capabilities, Device, Evidence, FileKind, Transfer, TransferFlags, Uri};

/// The data to vouch for, and the target of a report.
static INPUT: Mutex<[u8; Evidence::DATA + Evidence::TARGET]> = Mutex::new([0; Evidence::DATA + Evidence::TARGET]);

const TOP: &[(&str, Make)] = &[
    ("attestation_type", || Arc::new(Evidence::Scheme)),
    ("keys", || Arc::new(super::dev::Table(KEYS))),
    ("my_target_info", || Arc::new(Evidence::OwnTarget)),
    ("quote", || Arc::new(Evidence::Quote)),
    ("report", || Arc::new(Evidence::Report)),
    ("target_info", || Arc::new(Input(Evidence::DATA..Evidence::DATA + Evidence::TARGET))),
    ("user_report_data", || Arc::new(Input(0..Evidence::DATA))),
];

const KEYS: &[(&str, Make)] =
    &[("_sgx_mrenclave", || Arc::new(Evidence::ProgramKey)), ("_sgx_mrsigner", || Arc::new(Evidence::SignerKey))];

pub(super) fn directory() -> Arc<dyn Synthetic> {
    Arc::new(super::dev::Table(TOP))
}

pub fn save(out: &mut Saver) -> Result<()> {
    let input = *INPUT.lock();
    if host::has(Capabilities::ATTESTATION) { out.put(&input[..]) } else { Ok(()) }
}

pub fn restore(input: &mut Restorer) -> Result<()> {
    if host::has(Capabilities::ATTESTATION) {
        let saved = input.take::<Vec<u8>>()?.try_into().or(Err(Errno::EIO))?;
        *INPUT.lock() = saved;
    }
    Ok(())
}

impl Synthetic for Evidence {
    fn kind(&self) -> FileKind {
        FileKind::Regular
    }

    fn permissions(&self) -> u32 {
        if matches!(self, Self::ProgramKey | Self::SignerKey) { 0o400 } else { 0o444 }
    }

    fn owner(&self, _task: &Task) -> (u32, u32) {
        (host::config().uid, host::config().gid)
    }

    fn contents(&self, _task: &Task) -> Result<Vec<u8>> {
        let (stream, input) = (host::open(&Uri::Device(Device::Attestation(*self)))?, *INPUT.lock());
        if matches!(self, Self::Report | Self::Quote) {
            let input = if *self == Self::Quote { &input[..Evidence::DATA] } else { &input[..] };
            host::pal().stream_write(&stream, &Transfer::next(TransferFlags::empty()), [input.into()][..].into())?;
        }
        let mut result = vec![0; Evidence::MAX];
        let len = host::read_at(&stream, 0, &mut result)?;
        result.truncate(len);
        Ok(result)
    }
}

/// This part of [`INPUT`].
struct Input(core::ops::Range<usize>);

impl Synthetic for Input {
    fn kind(&self) -> FileKind {
        FileKind::Regular
    }

    fn permissions(&self) -> u32 {
        0o666
    }

    fn contents(&self, _task: &Task) -> Result<Vec<u8>> {
        Ok(INPUT.lock()[self.0.clone()].into())
    }

    /// As in Gramine, a write is cut or padded with zeros to the right length.
    fn store(&self, _task: &Task, bytes: &[u8]) -> Result<()> {
        let padded = bytes.iter().copied().chain(core::iter::repeat(0));
        INPUT.lock()[self.0.clone()].iter_mut().zip(padded).for_each(|(place, byte)| *place = byte);
        Ok(())
    }
}
