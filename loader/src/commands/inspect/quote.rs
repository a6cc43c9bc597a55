//! A quote or an attested certificate, in plain words and in JSON.

use super::Description;
use crate::attestation::{Evidence, Verdict};
use crate::error::Result;
use crate::text::show;
use serde_json::json;
use sgx_signing::hex;
use std::path::Path;

pub fn describe_file(path: &Path) -> Result<Description> {
    Ok(describe(&show(path), &Evidence::load(path)?, None))
}

/// There is a `verdict` if it has been verified.
pub fn describe(name: &str, evidence: &Evidence, verdict: Option<&Verdict>) -> Description {
    let (quote, report) = (&evidence.quote, &evidence.quote.report);
    let (article, kind) = if evidence.certificate.is_some() { ("an", "attested certificate") } else { ("a", "quote") };
    let mut lines = vec![
        match verdict {
            Some(_) => format!("{name} is of the expected enclave.\n"),
            None => format!("{name} is {article} {kind}. This is what it claims; `graphene verify` checks it.\n"),
        },
        format!("MRENCLAVE    {}", hex(&report.mr_enclave)),
        format!("MRSIGNER     {}", hex(&report.mr_signer)),
        format!("Product      {}, at security version {}", report.isv_prod_id, report.isv_svn),
        format!("Data         {}\n             {}", hex(&report.report_data[..32]), hex(&report.report_data[32..])),
    ];
    lines.extend(quote.is_debug().then(|| "Debug        its host can read and change it".into()));
    match verdict {
        _ if quote.is_simulated() => lines.push("Platform     sgx-sim, which proves nothing".into()),
        Some(Verdict { status, advisories }) => {
            lines.push(format!("Platform     {}", [std::slice::from_ref(status), advisories].concat().join(", ")));
        }
        None => {}
    }
    let json = json!({
        "kind": kind,
        "format": quote.version,
        "verified": verdict.is_some(),
        "mrenclave": hex(&report.mr_enclave),
        "mrsigner": hex(&report.mr_signer),
        "product_id": report.isv_prod_id,
        "svn": report.isv_svn,
        "report_data": hex(&report.report_data),
        "cpu_svn": hex(&report.cpu_svn),
        "debug": quote.is_debug(),
        "simulated": quote.is_simulated(),
        "status": verdict.map(|verdict| &verdict.status),
        "advisories": verdict.map(|verdict| &verdict.advisories),
    });
    Description { lines, json }
}
