//! Pipe servers, and ends that are published under a name.

use crate::hub::Object;
use crate::*;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use pal_abi::{Access, Error, FileKind, PipeKind, Readiness, Result, StreamMode};

const MAX_NAME: usize = 160;
const MAX_WAITING: usize = 4096;

/// Each has names of its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Space {
    ByteServers,
    MessageServers,
    PublishedEnds,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(Space, Vec<u8>);

impl Name {
    fn new(space: Space, text: Vec<u8>) -> Result<Self> {
        ensure!(text.len() <= MAX_NAME, NameTooLong);
        Ok(Self(space, text))
    }

    fn of_server(text: Vec<u8>, kind: PipeKind) -> Result<Self> {
        ensure!(kind != PipeKind::OneWay, Invalid);
        Self::new(if kind == PipeKind::Bytes { Space::ByteServers } else { Space::MessageServers }, text)
    }
}

pub struct Server {
    name: Name,
    /// Its ends of the connections that it hasn't taken yet.
    pub waiting: VecDeque<Id>,
}

impl<D: Clone> Hub<D> {
    fn server_mut(&mut self, id: Id) -> Result<&mut Server> {
        if let Object::Server(server) = &mut self.open_mut(id).object { Ok(server) } else { Err(Error::BadHandle) }
    }

    pub(crate) fn listen(&mut self, name: Vec<u8>, kind: PipeKind) -> Result<Id> {
        let name = Name::of_server(name, kind)?;
        ensure!(!self.names.contains_key(&name), Exists);
        self.ensure_room_to_open(1)?;
        let server = Object::Server(Server { name: name.clone(), waiting: VecDeque::new() });
        let node = self.files.anonymous(FileKind::Socket);
        let id = self.add_open(server, node, None, Access::ReadWrite, StreamMode::empty());
        self.names.insert(name, id);
        Ok(id)
    }

    pub(crate) fn connect(&mut self, name: Vec<u8>, kind: PipeKind) -> Result<Id> {
        let server = *self.names.get(&Name::of_server(name, kind)?).ok_or(Error::NotFound)?;
        ensure!(self.server_mut(server)?.waiting.len() < MAX_WAITING, WouldBlock);
        let [clients, servers] = self.pair(kind)?;
        self.open_mut(servers).in_flight += 1;
        self.server_mut(server)?.waiting.push_back(servers);
        self.announce(server);
        Ok(clients)
    }

    pub(crate) fn accept(&mut self, from: Id, server: Id) -> Result<Reply> {
        let Some(end) = self.server_mut(server)?.waiting.pop_front() else {
            return self.block(from, server, Readiness::READ, Flow::default(), 0);
        };
        self.open_mut(end).in_flight -= 1;
        Ok(Reply::Opened(self.grant(from, end)))
    }

    pub(crate) fn close_server(&mut self, server: Server, loose: &mut Vec<Id>) {
        self.names.remove(&server.name);
        server.waiting.iter().for_each(|end| self.open_mut(*end).in_flight -= 1);
        loose.extend(server.waiting);
    }

    pub(crate) fn publish(&mut self, id: Id, name: Vec<u8>) -> Result<()> {
        ensure!(self.end_of(id)?.kind != PipeKind::OneWay, BadHandle);
        let name = Name::new(Space::PublishedEnds, name)?;
        ensure!(!self.names.contains_key(&name), Exists);
        self.names.insert(name.clone(), id);
        self.end_mut(id)?.published.push(name);
        self.open_mut(id).holds += 1;
        // The publisher holds it, so nothing comes loose.
        self.withdraw_if_hung_up(id, &mut Vec::new());
        Ok(())
    }

    pub(crate) fn published(&self, name: Vec<u8>) -> Result<Id> {
        self.names.get(&Name::new(Space::PublishedEnds, name)?).copied().ok_or(Error::NotFound)
    }

    pub(super) fn withdraw_if_hung_up(&mut self, id: Id, loose: &mut Vec<Id>) {
        if self.end_of(id).is_ok_and(|end| self.readiness_of_end(end).contains(Readiness::HANG_UP)) {
            for name in self.end_mut(id).map(|end| core::mem::take(&mut end.published)).unwrap_or_default() {
                self.names.remove(&name);
                self.open_mut(id).holds -= 1;
                loose.push(id);
            }
        }
    }
}
