//! Counts the keyword `unsafe`, so that its growth is a decision.

use std::fs;
use std::path::Path;

/// The most uses in each directory or file. No other place has any.
const BUDGETS: &[(&str, usize)] = &[
    ("benches/image", 6),
    ("libos/src/cpu", 20),
    ("libos/src/guest", 8),
    ("libos/src/host", 27),
    ("libos/src/sync.rs", 2),
    ("loader", 11),
    ("pal-abi", 24),
    ("pal/conformance", 32),
    ("pal/linux/common", 23),
    ("pal/linux/hostile", 8),
    ("pal/linux/picoprocess", 173),
    ("pal/linux/sandbox", 35),
    ("pal/linux/tests", 2),
    ("pal/sgx/calls", 1),
    ("pal/sgx/enclave", 127),
    ("pal/sgx/liar", 10),
    ("pal/sgx/untrusted", 69),
    ("pal/sgx/victim", 13),
    ("support/freestanding", 5),
];

fn count(path: &Path, totals: &mut [usize; BUDGETS.len()]) {
    let name = path.strip_prefix(harness::repository()).unwrap();
    // Cargo tags its build directories.
    if path.is_dir() && !path.is_symlink() && !path.join("CACHEDIR.TAG").exists() && !name.starts_with("target") {
        fs::read_dir(path).unwrap().for_each(|entry| count(&entry.unwrap().path(), totals));
    } else if path.extension() == Some("rs".as_ref()) {
        let uses = uses(&fs::read_to_string(path).unwrap());
        match BUDGETS.iter().position(|(directory, _)| name.starts_with(directory)) {
            Some(index) => totals[index] += uses,
            None => assert_eq!(uses, 0, "{} has no budget for unsafe code", name.display()),
        }
    }
}

/// The uses outside line comments and one-line strings.
fn uses(source: &str) -> usize {
    let source = source.replace(r#"\""#, "");
    let code = source.lines().flat_map(|line| line.split("//").next().unwrap_or_default().split('"').step_by(2));
    let words = code.flat_map(|code| code.split(|c: char| !c.is_alphanumeric() && c != '_'));
    words.filter(|&word| word == "unsafe").count()
}

#[test]
fn only_the_keyword_counts() {
    assert_eq!(uses("#![deny(unsafe_code)]\nunsafe fn f() { unsafe{ g(\"unsafe\") } } // unsafe"), 2);
}

#[test]
fn unsafe_code_stays_within_its_budget() {
    let mut totals = [0; BUDGETS.len()];
    count(harness::repository(), &mut totals);
    let over = BUDGETS.iter().zip(totals).filter(|((_, budget), total)| total > budget);
    let over: Vec<_> = over.map(|((directory, budget), total)| format!("{directory}: {total} > {budget}")).collect();
    assert!(over.is_empty(), "{over:?}; use a safe wrapper, or raise the budget in {} and say why", file!());
}
