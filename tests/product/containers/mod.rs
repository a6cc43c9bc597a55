//! `graphene-oci`, on bundles with BusyBox in them.

mod bundles;
mod engines;
mod life_cycle;

use harness::{Job, Outcome, Running, Scratch, Status, executable};
use serde_json::{Value, json};
use std::fs;
use std::os::unix::fs::symlink;
use std::time::{Duration, Instant};

const APPLETS: &str =
    "cat chown cp echo find grep hostname httpd id kill ls mkdir ps sed sh sleep stat stty touch true wget";

/// Makes the directory `rootfs`.
fn make_root(scratch: &Scratch) {
    scratch.write("rootfs/etc/passwd", "root:x:0:0::/root:/bin/sh\nweb:x:33:33::/var/www:/bin/sh\n");
    scratch.write("rootfs/var/www/index.html", "served\n");
    fs::create_dir(scratch.path("rootfs/bin")).unwrap();
    scratch.native("sh").args(["-c", "cp \"$(command -v busybox)\" rootfs/bin"]).run().success();
    APPLETS.split(' ').for_each(|name| symlink("busybox", scratch.path("rootfs/bin").join(name)).unwrap());
}

#[track_caller]
fn eventually(what: &str, mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < Duration::from_secs(60), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A bundle and a `--root`, for a container with the ID `one`. Dropping it deletes that.
struct Bundle {
    scratch: Scratch,
}

impl Bundle {
    /// `None` on a host that can have no containers.
    fn new() -> Option<Self> {
        let scratch = Scratch::default();
        if scratch.native("unshare").args(["-Urmn", "true"]).run().status != Status::Exited(0) {
            eprintln!("skipped: this host allows no namespaces");
            return None;
        }
        make_root(&scratch);
        Some(Self { scratch })
    }

    /// Writes a configuration that runs `script`, with `changes` merged into it.
    fn configure(&self, script: &str, changes: Value) -> &Self {
        fn merge(base: &mut Value, changes: Value) {
            match changes {
                Value::Object(fields) => fields.into_iter().for_each(|(key, value)| merge(&mut base[key], value)),
                value => *base = value,
            }
        }
        let namespaces = ["pid", "mount", "uts", "ipc", "network"].map(|kind| json!({ "type": kind }));
        let mut config = json!({
            "ociVersion": "1.0.2", "root": { "path": "rootfs" }, "hostname": "box", "linux": { "namespaces": namespaces },
            "process": { "cwd": "/", "user": { "uid": 0, "gid": 0 }, "env": ["PATH=/bin"], "args": ["sh", "-c", script] },
        });
        merge(&mut config, changes);
        self.scratch.write("config.json", config.to_string());
        self
    }

    fn runtime(&self, line: &str) -> Job {
        self.scratch.native(executable("graphene-oci")).args(["--root", "state"]).args(line.split_whitespace())
    }

    fn run(&self, script: &str, changes: Value) -> Outcome {
        self.configure(script, changes).runtime("run one").run()
    }

    /// Runs a script in the foreground, until it has printed `ready`.
    fn start(&self, script: &str, changes: Value) -> Running {
        let mut running = self.configure(script, changes).runtime("run one").start();
        running.expect("ready\n");
        running
    }

    fn state(&self) -> Value {
        serde_json::from_str(&self.runtime("state one").run().stdout).unwrap_or_default()
    }

    #[track_caller]
    fn await_status(&self, status: &str) {
        eventually(status, || self.state()["status"] == status);
    }
}

impl Drop for Bundle {
    fn drop(&mut self) {
        let _ = self.runtime("delete --force one").run();
    }
}
