//! The sandbox's socket names, which the host keeps.
//!
//! A socket that can be reached has published its far end, with its [`Card`] waiting there for anyone to peek at.

use super::address::{Card, Name};
use super::pipe;
use crate::errno::{Errno, Result, ensure};
use crate::fs;
use crate::host::{self, pal};
use crate::net::Kind;
use crate::task::Task;
use alloc::vec::Vec;
use pal_abi::{Change, Handle, Metadata, Transfer, TransferFlags, Uri};
use zerocopy::IntoBytes;

/// What is published under a key.
#[derive(Clone, Copy)]
enum Entry {
    Reachable = b'r' as isize,
    Claimed = b'c' as isize,
}

fn host_name(entry: Entry, kind: Kind, key: &[u8]) -> Vec<u8> {
    [b"unix:", &[entry as u8, kind as u8][..], key].concat()
}

/// A path names a socket by its file, so every path to that file does.
pub fn key_of_file(file: &Metadata) -> Vec<u8> {
    [b"/", [file.device, file.inode].as_bytes()].concat()
}

fn in_use(errno: Errno) -> Errno {
    if errno == Errno::EEXIST { Errno::EADDRINUSE } else { errno }
}

/// Takes a name for as long as the handle lives, and gives its key.
pub fn claim(task: &Task, kind: Kind, name: Name) -> Result<(Vec<u8>, Handle)> {
    match name.path() {
        Some(path) => fs::create_socket(task, path).map(|(file, held)| (key_of_file(&file), held)).map_err(in_use),
        None => claim_abstract(kind, name),
    }
}

pub fn claim_abstract(kind: Kind, name: Name) -> Result<(Vec<u8>, Handle)> {
    let [held, far] = pipe(Kind::Stream)?;
    let published = host_name(Entry::Claimed, kind, name.text());
    host::change(&far, &Change::Publish(published.as_slice().into())).map_err(in_use)?;
    Ok((name.text().into(), held))
}

/// Lets others reach a socket, until its near end is gone.
pub fn publish(kind: Kind, key: &[u8], [near, far]: [&Handle; 2], card: Card) -> Result<()> {
    pal().stream_write(near, &Transfer::next(TransferFlags::NO_WAIT), [card.as_bytes().into()][..].into())?;
    host::change(far, &Change::Publish(host_name(Entry::Reachable, kind, key).as_slice().into())).map_err(in_use)?;
    Ok(())
}

pub fn key_of(task: &Task, name: Name) -> Result<Vec<u8>> {
    name.path().map_or_else(|| Ok(name.text().into()), |path| Ok(key_of_file(&fs::find_socket(task, path)?)))
}

/// The far end of the socket with this key.
pub fn reach(kind: Kind, key: &[u8]) -> Result<Handle> {
    let open = |kind| host::open(&Uri::Published(host_name(Entry::Reachable, kind, key).as_slice().into()));
    match open(kind) {
        Err(Errno::ENOENT) => {
            // Each kind has abstract names of its own, but they all share files.
            let mut others = [Kind::Stream, Kind::Datagram, Kind::Sequenced].into_iter().filter(|other| *other != kind);
            ensure!(!(key.starts_with(b"/") && others.any(|other| open(other).is_ok())), EPROTOTYPE);
            Err(Errno::ECONNREFUSED)
        }
        outcome => outcome,
    }
}

/// The card of the socket that [`reach`] gave.
pub fn card_at(far: &Handle) -> Result<Card> {
    let mut card = Card::default();
    let how = Transfer::next(TransferFlags::PEEK | TransferFlags::NO_WAIT);
    let len = pal().stream_read(far, &how, [card.as_mut_bytes().into()][..].into());
    ensure!(len == Ok(size_of::<Card>()), ECONNREFUSED);
    Ok(card)
}
