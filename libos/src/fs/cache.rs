//! What lookups found, or didn't, where nothing changes. A shard that fills up is emptied.

use super::{Location, path};
use crate::errno::{Errno, Result};
use crate::sync::Mutex;
use alloc::boxed::Box;
use hashbrown::HashTable;

const SHARDS: usize = 64;
const ENTRIES_PER_SHARD: usize = 448;
/// Longer paths aren't kept, so the cache is bounded in bytes too.
const LONGEST_KEY: usize = 512;

/// What an absolute path is a key to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Key {
    /// One entry of a directory, whose own path has no link in it.
    Entry,
    /// A whole lookup, which ends the same for every user.
    Lookup,
    /// The same, through a last link.
    LookupFollowing,
}

struct Cached {
    hash: u64,
    key: Key,
    path: Box<[u8]>,
    /// `None` if there is no such file.
    found: Option<Location>,
}

#[repr(align(64))]
struct Shard(Mutex<HashTable<Cached>>);

static CACHE: [Shard; SHARDS] = [const { Shard(Mutex::new(HashTable::new())) }; SHARDS];

#[inline]
fn shard_of(key: Key, path: &[u8]) -> (u64, &'static Shard) {
    let hash = path::hash(path) ^ key as u64;
    (hash, &CACHE[(hash >> 32) as usize % SHARDS])
}

#[inline]
pub(super) fn get(key: Key, path: &[u8]) -> Option<Result<Location>> {
    let (hash, shard) = shard_of(key, path);
    let table = shard.0.lock();
    let cached = table.find(hash, |cached| cached.key == key && *cached.path == *path)?;
    Some(cached.found.clone().ok_or(Errno::ENOENT))
}

/// Keeps an outcome, unless it is a failure that may pass.
pub(super) fn put(key: Key, path: &[u8], outcome: Result<&Location>) {
    if path.len() > LONGEST_KEY || outcome.is_err_and(|errno| errno != Errno::ENOENT) {
        return;
    }
    let (hash, shard) = shard_of(key, path);
    let mut table = shard.0.lock();
    if table.len() >= ENTRIES_PER_SHARD {
        table.clear();
    }
    table.insert_unique(hash, Cached { hash, key, path: path.into(), found: outcome.ok().cloned() }, |cached| {
        cached.hash
    });
}

/// The directory entry at `path`. The first time, `find` is asked, with no lock held.
pub(super) fn entry(path: &[u8], find: impl FnOnce() -> Result<Location>) -> Result<Location> {
    get(Key::Entry, path).unwrap_or_else(|| {
        let outcome = find();
        put(Key::Entry, path, outcome.as_ref().map_err(|errno| *errno));
        outcome
    })
}
