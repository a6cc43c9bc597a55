//! What the host can ask of an enclave, and the guests that lean on its calls.

use super::{PROCESSORS, on, project_with, quietly, sign, signed, simulate};
use harness::Link;
use std::fs;
use std::os::unix::fs::symlink;

const WRITABLE: &str = "{ path = '/out', host = 'out', access = 'rw', trusted = false }]";

#[test]
fn a_planted_link_leads_to_no_secret() {
    let script = "echo secret > /tmp/key; cd /out; for name in near far key text dir/key; do \
                  read word < $name && echo $word; done; echo more > dir/new; ls /tmp";
    let scratch = project_with(script, WRITABLE);
    scratch.write("out/plain", "plain\n");
    sign(&scratch, "app.toml");
    for (name, text) in
        [("near", "plain"), ("far", "/out/plain"), ("key", "/tmp/key"), ("text", "../data/text"), ("dir", "/tmp")]
    {
        symlink(text, scratch.path("out").join(name)).unwrap();
    }
    let outcome = quietly(&simulate(&scratch));
    assert_eq!(outcome.stdout, "plain\nplain\nkey\n");
    assert_eq!(outcome.stderr.matches("cross-device").count(), 4, "{outcome}");
}

#[test]
fn only_an_operators_signals_get_in() {
    const SIGALRM: i32 = 14;
    const SIGTERM: i32 = 15;
    let scratch = signed("trap 'echo alarm' ALRM; trap 'echo ended; exit' TERM; echo ready; while :; do read _; done");
    let outcome = simulate(&scratch).start().expect("ready").signal(SIGALRM).signal(SIGTERM).expect("ended").finish();
    assert!(!outcome.stdout.contains("alarm"), "{outcome}");
}

#[test]
fn the_machine_has_no_more_memory_than_the_enclave() {
    let outcome = quietly(&simulate(&signed("read _ kibibytes _ < /proc/meminfo; echo $kibibytes")));
    assert!((1..256 << 10).contains(&outcome.success().trim().parse::<u32>().unwrap()), "{outcome}");
}

#[test]
fn an_exitless_enclave_runs_and_is_counted() {
    let script = "for round in 1 2 3 4 5 6 7 8; do wc -c < /data/text; done";
    let scratch = project_with(script, "]\n[sgx]\nenclave_size = '256M'\nexitless = true");
    sign(&scratch, "app.toml");
    quietly(&simulate(&scratch).arg("--stats=counts")).prints(&["160000"; 8].join("\n"));
    let counts: serde_json::Value = serde_json::from_str(&scratch.read("counts")).unwrap();
    assert!(counts["sgx"]["enclaves"].as_u64() > Some(8) && counts["sgx"]["exitless_calls"].is_u64(), "{counts}");
}

#[test]
fn guests_pass_in_an_enclave() {
    let guests = ["io/poll", "io/copies", "memory/mappings", "signals/restart", "sockets/streams", "threads/futexes"];
    let script = format!("cd /out; for guest in {}; do /bin/${{guest#*/}} || exit; done", guests.join(" "));
    let scratch = project_with(&script, &format!("{WRITABLE}\n[sgx]\nthreads = 64"));
    for guest in guests {
        let source = fs::read_to_string(harness::repository().join(format!("tests/guests/{guest}.c"))).unwrap();
        scratch.compile(&format!("bin/{}", guest.split_once('/').unwrap().1), &source, Link::STATIC, &[]);
    }
    fs::create_dir(scratch.path("out")).unwrap();
    sign(&scratch, "app.toml");
    for processor in PROCESSORS {
        quietly(&on(&scratch, processor)).success();
        fs::remove_dir_all(scratch.path("out")).and_then(|()| fs::create_dir(scratch.path("out"))).unwrap();
    }
}
