//! Pipes and the caller's streams, in a checkpoint.

use super::Stream;
use super::pipe::{self, Pipe};
use super::terminal::HostTerminal;
use crate::checkpoint::{Explain, Outcome, Problem, Saving, refuse, shown};
use crate::errno::{Errno, Result};
use crate::file::{File, OpenFlags};
use crate::fs::{self, HostFile, Location};
use crate::host;
use crate::snapshot::stream;
use crate::task::Task;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec;
use pal_abi::{Change, FileKind, Handle, Metadata, Query};
use stored::{NodeId, OpenKind};

fn id_of(stream: &Handle) -> Result<NodeId> {
    let mut metadata = Metadata::default();
    host::query(stream, Query::Metadata(&mut metadata)).map(|_| (metadata.device, metadata.inode))
}

/// `None` for a file that is neither.
pub fn save_stream(file: &File, saving: &mut Saving<'_>) -> Outcome<Option<OpenKind>> {
    if let Some(number) = file.standard_number() {
        return Ok(Some(OpenKind::Standard(number)));
    }
    if file.downcast::<HostTerminal>().is_some() {
        return Ok(Some(OpenKind::Console));
    }
    let id = match (file.downcast::<Stream>(), file.location()) {
        (Some(stream), _) => id_of(&stream.handle)?,
        (None, Some(location)) if file.downcast::<HostFile>().is_some() && location.is_nowhere() => location.identity(),
        _ => return Ok(None),
    };
    // It was opened through /dev/stdout or the like.
    let path = file.location().and_then(fs::checkpoint::path_of);
    let candidates = if file.flags().can_write() { [1, 2, 0] } else { [0, 1, 2] };
    let number = candidates.into_iter().find(|number| saving.ledger.standard_streams[*number] == Some(id));
    if let Some(number) = number.filter(|_| path.is_none()) {
        return Ok(Some(OpenKind::Standard(number as u8)));
    }
    let Some(pipe) = Pipe::of(file) else { return Ok(None) };
    if file.flags().can_read() && saving.ledger.pipes.insert(id) {
        let mut unread = vec![0; pipe.unread()?];
        if !unread.is_empty() && pipe.peek(&mut unread)? != unread.len() {
            refuse!("a pipe in packet mode has several packets unread; try again");
        }
        saving.shared.pipes.push(stored::Pipe { id, capacity: pipe.capacity()? as u64, unread });
    }
    Ok(Some(OpenKind::Pipe(id, path)))
}

enum Made {
    /// The reader's end and the writer's, each with whether an open file of the guest's is that one by now.
    Pipe([(Arc<File>, bool); 2]),
    /// Open for both, so that no other opening waits.
    Fifo(Arc<File>),
}

/// The pipes that are being restored. An end that no process had closes when this is dropped.
pub struct Pipes<'a> {
    records: BTreeMap<NodeId, &'a stored::Pipe>,
    /// Only a FIFO can be open for both reading and writing.
    open_for_both: BTreeSet<NodeId>,
    made: BTreeMap<NodeId, Made>,
}

impl<'a> Pipes<'a> {
    pub fn new(shared: &'a stored::Shared) -> Self {
        let open_for_both = shared.files.iter().filter_map(|file| match file.kind {
            OpenKind::Pipe(id, _) if file.flags & OpenFlags::O_RDWR.bits() != 0 => Some(id),
            _ => None,
        });
        let records = shared.pipes.iter().map(|pipe| (pipe.id, pipe)).collect();
        Self { records, open_for_both: open_for_both.collect(), made: BTreeMap::new() }
    }

    pub fn open(&mut self, task: &Task, id: NodeId, path: Option<&[u8]>, flags: OpenFlags) -> Outcome<Arc<File>> {
        if !self.made.contains_key(&id) {
            let made = self.make(task, id, path).about(shown(path.unwrap_or(b"a pipe")))?;
            self.made.insert(id, made);
        }
        match self.made.get_mut(&id).ok_or_else(Problem::malformed)? {
            Made::Fifo(file) => Ok(fs::checkpoint::open_location(task, file.location().ok_or(Errno::EIO)?, flags)?),
            Made::Pipe(ends) => match &mut ends[usize::from(flags.can_write())] {
                (end, true) => Ok(super::reopen(task, end, flags)?),
                (end, is_taken) => {
                    *is_taken = true;
                    Ok(end.clone())
                }
            },
        }
    }

    fn make(&self, task: &Task, id: NodeId, path: Option<&[u8]>) -> Outcome<Made> {
        let unnamed = |fifo: Location| fs::checkpoint::open_location(task, &fifo, OpenFlags::O_RDWR);
        let made = match path {
            Some(path) => Made::Fifo(fs::checkpoint::open_path(task, path, OpenFlags::O_RDWR)?),
            None if self.open_for_both.contains(&id) => {
                Made::Fifo(fs::checkpoint::make_and_remove(task, FileKind::Fifo).and_then(unnamed)?)
            }
            None => Made::Pipe(pipe::open_pair(OpenFlags::empty())?.map(|end| (end, false))),
        };
        let (Made::Fifo(writer) | Made::Pipe([_, (writer, _)])) = &made;
        let (Some(pipe), Some(stream)) = (Pipe::of(writer), writer.downcast::<Stream>()) else {
            refuse!("it is no longer a FIFO")
        };
        // A FIFO that the host has held open meanwhile still has its bytes.
        if let Some(record) = self.records.get(&id).filter(|_| pipe.unread() == Ok(0)) {
            if pipe.capacity()? as u64 != record.capacity {
                host::change(&stream.handle, &Change::Capacity(record.capacity))?;
            }
            if record.unread.len() > pipe.capacity()? {
                return Err(Problem::malformed());
            }
            stream::write_all(&stream.handle, record.unread.as_slice().into())?;
        }
        Ok(made)
    }
}
