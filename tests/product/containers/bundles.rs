//! What becomes of each part of `config.json`.

use super::Bundle;
use harness::Status;
use serde_json::{Value, json};
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};

fn mount(destination: &str, kind: &str, source: &str, options: &str) -> Value {
    json!({ "destination": destination, "type": kind, "source": source, "options": Vec::from_iter(options.split_whitespace()) })
}

fn with_capabilities(names: &[&str]) -> Value {
    json!({ "process": { "capabilities": { "bounding": names, "permitted": names, "effective": names } } })
}

#[test]
fn mounts_and_masks_shape_the_tree() {
    let Some(bundle) = Bundle::new() else { return };
    for name in ["data/file", "note", "rootfs/secret/key", "rootfs/token", "rootfs/fixed/file", "rootfs/run/lock/seed"]
    {
        bundle.scratch.write(name, format!("{name}\n"));
    }
    symlink("/../../mnt", bundle.scratch.path("rootfs/link")).unwrap();
    let mounts = [
        mount("/link/data", "bind", "data", "rbind rw"),
        mount("/etc/note", "none", "note", "bind ro nosuid"),
        mount("/run", "tmpfs", "tmpfs", "size=4m mode=750 noexec tmpcopyup"),
        mount("/run/note", "bind", "note", "bind"),
        mount("/sys/fs/cgroup", "cgroup", "cgroup", "ro"),
    ];
    let paths = json!({ "maskedPaths": ["/secret", "/token", "/absent", "/proc/kcore"], "readonlyPaths": ["/fixed", "/proc/sys"] });
    let script = "cat /mnt/data/file /etc/note /run/lock/seed /run/note /token; ls /secret; stat -c %a /run; echo new > /mnt/data/new
        exec 2>&1; touch /etc/note /fixed/new; cp /bin/busybox /run/true; /run/true; cat /dev/zero > /run/full; touch /made";
    let outcome = bundle.run(script, json!({ "mounts": mounts, "linux": paths }));
    let lines: Vec<_> = outcome.success().lines().map(|line| line.rsplit(": ").next().unwrap()).collect();
    let refusals = ["Read-only file system", "Read-only file system", "Permission denied", "No space left on device"];
    assert_eq!(
        lines,
        [&["data/file", "note", "rootfs/run/lock/seed", "note", "750"], &refusals[..]].concat(),
        "{outcome}"
    );
    assert_eq!(bundle.scratch.read("data/new"), "new\n");
    assert!(bundle.scratch.path("rootfs/made").exists() && !bundle.scratch.path("rootfs/run/full").exists());

    let outcome = bundle.run("touch /other", json!({ "root": { "readonly": true } }));
    assert!(outcome.status == Status::Exited(1) && outcome.stderr.contains("Read-only"), "{outcome}");
}

#[test]
fn the_process_has_its_user_limits_and_capabilities() {
    let Some(bundle) = Bundle::new() else { return };
    let process = json!({
        "cwd": "/new/place", "noNewPrivileges": true, "rlimits": [{ "type": "RLIMIT_NOFILE", "soft": 100, "hard": 200 }],
        "user": { "uid": 33, "gid": 34, "additionalGids": [35], "umask": 0o027 },
    });
    let script =
        "echo $(id -u) $(id -G) $(umask) $(ulimit -n) $(ulimit -Hn) $PWD $HOME $(grep NoNew /proc/self/status)";
    bundle.run(script, json!({ "process": process })).prints("33 34 35 0027 100 200 /new/place /var/www NoNewPrivs: 1");
    let script = "grep CapEff /proc/self/status";
    bundle.run(script, with_capabilities(&["CAP_CHOWN", "CAP_KILL"])).prints("CapEff:\t0000000000000021");
}

