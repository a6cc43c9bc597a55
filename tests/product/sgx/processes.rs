//! Many enclaves in one sandbox: what they share, what the host sees of it, and what a new one costs.

use super::{PROCESSORS, on, project_with, quietly, sign, signed, simulate};
use crate::deaths::descendants;
use harness::{Link, Scratch, Status};

/// Signs a project that runs `script`, and has the C program `source` as `probe`.
fn with_probe(source: &str, script: &str) -> Scratch {
    let scratch = project_with(script, "]");
    let headers = ["errno", "spawn", "stdio", "stdlib", "sys/mman", "sys/socket", "sys/wait", "unistd"];
    let includes = headers.map(|header| format!("#include <{header}.h>\n")).concat();
    scratch.compile("probe", &format!("{includes}#include \"check.h\"\n{source}"), Link::STATIC, &[]);
    std::fs::rename(scratch.path("probe"), scratch.path("bin/probe")).unwrap();
    sign(&scratch, "app.toml");
    scratch
}

/// The counts of enclaves and of their exits, for a run that prints `ok`.
fn counts(scratch: &Scratch, passed: &str) -> [u64; 2] {
    quietly(&on(scratch, "edmm").arg("--stats=stats.json").env("PASSED", passed)).prints("ok");
    let stats: serde_json::Value = serde_json::from_str(&scratch.read("stats.json")).unwrap();
    ["enclaves", "async_exits"].map(|name| stats["sgx"][name].as_u64().unwrap())
}

#[test]
fn a_pipeline_shares_pipes_fifos_and_tmp() {
    let scratch = signed(
        "cat /data/text | cat | cat > /tmp/copy; busybox mkfifo /tmp/fifo; cat /tmp/copy > /tmp/fifo &
        wc -c < /tmp/fifo; (exit 7); echo $?",
    );
    for processor in PROCESSORS {
        quietly(&on(&scratch, processor)).prints("160000\n7");
    }
}

#[test]
fn the_host_sees_nothing_of_a_pipe_a_socket_tmp_or_a_fork() {
    let source = r#"int main(void) {
        char word[16], back[16];
        volatile int factor = 7; // The host reads the program, so the word mustn't be in it.
        int pair[2], len = sprintf(word, "%d", 123456789 * factor);
        CHECK_OK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
        if (fork() == 0) _exit(write(pair[0], word, len) != len);
        CHECK_EQ(read(pair[1], back, sizeof back), len);
        return write(1, back, len) != len;
    }"#;
    let scratch = with_probe(source, "probe | cat > /tmp/file; cat /tmp/file | wc -c; echo $((111111111 * 5))");
    let strace = ["strace", "-f", "-s", "300000", "-e", "signal=none", "-o", "host.log"];
    quietly(&simulate(&scratch).under(&strace)).prints("9\n555555555");
    let seen = scratch.read("host.log");
    assert!(seen.contains("555555555"), "standard output is the host's to see");
    assert!(!seen.contains("864197523"));
}

#[test]
fn a_spawn_costs_one_enclave_and_no_copy_of_memory() {
    let source = r#"int main(int count, char **words) {
        if (count > 1) return 0;
        size_t len = 32 << 20;
        volatile char *memory = malloc(len);
        for (size_t at = 0; at < len; at += 4096) memory[at] = 1;
        char *arguments[] = {"probe", "child", NULL};
        for (int left = atoi(getenv("PASSED")); left > 0; left--) {
            pid_t child;
            CHECK_EQ(posix_spawn(&child, "/bin/probe", NULL, NULL, arguments, environ), 0);
            CHECK_EXITS(child, 0);
        }
        puts("ok");
    }"#;
    let scratch = with_probe(source, "exec probe");
    let [none, one, two] = ["0", "1", "2"].map(|children| counts(&scratch, children));
    // PID 1 comes with the first child.
    assert_eq!([none[0], one[0], two[0]], [1, 3, 4]);
    // A child that was sent the memory would take 256 faults to hold it.
    assert!(two[1] < one[1] + 200, "{one:?}, and then {two:?}");
}

#[test]
fn a_fork_leaves_untouched_memory_alone() {
    let source = r#"int main(void) {
        size_t len = (size_t)atoi(getenv("PASSED")) << 20;
        char *memory = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memory[len / 2] = 7;
        pid_t child = fork();
        if (child == 0) _exit(memory[len / 2] + memory[0]);
        CHECK_EXITS(child, 7);
        puts("ok");
    }"#;
    let scratch = with_probe(source, "exec probe");
    // Reading 64 MiB would take 512 faults.
    let [small, large] = ["1", "65"].map(|megabytes| counts(&scratch, megabytes)[1]);
    assert!(large < small + 100, "{small} asynchronous exits, and then {large}");
}

#[test]
fn a_spare_is_ready_for_a_program_that_forks_often() {
    let scratch = signed("(:); (:); (:); (:); echo ready; read go; (echo $go)");
    let mut program = simulate(&scratch).start();
    program.expect("ready");
    // The program, PID 1 and the spare have the image of a picoprocess, and the launcher's other children don't.
    let picoprocesses = || {
        let has_enclave =
            |pid: &u32| std::fs::read_to_string(format!("/proc/{pid}/maps")).is_ok_and(|maps| maps.starts_with("000"));
        descendants(program.id()).into_iter().filter(has_enclave).count()
    };
    let settles = (0..3000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        picoprocesses() == 3
    });
    assert!(settles, "there are {} enclaves", picoprocesses());
    assert_eq!(program.send("spare\n").finish().stdout, "ready\nspare\n");
}

#[test]
fn a_writer_that_the_host_ends_leaves_an_error_and_no_end_of_file() {
    let source = r#"int main(void) {
        int ends[2];
        char byte;
        if (fork() == 0) _exit(0);
        wait(NULL);
        CHECK_OK(pipe(ends));
        dprintf(1, "before\n");
        CHECK_EQ(read(0, &byte, 1), 1);
        pid_t child = fork();
        if (child == 0) return dprintf(ends[1], "x"), dprintf(1, "writing\n"), pause();
        close(ends[1]);
        CHECK_EQ(read(ends[0], &byte, 1), 1);
        CHECK_ERRNO(read(ends[0], &byte, 1), EIO);
        CHECK_KILLED(child, SIGKILL);
    }"#;
    let scratch = with_probe(source, "exec probe");
    let mut program = simulate(&scratch).start();
    let before = descendants(program.expect("before").id());
    let after = descendants(program.send("\n").expect("writing").id());
    let writer = after.difference(&before).next().unwrap();
    scratch.native("bash").args(["-c", &format!("kill -KILL {writer}")]).run().success();
    program.finish().ends(Status::Exited(0));
}

#[test]
fn a_full_tmp_gives_enospc_and_pipes_go_on() {
    let scratch =
        signed("cat /dev/zero 2>&1 > /tmp/large | cat; busybox rm /tmp/large; echo again > /tmp/a; cat /tmp/a");
    let outcome = quietly(&simulate(&scratch));
    assert!(outcome.success().ends_with("No space left on device\nagain"), "{outcome}");
}

#[test]
fn shared_memory_is_refused_by_name() {
    let source = "int main(void) {
        return mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0) == MAP_FAILED && errno == ENODEV;
    }";
    let outcome = quietly(&simulate(&with_probe(source, "probe; exit")));
    outcome.ends(Status::Exited(1));
    outcome.hints("shared memory");
}
