//! Sums the counts of `--stats`.

use pal_abi::launch::{EnclaveStats, Stats};
use serde_json::json;
use std::collections::BTreeMap;

/// More than Linux has system calls.
const MAX_NAMES: usize = 1024;
const MAX_NAME_LENGTH: usize = 64;

#[derive(Default)]
pub struct Totals {
    patched: u64,
    rewritten: u64,
    trapped: u64,
    syscalls: BTreeMap<String, u64>,
    sgx: Option<EnclaveStats>,
}

impl Totals {
    pub fn add(&mut self, stats: Stats) {
        self.patched = self.patched.saturating_add(stats.patched);
        self.rewritten = self.rewritten.saturating_add(stats.rewritten);
        self.trapped = self.trapped.saturating_add(stats.trapped);
        for (name, count) in stats.syscalls {
            let is_name = name.len() <= MAX_NAME_LENGTH && name.bytes().all(|byte| byte.is_ascii_graphic());
            let fits = self.syscalls.len() < MAX_NAMES || self.syscalls.contains_key(&name);
            let total = self.syscalls.entry(if is_name && fits { name } else { "other".into() }).or_default();
            *total = total.saturating_add(count);
        }
    }

    pub fn add_enclave(&mut self, stats: EnclaveStats) {
        let total = self.sgx.get_or_insert_default();
        total.enclaves = total.enclaves.saturating_add(stats.enclaves);
        total.exits = total.exits.saturating_add(stats.exits);
        total.async_exits = total.async_exits.saturating_add(stats.async_exits);
        total.exitless_calls = total.exitless_calls.saturating_add(stats.exitless_calls);
    }

    pub fn to_json(&self) -> serde_json::Value {
        let mut totals = json!({
            "entries": { "patched": self.patched, "rewritten": self.rewritten, "trapped": self.trapped },
            "syscalls": self.syscalls,
        });
        if let Some(sgx) = self.sgx {
            totals["sgx"] = json!(sgx);
        }
        totals
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_summed_and_saturate() {
        let mut totals = Totals::default();
        let syscalls = vec![("read".into(), 2), ("\u{9b}2J".into(), 1)];
        let stats = Stats { patched: 0, rewritten: 3, trapped: u64::MAX, syscalls };
        totals.add(stats.clone());
        totals.add(stats);
        let entries = json!({ "patched": 0, "rewritten": 6, "trapped": u64::MAX });
        assert_eq!(totals.to_json(), json!({ "entries": entries, "syscalls": { "read": 4, "other": 2 } }));
    }

    #[test]
    fn enclaves_are_summed() {
        let mut totals = Totals::default();
        (0..2).for_each(|_| {
            totals.add_enclave(EnclaveStats { enclaves: 1, exits: 2, async_exits: 3, exitless_calls: 4 })
        });
        assert_eq!(
            totals.to_json()["sgx"],
            json!({ "enclaves": 2, "exits": 4, "async_exits": 6, "exitless_calls": 8 })
        );
    }

    #[test]
    fn made_up_names_take_bounded_room() {
        let mut totals = Totals::default();
        totals.add(Stats { syscalls: (0..5000).map(|n| (format!("call_{n}"), 1)).collect(), ..Stats::default() });
        assert_eq!((totals.syscalls.len(), totals.syscalls.values().sum()), (MAX_NAMES + 1, 5000u64));
    }
}
