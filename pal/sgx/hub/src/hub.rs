//! The hub's tables, and the way from a request to what serves it.

use crate::budget::Budget;
use crate::fs::{EntryId, Files, NodeId};
use crate::pipes::{Channel, ChannelId, End, Name, Server};
use crate::*;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use pal_abi::{Access, Error, PipeKind, Readiness, Result, StreamMode};

/// A session with its keys, and a process's share of the tables.
pub(crate) const PROCESS_COST: usize = 8 << 10;

/// How many bytes of its enclave's heap the hub may use. A full `/tmp` leaves pipes working, so each has its own.
#[derive(Clone, Copy)]
pub struct Limits {
    /// For private files, their names and attributes. Past it there is `NoSpace`.
    pub files: usize,
    /// For processes, open streams and what waits in pipes. Near it pipes are full early, and past it there is `NoMemory`.
    pub streams: usize,
}

/// How a process ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// It said so itself, or another process of the sandbox ended it.
    Intended,
    /// Only the host says so. What it was writing may be incomplete, so its readers get an error for an end of file.
    Vanished,
}

/// An open stream.
pub(crate) struct Open {
    pub object: Object,
    pub node: NodeId,
    /// The name that it was opened by.
    pub entry: Option<EntryId>,
    pub access: Access,
    pub mode: StreamMode,
    /// The processes and published names that hold it.
    pub holds: u32,
    /// The parcels in pipes that name it, and the server that hasn't given it out yet.
    pub in_flight: u32,
    pub watchers: Watchers,
}

pub(crate) enum Object {
    File { cursor: u64, keeps_access_time: bool },
    Pipe(End),
    Server(Server),
}

/// The processes that are owed a notice, and what each waits for.
pub(crate) type Watchers = Vec<(Id, Readiness)>;

#[derive(Default)]
pub(crate) struct Process {
    pub holds: BTreeMap<Id, u32>,
    pub watchers: Watchers,
}

/// Every pipe, pipe server and private file of a sandbox. `D` is a descriptor of the host's, which it only carries.
pub struct Hub<D> {
    pub(crate) opens: BTreeMap<Id, Open>,
    pub(crate) processes: BTreeMap<Id, Process>,
    pub(crate) channels: BTreeMap<ChannelId, Channel<D>>,
    /// The channel of each FIFO or one-way pipe that is open.
    pub(crate) fifos: BTreeMap<NodeId, ChannelId>,
    pub(crate) names: BTreeMap<Name, Id>,
    /// The channels in which parcels wait.
    pub(crate) carriers: BTreeSet<ChannelId>,
    /// For each file, the processes that remember its head, and their streams.
    pub(crate) heads: BTreeMap<NodeId, BTreeSet<(Id, Id)>>,
    pub(crate) files: Files,
    pub(crate) budget: Budget,
    pub(crate) notices: VecDeque<(Id, Notice)>,
    roots: Vec<Id>,
    last_id: u64,
}

impl<D: Clone> Hub<D> {
    /// A hub whose only process is [`Id::FIRST`]. `clock` reads the calendar, and `owner` is the user and the group
    /// of every file.
    pub fn new(limits: Limits, owner: (u32, u32), clock: fn() -> u64) -> Self {
        Self {
            opens: BTreeMap::new(),
            processes: [(Id::FIRST, Process::default())].into(),
            channels: BTreeMap::new(),
            fifos: BTreeMap::new(),
            names: BTreeMap::new(),
            carriers: BTreeSet::new(),
            heads: BTreeMap::new(),
            files: Files::new(limits.files, owner, clock),
            budget: Budget::new(limits.streams),
            notices: VecDeque::new(),
            roots: Vec::new(),
            last_id: Id::FIRST.0,
        }
    }

    /// Makes an empty private mount, whose root the first process holds, as will each later one.
    pub fn mount(&mut self, permissions: u32) -> Stream {
        let root = self.files.mount(permissions);
        let object = Object::File { cursor: 0, keeps_access_time: false };
        let id = self.add_open(object, root, None, Access::Locate, StreamMode::empty());
        self.open_mut(id).holds += 1;
        self.roots.push(id);
        self.grant(Id::FIRST, id)
    }

    /// Adds a process. Gives its creator's end of their stream, and what the process is to be told.
    pub fn spawn(&mut self, creator: Id) -> Result<(Stream, Welcome)> {
        ensure!(self.budget.free() >= 2 * PROCESS_COST, NoMemory);
        let [ours, theirs] = self.pair(PipeKind::Bytes)?;
        self.budget.charge(PROCESS_COST);
        // A fork's memory goes this way, and its parent needn't wait for the child to have started.
        self.set_capacity(ours, 4 * MAX_DATA as u64)?;
        let process = Id(self.next_id());
        self.processes.insert(process, Process::default());
        let roots = self.roots.clone().into_iter().map(|root| self.grant(process, root)).collect();
        Ok((
            self.grant(creator, ours),
            Welcome { process, creator: self.grant(process, theirs), roots, owner: self.files.owner },
        ))
    }

    /// The next notice, and the process that it is for. Those that a request causes must go out before its reply.
    pub fn next_notice(&mut self) -> Option<(Id, Notice)> {
        self.notices.pop_front()
    }

