//! This process and its threads. The enclave knows which exist, and the host what they have used.

use super::attributes;
use crate::hub;
use crate::machine::thread::{self, Id};
use crate::machine::{header, memory};
use crate::object::{self, Object};
use crate::wait::Waker;
use alloc::sync::Arc;
use pal_abi::{Change, Error, Handle, Query, Readiness, Result};
use sgx_calls::Subject;

/// A process's identity is below this bit, and a thread's has its index above.
const THREAD_SHIFT: u32 = 40;

struct ThisProcess;

struct Thread(Id);

pub fn this_process() -> Handle {
    object::handle(Arc::new(ThisProcess))
}

pub fn is_this_process(handle: &Handle) -> bool {
    object::downcast::<ThisProcess>(handle).is_some()
}

pub fn thread(id: Id) -> Handle {
    object::handle(Arc::new(Thread(id)))
}

impl Object for ThisProcess {
    fn query(&self, query: Query<'_>) -> Result<u64> {
        match query {
            Query::Identity => Ok(hub::identity()),
            Query::Residency(range, mut pages) => memory::residency(range, &mut pages).map(|()| 0),
            Query::FirstUsed(range) => Ok(memory::first_used(range) as u64),
            Query::Usage(_) | Query::CpuTime | Query::CurrentCpu => attributes::query(Subject::ThisProcess, query),
            // Programs size their heaps by this, and can have no more than the enclave holds.
            Query::System(info) => {
                attributes::query(Subject::ThisProcess, Query::System(&mut *info))?;
                info.total_memory = info.total_memory.min(header().guest().len() as u64);
                info.free_memory = info.free_memory.min(info.total_memory);
                Ok(0)
            }
            _ => Err(Error::BadHandle),
        }
    }

    fn change(&self, change: &Change<'_>) -> Result<u64> {
        match change {
            Change::Alarm(_) | Change::CpuAlarm(_) | Change::Kill | Change::Freeze(_) => {
                attributes::change(Subject::ThisProcess, change)
            }
            _ => Err(Error::BadHandle),
        }
    }

    fn ring(&self) -> Result<()> {
        thread::ring_doorbell();
        Ok(())
    }

    fn poll(&self, _: Readiness, _: Option<&Waker>) -> Readiness {
        Readiness::empty()
    }
}

impl Thread {
    fn subject(&self) -> Result<Subject> {
        thread::is_alive(self.0).then_some(Subject::Thread(self.0.index)).ok_or(Error::Gone)
    }
}

impl Object for Thread {
    fn query(&self, query: Query<'_>) -> Result<u64> {
        match query {
            Query::Identity => self.subject().map(|_| hub::identity() | u64::from(self.0.index + 1) << THREAD_SHIFT),
            Query::CurrentCpu => attributes::query(Subject::ThisProcess, query),
            Query::Usage(_) | Query::CpuTime | Query::Affinity(_) => attributes::query(self.subject()?, query),
            _ => Err(Error::BadHandle),
        }
    }

    fn change(&self, change: &Change<'_>) -> Result<u64> {
        match change {
            Change::Affinity(_) => attributes::change(self.subject()?, change),
            _ => Err(Error::BadHandle),
        }
    }

    fn ring(&self) -> Result<()> {
        thread::interrupt(self.0)
    }
}
