//! PID 1's side of the protocol: its links, and what each message leads to.

mod calls;
mod checkpoint;
mod ids;
mod ipc;
mod lifecycle;
mod output;
mod recovery;
mod sessions;
mod signals;
mod table;

pub use output::{LinkId, Output};

use crate::frame::Inbox;
use crate::record::SIGKILL;
use crate::relation::Relation;
use crate::wire::{Bulletin, Down, Edition, Notice, Spare, Up};
use crate::*;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use calls::{Origin, Relay};
use serde::{Deserialize, Serialize};
use table::{Home, Table};

/// The time between calls of [`Leader::tick`].
pub const TICK_NANOSECONDS: u64 = 500_000_000;

/// The horizon is kept between one and two of these ahead of the IDs given out.
const HORIZON_STRIDE: u64 = 8192;

#[derive(Serialize, Deserialize)]
struct Link<H> {
    inbox: Inbox<H>,
    /// Its living processes, oldest first.
    hosted: Vec<Pid>,
    identity: Option<u64>,
    /// False from [`Leader::accept`] until it has rejoined.
    joined: bool,
    /// It is being killed, and what it says meanwhile is ignored.
    is_expelled: bool,
    /// The streams that it has deposited. They aren't saved, and a member that is restored deposits anew.
    #[serde(skip, default = "Vec::new")]
    spares: Vec<Option<H>>,
}

impl<H> Link<H> {
    fn new(joined: bool) -> Self {
        Self {
            inbox: Inbox::default(),
            hosted: Vec::new(),
            identity: None,
            joined,
            is_expelled: false,
            spares: Vec::new(),
        }
    }
}

/// The keeper of the sandbox's namespaces. The crate's documentation shows how to drive it.
#[derive(Serialize, Deserialize)]
pub struct Leader<H> {
    links: BTreeMap<LinkId, Link<H>>,
    next_link: u64,
    identities: BTreeMap<u64, LinkId>,
    outputs: VecDeque<Output<H>>,
    bulletin: Bulletin,
    ids: ids::Ids,
    table: Table,
    homes: BTreeMap<Pid, Home>,
    /// Who waits for each process to end.
    watchers: Relation<Pid, Pid>,
    /// Processes that have ended, of which their parents are yet to hear.
    unreported: BTreeSet<Pid>,
    terminals: BTreeMap<TerminalId, Terminal>,
    /// Who is told of each terminal's foreground group.
    followers: Relation<TerminalId, Pid>,
    relays: BTreeMap<Question, Relay>,
    next_question: u64,
    recovery: Option<recovery::Recovery<H>>,
    ipc: ipc::Ipc<H>,
}

impl<H: Clone> Leader<H> {
    fn empty() -> Self {
        Self {
            links: BTreeMap::new(),
            next_link: LinkId::FIRST.0,
            identities: BTreeMap::new(),
            outputs: VecDeque::new(),
            bulletin: Bulletin::default(),
            ids: ids::Ids::default(),
            table: Table::default(),
            homes: BTreeMap::new(),
            watchers: Relation::default(),
            unreported: BTreeSet::new(),
            terminals: BTreeMap::new(),
            followers: Relation::default(),
            relays: BTreeMap::new(),
            next_question: 0,
            recovery: None,
            ipc: ipc::Ipc::new(),
        }
    }

    /// The leader of a new sandbox, whose only process is `first`.
    pub(crate) fn founded_by(first: Record) -> Self {
        let mut leader = Self::empty();
        let link = leader.open_link(true);
        leader.bulletin = Bulletin { first: first.pid, horizon: 2 * HORIZON_STRIDE, ..Bulletin::default() };
        leader.ids.cursor = u64::from(first.pid) + 1;
        leader.table.put(Record { started: first.started, ..Record::init() });
        leader.table.put(first);
        leader.settle(first.pid, Home::new(link));
        leader.terminals.insert(0, Terminal { session: first.session, foreground: first.group });
        leader.followers.insert(0, first.pid);
        leader
    }

    pub(crate) fn bulletin(&self) -> &Bulletin {
        &self.bulletin
    }

    /// Names a new connection to the well-known pipe.
    pub fn accept(&mut self) -> LinkId {
        self.open_link(false)
    }

    /// Records the host's identity for a member's picoprocess, for [`Call::Identify`].
    pub fn identify(&mut self, link: LinkId, identity: u64) {
        if let Some(entry) = self.links.get_mut(&link) {
            entry.identity = Some(identity);
            self.identities.insert(identity, link);
        }
    }

