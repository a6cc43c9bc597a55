//! The files of an OCI layout or of an archive, and their compression.

use super::Spool;
use super::meter::{MAX_DATA, MAX_HEADERS, Metered};
use crate::error::{Error, Result, fail, reason};
use crate::paths::PATH_MAX;
use crate::progress;
use crate::text::{excerpt, show};
use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use std::cell::Cell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

const GZIP: &[u8] = b"\x1f\x8b";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
const MAX_MEMBERS: usize = 1 << 16;
/// `docker save` writes a layer that comes twice as a link.
const MAX_LINKS: usize = 8;

pub enum Blobs {
    Folder(PathBuf),
    Archive(File, Members),
}

pub enum Member {
    File(Range<u64>),
    Link(PathBuf),
}

/// Frames in a row, of which some may only hold metadata, as in `zstd:chunked`.
struct Zstd<R> {
    source: R,
    frame: FrameDecoder,
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            let outcome = match self.frame.is_finished() {
                true if self.source.fill_buf()?.is_empty() => return Ok(0),
                true => self.frame.reset(&mut self.source),
                false => self.frame.decode_blocks(&mut self.source, BlockDecodingStrategy::UptoBlocks(1)).map(drop),
            };
            match outcome {
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame { length, .. })) => {
                    io::copy(&mut self.source.by_ref().take(length.into()), &mut io::sink())?;
                }
                outcome => outcome.map_err(io::Error::other)?,
            }
        }
        self.frame.read(buffer)
    }
}

/// Goes by the first bytes, since Docker's archives name no type. Also gives whether it was compressed.
pub fn decompress<'a>(source: impl Read + 'a) -> io::Result<(Box<dyn Read + 'a>, bool)> {
    let mut source = BufReader::with_capacity(64 << 10, source);
    Ok(match source.fill_buf()? {
        start if start.starts_with(GZIP) => (Box::new(MultiGzDecoder::new(source)), true),
        // The second is a frame of metadata.
        start if start.starts_with(ZSTD) || matches!(start, [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..]) => {
            (Box::new(Zstd { source, frame: FrameDecoder::new() }), true)
        }
        _ => (Box::new(source), false),
    })
}

/// `path` from the top, which it can't leave.
fn normal(path: &Path) -> PathBuf {
    crate::paths::tidy(path).iter().filter(|name| *name != "/").collect()
}

/// Keeps a copy of what is read.
struct Tee<'a, R> {
    source: R,
    copy: &'a File,
    failure: Option<io::Error>,
}

impl<R: Read> Read for Tee<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.source.read(buffer)?;
        self.copy.write_all(&buffer[..len]).map(|()| len).map_err(|error| self.failure.insert(error).kind().into())
    }
}

type Members = HashMap<PathBuf, Member>;

/// Unless `entries` can seek, it `reads_data` too.
fn members(entries: tar::Entries<'_, impl Read>, allowance: &Cell<u64>, reads_data: bool) -> io::Result<Members> {
    let mut members = HashMap::new();
    for (count, entry) in entries.enumerate() {
        let mut entry = entry?;
        let (path, start) = (normal(&entry.path()?), entry.raw_file_position());
        if count >= MAX_MEMBERS || start.saturating_add(entry.size()) > MAX_DATA {
            return Err(io::Error::other(format!("it has over {MAX_MEMBERS} files, or {} TiB", MAX_DATA >> 40)));
        }
        if entry.path_bytes().len().max(entry.link_name_bytes().unwrap_or_default().len()) >= PATH_MAX {
            return Err(io::Error::other(format!("a path has over {} bytes", PATH_MAX - 1)));
        }
        if reads_data && entry.header().entry_type().is_file() {
            allowance.set(MAX_HEADERS + entry.size());
            io::copy(&mut entry, &mut io::sink())?;
        }
        allowance.set(MAX_HEADERS);
        let member = match (entry.header().entry_type(), entry.link_name()?) {
            (tar::EntryType::Regular, _) => Member::File(start..start + entry.size()),
            (tar::EntryType::Symlink, Some(text)) => Member::Link(normal(&path.with_file_name(&*text))),
            (tar::EntryType::Link, Some(target)) => Member::Link(normal(&target)),
            _ => continue,
        };
        members.insert(path, member);
    }
    Ok(members)
}

impl Blobs {
    /// An archive that is compressed, or a pipe, is first copied to `folder`.
    pub fn open(source: &Path, folder: &Path) -> Result<Self> {
        if source.is_dir() {
            return Ok(Self::Folder(source.into()));
        }
        let unreadable = |error| Error(format!("can't read it: {}", reason(&error)));
        let file = File::open(source).map_err(unreadable)?;
        let (mut plain, is_compressed) = decompress(file.try_clone().map_err(unreadable)?).map_err(unreadable)?;
        let (mut archive, allowance) = (file, &Cell::new(MAX_HEADERS));
        let listed = if is_compressed || !source.is_file() {
            // It is listed as it is copied, so that no more is unpacked than its headers account for.
            archive = Spool::new(folder)?.file;
            let source = progress::counter("read").wrap_read(&mut plain);
            let mut tee = Tee { source, copy: &archive, failure: None };
            let mut reader = tar::Archive::new(Metered { source: &mut tee, allowance });
            let listed = reader.entries().and_then(|entries| members(entries, allowance, true));
            tee.failure.map_or(Ok(()), |error| Err(Spool::failure(error)))?;
            // A pipe's writer would fail if its padding weren't taken.
            listed.and_then(|members| io::copy(&mut plain.take(MAX_HEADERS), &mut io::sink()).map(|_| members))
        } else {
            archive.rewind().map_err(unreadable)?;
            let mut reader = tar::Archive::new(Metered { source: &archive, allowance });
            reader.entries_with_seek().and_then(|entries| members(entries, allowance, false))
        };
        match listed {
            Ok(members) => Ok(Self::Archive(archive, members)),
            Err(error) => fail!("it is neither a directory nor a whole tar archive ({})", excerpt(&reason(&error))),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.read(name).is_ok()
    }

    /// In an archive, only the last one that this gave can be read.
    pub fn read(&self, name: &str) -> Result<io::Take<File>> {
        let find = || match self {
            Self::Folder(folder) => match folder.join(normal(name.as_ref())) {
                path if path.metadata()?.is_file() => Ok(File::open(path)?.take(u64::MAX)),
                _ => Err(io::ErrorKind::NotFound.into()),
            },
            Self::Archive(archive, members) => {
                let follow = |member: &&Member| if let Member::Link(path) = member { members.get(path) } else { None };
                let way = std::iter::successors(members.get(&normal(name.as_ref())), follow);
                let Some(Member::File(range)) = way.take(MAX_LINKS).last() else {
                    return Err(io::ErrorKind::NotFound.into());
                };
                let mut file = archive.try_clone()?;
                file.seek(SeekFrom::Start(range.start)).map(|_| file.take(range.end - range.start))
            }
        };
        find().map_err(|error: io::Error| {
            Error(format!("can't read its {}: {}; save the image again", excerpt(&show(name)), reason(&error)))
        })
    }
}
