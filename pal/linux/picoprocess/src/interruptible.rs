//! Host calls that an interrupt can't slip past.
//!
//! Each looks at the attention word and then enters the kernel. A signal that comes earlier is seen by the look, and
//! one that comes later ends the call with EINTR. For one that comes in between, the handler moves the thread back to
//! the look, which it finds in a table. A shared stub would need none, but the kernel leaves the return predictor cold.

use crate::thread;
use core::arch::asm;
use linux_common::sys::{self, Errno, PREEMPTED};
use linux_raw_sys::errno::EINTR;
use pal_abi::{Context, ThreadBlock};

/// A row of the table, which the linker gathers.
#[repr(C)]
struct Look {
    /// From this row to the look.
    distance: i32,
    /// From there to the end of the `syscall`.
    len: u32,
}

fn looks() -> &'static [Look] {
    let (start, end): (*const Look, *const Look);
    // SAFETY: the linker defines these round the section, which holds only rows, and is read-only.
    unsafe {
        asm!(
            "lea {}, [rip + __start_pal_looks]", "lea {}, [rip + __stop_pal_looks]",
            out(reg) start, out(reg) end, options(pure, nomem, nostack, preserves_flags),
        );
        core::slice::from_raw_parts(start, end.offset_from_unsigned(start))
    }
}

/// For the handler of an interrupt: keeps the thread from entering a call that it has already decided to make.
pub fn turn_back(context: &mut Context) {
    for row in looks() {
        let look = (core::ptr::from_ref(row) as u64).wrapping_add_signed(row.distance.into());
        if (look..look + u64::from(row.len)).contains(&context.rip) {
            context.rip = look;
        }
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
    // SAFETY: this changes what a `syscall` does, and the flags. Until that instruction it can start again.
    unsafe {
        asm!(
            "2: cmp dword ptr gs:[{attention}], 0",
            "jne 4f",
            "syscall",
            "3: jmp 5f",
            "4: mov rax, -{preempted}",
            "5:",
            ".pushsection pal_looks, \"aR\", @progbits",
            ".p2align 2",
            ".long 2b - ., 3b - 2b",
            ".popsection",
            attention = const core::mem::offset_of!(ThreadBlock, attention),
            preempted = const PREEMPTED,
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
