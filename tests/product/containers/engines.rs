//! Podman and containerd, each with state of its own and an image that is made here. `scripts/test --full` runs these.

use super::{eventually, make_root};
use crate::examples::port::Port;
use crate::named::unique_name;
use harness::{Job, Scratch, Status, executable, is_root};
use serde_json::json;
use std::fs;

const IMAGE: &str = "localhost/box:1";
const NOBODY: &str = "65534";

/// Holds `image.tar`, and a copy of the runtime that any user can reach.
fn scratch_with_image() -> Scratch {
    let scratch = Scratch::default();
    make_root(&scratch);
    fs::copy(executable("graphene-oci"), scratch.path("runtime")).unwrap();
    let sh = |script: &str| scratch.native("sh").args(["-c", script]).run().success().to_owned();
    let digest = sh("tar -C rootfs --owner=0 --group=0 -cf layer.tar . && sha256sum layer.tar | cut -c-64");
    let layers = json!({ "type": "layers", "diff_ids": [format!("sha256:{digest}")] });
    let config =
        json!({ "architecture": "amd64", "os": "linux", "config": { "Env": ["PATH=/bin"] }, "rootfs": layers });
    scratch.write("config.json", config.to_string());
    scratch.write(
        "manifest.json",
        json!([{ "Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"] }]).to_string(),
    );
    sh("tar -cf image.tar manifest.json config.json layer.tar");
    scratch
}

/// Engines warn of much, so only the status counts.
#[track_caller]
fn output(job: Job) -> String {
    let outcome = job.run();
    outcome.ends(Status::Exited(0));
    outcome.stdout.trim_end().into()
}

fn succeeds_or_skips(job: Job) -> bool {
    let outcome = job.run();
    if outcome.status != Status::Exited(0) {
        eprintln!("skipped: the engine doesn't work here even with runc\n{outcome}");
    }
    outcome.status == Status::Exited(0)
}

fn await_page(scratch: &Scratch, port: &Port) {
    let fetch = scratch.native("curl").args(["-sm5", "--noproxy", "*", &format!("http://127.0.0.1:{port}/")]);
    eventually("an answer from the server", || fetch.run().stdout == "served\n");
}

struct Podman {
    scratch: Scratch,
    as_nobody: bool,
}

impl Podman {
    fn with(&self, runtime: &str, line: &str) -> Job {
        let own = ["root", "runroot", "tmpdir", "network-config-dir"]
            .map(|flag| format!("--{flag}={}", self.scratch.path(flag).display()));
        let job = self
            .scratch
            .native("podman")
            .env("XDG_RUNTIME_DIR", self.scratch.work())
            .args(own)
            .args(["--runtime", runtime]);
        let job = job
            .args(["--storage-driver=vfs", "--cgroup-manager=cgroupfs", "--events-backend=none"])
            .args(line.split_whitespace());
        if self.as_nobody {
            job.under(&["setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"])
        } else {
            job
        }
    }

    fn job(&self, line: &str) -> Job {
        self.with(self.scratch.path("runtime").to_str().unwrap(), line)
    }
}

impl Drop for Podman {
    fn drop(&mut self) {
        let _ = self.job("rm --all --force --time 0").run();
        // A rootless Podman leaves a process that holds its namespace.
        let script = "find . -name pause.pid -exec cat {} + | xargs -r kill -KILL; chmod -R u+w root";
        let _ = self.scratch.native("sh").args(["-c", script]).run();
    }
}

fn try_podman(as_nobody: bool) {
    const RUN: &str = "run --pull=never --ulimit nofile=1024:1024 --ulimit nproc=4096:4096 \
        --security-opt apparmor=unconfined --security-opt label=disable";
    let podman = Podman { scratch: scratch_with_image(), as_nobody };
    let scratch = &podman.scratch;
    if as_nobody {
        scratch.native("chown").args(["-R", &format!("{NOBODY}:{NOBODY}")]).arg(scratch.root()).run().success();
    }
    let once = format!("{RUN} --rm --network=none");
    if !succeeds_or_skips(podman.with("runc", "load -i image.tar"))
        || !succeeds_or_skips(podman.with("runc", &format!("{once} {IMAGE} true")))
    {
        return;
    }
    let job = podman.job(&format!("{once} -i --hostname box --read-only -v ./rootfs/var/www:/data {IMAGE} sh -c"));
    let outcome = job
        .arg("echo $$ $(hostname) $(cat /data/index.html /proc/sys/kernel/osrelease -); exit 3")
        .start()
        .send("in")
        .finish();
    assert_eq!(
        (outcome.status, outcome.stdout.trim()),
        (Status::Exited(3), "1 box served 6.6.0-graphene in"),
        "{outcome}"
    );
    podman.job(&format!("{once} {IMAGE} absent")).run().ends(Status::Exited(127));
    let mut shell = podman.job(&format!("{once} -it -e PS1=ready> {IMAGE} sh")).start_on_terminal();
    shell.expect("ready>").send("exit 4\n").finish().ends(Status::Exited(4));

    // Unlike a bridge, slirp4netns changes nothing on the host.
    let port = Port::reserve();
    let has_tunnel = podman.with("runc", &format!("{RUN} --rm --network=slirp4netns {IMAGE} true")).run().status
        == Status::Exited(0);
    let (network, address) = match has_tunnel {
        true => (format!("--network=slirp4netns -p 127.0.0.1:{port}:80"), "80".into()),
        false => ("--network=host".into(), format!("127.0.0.1:{port}")),
    };
    let script = format!("trap 'exit 5' TERM; httpd -f -p {address} -h /var/www & wait");
    output(podman.job(&format!("{RUN} -d --name web {network} {IMAGE} sh -c")).arg(script));
    await_page(scratch, &port);
    output(podman.job("cp manifest.json web:/copied"));
    assert_eq!(output(podman.job("exec web cat /copied")), scratch.read("manifest.json"));
    assert_eq!(output(podman.job("exec -t web stat -c %F /dev/stdin -L")), "character special file");
    output(podman.job("stop web"));
    assert_eq!(output(podman.job("wait web")), "5");

    // Podman asks CRIU for its version, whatever the runtime.
    if is_root() && !as_nobody && scratch.native("criu").arg("--version").run().status == Status::Exited(0) {
        output(podman.job(&format!("{RUN} -d --name saved --network=none {IMAGE} sleep 100")));
        let started = || output(podman.job("exec saved cat /proc/1/stat")).split(' ').nth(21).unwrap().to_owned();
        let before = started();
        output(podman.job("container checkpoint saved"));
        output(podman.job("container restore saved"));
        assert_eq!(started(), before);
    }
}

