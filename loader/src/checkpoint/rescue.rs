//! A checkpoint that came through a pipe may be all that is left of its application, so a failed restore keeps it.

use super::cipher::Cipher;
use super::{CHUNK, HEADER_LEN};
use crate::error::reason;
use crate::text::{quote, say};
use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;

/// Dropping it writes the checkpoint to a file, unless it has been restored.
pub struct Rescue {
    /// Decrypted.
    pub(super) spool: Rc<Cell<Option<OwnedFd>>>,
    /// It gives the very bytes that came, so its nonces are used for nothing new.
    pub(super) cipher: Option<Cipher>,
}

impl Rescue {
    fn write(&mut self, mut spool: File) -> io::Result<PathBuf> {
        let mut draft = tempfile::Builder::new().prefix("graphene-").suffix(".ckpt").tempfile()?;
        spool.rewind()?;
        io::copy(&mut (&spool).take(HEADER_LEN as u64), &mut draft)?;
        let mut is_last = false;
        while !is_last {
            let mut chunk = Vec::with_capacity(CHUNK);
            is_last = (&spool).take(CHUNK as u64).read_to_end(&mut chunk)? < CHUNK;
            self.cipher.iter_mut().for_each(|cipher| cipher.encrypt(&mut chunk, is_last));
            draft.write_all(&chunk)?;
        }
        Ok(draft.keep()?.1)
    }
}

impl Drop for Rescue {
    fn drop(&mut self) {
        match self.spool.take().map(|spool| self.write(spool.into())) {
            Some(Ok(path)) => say(&format!("the checkpoint that came is kept in {}; restore that", quote(path))),
            Some(Err(error)) => say(&format!("the checkpoint that came is lost: can't keep it: {}", reason(&error))),
            None => {}
        }
    }
}
