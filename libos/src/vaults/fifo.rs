//! FIFOs in vaults. A vault has only the name and the attributes, and the pipe is a FIFO of the host's that stands for it.

use super::disk::{mount_at, open_in};
use alloc::format;
use alloc::string::String;
use pal_abi::{Access, Create, Error, Handle, Result};

/// The directory and the name of the stand-in for the FIFO with this device and inode. It is made if need be.
pub fn stand_in((device, inode): (u64, u64)) -> Result<(&'static Handle, String)> {
    let (directory, name) = (mount_at(vault::FIFO_MOUNT.as_bytes()).1, format!("{device}-{inode}"));
    match open_in(directory, &name, Access::Locate, Create::Fifo(0o600)) {
        Ok(_) | Err(Error::Exists) => Ok((directory, name)),
        Err(error) => Err(error),
    }
}
