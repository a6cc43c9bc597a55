//! A hub, and short forms of its requests. A descriptor of the host's is a counted reference, so leaks show.

use pal_abi::{Access, Metadata, OpenFlags, PipeKind, Result, StreamMode};
use sgx_hub::*;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub type Descriptor = Rc<()>;
pub const FIRST: Id = Id::FIRST;
pub const PLAIN: Flow = Flow { no_wait: false, peek: false, handles: 250 };
pub const NO_WAIT: Flow = Flow { no_wait: true, ..PLAIN };
pub const LIMIT: usize = 8 << 20;

pub struct World {
    pub hub: Hub<Descriptor>,
    pub root: Id,
    /// The process that makes the requests.
    pub me: Id,
}

pub fn number(reply: Reply) -> u64 {
    let Reply::Number(number) = reply else { panic!("{reply:?}") };
    number
}

impl World {
    pub fn new() -> Self {
        static CLOCK: AtomicU64 = AtomicU64::new(1);
        let mut hub = Hub::new(Limits { files: LIMIT, streams: LIMIT }, (7, 8), || CLOCK.fetch_add(1, Relaxed));
        Self { root: hub.mount(0o1777).id, hub, me: FIRST }
    }

    pub fn used(&self) -> [usize; 2] {
        [self.hub.used().files, self.hub.used().streams]
    }

    pub fn notices(&mut self) -> Vec<(Id, Notice)> {
        std::iter::from_fn(|| self.hub.next_notice()).collect()
    }

    pub fn ask(&mut self, request: Request) -> Result<Reply> {
        self.hub.serve(self.me, request, &mut Cargo::default())
    }

    pub fn carry(
        &mut self,
        id: Id,
        what: Operation,
        mut cargo: Cargo<Descriptor>,
    ) -> Result<(Reply, Cargo<Descriptor>)> {
        self.hub.serve(self.me, Request::On(id, what), &mut cargo).map(|reply| (reply, cargo))
    }

    pub fn with_data(&mut self, id: Id, operation: Operation, data: &[u8]) -> Result<Reply> {
        self.carry(id, operation, data.to_vec().into()).map(|(reply, _)| reply)
    }

    pub fn fetch(&mut self, id: Id, operation: Operation) -> Result<Vec<u8>> {
        self.carry(id, operation, Cargo::default()).map(|(_, cargo)| cargo.data)
    }

    pub fn change(&mut self, id: Id, alteration: Alteration) -> Result<u64> {
        self.with_data(id, Operation::Change(alteration), b"").map(number)
    }

    pub fn close(&mut self, id: Id) {
        self.hub.close(self.me, id);
    }

    pub fn pair(&mut self, kind: PipeKind) -> [Id; 2] {
        let Ok(Reply::Pair(stream, peer)) = self.ask(Request::Pair(kind)) else { panic!("no pair") };
        [stream.id, peer.id]
    }

    pub fn write(&mut self, id: Id, data: &[u8]) -> Result<u64> {
        self.with_data(id, Operation::Send(NO_WAIT), data).map(number)
    }

    pub fn read(&mut self, id: Id, len: usize) -> Result<Vec<u8>> {
        self.fetch(id, Operation::Receive(len, NO_WAIT))
    }

    pub fn post(&mut self, id: Id, streams: &[Id]) -> Result<u64> {
        let parcels = streams.iter().map(|&id| Parcel::Stream(Stream { id, class: Class::Place })).collect();
        self.carry(id, Operation::Send(NO_WAIT), Cargo { data: vec![0], parcels }).map(|(reply, _)| number(reply))
    }

    /// A new process that holds `streams` too.
    pub fn child_with(&mut self, streams: &[Id]) -> Id {
        let (stream, welcome) = self.hub.spawn(self.me).unwrap();
        self.post(stream.id, streams).unwrap();
        self.close(stream.id);
        let receive = Request::On(welcome.creator.id, Operation::Receive(1, PLAIN));
        self.hub.serve(welcome.process, receive, &mut Cargo::default()).unwrap();
        welcome.process
    }

    pub fn open_with(&mut self, path: &str, access: Access, mode: StreamMode, create: Making) -> Result<Reply> {
        let opening = Opening { path: path.into(), access, mode, flags: OpenFlags::empty(), create };
        self.ask(Request::On(self.root, Operation::Open(opening)))
    }

    pub fn make(&mut self, path: &str, create: Making) -> Result<Option<Id>> {
        let reply = self.open_with(path, Access::ReadWrite, StreamMode::empty(), create)?;
        Ok(if let Reply::Opened(stream) = reply { Some(stream.id) } else { None })
    }

    pub fn file(&mut self, path: &str) -> Id {
        self.make(path, Making::File(0o644)).unwrap().unwrap()
    }

    pub fn open(&mut self, path: &str, access: Access) -> Id {
        let Ok(Reply::Opened(stream)) = self.open_with(path, access, StreamMode::NONBLOCKING, Making::No) else {
            panic!("{path} can't be opened")
        };
        stream.id
    }

    pub fn stat(&mut self, base: Id, path: &str) -> Result<Metadata> {
        match self.ask(Request::On(base, Operation::Query(path.into(), Question::Metadata)))? {
            Reply::Metadata(metadata) => Ok(metadata),
            other => panic!("{other:?}"),
        }
    }
}
