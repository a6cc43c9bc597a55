//! The leaves of ENCLU that an enclave uses on itself.

use core::arch::{asm, global_asm};
use pal_abi::{PAGE_SIZE, Range};
use sgx_layout::arch::{PAGE_LOOP, SecInfo, leaf};
use sgx_types::{sgx_key_request_t, sgx_report_t, sgx_target_info_t};

#[repr(C, align(512))]
struct Aligned<T>(T);

#[repr(C, align(4096))]
struct Page([u8; PAGE_SIZE]);

static ZEROS: Page = Page([0; PAGE_SIZE]);

global_asm!(
    ".pushsection .text.sgx_each_page, \"ax\", @progbits",
    ".globl sgx_each_page",
    ".hidden sgx_each_page",
    // On one page, so that all of it can be read wherever some can.
    ".p2align 6",
    "sgx_each_page:",
    "  push rbx",
    "  mov rbx, rdi",
    "2:",
    "  mov eax, r8d",
    "  enclu",
    "  cmp eax, r9d",
    "  jne 3f",
    "  add rcx, 4096",
    "  cmp rcx, rsi",
    "  jb 2b",
    "3:",
    "  cmp eax, r9d",
    "  sete al",
    "  pop rbx",
    "  ret",
    ".popsection",
);

unsafe extern "C" {
    fn sgx_each_page(info: &SecInfo, end: usize, source: &Page, start: usize, leaf: u32, success: u32) -> bool;
}

/// Whether `rip` is in [`each_page`].
pub fn is_changing_pages(rip: usize) -> bool {
    Range::at(sgx_each_page as *const () as usize, PAGE_LOOP.len()).contains(rip)
}

/// Runs EACCEPT, EMODPE or an EACCEPTCOPY of zeros on each page, and says whether all went well.
///
/// # Safety
/// The pages must hold no Rust value.
#[must_use]
pub unsafe fn each_page(leaf: u32, flags: u64, range: Range) -> bool {
    let success = if leaf == leaf::EMODPE { leaf } else { 0 };
    // SAFETY: the caller's promise.
    range.is_empty() || unsafe { sgx_each_page(&SecInfo::new(flags), range.end, &ZEROS, range.start, leaf, success) }
}

/// # Safety
/// The registers must be what the leaf takes.
unsafe fn enclu<B, C>(leaf: u32, rbx: &Aligned<B>, rcx: *const Aligned<C>, rdx: usize) -> u32 {
    let status;
    // SAFETY: the caller's promise. RBX is the compiler's, and is put back.
    unsafe {
        asm!("xchg rbx, {0}", "enclu", "mov rbx, {0}", inout(reg) rbx => _, inout("eax") leaf => status,
            in("rcx") rcx, in("rdx") rdx, options(nostack));
    }
    status
}

pub fn ereport(target: &sgx_target_info_t, data: &[u8; 64]) -> sgx_report_t {
    let mut report = Aligned(sgx_report_t::default());
    // SAFETY: all three are aligned, and in the enclave. The processor writes the report alone.
    unsafe { enclu(leaf::EREPORT, &Aligned(*target), &Aligned(*data), &raw mut report as usize) };
    report.0
}

/// `None` if the enclave has no right to that key.
pub fn egetkey(request: &sgx_key_request_t) -> Option<[u8; 16]> {
    let mut key = Aligned([0; 16]);
    // SAFETY: both are aligned, and in the enclave. The processor writes the key alone.
    (unsafe { enclu(leaf::EGETKEY, &Aligned(*request), &raw mut key, 0) } == 0).then_some(key.0)
}
