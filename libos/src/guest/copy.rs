//! The only instructions that touch guest memory. A fault in one of them becomes `EFAULT`.
#![allow(unsafe_code)]

use crate::cpu::Xmm;
use crate::errno::{Errno, Result};
use crate::host;
use pal_abi::{Context, Sink, Source};

// Each routine is a leaf that leaves the stack alone, so `recover` can send any of them to `access_failed`.
core::arch::global_asm!(
    ".hidden access_start, access_copy, access_load, access_exchange, access_xsave, access_xrstor, access_failed",
    ".globl access_start, access_copy, access_load, access_exchange, access_xsave, access_xrstor, access_failed",
    "access_start:",
    "access_copy:",
    "  xor eax, eax",
    "  cmp rdx, 16",
    "  jb 3f",
    "  cmp rdx, 512",
    "  ja 6f",
    "  sub rdx, 16",
    "  xor ecx, ecx",
    "2:",
    "  movups xmm0, [rsi + rcx]",
    "  movups [rdi + rcx], xmm0",
    "  add rcx, 16",
    "  cmp rcx, rdx",
    "  jb 2b",
    "  movups xmm0, [rsi + rdx]",
    "  movups [rdi + rdx], xmm0",
    "  ret",
    "3:",
    "  cmp edx, 8",
    "  jb 4f",
    "  mov rcx, [rsi]",
    "  mov r8, [rsi + rdx - 8]",
    "  mov [rdi], rcx",
    "  mov [rdi + rdx - 8], r8",
    "  ret",
    "4:",
    "  cmp edx, 4",
    "  jb 6f",
    "  mov ecx, [rsi]",
    "  mov r8d, [rsi + rdx - 4]",
    "  mov [rdi], ecx",
    "  mov [rdi + rdx - 4], r8d",
    "  ret",
    "6:",
    "  mov rcx, rdx",
    "  rep movsb",
    "  ret",
    "access_load:",
    "  mov eax, [rdi]",
    "  ret",
    "access_exchange:",
    "  mov eax, esi",
    "  lock cmpxchg [rdi], edx",
    "  mov eax, eax",
    "  ret",
    "access_xsave:",
    "  xorps xmm0, xmm0",
    "  .irp n, 0, 1, 2, 3",
    "  movups [rdi + 512 + 16 * \\n], xmm0",
    "  .endr",
    "  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
    "  movups xmm\\n, [rsi + 16 * \\n]",
    "  .endr",
    "  mov eax, edx",
    "  shr rdx, 32",
    "  xsave64 [rdi]",
    "  xor eax, eax",
    "  ret",
    "access_xrstor:",
    "  mov eax, edx",
    "  shr rdx, 32",
    "  xrstor64 [rdi]",
    "  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
    "  movups [rsi + 16 * \\n], xmm\\n",
    "  .endr",
    "  xor eax, eax",
    "  ret",
    "access_failed:",
    "  mov rax, -1",
    "  ret",
);

unsafe extern "C" {
    safe fn access_start();
    safe fn access_failed();
    fn access_copy(to: usize, from: usize, len: usize) -> i64;
    fn access_load(word: usize) -> i64;
    fn access_exchange(word: usize, expected: u32, new: u32) -> i64;
    fn access_xsave(area: usize, xmm: &Xmm, features: u64) -> i64;
    fn access_xrstor(area: usize, xmm: &mut Xmm, features: u64) -> i64;
}

/// If a fault was in one of the routines above, makes that routine fail, and gives true.
pub fn recover(context: &mut Context) -> bool {
    let failed = access_failed as *const () as u64;
    let ours = (access_start as *const () as u64..failed).contains(&context.rip);
    if ours {
        context.rip = failed;
    }
    ours
}

#[inline]
fn checked(outcome: i64) -> Result<u32> {
    u32::try_from(outcome).map_err(|_| Errno::EFAULT)
}

/// Everything of the libOS's and the PAL's lies above the guest's range, and nothing is mapped below it.
#[inline]
fn check_range(address: usize, len: usize) -> Result<()> {
    let inside = address.checked_add(len).is_some_and(|end| end <= host::start().guest_range.end);
    if inside || len == 0 { Ok(()) } else { Err(Errno::EFAULT) }
}

/// Guest memory for the host or a file to read.
#[inline]
pub fn source(address: usize, len: usize) -> Result<Source<'static>> {
    check_range(address, len).map(|()| Source::at(address, len))
}

/// Guest memory for the host or a file to fill.
#[inline]
pub fn sink(address: usize, len: usize) -> Result<Sink<'static>> {
    check_range(address, len)?;
    // SAFETY: no Rust value lives in the guest's range.
    Ok(unsafe { Sink::at(address, len) })
}

/// At most `len` bytes of `sink`, from `offset` on.
pub fn sink_part<'a>(sink: &'a Sink<'_>, offset: usize, len: usize) -> Sink<'a> {
    let (address, whole) = sink.parts();
    let offset = offset.min(whole);
    // SAFETY: the part lies within a sink that stays borrowed.
    unsafe { Sink::at(address + offset, len.min(whole - offset)) }
}

/// Copies as much as both hold, and gives that length.
#[inline]
pub fn copy(to: &Sink<'_>, from: Source<'_>) -> Result<usize> {
    let ((to, room), (from, available)) = (to.parts(), from.parts());
    let len = room.min(available);
    // SAFETY: a sink may be written, and a fault on either side is recovered.
    checked(unsafe { access_copy(to, from, len) }).map(|_| len)
}

#[inline]
pub fn read_bytes(address: usize, bytes: &mut [u8]) -> Result<()> {
    let from = source(address, bytes.len())?;
    copy(&bytes.into(), from).map(drop)
}

#[inline]
pub fn write_bytes(address: usize, bytes: &[u8]) -> Result<()> {
    copy(&sink(address, bytes.len())?, bytes.into()).map(drop)
}

/// Stores the thread's vector state, with `xmm` in place of those registers, as a standard XSAVE area.
pub fn save_vectors(area: usize, xmm: &Xmm) -> Result<()> {
    check_range(area, host::start().xsave_size as usize)?;
    // SAFETY: the area is the guest's, and a fault is recovered.
    checked(unsafe { access_xsave(area, xmm, host::start().xsave_features) }).map(drop)
}

/// The reverse. `EFAULT` also if the processor refuses the area.
pub fn load_vectors(area: usize, xmm: &mut Xmm) -> Result<()> {
    check_range(area, host::start().xsave_size as usize)?;
    // SAFETY: the same. The libOS does no floating-point arithmetic, so the guest's settings can't affect it.
    checked(unsafe { access_xrstor(area, xmm, host::start().xsave_features) }).map(drop)
}

/// Reads an aligned word in one step.
pub fn load_word(address: usize) -> Result<u32> {
    check_range(address, 4)?;
    // SAFETY: the word is the guest's, and a fault is recovered.
    checked(unsafe { access_load(address) })
}

/// Replaces an aligned word with `update(old)` in one step, unless that is `None`. Gives the old value.
pub fn update_word(address: usize, mut update: impl FnMut(u32) -> Option<u32>) -> Result<u32> {
    let mut old = load_word(address)?;
    while let Some(new) = update(old) {
        // SAFETY: `load_word` saw that the word is the guest's, and a fault is recovered.
        let found = checked(unsafe { access_exchange(address, old, new) })?;
        if found == old {
            break;
        }
        old = found;
    }
    Ok(old)
}
