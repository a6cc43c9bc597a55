//! A vault's file on the host: finding it, making it, and its reads and writes.

use super::ledger::Ledger;
use crate::host::{self, bare};
use crate::time::SECOND;
use alloc::string::String;
use pal_abi::launch::{MountKind, VaultMount, VaultNews};
use pal_abi::*;
use vault::{Disk, FILE_NAME, Head, Key, NEW_FILE_NAME, STANDARD_JOURNAL, Vault};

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

    fn disk(&self) -> Result<HostDisk> {
        let access = if self.is_writable { Access::ReadWrite } else { Access::Read };
        open_in(self.folder, FILE_NAME, access, Create::No).map(HostDisk::of)
    }

    fn create(&self, key: &Key) -> vault::Result<()> {
        let file = open_in(self.folder, NEW_FILE_NAME, Access::ReadWrite, Create::File(0o600))?;
        Vault::create(HostDisk::of(file), key, STANDARD_JOURNAL)?.disk().flush()?;
        let (name, new_name) = (NEW_FILE_NAME.as_bytes().into(), FILE_NAME.as_bytes().into());
        let rename = Rename { name, to: self.folder, new_name, existing: Existing::Replace };
        bare().stream_attr_set_by_handle(self.folder, &Change::Rename(rename))?;
        Ok(bare().stream_flush(&open_in(self.folder, "", Access::Read, Create::No)?, Flush::File)?)
    }

    /// Recovers the vault, or makes it if there is none and no root is expected.
    pub fn open(&self) -> core::result::Result<Vault<HostDisk>, VaultNews> {
        let key = self.key().ok_or(VaultNews::NoKey)?;
        let disk = match self.disk() {
            Err(Error::NotFound) if self.is_writable && self.mount.root.is_none() => {
                self.create(&key).and_then(|()| Ok(self.disk()?))
            }
            Err(Error::NotFound) => return Err(VaultNews::Missing),
            disk => disk.map_err(vault::Error::from),
        };
        let vault = disk.and_then(|disk| Vault::open(disk, &key)).map_err(news_of)?;
        match self.mount.root {
            Some(root) if !vault.descends_from(&root) => Err(VaultNews::OtherRoot(vault.root())),
            _ => Ok(vault),
        }
    }

    pub fn attach(&self) -> vault::Result<Vault<HostDisk>> {
        Vault::attach(self.disk()?, &self.key().ok_or(vault::Error::WrongKey)?)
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
