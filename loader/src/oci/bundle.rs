//! A bundle: its `config.json`, and what is refused in that at first sight.

use super::{Context, LEAVE_OUT, is_given, namespaces, process, refuse_any, resources, seccomp, unsupported};
use crate::error::{Error, Result, fail};
use crate::text::{excerpt, show};
use oci_spec::runtime::{Linux, LinuxPersonalityDomain, Process, Spec};
use serde::de::DeserializeOwned;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

const MAX_JSON: u64 = 16 << 20;
/// Those that the libOS's `/dev` has.
pub const OWN_DEVICES: [&str; 8] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/console", "/dev/ptmx"];
pub const NO_DEVICES: &str = "a container has only the standard devices; a manifest can grant one to graphene-run";
pub const NO_SELINUX: &str = "turn labels off for this container, as with `--security-opt label=disable`";

pub struct Bundle {
    pub path: PathBuf,
    pub rootfs: PathBuf,
    pub spec: Spec,
    /// Taken from `spec`, as is the next.
    pub process: Process,
    pub linux: Linux,
}

/// `-` is standard input.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let mut text = Vec::new();
    let file =
        if path == Path::new("-") { crate::control::visit::own(rustix::stdio::stdin()) } else { File::open(path) };
    file.and_then(|file| file.take(MAX_JSON + 1).read_to_end(&mut text)).to(format_args!("read {}", show(path)))?;
    if text.len() as u64 > MAX_JSON {
        fail!("{} is too large: the limit is {} MiB", show(path), MAX_JSON >> 20);
    }
    serde_json::from_slice(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text)).map_err(|error| {
        let text = error.to_string();
        let what = excerpt(text.rsplit_once(" at line ").map_or(&text, |(what, _)| what));
        Error(what).at(format_args!("{}:{}:{}", show(path), error.line(), error.column()))
    })
}

impl Bundle {
    pub fn load(path: &Path) -> Result<Self> {
        let path = path.canonicalize().to(format_args!("find the bundle {}", show(path)))?;
        let spec: Spec = read_json(&path.join("config.json"))?;
        if !spec.version().starts_with("1.") {
            return Err(unsupported(format_args!("ociVersion `{}`", excerpt(spec.version())), "it must be 1.x"));
        }
        let root = spec.root().as_ref().map(|root| root.path()).filter(|root| !root.as_os_str().is_empty());
        let (Some(root), Some(process)) = (root, spec.process().clone()) else {
            fail!("{}/config.json needs both root.path and process", show(&path));
        };
        let rootfs = path.join(root).canonicalize().to(format_args!("find root.path, {}", show(root)))?;
        // The crate's own default is a whole profile.
        let empty = || serde_json::from_str("{}").expect("every key is optional");
        let bundle = Self { path, rootfs, process, linux: spec.linux().clone().unwrap_or_else(empty), spec };
        bundle.check().map(|()| bundle)
    }

    fn check(&self) -> Result<()> {
        let Self { spec, linux, .. } = self;
        let start_hooks = spec.hooks().as_ref().map(|hooks| hooks.start_container());
        let is_shared = linux.rootfs_propagation().as_ref().is_some_and(|kind| kind.ends_with("shared"));
        let is_32_bit = linux.personality().as_ref().is_some_and(|it| it.domain() != LinuxPersonalityDomain::PerLinux);
        refuse_any([
            ("domainname", is_given(spec.domainname()), LEAVE_OUT),
            ("hooks.startContainer", is_given(&start_hooks), "run it from the container's own command"),
            ("vm", is_given(spec.vm()), LEAVE_OUT),
            ("windows", is_given(spec.windows()), LEAVE_OUT),
            ("solaris", is_given(spec.solaris()), LEAVE_OUT),
            ("zos", is_given(spec.zos()), LEAVE_OUT),
            ("linux.mountLabel", is_given(linux.mount_label()), NO_SELINUX),
            ("linux.intelRdt", linux.intel_rdt().is_some(), LEAVE_OUT),
            ("linux.memoryPolicy", linux.memory_policy().is_some(), LEAVE_OUT),
            ("linux.netDevices", linux.net_devices().as_ref().is_some_and(|it| !it.is_empty()), LEAVE_OUT),
            ("linux.timeOffsets", is_given(linux.time_offsets()), LEAVE_OUT),
            ("linux.personality LINUX32", is_32_bit, "only x86-64 programs run"),
            ("a shared linux.rootfsPropagation", is_shared, "a container's mounts never change, so make it private"),
        ])?;
        let is_own = |path: &Path| OWN_DEVICES.iter().any(|own| path == Path::new(own));
        if let Some(device) = linux.devices().iter().flatten().find(|device| !is_own(device.path())) {
            return Err(unsupported(format_args!("linux.devices: {}", show(device.path())), NO_DEVICES));
        }
        process::check(&self.process)?;
        namespaces::check(self)?;
        linux.resources().iter().try_for_each(resources::check)?;
        seccomp::rules(linux).map(drop)
    }
}
