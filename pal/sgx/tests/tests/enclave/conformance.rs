//! The conformance suite, on each kind of processor.

use crate::world::Run;
use pal_conformance::support::FEW;
use std::collections::BTreeSet;

/// Gives the number of exitless calls.
fn conforms(model: &str, arguments: &[&str]) -> u64 {
    let mut uncovered: BTreeSet<_> = pal_abi::CALL_NAMES.iter().map(|&name| name.to_owned()).collect();
    let (mut failures, mut exitless_calls) = (Vec::new(), 0);
    for check in pal_conformance::CHECKS {
        let mut end = Run::start(model, check.name, arguments).finish();
        end.take("called ").iter().for_each(|name| _ = uncovered.remove(name));
        exitless_calls += end.take("exitless ").iter().map(|count| count.parse::<u64>().unwrap()).sum::<u64>();
        if check.name == "processes::kills_ring_the_rest" {
            // The enclave that is made to fault says so.
            end.reports.retain(|report| !report.contains("before any handler was set"));
        }
        if !end.has_passed() {
            failures.push(format!("{}: {end:?}", check.name));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    assert!(uncovered.is_empty(), "no check makes {uncovered:?}");
    exitless_calls
}

#[test]
fn with_edmm() {
    conforms("edmm", &[FEW]);
}

#[test]
fn without_edmm() {
    conforms("no-edmm", &[FEW]);
}

#[test]
#[ignore = "it needs a processor with SGX"]
fn on_hardware() {
    conforms("hardware", &[FEW]);
}

#[test]
fn exitless() {
    assert!(conforms("edmm", &[FEW, "exitless"]) > 0);
}