#[test]
fn files_keep_their_owners_and_the_host_holds_a_user_to_its_rights() {
    let Some(bundle) = Bundle::new() else { return };
    if !harness::is_root() {
        return eprintln!("skipped: only root has files of several users");
    }
    bundle.scratch.write("rootfs/home/file", "private\n");
    for name in ["rootfs/home", "rootfs/home/file"] {
        chown(bundle.scratch.path(name), Some(33), Some(34)).unwrap();
        fs::set_permissions(bundle.scratch.path(name), Permissions::from_mode(0o700)).unwrap();
    }
    let script = "stat -c %u:%g /home; cat /home/file; chown 5 /home/file; stat -c %u:%g /home/file";
    bundle.run(script, with_capabilities(&["CAP_DAC_OVERRIDE", "CAP_CHOWN"])).prints("33:34\nprivate\n5:34");
    bundle.run("cat /home/file", json!({})).ends(Status::Exited(1));

    let user = json!({ "process": { "user": { "uid": 33, "gid": 34 } } });
    let _running = bundle.start("touch /home/new; echo ready; read line", user);
    bundle.scratch.native("stat").args(["-c", "%u:%g", "rootfs/home/new"]).run().prints("33:34");
    let processes: Vec<u32> = serde_json::from_str(bundle.runtime("ps -f json one").run().success()).unwrap();
    // All but the stand-in and the launcher.
    for status in processes[2..].iter().filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/status")).ok()) {
        assert!(status.contains("Uid:\t33\t33\t33\t33") && status.contains("CapPrm:\t0000000000000000"), "{status}");
    }
    // This is where an engine copies files to.
    let in_namespace = bundle.scratch.native("nsenter").args(["-m", "-t", &processes[0].to_string()]);
    in_namespace.args(["/bin/cat", "/home/file"]).run().prints("private");
}

#[test]
fn the_network_is_its_own() {
    let Some(bundle) = Bundle::new() else { return };
    let changes = json!({ "linux": { "sysctl": { "net.ipv4.ip_unprivileged_port_start": "80" } } });
    let script =
        "httpd -p 80 -h /var/www; httpd -p 79 2>/dev/null || wget -qO- http://127.0.0.1/; grep -c : /proc/net/dev";
    bundle.run(script, changes).prints("served\n1");
}

