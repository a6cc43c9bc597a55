//! The commands.

use super::{Bundle, eventually};
use crate::named::unique_name;
use harness::{PYTHON, Status};
use serde_json::{Value, json};
use std::path::Path;

#[test]
fn a_container_is_created_started_and_deleted() {
    let Some(bundle) = Bundle::new() else { return };
    bundle.configure("echo $$ $PPID $(hostname) $HOME; echo kept > /new", json!({}));
    let mut streams = bundle.runtime("create --pid-file pid one").start();
    eventually("the end of create", || streams.has_ended());
    assert_eq!(bundle.state()["status"], "created");
    assert_eq!(bundle.state()["pid"].to_string(), bundle.scratch.read("pid"));
    assert!(!bundle.scratch.path("rootfs/new").exists());
    bundle.runtime("list -q").run().prints("one");
    bundle.runtime("create one").run().refuses(125, "already exists");

    bundle.runtime("start one").run().prints("");
    streams.finish().prints("1 0 box /root");
    bundle.await_status("stopped");
    assert_eq!(bundle.scratch.read("rootfs/new"), "kept\n");
    bundle.runtime("start one").run().refuses(125, "has stopped");
    bundle.runtime("kill one").run().refuses(125, "container not running");
    bundle.runtime("delete one").run().prints("");
    bundle.runtime("state one").run().refuses(125, "does not exist");
    bundle.runtime("delete --force one").run().prints("");
    bundle.runtime("state ../one").run().refuses(125, "can't be a container's ID");
}

#[test]
fn the_program_is_init() {
    let Some(bundle) = Bundle::new() else { return };
    let script = "kill -TERM 1; kill -KILL 1; kill -STOP 1; sh -c 'kill -KILL 1; kill -STOP 1; kill -HUP 1'
        orphan=$(sleep 100 >/dev/null & echo $!); grep PPid /proc/$orphan/status
        trap 'exit 7' USR1; echo ready; while :; do sleep 0.05; done";
    let mut running = bundle.start(script, json!({}));
    bundle.runtime("delete one").run().refuses(125, "--force");
    bundle.runtime("kill one").run().prints("");
    bundle.runtime("kill one SIGUSR1").run().prints("");
    let outcome = running.finish();
    assert_eq!((outcome.status, outcome.stdout.as_str()), (Status::Exited(7), "PPid:\t1\nready\n"), "{outcome}");

    let mut running = bundle.start("echo ready; read line", json!({}));
    bundle.runtime("kill one 9").run().prints("");
    running.finish().ends(Status::Exited(137));

    let mut running = bundle.start("trap 'exit 8' TERM; echo ready; while :; do sleep 0.05; done", json!({}));
    running.signal(libc::SIGTERM).finish().ends(Status::Exited(8));
}

#[test]
fn a_fault_ends_init() {
    let Some(bundle) = Bundle::new() else { return };
    bundle.scratch.compile("rootfs/bin/fault", "int main(void) { __builtin_trap(); }", harness::Link::STATIC, &[]);
    bundle.run("exec fault", json!({})).ends(Status::Exited(128 + libc::SIGILL));
}

#[test]
fn a_signal_can_reach_every_process() {
    let Some(bundle) = Bundle::new() else { return };
    let mut running = bundle.start("sh -c 'echo ready; exec sleep 100'; exit $?", json!({}));
    bundle.runtime("kill --all one TERM").run().prints("");
    running.finish().ends(Status::Exited(128 + libc::SIGTERM));
}

