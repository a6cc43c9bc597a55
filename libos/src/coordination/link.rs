//! The stream to the leader: reading it, writing it, and getting a new one.

use super::{Membership, leader};
use crate::errno::{Errno, Result};
use crate::host::{self, pal};
use crate::snapshot::{Carried, stream};
use libos_protocol::MAX_HANDLES;
use pal_abi::{Error, Handle, PipeKind, Transfer, TransferFlags, Uri};

/// After this many milliseconds without a leader, the picoprocess gives up.
const REJOIN_ATTEMPTS: u32 = 10_000;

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
        self.drain();
    }

    fn read(&mut self) -> pal_abi::Result<bool> {
        let Some(link) = &self.stream else { return Ok(false) };
        let mut understood = Ok(());
        let more = read_some(link, |bytes, handles| understood = self.member.receive(bytes, handles))?;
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
        (self.stream, self.spares) = Default::default();
        let link = (0..REJOIN_ATTEMPTS).find_map(|_| connect_or_elect().inspect_err(|_| host::pause()).ok());
        self.stream = Some(link.expect("the sandbox has no leader, and none could be started").into());
        for child in self.member.rejoin(Carried::ThisProcess) {
            let _ = pal().thread_interrupt(&child);
        }
        super::news().notify(pal_abi::Readiness::READ);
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
