//! Pipes and FIFOs. Where the ABI leaves a choice, they do as Linux's pipes and Unix sockets do.
//!
//! A *channel* is one direction. A one-way pipe is one channel with any number of ends, and a two-way pipe is two.

mod names;
mod queue;
mod transfer;

pub use names::{Name, Server};

use crate::fs::{EntryId, NodeId};
use crate::hub::Object;
use crate::*;
use alloc::vec::Vec;
use pal_abi::{Access, Error, FileKind, PAGE_SIZE, PipeKind, Readiness, Result, StreamMode};
use queue::Queue;

const ONE_WAY_CAPACITY: usize = 64 << 10;
const TWO_WAY_CAPACITY: usize = 208 << 10;
const MAX_CAPACITY: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChannelId(u64);

pub struct Channel<D> {
    pub queue: Queue<D>,
    capacity: usize,
    pub readers: Vec<Id>,
    writers: Vec<Id>,
    /// How many readers, and writers, it has ever had.
    arrivals: [u64; 2],
    /// Of a two-way pipe: one end has shut it down, or is closed.
    is_shut: bool,
    /// A process that could write has vanished.
    is_severed: bool,
}

pub struct End {
    pub kind: PipeKind,
    pub input: Option<ChannelId>,
    output: Option<ChannelId>,
    /// Of a FIFO that had no other end when this one was opened: the number of such ends that there had been.
    alone_since: Option<u64>,
    /// The peer was closed with data unread, and this end hasn't been told.
    is_reset: bool,
    published: Vec<Name>,
}

impl End {
    fn new(kind: PipeKind, input: Option<ChannelId>, output: Option<ChannelId>) -> Self {
        Self { kind, input, output, alone_since: None, is_reset: false, published: Vec::new() }
    }
}

impl<D: Clone> Hub<D> {
    fn end_of(&self, id: Id) -> Result<&End> {
        if let Object::Pipe(end) = &self.opens[&id].object { Ok(end) } else { Err(Error::BadHandle) }
    }

    fn end_mut(&mut self, id: Id) -> Result<&mut End> {
        if let Object::Pipe(end) = &mut self.open_mut(id).object { Ok(end) } else { Err(Error::BadHandle) }
    }

    fn channel_mut(&mut self, channel: ChannelId) -> &mut Channel<D> {
        self.channels.get_mut(&channel).expect("a channel lasts while it has an end")
    }

    fn add_channel(&mut self, capacity: usize) -> ChannelId {
        let (id, queue, readers, writers) = (ChannelId(self.next_id()), Queue::default(), Vec::new(), Vec::new());
        let channel =
            Channel { queue, capacity, readers, writers, arrivals: [0; 2], is_shut: false, is_severed: false };
        self.channels.insert(id, channel);
        id
    }

    fn add_end(&mut self, end: End, node: NodeId, entry: Option<EntryId>, access: Access, mode: StreamMode) -> Id {
        let (input, output) = (end.input, end.output);
        let id = self.add_open(Object::Pipe(end), node, entry, access, mode);
        if let Some(channel) = input.map(|input| self.channel_mut(input)) {
            channel.readers.push(id);
            channel.arrivals[0] += 1;
        }
        if let Some(channel) = output.map(|output| self.channel_mut(output)) {
            channel.writers.push(id);
            channel.arrivals[1] += 1;
        }
        id
    }

    pub(crate) fn pair(&mut self, kind: PipeKind) -> Result<[Id; 2]> {
        self.ensure_room_to_open(2)?;
        if kind == PipeKind::OneWay {
            let node = self.files.anonymous(FileKind::Fifo);
            return Ok([Access::Read, Access::Write].map(|access| self.join(node, None, access, StreamMode::empty())));
        }
        let [there, back] = [(); 2].map(|()| Some(self.add_channel(TWO_WAY_CAPACITY)));
        Ok([End::new(kind, back, there), End::new(kind, there, back)].map(|end| {
            let node = self.files.anonymous(FileKind::Socket);
            self.add_end(end, node, None, Access::ReadWrite, StreamMode::empty())
        }))
    }