#[test]
fn a_seccomp_profile_decides_about_calls() {
    let Some(bundle) = Bundle::new() else { return };
    let calls = json!([
        { "names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO", "errnoRet": libc::ENOSPC },
        { "names": ["kill"], "action": "SCMP_ACT_KILL_PROCESS", "args": [{ "index": 1, "op": "SCMP_CMP_EQ", "value": 28 }] },
    ]);
    let changes = json!({ "linux": { "seccomp": { "defaultAction": "SCMP_ACT_ALLOW", "syscalls": calls } } });
    let outcome = bundle.run("mkdir /new; kill -0 1 && echo alive; kill -WINCH 1", changes);
    outcome.ends(Status::Exited(128 + libc::SIGSYS));
    assert!(outcome.stdout == "alive\n" && outcome.stderr.contains("No space left"), "{outcome}");
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let Some(bundle) = Bundle::new() else { return };
    let linux = |key: &str, value: Value| json!({ "linux": { key: value } });
    let process = |key: &str, value: Value| json!({ "process": { key: value } });
    let in_copy =
        |key: &str| json!({ "mounts": [mount("/etc", "tmpfs", "", "tmpcopyup")], "linux": { key: ["/etc/passwd"] } });
    for (changes, words) in [
        (json!({ "ociVersion": "2.0.0" }), "ociVersion"),
        (json!({ "root": { "path": "absent" } }), "root.path"),
        (json!({ "hooks": { "startContainer": [{ "path": "/bin/true" }] } }), "hooks.startContainer"),
        (json!({ "mounts": [mount("/a", "nfs", "server:/a", "")] }), "/a: the type `nfs`"),
        (json!({ "mounts": [mount("/a", "bind", ".", "rbind rshared")] }), "`rshared`"),
        (json!({ "mounts": [mount("/a", "bind", "/dev/zero", "bind")] }), "the device /dev/zero"),
        (json!({ "mounts": [mount("/proc/a", "tmpfs", "", "")] }), "/proc/a"),
        (json!({ "mounts": [mount("/etc", "bind", "config.json", "bind")] }), "can't mount a file at /etc"),
        (in_copy("maskedPaths"), "linux.maskedPaths: /etc/passwd, inside a tmpfs"),
        (in_copy("readonlyPaths"), "linux.readonlyPaths: /etc/passwd, inside a tmpfs"),
        (process("terminal", json!(true)), "standard input isn't one"),
        (linux("devices", json!([{ "path": "/dev/fuse", "type": "c", "major": 10, "minor": 229 }])), "/dev/fuse"),
        (linux("namespaces", json!([{ "type": "mount" }])), "pid namespace"),
        (linux("uidMappings", json!([{ "containerID": 0, "hostID": 100_000, "size": 65536 }])), "linux.uidMappings"),
        (linux("sysctl", json!({ "kernel.shmmax": "1" })), "kernel.shmmax"),
        (linux("seccomp", json!({ "defaultAction": "SCMP_ACT_NOTIFY" })), "SCMP_ACT_NOTIFY"),
        (linux("resources", json!({ "blockIO": { "weight": 10 } })), "linux.resources.blockIO"),
        (linux("cgroupsPath", json!("../out")), "linux.cgroupsPath"),
        (process("apparmorProfile", json!("strict")), "process.apparmorProfile"),
        (process("args", json!([])), "process.args"),
        (process("args", json!(["absent"])), "executable file not found"),
        (process("args", json!(["/etc/passwd"])), "permission denied"),
        (process("cwd", json!(7)), "config.json:1:"),
    ] {
        bundle.run("true", changes).refuses(125, words);
        bundle.runtime("list -q").run().prints("");
    }
}

#[test]
fn the_callers_namespaces_are_never_changed_or_passed_off_as_new() {
    let Some(bundle) = Bundle::new() else { return };
    let with = |namespace: Value, sysctl: Value| json!({ "linux": { "namespaces": [{ "type": "pid" }, namespace], "sysctl": sysctl } });
    let joining = |kind: &str, name: &str| json!({ "type": kind, "path": format!("/proc/self/ns/{name}") });
    for (changes, words) in [
        (with(joining("network", "net"), json!({ "net.ipv4.ip_default_ttl": "9" })), "the host's network"),
        (with(joining("uts", "uts"), json!({})), "the host's name"),
        (with(json!({ "type": "user" }), json!({})), "a user namespace for root"),
    ] {
        // The caller's are made for the test, and it is root in them.
        bundle.configure("true", changes).runtime("run one").under(&["unshare", "-Urmnu"]).run().refuses(125, words);
    }
}

#[test]
fn a_read_only_copy_has_the_files_and_a_container_does_not_split() {
    let Some(bundle) = Bundle::new() else { return };
    let script = "exec 2>&1; cat /var/www/index.html; touch /var/new; echo ro=/ > /dev/graphene/split";
    let outcome = bundle.run(script, json!({ "mounts": [mount("/var", "tmpfs", "", "ro tmpcopyup")] }));
    let lines: Vec<_> = outcome.stdout.lines().map(|line| line.rsplit(": ").next().unwrap()).collect();
    assert_eq!(lines, ["served", "Read-only file system", "Operation not supported"], "{outcome}");
}

#[test]
fn spec_writes_a_bundle_that_runs() {
    let Some(bundle) = Bundle::new() else { return };
    bundle.runtime("spec").run().success();
    bundle.runtime("spec --rootless").run().refuses(125, "config.json exists");
    let mut shell = bundle.runtime("run one").start_on_terminal();
    shell.expect("# ").send("touch /tmp/new && exit 5\n").finish().ends(Status::Exited(5));
}
