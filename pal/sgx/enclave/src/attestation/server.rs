//! The client of the key server, which has this enclave's secrets and keeps the roots of its vaults.

use super::{credentials, fail};
use crate::buffers::{Sinks, Sources};
use crate::machine::{sync::Mutex, thread};
use crate::object::Object;
use crate::outside::HostStream;
use crate::{shield, wait};
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use pal_abi::launch::VaultMount;
use pal_abi::*;
use sgx_attestation::certificate::{Credentials, Purpose};
use sgx_attestation::protocol::{self, MAX_ADDRESSES, Reply, Request, Root, Secrets};
use sgx_calls::{Open, Watch};
use sgx_hub::{Breach, Remote};

/// For each address, in nanoseconds.
const PATIENCE: u64 = 30_000_000_000;

/// Present in the first enclave, if the server keeps any root.
static SERVER: Mutex<Option<Server>> = Mutex::new(None);

struct Server {
    key: [u8; 32],
    addresses: Vec<Address>,
    credentials: Credentials,
    /// By a vault's index: its path, and the root that the server has.
    roots: BTreeMap<usize, (String, Option<Root>)>,
}

/// Gives the secrets, and pins `vaults` to the server's roots.
pub fn fetch(key: [u8; 32], addresses: Vec<Address>, vaults: &mut [VaultMount]) -> Secrets {
    let mut server =
        Server { key, addresses, credentials: credentials(Purpose::Provisioning, &[]), roots: BTreeMap::new() };
    let secrets = match server.ask(&Request::Secrets) {
        Ok(Reply::Secrets(secrets)) => secrets,
        other => fail(format!("the enclave got no secrets: the key server {}", complaint(other))),
    };
    for (path, root) in &secrets.roots {
        let Some(index) = vaults
            .iter()
            .position(|vault| vault.path == path.as_bytes() && vault.root.is_none() && vault.image.is_none())
        else {
            fail(format!(
                "the key server keeps a root for {path}, which is no vault, or has a `root` already; correct --root-file"
            ));
        };
        vaults[index].root = *root;
        server.roots.insert(index, (path.clone(), *root));
    }
    if !server.roots.is_empty() {
        *SERVER.lock() = Some(server);
    }
    secrets
}

/// The vault with this index has been opened or closed. The enclave goes on only once the server has its root.
pub fn keep_root(vault: usize, root: Root) {
    let Some(server) = &mut *SERVER.lock() else { return };
    let Some((path, from)) = server.roots.get(&vault).filter(|(_, kept)| *kept != Some(root)).cloned() else { return };
    match thread::undisturbed(|| server.ask(&Request::Advance { path: path.clone(), from, to: root })) {
        Ok(Reply::Advanced) => _ = server.roots.insert(vault, (path, Some(root))),
        other => fail(format!("the new root of {path} isn't kept: the key server {}", complaint(other))),
    }
}

type Outcome = core::result::Result<Reply, String>;

fn complaint(outcome: Outcome) -> String {
    match outcome {
        Ok(Reply::Refused(why)) => format!("refused: {why}"),
        Ok(_) => "answered another question; upgrade it".into(),
        Err(why) => why,
    }
}

impl Server {
    fn ask(&self, request: &Request) -> Outcome {
        let mut failure = Error::NoDestination;
        for address in self.addresses.iter().take(MAX_ADDRESSES) {
            match Connection::to(*address) {
                Ok(connection) => return self.converse(&connection, request),
                Err(error) => failure = error,
            }
        }
        Err(format!("can't be reached ({failure:?}); start `graphene provision`, or correct `server` in [attestation]"))
    }

    fn converse(&self, connection: &Connection, request: &Request) -> Outcome {
        let blame = |breach| match breach {
            Breach::Stranger => "doesn't have the key that `server_key` names; start it with that key",
            Breach::Tampering => "doesn't speak as `graphene provision` does; correct `server` in [attestation]",
        };
        let broken = |error| format!("broke off ({error:?}); see what it has printed");
        let Credentials { certificate, key } = &self.credentials;
        let mut tls =
            Remote::new(self.key, protocol::NAME, certificate, key, protocol::encode(request)).map_err(blame)?;
        let (mut buffer, mut len) = (alloc::vec![0; 32 << 10], 0);
        loop {
            let records = tls.advance(&buffer[..len]);
            if let Some(reply) = protocol::decode(&tls.reply).map_err(|_| blame(Breach::Tampering))? {
                return Ok(reply);
            }
            connection.send(&records.map_err(blame)?).map_err(broken)?;
            len = connection.receive(&mut buffer).map_err(broken)?;
        }
    }
}

struct Connection {
    stream: HostStream,
    deadline: Deadline,
}

impl Connection {
    fn to(address: Address) -> Result<Self> {
        let family = if address.ip().is_ipv4() { Family::V4 } else { Family::V6 };
        let stream = HostStream::request(&Open::Network(Protocol::Tcp, family))?;
        let connection = Self { stream, deadline: Deadline::monotonic(shield::now(Clock::Monotonic)? + PATIENCE) };
        match connection.stream.change(&Change::Connect(address)) {
            Err(Error::InProgress) => connection.once(Readiness::WRITE, |stream| stream.query(Query::Failure)),
            outcome => outcome,
        }?;
        Ok(connection)
    }

    /// Does `work` when the stream is ready for it.
    fn once<T>(&self, ready: Readiness, mut work: impl FnMut(&HostStream) -> Result<T>) -> Result<T> {
        let wait = Wait { deadline: self.deadline, interruptible: false };
        loop {
            let is_ready = |_: &wait::Waker, watches: &mut [Watch]| (!watches[0].outcome.is_empty()).then_some(());
            wait::until_or_host(&wait, &mut [self.stream.watch(ready)], is_ready)?;
            match work(&self.stream) {
                Err(Error::WouldBlock) => {}
                outcome => return outcome,
            }
        }
    }

    fn send(&self, mut bytes: &[u8]) -> Result<()> {
        let how = Transfer::next(TransferFlags::NO_WAIT);
        while !bytes.is_empty() {
            bytes = &bytes[self.once(Readiness::WRITE, |stream| stream.write(&how, &mut Sources::of(bytes)))?..];
        }
        Ok(())
    }

    fn receive(&self, buffer: &mut [u8]) -> Result<usize> {
        let how = Transfer::next(TransferFlags::NO_WAIT);
        let len = self.once(Readiness::READ, |stream| stream.read(&how, &mut Sinks::of(buffer)))?;
        if len == 0 { Err(Error::Reset) } else { Ok(len) }
    }
}
