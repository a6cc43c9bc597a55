//! Copying socket addresses in and out.

use crate::errno::{Result, ensure};
use crate::guest::GuestPtr;
use alloc::vec::Vec;

/// The size of `struct sockaddr_storage`.
pub const MAX_ADDRESS: u32 = 128;

pub fn read_address(address: GuestPtr<u8>, len: u32) -> Result<Vec<u8>> {
    ensure!(len <= MAX_ADDRESS, EINVAL);
    address.read_array(len as usize)
}

/// Writes as much of `address` as `len` has room for, and then its whole length.
pub fn write_address(address: &[u8], out: GuestPtr<u8>, len: GuestPtr<i32>) -> Result<()> {
    let room = len.read()?;
    ensure!(room >= 0, EINVAL);
    out.write_array(&address[..address.len().min(room as usize)])?;
    len.write(&(address.len() as i32))
}
