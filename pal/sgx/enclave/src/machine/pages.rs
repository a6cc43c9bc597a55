//! Changes to pages, with and without EDMM.
//!
//! With it, the processor enforces their rights, and EACCEPT confirms all that the host does. Without it, every page
//! is there from the launch with all rights and with the host's choice of content. Rights are then only in the host's
//! page tables: they catch a program's mistakes, and guard nothing.

use super::enclu::each_page;
use super::header;
use crate::shield;
use pal_abi::{PAGE_SIZE, Protection, Range, Result};
use sgx_calls::PageRequest;
use sgx_layout::arch::{leaf, page, rights};

const READ_WRITE: Protection = Protection::READ.union(Protection::WRITE);

pub fn has_edmm() -> bool {
    header().edmm != 0
}

/// # Safety
/// The pages must hold no Rust value.
unsafe fn confirm(leaf: u32, flags: u64, range: Range) {
    // SAFETY: the caller's promise.
    if !unsafe { each_page(leaf, flags, range) } {
        shield::abort("pages that aren't as it was asked to make them");
    }
}

/// For a change that can't be left half done.
fn insist(range: Range, request: PageRequest) {
    if shield::pages(range, request).is_err() {
        shield::abort("a refusal to change the enclave's pages");
    }
}

/// Makes pages writable that the PAL keeps for good. What they hold is unspecified.
///
/// # Safety
/// They must never have been used.
pub unsafe fn take_for_pal(range: Range) {
    if has_edmm() {
        // SAFETY: the caller's promise.
        unsafe { confirm(leaf::EACCEPT, page::REGULAR | page::PENDING | rights(READ_WRITE), range) }
    }
}

/// Makes pages of zeros, with some rights. With EDMM they must be absent.
///
/// # Safety
/// The pages must hold no Rust value.
pub unsafe fn provide(range: Range, protection: Protection) -> Result<()> {
    if has_edmm() {
        // SAFETY: the caller's promise. The kernel adds each page at the fault that the leaf takes on it.
        unsafe {
            if rights(protection) == rights(READ_WRITE) {
                take_for_pal(range);
            } else {
                confirm(leaf::EACCEPTCOPY, page::REGULAR | rights(protection), range);
            }
        }
        return Ok(());
    }
    shield::pages(range, PageRequest::Extend(protection | READ_WRITE))?;
    for address in (range.start..range.end).step_by(PAGE_SIZE) {
        // SAFETY: the page is writable, and the caller vouches for the rest.
        unsafe { wipe(address) };
    }
    if !protection.contains(Protection::WRITE) {
        insist(range, PageRequest::Restrict(protection));
    }
    Ok(())
}

/// Writes only to a page that isn't zeros already, since the host needs no memory for one that is only read.
///
/// # Safety
/// The page must be writable, and hold no Rust value.
unsafe fn wipe(page: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        core::arch::asm!(
            "xorps xmm1, xmm1",
            "xorps xmm0, xmm0",
            "mov ecx, 4096",
            "2:",
            ".irp n, 1, 2, 3, 4, 5, 6, 7, 8",
            "por xmm0, [rdi + rcx - 16 * \\n]",
            ".endr",
            "sub ecx, 128",
            "jnz 2b",
            "pcmpeqb xmm0, xmm1",
            "pmovmskb eax, xmm0",
            "xor eax, 0xffff",
            "jz 3f",
            "xor eax, eax",
            "mov ecx, 4096",
            "rep stosb",
            "3:",
            inout("rdi") page => _, out("rax") _, out("rcx") _, out("xmm0") _, out("xmm1") _, options(nostack),
        );
    }
}

/// # Safety
/// The pages must hold no Rust value, and have been provided.
pub unsafe fn protect(range: Range, old: Protection, new: Protection) -> Result<()> {
    let (gains, loses) = (rights(new) & !rights(old) != 0, rights(old) & !rights(new) != 0);
    if !has_edmm() {
        let request = if loses { PageRequest::Restrict(new) } else { PageRequest::Extend(new) };
        return if gains || loses { shield::pages(range, request) } else { Ok(()) };
    }
    // SAFETY: the caller's promise.
    unsafe {
        if gains {
            confirm(leaf::EMODPE, rights(new), range);
        }
        if loses {
            insist(range, PageRequest::Restrict(new));
            confirm(leaf::EACCEPT, page::REGULAR | page::RESTRICTED | rights(new), range);
        }
    }
    Ok(())
}

/// # Safety
/// The pages must hold no Rust value. With EDMM, they must have been provided.
pub unsafe fn withdraw(range: Range) {
    if !has_edmm() {
        return insist(range, PageRequest::Restrict(Protection::empty()));
    }
    insist(range, PageRequest::Trim);
    // SAFETY: the caller's promise.
    unsafe { confirm(leaf::EACCEPT, page::TRIMMED | page::MODIFIED, range) };
    insist(range, PageRequest::Remove);
}
