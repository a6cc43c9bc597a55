//! Encryption. A session has a random name, a key that is derived from it, and a counter for its nonces. So no nonce
//! depends on anything stored, and none comes twice after a crash or a rollback.

use crate::format::{FROZEN, MAX_FREE_LIST, MAX_RUN, Pointer, Seal, Tag};
use crate::image::Frozen;
use crate::{BLOCK, Disk, Error, Result};
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Prk, Salt};
use zerocopy::FromBytes;

pub const KEY_SIZE: usize = 32;
/// Wiped when it is dropped.
pub type Key = zeroize::Zeroizing<[u8; KEY_SIZE]>;

/// With messages of up to 64 KiB, this keeps a key far below GCM's bounds.
const SEALS_IN_A_SESSION: u32 = 1 << 20;
const KEYS_KEPT: usize = 256;

/// What is being sealed. One can't be passed off as another.
#[derive(Clone, Copy)]
pub enum Purpose {
    Header = 1,
    Record = 2,
    Node = 3,
    Data = 4,
    FreeList = 5,
}

type Session = [u8; 16];

pub struct Sealer {
    secret: Prk,
    keys: BTreeMap<Session, Box<LessSafeKey>>,
    /// With its next counter.
    own: Option<(Session, u32)>,
}

fn nonce(counter: u32) -> Nonce {
    let mut nonce = [0; 12];
    nonce[..4].copy_from_slice(&counter.to_le_bytes());
    Nonce::assume_unique_for_key(nonce)
}

fn context(purpose: Purpose, binding: &Tag) -> Aad<[u8; 17]> {
    let mut context = [purpose as u8; 17];
    context[1..].copy_from_slice(binding);
    Aad::from(context)
}

impl Sealer {
    /// `identity` is of the vault or image, and salts its keys.
    pub fn new(key: &Key, identity: &[u8]) -> Self {
        Self { secret: Salt::new(HKDF_SHA256, identity).extract(&**key), keys: BTreeMap::new(), own: None }
    }

    /// What the label of a vault with this key holds.
    pub fn check(&self) -> [u8; 32] {
        let mut check = [0; 32];
        self.secret.expand(&[b"check"], HKDF_SHA256).and_then(|output| output.fill(&mut check)).expect("it fits");
        check
    }

    /// For a copy of a process, which must not go on with its parent's counter.
    pub fn end_session(&mut self) {
        self.own = None;
    }

    fn key_of(&mut self, session: Session) -> &LessSafeKey {
        if self.keys.len() >= KEYS_KEPT {
            self.keys.clear();
        }
        self.keys.entry(session).or_insert_with(|| {
            let purpose: [&[u8]; 2] = [b"session", &session];
            Box::new(LessSafeKey::new(UnboundKey::from(self.secret.expand(&purpose, &AES_256_GCM).expect("it fits"))))
        })
    }

    pub fn seal(&mut self, disk: &impl Disk, purpose: Purpose, binding: &Tag, bytes: &mut [u8]) -> Seal {
        let (session, counter) = self.own.filter(|(_, counter)| *counter < SEALS_IN_A_SESSION).unwrap_or_else(|| {
            let mut session = Session::default();
            disk.random(&mut session);
            (session, 0)
        });
        self.own = Some((session, counter + 1));
        let tag = self.key_of(session).seal_in_place_separate_tag(nonce(counter), context(purpose, binding), bytes);
        let tag = <[u8; 16]>::read_from_bytes(tag.expect("no message is too long").as_ref()).expect("it is a tag");
        Seal { session, counter: counter.into(), tag }
    }

    pub fn open(&mut self, seal: &Seal, purpose: Purpose, binding: &Tag, bytes: &mut [u8]) -> Result<()> {
        let (nonce, context) = (nonce(seal.counter.get()), context(purpose, binding));
        let opened = self.key_of(seal.session).open_in_place_separate_tag(nonce, context, seal.tag.into(), bytes, 0..);
        opened.map(drop).map_err(|_| Error::Damaged)
    }
}

/// The disk, as blocks that are sealed one run at a time.
pub struct Blocks<D> {
    pub disk: D,
    pub sealer: Sealer,
    pub frozen: Option<Frozen>,
}

/// For what only its pointer vouches for.
pub const UNBOUND: Tag = [0; 16];

impl<D: Disk> Blocks<D> {
    /// `buffer` is as long as the pointer says.
    pub fn read(&mut self, pointer: &Pointer, purpose: Purpose, buffer: &mut [u8]) -> Result<()> {
        if let Some(frozen) = self.frozen.as_mut().filter(|_| pointer.block >= FROZEN) {
            return frozen.read(&self.disk, pointer, purpose, buffer);
        }
        crate::read_exactly(&self.disk, pointer.block.get().saturating_mul(BLOCK as u64), buffer)?;
        self.sealer.open(&pointer.seal, purpose, &UNBOUND, buffer)
    }

    pub fn read_whole(&mut self, pointer: &Pointer, purpose: Purpose) -> Result<Vec<u8>> {
        if pointer.len() > if matches!(purpose, Purpose::FreeList) { MAX_FREE_LIST } else { MAX_RUN } {
            return Err(Error::Damaged);
        }
        let mut bytes = alloc::vec![0; pointer.len()];
        self.read(pointer, purpose, &mut bytes).map(|()| bytes)
    }

    /// Encrypts whole blocks in place, for the caller to write at `block`.
    pub fn seal(&mut self, block: u64, purpose: Purpose, bytes: &mut [u8]) -> Pointer {
        let seal = match self.frozen.as_mut().filter(|_| block >= FROZEN) {
            Some(frozen) => frozen.seal(&self.disk, block, purpose, bytes),
            None => self.sealer.seal(&self.disk, purpose, &UNBOUND, bytes),
        };
        Pointer { block: block.into(), blocks: ((bytes.len() / BLOCK) as u32).into(), seal }
    }

    pub fn write(&mut self, block: u64, purpose: Purpose, bytes: &mut [u8]) -> Result<Pointer> {
        let pointer = self.seal(block, purpose, bytes);
        self.disk.write(block * BLOCK as u64, bytes)?;
        Ok(pointer)
    }
}
