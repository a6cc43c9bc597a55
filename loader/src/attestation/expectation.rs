//! Which quotes are believed, and of which enclaves.

use super::Quote;
use crate::error::{Error, Result, fail};
use crate::key::read_at_most;
use crate::text::show;
use dcap_qvl::QuoteCollateralV3;
use dcap_qvl::verify::QuoteVerifier;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const UP_TO_DATE: &str = "UpToDate";
/// The statuses of a platform that are refused unless they are asked for. `Revoked` always is.
pub const STATUSES: [&str; 5] = [
    "SWHardeningNeeded",
    "ConfigurationNeeded",
    "ConfigurationAndSWHardeningNeeded",
    "OutOfDate",
    "OutOfDateConfigurationNeeded",
];
const MAX_COLLATERAL: usize = 4 << 20;

/// An enclave, or a family of them. What is absent may be anything.
#[derive(Clone, Copy)]
pub struct Identity {
    pub mrenclave: Option<[u8; 32]>,
    pub mrsigner: Option<[u8; 32]>,
}

pub struct Expectation {
    /// Any one of these will do.
    pub identities: Vec<Identity>,
    pub product_id: Option<u16>,
    pub min_svn: u16,
    /// For any number of platforms. They are read for each quote, so that a server needn't stop for fresh ones.
    pub collateral: Vec<PathBuf>,
    /// In seconds since 1970, if it isn't the present.
    pub time: Option<u64>,
    pub allows_debug: bool,
    pub allows_simulated: bool,
    pub allowed_statuses: Vec<String>,
}

/// What is known of the platform of a quote that has passed.
pub struct Verdict {
    pub status: String,
    pub advisories: Vec<String>,
}

impl Expectation {
    /// An error gives the reason, and names none of the expected values: the refused enclave's host may read it.
    pub fn check(&self, quote: &Quote) -> Result<Verdict> {
        let verdict = match quote.is_simulated() {
            true if self.allows_simulated => Verdict { status: "Simulated".into(), advisories: Vec::new() },
            true => fail!("the quote is simulated, so anyone could have made it; for a test, add --allow-simulated"),
            false => self.check_platform(quote)?,
        };
        if quote.is_debug() && !self.allows_debug {
            fail!("it is a debug enclave, whose host can read it; sign it without `debug`, or add --allow-debug");
        }
        if !quote.has_usual_flags() {
            fail!(
                "it isn't a 64-bit enclave, or has an attribute that Graphene's never have; sign it with `graphene sign`"
            );
        }
        self.require_identity()?;
        let report = &quote.report;
        let has_code = |identity: &&Identity| identity.mrenclave.is_none_or(|hash| hash == report.mr_enclave);
        let mut alike = self.identities.iter().filter(has_code).peekable();
        if alike.peek().is_none() {
            fail!("its MRENCLAVE isn't the expected one: it has other code or files, or another manifest");
        }
        if !alike.any(|identity| identity.mrsigner.is_none_or(|hash| hash == report.mr_signer)) {
            fail!("its MRSIGNER isn't the expected one: another key has signed it");
        }
        if self.product_id.is_some_and(|product| product != report.isv_prod_id) {
            fail!("it is product {}, which isn't the expected one", report.isv_prod_id);
        }
        if report.isv_svn < self.min_svn {
            fail!("its security version is {}, which is below --min-svn; run a newer one", report.isv_svn);
        }
        Ok(verdict)
    }

    fn require_identity(&self) -> Result<()> {
        if self.identities.is_empty() {
            fail!("no identity is expected, and anyone can run an enclave; add --enclave, --mrenclave or --mrsigner");
        }
        Ok(())
    }

    /// Finds now what would make every check fail.
    pub fn rehearse(&self) -> Result<()> {
        self.require_identity()?;
        if self.collateral.is_empty() && !self.allows_simulated {
            fail!("no quote can be checked; add --collateral FILE, or for a test on sgx-sim, --allow-simulated");
        }
        self.collateral.iter().try_for_each(|path| load(path).map(drop))
    }

    fn check_platform(&self, quote: &Quote) -> Result<Verdict> {
        let time = self.time.unwrap_or_else(|| SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        let (verifier, mut failures) = (QuoteVerifier::new_prod().allow_debug(true), Vec::new());
        for path in &self.collateral {
            match verifier.verify(&quote.bytes, &load(path)?, time) {
                Ok(found) if found.status == UP_TO_DATE || self.allowed_statuses.contains(&found.status) => {
                    return Ok(Verdict { status: found.status, advisories: found.advisory_ids });
                }
                Ok(found) => {
                    let (status, advisories) = (found.status, found.advisory_ids.join(", "));
                    fail!(
                        "its platform's status is {status} ({advisories}); update that, or add --allow-status {status}"
                    )
                }
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
        if failures.is_empty() {
            fail!("a real quote is checked against Intel's collateral for its platform; add --collateral FILE");
        }
        fail!(
            "the quote doesn't verify ({}); it is forged, or the collateral is stale or another platform's",
            failures.join("; ")
        )
    }
}

fn load(path: &Path) -> Result<QuoteCollateralV3> {
    let bytes = read_at_most(path, "collateral", MAX_COLLATERAL)?;
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
        .map_err(|error| Error(format!("{} isn't collateral in JSON: {error}", show(path))))
}
