//! The leaves of ENCLU that leave a thread in the enclave.

use super::epc::Failure;
use super::{Running, Simulator, keys};
use pal_abi::{Context, PAGE_SIZE, Protection, Range};
use sgx_layout::arch::leaf::*;
use sgx_layout::arch::{self, ENCLU, PAGE_LOOP, SecInfo, vector};

const STATUS_FLAGS: u64 = 0x8d5;
const ZERO_FLAG: u64 = 0x40;
/// Where in [`PAGE_LOOP`] the instruction is.
const IN_LOOP: usize = 3;

/// An exception's vector, and its address.
pub type Fault = (u8, usize);

const GENERAL: Fault = (vector::GENERAL, 0);

impl Simulator {
    /// Checks that an operand is aligned, in the enclave, and has these rights.
    fn operand<T>(&self, enclave: &Running, address: u64, alignment: u64, rights: Protection) -> Result<*mut T, Fault> {
        if !address.is_multiple_of(alignment) || address >= enclave.size as u64 {
            return Err(GENERAL);
        }
        let range = Range::at(address as usize, size_of::<T>());
        let is_usable = self.epc.lock().all(range, |page| arch::rights(rights) & !page.usable_rights() == 0);
        is_usable.then_some(address as *mut T).ok_or((vector::PAGE, range.start))
    }

    fn read<T>(&self, enclave: &Running, address: u64, alignment: u64) -> Result<T, Fault> {
        // SAFETY: the operand is aligned and readable, and each of the processor's structures is plain integers.
        self.operand::<T>(enclave, address, alignment, Protection::READ).map(|operand| unsafe { operand.read() })
    }

    fn write<T>(&self, enclave: &Running, address: u64, alignment: u64, value: T) -> Result<(), Fault> {
        // SAFETY: the operand is aligned and writable, and in the enclave.
        self.operand::<T>(enclave, address, alignment, Protection::WRITE).map(|operand| unsafe { operand.write(value) })
    }

    /// Runs the ENCLU at RIP, which isn't an EEXIT.
    pub(super) fn run_leaf(&self, enclave: &Running, context: &mut Context) -> Result<(), Fault> {
        let Context { rbx, rcx, rdx, .. } = *context;
        match context.rax as u32 {
            EREPORT => {
                let (target, data) = (self.read(enclave, rbx, 512)?, self.read(enclave, rcx, 128)?);
                self.write(enclave, rdx, 512, keys::ereport(&enclave.identity, &target, data))?;
            }
            EGETKEY => {
                let key = keys::egetkey(&enclave.identity, &self.read(enclave, rbx, 512)?);
                key.iter().try_for_each(|key| self.write(enclave, rcx, 16, *key))?;
                set_status(context, key.err().unwrap_or(0));
            }
            leaf @ (EACCEPT | EMODPE | EACCEPTCOPY) => self.change_pages(enclave, leaf, context)?,
            _ => return Err(GENERAL),
        }
        context.rip += ENCLU.len() as u64;
        Ok(())
    }

    /// In a [`PAGE_LOOP`], it runs every round up to the last, or to the first that goes wrong.
    fn change_pages(&self, enclave: &Running, leaf: u32, context: &mut Context) -> Result<(), Fault> {
        let info: SecInfo = self.read(enclave, context.rbx, 64)?;
        let start = context.rcx as usize;
        if info.reserved != [0; 7] || !start.is_multiple_of(PAGE_SIZE) || start >= enclave.size {
            return Err(GENERAL);
        }
        let success = if leaf == EMODPE { leaf } else { 0 };
        let is_loop = self.read(enclave, context.rip - IN_LOOP as u64, 1) == Ok(PAGE_LOOP)
            && (context.r8 as u32, context.r9 as u32) == (leaf, success);
        let end = if is_loop { (context.rsi as usize).min(enclave.size).next_multiple_of(PAGE_SIZE) } else { 0 };
        let range = Range { start, end: end.max(start + PAGE_SIZE) };
        // A page that is waiting to be accepted holds zeros, and the model copies nothing else.
        if leaf == EACCEPTCOPY
            && self.read::<[u8; PAGE_SIZE]>(enclave, context.rdx, PAGE_SIZE as u64)? != [0; PAGE_SIZE]
        {
            return Err(GENERAL);
        }
        let outcome = self.epc.lock().apply(leaf, info.flags, range);
        context.rcx = outcome.err().map_or(range.end - PAGE_SIZE, |(address, _)| address) as u64;
        match outcome {
            Ok(()) if leaf == EMODPE => {}
            Ok(()) => set_status(context, 0),
            Err((_, Failure::Code(code))) => set_status(context, code),
            Err((_, Failure::GeneralFault)) => return Err(GENERAL),
            Err((address, Failure::PageFault)) => return Err((vector::PAGE, address)),
        }
        Ok(())
    }
}

fn set_status(context: &mut Context, code: u32) {
    context.rax = code.into();
    context.rflags = context.rflags & !STATUS_FLAGS | if code == 0 { 0 } else { ZERO_FLAG };
}
