//! What a process says about itself. This runs where the process lives, with no task, and never waits.

use super::fixed::line;
use super::maps;
use super::status::{Live, Numbers, Signals, trim_name};
use crate::errno::{Errno, Result, ensure};
use crate::file::{Descriptor, Fd, OpenFlags};
use crate::fs::{Location, Target, path};
use crate::guest::InBytes;
use crate::net::Delivery;
use crate::signal::Action;
use crate::task::{Limit, Pid, Process, Thread, UNLIMITED};
use crate::{coordination, host};
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use linux_raw_sys::general::{RLIMIT_RSS, RLIMIT_SIGPENDING};
use pal_abi::{Change, CpuSet, Query, Range, Whence};
use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

/// A link in a process's directory.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Reference {
    Executable,
    Directory,
    Root,
    Descriptor(Fd),
}

/// The answer is a file's contents, unless the question names a type, which then comes in postcard's encoding.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Question {
    /// Gives its [`Live`] state.
    State,
    /// The same, with the CPU time of the thread alone.
    ThreadState,
    /// Gives a `Vec<Pid>`.
    Threads,
    /// Gives a `Vec<u32>`.
    Descriptors,
    Link(Reference),
    /// Sends the file to this [`Delivery`].
    File(Fd, [u8; 16]),
    DescriptorInfo(Fd),
    Name,
    Arguments,
    Environment,
    AuxiliaryVector,
    Maps,
    MapDetails,
    MapSummary,
    Limits,
    Personality,
    OomAdjustment,
    /// With whether it may be lowered.
    SetOomAdjustment(i16, bool),
    TimerSlack,
}

/// Answers what another picoprocess sent: a [`Question`], and the asker's root directory.
pub fn answer(process: &Arc<Process>, thread: Pid, text: &[u8]) -> Result<Vec<u8>> {
    let (question, root) = postcard::from_bytes(text).map_err(|_| Errno::EIO)?;
    respond(process, thread, question, root)
}

/// Paths in the answer start at `root`.
pub fn respond(process: &Process, id: Pid, question: Question, root: &[u8]) -> Result<Vec<u8>> {
    // The main thread may have ended before the others.
    let thread = process.thread(id).or_else(|| process.find_thread(|_| id == process.pid)).ok_or(Errno::ESRCH)?;
    let layout = || process.memory.lock().layout.clone();
    match question {
        Question::State => encode(&state(process, &thread)),
        Question::ThreadState => {
            let mut live = state(process, &thread);
            let time = thread.carrier.with_handle(|handle| host::query(handle, Query::CpuTime));
            (live.usage.user_time, live.usage.system_time) = (time.unwrap_or(0), 0);
            encode(&live)
        }
        Question::Threads => encode(&process.threads().iter().map(|thread| thread.tid).collect::<Vec<_>>()),
        Question::Descriptors => encode(&descriptors(process)),
        Question::Link(reference) => Ok(match target(process, reference)? {
            Target::Location(location) => describe(&location, root),
            Target::File(file) => file.location().map_or_else(|| file.ops().describe(), |at| describe(at, root)),
        }),
        Question::File(fd, address) => Delivery::send(descriptor(process, fd)?.file, address).map(|()| Vec::new()),
        Question::DescriptorInfo(fd) => {
            let descriptor = descriptor(process, fd)?;
            let stream = descriptor.file.ops().host_stream().ok().flatten();
            let offset = stream.and_then(|stream| host::change(stream, &Change::Cursor(Whence::Current, 0)).ok());
            descriptor_info(&descriptor, descriptor.file.flags(), offset)
        }
        Question::Name => Ok([trim_name(&*thread.name.lock()), b"\n".into()].concat()),
        Question::Arguments => Ok(command_line(layout().arguments, layout().environment)),
        Question::Environment => Ok(guest_bytes(layout().environment)),
        Question::AuxiliaryVector => Ok(layout().auxiliary_vector.as_bytes().into()),
        Question::Maps => Ok(maps::maps(&process.memory, root)),
        Question::MapDetails => Ok(maps::smaps(&process.memory, root)),
        Question::MapSummary => Ok(maps::smaps_rollup(&process.memory)),
        Question::Limits => Ok(limits(process)),
        Question::Personality => line(format_args!("{:08x}", process.settings.lock().personality)),
        Question::OomAdjustment => line(process.settings.lock().oom_score_adjustment),
        Question::SetOomAdjustment(value, may_lower) => {
            let mut settings = process.settings.lock();
            ensure!(may_lower || value >= settings.oom_score_adjustment.min(0), EACCES);
            settings.oom_score_adjustment = value;
            Ok(Vec::new())
        }
        Question::TimerSlack => line(thread.scheduling.lock().timer_slack),
    }
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_allocvec(value).map_err(|_| Errno::EIO)
}

/// A file's path from `root`, where it has one.
pub fn describe(location: &Location, root: &[u8]) -> Vec<u8> {
    let path = location.absolute_path().unwrap_or_else(|_| [location.last_path(), b" (deleted)"].concat());
    path::beneath(&path, root).unwrap_or(&path).into()
}

fn descriptors(process: &Process) -> Vec<u32> {
    process.files().map_or_else(Vec::new, |files| files.entries().map(|(fd, _)| fd.0 as u32).collect())
}

