//! [`Device::Attestation`].

use super::evidence::{Versions, mount_key, quote, quoting_target, sealing_key};
use crate::buffers::{Sinks, Sources};
use crate::machine::{identity, sync::Mutex};
use crate::object::{self, Object};
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::*;
use sgx_types::{SGX_KEYPOLICY_MRENCLAVE, SGX_KEYPOLICY_MRSIGNER};
use zerocopy::IntoBytes;

struct Stream {
    evidence: Evidence,
    /// Absent until the input has been written.
    result: Mutex<Option<Arc<[u8]>>>,
}

pub fn open(evidence: Evidence) -> Result<Handle> {
    let result = match evidence {
        Evidence::Scheme => Some(match quoting_target() {
            Err(Error::NotFound) => b"none"[..].into(),
            _ => b"dcap"[..].into(),
        }),
        Evidence::OwnTarget => Some(identity::own_target_bytes().into()),
        Evidence::ProgramKey => Some(sealing_key(SGX_KEYPOLICY_MRENCLAVE, [0; 32], Versions::present())?.into()),
        Evidence::SignerKey => Some(sealing_key(SGX_KEYPOLICY_MRSIGNER, [0; 32], Versions::present())?.into()),
        Evidence::Versions => Some(Versions::present().as_bytes().into()),
        Evidence::Report | Evidence::Quote | Evidence::MountKey => None,
    };
    Ok(object::handle(Arc::new(Stream { evidence, result: Mutex::new(result) })))
}

fn vouch(evidence: Evidence, input: &[u8]) -> Result<Vec<u8>> {
    let (data, rest) = input.split_first_chunk().ok_or(Error::Invalid)?;
    if sgx_hub::is_reserved(data) || sgx_attestation::certificate::is_reserved(data) {
        return Err(Error::Denied);
    }
    match (evidence, rest.try_into()) {
        (Evidence::Report, Ok(target)) => Ok(identity::report_for(target, data).into()),
        (Evidence::Quote, _) if rest.is_empty() => quote(data),
        _ => Err(Error::Invalid),
    }
}

impl Object for Stream {
    fn read(&self, how: &Transfer, sinks: &mut Sinks<'_>) -> Result<usize> {
        let result = self.result.lock().clone();
        let (Some(result), Position::At(offset)) = (result, how.position) else { return Err(Error::Invalid) };
        sinks.fill(result.get(offset as usize..).unwrap_or_default())
    }

    fn write(&self, _: &Transfer, sources: &mut Sources<'_>) -> Result<usize> {
        let input = sources.take_vec(Evidence::MAX)?;
        let result =
            if self.evidence == Evidence::MountKey { mount_key(&input) } else { vouch(self.evidence, &input) }?;
        *self.result.lock() = Some(result.into());
        Ok(input.len())
    }
}
