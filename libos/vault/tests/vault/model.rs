//! Random changes to a vault, and to a plain map that says what it should hold.

use fastrand::Rng;
use pal_abi::Existing;
use std::collections::BTreeMap;
use vault::{Disk, New, ROOT, Result, Vault};

/// The files of the top directory.
pub type Contents = BTreeMap<Vec<u8>, Vec<u8>>;

pub fn read(vault: &mut Vault<impl Disk>, inode: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    vault
        .read(inode, 0, usize::MAX, &mut |piece| {
            bytes.extend_from_slice(piece);
            Ok(())
        })
        .map(|_| bytes)
}

pub fn write(vault: &mut Vault<impl Disk>, inode: u64, offset: usize, bytes: &[u8]) -> Result<usize> {
    vault.write(inode, offset as u64, bytes.len(), &mut |at, part| {
        part.copy_from_slice(&bytes[at..][..part.len()]);
        Ok(())
    })
}

pub fn contents(vault: &mut Vault<impl Disk>) -> Result<Contents> {
    let mut contents = Contents::new();
    loop {
        let entries = vault.entries_after(ROOT, contents.last_key_value().map_or(&[], |(name, _)| name))?;
        if entries.is_empty() {
            return Ok(contents);
        }
        for (name, inode, _) in entries {
            contents.insert(name, read(vault, inode)?);
        }
    }
}

fn offset(random: &mut Rng, most: usize) -> usize {
    let unit = random.choice([1, 1, 4096, 65536]).unwrap();
    random.usize(..=most) / unit * unit
}

/// Makes one change, to the model first. With `punches` it may be one that takes several transactions.
pub fn step(
    vault: &mut Vault<impl Disk>,
    model: &mut Contents,
    random: &mut Rng,
    most: usize,
    punches: bool,
) -> Result<()> {
    let [name, other] = [(); 2].map(|()| format!("{:0>1$}", random.u8(..6), 100).into_bytes());
    let Some(bytes) = model.get_mut(&name) else {
        model.insert(name.clone(), Vec::new());
        return vault.make(ROOT, &name, New::File(0o644)).map(drop);
    };
    let (inode, at, len) = (vault.lookup(ROOT, &name)?, offset(random, most), offset(random, most).max(1));
    match random.u8(..10) {
        0 => {
            model.remove(&name);
            vault.remove(ROOT, &name, false)?.map_or(Ok(()), |inode| vault.free(inode))
        }
        1 => {
            let bytes = model.remove(&name).unwrap();
            model.insert(other.clone(), bytes);
            vault.rename((ROOT, &name), (ROOT, &other), Existing::Replace)?.map_or(Ok(()), |inode| vault.free(inode))
        }
        2 => {
            bytes.resize(at, 0);
            vault.set_length(inode, at as u64)
        }
        3 if punches => {
            bytes.iter_mut().skip(at).take(len).for_each(|byte| *byte = 0);
            vault.punch(inode, at as u64, (at + len) as u64)
        }
        _ => {
            bytes.resize(bytes.len().max(at + len), 0);
            random.fill(&mut bytes[at..at + len]);
            write(vault, inode, at, &bytes[at..at + len]).map(|written| assert_eq!(written, len))
        }
    }
}
