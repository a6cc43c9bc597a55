//! `[limits]` and `--limit`, as a program and its user meet them. `pal/linux/hostile` tries to get round them.

use crate::audit::{assert_logged, entries};
use crate::{launch, python, shell};
use harness::{Job, Mode, Outcome, Scratch, Status};

/// Each way in which memory and private directories are measured.
const DISABLED: [&str; 4] = ["", "cgroups", "namespaces", "namespaces,cgroups"];
const KILLED: Status = Status::Killed(libc::SIGKILL);

fn limited(scratch: &Scratch, disabled: &str, limit: &str) -> Job {
    launch(scratch, "--limit").arg(limit).env("GRAPHENE_DISABLE", disabled)
}

#[track_caller]
fn assert_ended(outcome: &Outcome, status: Status, limit: &str) {
    outcome.ends(status);
    let ours: Vec<_> = outcome.stderr.lines().filter(|line| line.starts_with("graphene: ")).collect();
    assert!(ours.len() == 1 && ours[0].contains(&format!("the limit {limit};")), "{outcome}");
}

#[test]
fn memory_is_the_total_of_processes_and_files() {
    let scratch = Scratch::default();
    let hoards = [
        "held = b'x' * (150 << 20)",
        "os.fork(); os.fork(); held = b'x' * (40 << 20)",
        "open('/tmp/file', 'wb').writelines([bytes(1 << 20)] * 150)",
        "held = open(os.memfd_create('file'), 'wb'); held.writelines([bytes(1 << 20)] * 150)",
        "held = mmap.mmap(-1, 150 << 20); held[::4096] = b'x' * (150 << 8)",
    ];
    for (disabled, hoard) in DISABLED.iter().flat_map(|disabled| hoards.map(|hoard| (disabled, hoard))) {
        let code = format!("import mmap, os, time\n{hoard}\ntime.sleep(50)");
        assert_ended(&limited(&scratch, disabled, "memory=100M").args(python(&code)).run(), KILLED, "memory=100M");
    }
}

#[test]
fn what_is_reserved_shared_or_freed_is_not_counted() {
    let code = "import mmap, os, time
reserved, shared = mmap.mmap(-1, 64 << 30, mmap.MAP_PRIVATE, 0), b'x' * (40 << 20)
children = [os.fork() or (time.sleep(0.5), os._exit(0)) for _ in range(4)]
for _ in range(16):
    with open(os.memfd_create('file'), 'wb') as one, open('/tmp/file', 'wb') as two:
        for file in one, two: file.write(shared[:5 << 20])
    os.remove('/tmp/file')
print([os.waitpid(child, 0)[1] for child in children], os.sysconf('SC_PHYS_PAGES') >> 8)";
    for disabled in DISABLED {
        limited(&Scratch::default(), disabled, "memory=100M").args(python(code)).run().prints("[0, 0, 0, 0] 100");
    }
}

#[test]
fn a_cgroup_ends_with_its_launcher() {
    let scratch = Scratch::default();
    let mut run = limited(&scratch, "", "memory=100M").args(shell("echo up; sleep 50")).start();
    let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.expect("up").id())).unwrap();
    let tables = children.split_whitespace().flat_map(|child| std::fs::read_to_string(format!("/proc/{child}/cgroup")));
    let tables: String = tables.collect();
    let Some(line) = tables.lines().find(|line| line.contains("/graphene-") && !line.ends_with("launcher")) else {
        return eprintln!("skipped: this takes a writable memory cgroup");
    };
    let path = format!("/sys/fs/cgroup/{}", line.split_once(':').unwrap().1.replacen(':', "", 1));
    assert!(std::fs::exists(&path).unwrap());
    run.signal(libc::SIGKILL).finish().ends(KILLED);
    scratch.native("sh").args(["-c", "while test -e \"$0\"; do sleep 0.05; done", &path]).run().prints("");
}

const FORKS: &str = "import os, time
def fork_all():
    children = []
    try:
        while len(children) < 50: children.append(os.fork() or (time.sleep(50), os._exit(0)))
    except BlockingIOError: return children
children = fork_all()
for child in children: os.kill(child, 9); os.waitpid(child, 0)
print(len(children), len(fork_all()))";

