//! Graphene's library OS.

#![no_std]

#[cfg(freestanding)]
core::arch::global_asm!(".globl graphene_start", "graphene_start: ud2");

#[cfg(freestanding)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
