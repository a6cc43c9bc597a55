//! The files of an OCI layout or of an archive, and their compression.

use super::Spool;
use crate::error::{Error, Result, fail, reason};
use crate::progress;
use crate::text::{excerpt, show};
use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

const GZIP: &[u8] = b"\x1f\x8b";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
const MAX_MEMBERS: usize = 1 << 16;
/// `docker save` writes a layer that comes twice as a link.
const MAX_LINKS: usize = 8;

pub enum Blobs {
    Folder(PathBuf),
    Archive(File, HashMap<PathBuf, Member>),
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
    path.components().fold(PathBuf::new(), |mut normal, component| {
        match component {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => _ = normal.pop(),
            _ => {}
        }
        normal
    })
}

fn members(mut archive: &File) -> io::Result<HashMap<PathBuf, Member>> {
    archive.rewind()?;
    let mut members = HashMap::new();
    for entry in tar::Archive::new(archive).entries_with_seek()? {
        let entry = entry?;
        let (path, start) = (normal(&entry.path()?), entry.raw_file_position());
        let member = match (entry.header().entry_type(), entry.link_name()?) {
            (tar::EntryType::Regular, _) => Member::File(start..start.saturating_add(entry.size())),
            (tar::EntryType::Symlink, Some(text)) => Member::Link(normal(&path.with_file_name(&*text))),
            (tar::EntryType::Link, Some(target)) => Member::Link(normal(&target)),
            _ => continue,
        };
        members.insert(path, member);
        if members.len() > MAX_MEMBERS {
            return Err(io::Error::other(format!("it has more than {MAX_MEMBERS} files")));
        }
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
        let mut archive = file;
        if is_compressed || !source.is_file() {
            archive = Spool::new(folder)?.file;
            let copied = io::copy(&mut plain, &mut progress::counter("read").wrap_write(&archive));
            copied.map_err(|error| Error(format!("can't unpack it beside the output: {}", reason(&error))))?;
        }
        match members(&archive) {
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
