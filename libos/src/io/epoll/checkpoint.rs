//! An epoll's members, in a checkpoint. The host is asked for its own, so that `epoll_ctl` needn't keep a list.

use super::{Epoll, Interest};
use crate::checkpoint::{Outcome, Saving};
use crate::errno::{Errno, Result};
use crate::file::{Fd, File};
use crate::host;
use crate::task::Task;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::{Holding, Metadata, Query, Readiness, WatchAction, WatchFlags};
use stored::{OpenKind, Watch};

impl Epoll {
    pub fn is_shared_across_fork(&self) -> bool {
        self.host_set.is_some()
    }

    /// The members that this process has open. Others that share the epoll add theirs.
    pub fn to_stored(&self, saving: &mut Saving<'_>) -> Outcome<OpenKind> {
        let mut members = self.own.list();
        let mut by_handle = BTreeMap::new();
        for file in &saving.held {
            let stream = file.has_joined_a_set().then(|| file.ops().pollable(saving.task).into_stream()).flatten();
            if let Some(stream) = stream {
                by_handle
                    .extend(file.handles_in_sets(stream).into_iter().map(|(handle, fd)| (handle, (fd, file, stream))));
            }
        }
        for holding in self.host_set.iter().map(host::holdings).collect::<Result<Vec<_>>>()?.into_iter().flatten() {
            let Holding::Member { handle, inode, interest, flags, key } = holding else { continue };
            let Some(&(fd, file, stream)) = by_handle.get(&handle) else { continue };
            // Another process may have added a handle with the same value.
            let mut metadata = Metadata::default();
            host::query(stream, Query::Metadata(&mut metadata))?;
            if metadata.inode == inode && !self.own.contains(fd, file) {
                members.push((fd, file.clone(), Interest { events: interest, flags, data: key }, interest.is_empty()));
            }
        }
        let watches = members.into_iter().map(|(fd, file, Interest { events, flags, data }, is_spent)| {
            Ok(Watch {
                descriptor: fd.0,
                file: saving.file(&file)?,
                events: events.bits(),
                is_edge_triggered: flags.contains(WatchFlags::EDGE),
                is_exclusive: flags.contains(WatchFlags::EXCLUSIVE),
                is_spent: flags.contains(WatchFlags::ONCE).then_some(is_spent),
                data,
            })
        });
        watches.collect::<Outcome<_>>().map(OpenKind::Epoll)
    }

    pub fn watch_again(&self, task: &Task, record: &Watch, file: &Arc<File>) -> Result<()> {
        let mut flags = WatchFlags::empty();
        flags.set(WatchFlags::EDGE, record.is_edge_triggered);
        flags.set(WatchFlags::EXCLUSIVE, record.is_exclusive);
        flags.set(WatchFlags::ONCE, record.is_spent.is_some());
        let wanted = Interest { events: Readiness::from_bits_retain(record.events), flags, data: record.data };
        let fd = Fd(record.descriptor.max(0));
        // A host's set can't take a member that is spent. It moves there once it is armed again.
        let outcome = match record.is_spent {
            Some(true) if file.downcast::<Self>().is_none() => self.own.add(fd, file, wanted, true),
            _ => self.control(task, WatchAction::Add, fd, file, wanted),
        };
        outcome.or_else(|errno| if errno == Errno::EEXIST { Ok(()) } else { Err(errno) })
    }
}
