//! The state of a socket that several processes have, and that any of them may yet bind or connect.
//!
//! A locker is a pipe whose first message is the state. Readers only peek. A writer adds the next version before it
//! removes the old one, so whatever fails and whoever is killed, there is a state. The pipe's other end travels in
//! the message, as does the socket's far end: a socket takes no more handles for being shared.

use super::pipe;
use super::state::State;
use crate::errno::{Errno, Result, ensure};
use crate::host::{self, pal};
use crate::net::Kind;
use crate::snapshot::{Carried, Restorer, Save, Saver, saved_fields, stream};
use crate::time::SECOND;
use pal_abi::{Clock, Handle, PipeKind, PipeName, Transfer, TransferFlags, Uri};
use zerocopy::IntoBytes;

/// How long a writer waits for another, which may have been stopped.
const PATIENCE: u64 = 5 * SECOND;
/// More than the encoding of any [`State`].
const MAX_ENCODING: usize = 1024;
/// The pipe's other end, and those of a [`State`].
const MAX_HANDLES: usize = 4;

/// A random number at the start of each message.
type Version = u64;

pub struct Locker {
    output: Handle,
    /// The first version, which names the writers' lock.
    name: Version,
    version: Version,
    /// The state at `version`, without its handles.
    known: State,
}

saved_fields!(Locker { output, name, version, known });

impl Locker {
    pub fn new(state: &State) -> Result<Self> {
        let [input, output] = pipe(Kind::Sequenced)?;
        let version = append(&input.into(), state)?;
        Ok(Self { output, name: version, version, known: state.without_handles() })
    }

    /// The state without its handles, unless another process has changed it. This needs no free handle.
    pub fn known(&self) -> Result<Option<&State>> {
        Ok((self.first_version(TransferFlags::PEEK)? == self.version).then_some(&self.known))
    }

    pub fn load(&mut self) -> Result<State> {
        self.peek().map(|(_, state)| state)
    }

    /// Runs `change` as the only writer, and gives the new state too. If it fails, the state stays as it was.
    pub fn update<T>(&mut self, change: impl FnOnce(&mut State) -> Result<T>) -> Result<(T, State)> {
        let _turn = self.lock()?;
        let (input, mut state) = self.peek()?;
        let outcome = change(&mut state)?;
        let version = append(&input, &state)?;
        // There is more than one to remove if a writer was killed here.
        while self.first_version(TransferFlags::PEEK)? != version {
            self.first_version(TransferFlags::empty())?;
        }
        (self.version, self.known) = (version, state.without_handles());
        Ok((outcome, state))
    }

    /// The lock is a server's name, since the host frees that when its holder dies.
    fn lock(&self) -> Result<Handle> {
        let name = [b"unix:", self.name.as_bytes()].concat();
        let deadline = host::now(Clock::Monotonic) + PATIENCE;
        loop {
            match host::open(&Uri::PipeServer(PipeName { name: name.as_slice().into(), kind: PipeKind::Bytes })) {
                Err(Errno::EEXIST) => ensure!(host::now(Clock::Monotonic) < deadline, EIO),
                outcome => return outcome,
            }
            host::pause();
        }
    }

    /// Without `PEEK`, this removes the message.
    fn first_version(&self, flags: TransferFlags) -> Result<Version> {
        let (mut version, how) = (Version::default(), Transfer::next(flags | TransferFlags::NO_WAIT));
        let len = pal().stream_read(&self.output, &how, [version.as_mut_bytes().into()][..].into())?;
        ensure!(len == size_of::<Version>(), EIO);
        Ok(version)
    }

    fn peek(&mut self) -> Result<(Carried, State)> {
        let (mut version, mut encoding) = (Version::default(), [0; MAX_ENCODING]);
        let mut handles = [Handle::NONE; MAX_HANDLES];
        let how = Transfer::next(TransferFlags::PEEK | TransferFlags::NO_WAIT);
        let to = [version.as_mut_bytes().into(), encoding.as_mut_slice().into()];
        pal().rpc_recv_handle(&self.output, &how, to[..].into(), (&mut handles[..]).into())?;
        let mut saved = Restorer::new(encoding.into(), handles.into_iter().filter_map(Handle::into_option).collect());
        // All that can be missing is a handle, for which there was no room.
        let (input, state): (Carried, State) = saved.restore().map_err(|_| Errno::EMFILE)?;
        (self.version, self.known) = (version, state.without_handles());
        Ok((input, state))
    }
}

fn append(input: &Carried, state: &State) -> Result<Version> {
    let mut version = Version::default();
    host::random_bytes(version.as_mut_bytes());
    let mut saved = Saver::default();
    saved.bytes.extend(version.as_bytes());
    input.save(&mut saved)?;
    state.save(&mut saved)?;
    stream::try_write(input, &saved.bytes, &saved.handles)?;
    Ok(version)
}