#[test]
fn a_further_program_has_its_own_process_and_dies_with_its_stand_in() {
    let Some(bundle) = Bundle::new() else { return };
    let _running = bundle.start("echo ready; read line", json!({}));
    let script = "echo $PPID $(id -u) $(id -g) $PWD $A $HOME; cat; exit 3";
    let mut exec = bundle.runtime("exec -u 33:34 --cwd /var -e A=b one sh -c").arg(script).start();
    let outcome = exec.send("input").finish();
    assert_eq!(
        (outcome.status, outcome.stdout.as_str()),
        (Status::Exited(3), "0 33 34 /var b /var/www\ninput"),
        "{outcome}"
    );
    bundle.runtime("exec one absent").run().refuses(125, "executable file not found");
    bundle.runtime("exec --cwd /absent one true").run().refuses(125, "can't start in /absent");

    let process = json!({ "cwd": "/", "user": { "uid": 0, "gid": 0 }, "args": ["/bin/sleep", "100"] });
    bundle.scratch.write("process.json", process.to_string());
    let mut exec = bundle.runtime("exec --detach --pid-file pid --process process.json one").start();
    eventually("the end of exec", || exec.has_ended());
    let is_listed = || bundle.runtime("exec one ps").run().success().contains("sleep");
    assert!(is_listed());
    bundle.scratch.native("sh").args(["-c", "kill -KILL $(cat pid)"]).run().success();
    eventually("the end of sleep", || !is_listed());
    exec.finish().prints("");
}

#[test]
fn the_engine_gets_the_terminal() {
    let Some(bundle) = Bundle::new() else { return };
    let terminal = json!({ "process": { "terminal": true, "consoleSize": { "height": 30, "width": 100 } } });
    bundle.configure("trap 'echo interrupted; exit' INT; stty size </dev/tty; while :; do sleep 0.05; done", terminal);
    bundle.runtime("create one").run().refuses(125, "--console-socket");
    let engine = "import os, socket, subprocess, sys
server = socket.create_server('console', family=socket.AF_UNIX)
subprocess.run([sys.argv[1], '--root', 'state', 'run', '-d', '--console-socket', 'console', 'one'], check=True)
master = socket.recv_fds(server.accept()[0], 100, 1)[1][0]
lines = open(master)
print(lines.readline(), end='')
os.write(master, b'\\3')
print(lines.readline(), end='')";
    let engine = bundle.scratch.native(PYTHON).args(["-c", engine]).arg(harness::executable("graphene-oci"));
    engine.run().prints("30 100\n^Cinterrupted");
}

#[test]
fn a_further_program_has_job_control_on_its_own_terminal() {
    let Some(bundle) = Bundle::new() else { return };
    let _running = bundle.start("echo ready; read line", json!({}));
    let mut shell = bundle.runtime("exec -t -e PS1=> one sh").start_on_terminal();
    shell
        .expect(">")
        .send("sh -c 'stty size </dev/tty; exec sleep 100'\n")
        .expect("24 80")
        .send("\x1a")
        .expect("Stopped");
    shell.send("kill -9 %1; exit 5\nexit 5\n").finish().ends(Status::Exited(5));
}

#[test]
fn a_checkpoint_goes_on_as_init() {
    let Some(bundle) = Bundle::new() else { return };
    let script = "echo private > /dev/shm/file; sleep 100 & echo ready; read line; kill -0 $! && echo $$ $line $(cat /dev/shm/file)";
    let mut running = bundle.start(script, json!({}));
    bundle.runtime("checkpoint --image-path first --leave-running one").run().prints("");
    bundle.runtime("checkpoint --image-path second one").run().prints("");
    running.finish().prints("ready");
    for image in ["first", "second"] {
        bundle
            .runtime("restore --image-path")
            .args([image, "one"])
            .start()
            .send("again\n")
            .finish()
            .prints("1 again private");
    }
    bundle.runtime("restore --image-path absent one").run().refuses(125, "can't restore");
    bundle.runtime("checkpoint --pre-dump one").run().refuses(125, "--pre-dump");
    bundle.runtime("list -q").run().prints("");
}

