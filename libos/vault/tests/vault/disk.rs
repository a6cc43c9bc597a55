//! A disk in memory that can fail, fill up and lose power.

use fastrand::Rng;
use pal_abi::{Error, Result, Timestamp};
use std::cell::RefCell;
use std::rc::Rc;
use vault::{Disk, Head};

const SECTOR: usize = 512;

#[derive(Clone, Default)]
pub struct Platter {
    pub bytes: Vec<u8>,
    /// What `bytes` are a layer on. Without it, they are the image that is being made.
    pub image: Option<Vec<u8>>,
    durable: Vec<u8>,
    /// The writes since the last flush.
    pending: Vec<(usize, Vec<u8>)>,
    /// The writes and flushes so far.
    pub calls: usize,
    /// This call fails, and a write is torn by it. With `stays_down`, so does each later one.
    pub failing_call: Option<usize>,
    pub stays_down: bool,
    /// Whether a flush has failed on a disk that stayed up. As on Linux, its writes can be read, but never arrive.
    pub has_lost_writes: bool,
    pub capacity: Option<usize>,
    pub head: Option<Head>,
    pub reads: usize,
}

fn get(image: &[u8], offset: u64, buffer: &mut [u8]) -> usize {
    let rest = image.get(offset as usize..).unwrap_or_default();
    let len = rest.len().min(buffer.len());
    buffer[..len].copy_from_slice(&rest[..len]);
    len
}

fn put(image: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    image.resize(image.len().max(offset + bytes.len()), 0);
    image[offset..][..bytes.len()].copy_from_slice(bytes);
}

impl Platter {
    fn fails(&mut self) -> bool {
        self.calls += 1;
        self.failing_call.is_some_and(|call| call == self.calls || call < self.calls && self.stays_down)
    }
}

#[derive(Clone, Default)]
pub struct Memory(pub Rc<RefCell<Platter>>);

impl Memory {
    pub fn with(bytes: Vec<u8>) -> Self {
        Self(Rc::new(RefCell::new(Platter { durable: bytes.clone(), bytes, ..Platter::default() })))
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.0.borrow().bytes.clone()
    }

    /// Each sector that wasn't flushed has arrived, or not.
    pub fn after_a_power_cut(&self, random: &mut Rng) -> Self {
        let (platter, odds) = (self.0.borrow(), random.u8(..=8));
        let mut image = platter.durable.clone();
        for (offset, bytes) in &platter.pending {
            for (index, sector) in bytes.chunks(SECTOR).enumerate().filter(|_| random.u8(..8) < odds) {
                put(&mut image, offset + index * SECTOR, sector);
            }
        }
        Self::with(image)
    }
}

impl Disk for Memory {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut platter = self.0.borrow_mut();
        platter.reads += 1;
        Ok(get(&platter.bytes, offset, buffer))
    }

    fn read_image(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let platter = self.0.borrow();
        Ok(get(platter.image.as_ref().unwrap_or(&platter.bytes), offset, buffer))
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let (mut platter, offset) = (self.0.borrow_mut(), offset as usize);
        if platter.capacity.is_some_and(|capacity| offset + bytes.len() > capacity) {
            return Err(Error::NoSpace);
        }
        let fails = platter.fails();
        if !fails || platter.failing_call == Some(platter.calls) {
            let bytes = &bytes[..if fails { bytes.len() / 2 } else { bytes.len() }];
            put(&mut platter.bytes, offset, bytes);
            platter.pending.push((offset, bytes.into()));
        }
        if fails { Err(Error::Io) } else { Ok(()) }
    }

    fn flush(&self) -> Result<()> {
        let platter = &mut *self.0.borrow_mut();
        if platter.fails() {
            if !platter.stays_down {
                platter.has_lost_writes = true;
                platter.pending.clear();
            }
            return Err(Error::Io);
        }
        platter.pending.drain(..).for_each(|(offset, bytes)| put(&mut platter.durable, offset, &bytes));
        Ok(())
    }

    fn shorten(&self, len: u64) -> Result<()> {
        let mut platter = self.0.borrow_mut();
        platter.bytes.truncate(len as usize);
        platter.durable.truncate(len as usize);
        Ok(())
    }

    fn random(&self, buffer: &mut [u8]) {
        fastrand::fill(buffer);
    }

    fn now(&self) -> Timestamp {
        Timestamp::default()
    }

    fn announce(&self, head: &Head) -> Result<()> {
        self.0.borrow_mut().head = Some(*head);
        Ok(())
    }
}