    /// The bytes in use of each of the [`Limits`].
    pub fn used(&self) -> Limits {
        Limits { files: self.files.budget.used, streams: self.budget.used }
    }

    /// Carries out a request of the live process `from`. `cargo` is the request's, and then the reply's.
    pub fn serve(&mut self, from: Id, request: Request, cargo: &mut Cargo<D>) -> Result<Reply> {
        let sent = core::mem::take(cargo);
        ensure!(self.processes.contains_key(&from), Gone);
        let id = match request {
            Request::Pair(kind) => {
                let [stream, peer] = self.pair(kind)?;
                return Ok(Reply::Pair(self.grant(from, stream), self.grant(from, peer)));
            }
            Request::Poll(items) => {
                let outcomes = items.into_iter().map(|(id, interest)| self.poll(from, id, interest));
                return Ok(Reply::Readiness(outcomes.collect()));
            }
            Request::On(id, operation) => return self.operate(from, self.held(from, id)?, operation, sent, cargo),
            Request::Connect(name, kind) => self.connect(name, kind)?,
            Request::Serve(name, kind) => self.listen(name, kind)?,
            Request::Published(name) => self.published(name)?,
        };
        Ok(Reply::Opened(self.grant(from, id)))
    }

    fn operate(&mut self, from: Id, id: Id, operation: Operation, sent: Cargo<D>, out: &mut Cargo<D>) -> Result<Reply> {
        match operation {
            Operation::Open(opening) => self.open_file(from, id, opening),
            Operation::Receive(len, flow) => self.receive(from, id, len, flow, out),
            Operation::PutBack => self.put_back(id, sent.data),
            Operation::Send(flow) => self.send(from, id, flow, sent),
            Operation::Accept => self.accept(from, id),
            Operation::Read(offset, len) => self.read_file(from, id, offset, len.min(MAX_DATA), &mut out.data),
            Operation::Write(offset) => self.write_file(id, offset, &sent.data),
            Operation::List(cursor, len) => self.list(id, cursor, len.min(MAX_DATA), &mut out.data),
            Operation::Resize(change) => self.resize_file(id, change),
            Operation::Query(path, question) => self.query(from, id, &path, question, &mut out.data),
            Operation::Change(alteration) => self.change(from, id, alteration, sent.data).map(Reply::Number),
        }
    }

    fn query(&mut self, from: Id, id: Id, path: &[u8], question: Question, out: &mut Vec<u8>) -> Result<Reply> {
        let open = &self.opens[&id];
        let node = self.files.find(open.node, path)?.0;
        *out = match question {
            Question::Metadata => return Ok(Reply::Metadata(self.files.metadata(node))),
            Question::FileSystem => return Ok(Reply::FileSystem(self.files.storage(node))),
            Question::Mode => return Ok(Reply::Mode(open.access, open.mode)),
            Question::Unread => return self.unread(id).map(Reply::Number),
            Question::Unsent => return self.unsent(id).map(Reply::Number),
            Question::Capacity => return self.capacity(id).map(Reply::Number),
            Question::LinkTarget => self.files.link_target(node)?.into(),
            Question::Xattr(name) => self.files.xattr(node, &name)?.into(),
            Question::XattrNames => self.files.xattr_names(node),
            Question::PathFrom(above) => self.files.path_from(node, open.entry, self.held_node(from, above)?)?,
        };
        Ok(Reply::DONE)
    }

    fn change(&mut self, from: Id, id: Id, alteration: Alteration, value: Vec<u8>) -> Result<u64> {
        let node = self.opens[&id].node;
        match alteration {
            Alteration::Cursor(whence, offset) => return self.seek(id, whence, offset),
            Alteration::Capacity(bytes) => return self.set_capacity(id, bytes),
            Alteration::Unlink(name) => self.files.remove(node, &name, false)?,
            Alteration::RemoveDirectory(name) => self.files.remove(node, &name, true)?,
            Alteration::Rename { name, to, new_name, existing } => {
                self.files.rename((node, &name), (self.held_node(from, to)?, &new_name), existing)?;
            }
            Alteration::Permissions(permissions) => self.files.set_permissions(node, permissions)?,
            Alteration::Times(accessed, modified) => self.files.set_times(node, accessed, modified),
            Alteration::SetXattr(name, existing) => self.files.set_xattr(node, name, value, existing)?,
            Alteration::RemoveXattr(name) => self.files.remove_xattr(node, &name)?,
            Alteration::Mode(mode) => self.open_mut(id).mode = mode,
            Alteration::Shutdown(directions) => self.shut_down(id, directions)?,
            Alteration::Publish(name) => self.publish(id, name)?,
        }
        Ok(0)
    }

    /// Every ID in a request passes this, so the tables can be indexed with it afterwards.
    pub(crate) fn held(&self, process: Id, id: Id) -> Result<Id> {
        self.processes.get(&process).filter(|it| it.holds.contains_key(&id)).map(|_| id).ok_or(Error::BadHandle)
    }

    pub(crate) fn held_node(&self, process: Id, id: Id) -> Result<NodeId> {
        self.held(process, id).map(|id| self.opens[&id].node)
    }

    pub(crate) fn open_mut(&mut self, id: Id) -> &mut Open {
        self.opens.get_mut(&id).expect("a stream lasts while anything names it")
    }

    pub(crate) fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}
