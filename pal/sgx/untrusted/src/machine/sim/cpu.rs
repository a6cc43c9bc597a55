//! The ways into and out of the enclave.
//!
//! Each is made in an exception handler, by editing the state that the thread resumes with. No interrupt can come
//! during a handler, so each is as indivisible as the instruction that it stands for.

use super::tcs::{Tcs, swap_fs};
use super::{Running, Simulator, vdso};
use crate::host;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use pal_abi::{Cause, Context, Exception, PAGE_SIZE};
use sgx_layout::arch::leaf::{EEXIT, ERESUME};
use sgx_layout::arch::{ENCLU, EXINFO, vector};

const TRAP_FLAG: u64 = 1 << 8;
/// What an asynchronous exit clears: the arithmetic flags, and the resume flag.
const CLEARED_FLAGS: u64 = 0x1_08d5;

/// In an XSAVE area. The bytes from `KERNELS` up to the header are the kernel's notes on a signal's frame.
const MXCSR: usize = 24;
const KERNELS: usize = 464;
const HEADER: usize = 512;
const EXTENDED: usize = 576;

/// Whether the code at `address`, which has just faulted, starts with `bytes`.
fn is_code(enclave: &Running, address: u64, bytes: &[u8]) -> bool {
    // SAFETY: each byte is read only if those before it show that it is part of the instruction, which was fetched.
    address < enclave.size as u64 && (address..).zip(bytes).all(|(at, byte)| unsafe { *(at as *const u8) } == *byte)
}

/// Copies the components in `xfrm` from one XSAVE area to another, and leaves the rest as it is.
fn copy_vector_state(to: &mut [u8], from: &[u8], xfrm: u64) {
    let present = |area: &[u8]| u64::from_ne_bytes(*area[HEADER..].first_chunk().expect("an area has a header"));
    let both = present(to) & !xfrm | present(from) & xfrm;
    to[..KERNELS].copy_from_slice(&from[..KERNELS]);
    to[HEADER..][..8].copy_from_slice(&both.to_ne_bytes());
    to[EXTENDED..].copy_from_slice(&from[EXTENDED..]);
}

impl Simulator {
    /// Does what the processor and the kernel would at this exception. True if the thread then gets a signal.
    ///
    /// # Safety
    /// The context and the XSAVE area must be those of the running handler.
    pub unsafe fn intercept(&self, exception: &Exception, context: &mut Context, vector_state: *mut u8) -> bool {
        // SAFETY: the caller's promise.
        let vector_state = unsafe { core::slice::from_raw_parts_mut(vector_state, self.xsave_size) };
        let enclave = self.running.get();
        // Until it resumes the thread is outside, so that a fault of the simulator's isn't taken for the enclave's.
        // SAFETY: the word holds 0, or what `Tcs::resume` put there.
        let inside = unsafe { (host::thread_words()[1].take() as *const Tcs).as_ref() };
        if let Some((enclave, tcs)) = enclave.zip(inside) {
            return self.on_exception_inside(enclave, tcs, exception, context, vector_state);
        }
        let is_entry = exception.cause == Cause::Breakpoint && vdso::is_past_enclu(context.rip);
        if is_entry && enclave.and_then(|enclave| self.enter(enclave, context, vector_state)).is_none() {
            vdso::report(context, vector::GENERAL, 0, 0);
        }
        !is_entry
    }

    /// EENTER or ERESUME. `None` if it faults.
    fn enter(&self, enclave: &Running, context: &mut Context, vector_state: &mut [u8]) -> Option<()> {
        let index = enclave.threads.binary_search_by_key(&context.rbx, |tcs| tcs.address as u64).ok()?;
        let tcs = Some(&enclave.threads[index]).filter(|tcs| !tcs.is_busy.swap(true, Acquire))?;
        let (is_resume, in_use) = (context.rax == u64::from(ERESUME), tcs.frames_in_use.load(Relaxed));
        let Some(current) = in_use.checked_sub(is_resume.into()).filter(|&current| current < tcs.frames) else {
            tcs.is_busy.store(false, Release);
            return None;
        };
        // SAFETY: the frame is in the enclave, and is this thread's while the TCS is busy.
        let frame = unsafe { &mut *tcs.frame(current) };
        tcs.frames_in_use.store(current, Relaxed);
        tcs.async_exit_pointer.store(context.rcx, Relaxed);
        let fs = if is_resume {
            *context = frame.context();
            copy_vector_state(vector_state, &frame.xsave[..self.xsave_size], enclave.identity.attributes.xfrm);
            frame.fs_base
        } else {
            (frame.outside_rsp, frame.outside_rbp) = (context.rsp, context.rbp);
            (context.rax, context.rcx, context.rip) = (current.into(), context.rip, tcs.entry);
            tcs.bases[0]
        };
        tcs.outside_fs.store(swap_fs(fs), Relaxed);
        tcs.resume();
        Some(())
    }

