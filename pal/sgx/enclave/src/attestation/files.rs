//! Puts secrets in private directories, where the host can't see them.

use super::{File, fail};
use crate::buffers::Sources;
use crate::object;
use alloc::format;
use alloc::vec::Vec;
use pal_abi::*;
use sgx_manifest::{Backing, Measured};

/// `roots` are those of the manifest's mounts.
pub fn place(measured: &Measured, roots: &[Handle], files: Vec<File>) {
    for (path, content) in files {
        let mounts = measured.config.mounts.iter().enumerate();
        let mut around = mounts.filter_map(|(index, mount)| Some((index, beneath(path.as_bytes(), &mount.path)?)));
        let Some((index, rest)) = around.next_back().filter(|(index, _)| is_tmpfs(measured, *index)) else {
            fail(format!("the file {path} would lie in no tmpfs; put it in /tmp, or mount one there"));
        };
        if let Err(error) = write(&roots[index], rest, &content) {
            fail(format!("can't make the file {path} in the enclave ({error:?}); give it a path of its own, and room"));
        }
    }
}

/// An image has a private directory too, which the guest doesn't see.
fn is_tmpfs(measured: &Measured, index: usize) -> bool {
    let mut images = measured.config.vaults.iter().filter_map(|vault| vault.image.as_ref());
    measured.backings[index] == Backing::Private && images.all(|image| image.at != measured.config.mounts[index].path)
}

fn beneath<'a>(path: &'a [u8], mount: &[u8]) -> Option<&'a [u8]> {
    let rest = path.strip_prefix(mount)?;
    if rest.is_empty() || mount == b"/" { Some(rest) } else { rest.strip_prefix(b"/") }
}

fn write(root: &Handle, path: &[u8], content: &[u8]) -> Result<()> {
    if path.split(|byte| *byte == b'/').any(|name| matches!(name, b"" | b"." | b"..")) {
        return Err(Error::Invalid);
    }
    let make = |path: &[u8], access, create| {
        let place = Place { base: root, path: path.into(), resolve: Resolve::Plain };
        object::of(root)?.open(&FileOpen {
            place,
            access,
            mode: StreamMode::empty(),
            flags: OpenFlags::EXCLUSIVE,
            create,
        })
    };
    for slash in (0..path.len()).filter(|index| path[*index] == b'/') {
        match make(&path[..slash], Access::Locate, Create::Directory(0o755)) {
            Ok(_) | Err(Error::Exists) => {}
            Err(error) => return Err(error),
        }
    }
    let (file, mut done) = (make(path, Access::Write, Create::File(0o600))?, 0);
    while done < content.len() {
        done += object::of(&file)?.write(&Transfer::at(done as u64), &mut Sources::of(&content[done..]))?;
    }
    Ok(())
}