fn descriptor(process: &Process, fd: Fd) -> Result<Descriptor> {
    process.files().and_then(|files| files.with(fd, |descriptor| descriptor.clone()).ok()).ok_or(Errno::ENOENT)
}

fn target(process: &Process, reference: Reference) -> Result<Target> {
    let location = match reference {
        Reference::Executable => process.executable.lock().clone(),
        Reference::Directory => process.fs().map(|fs| fs.cwd()),
        Reference::Root => process.fs().map(|fs| fs.root()),
        Reference::Descriptor(fd) => return Ok(Target::File(descriptor(process, fd)?.file)),
    };
    location.map(Target::Location).ok_or(Errno::ENOENT)
}

pub fn descriptor_info(
    Descriptor { file, close_on_exec }: &Descriptor,
    mut flags: OpenFlags,
    offset: Option<u64>,
) -> Result<Vec<u8>> {
    flags.set(OpenFlags::O_CLOEXEC, *close_on_exec);
    let (mount, inode) = file.location().map_or((0, 0), |location| (location.mount().id, location.identity().1));
    line(format_args!("pos:\t{}\nflags:\t0{:o}\nmnt_id:\t{mount}\nino:\t{inode}", offset.unwrap_or(0), flags.bits()))
}

/// Nothing, if the guest has unmapped it.
fn guest_bytes(range: Range) -> Vec<u8> {
    InBytes(range.start).read(range.end.saturating_sub(range.start)).unwrap_or_default()
}

/// A program that gives itself a title overwrites the last NUL, and may run on into its environment.
fn command_line(arguments: Range, environment: Range) -> Vec<u8> {
    let mut text = guest_bytes(arguments);
    if text.last().is_some_and(|byte| *byte != 0) && environment.start == arguments.end {
        text.extend(guest_bytes(environment));
        text.truncate(text.iter().position(|byte| *byte == 0).map_or(text.len(), |end| end + 1));
    }
    text
}

fn state(process: &Process, thread: &Thread) -> Live {
    let (usage, scheduling, mut cpus) = (process.usage(), *thread.scheduling.lock(), CpuSet::default());
    let _ = thread.carrier.with_handle(|handle| host::query(handle, Query::Affinity(&mut cpus)));
    let slots = descriptors(process).last().map_or(0, |last| *last as usize + 1);
    let (ignored, caught) = (process.actions.matching(Action::is_ignore), process.actions.matching(Action::is_handler));
    let name = trim_name(&*thread.name.lock());
    let no_new_privileges = process.settings.lock().no_new_privileges;
    Live {
        name,
        is_running: !thread.is_sleeping(),
        credentials: (*thread.credentials()).clone(),
        threads: process.thread_count(),
        usage,
        reaped_usage: coordination::with_member(|member| member.children_usage(process.pid)),
        numbers: Numbers {
            umask: process.fs().map_or(0, |fs| fs.umask()),
            nice: scheduling.nice,
            policy: scheduling.policy,
            realtime_priority: scheduling.priority,
            descriptor_slots: slots.next_power_of_two().max(64),
            no_new_privileges,
            resident_limit: process.limits.soft(RLIMIT_RSS),
            signal_limit: process.limits.soft(RLIMIT_SIGPENDING),
        },
        signals: Signals {
            queued: thread.pending.count() + process.pending.count(),
            pending: thread.pending.set().0,
            shared_pending: process.pending.set().0,
            blocked: thread.blocked().0,
            ignored: ignored.0,
            caught: caught.0,
        },
        memory: Some(maps::measure(&process.memory, usage.peak_resident as usize)),
        cpus: (0..super::cpus::count())
            .filter(|cpu| cpus.0.get(*cpu as usize / 64).is_some_and(|word| word >> (cpu % 64) & 1 != 0))
            .collect(),
    }
}

/// The name and the unit of each resource, by its `RLIMIT_*`.
const RESOURCES: [(&str, &str); 16] = [
    ("cpu time", "seconds"),
    ("file size", "bytes"),
    ("data size", "bytes"),
    ("stack size", "bytes"),
    ("core file size", "bytes"),
    ("resident set", "bytes"),
    ("processes", "processes"),
    ("open files", "files"),
    ("locked memory", "bytes"),
    ("address space", "bytes"),
    ("file locks", "locks"),
    ("pending signals", "signals"),
    ("msgqueue size", "bytes"),
    ("nice priority", ""),
    ("realtime priority", ""),
    ("realtime timeout", "us"),
];

fn limits(process: &Process) -> Vec<u8> {
    let row = |name: &str, soft: &str, hard: &str, unit: &str| {
        format!("{name:25} {soft:20} {hard:20} {unit:0$}\n", if unit.is_empty() { 0 } else { 10 })
    };
    let bound = |value| if value == UNLIMITED { "unlimited".into() } else { format!("{value}") };
    let rows = RESOURCES.iter().zip(process.limits.all());
    let rows =
        rows.map(|((name, unit), Limit { soft, hard })| row(&format!("Max {name}"), &bound(soft), &bound(hard), unit));
    (row("Limit", "Soft Limit", "Hard Limit", "Units") + &rows.collect::<String>()).into()
}
