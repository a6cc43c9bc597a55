//! The process or thread that a directory of `/proc` is about, and how it is asked.

use super::answer::{Question, Reference, descriptor_info, encode, respond};
use super::status::{Live, Status};
use crate::coordination::{self, Topic};
use crate::errno::{Errno, Result, ensure};
use crate::file::Fd;
use crate::fs::{Link, Target};
use crate::net::Delivery;
use crate::task::{Pid, Task};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use libos_protocol::{Call, Record, Selection, Terminal};
use linux_raw_sys::general::{CAP_SYS_PTRACE, CAP_SYS_RESOURCE};
use pal_abi::Whence;
use serde::de::DeserializeOwned;

#[derive(Clone, Copy)]
pub struct Subject {
    pub pid: Pid,
    pub thread: Pid,
    /// Its effective user and group when it was found.
    pub owner: (u32, u32),
}

fn gone_as_missing(errno: Errno) -> Errno {
    if errno == Errno::ESRCH { Errno::ENOENT } else { errno }
}

impl Subject {
    pub fn find(task: &Task, id: Pid) -> Result<Self> {
        if id == task.process.pid || task.process.thread(id).is_some() {
            let owner = (task.credentials.user.effective, task.credentials.group.effective);
            return Ok(Self { pid: task.process.pid, thread: id, owner });
        }
        ensure!(id != 0, ENOENT);
        let Record { pid, profile, .. } = coordination::call(task, Call::Describe(id)).map_err(gone_as_missing)?;
        let subject = Self { pid, thread: id, owner: (profile.credentials.euid, profile.credentials.egid) };
        // The leader knows whom it gave an ID, and not whether a thread has it.
        ensure!(id == pid || subject.threads(task)?.contains(&id), ENOENT);
        Ok(subject)
    }

    fn is_caller(&self, task: &Task) -> bool {
        self.pid == task.process.pid
    }

    fn record(&self, task: &Task) -> Result<Record> {
        if self.is_caller(task) {
            Ok(coordination::record(task))
        } else {
            coordination::call(task, Call::Describe(self.pid))
        }
    }

    /// `None` from a zombie, or from a PID 1 with no program.
    pub fn ask(&self, task: &Task, question: Question) -> Result<Option<Vec<u8>>> {
        let root = task.fs.changed_root().map_or_else(|| b"/".into(), |root| root.best_path());
        let answer = if self.is_caller(task) {
            respond(&task.process, self.thread, question, &root)
        } else {
            coordination::ask(task, self.thread, Topic::Proc, &encode(&(question, root))?)
        };
        match answer {
            Err(Errno::ESRCH) if self.thread == self.pid => self.record(task).map(|_| None),
            answer => answer.map(Some),
        }
    }

    fn ask_for<T: DeserializeOwned>(&self, task: &Task, question: Question) -> Result<Option<T>> {
        self.ask(task, question)?.map(|answer| postcard::from_bytes(&answer).map_err(|_| Errno::EIO)).transpose()
    }

    /// What Linux guards with `PTRACE_MODE_READ_FSCREDS`.
    pub fn check_may_inspect(&self, task: &Task) -> Result<()> {
        let caller = &task.credentials;
        ensure!(
            self.is_caller(task) || self.owner == (caller.user.files, caller.group.files) || caller.can(CAP_SYS_PTRACE),
            EACCES
        );
        Ok(())
    }

    /// `question` is one of the two that give a [`Live`].
    pub fn status(&self, task: &Task, question: Question) -> Result<Status> {
        let (live, record) = (self.ask_for(task, question)?, self.record(task)?);
        let terminal =
            record.terminal.map(|terminal| coordination::call::<Terminal>(task, Call::DescribeTerminal(terminal)));
        let foreground = terminal.and_then(Result::ok).map(|terminal| terminal.foreground);
        Ok(Status { thread: self.thread, foreground, live: live.unwrap_or_else(|| Live::from_record(&record)), record })
    }

    pub fn threads(&self, task: &Task) -> Result<Vec<Pid>> {
        let threads = Self { thread: self.pid, ..*self }.ask_for(task, Question::Threads).map_err(gone_as_missing)?;
        Ok(threads.unwrap_or_else(|| Vec::from([self.pid])))
    }

