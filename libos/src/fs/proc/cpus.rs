//! Sets of CPUs, in the two forms of cpuset(7).

use crate::host;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

/// The guest's machine has CPUs 0 to this, less one: each a core of its own, in one package.
pub fn count() -> u32 {
    host::start().cpu_count
}

/// Such as `0-2,5`. The CPUs come in order.
pub fn list(cpus: impl IntoIterator<Item = u32>) -> String {
    let cpus: Vec<_> = cpus.into_iter().collect();
    let runs = cpus.chunk_by(|cpu, next| cpu + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => format!("{}", run[0]),
    });
    runs.collect::<Vec<_>>().join(",")
}

/// Such as `f,00000027`, with a bit for each of `count` CPUs.
pub fn mask(cpus: impl IntoIterator<Item = u32>, count: u32) -> String {
    let mut words = alloc::vec![0u32; count.div_ceil(32) as usize];
    cpus.into_iter().filter(|cpu| *cpu < count).for_each(|cpu| words[cpu as usize / 32] |= 1 << (cpu % 32));
    let digits = |index: usize| (count as usize - 32 * index).min(32).div_ceil(4);
    let groups = words.iter().enumerate().rev().map(|(index, word)| format!("{word:00$x}", digits(index)));
    groups.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_are_written_as_linux_writes_them() {
        assert_eq!([list([0, 1, 2, 5, 7, 8]), list([3]), list([])], ["0-2,5,7-8", "3", ""]);
        assert_eq!([mask(0..2, 2), mask([0], 8), mask([0, 1, 2, 5, 35], 36)], ["3", "01", "8,00000027"]);
    }
}
