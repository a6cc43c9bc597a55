//! The ways into and out of the enclave.
//!
//! Each is made in an exception handler, by editing the state that the thread resumes with. No interrupt can come
//! during a handler, so each is as indivisible as the instruction that it stands for.

use super::{Running, Simulator};
use crate::host;
use crate::machine::driver::Run;
use core::arch::{asm, global_asm};
use core::mem::offset_of;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use linux_raw_sys::errno::EINVAL;
use pal_abi::{Cause, Context, Exception, PAGE_SIZE};
use sgx_layout::arch::leaf::{EENTER, EEXIT, ERESUME};
use sgx_layout::arch::{ENCLU, EXINFO, SsaFrame, vector};
use sgx_types::metadata::tcs_t;

const TRAP_FLAG: u64 = 1 << 8;
/// What an asynchronous exit clears: the arithmetic flags, and the resume flag.
const CLEARED_FLAGS: u64 = 0x1_08d5;

/// In an XSAVE area. The bytes from `KERNELS` up to the header are the kernel's notes on a signal's frame.
const MXCSR: usize = 24;
const KERNELS: usize = 464;
const HEADER: usize = 512;
const EXTENDED: usize = 576;

// `__vdso_sgx_enter_enclave`, by its contract. A breakpoint, which is the cheapest trap, stands for its ENCLU.
global_asm!(
    ".pushsection .text.sim_vdso, \"ax\", @progbits",
    ".globl sim_vdso, sim_vdso_exited, sim_vdso_faulted",
    ".hidden sim_vdso, sim_vdso_exited, sim_vdso_faulted",
    "sim_vdso:",
    "  push rbp",
    "  mov rbp, rsp",
    "  push rbx",
    "  mov eax, ecx",
    "2:",
    "  lea ecx, [rax - {EENTER}]",
    "  shr ecx, 1",
    "  mov rbx, [rbp + 16]",
    "  .set word, {RESERVED}",
    "  .rept ({RUN_SIZE} - {RESERVED}) / 8",
    "  or rcx, [rbx + word]",
    "  .set word, word + 8",
    "  .endr",
    "  jz 3f",
    "  mov eax, -{EINVAL}",
    "  jmp 6f",
    "3:",
    "  mov rbx, [rbx]",
    "  lea rcx, [rip + 4f]",
    "4:",
    "  int3",
    "sim_vdso_exited:",
    "  mov eax, {EEXIT}",
    "  mov rbx, [rbp + 16]",
    "  jmp 5f",
    "sim_vdso_faulted:",
    "  mov rbx, [rbp + 16]",
    "  mov [rbx + {VECTOR}], di",
    "  mov [rbx + {ERROR_CODE}], si",
    "  mov [rbx + {ADDRESS}], rdx",
    "5:",
    "  mov [rbx + {FUNCTION}], eax",
    "  mov rax, [rbx + {HANDLER}]",
    "  test rax, rax",
    "  jz 6f",
    "  mov rcx, rsp",
    "  cld",
    "  push rbx",
    "  call rax",
    "  pop rcx",
    "  test eax, eax",
    "  jg 2b",
    "6:",
    "  pop rbx",
    "  leave",
    "  ret",
    ".popsection",
    EENTER = const EENTER,
    EEXIT = const EEXIT,
    EINVAL = const EINVAL,
    RUN_SIZE = const size_of::<Run>(),
    RESERVED = const offset_of!(Run, reserved),
    FUNCTION = const offset_of!(Run, function),
    VECTOR = const offset_of!(Run, exception_vector),
    ERROR_CODE = const offset_of!(Run, exception_error_code),
    ADDRESS = const offset_of!(Run, exception_address),
    HANDLER = const offset_of!(Run, user_handler),
);

unsafe extern "C" {
    fn sim_vdso();
    fn sim_vdso_exited();
    fn sim_vdso_faulted();
}

pub fn vdso_entry() -> usize {
    sim_vdso as *const () as usize
}

/// What the kernel does with an exception at the vDSO's ENCLU.
fn report_to_vdso(context: &mut Context, vector: u8, error_code: u32, address: usize) {
    (context.rdi, context.rsi, context.rdx) = (vector.into(), error_code.into(), address as u64);
    context.rip = sim_vdso_faulted as *const () as u64;
}

/// A thread control structure. Its page can't be read by any code, so the model keeps the fields.
pub struct Tcs {
    pub address: usize,
    ssa: u64,
    frames: u32,
    entry: u64,
    bases: [u64; 2],
    is_busy: AtomicBool,
    /// CSSA. This and what follows are for the thread that has made it busy.
    frames_in_use: AtomicU32,
    async_exit_pointer: AtomicU64,
    outside_fs: AtomicU64,
}

impl Tcs {
    /// `None` if EADD, or a later EENTER, would fault on it.
    pub fn parse(address: usize, page: &[u8], size: usize) -> Option<Self> {
        // SAFETY: the structure is a page of integers.
        let tcs = unsafe { page[..size_of::<tcs_t>()].as_ptr().cast::<tcs_t>().read_unaligned() };
        let ssa_end = tcs.ossa.checked_add(u64::from(tcs.nssa) * PAGE_SIZE as u64)?;
        let is_valid = (tcs.ossa | tcs.ofs_base | tcs.ogs_base).is_multiple_of(PAGE_SIZE as u64)
            && ssa_end.max(tcs.oentry).max(tcs.ofs_base).max(tcs.ogs_base) <= size as u64
            && tcs.flags | tcs.reserved0 | tcs.reserved1 | u64::from(tcs.cssa) == 0
            && tcs.reserved == [0; 4024];
        is_valid.then(|| Self {
            address,
            ssa: tcs.ossa,
            frames: tcs.nssa,
            entry: tcs.oentry,
            bases: [tcs.ofs_base, tcs.ogs_base],
            is_busy: false.into(),
            frames_in_use: 0.into(),
            async_exit_pointer: 0.into(),
            outside_fs: 0.into(),
        })
    }

    fn frame(&self, index: u32) -> *mut SsaFrame {
        (self.ssa as *mut SsaFrame).wrapping_add(index as usize)
    }

    /// The last step before the thread goes on in the enclave. Its own block is out of reach afterwards.
    fn resume(&self) {
        host::thread_words()[1].set(core::ptr::from_ref(self) as usize);
        // SAFETY: the handler does nothing more but return, which doesn't use GS.
        unsafe { asm!("wrgsbase {}", in(reg) self.bases[1], options(nostack, preserves_flags)) };
    }

    /// Both kinds of exit end with this. The Linux PAL has put GS back.
    fn leave(&self, context: &mut Context) {
        context.rcx = self.async_exit_pointer.load(Relaxed);
        swap_fs(self.outside_fs.load(Relaxed));
        self.is_busy.store(false, Release);
    }
}

fn swap_fs(new: u64) -> u64 {
    let old;
    // SAFETY: this image doesn't use FS, and the address is canonical.
    unsafe { asm!("rdfsbase {}", "wrfsbase {}", out(reg) old, in(reg) new, options(nostack, preserves_flags)) };
    old
}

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
        let is_entry = exception.cause == Cause::Breakpoint && context.rip == sim_vdso_exited as *const () as u64;
        if is_entry && enclave.and_then(|enclave| self.enter(enclave, context, vector_state)).is_none() {
            report_to_vdso(context, vector::GENERAL, 0, 0);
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
            report_to_vdso(context, vector, error_code, address / PAGE_SIZE * PAGE_SIZE);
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
