//! Unix sockets, in a checkpoint: their names, who is connected to whom, and all that is in flight.

use super::address::{Card, Name};
use super::state::{Phase, State};
use super::{UnixSocket, envelope, names, pipe};
use crate::checkpoint::{Explain, Files, Outcome, Problem, Saving, refuse, shown};
use crate::errno::{Errno, Result};
use crate::file::{File, OpenFlags};
use crate::host::{self, pal};
use crate::net::checkpoint::{Peeker, restore_options};
use crate::net::options::Options;
use crate::net::{Details, Identity, Kind, MessageFlags, SocketFile};
use crate::snapshot::{Carried, stream};
use crate::task::Task;
use crate::{fs, io, unique};
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::any::Any;
use pal_abi::{Change, Deadline, Error, Handle, Metadata, Query, Readiness, TransferFlags, Wait, WaitItem};
use stored::{Claim, Endpoint, Message, OpenKind};
use zerocopy::{FromBytes, IntoBytes};

impl From<Card> for Endpoint {
    fn from(Card { identity: Identity { pid, user, group }, name, wants_senders, link: _ }: Card) -> Self {
        Self { name: name.text().into(), pid, user, group, wants_senders: wants_senders != 0 }
    }
}

fn card(record: &Endpoint, link: u64) -> Outcome<Card> {
    let Endpoint { ref name, pid, user, group, wants_senders } = *record;
    let name = Name::from_text(name).ok_or_else(Problem::malformed)?;
    Ok(Card {
        identity: Identity { pid, user, group },
        name,
        wants_senders: wants_senders.into(),
        link: link.to_ne_bytes(),
    })
}

fn inode_of(stream: &Handle) -> Result<u64> {
    let mut metadata = Metadata::default();
    host::query(stream, Query::Metadata(&mut metadata)).map(|_| metadata.inode)
}

impl UnixSocket {
    pub fn to_stored(&self, saving: &mut Saving<'_>) -> Outcome<stored::UnixSocket> {
        // Only an update is sure to bring the handles.
        let state = self.state.update(|state| Ok(state.clone()))?;
        let link = match (self.kind, &state.far) {
            (Kind::Datagram, Some(far)) => inode_of(far)?,
            (Kind::Datagram, None) => names::reach(self.kind, &state.key).and_then(|far| inode_of(&far)).unwrap_or(0),
            _ => u64::from_ne_bytes(state.own.link) | u64::from_ne_bytes(state.peer.link),
        };
        let claim = match &state.claim {
            None => Claim::Nothing,
            Some(_) if state.own.name.path().is_none() => Claim::Abstract,
            Some(file) => fs::checkpoint::path_of_handle(file).map_or(Claim::Lost, Claim::File),
        };
        let (phase, queue) = match state.phase {
            Phase::Listening => (stored::Phase::Listening, self.save_requests(state.own, saving)?),
            Phase::Idle => (stored::Phase::Idle, self.save_queue(saving)?),
            Phase::Connected => (stored::Phase::Connected, self.save_queue(saving)?),
        };
        Ok(stored::UnixSocket {
            phase,
            own: state.own.into(),
            peer: state.peer.into(),
            claim,
            link,
            destination: state.destination.as_deref().map(inode_of).transpose()?,
            has_stopped_sending: state.has_stopped_sending,
            is_at_end: self.is_at_end()?,
            queue,
        })
    }

    fn is_at_end(&self) -> Result<bool> {
        let event = pal().stream_get_event(&self.near, Readiness::READ_HANG_UP)?;
        let mut items = [WaitItem::new(&event)];
        let _ = pal()
            .objects_wait_any(items.as_mut_slice().into(), &Wait { deadline: Deadline::NOW, interruptible: false });
        Ok(items[0].outcome.contains(Readiness::READ_HANG_UP))
    }

    /// The connections that wait at a listener.
    fn save_requests(&self, own: Card, saving: &mut Saving<'_>) -> Outcome<Vec<Message>> {
        let (peeker, mut queue) = (Peeker::new(&self.near), Vec::new());
        let mut peer = Card::default();
        while let (1.., near) =
            peeker.peek(queue.len() * size_of::<Card>(), peer.as_mut_bytes(), TransferFlags::empty())?
        {
            let state = State { phase: Phase::Connected, own, peer, ..State::default() };
            let socket = Self::with(self.kind, near.ok_or(Errno::EMFILE)?, state);
            let record = crate::net::checkpoint::save(&socket, (0, 0), saving)?;
            let files = vec![saving.new_file(OpenFlags::O_RDWR, OpenKind::Socket(record))];
            queue.push(Message { sender: Some(peer.into()), bytes: Vec::new(), files });
        }
        Ok(queue)
    }

