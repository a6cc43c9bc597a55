//! Terminals, and the lengths of queues. The ABI's structures have the layouts of the kernel's.

use crate::interruptible;
use linux_common::sys::Fd;
use linux_common::{arguments, syscall};
use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::*;
use pal_abi::{Apply, Error, Queue, Result, TerminalSettings, WindowSize};

/// # Safety
/// `request` must write one `T` and nothing else.
unsafe fn get<T: Default>(fd: Fd, request: u32) -> Result<T> {
    let mut value = T::default();
    // SAFETY: the caller's promise.
    unsafe { syscall!(__NR_ioctl, fd, request, &raw mut value) }?;
    Ok(value)
}

pub fn unread(stream: Fd) -> Result<u64> {
    // SAFETY: the request writes an `int`.
    unsafe { get::<u32>(stream, FIONREAD) }.map(u64::from)
}

pub fn at_urgent_byte(socket: Fd) -> Result<u64> {
    // SAFETY: the request writes an `int`.
    unsafe { get::<u32>(socket, linux_raw_sys::ioctl::SIOCATMARK) }.map(u64::from)
}

pub fn unsent(stream: Fd) -> Result<u64> {
    // SAFETY: the request writes an `int`.
    unsafe { get::<u32>(stream, TIOCOUTQ) }.map(u64::from)
}

pub fn settings(terminal: Fd) -> Result<TerminalSettings> {
    // SAFETY: the request writes a `struct termios`.
    unsafe { get(terminal, TCGETS) }.map(TerminalSettings::masked)
}

pub fn window_size(terminal: Fd) -> Result<WindowSize> {
    // SAFETY: the request writes a `struct winsize`.
    unsafe { get(terminal, TIOCGWINSZ) }
}

/// Makes a request that writes no memory, and that may wait for output to be sent.
fn change(terminal: Fd, request: u32, argument: usize, drains: bool) -> Result<()> {
    let attempt = |interruptible| {
        // SAFETY: every request in this module's calls only reads.
        unsafe { interruptible::call(interruptible, __NR_ioctl, arguments![terminal, request, argument]) }
    };
    match attempt(drains).map_err(Error::from) {
        Err(Error::Preempted) if unsent(terminal)? > 0 => Err(Error::Interrupted),
        Err(Error::Preempted) => Ok(attempt(false).map(drop)?),
        result => result.map(drop),
    }
}

pub fn set_settings(terminal: Fd, settings: &TerminalSettings, when: Apply) -> Result<()> {
    let request = match when {
        Apply::Now => TCSETS,
        Apply::AfterOutput => TCSETSW,
        Apply::AfterOutputDiscardInput => TCSETSF,
    };
    let settings = settings.masked();
    change(terminal, request, &raw const settings as usize, when != Apply::Now)
}

pub fn set_window_size(terminal: Fd, size: &WindowSize) -> Result<()> {
    change(terminal, TIOCSWINSZ, core::ptr::from_ref(size) as usize, false)
}

pub fn discard(terminal: Fd, queue: Queue) -> Result<()> {
    change(terminal, TCFLSH, if queue == Queue::Input { TCIFLUSH } else { TCOFLUSH } as usize, false)
}

pub fn drain(terminal: Fd) -> Result<()> {
    // Any argument but 0 drains without sending a break.
    change(terminal, TCSBRK, 1, true)
}

pub fn pause(terminal: Fd, queue: Queue, hold: bool) -> Result<()> {
    let action = match (queue, hold) {
        (Queue::Output, true) => TCOOFF,
        (Queue::Output, false) => TCOON,
        (Queue::Input, true) => TCIOFF,
        (Queue::Input, false) => TCION,
    };
    change(terminal, TCXONC, action as usize, false)
}
