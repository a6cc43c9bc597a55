//! `spec`: a first `config.json`, which suits root and other users alike.

use super::{Context, SPECIFICATION};
use crate::error::{Result, fail};
use crate::output::Output;
use crate::text::show;
use serde_json::json;
use std::path::Path;

pub fn write_spec(bundle: &Path) -> Result<()> {
    let path = bundle.join("config.json");
    if path.try_exists().to(format_args!("look in {}", show(bundle)))? {
        fail!("{} exists; edit it, or remove it first", show(&path));
    }
    let capabilities = ["CAP_KILL", "CAP_NET_BIND_SERVICE"];
    let namespaces = ["pid", "network", "ipc", "uts", "mount"].map(|kind| json!({ "type": kind }));
    let config = json!({
        "ociVersion": SPECIFICATION,
        "root": { "path": "rootfs", "readonly": true },
        "hostname": "graphene",
        "process": {
            "terminal": true,
            "user": { "uid": 0, "gid": 0 },
            "args": ["sh"],
            "env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "TERM=xterm"],
            "cwd": "/",
            "capabilities": { "bounding": capabilities, "effective": capabilities, "permitted": capabilities },
            "noNewPrivileges": true,
        },
        "mounts": [{ "destination": "/tmp", "type": "tmpfs", "source": "tmpfs" }],
        "linux": { "namespaces": namespaces },
    });
    Output::replacing(&path)?.write(format!("{config:#}\n").as_bytes())
}
