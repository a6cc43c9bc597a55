//! The private memory of processes, for a host that gives the sandbox no cgroup.

use super::census::{self, Task};

/// A thread's stack and records in the kernel.
const THREAD_COST: u64 = 24 << 10;

/// The sum of some rows of a table in /proc, in bytes. `None` if the first is missing.
fn sum(table: &str, rows: &[&str]) -> Option<u64> {
    let row = |name: &&str| {
        let value = table.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
        value.split_whitespace().next()?.parse::<u64>().ok()
    };
    row(rows.first()?)?;
    Some(rows.iter().filter_map(row).sum::<u64>() << 10)
}

/// A process whose first thread has ended shows its memory only in the others.
fn from_any_thread(process: &Task, read: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    read(&format!("/proc/{}", process.id)).or_else(|| process.thread_folders().iter().find_map(|folder| read(folder)))
}

fn rows_of(process: &Task, file: &str, rows: &[&str]) -> Option<u64> {
    from_any_thread(process, |folder| sum(&census::read(&format!("{folder}/{file}")).ok()?, rows))
}

/// Quick, but a page counts once for each process that shares it since a `fork`.
pub fn at_most(process: &Task) -> u64 {
    rows_of(process, "status", &["RssAnon", "VmSwap", "VmPTE"]).unwrap_or(0) + process.threads * THREAD_COST
}

/// Counts each page once, for which the kernel walks them all.
pub fn share_of(process: &Task) -> u64 {
    match rows_of(process, "smaps_rollup", &["Pss_Anon", "SwapPss"]) {
        Some(pages) => pages + rows_of(process, "status", &["VmPTE"]).unwrap_or(0) + process.threads * THREAD_COST,
        None => at_most(process),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_found_by_their_whole_names() {
        let table = "Pss:  9 kB\nPss_Anon:\t 2 kB\nSwapPss: 1 kB\n";
        assert_eq!([sum(table, &["Pss_Anon", "SwapPss", "Other"]), sum(table, &["Swap", "Pss"])], [Some(3072), None]);
    }
}
