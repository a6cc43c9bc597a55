//! The part of the measured manifest that the launcher reads: what the host is to allow the enclave.
//!
//! Every later release must read it, so it is JSON, and changes only by gaining keys that have defaults. An unknown key
//! is refused, since it could be a restriction.

use serde::{Deserialize, Serialize};

/// All of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    /// The enclave's shape.
    pub enclave: Enclave,
    /// The program and its arguments, for messages.
    pub command: Vec<String>,
    /// The measured variables, as `NAME=VALUE`. Like the next two, it is for whoever inspects the manifest.
    #[serde(default)]
    pub environment: Vec<String>,
    /// Where the program starts.
    #[serde(default)]
    pub directory: String,
    /// Its user and group.
    #[serde(default)]
    pub user: (u32, u32),
    /// The variables that the host is to offer.
    pub pass_env: Vec<String>,
    /// The guest's mounts, in the enclave's order.
    pub mounts: Vec<Mount>,
    /// What the host's sandbox enforces beside them.
    pub rules: Rules,
    /// The server that the enclave asks for its secrets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<Server>,
}

/// A key server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Server {
    /// `HOST:PORT`.
    pub address: String,
    /// Its Ed25519 key.
    pub key: [u8; 32],
}

/// An enclave's shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Enclave {
    /// Its size in bytes.
    pub size: u64,
    /// The number of its threads.
    pub threads: u32,
    /// Whether the host may look inside.
    pub debug: bool,
    /// Whether it makes its calls without exits.
    pub exitless: bool,
}

impl Default for Enclave {
    fn default() -> Self {
        Self { size: 4 << 30, threads: 32, debug: false, exitless: false }
    }
}

/// The manifest's `[net]` and `[limits]`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    /// `listen` rules, as a manifest spells them.
    pub listen: Vec<String>,
    /// `connect` rules.
    pub connect: Vec<String>,
    /// `deny` rules.
    pub deny: Vec<String>,
    /// `KEY=VALUE`, as `--limit` spells them.
    pub limits: Vec<String>,
}

/// One part of the guest's file tree.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    /// Where the guest sees it.
    pub path: String,
    /// What it is.
    pub role: Role,
    /// Whether it is one of the system directories, and so shown without privileges.
    pub system: bool,
}

/// What a [`Mount`] is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Role {
    /// The host's, read-only and hashed.
    Trusted,
    /// The host's, and taken as it comes.
    Untrusted {
        /// Whether the guest may change it.
        writable: bool,
    },
    /// The host's own file at that path, which the enclave writes anew.
    Resolver,
    /// A directory in the enclave's memory.
    Private,
    /// A symbolic link with this text.
    Link(String),
    /// The libOS's `/proc`, `/sys` or `/dev`.
    Libos,
    /// A vault, in a folder of the host's.
    Encrypted {
        /// Whether the guest may change it.
        writable: bool,
        /// The name of its key.
        key: String,
    },
    /// A sealed image's file, which the guest doesn't see.
    Image {
        /// The [`Self::Private`] mount that shows its files.
        at: String,
        /// Whether that has a writable layer.
        writable: bool,
        /// The name of its key, or nothing if it isn't encrypted.
        key: String,
        /// The digest that the enclave insists on.
        digest: Option<String>,
    },
}

impl Mount {
    /// Where the guest sees what the host has for it.
    pub fn shown_at(&self) -> &str {
        if let Role::Image { at, .. } = &self.role { at } else { &self.path }
    }
}
