//! The keys of `[limits]`, and how their values are written.

use crate::error::{Result, fail};
use crate::text::{excerpt, nearest};
use linux_sandbox::Limits;
use pal_abi::launch::Limit;
use std::time::Duration;

const LEAST_MEMORY: u64 = 4 << 20;
const LEAST_TMP_SIZE: u64 = 4 << 10;
/// The standard streams, and the program's file.
const LEAST_OPEN_FILES: u64 = 4;
/// Linux's ceilings on process IDs and on descriptors.
const MOST_TASKS: u64 = 1 << 22;
const MOST_OPEN_FILES: u64 = 1 << 20;
const MOST_BYTES: u64 = 1 << 60;
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// A number of bytes. Every unit is a power of 1,024, however it is spelt.
pub fn size(key: &str, text: &str) -> Result<u64> {
    match parse_size::Config::new().with_binary().parse_size(text.trim()) {
        Ok(bytes) if bytes <= MOST_BYTES => Ok(bytes),
        Ok(_) | Err(parse_size::Error::PosOverflow) => fail!("`{key}` is too large a size"),
        Err(_) => fail!("`{key}` can't be \"{}\"; write a size such as \"512M\" or \"2G\"", excerpt(text)),
    }
}

/// In the largest unit that holds it whole.
pub fn spell_size(bytes: u64) -> String {
    let power = (bytes.trailing_zeros() / 10).min(4).min(bytes.max(1).ilog2() / 10);
    format!("{}{}", bytes >> (10 * power), ["", "K", "M", "G", "T"][power as usize])
}

fn size_from(key: &str, text: &str, least: u64) -> Result<u64> {
    match size(key, text)? {
        bytes if bytes < least => {
            fail!("`{key}` is only {bytes} bytes, and the least is {}; give a unit, as in \"512M\"", spell_size(least))
        }
        bytes => Ok(bytes),
    }
}

fn count(key: &str, text: &str, least: u64, most: u64) -> Result<u64> {
    match text.trim().parse() {
        Ok(count) if (least..=most).contains(&count) => Ok(count),
        _ => fail!("`{key}` can't be \"{}\"; it is a whole number from {least} to {most}", excerpt(text)),
    }
}

/// A bare number is in seconds.
fn time(key: &str, text: &str) -> Result<Duration> {
    // In lower case, since `5M` would be five months.
    let words = text.trim().to_lowercase();
    let seconds = words.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    match seconds.or_else(|| humantime::parse_duration(&words).ok()) {
        Some(Duration::ZERO) => fail!("`{key}` can't be 0; for no limit, leave it out"),
        Some(time) if time <= LONGEST => Ok(time),
        Some(_) => fail!("`{key}` is too long a time; for no limit, leave it out"),
        None => fail!("`{key}` can't be \"{}\"; write a time such as \"30s\", \"5m\" or \"1h 30m\"", excerpt(text)),
    }
}

pub fn set(limits: &mut Limits, key: &str, text: &str) -> Result<()> {
    let Some(index) = Limit::KEYS.iter().position(|known| *known == key) else {
        match nearest(key, &Limit::KEYS) {
            Some(spelling) => fail!("there is no limit `{}`; did you mean `{spelling}`?", excerpt(key)),
            None => fail!("there is no limit `{}`; the limits are {}", excerpt(key), Limit::KEYS.join(", ")),
        }
    };
    match Limit::ALL[index] {
        Limit::Memory => limits.memory = Some(size_from(key, text, LEAST_MEMORY)?),
        Limit::Processes => limits.processes = Some(count(key, text, 1, MOST_TASKS)?),
        Limit::Threads => limits.threads = Some(count(key, text, 1, MOST_TASKS)?),
        Limit::OpenFiles => limits.open_files = Some(count(key, text, LEAST_OPEN_FILES, MOST_OPEN_FILES)?),
        Limit::TmpSize => limits.tmp_size = Some(size_from(key, text, LEAST_TMP_SIZE)?),
        Limit::CpuTime => limits.cpu_time = Some(time(key, text)?),
        Limit::WallTime => limits.wall_time = Some(time(key, text)?),
    }
    Ok(())
}

/// Applies a `--limit KEY=VALUE`.
pub fn set_by_flag(limits: &mut Limits, word: &str) -> Result<()> {
    let Some((key, text)) = word.split_once('=') else { fail!("--limit needs KEY=VALUE, as in --limit memory=512M") };
    set(limits, key.trim(), text).map_err(|error| error.at("--limit"))
}

/// The value in force, as a user would write it.
pub fn value(limits: &Limits, limit: Limit) -> Option<String> {
    let time = |time| humantime::format_duration(time).to_string().replace(' ', "");
    match limit {
        Limit::Memory => limits.memory.map(spell_size),
        Limit::Processes => limits.processes.map(|count| count.to_string()),
        Limit::Threads => limits.threads_in_force().map(|count| count.to_string()),
        Limit::OpenFiles => limits.open_files.map(|count| count.to_string()),
        Limit::TmpSize => limits.tmp_size.map(spell_size),
        Limit::CpuTime => limits.cpu_time.map(time),
        Limit::WallTime => limits.wall_time.map(time),
    }
}

/// `KEY=VALUE` for each limit in force.
pub fn in_force(limits: &Limits) -> Vec<String> {
    Limit::ALL.iter().filter_map(|&limit| Some(format!("{}={}", limit.key(), value(limits, limit)?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(words: &[&str]) -> Result<Vec<String>> {
        let mut limits = Limits::default();
        words.iter().try_for_each(|word| set_by_flag(&mut limits, word)).map(|()| in_force(&limits))
    }

    #[test]
    fn sizes_and_times_have_many_spellings() {
        for size in ["512M", "512MiB", "512 mb", "536870912", "0.5G", " 524288k "] {
            assert_eq!(after(&[&format!("memory={size}")]).unwrap(), ["memory=512M"]);
        }
        for time in ["90", "90s", "1m 30s", "1M30S", "1.5m", "90000ms", "90 seconds"] {
            assert_eq!(after(&[&format!("cpu_time={time}")]).unwrap(), ["cpu_time=1m30s"]);
        }
    }

    #[test]
    fn processes_bring_a_limit_on_threads() {
        assert_eq!(after(&["processes=9", "processes=8"]).unwrap(), ["processes=8", "threads=8200"]);
        assert_eq!(after(&["threads=9", "processes=8"]).unwrap(), ["processes=8", "threads=9"]);
    }

    #[test]
    fn a_wrong_value_is_explained() {
        for (word, advice) in [
            ("memory=512", "give a unit"),
            ("memory=-1G", "write a size"),
            ("memory=99999999999999999999T", "too large"),
            ("tmp_size=0", "the least is 4K"),
            ("processes=0", "from 1 to"),
            ("wall_time=0s", "leave it out"),
            ("wall_time=inf", "write a time"),
            ("wall_time=1e18", "too long"),
            ("memroy=1G", "did you mean `memory`"),
            ("memory", "KEY=VALUE"),
        ] {
            let error = after(&[word]).unwrap_err().0;
            assert!(error.contains(advice), "{word}: {error}");
        }
    }
}
