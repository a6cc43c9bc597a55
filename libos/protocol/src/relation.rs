//! An index from one key to many values.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// A set of pairs, looked up by the first part. A key with no values takes no room.
#[derive(Serialize, Deserialize)]
pub struct Relation<K: Ord, V: Ord>(BTreeMap<K, BTreeSet<V>>);

impl<K: Ord, V: Ord> Default for Relation<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, V: Ord + Copy> Relation<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        self.0.entry(key).or_default().insert(value);
    }

    pub fn remove(&mut self, key: K, value: V) {
        if self.0.get_mut(&key).is_some_and(|values| values.remove(&value) && values.is_empty()) {
            self.0.remove(&key);
        }
    }

    pub fn set(&mut self, key: K, value: V, present: bool) {
        if present { self.insert(key, value) } else { self.remove(key, value) }
    }

    pub fn has(&self, key: K) -> bool {
        self.0.contains_key(&key)
    }

    pub fn contains(&self, key: K, value: V) -> bool {
        self.0.get(&key).is_some_and(|values| values.contains(&value))
    }

    pub fn get(&self, key: K) -> impl Iterator<Item = V> + '_ {
        self.0.get(&key).into_iter().flatten().copied()
    }

    /// A copy of the values, for a caller that changes things as it goes.
    pub fn list(&self, key: K) -> Vec<V> {
        self.get(key).collect()
    }

    pub fn take(&mut self, key: K) -> BTreeSet<V> {
        self.0.remove(&key).unwrap_or_default()
    }
}
