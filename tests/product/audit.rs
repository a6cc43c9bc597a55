//! `--audit`.

use crate::{ROUTES, launch, python};
use harness::Scratch;
use serde_json::Value;
use std::net::TcpListener;

/// The log, which lies beside the working directory.
pub fn entries(scratch: &Scratch) -> Vec<Value> {
    let text = scratch.read("../log");
    assert!(text.bytes().all(|byte| matches!(byte, b'\n' | b' '..=b'~')), "{text:?}");
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
pub fn assert_logged(entries: &[Value], expected: [&str; 3]) {
    let is_it = |entry: &Value| ["source", "action", "subject"].map(|key| entry[key].as_str()) == expected.map(Some);
    assert!(entries.iter().any(is_it), "no {expected:?} in {entries:#?}");
}

#[test]
fn each_denial_says_who_saw_it() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let code = format!(
        "import contextlib, socket
for attempt in (lambda: open('out', 'w'), lambda: open('../secret'), lambda: open('/tmp/none'),
                lambda: socket.create_connection(('127.0.0.1', {port})), lambda: socket.gethostbyname('name.invalid')):
    with contextlib.suppress(OSError): attempt()"
    );
    for mode in ROUTES {
        let scratch = Scratch::default();
        scratch.write("../secret", "");
        scratch.launcher(mode).args(["--audit", "../log"]).args(python(&code)).run().prints("");
        let entries = entries(&scratch);
        assert_logged(&entries, ["guest", "write", scratch.path("out").to_str().unwrap()]);
        assert_logged(&entries, ["guest", "read", scratch.root().join("secret").to_str().unwrap()]);
        assert_logged(&entries, ["monitor", "connect", &format!("tcp:127.0.0.1:{port}")]);
        assert_logged(&entries, ["monitor", "look up", "name.invalid"]);
        assert!(entries.iter().all(|entry| entry["subject"] != "/tmp/none"));
    }
}

#[test]
fn a_name_stays_data() {
    let scratch = Scratch::default();
    let code = r#"import os
os.access('/"}\n\x1b[2J\x9b\u2028\\😀', 0)
open(b'/\xff\x1b', 'w')"#;
    let outcome = launch(&scratch, "--audit ../log").args(python(code)).run();
    assert!(outcome.stderr.contains(r"denied: write /\xff\x1b") && !outcome.stderr.contains('\x1b'), "{outcome}");
    let entries = entries(&scratch);
    assert_logged(&entries, ["guest", "read", "/\"}\n\x1b[2J\u{9b}\u{2028}\\😀"]);
    assert!(entries.iter().any(|entry| entry["subject_hex"] == "2fff1b"), "{entries:#?}");
}

#[test]
fn a_flood_is_cut_off_and_counted() {
    let scratch = Scratch::default();
    let code = r"import os
for child in range(2):
    if not os.fork():
        for n in range(200): os.access(f'/{child}-{n}' + ('/' + '\1' * 200) * 18, 0)
        os._exit(0)
    os.wait()";
    launch(&scratch, "--audit ../log").args(python(code)).run().success();
    assert!(scratch.read("../log").len() <= (4 << 20) + 100);
    let entries = entries(&scratch);
    let last = entries.last().unwrap();
    assert_eq!(last["action"], "dropped");
    assert!(entries.len() as u64 + last["count"].as_u64().unwrap() > 400, "{last}");
}

#[test]
fn a_log_that_is_unsafe_or_unwritable_is_reported() {
    let scratch = Scratch::default();
    launch(&scratch, "--audit absent/log true").run().refuses(125, "--audit: can't write");
    for (line, words) in
        [("--rw . --audit log true", "keep the log elsewhere"), ("--audit /dev/full touch x", "incomplete")]
    {
        let outcome = launch(&scratch, line).run();
        assert!(outcome.stderr.contains(words), "{outcome}");
    }
}
