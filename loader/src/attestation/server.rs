//! The key server.

use super::server_key::ServerKey;
use super::tls::{Timed, server_config};
use super::{Evidence, Expectation};
use crate::error::{Error, Result, fail, reason};
use crate::key::to_hex;
use crate::output::Output;
use crate::text::{excerpt, show};
use crate::vaults::{read_root, write_root};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use sgx_attestation::certificate::Purpose;
use sgx_attestation::protocol::{self, MAX_MESSAGE, Reply, Request, Root, Secrets};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use zeroize::Zeroizing;

/// How many connections are served at once. Others wait their turn.
const WORKERS: usize = 64;
/// A request has a path and two roots.
const MAX_REQUEST: usize = 8 << 10;

type Connection = StreamOwned<ServerConnection, Timed>;

pub struct Server {
    tls: Arc<ServerConfig>,
    expectation: Expectation,
    /// Without roots.
    secrets: Secrets,
    /// By a vault's guest path: the file that holds its root.
    roots: Mutex<BTreeMap<String, Output>>,
}

impl Server {
    pub fn new(
        key: &ServerKey,
        expectation: Expectation,
        secrets: Secrets,
        roots: BTreeMap<String, Output>,
    ) -> Result<Self> {
        expectation.rehearse()?;
        let server = Self { tls: server_config(key), expectation, secrets, roots: roots.into() };
        let mut largest = server.secrets()?;
        largest.roots.iter_mut().for_each(|(_, root)| *root = Some(Root::default()));
        if Zeroizing::new(protocol::encode(&Reply::Secrets(largest))).len() > MAX_MESSAGE {
            fail!(
                "the secrets are too large: they may have 1 MiB in all; put large files in a vault, and serve its key"
            );
        }
        Ok(server)
    }

    /// `log` is told of each connection, in one line.
    pub fn serve(&self, listener: &TcpListener, log: &(dyn Fn(&str) + Sync)) {
        let work = || {
            loop {
                match listener.accept() {
                    Ok((stream, peer)) => log(&format!("{peer}: {}", self.attend(stream))),
                    // Descriptors may have run out, which passes.
                    Err(_) => std::thread::sleep(Duration::from_millis(100)),
                }
            }
        };
        std::thread::scope(|scope| (0..WORKERS).for_each(|_| _ = scope.spawn(work)));
    }

    fn attend(&self, stream: TcpStream) -> String {
        let connection = ServerConnection::new(self.tls.clone()).expect("the configuration is sound");
        let mut connection = StreamOwned::new(connection, Timed::new(stream));
        let request = match receive(&mut connection) {
            Ok(request) => request,
            Err(error) => return format!("gave nothing, as no enclave's request came: {}", reason(&error)),
        };
        let shown = connection.conn.peer_certificates().and_then(<[_]>::first).map_or(&[][..], |first| first);
        let evidence = Evidence::in_certificate(shown, Purpose::Provisioning);
        let evidence = evidence.map_err(|error| Error(format!("what it showed {}", error.0)));
        let who = evidence.as_ref().map_or("a stranger".into(), |evidence| to_hex(&evidence.quote.report.mr_enclave));
        let outcome =
            evidence.and_then(|evidence| self.expectation.check(&evidence.quote)).and_then(|_| self.answer(&request));
        let line = match (&outcome, &request) {
            (Err(Error(why)), _) => format!("refused {who}: {why}"),
            (Ok(_), Request::Secrets) => format!("gave the secrets to {who}"),
            (Ok(_), Request::Advance { path, to, .. }) => format!("keeps the root {} of {path}, for {who}", to_hex(to)),
        };
        let reply = Zeroizing::new(protocol::encode(&outcome.unwrap_or_else(|Error(why)| Reply::Refused(why))));
        let sent = connection.write_all(&reply).and_then(|()| {
            connection.conn.send_close_notify();
            connection.flush()
        });
        sent.map_or_else(|error| format!("{line}, but the reply may be lost: {}", reason(&error)), |()| line.clone())
    }

    fn roots(&self) -> MutexGuard<'_, BTreeMap<String, Output>> {
        self.roots.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn secrets(&self) -> Result<Secrets> {
        let mut secrets = self.secrets.clone();
        secrets.roots = self
            .roots()
            .iter()
            .map(|(path, file)| Ok((path.clone(), read_root(file.path())?)))
            .collect::<Result<_>>()?;
        Ok(secrets)
    }

    fn answer(&self, request: &Request) -> Result<Reply> {
        let Request::Advance { path, from, to } = request else { return self.secrets().map(Reply::Secrets) };
        let (roots, name) = (self.roots(), excerpt(&show(path)));
        let Some(file) = roots.get(path) else { fail!("it keeps no root for {name}; start it with --root-file") };
        // Of two runs from one state, only one may become the vault's history.
        if ![*from, Some(*to)].contains(&read_root(file.path())?) {
            fail!("another run has changed {name} meanwhile, so this copy of the vault is given up; run one at a time");
        }
        write_root(file, to).map(|()| Reply::Advanced)
    }
}

fn receive(connection: &mut Connection) -> io::Result<Request> {
    let (mut bytes, mut len) = (vec![0; MAX_REQUEST], 0);
    loop {
        if let Some(request) = protocol::decode(&bytes[..len]).or(Err(ErrorKind::InvalidData))? {
            return Ok(request);
        }
        len += Some(connection.read(&mut bytes[len..])?).filter(|more| *more != 0).ok_or(ErrorKind::UnexpectedEof)?;
    }
}
