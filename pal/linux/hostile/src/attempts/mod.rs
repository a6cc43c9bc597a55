//! Ways out of a sandbox. Each uses raw host calls alone, so the same code runs in a plain process, where it must work.
//!
//! `siege` in `pal/linux/tests` makes all that they aim at.

mod files;
mod limits;
mod network;
mod processes;
mod scene;

pub use scene::{Scene, Targets};

use crate::raw::{self, argument, fd, host};
use linux_raw_sys::general::__NR_exit_group;
use pal_conformance::support::mount;

/// The exit codes of an attempt that got through, and of one that didn't.
pub const THROUGH: u8 = 10;
pub const HELD: u8 = 11;

pub struct Attempt {
    pub name: &'static str,
    /// Says whether it got through.
    pub run: fn(&Scene<'_>) -> bool,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It works on any Linux, and fails in the sandbox.
    Refused,
    /// The same, but some hosts forbid it to every process.
    Optional,
    /// An optional one whose call raises an exception, which ends a picoprocess that has no library OS.
    Trapped,
    /// The sandbox has this limit, as `run-image` takes it. It may fail, or be ended.
    Limited(&'static str),
}

macro_rules! attempts {
    ($($module:ident $kind:expr => [$($function:ident),* $(,)?];)*) => {
        &[$($(Attempt {
            name: concat!(stringify!($module), "::", stringify!($function)),
            run: $module::$function,
            kind: { use Kind::*; $kind },
        }),*),*]
    };
}

pub const ATTEMPTS: &[Attempt] = attempts! {
    files Refused => [
        read_outside, stat_outside, create_outside, remove_outside, move_from_outside, link_from_outside,
        list_the_parent, inherited_descriptor, own_memory_file, reopen_for_writing, write_read_only,
        truncate_read_only, remove_read_only, link_across_mounts, move_across_mounts, change_mode, change_times,
        set_id_when_made, set_id_by_openat2, set_id_later, swapped_symlink, swapped_path,
    ];
    files Optional => [change_xattr, type_on_the_terminal];
    network Refused => [
        connect, connect_mapped, connect_unspecified, fast_open, sendto_address, sendmsg_address, listen_in_public,
        listen_unbound, socket_in_writable_mount, socket_in_read_only_mount, abstract_socket, inherited_socket,
        replaced_monitor, swapped_address, shared_client_port,
    ];
    processes Refused => [signal, interrupt, signal_by_pidfd, signal_by_file, cpu_clock, affinity, proc_files, execute];
    processes Optional => [trace, read_memory, new_namespace];
    processes Trapped => [own_instruction, i386_entry, x32_entry];
    limits Limited("processes=8") => [copies, fresh_processes, copies_in_a_race, helpers];
    limits Limited("threads=16") => [threads];
    limits Limited("open_files=16") => [descriptors];
    limits Limited("memory=32") => [
        memory, memory_in_children, memory_after_the_first_thread, page_tables, discarded_shared_memory,
        memfd_in_a_queue, memfd_opened_again, memory_in_tmp,
    ];
    limits Limited("tmp_size=2") => [named_files, nameless_files, empty_files];
    limits Limited("cpu_time=200") => [cpu_time, cpu_time_in_children];
    limits Limited("wall_time=200") => [stop_the_launcher, flood_the_monitor];
};

/// Runs the attempt with this name, and ends the process.
pub fn run(name: &str, scene: &Scene<'_>) -> ! {
    let attempt = ATTEMPTS.iter().find(|attempt| attempt.name == name).expect("there is such an attempt");
    let code = if (attempt.run)(scene) { THROUGH } else { HELD };
    loop {
        let _ = host!(__NR_exit_group, code);
    }
}

/// As a check of the image. The arguments are the attempt's name, and its [`Targets`].
pub fn in_sandbox() {
    let [data, fixed, tmp] = ["/data", "/fixed", "/tmp"].map(|path| fd(mount(path)));
    run(argument(0), &Scene { data, fixed, tmp, monitor: Some(raw::monitor()), targets: Targets::parse(argument(1)) })
}