    pub fn descriptors(&self, task: &Task) -> Result<Vec<u32>> {
        if self.is_caller(task) {
            return Ok(task.files.entries().map(|(fd, _)| fd.0 as u32).collect());
        }
        Ok(self.ask_for(task, Question::Descriptors).map_err(gone_as_missing)?.unwrap_or_default())
    }

    fn link_text(&self, task: &Task, reference: Reference) -> Result<Vec<u8>> {
        self.check_may_inspect(task)?;
        self.ask(task, Question::Link(reference)).map_err(gone_as_missing)?.ok_or(Errno::ENOENT)
    }

    /// Another picoprocess's link is a path. A file that has none, and could still be opened, is fetched.
    fn foreign_link(&self, task: &Task, reference: Reference) -> Result<Link> {
        let text = self.link_text(task, reference)?;
        let is_nameless = text.starts_with(b"pipe:") || text.starts_with(b"host:") || text.ends_with(b" (deleted)");
        let (Reference::Descriptor(fd), true) = (reference, is_nameless) else { return Ok(Link::Text(text)) };
        let delivery = Delivery::expect()?;
        self.ask(task, Question::File(fd, delivery.address)).map_err(gone_as_missing)?.ok_or(Errno::ENOENT)?;
        Ok(Link::Magic(Target::File(delivery.collect()?)))
    }

    pub fn check_has(&self, task: &Task, fd: Fd) -> Result<()> {
        if self.is_caller(task) {
            task.files.with(fd, |_| ()).map_err(|_| Errno::ENOENT)
        } else {
            self.link_text(task, Reference::Descriptor(fd)).map(drop)
        }
    }

    pub fn link(&self, task: &Task, reference: Reference) -> Result<Link> {
        if !self.is_caller(task) {
            return self.foreign_link(task, reference);
        }
        let target = match reference {
            Reference::Executable => task.process.executable.lock().clone().map(Target::Location),
            Reference::Directory => Some(Target::Location(task.fs.cwd())),
            Reference::Root => Some(Target::Location(task.fs.root())),
            Reference::Descriptor(fd) => task.files.get_any(fd).ok().map(Target::File),
        };
        target.map(Link::Magic).ok_or(Errno::ENOENT)
    }

    pub fn descriptor_info(&self, task: &Task, fd: Fd) -> Result<Vec<u8>> {
        if !self.is_caller(task) {
            return self.ask(task, Question::DescriptorInfo(fd))?.ok_or(Errno::ENOENT);
        }
        let descriptor = task.files.with(fd, |descriptor| descriptor.clone()).map_err(|_| Errno::ENOENT)?;
        let offset = descriptor.file.ops().seek(task, Whence::Current, 0).ok();
        descriptor_info(&descriptor, descriptor.file.current_flags(task)?, offset)
    }

    pub fn name(&self, task: &Task) -> Result<Vec<u8>> {
        match self.ask(task, Question::Name)? {
            Some(name) => Ok(name),
            None => Ok([&Live::from_record(&self.record(task)?).name[..], b"\n"].concat()),
        }
    }

    pub fn rename(&self, task: &Task, text: &[u8]) -> Result<()> {
        let thread = task.process.thread(self.thread).ok_or(Errno::EINVAL)?;
        let mut name = [0; 16];
        name[..15].iter_mut().zip(text.iter().take_while(|byte| **byte != 0)).for_each(|(place, byte)| *place = *byte);
        *thread.name.lock() = name;
        if self.thread == self.pid {
            task.update_profile(|profile| libos_protocol::Profile { name, ..profile })
        } else {
            Ok(())
        }
    }

    pub fn set_oom_adjustment(&self, task: &Task, text: &[u8]) -> Result<()> {
        let value = str::from_utf8(text).ok().and_then(|text| text.trim_matches([' ', '\n', '\0']).parse().ok());
        let value = value.filter(|value| (-1000..=1000).contains(value)).ok_or(Errno::EINVAL)?;
        let question = Question::SetOomAdjustment(value, task.credentials.can(CAP_SYS_RESOURCE));
        self.ask(task, question)?.map(drop).ok_or(Errno::ESRCH)
    }

    /// They all count as the main thread's.
    pub fn children(&self, task: &Task) -> Result<Vec<u8>> {
        let children: Vec<Pid> = coordination::call(task, Call::List(Selection::Children(self.pid)))?;
        let own = children.iter().filter(|_| self.thread == self.pid);
        Ok(own.map(|child| format!("{child} ")).collect::<String>().into())
    }
}
