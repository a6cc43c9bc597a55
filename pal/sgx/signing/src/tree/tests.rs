//! The builder's trees, read as an enclave reads them.

use super::*;
use crate::sha256;
use sgx_manifest::Hash;
use std::cell::Cell;
use std::fs::{self, File, Permissions};
use std::ops::Range;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;
use trusted_files::{Body, CHUNK, Entry, Fault, GROUP, PAGE_ITEMS, Page, Reader, Store, find, list};

struct Signed {
    tree: Tree,
    fetched: Cell<usize>,
}

impl Store for Signed {
    type Error = ();

    fn fetch(&self, offset: u64, buffer: &mut [u8]) -> std::result::Result<(), Fault<()>> {
        self.fetched.set(self.fetched.get() + buffer.len());
        buffer.copy_from_slice(&self.tree.bytes[offset as usize..][..buffer.len()]);
        Ok(())
    }

    fn digest(&self, bytes: &[u8]) -> Hash {
        sha256(bytes)
    }

    fn recall(&self, _: &Link) -> Option<Arc<Page>> {
        None
    }

    fn remember(&self, _: &Link, _: &Arc<Page>) {}
}

impl Signed {
    fn of(path: &Path) -> Self {
        Self::from(Source { path: path.into(), ..Source::default() })
    }

    fn from(source: Source) -> Self {
        Self { tree: Tree::build(&[source], &|_, _| ()).unwrap(), fetched: Cell::new(0) }
    }

    fn top(&self) -> std::result::Result<Link, Fault<()>> {
        match find(self, self.tree.roots[0], b"")?.unwrap().body {
            Body::Directory(Some(link)) => Ok(link),
            body => panic!("{body:?}"),
        }
    }

    fn get(&self, name: &str) -> Option<Entry> {
        find(self, self.top().unwrap(), name.as_bytes()).unwrap()
    }

    fn names(&self, skip: u64) -> Vec<String> {
        let mut names = Vec::new();
        let mut visit = |entry: &Entry| {
            names.push(String::from_utf8_lossy(&entry.name).into());
            true
        };
        assert!(list(self, self.top().unwrap(), skip, &mut visit).unwrap());
        names
    }

    fn reader(&self, name: &str) -> std::result::Result<Reader, Fault<()>> {
        match find(self, self.top()?, name.as_bytes())?.unwrap().body {
            Body::File(Some(content)) => Ok(Reader::new(content)),
            body => panic!("{body:?}"),
        }
    }

    /// Reads from a host whose file holds `host`.
    fn read(&self, reader: &mut Reader, host: &[u8], range: Range<usize>) -> std::result::Result<Vec<u8>, Fault<()>> {
        let mut got = Vec::new();
        let copy = |offset: u64, buffer: &mut [u8]| {
            Ok(std::io::Read::read(&mut host.get(offset as usize..).unwrap_or_default(), buffer).unwrap())
        };
        reader.read(self, range.start as u64..range.end as u64, copy, |bytes| {
            got.extend_from_slice(bytes);
            true
        })?;
        Ok(got)
    }
}

/// No two chunks are alike.
fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = (0..=250).collect::<Vec<u8>>().repeat(len / 251 + 1);
    bytes.truncate(len);
    bytes
}

#[test]
fn every_range_reads_back_at_every_depth() {
    let folder = tempfile::tempdir().unwrap();
    let sizes = [0, 1, CHUNK, CHUNK + 1, GROUP * CHUNK, GROUP * CHUNK + 1];
    sizes.iter().for_each(|size| fs::write(folder.path().join(size.to_string()), pattern(*size)).unwrap());
    let signed = Signed::of(folder.path());
    for size in sizes {
        let (bytes, mut reader) = (pattern(size), signed.reader(&size.to_string()).unwrap());
        let edges = [0, 1, 7, CHUNK - 1, CHUNK, CHUNK + 9, size.saturating_sub(1), size, usize::MAX];
        for (start, end) in edges.iter().flat_map(|&start| edges.map(|end| (start, end))) {
            let expected = bytes.get(start..end.min(size)).unwrap_or_default();
            assert!(signed.read(&mut reader, &bytes, start..end).unwrap() == expected, "{start}..{end} of {size}");
        }
    }
}

#[test]
fn a_changed_cut_or_grown_file_is_caught_in_the_chunk_that_differs() {
    let (folder, size) = (tempfile::tempdir().unwrap(), 3 * CHUNK + 5);
    let genuine = pattern(size);
    fs::write(folder.path().join("file"), &genuine).unwrap();
    let signed = Signed::of(folder.path());
    let (mut flipped, mut swapped) = (genuine.clone(), genuine.clone());
    flipped[2 * CHUNK] ^= 1;
    swapped[CHUNK..3 * CHUNK].rotate_left(CHUNK);
    for forged in [flipped, swapped, pattern(size - 1), pattern(size + 1)] {
        let mut reader = signed.reader("file").unwrap();
        assert_eq!(signed.read(&mut reader, &forged, 0..100).unwrap(), genuine[..100]);
        assert_eq!(signed.read(&mut reader, &forged, 100..size), Err(Fault::File));
        assert!(signed.read(&mut reader, &genuine, 100..size).unwrap() == genuine[100..]);
    }
}

