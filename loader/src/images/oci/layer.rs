//! Applying one layer: a tar archive of new files, and of *whiteouts* that remove those of lower layers.

use super::Spool;
use super::blobs::{Blobs, decompress};
use super::catalogue::Layer;
use super::meter::{MAX_DATA, MAX_HEADERS, Metered};
use super::tree::Tree;
use crate::error::{Error, Result, fail, reason};
use crate::text::{excerpt, show};
use crate::vaults::copy::{Entry, STRIDE, without_holes};
use crate::{paths, progress};
use pal_abi::{FileKind, Timestamp};
use ring::digest::{Context, SHA256};
use std::cell::Cell;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path};
use tar::EntryType;

const WHITEOUT: &[u8] = b".wh.";
/// After that, for all of a directory.
const OPAQUE: &[u8] = b".wh..opq";
const XATTR: &[u8] = b"SCHILY.xattr.";

fn malformed(error: io::Error) -> Error {
    Error(format!("can't unpack it: {}; save the image again", excerpt(&reason(&error))))
}

fn verify(blobs: &Blobs, layer: &Layer) -> Result<()> {
    let (blob, mut hash, mut bytes) = (blobs.read(&layer.name)?, Context::new(&SHA256), vec![0; STRIDE]);
    let source = if layer.is_of_blob { Box::new(blob) } else { decompress(blob).map_err(malformed)?.0 };
    let mut source = progress::counter("checked").wrap_read(source.take(MAX_DATA));
    while let len @ 1.. = source.read(&mut bytes).map_err(malformed)? {
        hash.update(&bytes[..len]);
    }
    if hash.finish().as_ref() != layer.digest {
        fail!("it doesn't match its digest; save the image again");
    }
    Ok(())
}

pub fn apply(blobs: &Blobs, layer: &Layer, tree: &mut Tree, spool: &mut Spool) -> Result<()> {
    verify(blobs, layer)?;
    let source = decompress(blobs.read(&layer.name)?).map_err(malformed)?.0;
    let (allowance, source) = (Cell::new(MAX_HEADERS), progress::counter("unpacked").wrap_read(source));
    let mut archive = tar::Archive::new(Metered { source, allowance: &allowance });
    tree.begin_layer();
    for member in archive.entries().map_err(malformed)? {
        let mut member = member.map_err(malformed)?;
        let path = paths::from_bytes(&member.path_bytes()).to_owned();
        tree.count_entry(MAX_HEADERS - allowance.get())?;
        allowance.set(MAX_HEADERS.saturating_add(member.size()));
        add(&mut member, &path, tree, spool).map_err(|error| error.at(excerpt(&show(&path))))?;
        allowance.set(MAX_HEADERS);
    }
    Ok(())
}

fn add(member: &mut tar::Entry<'_, impl Read>, path: &Path, tree: &mut Tree, spool: &mut Spool) -> Result<()> {
    let text = member.link_name_bytes().unwrap_or_default().into_owned();
    let kind = match member.header().entry_type() {
        EntryType::XGlobalHeader => return Ok(()),
        // The oldest archives mark a directory only so.
        EntryType::Regular if member.path_bytes().ends_with(b"/") => FileKind::Directory,
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => FileKind::Regular,
        EntryType::Directory => FileKind::Directory,
        EntryType::Symlink => FileKind::Symlink,
        _ => FileKind::Fifo,
    };
    let is_link = member.header().entry_type() == EntryType::Link;
    let climbs = |path: &Path| path.components().any(|component| component == Component::ParentDir);
    if climbs(path) || is_link && climbs(paths::from_bytes(&text)) {
        fail!("it has `..` in a path, as only a hostile image would");
    }
    match path.file_name().and_then(|name| name.as_encoded_bytes().strip_prefix(WHITEOUT)) {
        Some(name) => tree.white_out(path.parent().unwrap_or(path), (name != OPAQUE).then(|| paths::from_bytes(name))),
        None if is_link => tree.link(path, paths::from_bytes(&text)),
        None => {
            let (entry, data) = (describe(member, kind, text).map_err(malformed)?, spool.len);
            keep_data(member, entry.size, spool)?;
            tree.put(path, entry, data)
        }
    }
}

fn describe(member: &mut tar::Entry<'_, impl Read>, kind: FileKind, link_text: Vec<u8>) -> io::Result<Entry> {
    let mut xattrs = Vec::new();
    for extension in member.pax_extensions()?.into_iter().flatten().flatten() {
        if extension.key_bytes().starts_with(b"GNU.sparse.") {
            return Err(io::Error::other("it is a sparse file in PAX format, which isn't read"));
        }
        let name = extension.key_bytes().strip_prefix(XATTR).filter(|name| name.starts_with(b"user."));
        xattrs.extend(name.map(|name| (name.into(), extension.value_bytes().into())));
    }
    let header = member.header();
    Ok(Entry {
        kind,
        identity: None,
        permissions: header.mode()? & 0o1777,
        size: if kind == FileKind::Regular { member.size() } else { 0 },
        times: [Timestamp { seconds: header.mtime()? as i64, nanoseconds: 0 }; 2],
        link_text,
        xattrs,
    })
}

fn keep_data(member: &mut impl Read, size: u64, spool: &mut Spool) -> Result<()> {
    if size > MAX_DATA - spool.len {
        fail!("the layers hold more than {} TiB", MAX_DATA >> 40);
    }
    let mut bytes = vec![0; size.min(STRIDE as u64) as usize];
    for offset in (0..size).step_by(STRIDE) {
        let part = &mut bytes[..(size - offset).min(STRIDE as u64) as usize];
        member.read_exact(part).map_err(malformed)?;
        let mut write = |at, bytes: &[u8]| spool.file.write_all_at(bytes, at).map_err(Spool::failure);
        without_holes(spool.len + offset, part, &mut write)?;
    }
    spool.len += size;
    spool.file.set_len(spool.len).map_err(Spool::failure)
}