#[test]
#[ignore = "needs Podman"]
fn podman_as_root() {
    if is_root() { try_podman(false) } else { eprintln!("skipped: it needs root") }
}

#[test]
#[ignore = "needs Podman"]
fn podman_rootless() {
    try_podman(is_root());
}

/// A client of the test's own daemon. Dropping it ends the container `web`.
struct Client<'a>(&'a Scratch);

impl Client<'_> {
    fn job(&self, line: &str) -> Job {
        let job = self
            .0
            .native("ctr")
            .arg("--address")
            .arg(self.0.path("socket"))
            .args(["--namespace", &unique_name(self.0)]);
        job.env("CONTAINERD_SNAPSHOTTER", "native").args(line.split_whitespace())
    }

    fn run(&self, runtime: &str, line: &str) -> Job {
        let own = ["runc-root", "fifo-dir"].map(|flag| format!("--{flag}={}", self.0.path(flag).display()));
        self.job("run")
            .args(own)
            .args(["--runc-binary", runtime, "--cgroup", &unique_name(self.0)])
            .args(line.split_whitespace())
    }
}

impl Drop for Client<'_> {
    fn drop(&mut self) {
        let _ = self.job("task delete --force web").run();
        let _ = self.job("container delete web").run();
    }
}

#[test]
#[ignore = "needs containerd"]
fn containerd() {
    if !is_root() {
        return eprintln!("skipped: it needs root");
    }
    let scratch = scratch_with_image();
    scratch.write(
        "daemon.toml",
        "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri', 'io.containerd.internal.v1.opt']",
    );
    let own = [("root", "root"), ("state", "state"), ("address", "socket"), ("config", "daemon.toml")];
    let _daemon = scratch
        .native("containerd")
        .args(own.map(|(flag, name)| format!("--{flag}={}", scratch.path(name).display())))
        .start();
    let client = Client(&scratch);
    if !succeeds_or_skips(client.job("--connect-timeout 30s image import image.tar"))
        || !succeeds_or_skips(client.run("runc", &format!("--rm {IMAGE} probe true")))
    {
        return;
    }
    let runtime = scratch.path("runtime");
    let run = |line: String| client.run(runtime.to_str().unwrap(), &line);
    let outcome = run(format!("--rm --seccomp {IMAGE} once sh -c"))
        .arg("echo $$ $(cat /proc/sys/kernel/osrelease); exit 3")
        .run();
    assert_eq!((outcome.status, outcome.stdout.trim()), (Status::Exited(3), "1 6.6.0-graphene"), "{outcome}");

    let port = Port::reserve();
    output(run(format!(
        "-d --null-io --net-host --memory-limit 268435456 {IMAGE} web httpd -f -p 127.0.0.1:{port} -h /var/www"
    )));
    await_page(&scratch, &port);
    let exec = client.job("task exec --exec-id more --fifo-dir").arg(scratch.path("fifo-dir"));
    assert!(output(exec.args(["web", "cat", "/proc/1/cmdline"])).starts_with("httpd"));
    output(client.job("task pause web"));
    assert!(output(client.job("task list")).contains("PAUSED"));
    output(client.job("task resume web"));
    assert!(output(client.job("task ps web")).lines().count() > 4);
    output(client.job("task checkpoint --image-path").arg(scratch.path("saved")).arg("web"));
    assert!(scratch.path("saved/graphene.ckpt").exists());
    await_page(&scratch, &port);
    output(client.job("task kill --signal KILL web"));
    eventually("the end of the task", || output(client.job("task list")).contains("STOPPED"));
}
