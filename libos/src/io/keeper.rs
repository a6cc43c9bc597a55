//! Where a counter or a timer lives, so that it stays shared after fork.

use crate::errno::Result;
use crate::file::Pollable;
use crate::host;
use crate::ipc::cell::{Cell, Edges, LOST, Value};
use crate::snapshot::{Restorer, Save, Saver};
use crate::task::Task;
use pal_abi::{Capabilities, Handle, Readiness};

pub enum Keeper {
    Host(Handle),
    Cell(Cell),
}

impl Keeper {
    /// Only a host's set sees the edge when a counter that is readable already grows.
    pub fn can_be_host() -> bool {
        host::has(Capabilities::COUNTERS) && super::epoll::uses_host_sets()
    }

    pub fn stream(&self) -> Option<&Handle> {
        if let Self::Host(stream) = self { Some(stream) } else { None }
    }

    pub fn cell(&self) -> Option<&Cell> {
        if let Self::Cell(cell) = self { Some(cell) } else { None }
    }

    /// `edges` and `level` say what a cell's value means.
    pub fn pollable(&self, task: &Task, edges: Edges, level: impl FnOnce(Value) -> Readiness) -> Pollable<'_> {
        match self {
            Self::Host(stream) => Pollable::Host(stream),
            Self::Cell(cell) => {
                let (value, queue) = cell.watch(task, edges);
                Pollable::Local(if cell.is_lost() { LOST } else { level(value) }, queue)
            }
        }
    }
}

/// What a read of a counter or a timer of the host's could take.
pub fn count_of(stream: &Handle) -> Result<u64> {
    let count = |holding| if let pal_abi::Holding::Count(count) = holding { Some(count) } else { None };
    host::holdings(stream)?.into_iter().find_map(count).ok_or(crate::errno::Errno::EIO)
}

impl Save for Keeper {
    fn save(&self, out: &mut Saver) -> Result<()> {
        self.cell().cloned().save(out)?;
        self.stream().map_or(Ok(()), |stream| stream.save(out))
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        input.restore::<Option<Cell>>()?.map_or_else(|| input.restore().map(Self::Host), |cell| Ok(Self::Cell(cell)))
    }
}
