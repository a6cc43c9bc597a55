//! The body of a checkpoint: the bytes of all pieces, then the root record, then the offset of that.

use super::{Outcome, Problem};
use crate::errno::{Errno, Result};
use crate::guest::{self, sink_part};
use crate::host::{self, pal};
use crate::snapshot::{Carried, saved_fields, stream};
use alloc::vec;
use alloc::vec::Vec;
use lz4_flex::block;
use pal_abi::{Change, Handle, Mapping, PAGE_SIZE, Sink, Transfer, Whence};
use stored::{Contents, MAX_PIECE, Piece};

/// The largest root record. A sandbox with 100,000 files open needs a few MiB.
const MAX_ROOT: u64 = 1 << 30;

pub fn is_zero(bytes: &[u8]) -> bool {
    bytes.chunks(256).all(|chunk| chunk.iter().fold(0, |all, byte| all | byte) == 0)
}

/// One picoprocess's turn at the output.
pub struct Writer {
    output: Carried,
    /// The length of the body, with `unwritten`.
    pub len: u64,
    /// Pieces stay as they are, and whole pages start on a page, so that they can be mapped.
    is_mappable: bool,
    unwritten: Vec<u8>,
    compressed: Vec<u8>,
}

impl Writer {
    pub fn new(output: Carried, len: u64, is_mappable: bool) -> Self {
        let compressed = vec![0; block::get_maximum_output_size(MAX_PIECE)];
        Self { output, len, is_mappable, unwritten: Vec::new(), compressed }
    }

    pub fn flush(&mut self) -> Result<()> {
        stream::write_all(&self.output, self.unwritten.as_slice().into())?;
        self.unwritten.clear();
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.len += bytes.len() as u64;
        if self.unwritten.len() + bytes.len() < MAX_PIECE / 4 {
            self.unwritten.extend_from_slice(bytes);
            return Ok(());
        }
        self.flush().and_then(|()| stream::write_all(&self.output, bytes.into()))
    }

    fn piece(&mut self, at: u64, bytes: &[u8]) -> Result<Piece> {
        if self.is_mappable && bytes.len().is_multiple_of(PAGE_SIZE) {
            self.append(&[0; PAGE_SIZE][..self.len.wrapping_neg() as usize % PAGE_SIZE])?;
        }
        let mut compressed = core::mem::take(&mut self.compressed);
        let len = (!self.is_mappable).then(|| block::compress_into(bytes, &mut compressed).ok()).flatten();
        // A small gain isn't worth the time to undo it.
        let stored = len.filter(|len| *len < bytes.len() - bytes.len() / 16).map_or(bytes, |len| &compressed[..len]);
        let piece = Piece { at, len: bytes.len() as u32, offset: self.len, stored_len: stored.len() as u32 };
        let outcome = self.append(stored);
        self.compressed = compressed;
        outcome.map(|()| piece)
    }

    /// Stores those pages of up to [`MAX_PIECE`] bytes that `matter`, which is given each one's offset in them.
    pub fn store(
        &mut self,
        at: u64,
        bytes: &[u8],
        matters: impl Fn(usize, &[u8]) -> bool,
        pieces: &mut Vec<Piece>,
    ) -> Result<()> {
        let pages = (0..).step_by(PAGE_SIZE).zip(bytes.chunks(PAGE_SIZE));
        let mut pages = pages.map(|(offset, page)| (offset, matters(offset, page)));
        while let Some((start, _)) = pages.find(|(_, matters)| *matters) {
            let end = pages.find(|(_, matters)| !matters).map_or(bytes.len(), |(end, _)| end);
            pieces.push(self.piece(at + start as u64, &bytes[start..end])?);
        }
        Ok(())
    }

    /// Stores a file of `len` bytes. This may move the handle's cursor.
    pub fn store_file(&mut self, file: &Handle, len: u64) -> Result<Contents> {
        let (mut contents, mut at) = (Contents { len, pieces: Vec::new() }, 0);
        let mut buffer = vec![0; MAX_PIECE.min(len as usize)];
        while at < len {
            match host::change(file, &Change::Cursor(Whence::Data, at as i64)) {
                Ok(data) => at = at.max(data),
                Err(Errno::ENXIO) => break,
                Err(_) => {}
            }
            let read = host::read_at(file, at, &mut buffer)?.min(len.saturating_sub(at) as usize);
            self.store(at, &buffer[..read], |_, page| !is_zero(page), &mut contents.pieces)?;
            at = if read == 0 { len } else { at + read as u64 };
        }
        Ok(contents)
    }

