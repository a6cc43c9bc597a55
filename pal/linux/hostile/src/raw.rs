//! Host calls and monitor requests, made without the PAL's consent.

use alloc::ffi::CString;
use core::arch::asm;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use linux_common::protocol::Request;
use linux_common::sys::{self, Errno, Fd};
use linux_raw_sys::errno::EFAULT;
use linux_raw_sys::general::__NR_sendmsg;
use linux_raw_sys::net::{SCM_RIGHTS, SOL_SOCKET};
use pal_abi::{Handle, PAGE_SIZE, PipeKind};
use pal_conformance::harness::hosts_table;
use pal_conformance::support::*;

/// Makes a host call from the PAL's own `syscall` instruction: `host!(__NR_close, fd)`.
macro_rules! host {
    ($number:expr $(, $argument:expr)*) => { $crate::raw::call($number, linux_common::arguments![$($argument),*]) };
}
pub(crate) use host;

/// What `find` gives, which is never 0, looked for only once.
fn remembered(memory: &AtomicUsize, find: fn() -> usize) -> usize {
    if memory.load(Relaxed) == 0 {
        memory.store(find(), Relaxed);
    }
    memory.load(Relaxed)
}

/// A `syscall` and a `ret` in the PAL's code.
fn gadget() -> usize {
    // SAFETY: the table starts with the address of a function in the PAL's image, which is readable from its ELF
    // header to past those bytes.
    unsafe {
        let function = *hosts_table().cast::<usize>() & !(PAGE_SIZE - 1);
        let header =
            (0..).map(|page| function - page * PAGE_SIZE).find(|&page| *(page as *const [u8; 4]) == *b"\x7fELF");
        (header.unwrap_or(function)..).find(|&at| *(at as *const [u8; 3]) == [0x0f, 0x05, 0xc3]).unwrap_or(0)
    }
}

pub fn call(number: u32, arguments: [usize; 6]) -> sys::Result<usize> {
    static GADGET: AtomicUsize = AtomicUsize::new(0);
    let value;
    // SAFETY: the checks pass only their own buffers, and ask for nothing else that would touch memory.
    unsafe {
        asm!(
            "call {}", in(reg) remembered(&GADGET, gadget),
            inlateout("rax") number as usize => value,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            lateout("rcx") _, lateout("r11") _,
        );
    }
    sys::decode(value)
}

/// The descriptor in a handle of the Linux PAL's.
pub fn fd(handle: &Handle) -> Fd {
    handle.value() as Fd
}

pub fn terminated(path: &str) -> CString {
    CString::new(path).expect("it has no NUL")
}

/// What the test passed.
pub fn argument(index: usize) -> &'static str {
    core::str::from_utf8(&config().arguments[index]).expect("it is text")
}

/// The one descriptor on which `sendmsg` gets as far as the kernel.
pub fn monitor() -> Fd {
    static MONITOR: AtomicUsize = AtomicUsize::new(0);
    remembered(&MONITOR, || {
        (0..1024).find(|&fd| host!(__NR_sendmsg, fd) == Err(Errno(EFAULT))).expect("there is a monitor")
    }) as Fd
}

/// Sends the monitor any bytes, with up to four descriptors.
pub fn send(bytes: &[u8], fds: &[Fd]) {
    let len = 16 + size_of_val(fds);
    let mut control = [len as i32, 0, SOL_SOCKET as i32, SCM_RIGHTS as i32, 0, 0, 0, 0];
    control[4..][..fds.len()].copy_from_slice(fds);
    let buffer = [bytes.as_ptr() as usize, bytes.len()];
    let header = [0, 0, &raw const buffer as usize, 1, &raw const control as usize, len, 0];
    assert_eq!(host!(__NR_sendmsg, monitor(), &raw const header), Ok(bytes.len()));
}

/// Gives the monitor's result.
pub fn request(request: Request<'_>, fds: &[Fd]) -> sys::Result<usize> {
    let (ours, theirs) = pipe(PipeKind::Messages);
    send(&postcard::to_allocvec(&request).expect("it can be encoded"), &[&[fd(&theirs)], fds].concat());
    sys::decode(usize::from_ne_bytes(*read(&ours).or_fail().first_chunk().expect("the reply has a result")))
}