#[test]
fn every_byte_of_the_tree_is_covered() {
    let (folder, bytes) = (tempfile::tempdir().unwrap(), pattern(2 * CHUNK));
    fs::write(folder.path().join("file"), &bytes).unwrap();
    let mut signed = Signed::of(folder.path());
    for index in 0..signed.tree.bytes.len() {
        signed.tree.bytes[index] ^= 1;
        assert_eq!(signed.reader("file").and_then(|mut file| signed.read(&mut file, &bytes, 0..1)), Err(Fault::Tree));
        signed.tree.bytes[index] ^= 1;
    }
}

#[test]
fn a_lookup_in_a_large_directory_fetches_little_of_it() {
    let folder = tempfile::tempdir().unwrap();
    let names: Vec<_> = (0..PAGE_ITEMS * PAGE_ITEMS + 3).map(|number| format!("{number:05}")).collect();
    names.iter().for_each(|name| symlink(name, folder.path().join(name)).unwrap());
    let signed = Signed::of(folder.path());
    assert_eq!(signed.get("02000").unwrap().body, Body::Symlink(b"02000".into()));
    assert!(signed.fetched.get() < 8192, "{} bytes", signed.fetched.get());
    assert!([0, PAGE_ITEMS - 1, PAGE_ITEMS, names.len() - 1].iter().all(|&index| signed.get(&names[index]).is_some()));
    assert!(["!", "00063x", "z"].iter().all(|name| signed.get(name).is_none()));
    for skip in [0, PAGE_ITEMS, PAGE_ITEMS + 1, names.len() - 1, names.len()] {
        assert!(signed.names(skip as u64) == names[skip..], "after {skip}");
    }
}

#[test]
fn a_copy_has_the_same_root_and_any_change_another() {
    let root_after = |change: fn(&Path) -> std::io::Result<()>| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path();
        ["a", "b"].iter().for_each(|name| fs::write(path.join(name), pattern(2 * CHUNK)).unwrap());
        symlink("a", path.join("link")).unwrap();
        change(path).unwrap();
        Signed::of(path).tree.roots[0]
    };
    let first = root_after(|_| Ok(()));
    assert_eq!(root_after(|path| File::open(path.join("a"))?.set_modified(std::time::UNIX_EPOCH)), first);
    assert_eq!(
        root_after(|path| fs::remove_file(path.join("b")).and(fs::hard_link(path.join("a"), path.join("b")))),
        first
    );
    assert_eq!(root_after(|path| fs::write(path.join("app.signed"), crate::MAGIC)), first);
    assert_ne!(root_after(|path| fs::write(path.join("a"), "other")), first);
    assert_ne!(root_after(|path| fs::rename(path.join("b"), path.join("c"))), first);
    assert_ne!(root_after(|path| fs::create_dir(path.join("empty"))), first);
    assert_ne!(root_after(|path| fs::set_permissions(path.join("a"), Permissions::from_mode(0o755))), first);
    assert_ne!(root_after(|path| fs::remove_file(path.join("link")).and(symlink("b", path.join("link")))), first);
}

#[test]
fn python_sources_with_bytecode_keep_their_times() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("__pycache__")).unwrap();
    File::create(folder.path().join("a.py")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(Signed::of(folder.path()).get("a.py").unwrap().modified, 0);
}

#[test]
fn secrets_sockets_and_covered_names_stay_out() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().to_owned();
    ["covered", "secret"].iter().for_each(|name| fs::write(path.join(name), "x").unwrap());
    for (name, mode) in [(".", 0o755), ("secret", 0o640)] {
        fs::set_permissions(path.join(name), Permissions::from_mode(mode)).unwrap();
    }
    UnixListener::bind(path.join("socket")).unwrap();
    let public = Signed::from(Source { path: path.clone(), public: true, omit: [path.join("covered")].into() });
    assert_eq!(public.names(0), ["secret"]);
    assert_eq!(public.get("secret").unwrap().body, Body::File(None));
    assert_eq!(Signed::of(&path).tree.summary.special, [path.join("socket")]);
    let socket = Source { path: path.join("socket"), ..Source::default() };
    assert!(Tree::build(&[socket], &|_, _| ()).err().unwrap().0.contains("trusted = false"));
}

#[test]
fn a_file_that_keeps_changing_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    fs::write(&log, "line\n").unwrap();
    let append = |_, _| std::io::Write::write_all(&mut File::options().append(true).open(&log).unwrap(), b"x").unwrap();
    let error = Tree::build(&[Source { path: folder.path().into(), ..Source::default() }], &append).err().unwrap();
    assert!(error.0.contains("/log changed while it was hashed"), "{error}");
}