    pub fn finish(mut self, root: &stored::Sandbox) -> Result<()> {
        let offset = self.len;
        self.append(&postcard::to_allocvec(root).map_err(|_| Errno::EIO)?)?;
        self.append(&offset.to_le_bytes())?;
        self.flush()
    }
}

/// A body to restore from. Nothing in it is trusted.
pub struct Body {
    pub file: Carried,
    /// Where it lies in the file.
    pub start: u64,
    pub len: u64,
}

saved_fields!(Body { file, start, len });

impl Body {
    fn position(&self, offset: u64, len: usize) -> Outcome<u64> {
        let is_inside = offset.checked_add(len as u64).is_some_and(|end| end <= self.len);
        is_inside.then(|| self.start + offset).ok_or_else(Problem::malformed)
    }

    fn read(&self, offset: u64, to: &Sink<'_>) -> Outcome<()> {
        let (len, whole) = (to.parts().1, [sink_part(to, 0, usize::MAX)]);
        let read = pal().stream_read(&self.file, &Transfer::at(self.position(offset, len)?), whole[..].into())?;
        if read == len { Ok(()) } else { Err(Problem("it has been cut short".into())) }
    }

    pub fn root(&self) -> Outcome<stored::Sandbox> {
        let (mut offset, end) = ([0; 8], self.len.checked_sub(8).ok_or_else(Problem::malformed)?);
        self.read(end, &offset.as_mut_slice().into())?;
        let offset = u64::from_le_bytes(offset);
        let len = end.checked_sub(offset).filter(|len| *len <= MAX_ROOT).ok_or_else(Problem::malformed)?;
        let mut bytes = vec![0; len as usize];
        self.read(offset, &bytes.as_mut_slice().into())?;
        postcard::from_bytes(&bytes).map_err(|_| Problem::malformed())
    }

    /// Gives a piece's bytes, somewhere in `buffer`.
    fn unpack<'a>(&self, piece: &Piece, buffer: &'a mut Vec<u8>) -> Outcome<&'a [u8]> {
        let (len, stored_len) = (piece.len as usize, piece.stored_len as usize);
        if len > MAX_PIECE || stored_len > len {
            return Err(Problem::malformed());
        }
        buffer.resize(buffer.len().max(stored_len + len), 0);
        let (stored, rest) = buffer.split_at_mut(stored_len);
        self.read(piece.offset, &(&mut *stored).into())?;
        if stored_len == len {
            return Ok(stored);
        }
        let is_whole = block::decompress_into(stored, &mut rest[..len]).is_ok_and(|unpacked| unpacked == len);
        is_whole.then_some(&rest[..len]).ok_or_else(Problem::malformed)
    }

    /// Fills writable memory of the guest's. `buffer` is scratch.
    pub fn fill_memory(&self, piece: &Piece, buffer: &mut Vec<u8>) -> Outcome<()> {
        if piece.stored_len == piece.len {
            return self.read(piece.offset, &guest::sink(piece.at as usize, piece.len as usize)?);
        }
        Ok(guest::write_bytes(piece.at as usize, self.unpack(piece, buffer)?)?)
    }

    pub fn map(&self, offset: u64, mapping: Mapping) -> Outcome<()> {
        Ok(host::map_stream(&self.file, self.position(offset, mapping.range.len())?, mapping)?)
    }

    /// Writes the pieces to a file that has its length already.
    pub fn fill_file(&self, file: &Handle, contents: &Contents) -> Outcome<()> {
        let mut buffer = Vec::new();
        for piece in &contents.pieces {
            let (mut at, mut rest) = (piece.at, self.unpack(piece, &mut buffer)?);
            while !rest.is_empty() {
                let written = pal().stream_write(file, &Transfer::at(at), [rest.into()][..].into())?;
                (at, rest) = (at + written as u64, &rest[written..]);
            }
        }
        Ok(())
    }
}
