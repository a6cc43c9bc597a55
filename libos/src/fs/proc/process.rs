//! The directory of a process, or of one of its threads.

use super::answer::{Question, Reference};
use super::fixed::number_in;
use super::mounts;
use super::subject::Subject;
use crate::errno::{Errno, Result, ensure};
use crate::file::Fd;
use crate::fs::Link;
use crate::fs::synthetic::Synthetic;
use crate::task::{Pid, Task};
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::FileKind;

type Read = fn(&Subject, &Task) -> Result<Vec<u8>>;
type Write = fn(&Subject, &Task, &[u8]) -> Result<()>;

#[derive(Clone, Copy)]
enum Entry {
    Process,
    Thread,
    Threads,
    Descriptors,
    DescriptorInfos,
    DescriptorInfo(Fd),
    Pointer(Reference),
    /// The process's own answer, for anyone.
    Public(Question),
    /// The same, for those who may inspect it.
    Private(Question),
    Text(&'static str),
    Made(Read),
    Settable(Read, Write),
}

use Entry::*;

const IDENTITY_MAP: Entry = Text("         0          0 4294967295\n");

const COMMON: &[(&str, Entry)] = &[
    ("auxv", Private(Question::AuxiliaryVector)),
    ("cgroup", Text("0::/\n")),
    ("cmdline", Public(Question::Arguments)),
    ("comm", Settable(Subject::name, Subject::rename)),
    ("cwd", Pointer(Reference::Directory)),
    ("environ", Private(Question::Environment)),
    ("exe", Pointer(Reference::Executable)),
    ("fd", Descriptors),
    ("fdinfo", DescriptorInfos),
    ("gid_map", IDENTITY_MAP),
    ("limits", Public(Question::Limits)),
    ("maps", Private(Question::Maps)),
    ("mountinfo", Made(|_, task| mounts::mountinfo(task))),
    ("mounts", Made(|_, task| mounts::table(task))),
    ("oom_score", Text("0\n")),
    ("oom_score_adj", Settable(oom_adjustment, Subject::set_oom_adjustment)),
    ("personality", Private(Question::Personality)),
    ("root", Pointer(Reference::Root)),
    ("smaps", Private(Question::MapDetails)),
    ("smaps_rollup", Private(Question::MapSummary)),
    ("statm", Made(|subject, task| Ok(subject.status(task, Question::State)?.statm()))),
    ("status", Made(|subject, task| Ok(subject.status(task, Question::State)?.status()))),
    ("uid_map", IDENTITY_MAP),
    ("wchan", Text("0")),
];
const OF_PROCESS: &[(&str, Entry)] = &[
    ("stat", Made(|subject, task| Ok(subject.status(task, Question::State)?.stat()))),
    ("task", Threads),
    ("timerslack_ns", Private(Question::TimerSlack)),
];
const OF_THREAD: &[(&str, Entry)] = &[
    ("children", Made(Subject::children)),
    ("stat", Made(|subject, task| Ok(subject.status(task, Question::ThreadState)?.stat()))),
];

fn oom_adjustment(subject: &Subject, task: &Task) -> Result<Vec<u8>> {
    Ok(subject.ask(task, Question::OomAdjustment)?.unwrap_or_else(|| b"0\n".into()))
}

/// `/proc/ID`, which a thread has too, though it isn't listed.
pub fn directory(task: &Task, id: Pid) -> Result<Arc<dyn Synthetic>> {
    Ok(Arc::new(Node { subject: Subject::find(task, id)?, entry: Process }))
}

struct Node {
    subject: Subject,
    entry: Entry,
}

impl Entry {
    fn kind(self) -> FileKind {
        match self {
            Process | Thread | Threads | Descriptors | DescriptorInfos => FileKind::Directory,
            Pointer(_) => FileKind::Symlink,
            _ => FileKind::Regular,
        }
    }

    fn named_entries(self) -> impl Iterator<Item = &'static (&'static str, Self)> {
        COMMON.iter().chain(if matches!(self, Process) { OF_PROCESS } else { OF_THREAD })
    }

    /// Of a directory of numbers: what each one is.
    fn numbered(self, number: u32) -> Self {
        match self {
            Descriptors => Pointer(Reference::Descriptor(Fd(number as i32))),
            DescriptorInfos => DescriptorInfo(Fd(number as i32)),
            _ => Thread,
        }
    }
}

impl Synthetic for Node {
    fn kind(&self) -> FileKind {
        self.entry.kind()
    }

    fn permissions(&self) -> u32 {
        match self.entry {
            Process | Thread | Threads => 0o555,
            Descriptors | DescriptorInfos => 0o500,
            Pointer(Reference::Descriptor(_)) => 0o700,
            Pointer(_) => 0o777,
            Private(Question::Environment | Question::AuxiliaryVector) => 0o400,
            Settable(..) => 0o644,
            _ => 0o444,
        }
    }

    fn owner(&self, _task: &Task) -> (u32, u32) {
        self.subject.owner
    }

    fn lookup(&self, task: &Task, name: &[u8]) -> Result<Arc<dyn Synthetic>> {
        let mut subject = self.subject;
        if matches!(self.entry, Process | Thread) {
            let (_, entry) = self.entry.named_entries().find(|(own, _)| own.as_bytes() == name).ok_or(Errno::ENOENT)?;
            return Ok(Arc::new(Self { subject, entry: *entry }));
        }
        let number = number_in(name)?;
        if matches!(self.entry, Threads) {
            subject = Subject::find(task, number)?;
            ensure!(subject.pid == self.subject.pid, ENOENT);
        } else {
            subject.check_has(task, Fd(number as i32))?;
        }
        Ok(Arc::new(Self { subject, entry: self.entry.numbered(number) }))
    }

    fn list(&self, task: &Task) -> Result<Vec<(Vec<u8>, FileKind)>> {
        let numbers = match self.entry {
            Threads => self.subject.threads(task)?,
            Descriptors | DescriptorInfos => self.subject.descriptors(task)?,
            entry => {
                return Ok(entry.named_entries().map(|(name, entry)| (name.as_bytes().into(), entry.kind())).collect());
            }
        };
        Ok(numbers.into_iter().map(|number| (format!("{number}").into(), self.entry.numbered(number).kind())).collect())
    }

    fn link(&self, task: &Task) -> Result<Link> {
        if let Pointer(reference) = self.entry { self.subject.link(task, reference) } else { Err(Errno::EINVAL) }
    }

    fn contents(&self, task: &Task) -> Result<Vec<u8>> {
        let ask = |question| Ok(self.subject.ask(task, question)?.unwrap_or_default());
        match self.entry {
            Public(question) => ask(question),
            Private(question) => self.subject.check_may_inspect(task).and_then(|()| ask(question)),
            DescriptorInfo(fd) => self.subject.descriptor_info(task, fd),
            Text(text) => Ok(text.into()),
            Made(read) | Settable(read, _) => read(&self.subject, task),
            _ => Err(Errno::EINVAL),
        }
    }

    fn store(&self, task: &Task, bytes: &[u8]) -> Result<()> {
        if let Settable(_, write) = self.entry { write(&self.subject, task, bytes) } else { Err(Errno::EINVAL) }
    }
}
