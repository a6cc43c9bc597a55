//! The keys that `graphene keygen data` and `image` make, and the spelling of keys and roots.

use crate::attestation::server_key::ServerKey;
use crate::error::{Error, Result, fail, reason};
use crate::text::show;
use pal_abi::launch::Secret;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use zeroize::Zeroizing;

pub use sgx_signing::hex as to_hex;

/// What 32 secret bytes are for.
pub struct Kind {
    /// What its file starts with.
    pub label: &'static str,
    noun: &'static str,
    /// For `graphene keygen`.
    word: &'static str,
}

pub const DATA: Kind = Kind { label: "graphene-data-key-1:", noun: "a data key", word: "data" };
pub const IMAGE: Kind = Kind { label: "graphene-image-key-1:", noun: "a key that signs images", word: "image" };

const MAX_FILE: usize = 256;

pub fn from_hex(text: &[u8]) -> Option<[u8; 32]> {
    let (mut bytes, digit) = ([0; 32], |digit: u8| char::from(digit).to_digit(16));
    let pairs = Some(text.as_chunks().0).filter(|_| text.len() == 2 * bytes.len())?;
    for (byte, &[high, low]) in bytes.iter_mut().zip(pairs) {
        *byte = (digit(high)? << 4 | digit(low)?) as u8;
    }
    Some(bytes)
}

pub fn fill_randomly(bytes: &mut [u8]) {
    ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), bytes).expect("the kernel gives random bytes");
}

impl Kind {
    /// The text of a new key's file.
    pub fn generate(&self) -> Zeroizing<String> {
        let mut key = Secret([0; 32]);
        fill_randomly(&mut key.0);
        Zeroizing::new([self.label, &Zeroizing::new(to_hex(&key.0)), "\n"].concat())
    }

    pub fn load(&self, path: &Path) -> Result<Secret> {
        let mut bytes = Zeroizing::new(Vec::with_capacity(2 * MAX_FILE));
        let read = File::open(path).and_then(|file| file.take(MAX_FILE as u64).read_to_end(&mut bytes));
        read.map_err(|error| Error(format!("can't read the key {}: {}", show(path), reason(&error))))?;
        match trimmed(&bytes).strip_prefix(self.label.as_bytes()).and_then(from_hex) {
            Some(key) => Ok(Secret(key)),
            None => fail!("{} isn't {}; make one with `graphene keygen {} -o FILE`", show(path), self.noun, self.word),
        }
    }
}

/// Without what an editor adds.
fn trimmed(file: &[u8]) -> &[u8] {
    file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file).trim_ascii()
}

/// The kinds of key that `graphene keygen` makes.
#[derive(Clone, Copy)]
pub enum Private {
    Data,
    Image,
    Provision,
    Sgx,
}

impl Private {
    /// No key's file is longer.
    pub const MAX_LEN: u64 = 4096;

    /// The kind of key that a file with these contents is.
    pub fn of(file: &[u8]) -> Option<Self> {
        match trimmed(file) {
            text if text.starts_with(DATA.label.as_bytes()) => Some(Self::Data),
            text if text.starts_with(IMAGE.label.as_bytes()) => Some(Self::Image),
            text if text.starts_with(b"-----BEGIN PRIVATE") && ServerKey::parse(text).is_some() => {
                Some(Self::Provision)
            }
            _ => sgx_signing::Key::parse(file).ok().map(|_| Self::Sgx),
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Data => DATA.noun,
            Self::Image => "a private key that signs images",
            Self::Provision => "a private Ed25519 key, as a key server has",
            Self::Sgx => "a private key that signs enclaves",
        }
    }
}

/// A key, a signature or the like. A pipe will do, so that a key needn't be on a disk.
pub fn read_small(path: &Path, what: &str) -> Result<Zeroizing<Vec<u8>>> {
    read_at_most(path, what, 64 << 10)
}

pub fn read_at_most(path: &Path, what: &str, limit: usize) -> Result<Zeroizing<Vec<u8>>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(limit + 1));
    match File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes)) {
        Ok(len) if len <= limit => Ok(bytes),
        Ok(_) => {
            fail!("{} is far too large to be a {what}, at over {} KiB; name the right file", show(path), limit >> 10)
        }
        Err(error) => fail!("can't read the {what} {}: {}", show(path), reason(&error)),
    }
}

/// Reads a data key.
pub fn load(path: &Path) -> Result<Secret> {
    DATA.load(path)
}

/// Refuses a path that is about to be overwritten, if a private key is there.
pub fn spare(path: &Path) -> Result<()> {
    let mut start = Zeroizing::new(Vec::with_capacity(MAX_FILE));
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(MAX_FILE as u64).read_to_end(&mut start));
    }
    let first_line = start.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    if sgx_signing::is_labelled_key(first_line) || first_line.ends_with(b"PRIVATE KEY-----") {
        fail!("writing {} would overwrite the key that is there; choose another name", show(path));
    }
    Ok(())
}
