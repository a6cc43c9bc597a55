//! The sandbox's processes, as the host's /proc shows them.

use rustix::fs::{self, CWD, Dir, Mode, OFlags};
use rustix::process::{self, Signal};
use std::collections::BTreeSet;
use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

/// The name of a monitor and of its helpers. Its other children are picoprocesses, which can't rename themselves.
pub const MONITOR_NAME: &CStr = c"graphene-mon";
pub const GUEST_NAME: &CStr = c"graphene-guest";

/// `PF_EXITING`, in a task's flags.
const EXITING: u64 = 4;
/// The milliseconds in /proc's unit of time, which is fixed for x86-64.
const TICK: u64 = 10;
/// How often a list of children is read again because one of them has gone meanwhile.
const TRIES: usize = 8;

/// A process or a thread.
#[derive(Debug, PartialEq, Eq)]
pub struct Task {
    pub id: u32,
    pub threads: u64,
    /// With that of the children that it has reaped.
    pub cpu_time: Duration,
    /// Whether it is running, or in a wait that no signal handler ends.
    pub is_busy: bool,
    pub is_ending: bool,
    pub is_picoprocess: bool,
    parent: u32,
    /// With the ID, it tells a process from any that has had that ID.
    started: u64,
    is_monitor: bool,
    is_guest: bool,
}

fn read_at(directory: impl AsFd, path: &str) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(2048);
    File::from(fs::openat(directory, path, OFlags::CLOEXEC, Mode::empty())?).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

pub fn read(path: &str) -> io::Result<String> {
    read_at(CWD, path)
}

/// The numbers in another namespace's /proc would name other processes.
pub fn require_own_proc() -> io::Result<()> {
    let is_own = std::fs::read_link("/proc/self")?.as_os_str() == std::process::id().to_string().as_str();
    if is_own { Ok(()) } else { Err(io::Error::other("/proc is of another PID namespace")) }
}

