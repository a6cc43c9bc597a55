//! The private mounts: a file system in memory, which behaves as Linux's tmpfs does.
//!
//! It keeps modes and doesn't enforce them. The guest's users are the libOS's idea, and the libOS checks.

mod attributes;
mod content;
mod names;
mod streams;

use crate::budget::Budget;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use content::{Content, PAGE_COST};
use names::{Directory, Entry};
use pal_abi::{FileKind, Timestamp};

/// A node with its share of the table and, for a directory, the first blocks of its maps.
const NODE_COST: usize = 1024;
/// The device of pipes. Those of the mounts follow it. The major number is one that Linux keeps for local use.
const ANONYMOUS_DEVICE: u64 = 60 << 32;

/// Also the inode's number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(u64);

/// A name in a directory. It stays the same through renames.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryId(u64);

enum Body {
    Regular(Content),
    Directory(Directory),
    Symlink(Vec<u8>),
    Fifo,
    Socket,
}

struct Node {
    body: Body,
    device: u64,
    permissions: u32,
    /// The entries that name it.
    names: u32,
    /// The streams that have it open.
    pins: u32,
    /// It has never had a name, and may be given one.
    is_linkable: bool,
    accessed: Timestamp,
    modified: Timestamp,
    changed: Timestamp,
    born: Timestamp,
    xattrs: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Node {
    fn cost(&self) -> usize {
        let body = match &self.body {
            Body::Regular(content) => content.pages() * PAGE_COST,
            Body::Symlink(text) => text.len(),
            _ => 0,
        };
        // A pipe's node is part of the cost of its ends.
        let own = if self.device == ANONYMOUS_DEVICE { 0 } else { NODE_COST };
        own + body + self.xattrs.iter().map(|(name, value)| attributes::xattr_cost(name, value)).sum::<usize>()
    }
}

pub struct Files {
    nodes: BTreeMap<NodeId, Node>,
    entries: BTreeMap<EntryId, Entry>,
    pub budget: Budget,
    pub owner: (u32, u32),
    clock: fn() -> u64,
    last_device: u64,
    last_node: u64,
    last_entry: u64,
}

impl Files {
    pub fn new(limit: usize, owner: (u32, u32), clock: fn() -> u64) -> Self {
        let (nodes, entries, budget) = (BTreeMap::new(), BTreeMap::new(), Budget::new(limit));
        Self { nodes, entries, budget, owner, clock, last_device: ANONYMOUS_DEVICE, last_node: 0, last_entry: 0 }
    }

    fn now(&self) -> Timestamp {
        let time = (self.clock)();
        Timestamp { seconds: (time / 1_000_000_000) as i64, nanoseconds: (time % 1_000_000_000) as u32 }
    }

    fn node_mut(&mut self, id: NodeId) -> &mut Node {
        self.nodes.get_mut(&id).expect("a node lasts while it is named or open")
    }

    /// A node that the caller is about to name or pin.
    fn add_node(&mut self, body: Body, device: u64, permissions: u32) -> NodeId {
        let now = self.now();
        let node = Node {
            body,
            device,
            permissions,
            names: 0,
            pins: 0,
            is_linkable: false,
            accessed: now,
            modified: now,
            changed: now,
            born: now,
            xattrs: Vec::new(),
        };
        self.budget.charge(node.cost());
        self.last_node += 1;
        self.nodes.insert(NodeId(self.last_node), node);
        NodeId(self.last_node)
    }

    /// The root of a new mount.
    pub fn mount(&mut self, permissions: u32) -> NodeId {
        self.last_device += 1;
        let root = self.add_node(Body::Directory(Directory::default()), self.last_device, permissions);
        self.node_mut(root).names = 1;
        root
    }

    /// The node of a pipe.
    pub fn anonymous(&mut self, kind: FileKind) -> NodeId {
        let (body, permissions) = if kind == FileKind::Fifo { (Body::Fifo, 0o600) } else { (Body::Socket, 0o777) };
        self.add_node(body, ANONYMOUS_DEVICE, permissions)
    }

    pub fn is_anonymous(&self, id: NodeId) -> bool {
        self.nodes[&id].device == ANONYMOUS_DEVICE
    }

    pub fn kind(&self, id: NodeId) -> FileKind {
        match self.nodes[&id].body {
            Body::Regular(_) => FileKind::Regular,
            Body::Directory(_) => FileKind::Directory,
            Body::Symlink(_) => FileKind::Symlink,
            Body::Fifo => FileKind::Fifo,
            Body::Socket => FileKind::Socket,
        }
    }

    pub fn pin(&mut self, id: NodeId) {
        self.node_mut(id).pins += 1;
    }

    pub fn unpin(&mut self, id: NodeId) {
        self.node_mut(id).pins -= 1;
        self.free_if_unused(id);
    }

    fn free_if_unused(&mut self, id: NodeId) {
        if let node @ Node { names: 0, pins: 0, .. } = &self.nodes[&id] {
            self.budget.refund(node.cost());
            self.nodes.remove(&id);
        }
    }

    fn note_modified(&mut self, id: NodeId, now: Timestamp) {
        let node = self.node_mut(id);
        (node.modified, node.changed) = (now, now);
    }

    /// As with `relatime`, only the first read after a change counts. The clock is the host's, and dear.
    fn note_read(&mut self, id: NodeId) {
        let Node { accessed, modified, changed, .. } = self.nodes[&id];
        let [accessed, modified, changed] = [accessed, modified, changed].map(|time| (time.seconds, time.nanoseconds));
        if accessed <= modified.max(changed) {
            self.node_mut(id).accessed = self.now();
        }
    }
}
