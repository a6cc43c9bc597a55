//! `--gdb`. The launcher becomes gdb, whose script starts the launcher again and attaches to the first picoprocess.
//!
//! So gdb is the sandbox's ancestor, as a host with Yama demands, and the sandbox needs no hole for it.

use crate::error::{Error, Result, fail, reason};
use crate::text::show;
use rustix::fs::{Access, access};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// The launcher's command line for the script: words in hexadecimal, with a space after each.
const COMMAND: &str = "GRAPHENE_GDB_COMMAND";
const SCRIPT: &str = "GRAPHENE_GDB_SCRIPT";

/// Returns only in the launcher that gdb has started. `commands` is a file for gdb to run in batch mode.
pub fn start(words: &[OsString], commands: Option<&Path>) -> Result<()> {
    let failed = |error: std::io::Error| {
        Error(format!("--gdb: can't run gdb: {}; install it, with its Python support", reason(&error)))
    };
    if std::env::var_os(COMMAND).is_some() {
        let signal = Some(rustix::process::Signal::KILL);
        return rustix::process::set_parent_process_death_signal(signal).map_err(|error| failed(error.into()));
    }
    let launcher = std::env::current_exe().map_err(failed)?.into_os_string();
    let hex =
        |word: &OsString| word.as_encoded_bytes().iter().map(|byte| format!("{byte:02x}")).collect::<String>() + " ";
    let mut gdb = Command::new("gdb");
    gdb.env(COMMAND, [&launcher].into_iter().chain(&words[1..]).map(hex).collect::<String>());
    gdb.env(SCRIPT, include_str!("guest.py"));
    // The guest's files may carry scripts for gdb, which isn't confined.
    gdb.args(["-iex", "set auto-load off"]);
    gdb.args(["-quiet", "-ex", &format!("python import os; exec(os.environ.pop('{SCRIPT}'))")]);
    if let Some(file) = commands {
        if let Err(error) = if file.is_dir() { Err(rustix::io::Errno::ISDIR) } else { access(file, Access::READ_OK) } {
            fail!("--gdb: can't read the commands in {}: {}", show(file), reason(&error.into()));
        }
        gdb.args(["-batch", "-x"]).arg(file);
    }
    Err(failed(gdb.exec()))
}
