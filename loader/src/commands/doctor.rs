//! `graphene doctor`: what this host offers.

use crate::caller::Caller;
use crate::enclave::hardware::{self, Lack};
use crate::error::{Result, fail};
use crate::glibc::{self, Installed};
use crate::policy::system_directories;
use crate::text::show;
use linux_sandbox::Finding;
use std::path::Path;

pub fn run() -> Result<()> {
    let mut findings = linux_sandbox::probe();
    if Caller::capture().uid == 0 {
        findings
            .extend(system_directories().iter().map(|path| root_files(path, linux_sandbox::hides_root_files(path))));
    }
    findings.push(patched_glibc());
    findings.push(sgx());
    let width = findings.iter().map(|finding| finding.feature.len()).max().unwrap_or(0);
    let mut lines = vec!["This host".to_owned()];
    for finding in &findings {
        lines.push(format!("  {:width$}  {}", finding.feature, show(&finding.detail)));
        lines.extend(finding.advice.iter().map(|advice| format!("  {:width$}  -> {}", "", show(advice))));
    }

    let calls = linux_sandbox::allowed_host_calls();
    let width = calls.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    lines.push(format!("\nA sandboxed process may make {} host system calls", calls.len()));
    lines.extend(calls.iter().map(|(name, reason)| format!("  {name:width$}  {reason}")));

    let missing: Vec<_> = findings.iter().filter(|finding| finding.fatal).map(|finding| finding.feature).collect();
    lines.push(if missing.is_empty() { "\nThis host can run Graphene's sandbox.\n" } else { "" }.into());
    super::print(&lines.join("\n"))?;
    if !missing.is_empty() {
        fail!("no sandbox can start on this host without {}; see the advice above", missing.join(" and "));
    }
    Ok(())
}

/// What a guest of root's sees of a system directory.
fn root_files(directory: &Path, are_hidden: bool) -> Finding {
    const EXPOSED: &str = "it can't be ID-mapped; if it has files for root alone, run as another user";
    let (state, advice) = match are_hidden {
        true => ("hidden", None),
        false if directory == Path::new("/etc") => ("left out", Some("a guest of root's sees only its public files")),
        false => ("readable", Some(EXPOSED)),
    };
    let detail = format!("{state} in {}", directory.display());
    Finding { feature: "root's files", detail, advice: advice.map(Into::into), fatal: false }
}

fn patched_glibc() -> Finding {
    let (detail, advice) = match Installed::find(&Caller::capture()) {
        Some(installed) => (
            format!("installed in {}", installed.directory.display()),
            glibc::build::later_host_version(&installed).map(|version| {
                format!("the host's glibc is the later {version}; update glibc-source, and run `graphene libc build`")
            }),
        ),
        None => ("not installed".into(), Some("for --libc patched, run `graphene libc build`".into())),
    };
    Finding { feature: "patched glibc", detail, advice, fatal: false }
}

fn sgx() -> Finding {
    let (detail, advice) = match hardware::probe() {
        Ok(true) => ("present, with EDMM".into(), None),
        Ok(false) => (
            "present, without EDMM".into(),
            Some("an enclave takes all its memory at launch; keep `enclave_size` small".into()),
        ),
        Err(Lack { cause, fix }) => {
            (format!("absent: {cause}"), Some(format!("for --host sgx, {fix}; --host sgx-sim works without it")))
        }
    };
    Finding { feature: "SGX", detail, advice, fatal: false }
}

#[cfg(test)]
mod tests {
    use super::root_files;

    #[test]
    fn each_system_directory_is_reported_as_it_is() {
        let report = |path: &str, are_hidden| {
            let finding = root_files(path.as_ref(), are_hidden);
            (finding.detail, finding.advice.is_some())
        };
        assert_eq!(report("/usr", true), ("hidden in /usr".into(), false));
        assert_eq!(report("/opt", false), ("readable in /opt".into(), true));
        assert_eq!(report("/etc", false), ("left out in /etc".into(), true));
    }
}