#[test]
fn a_fork_fails_at_the_limit_and_works_again_below_it() {
    for mode in [Mode::Rewrite, Mode::NoNamespaces, Mode::LinuxBasic] {
        Scratch::default().launcher(mode).args(["--limit", "processes=6"]).args(python(FORKS)).run().prints("5 5");
    }
}

#[test]
fn processes_that_follow_one_another_take_one_place() {
    let script = "for i in {1..40}; do /bin/true; done; echo done";
    launch(&Scratch::default(), "--limit processes=2").args(shell(script)).run().prints("done");
}

#[test]
fn threads_are_not_processes() {
    let code = "import threading
never, count = threading.Event(), 1
try:
    while count < 100: threading.Thread(target=never.wait, daemon=True).start(); count += 1
except RuntimeError: pass
print(count)";
    let scratch = Scratch::default();
    launch(&scratch, "--limit processes=1").args(python(code)).run().prints("100");
    let count: u32 = launch(&scratch, "--limit threads=20").args(python(code)).run().success().parse().unwrap();
    assert!((20..=23).contains(&count), "{count}");
}

#[test]
fn a_refusal_is_explained_and_logged() {
    let scratch = Scratch::default();
    launch(&scratch, "--audit ../log --limit processes=1")
        .args(python("import os; os.fork()"))
        .run()
        .hints("processes=1");
    assert_logged(&entries(&scratch), ["monitor", "start", "process"]);
}

#[test]
fn not_even_root_raises_open_files() {
    let scratch = Scratch::default();
    scratch.write("app.toml", "app.uid = 0\nlimits.open_files = 50");
    let code = "import os, resource
try: resource.setrlimit(resource.RLIMIT_NOFILE, (60, 60))
except ValueError: print(resource.getrlimit(resource.RLIMIT_NOFILE))
while True: last = os.open('/etc/passwd', 0); last == 49 and print(last)";
    let outcome = launch(&scratch, "--manifest app.toml").args(python(code)).run();
    assert_eq!(outcome.stdout, "(50, 50)\n49\n");
    outcome.hints("open_files=50");
}

#[test]
fn the_private_directories_share_one_size() {
    let scratch = Scratch::default();
    let script = "head -c 3M /dev/zero | tee /tmp/a > ~/b; echo fits; head -c 3M /dev/zero > /dev/shm/c; sleep 50";
    let outcome = limited(&scratch, "", "tmp_size=8M").args(shell(script)).run();
    assert_eq!(outcome.stdout, "fits\n");
    // Where the host has no namespaces, it is as below.
    if outcome.status != KILLED {
        outcome.hints("tmp_size=8M");
    }
    assert_ended(&limited(&scratch, "namespaces", "tmp_size=8M").args(shell(script)).run(), KILLED, "tmp_size=8M");
}

#[test]
fn a_time_limit_gives_124() {
    let scratch = Scratch::default();
    for (limit, script) in [
        ("cpu_time=300ms", "trap '' XCPU TERM; while :; do /bin/true; done"),
        ("wall_time=300ms", "sleep 50"),
        ("wall_time=300ms", "kill -STOP $$"),
    ] {
        for disabled in ["", "namespaces"] {
            assert_ended(&limited(&scratch, disabled, limit).args(shell(script)).run(), Status::Exited(124), limit);
        }
    }
    launch(&scratch, "--limit cpu_time=2s sleep 2.5").run().prints("");
}

#[test]
fn a_flag_replaces_the_manifests_value() {
    let scratch = Scratch::default();
    scratch.write("app.toml", "[limits]\nopen_files = 50\nmemory = 536870912\nwall_time = 90.5");
    launch(&scratch, "--manifest app.toml --limit open_files=70").args(shell("ulimit -Hn")).run().prints("70");
    let policy = scratch.tool().args(["check", "app.toml"]).run();
    assert!(policy.success().contains("memory=512M, open_files=50, wall_time=1m30s500ms"), "{policy}");
    scratch.write("app.toml", "[limits]\n\nmemory = 512");
    launch(&scratch, "--manifest app.toml true").run().refuses(125, "app.toml:3: `memory` is only 512 bytes");
}
