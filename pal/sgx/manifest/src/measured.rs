//! What MRENCLAVE covers beside the code, and what the host may add to it.

use alloc::string::String;
use alloc::vec::Vec;
use pal_abi::Address;
use pal_abi::launch::{Config, Interface, Secret};
use serde::{Deserialize, Serialize};

/// Where in a signed manifest the hash tree starts.
pub const TREE_OFFSET: u64 = 4096;

/// The longest encoded [`Offer`].
pub const MAX_OFFER: usize = 256 << 10;

/// The name of the key that the processor derives from the enclave's measurement.
pub const ENCLAVE_KEY: &str = "mrenclave";
/// That of the one that it derives from the signer, the product and the version.
pub const SIGNER_KEY: &str = "mrsigner";

const MAX_INTERFACES: usize = 256;
const MAX_INTERFACE_NAME: usize = 15;

/// A SHA-256 digest.
pub type Hash = [u8; 32];

/// A page of the hash tree: where it lies, from [`TREE_OFFSET`], and what it must hash to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// Its first byte.
    pub offset: u64,
    /// Its length.
    pub len: u32,
    /// Its digest.
    pub hash: Hash,
}

/// What stands behind a mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Backing {
    /// The libOS itself, which needs no root: `/proc`, `/sys`, `/dev` or a link.
    Libos,
    /// A directory in enclave memory.
    Private,
    /// The host's file or directory, as the host chooses to show it.
    Untrusted,
    /// The host's file or directory, as far as it agrees with the tree under this page.
    Trusted(Link),
    /// One of the resolver's files, parsed from the host's and written anew.
    Resolver(crate::resolver::File),
}

/// The compiled manifest.
///
/// Only the images that it was signed with decode it, so it may change from one release to the next. Launchers of
/// every release read the policy in front of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Measured {
    /// The program and its world, before the host's [`Offer`].
    pub config: Config,
    /// For each mount of `config`, in order. The host's mount at the same index backs it, and the one after the last
    /// is the signed manifest.
    pub backings: Vec<Backing>,
    /// The variables that the host may set.
    pub passed: Vec<Vec<u8>>,
    /// The most bytes in the private directories, if the enclave's size isn't the only limit.
    pub private_size: Option<u64>,
    /// Whether the host may look inside.
    pub debug: bool,
    /// Whether calls to the host are made without leaving the enclave.
    pub exitless: bool,
    /// The Ed25519 key of the server that it asks for secrets.
    pub server_key: Option<[u8; 32]>,
    /// The attested certificate that it makes for the program.
    pub tls: Option<TlsFiles>,
}

/// Where the program finds an attested certificate and its key, in PEM.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TlsFiles {
    /// The certificate's guest path.
    pub certificate: String,
    /// The key's, which may be the same.
    pub key: String,
    /// The host names and addresses that it is for.
    pub names: Vec<String>,
}

/// What the host would like to add at a launch. None of it is trusted.
///
/// Enclaves of every release read it, as far as they know it: new fields go at the end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Offer {
    /// `NAME=VALUE` strings.
    pub environment: Vec<Vec<u8>>,
    /// The host's addresses.
    pub interfaces: Vec<Interface>,
    /// Whether it wants a trace.
    pub trace: bool,
    /// Whether it wants counts of the guest's calls.
    pub stats: bool,
    /// Whether it wants every call to trap.
    pub trap: bool,
    /// The keys of `--key`, by name.
    pub keys: Vec<(String, Secret)>,
    /// Where the key server may be. It proves itself by its key, wherever it is.
    pub server: Vec<Address>,
}

impl Offer {
    /// The form in which it enters the enclave.
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("a vector takes any value")
    }
}

impl Measured {
    /// The measured bytes: the length of `policy` in four bytes, `policy`, and this. The enclave never reads `policy`,
    /// which is what the launcher is to allow, but its identity covers it.
    pub fn encode(&self, policy: &[u8]) -> Vec<u8> {
        let front = [&(policy.len() as u32).to_le_bytes(), policy].concat();
        postcard::to_extend(self, front).expect("a vector takes any value")
    }

    /// Reads what [`Self::encode`] wrote. Padding may follow it.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(split(bytes)?.1).ok()
    }

    /// The policy in what [`Self::encode`] wrote, in this release or any other.
    pub fn policy(bytes: &[u8]) -> Option<&[u8]> {
        Some(split(bytes)?.0)
    }

    /// The libOS's config, with as much of an encoded [`Offer`] as the manifest lets through, and where the host says
    /// that the key server is.
    ///
    /// # Errors
    /// The reason, if the offer is malformed or asks to look inside an enclave that isn't for debugging.
    pub fn admit(&self, offer: &[u8]) -> Result<(Config, Vec<Address>), &'static str> {
        let offer = Some(offer).filter(|offer| offer.len() <= MAX_OFFER);
        let offer: Offer = offer.and_then(|offer| postcard::from_bytes(offer).ok()).ok_or("a malformed launch")?;
        if (offer.trace || offer.stats || offer.trap) && !self.debug {
            return Err("a request to look inside an enclave that was signed without `debug`");
        }
        if !offer.keys.is_empty() && !self.debug {
            return Err("a key of its own choice, for an enclave that was signed without `debug`");
        }
        let mut config = self.config.clone();
        give_keys(&mut config, &offer.keys);
        for variable in offer.environment.into_iter().filter(|variable| !variable.contains(&0)) {
            if name_of(&variable).is_some_and(|name| self.passed.iter().any(|passed| passed == name)) {
                set_variable(&mut config, variable);
            }
        }
        config.interfaces = offer.interfaces.into_iter().filter(is_plausible).take(MAX_INTERFACES).collect();
        (config.trace, config.stats) = (offer.trace, offer.stats);
        config.rewrite &= !offer.trap;
        Ok((config, offer.server))
    }
}

