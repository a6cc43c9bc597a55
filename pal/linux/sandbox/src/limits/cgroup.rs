//! A memory cgroup for the sandbox, beneath the caller's own.

use rustix::fs::{self, Access};
use std::fs::{File, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

const ROOT: &str = "/sys/fs/cgroup";
/// The kernel lets a cgroup go a moment after its last process.
const REMOVAL_TRIES: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Version {
    One,
    Two,
}

pub struct Cgroup {
    version: Version,
    path: PathBuf,
    /// Where the launcher was moved to: under version 2, a cgroup has either processes or children with limits.
    siding: Option<PathBuf>,
}

fn read(cgroup: &Path, file: &str) -> String {
    std::fs::read_to_string(cgroup.join(file)).unwrap_or_default()
}

fn open(cgroup: &Path, file: &str) -> io::Result<File> {
    OpenOptions::new().write(true).open(cgroup.join(file))
}

fn write(cgroup: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    open(cgroup, file)?.write_all(value.to_string().as_bytes())
}

fn lists(cgroup: &Path, file: &str, word: &str) -> bool {
    read(cgroup, file).split_whitespace().any(|listed| listed == word)
}

fn move_all(from: &Path, to: &Path) -> io::Result<()> {
    read(from, "cgroup.procs").lines().try_for_each(|process| write(to, "cgroup.procs", process))
}

/// The memory cgroup that a line of `/proc/self/cgroup` names: its hierarchy's usual place, and its path there.
fn parse(line: &str) -> Option<(Version, PathBuf, &str)> {
    let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
    match controllers {
        "" => Some((Version::Two, ROOT.into(), path)),
        _ if controllers.split(',').any(|name| name == "memory") => {
            Some((Version::One, Path::new(ROOT).join(controllers), path))
        }
        _ => None,
    }
}

/// This process's cgroup, if one with a limit on memory can be made beneath it. `company` is how many processes of
/// Graphene's are in it.
fn find_own(company: usize) -> Option<(Version, PathBuf)> {
    let table = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    table.lines().filter_map(parse).find_map(|(version, hierarchy, path)| {
        // A container may be shown its own cgroup in place of the hierarchy's root.
        let places = [hierarchy.join(path), hierarchy];
        let own = places.into_iter().find(|place| lists(place, "cgroup.procs", &std::process::id().to_string()))?;
        let is_delegated = || {
            lists(&own, "cgroup.subtree_control", "memory")
                || lists(&own, "cgroup.controllers", "memory") && read(&own, "cgroup.procs").lines().count() == company
        };
        (fs::access(&own, Access::WRITE_OK).is_ok() && (version == Version::One || is_delegated()))
            .then_some((version, own))
    })
}

/// Which kind of cgroup a sandbox would get from this process's place.
pub fn describe() -> Option<&'static str> {
    find_own(1).map(|(version, _)| if version == Version::One { "cgroup v1" } else { "cgroup v2" })
}

impl Cgroup {
    /// For the warden to call. Also gives the file to which a process writes `0` to join.
    pub fn create(limit: u64) -> Option<(Self, OwnedFd)> {
        let (version, own) = find_own(2)?;
        let name = format!("graphene-{:016x}", RandomState::new().hash_one(0));
        let mut cgroup = Self { version, path: own.join(&name), siding: None };
        if version == Version::Two && !lists(&own, "cgroup.subtree_control", "memory") {
            let siding = cgroup.siding.insert(own.join(format!("{name}-launcher")));
            std::fs::create_dir(&siding).and_then(|()| move_all(&own, siding)).ok()?;
            write(&own, "cgroup.subtree_control", "+memory").ok()?;
        }
        std::fs::create_dir(&cgroup.path).and_then(|()| cgroup.set_limit(limit)).ok()?;
        let door = open(&cgroup.path, if version == Version::One { "tasks" } else { "cgroup.procs" }).ok()?;
        Some((cgroup, door.into()))
    }

    fn set_limit(&self, limit: u64) -> io::Result<()> {
        let set = |file, value| write(&self.path, file, value);
        let swap = match self.version {
            Version::One => {
                set("memory.limit_in_bytes", limit)?;
                // A new cgroup may inherit the setting with which it would hang at its limit.
                set("memory.oom_control", 0)?;
                set("memory.memsw.limit_in_bytes", limit).or_else(|_| set("memory.swappiness", 0))
            }
            Version::Two => {
                set("memory.max", limit)?;
                set("memory.swap.max", 0)
            }
        };
        // A host that doesn't count swap has no such file, which matters only if it has swap.
        if rustix::system::sysinfo().totalswap == 0 { Ok(()) } else { swap }
    }

    /// The bytes in memfds and shared mappings.
    pub fn shared_memory(&self) -> u64 {
        let table = read(&self.path, "memory.stat");
        table.lines().find_map(|line| line.strip_prefix("shmem ")?.parse().ok()).unwrap_or(0)
    }

    /// Whether the kernel has killed a process because of the limit.
    pub fn has_overflowed(&self) -> bool {
        let has_counted = |file, key: &str| {
            read(&self.path, file).lines().any(|line| line.strip_prefix(key).is_some_and(|count| count != "0"))
        };
        match self.version {
            Version::One => {
                // Kills for a shortage of the whole machine's are counted too, and can come at any size.
                let number = |file| read(&self.path, file).trim().parse::<u64>().unwrap_or(0);
                let peak = number("memory.max_usage_in_bytes").max(number("memory.memsw.max_usage_in_bytes"));
                has_counted("memory.oom_control", "oom_kill ") && peak >= number("memory.limit_in_bytes") / 8 * 7
            }
            Version::Two => has_counted("memory.events", "oom ") && has_counted("memory.events", "oom_kill "),
        }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for _ in 0..REMOVAL_TRIES {
            if fs::rmdir(&self.path) != Err(rustix::io::Errno::BUSY) {
                break;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        if let (Some(siding), Some(own)) = (&self.siding, self.path.parent()) {
            let _ = write(own, "cgroup.subtree_control", "-memory");
            let _ = move_all(siding, own);
            let _ = fs::rmdir(siding);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hierarchies_with_memory_are_taken() {
        assert_eq!(parse("0::/user.slice/a:b"), Some((Version::Two, ROOT.into(), "user.slice/a:b")));
        assert_eq!(parse("4:cpu,memory:/"), Some((Version::One, "/sys/fs/cgroup/cpu,memory".into(), "")));
        assert_eq!(parse("8:pids:/"), None);
    }
}
