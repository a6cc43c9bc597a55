//! What the caller of a signed manifest can and can't change, and an enclave's own limits.

use super::{PROCESSORS, on, project_with, quietly, sign, signed, simulate};
use crate::launch;
use harness::{Link, Mode, Status};
use std::path::Path;

#[test]
fn nothing_widens_a_signed_manifest() {
    let scratch = signed("echo ran");
    for words in ["--ro .", "--rw data:/data", "--listen 127.0.0.1:9", "--connect 127.0.0.1:9", "--env A=b", "/bin/env"]
    {
        simulate(&scratch).args(words.split(' ')).run().refuses(125, "signed manifest");
    }
    for words in ["--trace", "--entry trap", "--gdb"] {
        simulate(&scratch).args(words.split(' ')).run().refuses(125, "`debug = true`");
    }
}

#[test]
fn each_host_takes_its_own_kind_of_manifest() {
    let scratch = signed("echo ran");
    launch(&scratch, "--manifest app.signed").run().refuses(125, "add --host sgx");
    launch(&scratch, "--host sgx-sim --manifest app.toml").run().refuses(125, "graphene sign app.toml");
    launch(&scratch, "--host sgx-sim true").run().refuses(125, "only a signed manifest");
    launch(&scratch, "--relocate data:/data true").run().refuses(125, "is for a signed manifest");
    on(&scratch, "fast").run().refuses(125, "GRAPHENE_SGX_SIM");
    if !Path::new("/dev/sgx_enclave").exists() {
        let outcome = launch(&scratch, "--host sgx --manifest app.signed").run();
        outcome.refuses(125, "/dev/sgx_enclave");
        assert_eq!(outcome.stdout, "");
    }
    let guarded = scratch.launcher(Mode::NoNamespaces).args(["--host", "sgx-sim", "--manifest", "app.signed"]);
    quietly(&guarded).prints("ran");
}

#[test]
fn the_callers_variables_stay_out_unless_they_are_passed() {
    let scratch = signed("echo ${PASSED-unset} ${SECRET-unset} ${LANG-unset} $PATH $HOME $PWD $(umask); exit 7");
    let launch = || simulate(&scratch).env("SECRET", "1");
    let rest = " unset unset /usr/local/bin:/usr/bin:/bin /home/user / 0022\n";
    for (launch, passed) in [
        (launch(), "unset"),
        (launch().env("PASSED", "a=b"), "a=b"),
        (launch().env("PASSED", "1").args(["--env", "PASSED=2"]), "2"),
    ] {
        let outcome = quietly(&launch);
        assert!(outcome.status == Status::Exited(7) && outcome.stdout == format!("{passed}{rest}"), "{outcome}");
    }
}

#[test]
fn only_a_debug_enclave_shows_its_calls() {
    for debug in [false, true] {
        let scratch = project_with("echo ran", &format!("]\n[sgx]\nenclave_size = '256M'\ndebug = {debug}"));
        sign(&scratch, "app.toml");
        quietly(&simulate(&scratch).arg("--stats=counts").args(debug.then_some("--trace=calls"))).prints("ran");
        let counts: serde_json::Value = serde_json::from_str(&scratch.read("counts")).unwrap();
        assert!(counts["sgx"]["enclaves"] == 1 && counts["sgx"]["exits"].as_u64() > Some(0), "{counts}");
        assert_eq!(counts["syscalls"]["write"] == 1, debug, "{counts}");
        assert_eq!(counts["entries"].is_null(), !debug);
        assert!(!debug || scratch.read("calls").contains("write(1, \"ran\\n\""));
    }
}

#[test]
fn too_few_threads_and_too_little_memory_are_named() {
    let source = "#include <pthread.h>\n#include <stdlib.h>\n#include <unistd.h>
        static void *idle(void *unused) { pause(); return unused; }
        int main(int count, char **words) {
            pthread_t thread; int started = 0;
            while (started < 50 && !pthread_create(&thread, 0, idle, 0)) started++;
            void *volatile memory = malloc(1 << 30);
            return memory ? 99 : started;
        }";
    let scratch = project_with("exec /bin/greedy", "]");
    scratch.compile("bin/greedy", source, Link::STATIC, &["-w".into()]);
    sign(&scratch, "app.toml");
    for processor in PROCESSORS {
        let outcome = quietly(&on(&scratch, processor));
        outcome.ends(Status::Exited(3));
        assert!(
            outcome.stderr.contains("raise `threads`") && outcome.stderr.contains("raise `enclave_size`"),
            "{outcome}"
        );
    }
}

#[test]
fn limits_hold_and_can_only_be_lowered() {
    let script = "cat /data/text > /tmp/copy";
    let scratch = project_with(script, "]\n[limits]\ntmp_size = '64K'\nwall_time = '1h'");
    sign(&scratch, "app.toml");
    let outcome = quietly(&simulate(&scratch));
    assert!(outcome.stderr.contains("No space left"), "{outcome}");
    simulate(&scratch).args(["--limit", "wall_time=2h"]).run().refuses(125, "can only lower");
    simulate(&scratch).args(["--limit", "tmp_size=1G"]).run().refuses(125, "signed manifest");
    quietly(&simulate(&scratch).args(["--limit", "wall_time=1ms"])).ends(Status::Exited(124));
}

#[test]
fn a_tracer_on_the_host_sees_no_call_of_the_guests_on_any_thread() {
    let source = r#"#include <fcntl.h>
        #include <pthread.h>
        #include <stdio.h>
        static void *note(void *name) { dprintf(creat(name, 0600), "%d", 111111 * 7); return 0; }
        int main(void) {
            pthread_t thread;
            note("/tmp/first");
            pthread_create(&thread, 0, note, "/tmp/second");
            pthread_join(thread, 0);
            puts("done");
        }"#;
    let scratch = project_with("exec /bin/notes", "]");
    scratch.compile("bin/notes", source, Link::STATIC, &[]);
    sign(&scratch, "app.toml");
    quietly(&simulate(&scratch).under(&["strace", "-f", "-e", "trace=write", "-e", "signal=none", "-o", "seen"]))
        .prints("done");
    let seen = scratch.read("seen");
    assert!(seen.contains("done") && !seen.contains("777777"), "{seen}");
}