/// Gives each mount the last of `keys` that has the name of its own.
pub fn give_keys(config: &mut Config, keys: &[(String, Secret)]) {
    for (name, key) in keys.iter().filter(|(name, _)| !name.is_empty()) {
        let mounts = config.vaults.iter_mut().filter(|mount| mount.key_name == *name);
        mounts.for_each(|mount| mount.key = Some(key.clone()));
    }
}

/// Puts a `NAME=VALUE` in the place of any other of that name.
pub fn set_variable(config: &mut Config, variable: Vec<u8>) {
    config.environment.retain(|earlier| name_of(earlier) != name_of(&variable));
    config.environment.push(variable);
}

fn split(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u32::from_le_bytes(*len) as usize)
}

fn name_of(variable: &[u8]) -> Option<&[u8]> {
    Some(&variable[..variable.iter().position(|&byte| byte == b'=')?])
}

fn is_plausible(interface: &Interface) -> bool {
    let Interface { name, index, ip, prefix } = interface;
    (1..=MAX_INTERFACE_NAME).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:@".contains(&byte))
        && (1..=i32::MAX as u32).contains(index)
        && *prefix <= if ip.is_ipv4() { 32 } else { 128 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec;

    fn measured(debug: bool) -> Measured {
        let config = Config { environment: vec![b"HOME=/home".into(), b"MODE=safe".into()], ..Config::default() };
        Measured {
            config,
            backings: vec![],
            passed: vec![b"HOME".into(), b"PROXY".into()],
            private_size: None,
            debug,
            exitless: false,
            server_key: None,
            tls: None,
        }
    }

    fn admit(measured: &Measured, offer: Offer) -> Result<Config, &'static str> {
        measured.admit(&offer.encode()).map(|(config, _)| config)
    }

    #[test]
    fn only_the_named_variables_get_in() {
        let offered = ["LD_PRELOAD=x", "MODE=evil", "PROXY", "PROXY2=x", "PROXY=a\0MODE=b", "PROXY=1", "PROXY=2=3"];
        let environment = offered.iter().chain(&["HOME=/h"]).map(|text| text.as_bytes().into()).collect();
        let config = admit(&measured(false), Offer { environment, ..Offer::default() }).unwrap();
        assert_eq!(config.environment, ["MODE=safe", "PROXY=2=3", "HOME=/h"].map(str::as_bytes));
    }

    #[test]
    fn only_a_debug_enclave_is_traced_or_counted() {
        for (trace, stats) in [(true, false), (false, true)] {
            let offer = Offer { trace, stats, ..Offer::default() };
            assert!(admit(&measured(false), offer.clone()).unwrap_err().contains("debug"));
            let config = admit(&measured(true), offer).unwrap();
            assert_eq!((config.trace, config.stats), (trace, stats));
        }
        assert!(measured(true).admit(&[0xff; 9]).is_err());
    }

    #[test]
    fn only_a_debug_enclave_takes_the_hosts_keys() {
        let offer = Offer { keys: vec![("main".into(), Secret([1; 32]))], ..Offer::default() };
        assert!(admit(&measured(false), offer.clone()).unwrap_err().contains("a key of its own choice"));
        assert!(admit(&measured(true), offer).is_ok());
    }

    #[test]
    fn an_offer_starts_as_enclaves_of_version_1_read_it() {
        let interfaces = vec![Interface { name: "e".into(), index: 2, ip: [10, 0, 0, 1].into(), prefix: 8 }];
        let offer = Offer { environment: vec![b"=".into()], interfaces, trace: true, trap: true, ..Offer::default() };
        assert_eq!(offer.encode(), [1, 1, b'=', 1, 1, b'e', 2, 0, 10, 0, 0, 1, 8, 1, 0, 1, 0, 0]);
    }

    #[test]
    fn odd_interfaces_are_dropped() {
        let interface =
            |name: &str, prefix| Interface { name: name.into(), index: 2, ip: [10, 0, 0, 1].into(), prefix };
        let interfaces = vec![interface("eth0", 33), interface("a\nb", 8), interface("", 8), interface("eth0", 8)];
        let config = admit(&measured(false), Offer { interfaces, ..Offer::default() }).unwrap();
        assert_eq!(config.interfaces, [interface("eth0", 8)]);
    }

    #[test]
    fn the_policy_is_read_without_the_rest() {
        let mut bytes = measured(true).encode(b"{}");
        assert_eq!(Measured::policy(&bytes[..6]), Some(&b"{}"[..]));
        bytes.resize(4096, 0);
        assert!(Measured::decode(&bytes).unwrap().debug);
    }
}
