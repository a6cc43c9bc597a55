//! `--trace` and `--stats`, and through them, that the libOS and not the host answers.

use crate::{launch, shell};
use harness::{Link, Scratch, Status};
use serde_json::Value;

const CALLS: u64 = 20_000;

fn compile_caller(scratch: &Scratch, link: Link) {
    let source = format!("#include <unistd.h>\nint main(void) {{ for (int i = 0; i < {CALLS}; i++) getppid(); }}");
    scratch.compile("app", &source, link, &[]);
}

fn stats(scratch: &Scratch) -> Value {
    serde_json::from_str(&scratch.read("stats.json")).unwrap()
}

fn count(stats: &Value, table: &str, name: &str) -> u64 {
    stats[table][name].as_u64().unwrap_or_else(|| panic!("no {table}.{name} in {stats}"))
}

#[test]
fn a_busy_site_is_rewritten_in_every_kind_of_executable() {
    for link in Link::ALL {
        let scratch = Scratch::default();
        compile_caller(&scratch, link);
        launch(&scratch, "--stats=stats.json ./app").run().success();
        let stats = stats(&scratch);
        assert_eq!(count(&stats, "syscalls", "getppid"), CALLS, "{}", link.name);
        assert!(count(&stats, "entries", "trapped") < CALLS / 20, "{}: {stats}", link.name);
        let sum = |table: &str| stats[table].as_object().unwrap().values().filter_map(Value::as_u64).sum::<u64>();
        assert_eq!(sum("entries"), sum("syscalls"), "{stats}");
    }
}

#[test]
fn the_programs_of_a_busy_shell_hardly_trap() {
    let traps = |programs: u64| {
        let (scratch, script) = (Scratch::default(), format!("for i in {{1..{programs}}}; do /bin/true; done; :"));
        launch(&scratch, "--stats=stats.json").args(shell(&script)).run().success();
        count(&stats(&scratch), "entries", "trapped")
    };
    let (first, later) = (traps(2) - traps(1), (traps(60) - traps(40)) / 20);
    assert!(later * 3 < first, "the second program trapped {first} times, and a later one {later}");
}

#[test]
fn nothing_is_rewritten_on_request() {
    let scratch = Scratch::default();
    compile_caller(&scratch, Link::DYNAMIC);
    launch(&scratch, "--entry trap --stats=stats.json ./app").run().success();
    let stats = stats(&scratch);
    assert!(count(&stats, "entries", "rewritten") == 0 && count(&stats, "entries", "trapped") > CALLS, "{stats}");
}

#[test]
fn the_host_sees_none_of_the_calls_that_the_libos_answers() {
    let scratch = Scratch::default();
    compile_caller(&scratch, Link::STATIC);
    launch(&scratch, "./app").under(&["strace", "-f", "-o", "host.log"]).run().success();
    let lines = scratch.read("host.log").lines().count() as u64;
    assert!(lines < CALLS / 4, "the host saw {lines} calls");
}

#[test]
fn counts_are_summed_over_processes() {
    let scratch = Scratch::default();
    compile_caller(&scratch, Link::DYNAMIC);
    launch(&scratch, "--stats=stats.json").args(shell("./app; ./app | ./app; exec ./app")).run().success();
    // The shell makes a few such calls of its own.
    let stats = stats(&scratch);
    assert_eq!(count(&stats, "syscalls", "getppid") / 100, 4 * CALLS / 100, "{stats}");
}

#[test]
fn counts_are_written_even_if_the_program_is_killed() {
    let outcome = launch(&Scratch::default(), "--stats").args(shell("kill -TERM $$")).run();
    outcome.ends(Status::Killed(libc::SIGTERM));
    assert_eq!(count(&serde_json::from_str(&outcome.stderr).unwrap(), "syscalls", "kill"), 1);
}

#[test]
fn a_trace_has_names_arguments_and_results() {
    let scratch = Scratch::default();
    scratch.write("present", "text");
    launch(&scratch, "--trace=log cat present absent").run().ends(Status::Exited(1));
    let log = scratch.read("log");
    for parts in [
        &["openat(", "\"present\"", "= 3"][..],
        &["openat(", "\"absent\"", "= -1 ENOENT"],
        &["read(3", "= 4"],
        &["exit_group(1)"],
    ] {
        assert!(log.lines().any(|line| parts.iter().all(|part| line.contains(part))), "no {parts:?} in\n{log}");
    }
}

#[test]
fn a_trace_follows_children_past_a_redirection_and_stays_text() {
    let outcome = launch(&Scratch::default(), "--trace").args(shell(r"exec 2>&-; cat $'\e[2J' || true")).run();
    outcome.ends(Status::Exited(0));
    assert!(outcome.stderr.lines().any(|line| line.contains("openat(") && line.contains("[2J")), "{outcome}");
    assert!(!outcome.stderr.contains('\x1b'), "{outcome}");
}
