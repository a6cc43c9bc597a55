//! `--gdb`.

use crate::{ROUTES, launch};
use harness::{Link, Mode, Scratch};

const ABORTS: &str = "#include <stdlib.h>
    __attribute__((noinline)) void inner(int depth) { if (depth) abort(); }
    __attribute__((noinline)) void outer(int depth) { inner(depth + 41); }
    int main(int count, char **words) { outer(count); return 0; }";

/// Asserts that gdb prints `expected` in that order.
#[track_caller]
fn debug(scratch: &Scratch, mode: Mode, program: &str, commands: &str, expected: &[&str]) {
    scratch.write("commands", commands);
    let outcome = scratch.launcher(mode).arg("--gdb=commands").args(program.split(' ')).run();
    let mut rest = outcome.stdout.as_str();
    for words in expected {
        rest = rest.split_once(words).unwrap_or_else(|| panic!("expected {words:?}\n{outcome}")).1;
    }
}

#[test]
fn breakpoints_and_an_abort_have_backtraces() {
    let scratch = Scratch::default();
    for (link, mode) in [Link::DYNAMIC, Link::STATIC].into_iter().zip(ROUTES) {
        scratch.compile("app", ABORTS, link, &["-O0".into()]);
        let expected =
            ["inner (depth=42)", " in outer (", " in main (", "SIGABRT", "abort", " in inner (", " in main ("];
        debug(&scratch, mode, "./app", "break inner\nrun\nbacktrace\ncontinue\nbacktrace\n", &expected);
    }
}

#[test]
fn a_crash_in_a_library_is_shown_after_an_execve() {
    let scratch = Scratch::default();
    let library = "int crash(int *nowhere) { return *nowhere; }";
    scratch.compile("libcrash.so", library, Link::DYNAMIC, &["-shared".into()]);
    let source = r#"#include <dlfcn.h>
        int main(void) {
            dlclose(dlopen("libm.so.6", RTLD_NOW));
            return ((int (*)(int *))dlsym(dlopen("./libcrash.so", RTLD_NOW), "crash"))(0) + 1;
        }"#;
    scratch.compile("app", source, Link::DYNAMIC, &[]);
    let expected = ["SIGSEGV", "#0 ", "crash (nowhere=0x0) at ", "libcrash.so.c:1", " in main () at "];
    debug(&scratch, Mode::Rewrite, "env ./app", "run\nbacktrace\n", &expected);
}

#[test]
fn a_program_that_never_starts_ends_gdb() {
    let scratch = Scratch::default();
    scratch.write("commands", "run\n");
    let outcome = launch(&scratch, "--gdb=commands absent").run();
    assert!(outcome.status == harness::Status::Exited(127) && outcome.stderr.contains("not found"), "{outcome}");
    launch(&scratch, "--gdb /bin/true").env("PATH", "/nowhere").run().refuses(125, "can't run gdb");
}

#[test]
fn a_mistaken_file_of_commands_is_named() {
    let scratch = Scratch::default();
    scratch.write("commands", "run\n");
    launch(&scratch, "--gdb=absent /bin/true").run().refuses(125, "can't read the commands in absent");
    let outcome = launch(&scratch, "--gdb commands /bin/true").run();
    assert!(outcome.stderr.contains("use --gdb=commands"), "{outcome}");
    debug(&scratch, Mode::Rewrite, "/bin/true", "show auto-load python-scripts\n", &["scripts is off"]);
}
