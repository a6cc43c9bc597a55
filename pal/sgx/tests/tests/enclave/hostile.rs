//! The hostile-host suite.

use crate::world::{End, Run};
use sgx_liar::{Form, LIES, Lie, Outcome, TOLD};
use std::io::{BufRead, BufReader, Write};

const ABORTED: &str = "EnclaveProblem(Aborted(";

fn has_ended_well(lie: &Lie, end: &mut End) -> bool {
    let was_told = !end.take(&format!("{TOLD:?}")).is_empty();
    // These come with an error, or are the check's own.
    for news in ["EnclaveProblem(FileChanged", "EnclaveProblem(TreeChanged", "SharingRefused"] {
        if !matches!(lie.outcome, Outcome::Caught(words) if news.ends_with(words)) {
            end.take(news);
        }
    }
    was_told
        && match lie.outcome {
            Outcome::Harmless => end.has_passed(),
            Outcome::Caught(words) => {
                let is_named = |line: &String| line.starts_with("EnclaveProblem(") && line.contains(words);
                end.code.is_some() && !end.reports.is_empty() && end.reports.iter().all(is_named)
            }
        }
}

#[test]
fn no_lie_gives_wrong_data() {
    let mut failures = Vec::new();
    for lie in LIES {
        let mut end = Run::start("edmm", lie.victim, &[lie.name]).finish();
        let whole = format!("{}: {end:?}", lie.name);
        if !has_ended_well(lie, &mut end) {
            failures.push(whole);
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn every_call_has_a_lie() {
    for row in sgx_calls::TABLE {
        assert!(
            LIES.iter().any(|lie| matches!(lie.form, Form::Call(call, _) if call == row.number)),
            "{:?} has none",
            row.number
        );
    }
}

/// The host starts a child from another manifest, which was signed with the same key and differs in one letter.
#[test]
fn another_enclave_is_no_child() {
    let [ours, other] = ["a", "b"].map(|argument| {
        let mut run = Run::start("edmm", "sessions::late_child", &[argument]);
        assert_eq!(BufReader::new(run.launcher.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "ready");
        run
    });
    let mut file = std::fs::OpenOptions::new().write(true).open(ours.signed_manifest()).unwrap();
    file.write_all(&std::fs::read(other.signed_manifest()).unwrap()).unwrap();
    let mut end = ours.finish();
    let reasons = end.take(ABORTED);
    assert!(
        reasons.iter().any(|reason| reason.contains("different enclave")) && end.reports.is_empty(),
        "{reasons:?} {end:?}"
    );
}

#[test]
fn the_launcher_hears_no_secret() {
    let end = Run::start("edmm", "machine::secrets", &[]).finish();
    let [panic] = end.reports.as_slice() else { panic!("{end:?}") };
    assert!(panic.starts_with("Panicked(\"panicked at ") && !panic.contains("secret"), "{panic}");
}