    fn on_exception_inside(
        &self,
        enclave: &Running,
        tcs: &Tcs,
        exception: &Exception,
        context: &mut Context,
        vector_state: &mut [u8],
    ) -> bool {
        let &Exception { cause, mut error_code, mut address, .. } = exception;
        let rip = context.rip;
        let is = |bytes: &[u8]| is_code(enclave, rip, bytes);
        let fault = match cause {
            Cause::Interrupt => None,
            // The trap flag has no effect in an enclave.
            Cause::Step => {
                context.rflags &= !TRAP_FLAG;
                tcs.resume();
                return false;
            }
            // A processor that has SGX knows the instruction, and so has another fault for it.
            Cause::IllegalInstruction | Cause::General if is(&ENCLU) => {
                if context.rax as u32 == EEXIT {
                    context.rip = context.rbx;
                    tcs.leave(context);
                    return false;
                }
                let Err((vector, at)) = self.run_leaf(enclave, context) else {
                    tcs.resume();
                    return false;
                };
                (error_code, address) = (0, at);
                Some(vector)
            }
            Cause::General if self.model.no_tsc && (is(&[0x0f, 0x31]) || is(&[0x0f, 0x01, 0xf9])) => {
                Some(vector::GENERAL)
            }
            // All of these are invalid in an enclave: SYSCALL, INT, CPUID, and RDTSC and RDTSCP without SGX2.
            Cause::Syscall | Cause::ForeignSyscall | Cause::Breakpoint => {
                context.rip -= if cause == Cause::Breakpoint && is_code(enclave, rip - 1, &[0xcc]) { 1 } else { 2 };
                Some(vector::INVALID_OPCODE)
            }
            Cause::General if is(&[0xcd]) || is(&[0x0f, 0xa2]) || is(&[0x0f, 0x31]) || is(&[0x0f, 0x01, 0xf9]) => {
                Some(vector::INVALID_OPCODE)
            }
            _ => Some(exception.vector as u8),
        };
        let address = if fault == Some(vector::PAGE) { address } else { 0 };
        self.exit_asynchronously(
            enclave,
            tcs,
            fault.map(|vector| (vector, error_code, address)),
            context,
            vector_state,
        );
        if let Some(vector) = fault {
            vdso::report(context, vector, error_code, address / PAGE_SIZE * PAGE_SIZE);
        }
        fault.is_none()
    }

    /// Saves the thread's state in the SSA, and leaves it with one that tells nothing.
    fn exit_asynchronously(
        &self,
        enclave: &Running,
        tcs: &Tcs,
        fault: Option<(u8, u32, usize)>,
        context: &mut Context,
        vector_state: &mut [u8],
    ) {
        use vector::*;
        // SAFETY: as in `enter`, which saw that this frame exists.
        let frame = unsafe { &mut *tcs.frame(tcs.frames_in_use.fetch_add(1, Relaxed)) };
        let xfrm = enclave.identity.attributes.xfrm;
        frame.set_context(context);
        copy_vector_state(&mut frame.xsave[..self.xsave_size], vector_state, xfrm);
        (frame.fs_base, frame.gs_base) = (swap_fs(0), tcs.bases[1]);
        let reported = match fault {
            Some((vector @ (DIVIDE | DEBUG | BREAKPOINT | BOUND | INVALID_OPCODE | X87 | ALIGNMENT | SIMD), ..)) => {
                Some(vector)
            }
            Some((vector @ (GENERAL | PAGE), error_code, address)) if enclave.identity.misc_select & EXINFO != 0 => {
                (frame.error_code, frame.fault_address) = (error_code, address as u64);
                Some(vector)
            }
            _ => None,
        };
        frame.set_exception(reported);

        let mut clean = [0; PAGE_SIZE];
        clean[MXCSR..][..2].copy_from_slice(&0x1f80_u16.to_ne_bytes());
        copy_vector_state(vector_state, &clean[..self.xsave_size], xfrm);
        *context = Context {
            rax: ERESUME.into(),
            rbx: tcs.address as u64,
            rsp: frame.outside_rsp,
            rbp: frame.outside_rbp,
            rip: tcs.async_exit_pointer.load(Relaxed),
            rflags: context.rflags & !(CLEARED_FLAGS | TRAP_FLAG),
            ..Context::default()
        };
        tcs.leave(context);
    }
}
