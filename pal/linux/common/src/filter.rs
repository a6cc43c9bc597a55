//! Compiles lists of host calls to seccomp programs. It allocates nothing, so that the PAL can run it.
//!
//! A call that isn't listed gives ENOSYS, and a listed one with other arguments gives EPERM.

use crate::allowed::{HOST_CALLS, IN_SIMULATOR};
use crate::sys::{self, Fd};
use crate::syscall;
use linux_raw_sys::errno::{EINTR, ENOSYS, EPERM};
use linux_raw_sys::general::__NR_restart_syscall;
use linux_raw_sys::ptrace::*;

/// A condition on a call. The first field is the argument's index. Only [`Check::Null`] looks at its high half:
/// in the other arguments the kernel ignores or refuses it.
pub enum Check {
    /// It is one of these.
    OneOf(u32, &'static [u32]),
    /// Its bits under this mask are one of these.
    MaskedOneOf(u32, u32, &'static [u32]),
    /// It has no bits but these.
    Within(u32, u32),
    /// It is a null pointer.
    Null(u32),
    /// If it has this value, another check applies.
    When(u32, u32, &'static Check),
    /// It passes all of these.
    All(&'static [Check]),
    /// It is the monitor's socket.
    Monitor(u32),
    /// It is any other descriptor.
    NotMonitor(u32),
    /// It is a path, which only namespaces make safe. Without them it must be null.
    PathOrNull(u32),
    /// The call can't be made without namespaces.
    NeedsNamespaces,
    /// It is one of the first values or, in a picoprocess that has the SGX device, of the second.
    OneOfOrSgx(u32, &'static [u32], &'static [u32]),
    /// Another check applies where the sandbox has this [restriction](crate::boot::restriction).
    Under(u64, &'static Check),
    /// The call can't be made.
    Never,
}

/// What differs between picoprocesses' filters.
pub struct Picoprocess {
    /// The monitor's socket.
    pub monitor: Fd,
    /// Whether the mount namespace shows only what the policy grants.
    pub namespaces: bool,
    /// Whether it has the SGX device.
    pub sgx: bool,
    /// Whether it simulates an enclave.
    pub simulator: bool,
    /// As in [`Boot`](crate::boot::Boot).
    pub restrictions: u64,
    /// A multiple of 4 GiB. A call from below it is a guest's, and traps. This sorts calls, and guards nothing.
    pub pal_floor: usize,
}

// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ADDRESS_HIGH: u32 = 12;
const ARGUMENTS: u32 = 16;

const MAX_INSTRUCTIONS: usize = 448;
const REFUSE: u32 = SECCOMP_RET_ERRNO | EPERM;
const UNKNOWN: u32 = SECCOMP_RET_ERRNO | ENOSYS;

/// A seccomp program.
pub struct Filter {
    code: [sock_filter; MAX_INSTRUCTIONS],
    len: usize,
}

impl Filter {
    /// The filter of a picoprocess.
    pub fn picoprocess(picoprocess: &Picoprocess) -> Self {
        let mut filter = Self::native_only(SECCOMP_RET_TRAP);
        filter.load(ADDRESS_HIGH);
        filter.jump(BPF_JGE, (picoprocess.pal_floor >> 32) as u32, 1, 0);
        filter.finish(SECCOMP_RET_TRAP);
        filter.load(NUMBER);
        let (spared, substitute) = IN_SIMULATOR;
        for row in HOST_CALLS {
            let row = if picoprocess.simulator && row.number == spared { substitute } else { row };
            filter.when(row.number, |filter| {
                row.checks.iter().for_each(|check| filter.check(check, picoprocess));
                filter.finish(SECCOMP_RET_ALLOW);
            });
        }
        // The kernel makes this call itself, to resume a wait after a freeze. The PAL starts the wait again.
        filter.when(__NR_restart_syscall, |filter| filter.finish(SECCOMP_RET_ERRNO | EINTR));
        filter.finish(UNKNOWN);
        filter
    }

    /// A filter that admits these calls, of which there are under 256, with any arguments.
    pub fn of_numbers(numbers: &[u32]) -> Self {
        let mut filter = Self::native_only(UNKNOWN);
        filter.load(NUMBER);
        filter.jump_if_any(numbers);
        filter.finish(UNKNOWN);
        filter.finish(SECCOMP_RET_ALLOW);
        filter
    }

    /// A filter that admits every call, but leaves this one to its listener.
    pub fn asking_about(number: u32) -> Self {
        let mut filter = Self::native_only(SECCOMP_RET_ALLOW);
        filter.load(NUMBER);
        filter.when(number, |filter| filter.finish(SECCOMP_RET_USER_NOTIF));
        filter.finish(SECCOMP_RET_ALLOW);
        filter
    }

    /// Puts the calling thread, and all that it starts, under the filter for good.
    pub fn install(&mut self) -> sys::Result<()> {
        self.install_with(0).map(drop)
    }

    /// The same with more of `seccomp`'s flags, and its result.
    pub fn install_with(&mut self, flags: u32) -> sys::Result<usize> {
        let program = sock_fprog { len: self.len as u16, filter: self.code.as_mut_ptr() };
        // SAFETY: the kernel only reads. The flag is the default since Linux 5.16.
        unsafe {
            syscall!(__NR_seccomp, SECCOMP_SET_MODE_FILTER, flags | SECCOMP_FILTER_FLAG_SPEC_ALLOW, &raw const program)
        }
    }

    /// Closes the i386 entry points. An x32 call has bit 30 set in its number, and so matches no row.
    fn native_only(otherwise: u32) -> Self {
        let mut filter = Self { code: [sock_filter { code: 0, jt: 0, jf: 0, k: 0 }; MAX_INSTRUCTIONS], len: 0 };
        filter.load(ARCHITECTURE);
        filter.jump(BPF_JEQ, AUDIT_ARCH_X86_64, 1, 0);
        filter.finish(otherwise);
        filter
    }

    /// Code that refuses the call, or falls through.
    fn check(&mut self, check: &Check, picoprocess: &Picoprocess) {
        let low = |index| ARGUMENTS + 8 * index;
        match *check {
            Check::OneOf(index, values) => {
                self.load(low(index));
                self.jump_if_any(values);
            }
            Check::OneOfOrSgx(index, values, more) => {
                self.load(low(index));
                for (at, &value) in more.iter().enumerate().filter(|_| picoprocess.sgx) {
                    self.jump(BPF_JEQ, value, distance(more.len() - at + values.len()), 0);
                }
                self.jump_if_any(values);
            }
            Check::MaskedOneOf(index, mask, values) => {
                self.load(low(index));
                self.emit(BPF_ALU | BPF_AND | BPF_K, mask, 0, 0);
                self.jump_if_any(values);
            }
            Check::Within(index, bits) => {
                self.load(low(index));
                self.jump(BPF_JSET, !bits, 0, 1);
            }
            Check::PathOrNull(_) | Check::NeedsNamespaces if picoprocess.namespaces => return,
            Check::NeedsNamespaces | Check::Never => {}
            Check::Under(restriction, _) if picoprocess.restrictions & restriction == 0 => return,
            Check::Under(_, then) => return self.check(then, picoprocess),
            Check::Null(index) | Check::PathOrNull(index) => {
                self.load(low(index));
                self.jump(BPF_JEQ, 0, 0, 2);
                self.load(low(index) + 4);
                self.jump(BPF_JEQ, 0, 1, 0);
            }
            Check::When(index, value, then) => {
                self.load(low(index));
                return self.when(value, |filter| filter.check(then, picoprocess));
            }
            Check::All(checks) => return checks.iter().for_each(|check| self.check(check, picoprocess)),
            Check::Monitor(index) => {
                self.load(low(index));
                self.jump(BPF_JEQ, picoprocess.monitor as u32, 1, 0);
            }
            Check::NotMonitor(index) => {
                self.load(low(index));
                self.jump(BPF_JEQ, picoprocess.monitor as u32, 0, 1);
            }
        }
        self.finish(REFUSE);
    }

    /// Skips `body` unless the accumulator holds `value`.
    fn when(&mut self, value: u32, body: impl FnOnce(&mut Self)) {
        let test = self.len;
        self.jump(BPF_JEQ, value, 0, 0);
        body(self);
        self.code[test].jf = distance(self.len - test - 1);
    }

    /// Skips the next instruction if the accumulator holds one of `values`.
    fn jump_if_any(&mut self, values: &[u32]) {
        for (index, &value) in values.iter().enumerate() {
            self.jump(BPF_JEQ, value, distance(values.len() - index), 0);
        }
    }

    fn load(&mut self, offset: u32) {
        self.emit(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    }

    fn jump(&mut self, test: u32, operand: u32, if_true: u8, if_false: u8) {
        self.emit(BPF_JMP | test | BPF_K, operand, if_true, if_false);
    }

    fn finish(&mut self, action: u32) {
        self.emit(BPF_RET | BPF_K, action, 0, 0);
    }

    fn emit(&mut self, code: u32, k: u32, jt: u8, jf: u8) {
        self.code[self.len] = sock_filter { code: code as u16, jt, jf, k };
        self.len += 1;
    }
}

fn distance(instructions: usize) -> u8 {
    u8::try_from(instructions).expect("a jump in the filter is too long")
}
