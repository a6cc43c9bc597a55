//! The mount table, in the guest's paths alone.

use crate::errno::Result;
use crate::fs::{Mount, mounts, path};
use crate::task::Task;
use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

/// Writes each byte of `special` as three octal digits, so that a path stays one field of one line.
pub fn escape(path: &[u8], special: &[u8]) -> Vec<u8> {
    let spell = |byte: &u8| if special.contains(byte) { format!("\\{byte:03o}").into() } else { Vec::from([*byte]) };
    path.iter().flat_map(spell).collect()
}

/// The mounts that the task can reach, each with its escaped path from the task's root.
fn visible(task: &Task) -> impl Iterator<Item = (&'static Mount, Vec<u8>)> {
    let root = task.fs.root().best_path();
    mounts().filter_map(move |mount| Some((mount, escape(path::beneath(&mount.path, &root)?, b" \t\n\\"))))
}

fn access(mount: &Mount) -> &'static str {
    if mount.is_writable() { "rw" } else { "ro" }
}

pub fn filesystems(_task: &Task) -> Result<Vec<u8>> {
    let formats: BTreeSet<_> = mounts().map(Mount::format).collect();
    Ok(formats.iter().map(|format| format!("nodev\t{format}\n")).collect::<String>().into())
}

pub fn table(task: &Task) -> Result<Vec<u8>> {
    let row = |(mount, path): (&Mount, Vec<u8>)| {
        let (format, access) = (mount.format(), access(mount));
        [format!("{format} ").into(), path, format!(" {format} {access},nosuid 0 0\n").into()].concat()
    };
    Ok(visible(task).flat_map(row).collect())
}

pub fn mountinfo(task: &Task) -> Result<Vec<u8>> {
    let row = |(mount, path): (&Mount, Vec<u8>)| {
        let (id, device, format, access) = (mount.id, mount.device(), mount.format(), access(mount));
        let above = mounts().filter(|other| other.id < id && path::beneath(&mount.path, &other.path).is_some());
        let parent = above.last().map_or(id, |parent| parent.id);
        let start = format!("{id} {parent} {}:{} / ", device >> 32, device as u32);
        [start.into(), path, format!(" {access},nosuid - {format} {format} {access}\n").into()].concat()
    };
    Ok(visible(task).flat_map(row).collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_cannot_forge_a_field_or_a_line() {
        assert_eq!(super::escape(b"/a b\n\\", b" \n\\"), b"/a\\040b\\012\\134");
    }
}