    /// Takes in what was read from a link. If it is malformed, that member is killed.
    pub fn receive(&mut self, link: LinkId, bytes: &[u8], handles: impl IntoIterator<Item = H>) {
        let Some(entry) = self.heeded(link) else { return };
        entry.inbox.push(bytes, handles);
        while let Some(message) = self.heeded(link).and_then(|entry| entry.inbox.next().transpose()) {
            match message {
                Ok((message, handles)) => self.handle(link, message, handles),
                Err(Malformed) => self.expel(link),
            }
        }
    }

    /// Notes the end of a link's stream. The processes still there have died of SIGKILL.
    pub fn disconnected(&mut self, link: LinkId) {
        if let Some(recovery) = &mut self.recovery {
            // What it sent before its end still counts, so it is buried only after that is handled.
            if self.links.remove(&link).is_some() {
                recovery.defer_end(link);
                self.outputs.push_back(Output::Close(link));
            }
            return;
        }
        self.outputs.extend(self.links.contains_key(&link).then_some(Output::Close(link)));
        self.bury(link);
    }

    /// Whether processes live behind a link, so that the end of its stream would be their death.
    pub fn is_inhabited(&self, link: LinkId) -> bool {
        self.links.get(&link).is_some_and(|link| !link.hosted.is_empty())
    }

    /// Whether [`tick`](Self::tick) has anything to count. While it is false, the driver needs no timer.
    pub fn wants_ticks(&self) -> bool {
        self.recovery.is_some() || !self.relays.is_empty() || self.ipc.is_behind()
    }

    /// Notes that [`TICK_NANOSECONDS`] have passed, however busy the streams were.
    pub fn tick(&mut self) {
        self.age_relays();
        self.age_recovery();
        self.age_leases();
        self.catch_up_ipc();
    }

    /// The next thing to do.
    pub fn next_output(&mut self) -> Option<Output<H>> {
        self.outputs.pop_front()
    }

    pub(crate) fn handle(&mut self, link: LinkId, message: Up, handles: Vec<H>) {
        let Some(joined) = self.heeded(link).map(|entry| entry.joined) else { return };
        let outcome = match (joined, message, &mut self.recovery) {
            (false, Up::Rejoin(memory), _) => self.rejoin(link, memory, handles),
            (false, ..) => Err(Malformed),
            (true, message, Some(recovery)) => return recovery.defer(link, message, handles),
            (true, message, None) => self.dispatch(link, message, handles),
        };
        if outcome.is_err() {
            self.expel(link);
        }
    }

    fn dispatch(&mut self, link: LinkId, message: Up, handles: Vec<H>) -> Result<(), Malformed> {
        match message {
            Up::Born { creator, seen, sibling, record, edition, spare } => {
                let creator = self.resident(link, creator)?;
                if self.ids.holder(record.pid) != Some(link) || self.table.uses(record.pid) {
                    return Err(Malformed);
                }
                let home = if handles.is_empty() && spare.is_none() {
                    link
                } else {
                    self.adopt_link(link, spare, handles, edition)?
                };
                self.born(creator, seen, sibling, record, home);
                self.inherit_cells(link, home);
            }
            Up::Moved { pid, seen, edition, spare } => {
                self.resident(link, pid)?;
                let home = self.adopt_link(link, spare, handles, edition)?;
                self.moved(pid, seen, home);
                self.inherit_cells(link, home);
            }
            Up::Deposit => {
                _ = self.links.entry(link).and_modify(|it| it.spares = handles.into_iter().map(Some).collect())
            }
            Up::Updated { pid, profile, execed } => self.updated(self.resident(link, pid)?, profile, execed),
            Up::Changed { pid, state, usage } => self.change(Record { usage, ..self.resident(link, pid)? }, state),
            Up::Reaped { pid, child } => self.reaped(self.resident(link, pid)?, child),
            Up::Watch { pid, watched, on } => self.watch(self.resident(link, pid)?.pid, watched, on),
            Up::Seen { pid, seen } => {
                self.resident(link, pid)?;
                self.homes.entry(pid).and_modify(|home| home.acknowledge(seen));
            }
            Up::WantIds { count, spent } => self.grant_ids(link, count, spent),
            Up::Call { pid, ticket, call } => {
                self.resident(link, pid)?;
                self.call(Origin { link, pid, ticket }, call);
            }
            Up::Cancel(ticket) => self.cancel(link, ticket),
            Up::Answer(question, answer) => self.answered(question, answer),
            Up::Located(question, pid) => self.located(question, pid),
            Up::Hold(cell, state) => self.hold_cell(link, cell, state),
            Up::WatchCell(cell) => self.watch_cell(link, cell),
            Up::Release(cell) => self.release_cell(link, cell, self.oldest_process(link)),
            Up::Offer(pid, id) => {
                let [memory] = <[H; 1]>::try_from(handles).map_err(|_| Malformed)?;
                self.adopt_object(self.resident(link, pid)?.pid, id, memory);
            }
            Up::Close(pid, id) => self.close_object(self.resident(link, pid)?.pid, id),
            Up::Spoil(id) => self.spoil_lease(link, id),
            Up::Return(id, object) => self.take_back(link, id, object)?,
            Up::Claim(ids) => self.claim_ids(link, ids),
            Up::Rejoin(_) => return Err(Malformed),
        }
        Ok(())
    }

