//! Who holds which stream, and what happens when the last one lets go.

use crate::fs::{EntryId, NodeId};
use crate::hub::{Object, Open, PROCESS_COST};
use crate::pipes::ChannelId;
use crate::*;
use alloc::vec::Vec;
use pal_abi::{Access, FileKind, Readiness, Result, StreamMode};

/// An open stream with its share of the tables, a channel, a name and an unnamed node, rounded up.
const OPEN_COST: usize = 1536;

impl<D: Clone> Hub<D> {
    /// Gives up one of the holds that `process` has on `id`.
    pub fn close(&mut self, process: Id, id: Id) {
        let Some(holds) = self.processes.get_mut(&process).map(|process| &mut process.holds) else { return };
        let Some(count) = holds.get_mut(&id) else { return };
        *count -= 1;
        if *count == 0 {
            holds.remove(&id);
            self.let_go(process, id);
        }
    }

    /// Releases all that `process`, which isn't the first, held, and tells those who wait for its end.
    pub fn end(&mut self, process: Id, ending: Ending) {
        let Some(record) = self.processes.remove(&process) else { return };
        self.budget.refund(PROCESS_COST);
        if ending == Ending::Vanished {
            record.holds.keys().for_each(|id| self.sever(*id));
        }
        record.holds.keys().for_each(|id| self.let_go(process, *id));
        self.processes.values_mut().for_each(|other| other.watchers.retain(|(watcher, _)| *watcher != process));
        let ended = Notice::Ready(process, Readiness::READ);
        self.notices.extend(record.watchers.into_iter().map(|(watcher, _)| (watcher, ended)));
        self.notices.retain(|(to, _)| *to != process);
    }

    fn let_go(&mut self, process: Id, id: Id) {
        let open = self.open_mut(id);
        open.watchers.retain(|(watcher, _)| *watcher != process);
        open.holds -= 1;
        let node = open.node;
        if self.heads.get_mut(&node).is_some_and(|readers| readers.remove(&(process, id)) && readers.is_empty()) {
            self.heads.remove(&node);
        }
        self.reap(alloc::vec![id]);
    }

    pub(crate) fn ensure_room_to_open(&self, streams: usize) -> Result<()> {
        ensure!(self.budget.free() >= streams * OPEN_COST, NoMemory);
        Ok(())
    }

    /// A stream that nobody holds yet.
    pub(crate) fn add_open(
        &mut self,
        object: Object,
        node: NodeId,
        entry: Option<EntryId>,
        access: Access,
        mode: StreamMode,
    ) -> Id {
        let id = Id(self.next_id());
        self.budget.charge(OPEN_COST);
        self.files.pin(node);
        self.opens.insert(id, Open { object, node, entry, access, mode, holds: 0, in_flight: 0, watchers: Vec::new() });
        id
    }

    /// Gives the live `process` one more hold on `id`.
    pub(crate) fn grant(&mut self, process: Id, id: Id) -> Stream {
        let count = self.processes.get_mut(&process).expect("it is live").holds.entry(id).or_default();
        *count += 1;
        let is_first = *count == 1;
        self.open_mut(id).holds += u32::from(is_first);
        let open = &self.opens[&id];
        let class = match &open.object {
            Object::Pipe(end) => Class::Pipe(end.kind),
            Object::Server(_) => Class::Server,
            _ if open.access != Access::Locate && self.files.kind(open.node) == FileKind::Regular => Class::File,
            Object::File { .. } => Class::Place,
        };
        Stream { id, class }
    }

    /// Lets go of parcels that have left their pipe. Their streams are then for [`Self::reap`].
    pub(crate) fn unpack(&mut self, parcels: &[Parcel<D>], loose: &mut Vec<Id>) {
        for id in streams_in(parcels) {
            self.open_mut(id).in_flight -= 1;
            loose.push(id);
        }
    }

    /// Ends those of `loose` that nothing holds, and what only they held. Pipes nest without bound, so it is a loop.
    pub(crate) fn reap(&mut self, mut loose: Vec<Id>) {
        let mut may_be_circular = false;
        loop {
            while let Some(id) = loose.pop() {
                match self.opens.get(&id) {
                    Some(Open { holds: 0, in_flight: 0, .. }) => self.destroy(id, &mut loose),
                    Some(Open { holds: 0, .. }) => may_be_circular |= !self.inboxes(id).is_empty(),
                    _ => {}
                }
            }
            if !core::mem::take(&mut may_be_circular) {
                return;
            }
            self.break_circles(&mut loose);
        }
    }

    fn destroy(&mut self, id: Id, loose: &mut Vec<Id>) {
        let Some(open) = self.opens.remove(&id) else { return };
        match open.object {
            Object::File { .. } => {}
            Object::Pipe(end) => self.close_end(id, &end, open.node, loose),
            Object::Server(server) => self.close_server(server, loose),
        }
        self.files.unpin(open.node);
        self.budget.refund(OPEN_COST);
    }

    /// The channels in which the holder of `id` can find parcels.
    fn inboxes(&self, id: Id) -> Vec<ChannelId> {
        match &self.opens[&id].object {
            Object::File { .. } => Vec::new(),
            Object::Pipe(end) => end.input.into_iter().filter(|input| self.carriers.contains(input)).collect(),
            Object::Server(server) => server.waiting.iter().flat_map(|end| self.inboxes(*end)).collect(),
        }
    }

    /// Empties the pipes that can never be read, since their readers wait only in each other.
    fn break_circles(&mut self, loose: &mut Vec<Id>) {
        let readers = self.carriers.iter().flat_map(|channel| &self.channels[channel].readers);
        let mut reached: Vec<_> = readers.chain(self.names.values()).copied().collect();
        reached.retain(|id| self.opens[id].holds > 0);
        let mut lost = self.carriers.clone();
        while let Some(id) = reached.pop() {
            for channel in self.inboxes(id).into_iter().filter(|channel| lost.remove(channel)) {
                reached.extend(self.channels[&channel].queue.parcels().flat_map(streams_in));
            }
        }
        lost.into_iter().for_each(|channel| self.discard(channel, loose));
    }
}

pub(crate) fn streams_in<D>(parcels: &[Parcel<D>]) -> impl Iterator<Item = Id> {
    parcels.iter().filter_map(|parcel| if let Parcel::Stream(stream) = parcel { Some(stream.id) } else { None })
}
