//! POSIX message queues.

use crate::errno::{Errno, Result, ensure};
use crate::file::{Fd, File, OpenFlags};
use crate::guest::{GuestPtr, GuestStr, InBytes, OutBytes, PATH_MAX};
use crate::ipc::mailbox::{self, Mailbox, Notification};
use crate::net::NetlinkSocket;
use crate::signal::Signal;
use crate::syscall::Mode;
use crate::task::Task;
use crate::time::Timespec;
use libos_protocol::ipc::limits::{MQ_MSG_MAX, MQ_MSGSIZE_MAX};
use libos_protocol::ipc::{MailboxLookup, Message, NewMailbox, READ, WRITE};
use linux_raw_sys::general::{O_NONBLOCK, RLIMIT_MSGQUEUE, SIGEV_NONE, SIGEV_SIGNAL, SIGEV_THREAD};
use pal_abi::{Clock, Deadline};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const MQ_PRIO_MAX: u32 = 32_768;

/// `struct mq_attr`.
#[repr(C)]
#[derive(Default, FromBytes, IntoBytes, Immutable)]
pub struct Attributes {
    flags: i64,
    max_messages: i64,
    max_size: i64,
    messages: i64,
    unused: [i64; 4],
}

/// `struct sigevent`.
#[repr(C)]
#[derive(FromBytes, IntoBytes)]
pub struct SignalEvent {
    value: u64,
    signal: i32,
    method: u32,
    rest: [u64; 6],
}

fn mailbox_of(file: &File) -> Result<&Mailbox> {
    file.downcast().ok_or(Errno::EBADF)
}

fn deadline(time: GuestPtr<Timespec>) -> Result<Deadline> {
    let time = time.read_optional()?.map(Timespec::nanoseconds).transpose()?;
    Ok(time.map_or(Deadline::NEVER, |time| Deadline { clock: Clock::Calendar, time }))
}

pub fn mq_open(
    task: &Task,
    name: GuestStr,
    flags: OpenFlags,
    Mode(mode): Mode,
    attributes: GuestPtr<Attributes>,
) -> Result<Fd> {
    let attributes = attributes.read_optional()?;
    let (max_messages, max_size) =
        attributes.map_or((MQ_MSG_MAX.into(), MQ_MSGSIZE_MAX.into()), |given| (given.max_messages, given.max_size));
    let name = name.read(PATH_MAX)?;
    let slot = task.reserve_fd(0)?;
    ensure!(!flags.contains(OpenFlags::O_WRONLY | OpenFlags::O_RDWR), EINVAL);
    let kept = flags & (OpenFlags::O_WRONLY | OpenFlags::O_RDWR | OpenFlags::O_NONBLOCK);
    let (mode, allowance) = ((mode & !task.fs.umask()) as u16, task.process.limits.soft(RLIMIT_MSGQUEUE));
    let lookup = MailboxLookup {
        name,
        access: if kept.can_read() { READ } else { 0 } | if kept.can_write() { WRITE } else { 0 },
        create: flags.contains(OpenFlags::O_CREAT).then_some(NewMailbox { mode, max_messages, max_size, allowance }),
        exclusive: flags.contains(OpenFlags::O_EXCL),
    };
    Ok(slot.install(mailbox::open(task, lookup, kept)?, true))
}

pub fn mq_unlink(task: &Task, name: GuestStr) -> Result<()> {
    mailbox::unlink(task, name.read(PATH_MAX)?)
}

pub fn mq_timedsend(
    task: &Task,
    fd: Fd,
    text: InBytes,
    len: usize,
    priority: u32,
    until: GuestPtr<Timespec>,
) -> Result<()> {
    let deadline = deadline(until)?;
    ensure!(priority < MQ_PRIO_MAX, EINVAL);
    let file = task.files.get(fd)?;
    let queue = mailbox_of(&file)?;
    ensure!(file.flags().can_write(), EBADF);
    ensure!(len as u64 <= queue.max_size, EMSGSIZE);
    queue.send(task, Message { tag: priority.into(), text: text.read(len)? }, deadline)
}

pub fn mq_timedreceive(
    task: &Task,
    fd: Fd,
    text: OutBytes,
    len: usize,
    priority: GuestPtr<u32>,
    until: GuestPtr<Timespec>,
) -> Result<usize> {
    let deadline = deadline(until)?;
    let file = task.files.get(fd)?;
    let queue = mailbox_of(&file)?;
    ensure!(file.flags().can_read(), EBADF);
    ensure!(len as u64 >= queue.max_size, EMSGSIZE);
    let message = queue.receive(task, deadline)?;
    ensure!(message.text.len() <= len, EIO);
    priority.write_optional(&(message.tag as u32))?;
    text.write(&message.text).map(|()| message.text.len())
}

pub fn mq_notify(task: &Task, fd: Fd, event: GuestPtr<SignalEvent>) -> Result<()> {
    let notification = event.read_optional()?.map(|event| match event.method {
        SIGEV_NONE => Ok(Notification::Nothing),
        SIGEV_SIGNAL if event.signal == 0 => Ok(Notification::Nothing),
        SIGEV_SIGNAL => Ok(Notification::Signal(Signal::new(event.signal)?.number(), event.value)),
        SIGEV_THREAD => {
            let (socket, cookie) = (Fd(event.signal), GuestPtr::new(event.value as usize).read()?);
            NetlinkSocket::of(&*task.files.get(socket)?).map(|_| Notification::Cookie(socket.0, cookie))
        }
        _ => Err(Errno::EINVAL),
    });
    let notification = notification.transpose()?;
    mailbox_of(&*task.files.get(fd)?)?.notify(task, notification)
}

pub fn mq_getsetattr(task: &Task, fd: Fd, new: GuestPtr<Attributes>, old: GuestPtr<Attributes>) -> Result<()> {
    let flags = new.read_optional()?.map(|new| new.flags);
    ensure!(flags.is_none_or(|flags| flags & !i64::from(O_NONBLOCK) == 0), EINVAL);
    let file = task.files.get(fd)?;
    let queue = mailbox_of(&file)?;
    let (before, messages) = (file.current_flags(task)?, queue.last_count());
    if let Some(flags) = flags {
        file.set_flags(task, (before - OpenFlags::O_NONBLOCK) | OpenFlags::from_bits_retain(flags as u32))?;
    }
    old.write_optional(&Attributes {
        flags: (before & OpenFlags::O_NONBLOCK).bits().into(),
        max_messages: queue.capacity as i64,
        max_size: queue.max_size as i64,
        messages: messages as i64,
        unused: [0; 4],
    })
}
