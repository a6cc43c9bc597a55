//! What streams and processes are ready for, and telling those who wait.

use crate::hub::Object;
use crate::*;
use pal_abi::{Error, Readiness, Result, StreamMode};

/// The part of `readiness` that ends a wait for `interest`.
pub(crate) fn answering(readiness: Readiness, interest: Readiness) -> Readiness {
    readiness & (interest | Readiness::ERROR | Readiness::HANG_UP)
}

impl<D: Clone> Hub<D> {
    fn readiness(&self, id: Id) -> Readiness {
        match self.opens.get(&id).map(|open| &open.object) {
            Some(Object::File { .. }) => Readiness::READ | Readiness::WRITE,
            Some(Object::Pipe(end)) => self.readiness_of_end(end),
            Some(Object::Server(server)) if server.waiting.is_empty() => Readiness::empty(),
            None if self.processes.contains_key(&id) => Readiness::empty(),
            Some(Object::Server(_)) | None => Readiness::READ,
        }
    }

    /// What `id` is ready for, of `interest`. If that is nothing, `process` is told when it changes.
    pub(crate) fn poll(&mut self, process: Id, id: Id, interest: Readiness) -> Readiness {
        let outcome = answering(self.readiness(id), interest);
        let watchers = match self.opens.get_mut(&id) {
            Some(open) => Some(&mut open.watchers),
            None => self.processes.get_mut(&id).map(|process| &mut process.watchers),
        };
        if let Some(watchers) = watchers.filter(|_| outcome.is_empty()) {
            let earlier = watchers.iter().position(|(watcher, _)| *watcher == process);
            let interest = earlier.map_or(interest, |index| watchers.swap_remove(index).1 | interest);
            watchers.push((process, interest));
            self.notices.push_back((process, Notice::Quiet(id, interest)));
        }
        outcome
    }

    /// The outcome of a request that can't go on until `id` is ready for `interest`.
    pub(crate) fn block(&mut self, process: Id, id: Id, interest: Readiness, flow: Flow, done: usize) -> Result<Reply> {
        if flow.no_wait || self.opens[&id].mode.contains(StreamMode::NONBLOCKING) {
            return if done == 0 { Err(Error::WouldBlock) } else { Ok(Reply::Number(done as u64)) };
        }
        self.poll(process, id, interest);
        Ok(Reply::Blocked(done))
    }

    /// Tells those for whom `id` has become ready.
    pub(crate) fn announce(&mut self, id: Id) {
        if self.opens.get(&id).is_none_or(|open| open.watchers.is_empty()) {
            return;
        }
        let readiness = self.readiness(id);
        let Some(open) = self.opens.get_mut(&id) else { return };
        let told = open.watchers.extract_if(.., |(_, interest)| !answering(readiness, *interest).is_empty());
        self.notices.extend(told.map(|(watcher, _)| (watcher, Notice::Ready(id, readiness))));
    }
}
