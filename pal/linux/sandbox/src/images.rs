//! The files from which a picoprocess starts.

use crate::os;
use linux_common::boot::{ABSENT, Boot};
use pal_abi::PAGE_SIZE;
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::io::Errno;
use std::fs::File;
use std::io::{Result, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use zerocopy::IntoBytes;

static PAL: &[u8] = include_bytes!(env!("GRAPHENE_PAL"));

/// A file in memory that holds `parts`, and that nobody can change.
fn sealed(name: &str, parts: &[&[u8]]) -> Result<OwnedFd> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut file = File::from(match fs::memfd_create(name, flags | MemfdFlags::EXEC) {
        // Before Linux 6.3 every such file can be run, and there is no flag.
        Err(Errno::INVAL) => fs::memfd_create(name, flags),
        result => result,
    }?);
    parts.iter().try_for_each(|part| file.write_all(part))?;
    fs::fcntl_add_seals(&file, SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE)?;
    Ok(file.into())
}

pub fn pal() -> Result<OwnedFd> {
    sealed("graphene-pal", &[PAL])
}

/// A file that holds the libOS's image, and the offset at which it does.
pub fn libos(image: &'static [u8]) -> Result<(OwnedFd, u64)> {
    in_own_program(image).map_or_else(|| Ok((sealed("graphene-libos", &[image])?, 0)), Ok)
}

/// An image that is embedded at a page boundary needs no copy, and all sandboxes share its pages.
fn in_own_program(image: &'static [u8]) -> Option<(OwnedFd, u64)> {
    let offset = os::offset_in_program(image).filter(|offset| offset.is_multiple_of(PAGE_SIZE as u64))?;
    let (program, mut start) = (File::open("/proc/self/exe").ok()?, [0; 1024]);
    // That file is the dynamic loader, if the caller ran the launcher through it.
    program.read_exact_at(&mut start, offset).ok()?;
    image.starts_with(&start).then(|| (program.into(), offset))
}

pub fn boot_file(boot: &Boot, mounts: &[Option<OwnedFd>], config: &[u8]) -> Result<OwnedFd> {
    let mounts: Vec<_> = mounts.iter().map(|root| root.as_ref().map_or(ABSENT, AsRawFd::as_raw_fd)).collect();
    sealed("graphene-boot", &[boot.as_bytes(), mounts.as_bytes(), config])
}
