//! A few seeds of the system call fuzzer. docs/testing.md has the long mode.

use harness::{Scratch, executable, repository};
use std::time::Duration;

/// One of these waits in `connect` on a socket that polls as hung up.
const FOUND_A_HANG: &str = "4350 4352 --host linux-basic";

#[test]
fn no_generated_call_panics_or_hangs_the_libos() {
    let scratch = Scratch::default();
    for words in ["0 12", "12 18 --host linux-basic", "18 21 --entry trap --trace=/dev/null", FOUND_A_HANG] {
        let job = scratch.native(repository().join("scripts/fuzz")).args(words.split(' '));
        let job = job.env("GRAPHENE_BIN", executable("graphene-run").parent().unwrap());
        job.timeout(Duration::from_secs(300)).run().success();
    }
}