#[test]
fn hooks_run_in_order_and_a_failed_one_leaves_nothing() {
    let Some(bundle) = Bundle::new() else { return };
    let hook = |script: String| json!([{ "path": "/bin/sh", "args": ["sh", "-c", script], "timeout": 30 }]);
    let log = bundle.scratch.path("log");
    let kinds = ["prestart", "createRuntime", "createContainer", "poststart", "poststop"];
    let note = |kind: &str| hook(format!("(echo {kind}; /bin/cat; echo) >> '{}'", log.display()));
    bundle.run("true", json!({ "hooks": Value::from_iter(kinds.map(|kind| (kind, note(kind)))) })).prints("");
    let text = bundle.scratch.read("log");
    assert_eq!(Vec::from_iter(text.lines().step_by(2)), kinds);
    let states: Vec<Value> = text.lines().skip(1).step_by(2).map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(states[0]["pid"].as_u64() > Some(1) && states[0]["pid"] == states[2]["pid"], "{text}");
    assert_eq!([0, 2, 4].map(|at| states[at]["status"].clone()), ["creating", "creating", "stopped"]);

    bundle.run("true", json!({ "hooks": { "prestart": hook("echo why; exit 1".into()) } })).refuses(125, "why");
    let slow = json!([{ "path": "/bin/sleep", "args": ["sleep", "100"], "timeout": 1 }]);
    bundle.run("true", json!({ "hooks": { "createRuntime": slow } })).refuses(125, "timeout");
    bundle.runtime("list -q").run().prints("");
}

#[test]
fn the_cgroup_limits_pauses_and_goes() {
    let Some(bundle) = Bundle::new() else { return };
    if !harness::is_root() || rustix::fs::access("/sys/fs/cgroup", rustix::fs::Access::WRITE_OK).is_err() {
        return eprintln!("skipped: only root can make cgroups here");
    }
    let name = unique_name(&bundle.scratch);
    let resources = json!({ "pids": { "limit": 64 }, "memory": { "limit": 256 << 20 } });
    let changes = json!({ "linux": { "cgroupsPath": name, "resources": resources } });
    let mut running = bundle.start("echo ready; read line; grep MemTotal /proc/meminfo", changes);
    let record: Value = serde_json::from_str(&bundle.scratch.read("state/one/state.json")).unwrap();
    let directories =
        Vec::from_iter(record["cgroup"].as_array().unwrap().iter().map(|it| Path::new(it.as_str().unwrap())));
    let read =
        |file| directories.iter().find_map(|directory| std::fs::read_to_string(directory.join(file)).ok()).unwrap();
    let processes: Vec<u32> = serde_json::from_str(bundle.runtime("ps -f json one").run().success()).unwrap();
    assert_eq!((read("pids.max").as_str(), read("cgroup.procs").lines().count()), ("64\n", processes.len()));
    bundle.runtime("update --resources - one").start().send(r#"{"pids": {"limit": 65}}"#).finish().prints("");
    assert_eq!(read("pids.max"), "65\n");

    bundle.runtime("pause one").run().prints("");
    running.send("\n");
    bundle.runtime("exec one true").run().refuses(125, "paused");
    assert_eq!(bundle.state()["status"], "paused");
    bundle.runtime("resume one").run().prints("");
    assert!(running.finish().success().ends_with(" 262144 kB"));
    assert!(directories.iter().all(|directory| !directory.exists()));

    let mut running = bundle
        .start("trap 'exit 8' TERM; echo ready; while :; do :; done", json!({ "linux": { "cgroupsPath": name } }));
    bundle.runtime("update --resources - one").start().send(r#"{"pids": {"limit": 1}}"#).finish().prints("");
    bundle.runtime("kill one").run().prints("");
    running.finish().ends(Status::Exited(8));
}

#[test]
fn engines_can_read_the_log_and_the_features() {
    let Some(bundle) = Bundle::new() else { return };
    bundle.runtime("--log log --log-format json checkpoint --lazy-pages one").run().refuses(125, "--lazy-pages");
    let line: Value = serde_json::from_str(&bundle.scratch.read("log")).unwrap();
    assert!(line["level"] == "error" && line["msg"].as_str().unwrap().contains("--lazy-pages"));
    let features: oci_spec::runtime::Features =
        serde_json::from_str(bundle.runtime("features").run().success()).unwrap();
    assert_eq!(features.oci_version_min(), "1.0.0");
}
