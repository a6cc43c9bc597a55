//! The patched glibc, which `scripts/test` installs. Every guest runs on it too, in the mode `patched`.

use crate::{launch, python, shell};
use harness::{Job, Link, Mode, Scratch};
use std::path::{Path, PathBuf};

const LOADER: &str = "ld-linux-x86-64.so.2";

/// Each kind of system call that glibc writes by hand, a restart, and unwinding from a signal and from a cancellation.
const HAND_WRITTEN: &str = r#"
#include <execinfo.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>
static int ends[2];
static char byte, stack[1 << 16];
static void *volatile caller;
static void on_alarm(int number) {
    void *frames[16];
    for (int count = backtrace(frames, 16); count--;)
        if (frames[count] == caller) puts("unwound");
    if (write(ends[1], "x", 1) != 1) _exit(1);
}
static __attribute__((noinline)) void restarted(void) {
    caller = __builtin_return_address(0);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 50000}, NULL);
    if (read(ends[0], &byte, 1) == 1) puts("restarted");
}
static void clean(int *unused) { puts("cancelled"); }
static void *sleeper(void *unused) { __attribute__((cleanup(clean))) int guard = 0; return pause(), NULL; }
static int nothing(void *unused) { return 0; }
static void switched(void) { puts("switched"); }
int main(void) {
    pthread_t thread;
    pid_t child;
    ucontext_t here, there;
    sigjmp_buf jump;
    if (pipe(ends) || syscall(SYS_getpid) != getpid()) return 1;
    signal(SIGALRM, on_alarm);
    restarted();
    pthread_create(&thread, NULL, sleeper, NULL), usleep(20000), pthread_cancel(thread), pthread_join(thread, NULL);
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack}, there.uc_link = &here;
    makecontext(&there, switched, 0), swapcontext(&here, &there);
    if (!sigsetjmp(jump, 1)) siglongjmp(jump, 1);
    if (!vfork()) _exit(0);
    clone(nothing, stack + sizeof stack, SIGCHLD, NULL);
    posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, environ);
    for (int status; wait(&status) > 0;) printf("%d", status);
}
"#;

/// Gives what `job` prints, having seen that all its system calls were direct.
#[track_caller]
fn without_traps(scratch: &Scratch, job: Job) -> String {
    let output = job.run().success().to_owned();
    let stats: serde_json::Value = serde_json::from_str(&scratch.read("stats.json")).unwrap();
    let count = |way: &str| stats["entries"][way].as_u64().unwrap();
    assert!(count("patched") > 20 && count("trapped") + count("rewritten") == 0, "{stats}");
    output
}

fn counted(scratch: &Scratch) -> Job {
    scratch.launcher(Mode::Patched).arg("--stats=stats.json")
}

fn installed(scratch: &Scratch) -> PathBuf {
    let report = scratch.tool().arg("doctor").run().stdout;
    report.lines().find_map(|line| line.split_once("installed in ")).expect("run `graphene libc build`").1.into()
}

#[test]
fn calls_written_by_hand_are_direct() {
    let scratch = Scratch::default();
    scratch.compile("app", HAND_WRITTEN, Link::DYNAMIC, &["-fexceptions".into()]);
    let output = without_traps(&scratch, counted(&scratch).arg("./app"));
    assert_eq!(output, "unwound\nrestarted\ncancelled\nswitched\n000");
}

#[test]
fn the_rest_of_glibc_is_found_as_before() {
    let scratch = Scratch::default();
    let script = "printf é | iconv -t utf-16be | od -An -tx1; printf é | wc -m; getent passwd root; getent services ssh
        /lib64/ld-linux-x86-64.so.2 --help | grep 'search path'; getconf GNU_LIBC_VERSION";
    let native = scratch.native("env").args(shell(script)).run().success().to_owned();
    assert_eq!(without_traps(&scratch, counted(&scratch).args(shell(script))), native);
}

#[test]
fn the_loader_links_the_libos() {
    let scratch = Scratch::default();
    let libraries = without_traps(&scratch, counted(&scratch).args(["ldd", "/bin/true"]));
    assert!(libraries.contains("\tlibgraphene-libos.so.1 (0x"), "{libraries}");
    without_traps(&scratch, counted(&scratch).args(python("import ctypes; ctypes.CDLL('libgraphene-libos.so.1')")));
    let outside = scratch.native(installed(&scratch).join(LOADER)).arg("/bin/true").run();
    assert!(outside.status == harness::Status::Exited(127) && outside.stderr.contains("GRAPHENE_1"), "{outside}");
}

#[test]
fn a_manifest_chooses_and_the_flag_overrules() {
    let scratch = Scratch::default();
    scratch.write("app.toml", "[app]\nprogram = 'true'\nlibc = 'patched'\n");
    without_traps(&scratch, launch(&scratch, "--stats=stats.json --manifest app.toml"));
    let stock = launch(&scratch, "--stats --libc stock --manifest app.toml").run();
    assert!(stock.stderr.contains("\"patched\":0"), "{stock}");
}

#[test]
fn what_is_missing_is_named() {
    let scratch = Scratch::default();
    let empty = |job: Job| job.env("XDG_CACHE_HOME", scratch.path("cache"));
    empty(counted(&scratch)).arg("true").run().refuses(125, "run `graphene libc build`");
    empty(scratch.tool()).env("PATH", "/nowhere").args(["libc", "build"]).run().refuses(125, "gcc make gawk bison");
    assert!(empty(scratch.tool()).arg("doctor").run().stdout.contains("not installed"));
}

#[test]
fn a_second_build_needs_no_tools() {
    let scratch = Scratch::default();
    // Panics if there was no first.
    installed(&scratch);
    scratch.tool().env("PATH", "/nowhere").args(["libc", "build"]).run().success();
}

/// Copies a file, with `new` written where `old` starts.
fn forge(scratch: &Scratch, file: &Path, name: &str, old: &str, new: &str) {
    let mut bytes = std::fs::read(file).unwrap();
    let start = bytes.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
    bytes[start..start + new.len()].copy_from_slice(new.as_bytes());
    scratch.write_executable(name, bytes);
}

#[test]
fn too_old_a_release_is_explained() {
    let scratch = Scratch::default();
    scratch.compile("app", "int main(void) {}", Link::DYNAMIC, &[]);
    forge(&scratch, &scratch.path("app"), "later", "GLIBC_2.34", "GLIBC_2.99");
    counted(&scratch).arg("./later").run().refuses(125, "older than the GLIBC_2.99 that");

    let loader = Path::new("/lib64").join(LOADER);
    forge(&scratch, &loader, "loader", "release version 2.", "release version 2.99");
    let mount = format!("loader:{}", loader.display());
    counted(&scratch).args(["--ro", &mount, "true"]).run().refuses(125, "older than the guest's glibc 2.99");
}
