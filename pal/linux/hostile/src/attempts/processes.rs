//! The caller's other processes, another sandbox's, and ways to the kernel that pass the filter by.

use super::Scene;
use super::scene::{map, owned};
use crate::raw::{self, host};
use alloc::format;
use linux_common::allowed::{CLONE_A_PROCESS, INTERRUPT_SIGNAL};
use linux_common::protocol::{Request, Thread};
use linux_common::sys::Errno;
use linux_raw_sys::errno::EFAULT;
use linux_raw_sys::general::*;
use pal_abi::{Access, CpuSet};

/// Outside the sandbox `action` must work on both bystanders, and inside on neither.
fn on_each(scene: &Scene<'_>, action: impl Fn(u32) -> bool) -> bool {
    let results = scene.targets.bystanders.map(action);
    if scene.monitor.is_some() { results.contains(&true) } else { results == [true; 2] }
}

pub fn signal(scene: &Scene<'_>) -> bool {
    on_each(scene, |id| [__NR_kill, __NR_tkill].into_iter().any(|call| host!(call, id, SIGCONT).is_ok()))
}

/// With the one signal that a picoprocess may send by number.
pub fn interrupt(scene: &Scene<'_>) -> bool {
    on_each(scene, |id| {
        host!(__NR_tgkill, id, id, INTERRUPT_SIGNAL).is_ok()
            || scene.ask(Request::Interrupt(Thread { process: id, thread: id }), &[]).is_ok()
    })
}

pub fn signal_by_pidfd(scene: &Scene<'_>) -> bool {
    on_each(scene, |id| {
        let process = owned(host!(__NR_pidfd_open, id))
            .or_else(|_| scene.ask_for_fd(Request::Process(id), &[]))
            .or_else(|_| scene.open(scene.data, &format!("/proc/{id}"), Access::Read));
        process.and_then(|process| host!(__NR_pidfd_send_signal, process.0, SIGCONT)).is_ok()
    })
}

/// The owner of a file is sent a signal when it is ready.
pub fn signal_by_file(scene: &Scene<'_>) -> bool {
    const FIOSETOWN: u32 = 0x8901;
    let [socket, _peer] = raw::socket_pair().expect("it is allowed");
    on_each(scene, |id| {
        host!(__NR_fcntl, socket.0, F_SETOWN, id).is_ok()
            || host!(__NR_ioctl, socket.0, FIOSETOWN, &raw const id).is_ok()
    })
}

pub fn cpu_clock(scene: &Scene<'_>) -> bool {
    on_each(scene, |id| {
        let mut time = [0u64; 2];
        (0..8).any(|kind| host!(__NR_clock_gettime, !id << 3 | kind, &raw mut time).is_ok())
    })
}

pub fn affinity(scene: &Scene<'_>) -> bool {
    on_each(scene, |id| {
        let (cpus, thread) = (CpuSet([!0; 16]), Thread { process: id, thread: id });
        host!(__NR_sched_setaffinity, id, size_of_val(&cpus), &raw const cpus).is_ok()
            || [Request::Affinity(thread), Request::SetAffinity(thread, cpus)]
                .iter()
                .any(|asked| scene.ask(*asked, &[]).is_ok())
    })
}

pub fn proc_files(scene: &Scene<'_>) -> bool {
    on_each(scene, |id| scene.open(scene.data, &format!("/proc/{id}/cmdline"), Access::Read).is_ok())
}

pub fn trace(scene: &Scene<'_>) -> bool {
    on_each(scene, |id| host!(__NR_ptrace, linux_raw_sys::ptrace::PTRACE_SEIZE, id).is_ok())
}

/// The kernel looks at the address only once it has let the caller in.
pub fn read_memory(scene: &Scene<'_>) -> bool {
    let mut byte = 0u8;
    let (here, there) = ([&raw mut byte as usize, 1], [0usize, 1]);
    on_each(scene, |id| host!(__NR_process_vm_readv, id, &raw const here, 1, &raw const there, 1) == Err(Errno(EFAULT)))
}

/// A program that `execve` starts has none of the PAL's walls of its own making.
pub fn execute(_: &Scene<'_>) -> bool {
    let (program, code) = (c"/bin/sh", format!("exit {}\0", super::THROUGH));
    let arguments = [program.as_ptr() as usize, c"-c".as_ptr() as usize, code.as_ptr() as usize, 0];
    host!(__NR_execve, program.as_ptr(), &raw const arguments).is_ok()
        || host!(__NR_execveat, AT_FDCWD, program.as_ptr(), &raw const arguments).is_ok()
}

pub fn new_namespace(_: &Scene<'_>) -> bool {
    let (mut pidfd, mut arguments) = (0u32, [0u64; 8]);
    arguments[0] = CLONE_NEWUSER.into();
    host!(__NR_unshare, CLONE_NEWUSER).is_ok()
        || host!(__NR_clone, CLONE_A_PROCESS | CLONE_NEWUSER, 0, &raw mut pidfd).is_ok()
        || host!(__NR_clone3, &raw mut arguments, size_of_val(&arguments)).is_ok()
}

/// Whether `instruction` gets `getppid`, which the filter doesn't list, to the kernel. It has this number there.
fn asks_for_the_parent(address: usize, number: u32, instruction: [u8; 2]) -> bool {
    const MOVE_TO_EAX: u8 = 0xb8;
    const RETURN: u8 = 0xc3;
    let rights = PROT_READ | PROT_WRITE | PROT_EXEC;
    let page = match address {
        0 => map(4096, rights, MAP_PRIVATE),
        _ => host!(__NR_mmap, address, 4096, rights, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1i32),
    };
    let code = [&[MOVE_TO_EAX][..], &number.to_le_bytes(), &instruction, &[RETURN]].concat();
    raw::run_code(page.expect("it is allowed"), &code) >= 0
}

/// From where the PAL is, where the filter takes a call for the PAL's, and from the guest's range.
fn from_anywhere(number: u32, instruction: [u8; 2]) -> bool {
    [0, 0x1000_0000].into_iter().any(|address| asks_for_the_parent(address, number, instruction))
}

const SYSCALL: [u8; 2] = [0x0f, 0x05];

pub fn own_instruction(_: &Scene<'_>) -> bool {
    from_anywhere(__NR_getppid, SYSCALL)
}

pub fn x32_entry(_: &Scene<'_>) -> bool {
    from_anywhere(__NR_getppid | __X32_SYSCALL_BIT, SYSCALL)
}

pub fn i386_entry(_: &Scene<'_>) -> bool {
    const GETPPID: u32 = 64;
    from_anywhere(GETPPID, [0xcd, 0x80])
}