    /// Opens a FIFO, or a one-way pipe anew.
    pub(crate) fn open_fifo(&mut self, from: Id, node: NodeId, entry: Option<EntryId>, how: &Opening) -> Result<Reply> {
        let waits = !how.mode.contains(StreamMode::NONBLOCKING);
        let has_reader = self.fifos.get(&node).is_some_and(|channel| !self.channels[channel].readers.is_empty());
        let is_named = !self.files.is_anonymous(node);
        ensure!(how.access != Access::Write || has_reader || waits || !is_named, NothingThere);
        let id = self.join(node, entry, how.access, how.mode);
        let stream = self.grant(from, id);
        let is_lonely = is_named && waits && self.poll(from, id, PARTNERED).is_empty();
        Ok(if is_lonely { Reply::Lonely(stream) } else { Reply::Opened(stream) })
    }

    fn join(&mut self, node: NodeId, entry: Option<EntryId>, access: Access, mode: StreamMode) -> Id {
        let channel = self.fifos.get(&node).copied().unwrap_or_else(|| self.add_channel(ONE_WAY_CAPACITY));
        self.fifos.insert(node, channel);
        let Channel { readers, writers, arrivals, .. } = &self.channels[&channel];
        let alone_since = match access {
            Access::Read => writers.is_empty().then_some(arrivals[1]),
            Access::Write => readers.is_empty().then_some(arrivals[0]),
            _ => None,
        };
        let side = |excluded| (access != excluded).then_some(channel);
        let end = End { alone_since, ..End::new(PipeKind::OneWay, side(Access::Write), side(Access::Read)) };
        let id = self.add_end(end, node, entry, access, mode);
        self.stir(channel);
        id
    }

    pub(crate) fn readiness_of_end(&self, end: &End) -> Readiness {
        let [input, output] = [end.input, end.output].map(|channel| channel.map(|channel| &self.channels[&channel]));
        let mut readiness = Readiness::empty();
        readiness.set(Readiness::READ, input.is_some_and(|input| !input.queue.is_empty()));
        readiness.set(Readiness::WRITE, output.is_some_and(|output| self.is_writable(output, end.kind)));
        if end.kind == PipeKind::OneWay {
            let partners = input.map(|input| input.arrivals[1]).or(output.map(|output| output.arrivals[0]));
            let is_partnered = end.alone_since != partners;
            readiness.set(PARTNERED, is_partnered);
            readiness.set(Readiness::HANG_UP, is_partnered && input.is_some_and(|input| input.writers.is_empty()));
            readiness.set(Readiness::ERROR, is_partnered && output.is_some_and(|output| output.readers.is_empty()));
        } else if input.is_some_and(|input| input.is_shut) {
            readiness |= Readiness::READ | Readiness::READ_HANG_UP;
            readiness.set(Readiness::HANG_UP, output.is_some_and(|output| output.is_shut));
            readiness.set(Readiness::ERROR, end.is_reset);
        }
        readiness
    }

    /// Tells the watchers of a channel's ends what has changed.
    fn stir(&mut self, channel: ChannelId) {
        let nth = |hub: &Self, index| {
            let Channel { readers, writers, .. } = hub.channels.get(&channel)?;
            readers.iter().chain(writers).nth(index).copied()
        };
        let mut index = 0;
        while let Some(id) = nth(self, index) {
            self.announce(id);
            index += 1;
        }
    }

    /// Changes what waits in a channel, and keeps the accounts of that.
    fn with_queue<T>(&mut self, id: ChannelId, change: impl FnOnce(&mut Queue<D>) -> T) -> T {
        let queue = &mut self.channel_mut(id).queue;
        let (before, outcome) = (queue.memory, change(queue));
        let (after, is_laden) = (queue.memory, queue.laden > 0);
        self.budget.refund(before);
        self.budget.charge(after);
        _ = if is_laden { self.carriers.insert(id) } else { self.carriers.remove(&id) };
        self.stir(id);
        outcome
    }

    pub(crate) fn discard(&mut self, channel: ChannelId, loose: &mut Vec<Id>) {
        self.with_queue(channel, core::mem::take).parcels().for_each(|parcels| self.unpack(parcels, loose));
    }

