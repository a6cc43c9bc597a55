//! The host's table of mounts.

use crate::error::Context;
use crate::{Error, Plan};
use rustix::fs;
use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::OnceLock;

#[derive(Debug, PartialEq, Eq)]
pub struct HostMount {
    pub point: PathBuf,
    /// The type of its file system.
    pub kind: String,
    pub is_id_mapped: bool,
}

/// As they were at the first call.
pub fn all() -> io::Result<&'static [HostMount]> {
    static MOUNTS: OnceLock<Vec<HostMount>> = OnceLock::new();
    if let Some(mounts) = MOUNTS.get() {
        return Ok(mounts);
    }
    read().map(|mounts| &MOUNTS.get_or_init(|| mounts)[..])
}

/// As they are now.
pub fn read() -> io::Result<Vec<HostMount>> {
    let mut table = Vec::with_capacity(16 << 10);
    std::fs::File::open("/proc/self/mounts")?.read_to_end(&mut table)?;
    Ok(table.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

fn parse(line: &[u8]) -> Option<HostMount> {
    let mut fields = line.split(|&byte| byte == b' ').skip(1);
    let (point, kind, options) = (fields.next()?, fields.next()?, fields.next()?);
    let is_id_mapped = options.split(|&byte| byte == b',').any(|option| option == b"idmapped");
    Some(HostMount { point: unescape(point)?, kind: String::from_utf8_lossy(kind).into(), is_id_mapped })
}

/// The kernel writes white space and backslashes as a backslash and three octal digits.
fn unescape(field: &[u8]) -> Option<PathBuf> {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut path = pieces.next()?.to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(3)?;
        path.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?);
        path.extend(rest);
    }
    Some(OsString::from_vec(path).into())
}

/// Where the host has a procfs, which leads out of any sandbox. Refuses a plan that would mount a part of one.
pub fn procfs_points(plan: &Plan) -> Result<Vec<PathBuf>, Error> {
    let mounts = all().to("read /proc/self/mounts")?.iter().filter(|mount| mount.kind == "proc");
    let points: Vec<_> = mounts.map(|mount| mount.point.clone()).collect();
    for path in plan.sources.iter().flatten().map(|source| &source.path) {
        if points.iter().any(|point| path.starts_with(point))
            && fs::statfs(path).to(format_args!("examine {path:?}"))?.f_type == fs::PROC_SUPER_MAGIC
        {
            return Err(Error(format!(
                "{path:?} is in a procfs, which can't be mounted, as it leads out of the sandbox; the guest has its own /proc"
            )));
        }
    }
    Ok(points)
}

#[cfg(test)]
mod tests {
    use super::{HostMount, parse};

    #[test]
    fn a_line_gives_the_point_as_the_host_spells_it() {
        let mount = HostMount { point: "/my disk\\0\n".into(), kind: "ext4".into(), is_id_mapped: true };
        assert_eq!(parse(br"/dev/vda /my\040disk\1340\012 ext4 rw,idmapped 0 0"), Some(mount));
        assert_eq!(parse(b""), None);
    }
}
