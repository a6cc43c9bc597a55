//! Encryption: AES-256-GCM in chunks, under a key that is derived for each file.

use crate::error::Result;
use pal_abi::launch::Secret;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use std::path::Path;

pub const TAG_LEN: usize = 16;

/// What `graphene keygen data` makes.
pub struct DataKey(Secret);

impl DataKey {
    pub fn load(path: &Path) -> Result<Self> {
        crate::key::load(path).map(Self)
    }

    fn derive(&self, purpose: &str, salt: &[u8; 32]) -> [u8; 32] {
        blake3::derive_key(purpose, &[self.0.0, *salt].concat())
    }

    /// It can be stored in the clear.
    pub(super) fn check(&self, salt: &[u8; 32]) -> [u8; 32] {
        self.derive("Graphene checkpoint 1 key check", salt)
    }

    pub(super) fn cipher(&self, salt: &[u8; 32]) -> Cipher {
        let key = UnboundKey::new(&AES_256_GCM, &self.derive("Graphene checkpoint 1 encryption", salt));
        Cipher { key: LessSafeKey::new(key.expect("the key has 256 bits")), chunks: 0 }
    }
}

#[derive(Clone)]
pub(super) struct Cipher {
    key: LessSafeKey,
    chunks: u64,
}

impl Cipher {
    /// The chunk's number, and whether it is the last: so none can be moved, and no end cut off.
    fn next_nonce(&mut self, is_last: bool) -> Nonce {
        let mut nonce = [0; 12];
        nonce[..8].copy_from_slice(&self.chunks.to_le_bytes());
        nonce[8] = is_last.into();
        self.chunks += 1;
        Nonce::assume_unique_for_key(nonce)
    }

    pub fn encrypt(&mut self, chunk: &mut Vec<u8>, is_last: bool) {
        let nonce = self.next_nonce(is_last);
        self.key.seal_in_place_append_tag(nonce, Aad::empty(), chunk).expect("a chunk isn't too long");
    }

    /// `None` if it isn't what was encrypted.
    pub fn decrypt<'a>(&mut self, chunk: &'a mut [u8], is_last: bool) -> Option<&'a [u8]> {
        let nonce = self.next_nonce(is_last);
        self.key.open_in_place(nonce, Aad::empty(), chunk).ok().map(|plain| &*plain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As docs/checkpoints.md describes it.
    #[test]
    fn keys_and_nonces_are_those_of_version_1() {
        let (key, salt, material) = (DataKey(Secret([1; 32])), [2; 32], [[1; 32], [2; 32]].concat());
        assert_eq!(key.check(&salt), blake3::derive_key("Graphene checkpoint 1 key check", &material));
        let derived = blake3::derive_key("Graphene checkpoint 1 encryption", &material);
        let (mut cipher, plain) =
            (key.cipher(&salt), LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &derived).unwrap()));
        for (is_last, nonce) in [(false, [0; 12]), (true, [1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0])] {
            let mut chunk = b"chunk".to_vec();
            cipher.encrypt(&mut chunk, is_last);
            let opened = plain.open_in_place(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut chunk);
            assert_eq!(opened.unwrap(), b"chunk");
        }
    }
}
