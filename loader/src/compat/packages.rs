//! Weighted completeness: the share of a system's packages, by weight, whose every system call is served.

use super::libraries::Linker;
use super::{Holdings, elf};
use crate::error::{Error, Result, fail, reason};
use crate::paths;
use crate::text::{excerpt, show};
use indicatif::ProgressBar;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const MAX_LIST_MIB: u64 = 64;

/// How often each package is installed.
pub type Weights = BTreeMap<String, f64>;

#[derive(Default)]
pub struct Completeness {
    /// The packages that have x86-64 code and a weight.
    pub packages: usize,
    pub complete_packages: usize,
    pub weight: f64,
    pub complete_weight: f64,
    /// The weight of the list's packages that are installed here, with code or without.
    pub installed_weight: f64,
    /// For each call that we lack, the weight of the packages that hold it.
    pub obstacles: BTreeMap<&'static str, f64>,
}

/// Reads lines of `RANK NAME COUNT ...`, as in popcon's `by_inst`, or of `NAME COUNT`.
pub fn read_weights(path: &Path) -> Result<Weights> {
    let bytes = elf::head(path, (MAX_LIST_MIB << 20) + 1)?;
    if bytes.len() as u64 > MAX_LIST_MIB << 20 {
        fail!("{} is too large: the limit is {MAX_LIST_MIB} MiB", show(path));
    }
    let text = String::from_utf8_lossy(&bytes);
    let mut weights = Weights::new();
    for (index, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
        let words: Vec<_> = line.split([' ', '\t', ',']).filter(|word| !word.is_empty()).collect();
        let (name, count) = match words[..] {
            [] => continue,
            [first, ..] if first.starts_with(['#', '-']) => continue,
            [rank, "Total", ..] if rank.parse::<u64>().is_ok() => continue,
            [rank, name, count, ..] if rank.parse::<u64>().is_ok() => (name, count),
            [name, count] => (name, count),
            _ => ("", ""),
        };
        match count.parse::<f64>() {
            Ok(count) if count.is_finite() && count >= 0.0 => *weights.entry(name.into()).or_default() += count,
            _ => fail!(
                "{}:{}: `{}` is neither `NAME COUNT` nor a line of popcon's by_inst; if the file is compressed, unpack it",
                show(path),
                index + 1,
                excerpt(line)
            ),
        }
    }
    Ok(weights)
}

/// The files that list each installed package's own.
fn installed(database: &Path) -> Result<BTreeMap<String, Vec<PathBuf>>> {
    let entries = fs::read_dir(database.join("info")).map_err(|error| {
        Error(format!("can't read dpkg's database in {}: {}; name one with --dpkg", show(database), reason(&error)))
    })?;
    let mut packages = BTreeMap::<_, Vec<_>>::new();
    for entry in entries.flatten() {
        if let Some(name) = entry.file_name().to_str().and_then(|name| name.strip_suffix(".list")?.split(':').next()) {
            packages.entry(name.to_owned()).or_default().push(entry.path());
        }
    }
    Ok(packages)
}

fn is_code(path: &Path) -> bool {
    let is_library = path.file_name().is_some_and(|name| name.to_string_lossy().contains(".so"));
    path.symlink_metadata().is_ok_and(|file| file.is_file() && (is_library || file.mode() & 0o111 != 0))
        && elf::is_native(path)
}

/// Without `weights`, each package counts once.
pub fn measure(database: &Path, weights: Option<&Weights>) -> Result<Completeness> {
    let (packages, mut linker, mut result) = (installed(database)?, Linker::new(), Completeness::default());
    let progress = ProgressBar::new(packages.len() as u64);
    for (name, lists) in progress.wrap_iter(packages.iter()) {
        let Some(weight) = weights.map_or(Some(1.0), |weights| weights.get(name).copied()) else { continue };
        result.installed_weight += weight;
        let lists: Vec<_> = lists.iter().filter_map(|list| fs::read(list).ok()).collect();
        let files = lists.iter().flat_map(|list| list.split(|byte| *byte == b'\n')).map(paths::from_bytes);
        let held: Vec<_> =
            files.filter(|path| is_code(path)).filter_map(|path| Holdings::of(path, &mut linker).ok()).collect();
        if held.is_empty() {
            continue;
        }
        let lacking: BTreeSet<_> = held.iter().flat_map(Holdings::lacking).map(|(call, _)| call.name).collect();
        result.packages += 1;
        result.weight += weight;
        if lacking.is_empty() {
            result.complete_packages += 1;
            result.complete_weight += weight;
        }
        lacking.into_iter().for_each(|call| *result.obstacles.entry(call).or_default() += weight);
    }
    progress.finish_and_clear();
    Ok(result)
}
