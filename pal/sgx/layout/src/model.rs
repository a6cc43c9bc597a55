//! The processors that the simulator can be.

use alloc::format;
use alloc::string::String;
use serde::{Deserialize, Serialize};

/// A simulated processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Model {
    /// It has SGX2: pages can be added, changed and removed after launch, and RDTSC works in an enclave.
    pub edmm: bool,
    /// It tells an enclave about its page faults and general protection faults.
    pub exinfo: bool,
    /// Pages that aren't measured start with junk in them, as a hostile host could arrange.
    pub dirty: bool,
    /// Its kernel has turned RDTSC off, which then raises a general protection fault.
    pub no_tsc: bool,
}

impl Default for Model {
    fn default() -> Self {
        Self { edmm: true, exinfo: true, dirty: false, no_tsc: false }
    }
}

impl Model {
    /// Reads the value of `GRAPHENE_SGX_SIM`.
    pub fn parse(words: &str) -> Result<Self, String> {
        let mut model = Self::default();
        for word in words.split(',').filter(|word| !word.is_empty()) {
            match word {
                "edmm" => model.edmm = true,
                "no-edmm" => model.edmm = false,
                "sgx1" => (model.edmm, model.exinfo) = (false, false),
                "dirty" => model.dirty = true,
                "no-tsc" => model.no_tsc = true,
                _ => return Err(format!("GRAPHENE_SGX_SIM has {word:?}; use edmm, no-edmm, sgx1, dirty or no-tsc")),
            }
        }
        Ok(model)
    }
}

#[cfg(test)]
mod tests {
    use super::Model;

    #[test]
    fn words_choose_the_processor() {
        assert_eq!(Model::parse(""), Ok(Model::default()));
        assert_eq!(Model::parse("no-edmm,dirty"), Ok(Model { edmm: false, dirty: true, ..Model::default() }));
        assert_eq!(Model::parse("sgx1"), Ok(Model { edmm: false, exinfo: false, ..Model::default() }));
        assert!(Model::parse("no_edmm").unwrap_err().contains("use edmm, no-edmm"));
    }
}
