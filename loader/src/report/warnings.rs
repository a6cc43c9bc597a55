//! What is said before the program starts: traps that it would fall into with no sign of the cause.

use crate::caller::Caller;
use crate::policy::{Origin, Policy};
use crate::text::{quote, show};
use pal_abi::launch::MountKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const READ: u32 = 4;
const WRITE: u32 = 2;
const SEARCH: u32 = 1;

pub fn warnings(policy: &Policy, caller: &Caller) -> Vec<String> {
    let mut lines = if caller.uid == 0 { closed_to_root(policy, caller) } else { Vec::new() };
    lines.extend(hidden_environment(policy));
    lines
}

/// A sandbox has none of root's privileges. This finds the mounts, and the way to the first directory, that need them.
fn closed_to_root(policy: &Policy, caller: &Caller) -> Vec<String> {
    let mounts = policy.tree.iter().filter(|(_, node)| node.origin != Origin::System).filter_map(|(_, node)| {
        let is_writable = matches!(node.kind, MountKind::Host { writable: true, .. });
        lack(&node.source.as_ref()?.path, READ | if is_writable { WRITE } else { 0 }, caller)
    });
    let mut way = policy.directory.ancestors().take_while(|directory| policy.tree.get(directory).is_none());
    mounts.chain(way.find_map(|directory| lack(&policy.tree.host_path(directory)?, 0, caller))).collect()
}

fn lack(path: &Path, wanted: u32, caller: &Caller) -> Option<String> {
    let file = path.metadata().ok().filter(|file| file.uid() != caller.uid)?;
    let is_in_group = file.gid() == caller.gid || caller.groups.contains(&file.gid());
    let lacking = (wanted | if file.is_dir() { SEARCH } else { 0 }) & !(file.mode() >> if is_in_group { 3 } else { 0 });
    let actions = [(SEARCH, "enter"), (READ, "read"), (WRITE, "change")];
    let (_, action) = actions.into_iter().find(|(right, _)| lacking & right != 0)?;
    Some(format!(
        "the program can't {action} {}: it belongs to uid {}, and root has no privileges in a sandbox; \
         run as that user, or change the owner or mode",
        show(path),
        file.uid()
    ))
}

/// Python does without its virtual environment, and says nothing, if it can't find the file that marks one.
fn hidden_environment(policy: &Policy) -> Option<String> {
    let program = policy.program.as_deref().filter(|program| program.as_os_str().as_encoded_bytes().contains(&b'/'))?;
    let path = policy.directory.join(program);
    let folder = policy.tree.resolve(&path.parent()?.join("..")).ok()?;
    let marker = folder.join("pyvenv.cfg");
    (policy.tree.is_vacant(&marker) && marker.is_file()).then(|| {
        format!(
            "{} runs without its virtual environment, which is hidden; show it with --ro {}",
            show(program),
            quote(folder)
        )
    })
}