fn open_directory(path: &str) -> io::Result<OwnedFd> {
    Ok(fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

impl Task {
    /// `None` if it is gone.
    pub fn find(id: u32) -> Option<Self> {
        Self::parse(&read(&format!("/proc/{id}/stat")).ok()?)
    }

    fn parse(stat: &str) -> Option<Self> {
        let ((id, _), (before, after)) = (stat.split_once(' ')?, stat.rsplit_once(") ")?);
        let fields: Vec<_> = after.split(' ').collect();
        // proc_pid_stat(5) numbers the fields from 1, and the name is the second.
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let ticks: u64 = (14..=17).map(field).sum::<Option<_>>()?;
        let (name, threads) = (before.split_once('(')?.1.as_bytes(), field(20)?);
        Some(Self {
            id: id.parse().ok()?,
            threads,
            cpu_time: Duration::from_millis(ticks * TICK),
            is_busy: matches!(fields[0], "R" | "D"),
            is_ending: threads <= 1 && field(9)? & EXITING != 0,
            is_picoprocess: false,
            parent: field(4)? as u32,
            started: field(22)?,
            is_monitor: name == MONITOR_NAME.to_bytes(),
            is_guest: name == GUEST_NAME.to_bytes(),
        })
    }

    /// The folders of its threads in /proc.
    pub fn thread_folders(&self) -> Vec<String> {
        let path = format!("/proc/{}/task", self.id);
        let entries = open_directory(&path).ok().and_then(|folder| Dir::new(folder).ok()).into_iter().flatten();
        let ids =
            entries.map_while(Result::ok).filter_map(|entry| entry.file_name().to_str().ok()?.parse::<u32>().ok());
        ids.map(|id| format!("{path}/{id}")).collect()
    }

    fn children_now(&self) -> BTreeSet<u32> {
        let lists = self.thread_folders().into_iter().filter_map(|folder| read(&format!("{folder}/children")).ok());
        lists.flat_map(|list| list.split(' ').filter_map(|id| id.parse().ok()).collect::<Vec<_>>()).collect()
    }

    /// The kernel skips children if one that it has listed is reaped meanwhile. The flag says that none was.
    fn children(&self) -> (BTreeSet<u32>, bool) {
        let mut listed = self.children_now();
        for _ in 0..TRIES {
            let again = self.children_now();
            if listed.is_subset(&again) {
                return (listed, true);
            }
            listed = again;
        }
        (listed, false)
    }

    /// Its folder stands for the process, so no other that has got its number since is hit.
    pub fn kill(&self) {
        let Ok(folder) = open_directory(&format!("/proc/{}", self.id)) else { return };
        if read_at(&folder, "stat")
            .ok()
            .and_then(|stat| Self::parse(&stat))
            .is_some_and(|now| now.started == self.started)
        {
            let _ = process::pidfd_send_signal(&folder, Signal::KILL);
        }
    }
}

/// The launcher's descendants, less the children that it had before the sandbox.
pub struct Family {
    launcher: u32,
    strangers: BTreeSet<(u32, u64)>,
    /// What the launcher's process had used by then, perhaps as a shell.
    earlier_cpu_time: Duration,
}

/// One look at a [`Family`].
pub struct Census {
    pub members: Vec<Task>,
    pub cpu_time: Duration,
    /// Whether it has every process that was there at its start and still is.
    pub is_whole: bool,
}

impl Family {
    pub fn of(launcher: u32) -> io::Result<Self> {
        require_own_proc()?;
        read("/proc/thread-self/children")?;
        let task = Task::find(launcher).ok_or(io::ErrorKind::NotFound)?;
        let strangers = task.children().0.into_iter().filter_map(Task::find).map(|child| (child.id, child.started));
        Ok(Self { launcher, strangers: strangers.collect(), earlier_cpu_time: task.cpu_time })
    }

    /// Whether `thread` is the launcher's, or of one of its helpers. Those run no code of the guest's.
    pub fn is_staff(&self, thread: u32) -> bool {
        let is_helper = |task: Task| task.parent == self.launcher && !task.is_monitor && !task.is_guest;
        open_directory(&format!("/proc/{}/task/{thread}", self.launcher)).is_ok()
            || Task::find(thread).is_some_and(is_helper)
    }

    /// A parent is read before its children, so the time of one that is reaped meanwhile is never counted twice.
    pub fn census(&self) -> Census {
        let mut census = Census { members: Vec::new(), cpu_time: Duration::ZERO, is_whole: true };
        let mut parents = Vec::from_iter(Task::find(self.launcher));
        while let Some(parent) = parents.pop() {
            let (children, is_whole) = parent.children();
            census.is_whole &= is_whole;
            let is_launcher = parent.id == self.launcher;
            let is_member =
                |child: &Task| child.parent == parent.id && !self.strangers.contains(&(child.id, child.started));
            for child in children.into_iter().filter_map(Task::find).filter(is_member) {
                match (parent.is_monitor, child.is_monitor) {
                    (true, false) => census.members.push(Task { is_picoprocess: true, ..child }),
                    _ => parents.push(child),
                }
            }
            if is_launcher {
                census.cpu_time = parent.cpu_time.saturating_sub(self.earlier_cpu_time);
            } else {
                census.members.push(parent);
            }
        }
        census.cpu_time += census.members.iter().map(|member| member.cpu_time).sum();
        census
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pose_as_other_fields() {
        let task = Task::parse("7 (a) R 9 (b) S 3 7 7 0 -1 4 0 0 0 0 100 20 3 77 20 0 1 0 5").unwrap();
        assert_eq!((task.id, task.parent, task.cpu_time), (7, 3, Duration::from_secs(2)));
        assert!(task.is_ending && !task.is_busy && !task.is_monitor);
    }

    #[test]
    fn a_process_whose_first_thread_has_ended_lives_on() {
        assert!(!Task::parse("7 (a) Z 3 7 7 0 -1 4 0 0 0 0 0 0 0 0 20 0 2 0 5").unwrap().is_ending);
    }
}