    fn save_queue(&self, saving: &mut Saving<'_>) -> Outcome<Vec<Message>> {
        let (peeker, mut queue, mut offset) = (Peeker::new(&self.near), Vec::new(), 0);
        if self.kind != Kind::Stream {
            while let Some((bytes, envelope)) = peeker.message_at(offset)? {
                let (card, rest) = Card::read_from_prefix(&bytes).map_err(|_| Errno::EIO)?;
                queue.push(Message { sender: Some(card.into()), ..save_message(rest, envelope, saving)? });
                offset += bytes.len();
            }
            return Ok(queue);
        }
        let mut bytes = vec![0; host::query(&self.near, Query::Unread)? as usize];
        while offset < bytes.len() {
            let (len @ 1.., envelope) = peeker.peek(offset, &mut bytes[offset..], TransferFlags::empty())? else {
                break;
            };
            // A read ends with the write that brought an envelope.
            let plain = len.saturating_sub(envelope.as_ref().map_or(Ok(len), envelope::bytes_of)?.max(1));
            let (before, enveloped) = bytes[offset..][..len].split_at(plain);
            queue.extend((plain > 0).then(|| save_message(before, None, saving)).transpose()?);
            queue.push(save_message(enveloped, envelope, saving)?);
            offset += len;
        }
        Ok(queue)
    }
}

fn save_message(bytes: &[u8], envelope: Option<Handle>, saving: &mut Saving<'_>) -> Outcome<Message> {
    let mut details = Details::default();
    let sender = envelope.and_then(|envelope| envelope::open(&envelope, true, &mut details));
    let files = details.control.files.iter().map(|file| saving.file(file)).collect::<Outcome<_>>();
    details.control.files.into_iter().for_each(io::lock::drop_sparing_locks);
    if details.flags.contains(MessageFlags::MSG_CTRUNC) {
        refuse!("a message in a Unix socket has too many descriptors; try again");
    }
    let sender = sender.map(|identity| Card { identity, ..Card::default() }.into());
    Ok(Message { sender, bytes: bytes.into(), files: files? })
}

/// The end of a connection that is yet to be opened.
struct OtherEnd {
    near: Arc<Handle>,
    inlet: Arc<Handle>,
    options: [Arc<Options>; 2],
}

/// The Unix sockets that are being restored. An end that no process had closes when this is dropped.
#[derive(Default)]
pub struct Connections<'a> {
    other_ends: BTreeMap<u64, OtherEnd>,
    /// Each socket's record, and the stream that leads to it.
    inlets: Vec<(&'a stored::UnixSocket, Arc<Handle>)>,
    /// In the same order.
    pub opened: Vec<Arc<File>>,
}

impl<'a> Connections<'a> {
    pub fn open(
        &mut self,
        task: &Task,
        socket: &stored::Socket,
        record: &'a stored::UnixSocket,
    ) -> Outcome<UnixSocket> {
        let kind = super::kind_of(socket.kind, 0)?;
        let is_connection = kind != Kind::Datagram && record.phase == stored::Phase::Connected;
        let end = match self.other_ends.remove(&record.link).filter(|_| is_connection) {
            Some(end) => end,
            None => {
                let ([near, far], options) = (pipe(kind)?.map(Arc::new), <[Arc<Options>; 2]>::default());
                if is_connection && record.link != 0 {
                    let twins = [options[1].clone(), options[0].clone()];
                    self.other_ends
                        .insert(record.link, OtherEnd { near: far.clone(), inlet: near.clone(), options: twins });
                }
                OtherEnd { near, inlet: far, options }
            }
        };
        let link = if is_connection { record.link } else { 0 };
        let (own, peer) = (card(&record.own, link)?, card(&record.peer, link)?);
        let phase = if record.phase == stored::Phase::Connected { Phase::Connected } else { Phase::Idle };
        let far = (!is_connection).then(|| end.inlet.clone());
        let mut state =
            State { phase, own, peer, far, has_stopped_sending: record.has_stopped_sending, ..State::default() };
        (state.key, state.claim) = claim_again(task, kind, own.name, &record.claim).about(shown(own.name.text()))?;

        let [options, twin_options] = end.options;
        let new = UnixSocket {
            options,
            twin_options: is_connection.then_some(twin_options),
            ..UnixSocket::sharing(kind, end.near, state)
        };
        restore_options(&new, socket)?;
        new.state.update(|state| match record.phase {
            stored::Phase::Listening => {
                state.phase = Phase::Listening;
                new.publish(state, &state.key.clone(), own)
            }
            _ if kind == Kind::Datagram && !own.name.is_empty() => {
                new.publish(state, &state.key.clone(), Card { name: own.name, ..Card::default() })
            }
            _ => Ok(()),
        })?;
        self.inlets.push((record, end.inlet));
        Ok(new)
    }

