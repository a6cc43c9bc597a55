//! Terminals: the requests that all of them take, and job control.

mod caller;
mod jobs;
pub mod pty;

pub use caller::{HostTerminal, open_console};

use super::stream::reply_count;
use crate::coordination;
use crate::errno::{Errno, Result};
use crate::file::{DirFd, File, OpenFlags};
use crate::fs::{Location, Lookup};
use crate::guest::GuestPtr;
use crate::signal::Signal;
use crate::task::Task;
use alloc::sync::Arc;
use libos_protocol::TerminalId;
use libos_protocol::pty::number_of;
use linux_raw_sys::general::{CBAUD, CBAUDEX, TCIFLUSH, TCIOFF, TCIOFLUSH, TCION, TCOFLUSH, TCOOFF, TCOON};
use linux_raw_sys::ioctl::*;
use pal_abi::{Apply, Queue, TerminalSettings, WindowSize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The terminal that the sandbox was started on.
const CALLERS: TerminalId = 0;

/// What differs between the caller's terminal and the two ends of a pty.
trait Terminal {
    fn id(&self) -> TerminalId;
    /// A pty's master may ask about the terminal from any session.
    fn is_master(&self) -> bool;
    fn settings(&self, task: &Task) -> Result<TerminalSettings>;
    fn set_settings(&self, task: &Task, settings: TerminalSettings, apply: Apply) -> Result<()>;
    fn size(&self, task: &Task) -> Result<WindowSize>;
    fn set_size(&self, task: &Task, size: WindowSize) -> Result<()>;
    /// The number of bytes that wait in a queue.
    fn queued(&self, task: &Task, queue: Queue) -> Result<u64>;
    fn discard(&self, task: &Task, queue: Queue) -> Result<()>;
    fn drain(&self, task: &Task) -> Result<()>;
    fn pause(&self, task: &Task, queue: Queue, paused: bool) -> Result<()>;
}

/// `struct termios2`, which newer C libraries use for every request.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct SettingsWithSpeeds {
    settings: TerminalSettings,
    speeds: [u32; 2],
}

/// The speeds that `c_cflag` can name: first without `CBAUDEX`, and then with it.
const SPEEDS: [u32; 32] = [
    0, 50, 75, 110, 134, 150, 200, 300, 600, 1200, 1800, 2400, 4800, 9600, 19200, 38400, 38400, 57600, 115_200,
    230_400, 460_800, 500_000, 576_000, 921_600, 1_000_000, 1_152_000, 1_500_000, 2_000_000, 2_500_000, 3_000_000,
    3_500_000, 4_000_000,
];

impl From<TerminalSettings> for SettingsWithSpeeds {
    fn from(settings: TerminalSettings) -> Self {
        let index = (settings.control & CBAUD & !CBAUDEX) + if settings.control & CBAUDEX == 0 { 0 } else { 16 };
        Self { settings, speeds: [SPEEDS[index as usize]; 2] }
    }
}

/// `struct termio`: half of each word of flags, and the first few characters.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct ShortSettings {
    flags: [u16; 4],
    discipline: u8,
    characters: [u8; 8],
    padding: u8,
}

impl From<TerminalSettings> for ShortSettings {
    fn from(long: TerminalSettings) -> Self {
        let flags = [long.input, long.output, long.control, long.local].map(|word| word as u16);
        Self { flags, discipline: 0, characters: core::array::from_fn(|index| long.characters[index]), padding: 0 }
    }
}

impl ShortSettings {
    fn over(self, mut long: TerminalSettings) -> TerminalSettings {
        let words = [&mut long.input, &mut long.output, &mut long.control, &mut long.local];
        words.into_iter().zip(self.flags).for_each(|(word, low)| *word = *word & !0xffff | u32::from(low));
        long.characters[..8].copy_from_slice(&self.characters);
        long
    }
}

