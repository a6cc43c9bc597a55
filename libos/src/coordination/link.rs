//! The stream to the leader: reading it, writing it, and getting a new one.

use super::{Membership, leader};
use crate::errno::{Errno, Result};
use crate::host::{self, pal};
use crate::snapshot::{Carried, stream};
use libos_protocol::{Call, MAX_HANDLES, TICK_NANOSECONDS};
use pal_abi::{Clock, Deadline, Error, Handle, PipeKind, Readiness, Transfer, TransferFlags, Uri};

/// After this many milliseconds without a leader, the picoprocess gives up.
const REJOIN_ATTEMPTS: u32 = 10_000;
/// How long a leader that lives may take to answer.
const PATIENCE: u64 = 20 * TICK_NANOSECONDS;

/// Reads what has come, up to a buffer's worth, and gives whether more may wait. `Reset` at the end of the stream.
pub(super) fn read_some(
    stream: &Handle,
    take: impl FnOnce(&[u8], &mut dyn Iterator<Item = Carried>),
) -> pal_abi::Result<bool> {
    let (mut bytes, mut handles) = ([0; 4096], [Handle::NONE; MAX_HANDLES]);
    let how = Transfer::next(TransferFlags::NO_WAIT);
    let buffers = [bytes.as_mut_slice().into()];
    let got = match pal().rpc_recv_handle(stream, &how, buffers.as_slice().into(), handles.as_mut_slice().into()) {
        Err(Error::WouldBlock) => return Ok(false),
        Ok(got) if got.bytes == 0 => return Err(Error::Reset),
        outcome => outcome?,
    };
    take(&bytes[..got.bytes], &mut handles.into_iter().take(got.handles).map(Carried::from));
    // A read stops short at bytes that carry handles.
    Ok(got.bytes == bytes.len() || got.handles > 0)
}

impl Membership {
    /// Writes what is queued, and collects the events.
    pub(super) fn settle(&mut self) {
        while let Some(link) = &self.stream
            && self.member.flush(|bytes, handles| stream::write(link, bytes, handles)).is_err()
        {
            // The leader's last words still count.
            while self.read() == Ok(true) {}
            self.rejoin();
        }
        self.events.extend(core::iter::from_fn(|| self.member.next_event()));
    }

    /// Takes in all that the leader has sent.
    pub(super) fn drain(&mut self) {
        loop {
            match self.read() {
                Ok(true) => {}
                Ok(false) => return,
                Err(_) => self.rejoin(),
            }
        }
    }

    /// The same, and it notices a leader that died just after its last message.
    pub(super) fn drain_to_end(&mut self) {
        self.drain();
        if self.is_unconfirmed {
            self.await_first_word();
        }
        self.drain();
    }

    /// The host rings when a picoprocess is killed. If that was the creator, before it had announced this one, the leader
    /// is about to close the stream, and knows of nobody to ring then.
    fn await_first_word(&mut self) {
        let Some(pid) = self.member.hosted().next() else { return };
        self.member.notify(pid, Call::Flush);
        self.settle();
        let link = self.stream.as_ref().filter(|_| self.is_unconfirmed);
        if let Some(Ok(readable)) = link.map(|link| pal().stream_get_event(link, Readiness::READ)) {
            leader::wait_for(&readable, Deadline::monotonic(host::now(Clock::Monotonic) + PATIENCE));
        }
    }

    fn read(&mut self) -> pal_abi::Result<bool> {
        let Some(link) = &self.stream else { return Ok(false) };
        let mut understood = Ok(());
        let more = read_some(link, |bytes, handles| {
            self.is_unconfirmed = false;
            understood = self.member.receive(bytes, handles);
        })?;
        understood.map(|()| more).map_err(|_| Error::Invalid)
    }

    /// Moves the leader out to a picoprocess of its own, unless it has one.
    pub(super) fn start_leader(&mut self) -> Result<()> {
        if let Some(lone) = self.member.lone_leader() {
            let ends = pal().stream_open(&Uri::PipePair(PipeKind::Bytes))?;
            leader::start(host::open(&Uri::PipeServer(leader::name()))?, Some((lone, ends.peer)))?;
            self.member.take_leader();
            self.stream = Some(ends.stream.into());
        }
        Ok(())
    }

    fn rejoin(&mut self) {
        (self.stream, self.spares, self.is_unconfirmed) = Default::default();
        let link = (0..REJOIN_ATTEMPTS).find_map(|_| connect_or_elect().inspect_err(|_| host::pause()).ok());
        self.stream = Some(link.expect("the sandbox has no leader, and none could be started").into());
        for child in self.member.rejoin(Carried::ThisProcess) {
            let _ = pal().thread_interrupt(&child);
        }
        super::news().notify(Readiness::READ);
    }
}

/// Whoever can take the leader's name starts the next one.
fn connect_or_elect() -> Result<Handle> {
    let connect = || host::open(&Uri::Pipe(leader::name()));
    match connect() {
        Err(Errno::ENOENT) => {
            leader::start(host::open(&Uri::PipeServer(leader::name()))?, None).and_then(|()| connect())
        }
        outcome => outcome,
    }
}
