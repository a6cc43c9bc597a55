//! Waiting for many streams, through the host's readiness set where it has one.

use crate::errno::Result;
use crate::host::{self, pal};
use crate::snapshot::Carried;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use pal_abi::*;
use zerocopy::{FromZeros, IntoBytes};

pub struct Poller {
    watched: BTreeMap<u64, (Carried, Readiness)>,
    set: Option<Handle>,
}

impl Poller {
    pub fn new() -> Result<Self> {
        let set = host::has(Capabilities::READINESS_SETS).then(|| host::open(&Uri::Device(Device::ReadinessSet)));
        Ok(Self { watched: BTreeMap::new(), set: set.transpose()? })
    }

    /// Adds a stream, or changes what is asked of it.
    pub fn watch(&mut self, key: u64, stream: &Carried, interest: Readiness) -> Result<()> {
        let action = if self.watched.contains_key(&key) { WatchAction::Modify } else { WatchAction::Add };
        self.tell_host(Watch { action, stream, interest, flags: WatchFlags::empty(), key })?;
        self.watched.insert(key, (stream.clone(), interest));
        Ok(())
    }

    pub fn forget(&mut self, key: u64) {
        if let Some((stream, interest)) = &self.watched.remove(&key) {
            let (action, flags) = (WatchAction::Remove, WatchFlags::empty());
            let _ = self.tell_host(Watch { action, stream, interest: *interest, flags, key });
        }
    }

    fn tell_host(&self, watch: Watch<'_>) -> Result<()> {
        self.set.iter().try_for_each(|set| host::change(set, &Change::Watch(watch)).map(drop))
    }

    /// The keys of the streams that are ready; none at the deadline.
    pub fn wait(&self, deadline: Deadline) -> Result<Vec<(u64, Readiness)>> {
        if let Some(set) = &self.set {
            let mut events = [ReadyEvent::new_zeroed(); 64];
            let how = Transfer { deadline, ..Transfer::next(TransferFlags::empty()) };
            let len = pal().stream_read(set, &how, [events.as_mut_bytes().into()].as_slice().into())?;
            return Ok(events[..len / size_of::<ReadyEvent>()]
                .iter()
                .map(|event| (event.key, event.readiness))
                .collect());
        }
        let events = self.watched.values().map(|(stream, interest)| pal().stream_get_event(stream, *interest));
        let events: Vec<Handle> = events.collect::<pal_abi::Result<_>>()?;
        let mut items: Vec<_> = events.iter().map(WaitItem::new).collect();
        match pal().objects_wait_any(items.as_mut_slice().into(), &Wait { deadline, interruptible: false }) {
            Ok(_) | Err(Error::TimedOut) => {}
            Err(error) => return Err(error.into()),
        }
        let outcomes = self.watched.keys().zip(items).map(|(key, item)| (*key, item.outcome));
        Ok(outcomes.filter(|(_, outcome)| !outcome.is_empty()).collect())
    }
}
