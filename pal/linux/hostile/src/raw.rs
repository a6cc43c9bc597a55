//! Host calls and monitor requests, made without the PAL's consent.

use alloc::ffi::CString;
use alloc::vec::Vec;
use core::arch::{asm, naked_asm};
use core::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};
use linux_common::message;
use linux_common::protocol::Request;
use linux_common::sys::{self, Errno, Fd};
use linux_raw_sys::errno::EFAULT;
use linux_raw_sys::general::{__NR_close, __NR_exit, __NR_sendmsg, __NR_socketpair, O_CLOEXEC};
use linux_raw_sys::net::{AF_UNIX, SCM_RIGHTS, SOCK_SEQPACKET, SOL_SOCKET};
use pal_abi::{Handle, PAGE_SIZE};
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

static GADGET: AtomicUsize = AtomicUsize::new(0);

/// For a plain process, which has no PAL.
pub fn use_own_instruction() {
    #[unsafe(naked)]
    extern "C" fn own() {
        naked_asm!("syscall", "ret")
    }
    GADGET.store(own as *const () as usize, Relaxed);
}

pub fn call(number: u32, arguments: [usize; 6]) -> sys::Result<usize> {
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

/// Sends any bytes, with up to four descriptors. They may be atomic, and change meanwhile.
pub fn send_on<T>(socket: Fd, bytes: &[T], fds: &[Fd]) -> sys::Result<usize> {
    let len = 16 + size_of_val(fds);
    let mut control = [len as i32, 0, SOL_SOCKET as i32, SCM_RIGHTS as i32, 0, 0, 0, 0];
    control[4..][..fds.len()].copy_from_slice(fds);
    let buffer = [bytes.as_ptr() as usize, size_of_val(bytes)];
    let header = [0, 0, &raw const buffer as usize, 1, &raw const control as usize, len, 0];
    host!(__NR_sendmsg, socket, &raw const header)
}

pub fn socket_pair() -> sys::Result<[Owned; 2]> {
    let mut ends: [Fd; 2] = [0; 2];
    host!(__NR_socketpair, AF_UNIX, SOCK_SEQPACKET | O_CLOEXEC, 0, &raw mut ends).map(|_| ends.map(Owned))
}

pub fn encode(request: Request<'_>) -> Vec<u8> {
    postcard::to_allocvec(&request).expect("it can be encoded")
}

/// Sends the monitor a request, and gives the socket to which its reply comes.
pub fn post<T>(bytes: &[T], fds: &[Fd]) -> sys::Result<Owned> {
    let [ours, theirs] = socket_pair()?;
    let mut all = [theirs.0; 4];
    all[1..][..fds.len()].copy_from_slice(fds);
    send_on(monitor(), bytes, &all[..=fds.len()]).map(|_| ours)
}

/// Gives the monitor's result, and the last of its descriptors.
pub fn exchange<T>(bytes: &[T], fds: &[Fd]) -> sys::Result<(usize, Option<Owned>)> {
    let (reply, mut value, mut last) = (post(bytes, fds)?, [0; 8], None);
    // SAFETY: `call` makes the call that it is given.
    unsafe {
        message::receive_by(call, reply.0, &[(&mut value[..]).into()], 0, |fd| last = Some(Owned(fd.release())))
    }?;
    Ok((sys::decode(usize::from_ne_bytes(value))?, last))
}

pub fn request(request: Request<'_>, fds: &[Fd]) -> sys::Result<usize> {
    exchange(&encode(request), fds).map(|(value, _)| value)
}

/// A copy of `bytes` that threads can change.
pub fn shared(bytes: &[u8]) -> &'static [AtomicU8] {
    bytes.iter().copied().map(AtomicU8::new).collect::<Vec<_>>().leak()
}

/// Gives the stack pointer with which a new thread, returning from [`call`]'s `syscall`, runs `body` and ends.
pub fn prepare_stack<F: Fn()>(top: usize, body: &'static F) -> usize {
    #[unsafe(naked)]
    extern "C" fn begin() {
        naked_asm!("pop rax", "pop rdi", "call rax")
    }
    extern "C" fn run<F: Fn()>(body: &F) {
        body();
        let _ = host!(__NR_exit);
    }
    let words = [begin as *const () as usize, run::<F> as *const () as usize, core::ptr::from_ref(body) as usize];
    let stack = top - size_of_val(&words);
    // SAFETY: the callers have just mapped the memory below `top`.
    unsafe { *(stack as *mut [usize; 3]) = words };
    stack
}

/// Puts a function's `code` in a new page with all rights, and calls it.
pub fn run_code(page: usize, code: &[u8]) -> i32 {
    // SAFETY: the callers have just mapped the page, and the code changes only registers that a call may.
    unsafe {
        core::ptr::copy_nonoverlapping(code.as_ptr(), page as *mut u8, code.len());
        core::mem::transmute::<usize, extern "C" fn() -> i32>(page)()
    }
}

/// A descriptor that is closed as all else is done here.
pub struct Owned(pub Fd);

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = host!(__NR_close, self.0);
    }
}
