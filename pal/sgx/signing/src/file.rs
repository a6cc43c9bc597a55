//! The signed manifest as a file.
//!
//! Its checksum only tells damage from other faults, early and in plain words. What stops a forger is EINIT.

use crate::error::{Error, Result, fail};
use crate::policy::Policy;
use crate::{Key, PublicKey, Sigstruct, hex, measure, sha256};
use pal_abi::{Extent, PAGE_SIZE};
use serde::{Deserialize, Serialize};
use sgx_manifest::{Hash, Measured, Parts, TREE_OFFSET};
use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// What a signed manifest starts with.
pub const MAGIC: &[u8; 16] = b"\x89graphene-sgx\r\n\x1a";
/// The version of the format that this release writes.
pub const FORMAT: u32 = 1;

/// The largest tree, enough for some 30 million files.
pub(crate) const MAX_TREE: u64 = 4 << 30;
/// The most that may follow the tree.
const MAX_BODY: u64 = 256 << 20;
/// A larger tree is checked only as it is used, so that a launch doesn't slow with the number of files.
const SMALL_TREE: u64 = 256 << 10;

/// The versions of what an enclave and its untrusted half must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interface {
    /// Of the enclave calls.
    pub calls: u32,
    /// Of the layout and the entry convention.
    pub layout: u32,
}

impl Interface {
    /// This release's.
    pub const CURRENT: Self = Self { calls: sgx_calls::VERSION, layout: sgx_layout::VERSION };
}

/// The table of contents, which isn't measured.
#[derive(Serialize, Deserialize)]
struct Index {
    interface: Interface,
    tree_sha256: String,
    parts: Parts,
    hosts: Vec<Option<String>>,
}

/// All that a signed manifest holds, but its tree.
pub struct Contents {
    /// What its images expect of the untrusted half.
    pub interface: Interface,
    /// The trusted PAL's image.
    pub pal: Vec<u8>,
    /// The libOS's.
    pub libos: Vec<u8>,
    /// An encoded [`Measured`].
    pub measured: Vec<u8>,
    /// That of the enclave for a processor with EDMM, and that of the one for a processor without.
    pub sigstructs: [Sigstruct; 2],
    /// For each mount, its host path if it has one. A relative one starts at the file's folder.
    pub hosts: Vec<Option<String>>,
}

impl Contents {
    /// Signs both enclaves, in place of any earlier signer.
    pub fn sign(&mut self, key: &Key) -> Result<()> {
        self.sigstructs
            .iter_mut()
            .try_for_each(|sigstruct| sigstruct.attach(&key.public(), &key.sign(&sigstruct.message())?))
    }

    /// Takes signatures of both enclaves' [messages](Sigstruct::message), in either order.
    pub fn attach(&mut self, key: &PublicKey, [first, second]: [&[u8]; 2]) -> Result<()> {
        let mut attach =
            |sigstruct: &mut Sigstruct| sigstruct.attach(key, first).or_else(|_| sigstruct.attach(key, second));
        self.sigstructs.iter_mut().try_for_each(&mut attach)
    }

    /// What it asks of the host.
    pub fn policy(&self) -> Result<Policy> {
        serde_json::from_slice(Measured::policy(&self.measured).unwrap_or_default()).map_err(|error| {
            Error(format!("the signed manifest asks for what this Graphene lacks ({error}); upgrade, or sign it again"))
        })
    }

    /// The hash of the signer's key, once it has been signed.
    pub fn mrsigner(&self) -> Option<Hash> {
        self.sigstructs[0].mrsigner()
    }

    /// The file.
    pub fn encode(&self, tree: &[u8]) -> Vec<u8> {
        let mut file = vec![0; TREE_OFFSET as usize];
        file.extend_from_slice(tree);
        let body = file.len();
        let mut add = |part: &[u8]| {
            file.resize(file.len().next_multiple_of(PAGE_SIZE), 0);
            let extent = Extent { offset: file.len() as u64, len: part.len() as u64 };
            file.extend_from_slice(part);
            extent
        };
        let (pal, libos, measured) = (add(&self.pal), add(&self.libos), add(&self.measured));
        let parts = Parts {
            pal,
            libos,
            measured,
            sigstruct: add(&self.sigstructs.each_ref().map(Sigstruct::as_bytes).concat()),
        };
        let index =
            Index { interface: self.interface, tree_sha256: hex(&sha256(tree)), parts, hosts: self.hosts.clone() };
        let index = add(&serde_json::to_vec(&index).expect("an index is JSON"));
        let numbers = [FORMAT.into(), tree.len() as u64, index.offset].map(u64::to_le_bytes);
        let front = [MAGIC, numbers.as_flattened()].concat();
        file[..front.len()].copy_from_slice(&front);
        let checksum = checksum(&file[..TREE_OFFSET as usize], &file[body..]);
        file.extend_from_slice(&checksum);
        file
    }
}

fn checksum(front: &[u8], body: &[u8]) -> Hash {
    sha256([sha256(front), sha256(body)].as_flattened())
}

/// A signed manifest whose checksum holds.
pub struct Signed {
    /// What it holds.
    pub contents: Contents,
    /// What it asks of the host.
    pub policy: Policy,
    /// Where the file has each part.
    pub parts: Parts,
    path: PathBuf,
    file: File,
    tree_len: u64,
    tree_sha256: String,
}

