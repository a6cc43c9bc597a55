//! A vault's file on the host: finding it, making it, and its reads and writes.

use super::ledger::Ledger;
use crate::host::{self, bare};
use crate::time::SECOND;
use alloc::string::String;
use pal_abi::launch::{MountKind, VaultMount, VaultNews};
use pal_abi::*;
use vault::{Disk, FILE_NAME, Head, Key, Label, NEW_FILE_NAME, STANDARD_JOURNAL, Vault, Versions};

pub struct HostDisk {
    pub file: Handle,
    /// If `file` is a layer: the image under it.
    pub image: Option<Handle>,
    /// Where heads are announced, once there is another picoprocess to hear.
    pub ledger: crate::sync::Mutex<Option<Ledger>>,
}

impl HostDisk {
    pub fn of(file: Handle) -> Self {
        Self { file, image: None, ledger: Default::default() }
    }
}

/// The host's mount at `path`, and its root.
pub fn mount_at(path: &[u8]) -> (&'static MountKind, &'static Handle) {
    let mut mounts = host::config().mounts.iter().zip(host::start().mounts.iter());
    mounts.find(|(mount, _)| mount.path == path).map(|(mount, root)| (&mount.kind, root)).expect("the config has it")
}

pub fn open_in(base: &Handle, name: &str, access: Access, create: Create<'_>) -> Result<Handle> {
    let place = Place { base, path: name.as_bytes().into(), resolve: Resolve::Plain };
    let flags = if matches!(create, Create::File(_)) { OpenFlags::TRUNCATE } else { OpenFlags::empty() };
    Ok(bare().stream_open(&Uri::File(FileOpen { place, access, mode: StreamMode::empty(), flags, create }))?.stream)
}

pub fn read_at(file: &Handle, offset: u64, buffer: &mut [u8]) -> Result<usize> {
    bare().stream_read(file, &Transfer::at(offset), [buffer.into()].as_slice().into())
}

pub fn write_at(file: &Handle, mut offset: u64, mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        let len = bare().stream_write(file, &Transfer::at(offset), [bytes.into()].as_slice().into())?;
        bytes = bytes.get(len..).filter(|_| len != 0).ok_or(Error::Io)?;
        offset += len as u64;
    }
    Ok(())
}

impl Disk for HostDisk {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        read_at(&self.file, offset, buffer)
    }

    fn read_image(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        read_at(self.image.as_ref().ok_or(Error::NotFound)?, offset, buffer)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        write_at(&self.file, offset, bytes)
    }

    fn flush(&self) -> Result<()> {
        // A layer ends with its sandbox.
        if self.image.is_some() { Ok(()) } else { bare().stream_flush(&self.file, Flush::Data) }
    }

    fn shorten(&self, len: u64) -> Result<()> {
        let mut file = Metadata::default();
        bare().stream_attr_query_by_handle(&self.file, Query::Metadata(&mut file))?;
        if file.size > len { bare().stream_set_length(&self.file, &Resize::To(len)) } else { Ok(()) }
    }

    fn random(&self, buffer: &mut [u8]) {
        host::random_bytes(buffer);
    }

    fn now(&self) -> Timestamp {
        let now = host::now(Clock::Calendar);
        Timestamp { seconds: (now / SECOND) as i64, nanoseconds: (now % SECOND) as u32 }
    }

    fn announce(&self, head: &Head) -> Result<()> {
        self.ledger.lock().iter().try_for_each(|ledger| ledger.set_head(head))
    }
}

/// Fills `result` with what the processor makes of `input`. Gives `NotFound` on a host that has none to ask.
fn ask_processor(evidence: Evidence, input: &[u8], result: &mut [u8]) -> Result<()> {
    if !host::has(Capabilities::ATTESTATION) {
        return Err(Error::NotFound);
    }
    let device = bare().stream_open(&Uri::Device(Device::Attestation(evidence)))?.stream;
    if !input.is_empty() {
        write_at(&device, 0, input)?;
    }
    if read_at(&device, 0, result)? == result.len() { Ok(()) } else { Err(Error::Io) }
}

/// One of the config's vaults, and the host's folder for it. For an image, that is its file.
#[derive(Clone, Copy)]
pub struct Site {
    pub mount: &'static VaultMount,
    pub folder: &'static Handle,
    pub is_writable: bool,
}

