//! Keeping a UDP client's port its own. The sandbox may write to that port, so no server of the host's may share it.

use super::socket::Socket;
use pal_abi::{Address, SocketOption};
use rustix::io::{Errno, Result};

const SHARING: [SocketOption; 2] = [SocketOption::ReuseAddress, SocketOption::ReusePort];

impl Socket<'_> {
    /// Binds as if neither option were set, and gives the address.
    pub fn bind_alone(&self, address: &Address) -> Result<Address> {
        let were = [self.option(SHARING[0])?, self.option(SHARING[1])?];
        // Had a write bound it already, with the options set, this `bind` would fail.
        let bound = SHARING.iter().try_for_each(|option| self.set_option(*option, 0)).and_then(|()| self.bind(address));
        SHARING.into_iter().zip(were).try_for_each(|(option, value)| self.set_option(option, value))?;
        bound.and_then(|()| self.address())
    }

    pub fn may_share_port(&self) -> Result<bool> {
        Ok(self.option(SHARING[0])? != 0 || self.option(SHARING[1])? != 0)
    }

    /// Once the socket has a port, the option stays as the record that it may be shared.
    pub fn stop_sharing(&self, option: SocketOption) -> Result<()> {
        let was = self.option(option)?;
        self.set_option(option, 0)?;
        if was != 0 && self.address()?.port != 0 { self.set_option(option, was).and(Err(Errno::INVAL)) } else { Ok(()) }
    }
}