    pub fn fill_queues(self, files: &Files) -> Outcome<()> {
        let all =
            || self.inlets.iter().zip(&self.opened).map(|((record, inlet), file)| Ok((*record, inlet, unix(file)?)));
        let all = all().collect::<Outcome<Vec<_>>>()?;
        let datagrams = all.iter().filter(|(.., socket)| socket.kind == Kind::Datagram);
        let datagrams: BTreeMap<_, _> = datagrams.map(|(record, inlet, _)| (record.link, *inlet)).collect();
        for (record, _, socket) in &all {
            let Some(link) = record.destination else { continue };
            let gone = || pipe(Kind::Datagram).map(|[_, far]| Arc::new(far));
            let destination = datagrams.get(&link).map_or_else(gone, |inlet| Ok(Arc::clone(inlet)))?;
            socket.state.update(|state| Ok(state.destination.replace(destination)))?;
        }
        for (record, inlet, socket) in &all {
            record.queue.iter().try_for_each(|message| socket.requeue(record, inlet, message, files))?;
        }
        for (_, _, socket) in all.iter().filter(|(record, ..)| record.is_at_end) {
            host::change(&socket.near, &Change::Shutdown(Readiness::READ))?;
        }
        Ok(())
    }
}

fn unix(file: &File) -> Outcome<&UnixSocket> {
    (SocketFile::socket_of(file)? as &dyn Any).downcast_ref().ok_or_else(Problem::malformed)
}

/// Gives the name's key, and what holds it.
fn claim_again(task: &Task, kind: Kind, name: Name, claim: &Claim) -> Outcome<(Vec<u8>, Option<Arc<Handle>>)> {
    let (key, held) = match claim {
        Claim::Nothing => return Ok((Vec::new(), None)),
        Claim::Abstract => names::claim_abstract(kind, name)?,
        Claim::File(path) => {
            fs::checkpoint::hold_socket(task, path).map(|(file, held)| (names::key_of_file(&file), held))?
        }
        Claim::Lost => (unique::number().to_be_bytes().into(), pipe(kind).map(|[held, _]| held)?),
    };
    Ok((key, Some(held.into())))
}

impl UnixSocket {
    fn requeue(&self, record: &stored::UnixSocket, inlet: &Handle, message: &Message, all: &Files) -> Outcome<()> {
        let files = message.files.iter().map(|id| all.get(id).cloned()).collect::<Option<Vec<_>>>();
        let files = files.ok_or_else(Problem::malformed)?;
        let mut sender = message.sender.as_ref().map(|sender| card(sender, 0)).transpose()?;
        let mut attached = Vec::new();
        if let (stored::Phase::Listening, Some(sender), [waiting]) = (record.phase, &mut sender, &files[..]) {
            let waiting = unix(waiting)?;
            sender.link = waiting.state.read(|state| state.peer.link)?;
            attached.push(Carried::Owned(waiting.near.clone()));
        } else if self.kind == Kind::Stream && (sender.is_some() || !files.is_empty()) {
            let sender = sender.take().map(|card| card.identity);
            attached.push(envelope::seal_for_bytes(message.bytes.len(), &files, sender)?.into());
        } else if !files.is_empty() {
            attached.push(envelope::seal(&files, None)?.into());
        }
        let whole = [sender.as_ref().map_or(&[][..], |card| card.as_bytes()), &message.bytes].concat();
        let mut rest = &whole[..];
        while !rest.is_empty() {
            match stream::try_write(inlet, rest, &attached) {
                // The host counts its own overhead, which follows the sizes of the writes.
                Err(Error::WouldBlock | Error::TooLarge) => {
                    let capacity = host::query(inlet, Query::Capacity)?;
                    if host::change(inlet, &Change::Capacity(capacity + 1))? <= capacity {
                        refuse!("this host's buffers are too small for what was in flight; raise net.core.wmem_max");
                    }
                }
                written => {
                    rest = &rest[written?..];
                    attached.clear();
                }
            }
        }
        Ok(())
    }
}