impl Site {
    pub fn of(index: usize) -> Self {
        let mount = &host::config().vaults[index];
        let (below, folder) = mount_at(&mount.path);
        let is_writable = matches!(below, MountKind::Host { writable: true, .. });
        Self { mount, folder, is_writable: mount.image.as_ref().map_or(is_writable, |image| image.is_writable) }
    }

    pub fn key(&self) -> Option<Key> {
        self.mount.key.as_ref().map(|key| key.0.into())
    }

    /// The key that was given, or else the one that the host derives for `versions`.
    fn key_for(&self, versions: &Versions) -> core::result::Result<Key, VaultNews> {
        if let Some(key) = self.key() {
            return Ok(key);
        }
        let mut key = Key::default();
        match ask_processor(Evidence::MountKey, &[versions, self.mount.key_name.as_bytes()].concat(), &mut *key) {
            Ok(()) => Ok(key),
            Err(Error::NotFound) => Err(VaultNews::NoKey),
            Err(Error::Denied) => Err(VaultNews::WrongKey),
            Err(error) => Err(news_of(error.into())),
        }
    }

    fn disk(&self) -> Result<HostDisk> {
        let access = if self.is_writable { Access::ReadWrite } else { Access::Read };
        open_in(self.folder, FILE_NAME, access, Create::No).map(HostDisk::of)
    }

    fn create(&self, versions: Versions, key: &Key) -> vault::Result<()> {
        let file = open_in(self.folder, NEW_FILE_NAME, Access::ReadWrite, Create::File(0o600))?;
        Vault::create_for(versions, HostDisk::of(file), key, STANDARD_JOURNAL)?.disk().flush()?;
        let (name, new_name) = (NEW_FILE_NAME.as_bytes().into(), FILE_NAME.as_bytes().into());
        let rename = Rename { name, to: self.folder, new_name, existing: Existing::Replace };
        bare().stream_attr_set_by_handle(self.folder, &Change::Rename(rename))?;
        Ok(bare().stream_flush(&open_in(self.folder, "", Access::Read, Create::No)?, Flush::File)?)
    }

    /// Recovers the vault, or makes it if there is none and no root is expected.
    pub fn open(&self) -> core::result::Result<Vault<HostDisk>, VaultNews> {
        let disk = match self.disk() {
            Err(Error::NotFound) if self.is_writable && self.mount.root.is_none() => {
                let mut versions = Versions::default();
                if self.mount.key.is_none() {
                    ask_processor(Evidence::Versions, &[], &mut versions).or(Err(VaultNews::NoKey))?;
                }
                self.create(versions, &self.key_for(&versions)?).and_then(|()| Ok(self.disk()?))
            }
            Err(Error::NotFound) => return Err(VaultNews::Missing),
            disk => disk.map_err(vault::Error::from),
        };
        let disk = disk.map_err(news_of)?;
        let key = self.key_for(&Label::read(&disk).map_err(news_of)?.versions)?;
        let mut vault = Vault::open(disk, &key).map_err(news_of)?;
        let fits = |root| if self.is_writable { vault.descends_from(&root) } else { vault.root() == Some(root) };
        if !self.mount.root.is_none_or(fits) {
            return Err(VaultNews::OtherRoot(vault.root()));
        }
        // What a run that was cut short has left gets a root now, or a pin would never move past such runs.
        match self.is_writable.then(|| vault.close()) {
            // The program may be about to make room.
            Some(Err(vault::Error::Plain(Error::NoSpace | Error::Quota))) if self.mount.root.is_none() => Ok(vault),
            Some(Err(error)) => Err(news_of(error)),
            _ => Ok(vault),
        }
    }

    pub fn attach(&self) -> vault::Result<Vault<HostDisk>> {
        let disk = self.disk()?;
        let key = self.key_for(&Label::read(&disk)?.versions).or(Err(vault::Error::WrongKey))?;
        Vault::attach(disk, &key)
    }
}

pub fn news_of(error: vault::Error) -> VaultNews {
    match error {
        vault::Error::Damaged | vault::Error::NotAVault => VaultNews::Damaged(None),
        vault::Error::NewerFormat(version) => VaultNews::NewerFormat(version),
        vault::Error::WrongKey => VaultNews::WrongKey,
        vault::Error::Plain(error) => VaultNews::Failed(String::from(crate::errno::Errno::from(error).describe())),
    }
}
