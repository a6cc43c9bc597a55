//! Passing one open file between picoprocesses that share no socket.

use super::{envelope, pipe};
use crate::errno::{Errno, Result};
use crate::file::File;
use crate::host::{self, pal};
use crate::net::{Details, Kind};
use alloc::sync::Arc;
use pal_abi::{Change, Handle, Transfer, TransferFlags, Uri};

/// Where a file is expected.
pub struct Delivery {
    near: Handle,
    /// What to tell the sender.
    pub address: [u8; 16],
}

impl Delivery {
    pub fn expect() -> Result<Self> {
        let ([near, far], mut address) = (pipe(Kind::Sequenced)?, [0; 16]);
        host::random_bytes(&mut address);
        host::change(&far, &Change::Publish(address[..].into()))?;
        Ok(Self { near, address })
    }

    /// Doesn't wait.
    pub fn send(file: Arc<File>, address: [u8; 16]) -> Result<()> {
        let far = host::open(&Uri::Published(address[..].into()))?;
        envelope::post(&far, &[0], &envelope::seal(&[file], None)?).map(drop)
    }

    /// The file, which must have been sent already.
    pub fn collect(self) -> Result<Arc<File>> {
        let (how, mut envelope, mut details) =
            (Transfer::next(TransferFlags::NO_WAIT), [Handle::NONE], Details::default());
        pal().rpc_recv_handle(&self.near, &how, [][..].into(), (&mut envelope[..]).into())?;
        envelope::open(&envelope[0], false, &mut details);
        details.control.files.pop().ok_or(Errno::EMFILE)
    }
}
