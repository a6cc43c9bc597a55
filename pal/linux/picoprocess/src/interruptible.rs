//! Host calls that an interrupt can't slip past.
//!
//! They all go through one stub, which looks at the attention word and then enters the kernel. A signal that comes
//! earlier is seen by the look, and one that comes later ends the call with EINTR. For one that comes in between,
//! the handler moves the thread to the stub's other exit.

use crate::thread;
use core::arch::{asm, global_asm};
use linux_common::sys::{self, Errno, PREEMPTED};
use linux_raw_sys::errno::EINTR;
use pal_abi::{Context, ThreadBlock};

global_asm!(
    ".pushsection .text.pal_interruptible, \"ax\", @progbits",
    ".globl pal_look, pal_entered, pal_turned_back",
    ".hidden pal_look, pal_entered, pal_turned_back",
    ".p2align 4",
    "pal_look: cmp dword ptr gs:[{attention}], 0",
    "jne pal_turned_back",
    "syscall",
    "pal_entered: ret",
    "pal_turned_back: mov rax, -{preempted}",
    "ret",
    ".popsection",
    attention = const core::mem::offset_of!(ThreadBlock, attention),
    preempted = const PREEMPTED,
);

unsafe extern "C" {
    fn pal_look();
    fn pal_entered();
    fn pal_turned_back();
}

/// For the handler of an interrupt: keeps the thread from entering a call that it has already decided to make.
pub fn turn_back(context: &mut Context) {
    if (pal_look as *const () as u64..pal_entered as *const () as u64).contains(&context.rip) {
        context.rip = pal_turned_back as *const () as u64;
    }
}

/// Makes a host call once. If `interruptible`, gives `PREEMPTED` instead while the thread wants attention.
///
/// # Safety
/// As for [`sys::call_once`].
#[inline(always)]
pub unsafe fn call_once(interruptible: bool, number: u32, arguments: [usize; 6]) -> sys::Result<usize> {
    if !interruptible {
        // SAFETY: the caller's promise.
        return unsafe { sys::call_once(number, arguments) };
    }
    let value;
    // SAFETY: the stub changes what a `syscall` does, and the flags.
    unsafe {
        asm!(
            "call {}", sym pal_look,
            inlateout("rax") number as usize => value,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            lateout("rcx") _, lateout("r11") _,
        );
    }
    sys::decode(value)
}

/// The same, and again after a signal that the caller has no interest in.
///
/// # Safety
/// As for [`sys::call_once`].
#[inline(always)]
pub unsafe fn call(interruptible: bool, number: u32, arguments: [usize; 6]) -> sys::Result<usize> {
    loop {
        // SAFETY: the caller's promise.
        match unsafe { call_once(interruptible, number, arguments) } {
            Err(Errno(EINTR)) if !(interruptible && thread::wants_attention()) => {}
            result => return result,
        }
    }
}
