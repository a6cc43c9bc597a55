//! Sealed images. See docs/images.md.
//!
//! The host gives an image two mounts: its file, which the guest never sees, and a private directory where its files
//! appear. That directory holds the *layer*: one nameless file of changed blocks, under a key that only this run has.

use super::disk::{HostDisk, Site, mount_at, news_of, open_in};
use crate::errno::{self, Errno};
use crate::host::{self, bare};
use crate::snapshot::{Restorer, Save, Saver};
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::launch::{ImageMount, Secret, VaultNews};
use pal_abi::{Access, Create, Handle, Uri};
use vault::Vault;
use vault::image::Header;
use zerocopy::{FromBytes, IntoBytes};

/// What every picoprocess needs for a view of an image. None of it is asked of the host twice, which could otherwise
/// show two processes two images of one signer.
pub struct Layer {
    header: Header,
    file: Arc<Handle>,
    key: Secret,
}

fn disk(site: &Site, layer: &Handle) -> vault::Result<HostDisk> {
    let image = open_in(site.folder, "", Access::Read, Create::No)?;
    Ok(HostDisk { image: Some(image), ..HostDisk::of(bare().stream_open(&Uri::Same(layer))?.stream) })
}

impl Layer {
    /// Checks the image, and starts an empty layer on it.
    pub fn start(site: &Site, image: &ImageMount) -> Result<(Self, Vault<HostDisk>), VaultNews> {
        let file = open_in(mount_at(&image.at).1, "", Access::ReadWrite, Create::Unnamed(0o600));
        let file = Arc::new(file.map_err(|error| news_of(error.into()))?);
        let header = disk(site, &file).and_then(|disk| Header::read(&disk)).map_err(news_of)?;
        header.check(&image.identity, !site.mount.key_name.is_empty())?;
        if header.is_encrypted() && site.key().is_none() {
            return Err(VaultNews::NoKey);
        }
        let mut layer = Self { header, file, key: Secret([0; 32]) };
        host::random_bytes(&mut layer.key.0);
        layer.attach(site).map(|vault| (layer, vault)).map_err(news_of)
    }

    pub fn attach(&self, site: &Site) -> vault::Result<Vault<HostDisk>> {
        let key = self.header.is_encrypted().then(|| site.key()).flatten();
        Vault::on_image(disk(site, &self.file)?, &self.header, key.as_ref(), &self.key.0.into())
    }

    pub fn save(&self, out: &mut Saver) -> errno::Result<()> {
        out.put(&(self.header.as_bytes(), &self.key))?;
        out.lend(&self.file)
    }

    pub fn restore(input: &mut Restorer) -> errno::Result<Self> {
        let (header, key): (Vec<u8>, _) = input.take()?;
        Ok(Self { header: Header::read_from_bytes(&header).or(Err(Errno::EIO))?, key, file: Save::restore(input)? })
    }
}
