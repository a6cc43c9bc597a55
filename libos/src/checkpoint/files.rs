//! Open files of every kind.

use super::{Explain, Outcome, Problem, Restoring, Saving, refuse, shown};
use crate::file::{Fd, File, OpenFlags, Owner};
use crate::io::counter::Counter;
use crate::io::epoll::Epoll;
use crate::io::terminal::pty::Pty;
use crate::io::timer::Timer;
use crate::io::{self, lock};
use crate::ipc::mailbox::Mailbox;
use crate::net::{self, SocketFile};
use crate::signal::{SignalFd, SignalSet};
use crate::task::PidFd;
use crate::{fs, unique};
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use libos_protocol::Pin;
use stored::{FileId, OpenFile, OpenKind};

/// How deep sockets may lie in one another's queues.
const MAX_DEPTH: usize = 16;

stored::mirror!(Owner, stored::SignalOwner { kind, id, signal });

impl Saving<'_> {
    /// Adds the record of an open file, unless the checkpoint has it, and gives its name.
    pub fn file(&mut self, file: &Arc<File>) -> Outcome<FileId> {
        let epoll = file.downcast::<Epoll>();
        // Each process knows other members of an epoll. Where the host has no set, it has an epoll of its own.
        let id = match epoll {
            Some(epoll) if !epoll.is_shared_across_fork() => file.serial() ^ u64::from(self.task.process.pid) << 32,
            _ => file.serial(),
        };
        if !self.visited.insert(id) || !self.ledger.files.insert(id) && epoll.is_none() {
            return Ok(id);
        }
        if self.depth == MAX_DEPTH {
            refuse!("descriptors in flight are nested more than {MAX_DEPTH} deep");
        }
        self.depth += 1;
        let kind = self.kind_of(file)?;
        self.depth -= 1;
        let (flags, owner) = (file.current_flags(self.task)?.bits(), (*file.owner.lock()).into());
        let is_callers = matches!(kind, OpenKind::Standard(_) | OpenKind::Console);
        let locks = if is_callers { Default::default() } else { lock::of_open_file(file)? };
        if !locks.is_empty() {
            fs::checkpoint::save_locked(file, self)?;
        }
        self.shared.files.push(OpenFile { id, flags, owner, locks, kind });
        Ok(id)
    }

    /// The same for a file that is in nobody's table, and that only this turn can see.
    pub fn new_file(&mut self, flags: OpenFlags, kind: OpenKind) -> FileId {
        let (id, owner) = (unique::number(), Owner::default().into());
        self.shared.files.push(OpenFile { id, flags: flags.bits(), owner, locks: Default::default(), kind });
        id
    }

    fn kind_of(&mut self, file: &Arc<File>) -> Outcome<OpenKind> {
        if let Some(kind) = io::checkpoint::save_stream(file, self)? {
            Ok(kind)
        } else if let Some(kind) = fs::checkpoint::save_open_file(file, self)? {
            Ok(kind)
        } else if let Some(socket) = file.downcast::<SocketFile>() {
            socket.to_stored(self).map(OpenKind::Socket)
        } else if let Some(epoll) = file.downcast::<Epoll>() {
            epoll.to_stored(self)
        } else if let Some(counter) = file.downcast::<Counter>() {
            Ok(counter.to_stored(self.task)?)
        } else if let Some(timer) = file.downcast::<Timer>() {
            Ok(timer.to_stored(self.task)?)
        } else if let Some((pty, location)) = file.downcast::<Pty>().zip(file.location()) {
            Ok(pty.to_stored(fs::checkpoint::save_place(location, self)?))
        } else if let Some(mailbox) = file.downcast::<Mailbox>() {
            Ok(mailbox.to_stored())
        } else if let Some(signals) = file.downcast::<SignalFd>() {
            Ok(OpenKind::Signals(signals.mask().0))
        } else if let Some(PidFd { pin, .. }) = file.downcast() {
            Ok(OpenKind::Process(pin.pid, pin.lap))
        } else {
            refuse!("{} is of a kind that can't be saved", shown(&fs::Target::File(file.clone()).describe(self.task)))
        }
    }
}

/// The open files of a sandbox, or those that one process needs.
pub type Files = BTreeMap<FileId, Arc<File>>;

pub fn restore_all(restoring: &Restoring<'_>, shared: &stored::Shared) -> Outcome<Files> {
    let task = restoring.task;
    let (mut files, mut sockets) = (Files::new(), net::checkpoint::Sockets::default());
    let mut pipes = io::checkpoint::Pipes::new(shared);
    io::open_standard_streams(task);
    let nothing = || fs::checkpoint::open_path(task, b"/dev/null", OpenFlags::O_RDWR);
    for record in &shared.files {
        if files.contains_key(&record.id) {
            continue;
        }
        let flags = OpenFlags::from_bits_retain(record.flags);
        let file = match record.kind {
            OpenKind::Standard(number) => task.files.get(Fd(number.into())).or_else(|_| nothing())?,
            OpenKind::Console => task.files.callers_terminal().map_or_else(nothing, Ok)?,
            OpenKind::File(..) | OpenKind::Listing(..) | OpenKind::Text(..) | OpenKind::Inotify(_) => {
                fs::checkpoint::restore_open_file(restoring, &record.kind, flags)?
            }
            OpenKind::Pipe(id, ref path) => pipes.open(task, id, path.as_deref(), flags)?,
            OpenKind::Counter { count, is_semaphore } => Counter::open(count, is_semaphore, flags)?,
            OpenKind::Timer { is_on_calendar, expiry, period } => {
                Timer::reopen(task, is_on_calendar, expiry, period, flags)?
            }
            OpenKind::Epoll(_) => Epoll::open()?,
            OpenKind::Signals(mask) => {
                let signals = SignalFd::default();
                signals.set_mask(SignalSet(mask));
                File::new(signals, flags, None)
            }
            OpenKind::Process(pid, lap) => File::new(PidFd::new(Pin { pid, lap }), flags, None),
            OpenKind::Pty { number, is_master, ref place } => {
                Pty::reopen(task, number, is_master, flags, fs::checkpoint::locate(restoring, place)?)?
            }
            OpenKind::Mailbox { number, ref name } => Mailbox::reopen(task, number, name, flags)?,
            OpenKind::Socket(ref socket) => sockets.open(task, socket)?,
        };
        // Of the caller's own flags, only this one is what a program counts on.
        let is_callers = matches!(record.kind, OpenKind::Standard(_) | OpenKind::Console);
        let flags = if is_callers { file.flags() | (flags & OpenFlags::O_NONBLOCK) } else { flags };
        if (file.flags() ^ flags).intersects(OpenFlags::CHANGEABLE) {
            file.set_flags(task, flags)?;
        }
        *file.owner.lock() = record.owner.clone().into();
        record.locks.iter().try_for_each(|held| lock::take_again(task, &file, held))?;
        files.insert(record.id, file);
    }
    sockets.fill_queues(&files).about("a Unix socket")?;
    for record in &shared.files {
        if let OpenKind::Epoll(watches) = &record.kind {
            let epoll = files[&record.id].downcast::<Epoll>().ok_or_else(Problem::malformed)?;
            for watch in watches {
                epoll
                    .watch_again(task, watch, files.get(&watch.file).ok_or_else(Problem::malformed)?)
                    .about("an epoll")?;
            }
        }
    }
    Ok(files)
}
