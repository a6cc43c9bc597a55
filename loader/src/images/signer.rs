//! The Ed25519 keys that sign images.

use crate::error::{Result, fail};
use crate::key::{self, IMAGE};
use crate::text::{excerpt, show};
use ring::signature::{Ed25519KeyPair, KeyPair};
use std::fs::File;
use std::io::Read;
use std::path::Path;

pub fn load(path: &Path) -> Result<Ed25519KeyPair> {
    Ok(Ed25519KeyPair::from_seed_unchecked(&IMAGE.load(path)?.0).expect("any 32 bytes are a seed"))
}

/// The public half of the key in a file.
pub fn public_key(path: &Path) -> Result<[u8; 32]> {
    Ok(load(path)?.public_key().as_ref().try_into().expect("it has 32 bytes"))
}

/// For `--signer`: a public key, or the name of a file that has one.
pub fn named(word: &Path) -> Result<[u8; 32]> {
    let in_file = || {
        let mut text = Vec::new();
        File::open(word).and_then(|file| file.take(256).read_to_end(&mut text)).ok()?;
        key::from_hex(text.trim_ascii())
    };
    match key::from_hex(word.as_os_str().as_encoded_bytes()).or_else(in_file).or_else(|| public_key(word).ok()) {
        Some(key) => Ok(key),
        None => fail!(
            "--signer: {} is neither the 64 hex digits that `graphene keygen image` prints, nor a file that has them",
            excerpt(&show(word))
        ),
    }
}
