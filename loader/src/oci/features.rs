//! `features`: what an engine may ask for.

use super::hooks::{CREATE_CONTAINER, CREATE_RUNTIME, POSTSTART, POSTSTOP, PRESTART};
use super::mounts::{EFFECTIVE, MOOT};
use super::{SPECIFICATION, process};
use serde_json::{Value, json};

pub fn features() -> Value {
    let prefixed =
        |prefix: &str, names: &str| Value::from_iter(names.split(' ').map(|name| format!("{prefix}_{name}")));
    let hooks = [PRESTART, CREATE_RUNTIME, CREATE_CONTAINER, POSTSTART, POSTSTOP].map(|(name, _)| name);
    let (options, absent) = ([&EFFECTIVE[..], &MOOT].concat(), json!({ "enabled": false }));
    json!({
        "ociVersionMin": "1.0.0",
        "ociVersionMax": SPECIFICATION,
        "hooks": hooks,
        "mountOptions": options,
        "linux": {
            "namespaces": ["cgroup", "ipc", "mount", "network", "pid", "uts"],
            "capabilities": prefixed("CAP", process::CAPABILITIES),
            "cgroup": { "v1": true, "v2": true, "systemd": true, "systemdUser": true, "rdma": false },
            "seccomp": {
                "enabled": true,
                "actions": prefixed("SCMP_ACT", "ALLOW ERRNO KILL KILL_PROCESS KILL_THREAD"),
                "operators": prefixed("SCMP_CMP", "EQ GE GT LE LT MASKED_EQ NE"),
                "archs": ["SCMP_ARCH_X86_64"],
            },
            "apparmor": absent,
            "selinux": absent,
            "intelRdt": absent,
            "mountExtensions": { "idmap": absent },
        },
        "annotations": { "org.graphene.version": env!("CARGO_PKG_VERSION") },
    })
}