    /// The record of a process that `link` speaks for.
    fn resident(&self, link: LinkId, pid: Pid) -> Result<Record, Malformed> {
        self.homes.get(&pid).filter(|home| home.link == link).and(self.table.get(pid)).ok_or(Malformed)
    }

    fn open_link(&mut self, joined: bool) -> LinkId {
        let link = LinkId(self.next_link);
        self.next_link += 1;
        self.links.insert(link, Link::new(joined));
        link
    }

    /// Opens a link to a member that `creator` has made, and that has this edition of the bulletin.
    fn adopt_link(
        &mut self,
        creator: LinkId,
        spare: Option<Spare>,
        handles: Vec<H>,
        edition: Edition,
    ) -> Result<LinkId, Malformed> {
        let link = LinkId(self.next_link);
        let (stream, process) = match spare {
            Some(Spare { index, identity }) => {
                let stream = self.links.get_mut(&creator).and_then(|creator| creator.spares.get_mut(index)?.take());
                (stream.ok_or(Malformed)?, Output::Identity { link, identity })
            }
            None => {
                let [stream, process] = <[H; 2]>::try_from(handles).map_err(|_| Malformed)?;
                (stream, Output::Process { link, process })
            }
        };
        self.open_link(true);
        spare.inspect(|spare| self.identify(link, spare.identity));
        self.outputs.extend([Output::Stream { link, stream }, process]);
        if edition != self.bulletin.edition {
            self.send(link, &Down::Bulletin(self.bulletin.clone()), true);
        }
        Ok(link)
    }

    fn heeded(&mut self, link: LinkId) -> Option<&mut Link<H>> {
        self.links.get_mut(&link).filter(|entry| !entry.is_expelled)
    }

    /// Its processes are buried only when its stream ends: until then they may be changing shared objects.
    fn expel(&mut self, link: LinkId) {
        let Some(entry) = self.heeded(link) else { return };
        entry.is_expelled = true;
        self.outputs.push_back(Output::Kill(link));
        if !self.is_inhabited(link) {
            self.disconnected(link);
        }
    }

    /// Forgets a link, and ends what lived there.
    fn bury(&mut self, link: LinkId) {
        let Some(entry) = self.links.remove(&link) else { return };
        if let Some(identity) = entry.identity.filter(|identity| self.identities.get(identity) == Some(&link)) {
            self.identities.remove(&identity);
        }
        self.ids.release_all(link);
        for pid in entry.hosted {
            if let Some(record) = self.table.get(pid) {
                self.change(record, State::Killed(SIGKILL));
            }
        }
        self.release_cells(link, INIT);
        self.abandon_relays_to(link);
    }

    fn grant_ids(&mut self, link: LinkId, count: u32, spent: Vec<Pid>) {
        spent.into_iter().for_each(|start| self.ids.release(link, start));
        let batch = self.ids.allocate(link, count, |id| self.table.uses(id));
        if self.ids.cursor.saturating_add(HORIZON_STRIDE) > self.bulletin.horizon {
            self.publish(false);
        }
        self.send(link, &Down::Ids(batch), false);
    }

    /// Sends everyone a new edition of the bulletin.
    fn publish(&mut self, ring: bool) {
        self.bulletin.horizon = self.ids.cursor.saturating_add(2 * HORIZON_STRIDE);
        self.bulletin.edition.revision = self.bulletin.edition.revision.wrapping_add(1);
        let message = Down::Bulletin(self.bulletin.clone());
        for (&link, _) in self.links.iter().filter(|(_, entry)| entry.joined) {
            self.outputs.push_back(Output::Send { link, packet: Packet::new(&message, Vec::new()), ring });
        }
    }

    fn send(&mut self, link: LinkId, message: &Down, ring: bool) {
        self.send_with(link, message, Vec::new(), ring);
    }

    fn send_with(&mut self, link: LinkId, message: &Down, handles: Vec<H>, ring: bool) {
        if self.links.contains_key(&link) {
            self.outputs.push_back(Output::Send { link, packet: Packet::new(message, handles), ring });
        }
    }

    /// Sends a notice to a process, if it lives.
    fn tell(&mut self, pid: Pid, notice: Notice) {
        let Some(home) = self.homes.get_mut(&pid) else { return };
        home.unseen.push_back(notice.clone());
        let link = home.link;
        self.send(link, &Down::Notice(pid, notice), true);
    }
}
