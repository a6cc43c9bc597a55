//! What an enclave and a key server say inside TLS: one [`Request`] and its [`Reply`].
//!
//! A signed enclave speaks this for as long as it is used, so new variants go at the end.

use alloc::string::String;
use alloc::vec::Vec;
use pal_abi::launch::Secret;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zeroize::Zeroize;

/// The protocol's name in ALPN.
pub const NAME: &[u8] = b"graphene-provision/1";

/// The longest message.
pub const MAX_MESSAGE: usize = 1 << 20;

/// The most addresses of a key server that an enclave tries.
pub const MAX_ADDRESSES: usize = 8;

/// The root of a vault.
pub type Root = [u8; 32];

/// From an enclave.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Give all that there is for this enclave.
    Secrets,
    /// Keep the root that a vault has now, if the one that is kept is still the one that it came from.
    Advance {
        /// Where the guest sees the vault.
        path: String,
        /// The root that the enclave was given.
        from: Option<Root>,
        /// The one to keep.
        to: Root,
    },
}

/// From the server.
#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// Why not, in words that the enclave's host may read.
    Refused(String),
    /// The answer to [`Request::Secrets`].
    Secrets(Secrets),
    /// The answer to [`Request::Advance`].
    Advanced,
}

/// What an enclave is given before its program starts. It is wiped when it is dropped.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Secrets {
    /// The keys of vaults and images, by their names in the manifest.
    pub keys: Vec<(String, Secret)>,
    /// Guest paths, and what is to be there.
    pub files: Vec<(String, Vec<u8>)>,
    /// `NAME=VALUE` strings.
    pub environment: Vec<Vec<u8>>,
    /// The guest paths of the vaults whose roots the server keeps, and those that it has so far.
    pub roots: Vec<(String, Option<Root>)>,
}

impl Drop for Secrets {
    fn drop(&mut self) {
        let contents = self.files.iter_mut().map(|(_, content)| content);
        contents.chain(&mut self.environment).for_each(|bytes| bytes.as_mut_slice().zeroize());
    }
}

/// A message as it travels: its length in four bytes, and its encoding.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    // Growing would leave copies of the secrets behind.
    let len = postcard::serialize_with_flavor(message, postcard::ser_flavors::Size::default()).expect("it has a size");
    let mut bytes = Vec::with_capacity(4 + len);
    bytes.extend((len as u32).to_le_bytes());
    postcard::to_extend(message, bytes).expect("a vector takes any value")
}

/// Bytes that are no message, or too long a one.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

/// Reads what [`encode`] wrote. Gives nothing until all of it is there.
pub fn decode<M: DeserializeOwned>(bytes: &[u8]) -> Result<Option<M>, Malformed> {
    let Some((len, rest)) = bytes.split_first_chunk() else { return Ok(None) };
    let len = Some(u32::from_le_bytes(*len) as usize).filter(|len| *len <= MAX_MESSAGE).ok_or(Malformed)?;
    rest.get(..len).map(|encoding| postcard::from_bytes(encoding).or(Err(Malformed))).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec;

    #[test]
    fn version_1_keeps_its_encodings() {
        assert_eq!(encode(&Request::Secrets), [1, 0, 0, 0, 0]);
        let advance = Request::Advance { path: "/".into(), from: None, to: [7; 32] };
        assert_eq!(encode(&advance), [&[36, 0, 0, 0, 1, 1, b'/', 0][..], &[7; 32]].concat());
        let secrets = Secrets {
            keys: vec![("k".into(), Secret([9; 32]))],
            files: vec![("f".into(), vec![5])],
            environment: vec![b"=".into()],
            roots: vec![("r".into(), None)],
        };
        let rest = [1, 1, b'f', 1, 5, 1, 1, b'=', 1, 1, b'r', 0];
        assert_eq!(encode(&Reply::Secrets(secrets))[4..], [&[1, 1, 1, b'k'][..], &[9; 32], &rest].concat());
        assert_eq!([encode(&Reply::Refused("".into()))[4], encode(&Reply::Advanced)[4]], [0, 2]);
    }

    #[test]
    fn a_message_is_read_only_whole_and_short() {
        let bytes = encode(&Request::Secrets);
        assert_eq!((decode::<Request>(&bytes[..4]), decode(&bytes)), (Ok(None), Ok(Some(Request::Secrets))));
        assert_eq!(
            [[0, 0, 32, 0, 0], [1, 0, 0, 0, 9]].map(|bad| decode::<Request>(&bad)),
            [Err(Malformed), Err(Malformed)]
        );
    }
}
