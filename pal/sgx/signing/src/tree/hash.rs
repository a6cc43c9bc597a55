//! Hashes files, on every CPU.

use super::Progress;
use super::scan::File;
use crate::error::{Error, Result, fail};
use crate::{Key, MAGIC, is_labelled_key, sha256, sigstruct};
use sgx_manifest::Hash;
use std::fs;
use std::io::{self, ErrorKind, Read};
use std::num::NonZero;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use trusted_files::CHUNK;

const BUFFER: usize = 16 * CHUNK;
/// Most files are small, and a disk serves several requests at once faster than one by one.
const LEAST_THREADS: usize = 8;
/// How often a file that changes while it is read is tried.
const ATTEMPTS: usize = 3;

pub enum Hashed {
    Chunks {
        size: u64,
        hashes: Vec<Hash>,
    },
    Unreadable,
    /// A key, which no enclave may hold, or the result of an earlier signing, with which none could be repeated.
    LeftOut,
}

/// The results, in the order of `files`.
pub fn all(files: &[File], progress: Progress<'_>) -> Result<Vec<Hashed>> {
    let total = files.iter().map(|file| file.size).sum();
    let next = AtomicUsize::new(0);
    let work = || {
        let (mut buffer, mut done) = (vec![0; BUFFER], Vec::new());
        loop {
            let index = next.fetch_add(1, Relaxed);
            let Some(file) = files.get(index) else { return Ok(done) };
            let hashed = steadily(file, &mut buffer, &|bytes| progress(bytes, total));
            done.push((index, hashed.inspect_err(|_| next.store(files.len(), Relaxed))?));
        }
    };
    let mut results = thread::scope(|scope| {
        let helpers = 1..thread::available_parallelism().map_or(1, NonZero::get).max(LEAST_THREADS).min(files.len());
        let helpers: Vec<_> = helpers.filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok()).collect();
        let mut results: Vec<_> = work()?;
        for helper in helpers {
            results.extend(helper.join().expect("hashing doesn't panic")?);
        }
        Ok::<_, Error>(results)
    })?;
    results.sort_unstable_by_key(|(index, _)| *index);
    Ok(results.into_iter().map(|(_, hashed)| hashed).collect())
}

fn steadily(file: &File, buffer: &mut [u8], progress: &dyn Fn(u64)) -> Result<Hashed> {
    for _ in 0..ATTEMPTS {
        match once(file, buffer, progress) {
            Ok(Some(hashed)) => return Ok(hashed),
            Ok(None) => {}
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) if error.kind() == ErrorKind::PermissionDenied && !file.is_root => {
                return Ok(Hashed::Unreadable);
            }
            Err(error) => return Err(Error::io("read", &file.path, &error)),
        }
    }
    let path = file.path.display();
    fail!("{path} changed while it was hashed; stop what writes it, or put it in a mount with `trusted = false`")
}

fn is_left_out(path: &Path, start: &[u8]) -> bool {
    let is_signature =
        || ["1.sig", "2.sig"].iter().any(|end| path.as_os_str().as_encoded_bytes().ends_with(end.as_bytes()));
    match start.len() {
        256 if start.starts_with(&sigstruct::HEADER) => true,
        384 if is_signature() => true,
        ..4096 if start.starts_with(b"-----BEGIN") => Key::parse(start).is_ok(),
        _ => start.starts_with(MAGIC) || is_labelled_key(start),
    }
}

/// `None` if the file changed meanwhile.
fn once(file: &File, buffer: &mut [u8], progress: &dyn Fn(u64)) -> io::Result<Option<Hashed>> {
    // Something else may have taken the name since it was listed.
    let mut stream =
        fs::File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(&file.path)?;
    let before = stream.metadata()?;
    if !before.is_file() {
        return Ok(None);
    }
    let (mut hashes, mut left) = (Vec::new(), before.len());
    while left > 0 {
        let part = &mut buffer[..left.min(BUFFER as u64) as usize];
        match stream.read_exact(part) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
            result => result?,
        }
        if hashes.is_empty() && !file.is_root && is_left_out(&file.path, part) {
            return Ok(Some(Hashed::LeftOut));
        }
        hashes.extend(part.chunks(CHUNK).map(sha256));
        left -= part.len() as u64;
        progress(part.len() as u64);
    }
    let version = |metadata: &fs::Metadata| (metadata.len(), metadata.ctime(), metadata.ctime_nsec());
    Ok((version(&stream.metadata()?) == version(&before)).then_some(Hashed::Chunks { size: before.len(), hashes }))
}
