//! Frames a body: header, description, seal and checksum, and encryption.

use super::cipher::{Cipher, DataKey, TAG_LEN};
use super::seal::Secret;
use super::{CHUNK, Description, END, Header, VERSION, checksum};
use std::fs::File;
use std::io::{self, Write};

pub struct Writer<'a> {
    file: &'a File,
    hasher: blake3::Hasher,
    /// With the chunk that is being filled.
    cipher: Option<(Cipher, Vec<u8>)>,
}

impl<'a> Writer<'a> {
    pub fn start(mut file: &'a File, key: Option<(&DataKey, [u8; 32])>) -> io::Result<Self> {
        let header = Header { version: VERSION, encryption: key.map(|(key, salt)| [salt, key.check(&salt)]) }.encode();
        file.write_all(&header)?;
        let mut hasher = blake3::Hasher::new();
        hasher.update(&header);
        Ok(Self {
            file,
            hasher,
            cipher: key.map(|(key, salt)| (key.cipher(&salt), Vec::with_capacity(CHUNK + TAG_LEN))),
        })
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hasher.update(bytes);
        self.write_unhashed(bytes)
    }

    fn write_unhashed(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        let Some((cipher, chunk)) = &mut self.cipher else { return self.file.write_all(bytes) };
        while let Some((fitting, rest)) = bytes.split_at_checked(CHUNK - chunk.len()) {
            chunk.extend_from_slice(fitting);
            cipher.encrypt(chunk, false);
            self.file.write_all(chunk)?;
            chunk.clear();
            bytes = rest;
        }
        chunk.extend_from_slice(bytes);
        Ok(())
    }

    pub fn finish(mut self, description: &Description, secret: Option<&Secret>) -> io::Result<()> {
        let json = serde_json::to_vec(description)?;
        self.write(&[&json[..], &(json.len() as u64).to_le_bytes()].concat())?;
        let digest = self.hasher.finalize();
        let seal = secret.map_or([0; 32], |secret| secret.seal(&digest).into());
        self.write_unhashed(&[&seal[..], checksum(&digest, &seal).as_bytes(), END].concat())?;
        let Some((mut cipher, mut last)) = self.cipher else { return Ok(()) };
        cipher.encrypt(&mut last, true);
        self.file.write_all(&last)
    }
}