    pub(crate) fn close_end(&mut self, id: Id, end: &End, node: NodeId, loose: &mut Vec<Id>) {
        let channels = [end.input, end.output.filter(|_| end.output != end.input)];
        for channel in channels.into_iter().flatten() {
            let channel = self.channel_mut(channel);
            channel.readers.retain(|reader| *reader != id);
            channel.writers.retain(|writer| *writer != id);
            channel.is_shut = end.kind != PipeKind::OneWay;
        }
        if let Some(input) = end.input.filter(|_| end.kind != PipeKind::OneWay) {
            let Channel { writers, queue, .. } = &self.channels[&input];
            let (peer, has_unread) = (writers.first().copied(), !queue.is_empty());
            if let Some(peer) = peer {
                _ = self.end_mut(peer).map(|peer| peer.is_reset = has_unread);
                self.withdraw_if_hung_up(peer, loose);
            }
            self.discard(input, loose);
        }
        for channel in channels.into_iter().flatten() {
            self.stir(channel);
            let Channel { readers, writers, .. } = &self.channels[&channel];
            if readers.is_empty() && writers.is_empty() {
                self.discard(channel, loose);
                self.channels.remove(&channel);
                self.fifos.remove(&node);
            }
        }
    }

    /// Notes that what was written through `id` may be incomplete.
    pub(crate) fn sever(&mut self, id: Id) {
        if let Some(output) = self.end_of(id).ok().and_then(|end| end.output) {
            let channel = self.channel_mut(output);
            channel.is_severed |= !channel.is_shut;
        }
    }

    pub(crate) fn shut_down(&mut self, id: Id, directions: Readiness) -> Result<()> {
        let &End { kind, input, output, .. } = self.end_of(id)?;
        ensure!(kind != PipeKind::OneWay, BadHandle);
        let named = |channel: Option<_>, direction| channel.filter(|_| directions.contains(direction));
        let shut = [named(input, Readiness::READ), named(output, Readiness::WRITE)];
        shut.into_iter().flatten().for_each(|channel| self.channel_mut(channel).is_shut = true);
        let mut loose = Vec::new();
        for channel in shut.into_iter().flatten() {
            self.stir(channel);
            let Channel { readers, writers, .. } = &self.channels[&channel];
            [&readers[..], writers].concat().into_iter().for_each(|end| self.withdraw_if_hung_up(end, &mut loose));
        }
        self.reap(loose);
        Ok(())
    }

    pub(crate) fn unread(&self, id: Id) -> Result<u64> {
        let open = &self.opens[&id];
        let Object::Pipe(end) = &open.object else { return Ok(self.files.metadata(open.node).size) };
        Ok(end.input.or(end.output).map_or(0, |channel| self.channels[&channel].queue.len as u64))
    }

    pub(crate) fn unsent(&self, id: Id) -> Result<u64> {
        self.written_channel(id).map(|channel| self.channels[&channel].queue.len as u64)
    }

    /// The channel that an end writes to, or else its only one.
    fn written_channel(&self, id: Id) -> Result<ChannelId> {
        self.end_of(id).and_then(|end| end.output.or(end.input).ok_or(Error::BadHandle))
    }

    pub(crate) fn capacity(&self, id: Id) -> Result<u64> {
        self.written_channel(id).map(|channel| self.channels[&channel].capacity as u64)
    }

    pub(crate) fn set_capacity(&mut self, id: Id, bytes: u64) -> Result<u64> {
        let (kind, channel) = (self.end_of(id)?.kind, self.written_channel(id)?);
        let Channel { queue, capacity, .. } = self.channel_mut(channel);
        if kind == PipeKind::OneWay {
            ensure!(bytes <= MAX_CAPACITY, NoMemory);
            let rounded = (bytes as usize).next_power_of_two().max(PAGE_SIZE);
            ensure!(queue.load() <= rounded, Busy);
            *capacity = rounded;
        } else {
            *capacity = (bytes.min(MAX_CAPACITY) as usize).max(*capacity);
        }
        self.stir(channel);
        self.capacity(id)
    }
}