impl Signed {
    /// Whether `path` is a regular file that starts as a signed manifest does.
    pub fn is_at(path: &Path) -> bool {
        let mut start = [0; MAGIC.len()];
        path.is_file() && open(path).is_ok_and(|file| file.read_exact_at(&mut start, 0).is_ok()) && start == *MAGIC
    }

    /// Reads all of it but a large tree.
    pub fn open(path: &Path) -> Result<Self> {
        let unreadable = |error| Error::io("read", path, &error);
        let file = open(path).map_err(unreadable)?;
        let len = file.metadata().map_err(unreadable)?.len();
        let front = read(&file, path, 0, len.min(TREE_OFFSET))?;
        let Some(&[format, tree_len, index_offset, ..]) = front.strip_prefix(MAGIC).map(|rest| rest.as_chunks().0)
        else {
            return Err(damaged(path));
        };
        let [format, tree_len, index_offset] = [format, tree_len, index_offset].map(u64::from_le_bytes);
        if format != u64::from(FORMAT) {
            let name = path.display();
            fail!(
                "{name} is a signed manifest of format {format}, and this Graphene reads {FORMAT}; upgrade, or sign it again"
            );
        }
        let start = TREE_OFFSET.saturating_add(tree_len);
        let is_plausible = |&body_len: &u64| body_len <= MAX_BODY && tree_len <= MAX_TREE;
        let body_len = len.checked_sub(start).filter(is_plausible).ok_or_else(|| damaged(path))?;
        let body = read(&file, path, start, body_len)?;
        let (body, _) = (body.split_last_chunk())
            .filter(|(body, stored)| checksum(&front, body) == **stored)
            .ok_or_else(|| damaged(path))?;

        let from = |offset: u64| body.get(offset.checked_sub(start)? as usize..);
        let part = |extent: Extent| from(extent.offset)?.get(..extent.len as usize);
        let decode = || {
            let Index { interface, tree_sha256, parts, hosts } = serde_json::from_slice(from(index_offset)?).ok()?;
            let [pal, libos, measured] = [part(parts.pal)?, part(parts.libos)?, part(parts.measured)?].map(Vec::from);
            let (first, second) = part(parts.sigstruct).map(|both| both.split_at(both.len() / 2))?;
            let sigstructs = [Sigstruct::from_bytes(first)?, Sigstruct::from_bytes(second)?];
            Some((Contents { interface, pal, libos, measured, sigstructs, hosts }, parts, tree_sha256))
        };
        let (contents, parts, tree_sha256) = decode().ok_or_else(|| damaged(path))?;
        let policy = contents.policy()?;
        if policy.mounts.len() != contents.hosts.len() {
            return Err(damaged(path));
        }
        let signed = Self { contents, policy, parts, path: path.into(), file, tree_len, tree_sha256 };
        if tree_len <= SMALL_TREE {
            signed.tree()?;
        }
        Ok(signed)
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads its tree.
    pub fn tree(&self) -> Result<Vec<u8>> {
        let tree = read(&self.file, &self.path, TREE_OFFSET, self.tree_len)?;
        if hex(&sha256(&tree)) == self.tree_sha256 { Ok(tree) } else { Err(damaged(&self.path)) }
    }

    /// Refuses one that this release can't lay out or serve. It serves the calls of every earlier one.
    pub fn check_interface(&self) -> Result<()> {
        let Interface { calls, layout } = self.contents.interface;
        if !(1..=Interface::CURRENT.calls).contains(&calls) || layout != Interface::CURRENT.layout {
            let name = self.path.display();
            fail!(
                "{name} needs enclave calls of version {calls} and layout {layout}; upgrade Graphene, or sign it again"
            );
        }
        Ok(())
    }

    /// Checks the measurement, and any signature, as EINIT will.
    pub fn verify(&self) -> Result<()> {
        self.check_interface()?;
        let Contents { pal, libos, measured, sigstructs, .. } = &self.contents;
        let measurements = measure::both(&sgx_layout::Parts { pal, libos, measured }, &self.policy.enclave);
        let identity = |of: &Sigstruct| (of.mrsigner(), of.product_id(), of.svn(), of.is_debug());
        let holds = measurements.is_ok_and(|found| found == sigstructs.each_ref().map(Sigstruct::mrenclave))
            && identity(&sigstructs[0]) == identity(&sigstructs[1])
            && (self.contents.mrsigner().is_none() || sigstructs.iter().all(Sigstruct::is_valid));
        if holds { Ok(()) } else { Err(damaged(&self.path)) }
    }
}

fn open(path: &Path) -> std::io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

fn read(file: &File, path: &Path, offset: u64, len: u64) -> Result<Vec<u8>> {
    let mut bytes = vec![0; len as usize];
    file.read_exact_at(&mut bytes, offset).map_err(|error| Error::io("read", path, &error))?;
    Ok(bytes)
}

fn damaged(path: &Path) -> Error {
    let name = path.display();
    Error(format!("the signed manifest {name} was edited or damaged after it was signed; restore it, or sign it again"))
}