fn ioctl(terminal: &dyn Terminal, task: &Task, request: u32, argument: usize) -> Result<usize> {
    let pointer = GuestPtr::<u8>::new(argument);
    match request {
        TCGETS => pointer.cast().write(&terminal.settings(task)?),
        TCGETS2 => pointer.cast().write(&SettingsWithSpeeds::from(terminal.settings(task)?)),
        TCGETA => pointer.cast().write(&ShortSettings::from(terminal.settings(task)?)),
        TIOCGWINSZ => pointer.cast().write(&terminal.size(task)?),
        TIOCSWINSZ => terminal.set_size(task, pointer.cast().read()?),
        FIONREAD => return reply_count(argument, terminal.queued(task, Queue::Input)?),
        TIOCOUTQ => return reply_count(argument, terminal.queued(task, Queue::Output)?),
        TIOCGETD => pointer.cast().write(&0u32),
        TIOCSETD => pointer.cast::<u32>().read().and_then(|number| (number == 0).then_some(()).ok_or(Errno::EINVAL)),
        // As on a Linux built without `CONFIG_LEGACY_TIOCSTI`.
        TIOCSTI => Err(Errno::EIO),
        TIOCSCTTY | TIOCNOTTY | TIOCGPGRP | TIOCSPGRP | TIOCGSID => jobs::ioctl(terminal, task, request, argument),
        TCSETS | TCSETSW | TCSETSF | TCSETS2 | TCSETSW2 | TCSETSF2 | TCSETA | TCSETAW | TCSETAF | TCFLSH | TCXONC
        | TCSBRK | TCSBRKP => {
            if !terminal.is_master() {
                jobs::require_foreground(task, terminal.id(), Signal::SIGTTOU)?;
            }
            change(terminal, task, request, argument)
        }
        _ => Err(Errno::ENOTTY),
    }
    .map(|()| 0)
}

/// The requests that stop a background job.
fn change(terminal: &dyn Terminal, task: &Task, request: u32, argument: usize) -> Result<()> {
    let settings = match (request, argument as u32) {
        (TCSBRK | TCSBRKP, _) => return terminal.drain(task),
        (TCFLSH, TCIFLUSH) => return terminal.discard(task, Queue::Input),
        (TCFLSH, TCOFLUSH) => return terminal.discard(task, Queue::Output),
        (TCFLSH, TCIOFLUSH) => return terminal.discard(task, Queue::Input).and(terminal.discard(task, Queue::Output)),
        (TCXONC, action @ (TCOOFF | TCOON)) => return terminal.pause(task, Queue::Output, action == TCOOFF),
        (TCXONC, action @ (TCIOFF | TCION)) => return terminal.pause(task, Queue::Input, action == TCIOFF),
        (TCFLSH | TCXONC, _) => return Err(Errno::EINVAL),
        (TCSETA | TCSETAW | TCSETAF, _) => {
            GuestPtr::<ShortSettings>::new(argument).read()?.over(terminal.settings(task)?)
        }
        _ => GuestPtr::new(argument).read()?,
    };
    let apply = match request {
        TCSETS | TCSETS2 | TCSETA => Apply::Now,
        TCSETSW | TCSETSW2 | TCSETAW => Apply::AfterOutput,
        _ => Apply::AfterOutputDiscardInput,
    };
    terminal.set_settings(task, TerminalSettings { discipline: 0, ..settings }, apply)
}

/// Opens `/dev/tty`.
pub fn open_controlling(task: &Task, flags: OpenFlags, location: &Location) -> Result<Arc<File>> {
    match number_of(coordination::record(task).terminal.ok_or(Errno::ENXIO)?) {
        Some(number) => pty::open_slave(task, number, flags | OpenFlags::O_NOCTTY, location),
        None => open_console(task, flags, location),
    }
}

fn locate(task: &Task, path: &str) -> Result<Location> {
    Lookup::new(task, DirFd::Cwd, path.as_bytes()).target()?.location().cloned().ok_or(Errno::ENOENT)
}
