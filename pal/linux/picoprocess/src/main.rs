//! The Linux PAL inside a picoprocess: a static PIE without a C library, which loads the libOS and serves its 39 calls.
//!
//! The guest can overwrite all of it, so nothing here is a guard: see docs/security.md.
//! Without `--cfg freestanding` this is only checked, and the program does nothing.

#![no_std]
#![no_main]

mod attributes;
mod boot;
mod clock;
mod elf;
mod enclave;
mod events;
mod exception;
mod files;
mod handle;
mod host;
mod interruptible;
mod layout;
mod locks;
mod memory;
mod monitor;
mod network;
mod open;
mod process;
mod sandbox;
mod scratch;
mod terminal;
mod thread;
mod transfer;
mod wait;

#[cfg(not(freestanding))]
extern crate std;

#[cfg(not(freestanding))]
#[unsafe(no_mangle)]
extern "C" fn main() -> i32 {
    core::hint::black_box(boot::start as unsafe extern "C" fn(_) -> _);
    1
}

#[cfg(freestanding)]
mod image {
    use core::alloc::{GlobalAlloc, Layout};

    freestanding::runtime!();

    // Nothing relocates a static PIE, so this does before any Rust runs.
    core::arch::global_asm!(
        ".globl _start",
        "_start:",
        "lea r8, [rip + __ehdr_start]",
        "lea rdx, [rip + _DYNAMIC]",
        "xor ecx, ecx",
        "2: cmp qword ptr [rdx], {DT_RELA}",
        "cmove rsi, [rdx + 8]",
        "cmp qword ptr [rdx], {DT_RELASZ}",
        "cmove rcx, [rdx + 8]",
        "add rdx, 16",
        "cmp qword ptr [rdx], 0",
        "jne 2b",
        "add rsi, r8",
        "3: sub rcx, 24",
        "jb 4f",
        "mov rdx, [rsi + rcx]",
        "mov rax, [rsi + rcx + 16]",
        "add rax, r8",
        "mov [r8 + rdx], rax",
        "jmp 3b",
        "4: mov rdi, rsp",
        "call {start}",
        DT_RELA = const linux_raw_sys::elf::DT_RELA,
        DT_RELASZ = const linux_raw_sys::elf::DT_RELASZ,
        start = sym crate::boot::start,
    );

    #[panic_handler]
    fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
        crate::exception::crash()
    }

    /// The ABI's crate links `alloc` for the launcher's messages, which the PAL only carries.
    struct NoHeap;

    // SAFETY: an allocator may always fail.
    unsafe impl GlobalAlloc for NoHeap {
        unsafe fn alloc(&self, _: Layout) -> *mut u8 {
            core::ptr::null_mut()
        }
        unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
    }

    #[global_allocator]
    static ALLOCATOR: NoHeap = NoHeap;
}
