//! Runs docs/confidential-service.md.

use super::TIMEOUT;
use crate::examples::port::Port;
use harness::{Scratch, Status, executable};

const PAGE: &str = include_str!("../../../docs/confidential-service.md");

#[test]
fn no_wait_outlasts_its_server() {
    let (scratch, waits) = (Scratch::default(), PAGE.lines().filter(|line| line.starts_with("until ")));
    assert_eq!(waits.clone().count(), 2);
    for wait in waits {
        let script = format!("false & keys=$! service=$!; {wait} 2> /dev/null");
        scratch.native("bash").args(["-c", &script]).run().prints("");
    }
}

#[test]
fn the_confidential_service_serves_and_a_tampered_copy_gets_no_key() {
    let (scratch, ports) = (Scratch::default(), [Port::reserve(), Port::reserve()]);
    let page = PAGE.replace("8443", &ports[0].to_string()).replace("4433", &ports[1].to_string());
    let blocks = |kind| page.split("\n```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(kind));
    let script = format!("exec 2>&1{}", blocks("sh").collect::<String>());

    let shell = scratch.native("bash").env("PATH", format!("{}:/usr/bin:/bin", executable("").display()));
    let script = format!("trap 'kill $(jobs -p) 2>/dev/null || true' EXIT; {script}");
    let outcome = shell.args(["-euo", "pipefail", "-c", &script]).timeout(TIMEOUT).run();
    outcome.ends(Status::Exited(0));
    assert_eq!(blocks("text").count(), 2);
    for shown in blocks("text").chain(["gave the secrets to"]) {
        assert!(outcome.stdout.contains(shown), "expected {shown:?}\n{outcome}");
    }
    let image = std::fs::read(scratch.path("host/app.img")).unwrap();
    assert!(!outcome.stdout.contains("\"widget\"") && !image.windows(6).any(|bytes| bytes == b"widget"));
}
