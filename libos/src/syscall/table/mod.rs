//! The system call table. Dispatch, `--trace`, `--stats` and docs/syscalls.md all come from it.

use super::{Handler, Show};
use crate::errno::Result;
use crate::task::Task;
use syscalls::x86_64::Sysno;

/// One call that the libOS serves. A call with no row is absent, and gives `ENOSYS`.
pub struct Call {
    pub number: Sysno,
    /// How it falls short of Linux; `None` for full support.
    pub caveat: Option<&'static str>,
    pub(crate) handler: fn(&mut Task) -> Result<usize>,
    pub(crate) arguments: &'static [Show],
}

const fn arguments_of<Signature, H: Handler<Signature>>(_handler: &H) -> &'static [Show] {
    H::ARGUMENTS
}

/// A row is `module::call`, where the handler has the call's name, and then `= "caveat"` if support is partial.
macro_rules! calls {
    (@caveat) => { None };
    (@caveat $caveat:literal) => { Some($caveat) };
    ($($module:ident::$name:ident $(= $caveat:literal)?,)*) => {
        &[$($crate::syscall::table::Call {
            number: syscalls::x86_64::Sysno::$name,
            caveat: calls!(@caveat $($caveat)?),
            handler: |task| $crate::syscall::Handler::call($module::$name, task),
            arguments: $crate::syscall::table::arguments_of(&$module::$name),
        }),*]
    };
}

pub(super) mod busiest;
mod files;
mod io;
mod ipc;
mod net;
mod tasks;

const SECTIONS: &[&[Call]] = &[busiest::CALLS, files::CALLS, io::CALLS, ipc::CALLS, net::CALLS, tasks::CALLS];

/// Absent calls that give `EPERM`, as they do in a container, since they would change or spy on the machine.
pub const REFUSED: &[Sysno] = {
    use Sysno::*;
    &[
        acct,
        clock_settime,
        delete_module,
        finit_module,
        init_module,
        ioperm,
        iopl,
        kexec_file_load,
        kexec_load,
        mount,
        pivot_root,
        ptrace,
        reboot,
        setns,
        settimeofday,
        swapoff,
        swapon,
        syslog,
        umount2,
        vhangup,
    ]
};

/// One more than the highest number that a call can have.
pub const CALL_NUMBERS: usize = 512;

/// The calls, by number.
pub static TABLE: [Option<&Call>; CALL_NUMBERS] = {
    let mut table = [None; CALL_NUMBERS];
    let mut section = 0;
    while section < SECTIONS.len() {
        let mut row = 0;
        while row < SECTIONS[section].len() {
            let call = &SECTIONS[section][row];
            assert!(table[call.number as usize].is_none(), "a call has two rows");
            table[call.number as usize] = Some(call);
            row += 1;
        }
        section += 1;
    }
    table
};
