//! Opens a checkpoint, and verifies all of it before anything is believed.

use super::cipher::{Cipher, DataKey, TAG_LEN};
use super::meter::Meter;
use super::rescue::Rescue;
use super::seal::Secret;
use super::{CHUNK, Description, END, FOOTER_LEN, HEADER_LEN, Header, MAGIC, MAX_DESCRIPTION, VERSION, checksum};
use crate::error::{Error, Result, fail, reason};
use crate::text::excerpt;
use linux_sandbox::Plan;
use pal_abi::launch::Resumption;
use rustix::fs::{MemfdFlags, SealFlags};
use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::rc::Rc;

const DAMAGED: &str = "it is damaged";
const TRUNCATED: &str = "it is truncated, or was never finished";
const TOO_LARGE: &str = "it is larger than half of this machine's memory, so it must be a file, and not encrypted";

pub struct Checkpoint {
    /// It isn't encrypted, and can be read anywhere.
    pub file: Rc<Cell<Option<OwnedFd>>>,
    /// Where the body starts, and its length.
    pub body: (u64, u64),
    pub description: Description,
    pub version: u32,
    pub is_encrypted: bool,
    /// Whether this user's Graphene wrote it.
    pub is_own: bool,
    /// If it came through a pipe: how it was encrypted.
    piped: Option<Option<Cipher>>,
}

fn unreadable(error: io::Error) -> Error {
    Error(format!("can't read it: {}", reason(&error)))
}

/// Fills `buffer`, unless the input ends first.
fn fill(mut input: &File, buffer: &mut [u8]) -> Result<usize> {
    let mut len = 0;
    while len < buffer.len() {
        match input.read(&mut buffer[len..]) {
            Ok(0) => break,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            read => len += read.map_err(unreadable)?,
        }
    }
    Ok(len)
}

impl Checkpoint {
    /// Has `plan` start from it.
    pub fn hand_over(self, plan: &mut Plan) {
        let Self { file, body: (start, len), description, .. } = self;
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        let clock_offset = description.clock.min(1 << 62) as i64 - (now.tv_sec * 1_000_000_000 + now.tv_nsec);
        plan.config.resumption = Some(Resumption { start, len, clock_offset });
        plan.checkpoint = file;
    }

    /// For whoever is about to restore it.
    pub fn rescue(&mut self) -> Option<Rescue> {
        self.piped.take().map(|cipher| Rescue { spool: self.file.clone(), cipher })
    }

    /// `-` is standard input. An error doesn't name the file.
    pub fn open(path: &Path, key: Option<&DataKey>) -> Result<Self> {
        let is_standard = path == Path::new("-");
        let input =
            if is_standard { io::stdin().as_fd().try_clone_to_owned().map(File::from) } else { File::open(path) };
        let input = input.map_err(unreadable)?;
        let mut bytes = [0; HEADER_LEN];
        match fill(&input, &mut bytes)? {
            0 => fail!("it is empty"),
            len if !MAGIC.starts_with(&bytes[..len.min(MAGIC.len())]) => fail!("it isn't a checkpoint, or is damaged"),
            HEADER_LEN => {}
            _ => fail!("{TRUNCATED}"),
        }
        let Header { version, encryption } = Header::decode(&bytes);
        if version > VERSION {
            fail!("its format is version {version}, which is newer than this Graphene's {VERSION}; upgrade Graphene");
        }
        let cipher = match (encryption, key) {
            (None, None) => None,
            // Else whoever can replace the file needs no key.
            (None, Some(_)) => fail!("it isn't encrypted; if that is as it should be, leave out --key"),
            (Some(_), None) => fail!("it is encrypted; give its key with --key"),
            (Some([salt, check]), Some(key)) if key.check(&salt) == check => Some(key.cipher(&salt)),
            (Some(_), Some(_)) => fail!("it was encrypted with another key, or is damaged"),
        };
        let is_file = input.metadata().map_err(unreadable)?.is_file();
        let (is_in_place, piped) = (cipher.is_none() && !is_standard && is_file, (!is_file).then(|| cipher.clone()));
        let file = if is_in_place { input } else { spool(&bytes, &input, cipher)? };
        let (body_len, description, is_own) = verify(&file, is_in_place)?;
        Ok(Self {
            file: Rc::new(Cell::new(Some(file.into()))),
            piped,
            body: (HEADER_LEN as u64, body_len),
            description,
            version,
            is_encrypted: key.is_some(),
            is_own,
        })
    }
}

