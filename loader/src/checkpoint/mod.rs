//! Checkpoint files. docs/checkpoints.md describes the format.
//!
//! Only the frame and the [`Description`] are read here. The body is the libOS's, and is parsed inside the sandbox.

mod cipher;
pub mod cpu;
mod destination;
mod meter;
mod reader;
mod rescue;
mod rights;
mod seal;
mod take;
mod warm;
mod writer;

pub use cipher::DataKey;
pub use destination::Destination;
pub use reader::Checkpoint;
pub use rights::Warrant;
pub use take::take;
pub use warm::Offer;

use rights::{Rights, Text};
use serde::{Deserialize, Serialize};

/// What a checkpoint starts with.
pub const MAGIC: &[u8; 16] = b"GRAPHENE-CKPT\n\0\0";
/// What it ends with, once decrypted.
const END: &[u8; 8] = b"COMPLETE";
const VERSION: u32 = 1;
/// A page, so that the body's pages can be mapped.
const HEADER_LEN: usize = 4096;
/// After the description: its length, the seal, the checksum and [`END`].
const FOOTER_LEN: usize = 8 + 32 + 32 + END.len();
const MAX_DESCRIPTION: u64 = 16 << 20;
/// How much is read, hashed and encrypted at a time.
const CHUNK: usize = 1 << 20;

/// The sandbox's identity and policy, as its launcher knows them. A later release may add fields that have defaults.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub name: String,
    pub arguments: Vec<Text>,
    /// What `graphene exec` starts a program with, as are the next two.
    pub environment: Vec<(Text, Text)>,
    pub directory: Text,
    pub groups: Vec<u32>,
    pub uid: u32,
    pub gid: u32,
    pub hostname: Text,
    pub home: Text,
    pub rights: Rights,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    #[serde(flatten)]
    pub origin: Origin,
    /// The release that wrote it.
    pub graphene: String,
    /// In seconds since 1970.
    pub taken: u64,
    pub is_warm: bool,
    /// What its programs may have found the processor to have.
    pub cpu_features: Vec<String>,
    /// The libOS's word on its monotonic clock, in nanoseconds, and on the next two.
    pub clock: u64,
    pub processes: u32,
    pub threads: u32,
}

/// The first bytes of the header. The rest are zeros.
struct Header {
    version: u32,
    /// If it is encrypted: the salt of its key, and a value that tells the right key from a wrong one.
    encryption: Option<[[u8; 32]; 2]>,
}

impl Header {
    fn encode(&self) -> Vec<u8> {
        let numbers = [self.version, self.encryption.is_some().into()].map(u32::to_le_bytes);
        let mut bytes = [MAGIC, numbers.as_flattened(), self.encryption.unwrap_or_default().as_flattened()].concat();
        bytes.resize(HEADER_LEN, 0);
        bytes
    }

    fn decode(bytes: &[u8; HEADER_LEN]) -> Self {
        let field = |at: usize| std::array::from_fn(|index| bytes[at + index]);
        let version = u32::from_le_bytes([bytes[16], bytes[17], bytes[18], bytes[19]]);
        Self { version, encryption: (bytes[20] != 0).then(|| [field(24), field(56)]) }
    }
}

/// What guards the seal too against damage.
fn checksum(digest: &blake3::Hash, seal: &[u8; 32]) -> blake3::Hash {
    blake3::Hasher::new().update(digest.as_bytes()).update(seal).finalize()
}

fn random<const N: usize>() -> crate::error::Result<[u8; N]> {
    let bytes = ring::rand::generate(&ring::rand::SystemRandom::new());
    bytes
        .map(|bytes: ring::rand::Random<[u8; N]>| bytes.expose())
        .map_err(|_| crate::error::Error("the host has no randomness".into()))
}
