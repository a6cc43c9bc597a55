//! The names of Unix sockets, and what one socket tells another about itself.

use crate::errno::{Errno, Result, ensure};
use crate::net::Identity;
use crate::snapshot::{Restorer, Save, Saver};
use alloc::vec::Vec;
use linux_raw_sys::net::AF_UNIX;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The size of `sun_path`.
const MAX_NAME: usize = 108;
const FAMILY: [u8; 2] = (AF_UNIX as u16).to_ne_bytes();

/// Nothing, a path without its NUL, or a NUL and then an abstract name.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct Name {
    len: u16,
    bytes: [u8; MAX_NAME],
}

impl Default for Name {
    fn default() -> Self {
        Self { len: 0, bytes: [0; MAX_NAME] }
    }
}

impl Name {
    /// Reads a `struct sockaddr_un`.
    pub fn parse(address: &[u8]) -> Result<Self> {
        ensure!(address.starts_with(&FAMILY) && address.len() <= FAMILY.len() + MAX_NAME, EINVAL);
        let path = &address[FAMILY.len()..];
        let end = path.iter().position(|byte| *byte == 0).filter(|end| *end > 0);
        Ok(Self::new(&path[..end.unwrap_or(path.len())]))
    }

    /// One of the 2^20 names that Linux gives a socket that asks for none.
    pub fn automatic(number: u32) -> Self {
        Self::new(alloc::format!("\0{:05x}", number % (1 << 20)).as_bytes())
    }

    pub fn from_text(text: &[u8]) -> Option<Self> {
        (text.len() <= MAX_NAME).then(|| Self::new(text))
    }

    fn new(text: &[u8]) -> Self {
        let mut name = Self { len: text.len() as u16, ..Self::default() };
        name.bytes[..text.len()].copy_from_slice(text);
        name
    }

    /// A name may have come from another picoprocess, with any length.
    pub fn text(&self) -> &[u8] {
        &self.bytes[..MAX_NAME.min(self.len.into())]
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn path(&self) -> Option<&[u8]> {
        Some(self.text()).filter(|text| text.first().is_some_and(|byte| *byte != 0))
    }

    /// Its `struct sockaddr_un`, in which a path's NUL counts.
    pub fn to_address(self) -> Vec<u8> {
        [&FAMILY[..], self.text(), if self.path().is_some() { b"\0" } else { b"" }].concat()
    }

    /// The same as `recvmsg` gives it: a sender with no name has no address at all.
    pub fn to_source(self) -> Vec<u8> {
        if self.is_empty() { Vec::new() } else { self.to_address() }
    }
}

/// A socket's introduction of itself. It heads each message, and each request for a connection.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Card {
    pub identity: Identity,
    pub name: Name,
    /// Non-zero if it had `SO_PASSCRED` on.
    pub wants_senders: u16,
    /// On a client's card and on those of a pair: tells a checkpoint which two sockets are connected.
    pub link: [u8; 8],
}

impl Save for Card {
    fn save(&self, out: &mut Saver) -> Result<()> {
        out.put(self.as_bytes())
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        Self::read_from_bytes(&input.take::<Vec<u8>>()?).map_err(|_| Errno::EIO)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_ends_at_its_nul_and_an_abstract_name_does_not() {
        assert_eq!(Name::parse(b"\x01\0/run/a\0junk").unwrap().to_address(), b"\x01\0/run/a\0");
        assert_eq!(Name::parse(b"\x01\0\0a\0b").unwrap().to_address(), b"\x01\0\0a\0b");
        assert_eq!(Name::parse(b"\x01\0\0a").unwrap().path(), None);
        assert!(Name::parse(b"\x01\0").unwrap().is_empty());
    }

    #[test]
    fn a_path_may_fill_the_structure_but_not_pass_it() {
        let address = |len| [&FAMILY[..], &b"x".repeat(len)].concat();
        assert_eq!(Name::parse(&address(108)).unwrap().to_address().len(), 111);
        assert_eq!(Name::parse(&address(109)).err(), Some(Errno::EINVAL));
        assert_eq!(Name::parse(b"\x02\0a").err(), Some(Errno::EINVAL));
    }
}