/// Copies the rest of `input` to a file in memory, which can't be changed afterwards.
fn spool(header: &[u8], input: &File, mut cipher: Option<Cipher>) -> Result<File> {
    let no_room = |error: io::Error| Error(format!("can't hold it in memory: {}", reason(&error)));
    let copy = rustix::fs::memfd_create("checkpoint", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING);
    let mut copy = File::from(copy.map_err(|error| no_room(error.into()))?);
    let _ = rustix::pipe::fcntl_setpipe_size(input, CHUNK);
    let (mut chunk, mut meter) = (vec![0; CHUNK + TAG_LEN], Meter::new("reading", None));
    copy.write_all(header).map_err(no_room)?;
    let mut room = rustix::system::sysinfo().totalram / 2;
    loop {
        let len = fill(input, &mut chunk)?;
        room = room.checked_sub(len as u64).ok_or_else(|| Error(TOO_LARGE.into()))?;
        let is_last = len < chunk.len();
        let plain = match &mut cipher {
            Some(cipher) => cipher.decrypt(&mut chunk[..len], is_last),
            None => Some(&chunk[..len]),
        };
        copy.write_all(plain.ok_or_else(|| Error(format!("{DAMAGED} or truncated")))?).map_err(no_room)?;
        meter.advance(len);
        if is_last {
            return rustix::fs::fcntl_add_seals(&copy, SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE)
                .map(|()| copy)
                .map_err(|error| no_room(error.into()));
        }
    }
}

/// Gives the length of the body, the description, and whether the seal is this user's.
fn verify(file: &File, is_in_place: bool) -> Result<(u64, Description, bool)> {
    let (started, before) = (std::time::SystemTime::now(), file.metadata().map_err(unreadable)?);
    let Some(room) = before.len().checked_sub((HEADER_LEN + FOOTER_LEN) as u64) else { fail!("{TRUNCATED}") };
    let mut footer = [0; FOOTER_LEN];
    file.read_exact_at(&mut footer, HEADER_LEN as u64 + room).map_err(unreadable)?;
    let field = |at: usize| -> [u8; 32] { std::array::from_fn(|index| footer[at + index]) };
    let (json_len, seal, sum) = (u64::from_le_bytes(std::array::from_fn(|index| footer[index])), field(8), field(40));
    if !footer.ends_with(END) {
        fail!("{TRUNCATED}");
    }
    let Some(body_len) = room.checked_sub(json_len).filter(|_| json_len <= MAX_DESCRIPTION) else { fail!("{DAMAGED}") };
    // The very bytes that are parsed are hashed, so that nobody can change the policy in between.
    let mut tail = vec![0; json_len as usize];
    file.read_exact_at(&mut tail, HEADER_LEN as u64 + body_len).map_err(unreadable)?;
    tail.extend_from_slice(&footer);

    let secret = Secret::find();
    let known = secret.as_ref().filter(|_| is_in_place).and_then(|secret| secret.recall(&before, &tail));
    let is_own = match known {
        Some(is_own) => is_own,
        None => {
            let digest = hash(file, HEADER_LEN as u64 + body_len)?.update(&tail[..json_len as usize + 8]).finalize();
            if checksum(&digest, &seal) != sum {
                fail!("{DAMAGED}: its checksum is wrong");
            }
            secret.as_ref().is_some_and(|secret| secret.seal(&digest) == seal)
        }
    };
    let description: Description = serde_json::from_slice(&tail[..json_len as usize])
        .map_err(|error| Error(format!("its description is malformed: {}", excerpt(&error.to_string()))))?;
    if is_in_place && description.is_warm && known.is_none() {
        secret.or_else(Secret::find_or_make).inspect(|secret| secret.remember(&before, &tail, is_own, started));
    }
    Ok((body_len, description, is_own))
}

fn hash(file: &File, len: u64) -> Result<blake3::Hasher> {
    // Small enough to stay in the processor's cache.
    const STEP: usize = 128 << 10;
    let (mut hasher, mut buffer, mut meter) =
        (blake3::Hasher::new(), vec![0; STEP], Meter::new("verifying", Some(len)));
    for at in (0..len).step_by(STEP) {
        let part = &mut buffer[..STEP.min((len - at) as usize)];
        file.read_exact_at(part, at).map_err(unreadable)?;
        hasher.update(part);
        meter.advance(part.len());
    }
    Ok(hasher)
}
