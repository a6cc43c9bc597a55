//! The saved form of an open file.

use super::{Descriptor, Fd, FdTable, File, FileOps, OpenFlags, Owner};
use crate::errno::{Errno, Result};
use crate::snapshot::{Restorer, Save, Saver, saved_by_serde, saved_fields};
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::any::Any;

macro_rules! kinds {
    ($($number:literal => $kind:ty,)*) => {
        impl Save for Box<dyn FileOps> {
            fn save(&self, out: &mut Saver) -> Result<()> {
                $(if let Some(ops) = (&**self as &dyn Any).downcast_ref::<$kind>() {
                    return out.put(&($number as u8)).and_then(|()| ops.save(out));
                })*
                Err(Errno::EOPNOTSUPP)
            }

            fn restore(input: &mut Restorer) -> Result<Self> {
                match input.take::<u8>()? {
                    $($number => Ok(Box::new(input.restore::<$kind>()?)),)*
                    _ => Err(Errno::EIO),
                }
            }
        }
    };
}

// Every kind of file has a row. The numbers are part of the saved form: never reuse one.
kinds! {
    // Processes.
    1 => crate::signal::SignalFd,
    2 => crate::task::PidFd,
    // The file tree, from 10.
    10 => crate::fs::HostFile,
    11 => crate::fs::PathOnly,
    12 => crate::fs::Listing,
    13 => crate::fs::synthetic::Text,
    14 => crate::fs::MemoryDevice,
    15 => crate::fs::Inotify,

    // Pipes, terminals and readiness, from 30.
    30 => crate::io::Stream,
    31 => crate::io::terminal::HostTerminal,
    32 => crate::io::epoll::Epoll,
    33 => crate::io::counter::Counter,
    34 => crate::io::timer::Timer,
    35 => crate::io::terminal::pty::Pty,
    40 => crate::io::device::HostDevice,

    // Sockets, from 50.
    50 => crate::net::SocketFile,

    // Message queues and segments, from 70.
    70 => crate::ipc::mailbox::Mailbox,
    71 => crate::ipc::segment::Attachment,
}

saved_by_serde!(Fd, OpenFlags, Owner);
saved_fields!(File { knowledge, serial, flags, owner, spare_description } skip { watching });
saved_fields!(Descriptor { file, close_on_exec });

impl Save for FdTable {
    fn save(&self, out: &mut Saver) -> Result<()> {
        self.callers_terminal().save(out)?;
        self.entries().collect::<Vec<_>>().save(out)
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        let table = Self::default();
        table.set_callers_terminal(input.restore()?);
        for (fd, descriptor) in input.restore::<Vec<_>>()? {
            table.replace(fd, descriptor)?;
        }
        Ok(table)
    }
}
