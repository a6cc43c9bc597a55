//! Encrypted mounts and sealed images. See docs/vaults.md.
//!
//! They lie between the libOS and the PAL: [`host::pal`] sends each call on one of their handles here. So the rest of the
//! libOS takes a vault for a file system of the host's, with no cursors, locks or watches.
//!
//! Lock order: a [`Mounted`]'s state, the turn among picoprocesses, [`files`]' table.

pub mod calls;
mod disk;
mod fifo;
mod files;
mod image;
mod ledger;
mod mirror;
mod turn;

pub use fifo::stand_in;
pub use files::{Portable, is_ours};

use crate::errno::Result;
use crate::host::{self, launcher};
use crate::snapshot::{Restorer, Saver};
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use once_cell::race::OnceBox;
use pal_abi::Handle;
use pal_abi::launch::{MountKind, Report, VaultMount, VaultNews};
use turn::Mounted;

/// In the order of the config's.
static MOUNTED: OnceBox<Vec<Mounted>> = OnceBox::new();
/// Whether this picoprocess opened them, and so closes them.
static IS_FIRST: AtomicBool = AtomicBool::new(false);

fn all() -> &'static [Mounted] {
    MOUNTED.get().map_or(&[], Vec::as_slice)
}

fn tell(index: usize, news: VaultNews) {
    launcher::report(&Report::Vault(index as u32, news));
}

/// What the guest sees of the host's mount at `path`. That is nothing if it is an image's file, or holds FIFOs' pipes.
pub fn as_seen(path: &[u8], kind: &MountKind) -> Option<MountKind> {
    for mount in &host::config().vaults {
        match &mount.image {
            Some(_) if mount.path == path => return None,
            Some(image) if image.at == path => {
                return Some(MountKind::Host { writable: image.is_writable, cached: !image.is_writable });
            }
            _ => {}
        }
    }
    (path != vault::FIFO_MOUNT.as_bytes()).then(|| kind.clone())
}

/// The top directory, if the mount at `path` is a vault.
pub fn root(path: &[u8]) -> Option<&'static Handle> {
    let is_there = |vault: &VaultMount| vault.image.as_ref().map_or(&vault.path, |image| &image.at) == path;
    let index = host::config().vaults.iter().position(is_there)?;
    Some(Box::leak(Box::new(files::locate_root(index))))
}

/// In the first picoprocess, before the program runs. Gives the report of a vault that can't be used.
pub fn open_all() -> core::result::Result<(), Report> {
    let open = |index| Mounted::open(index).map_err(|news| Report::Vault(index as u32, news));
    if !host::config().vaults.is_empty() {
        let mounted = (0..host::config().vaults.len()).map(open).collect::<core::result::Result<_, _>>()?;
        MOUNTED.get_or_init(|| Box::new(mounted));
        IS_FIRST.store(true, Relaxed);
    }
    Ok(())
}

/// For a picoprocess that is about to end.
pub fn leave() {
    all().iter().for_each(|mounted| if IS_FIRST.load(Relaxed) { mounted.close() } else { mounted.release_all() });
}

/// Before the host copies this picoprocess.
pub fn prepare_copy() -> Result<()> {
    all().iter().try_for_each(|mounted| Ok(mounted.share(true)?))
}

/// In the copy.
pub fn become_copy() {
    all().iter().for_each(|mounted| {
        IS_FIRST.store(false, Relaxed);
        mounted.become_copy();
    });
}

/// What a fresh picoprocess needs before it restores any handle of a vault.
pub fn save(out: &mut Saver) -> Result<()> {
    all().iter().try_for_each(|mounted| mounted.save(out))
}

pub fn restore(input: &mut Restorer) -> Result<()> {
    let join = |index| Mounted::join(index, input);
    let mounted = (0..host::config().vaults.len()).map(join).collect::<Result<_>>()?;
    MOUNTED.get_or_init(|| Box::new(mounted));
    Ok(())
}
