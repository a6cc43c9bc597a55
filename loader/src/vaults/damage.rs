//! Finding the damaged entries of a vault, and saving the others.

use super::copy::{Destination, Sieve, Source, copy, second_name};
use super::folder::Open;
use crate::error::{Error, Result};
use crate::text::say;
use indicatif::ProgressBar;
use pal_abi::FileKind;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// Reads all of one entry. Of a directory, it gives the identity and the names.
fn read_whole(vault: &mut Open<'_>, path: &Path, progress: &ProgressBar) -> Result<Option<Listing>> {
    let entry = vault.entry(path)?;
    if entry.kind == FileKind::Regular {
        vault.read(path, &mut |_, bytes| {
            progress.inc(bytes.len() as u64);
            Ok(())
        })?;
    }
    let names = (entry.kind == FileKind::Directory).then(|| vault.names(path)).transpose()?;
    Ok(names.map(|names| Listing { identity: entry.identity, names }))
}

struct Listing {
    identity: Option<(u64, u64)>,
    names: Vec<PathBuf>,
}

fn report(Error(message): Error, count: &mut usize, progress: &ProgressBar) {
    progress.suspend(|| say(&message));
    *count += 1;
}

/// Reads everything. It names each entry that can't be read, and gives their number.
pub fn survey(vault: &mut Open<'_>, progress: &ProgressBar) -> usize {
    let (mut pending, mut seen, mut damaged) = (vec![PathBuf::new()], HashSet::new(), 0);
    while let Some(path) = pending.pop() {
        match read_whole(vault, &path, progress) {
            Ok(None) => {}
            Ok(Some(Listing { identity, names })) if seen.insert(identity) => {
                pending.extend(names.iter().rev().map(|name| path.join(name)));
            }
            Ok(Some(_)) => report(second_name(&path), &mut damaged, progress),
            Err(error) => report(error, &mut damaged, progress),
        }
    }
    damaged
}

/// Copies the entries that are whole. It names the others, and gives their number.
pub fn salvage(vault: &mut Open<'_>, to: &mut impl Destination, progress: &ProgressBar) -> Result<usize> {
    let mut damaged = 0;
    // Each is read beforehand, so that no part of a damaged one is ever written.
    let keeps = |vault: &mut Open<'_>, path: &Path| {
        progress.tick();
        let outcome = read_whole(vault, path, &ProgressBar::hidden());
        Ok(outcome.map_err(|error| report(error, &mut damaged, progress)).is_ok())
    };
    copy(&mut Sieve { source: vault, keeps }, to, progress)?;
    Ok(damaged)
}
