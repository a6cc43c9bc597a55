//! What waits in one direction of a pipe.

use crate::Parcel;
use alloc::collections::VecDeque;
use alloc::vec::Vec;

/// Writes are joined up to this length, so that small ones cost little more than their bytes.
const JOINED: usize = 4096;
/// What a segment or a parcel costs beyond its bytes.
const OVERHEAD: usize = 256;

struct Segment<D> {
    data: Vec<u8>,
    /// How much of it has been read.
    start: usize,
    parcels: Vec<Parcel<D>>,
    /// A read takes all of it, and no more.
    is_whole: bool,
    /// What it counts for against the pipe's capacity, beyond its bytes.
    padding: usize,
}

fn cost_of<D>(parcels: &[Parcel<D>]) -> usize {
    let described =
        |parcel: &Parcel<D>| if let Parcel::Foreign(description, _) = parcel { description.len() } else { 0 };
    parcels.iter().map(|parcel| OVERHEAD + described(parcel)).sum()
}

impl<D> Segment<D> {
    fn memory(&self) -> usize {
        OVERHEAD + self.data.capacity() + cost_of(&self.parcels)
    }
}

/// The outcome of a read.
pub struct Taken<D> {
    pub data: Vec<u8>,
    /// The length with what didn't fit of a message.
    pub whole_len: usize,
    pub parcels: Vec<Parcel<D>>,
}

pub struct Queue<D> {
    segments: VecDeque<Segment<D>>,
    /// Bytes that can be read.
    pub len: usize,
    padding: usize,
    /// Bytes of the heap.
    pub memory: usize,
    /// The number of segments with parcels.
    pub laden: usize,
}

impl<D> Default for Queue<D> {
    fn default() -> Self {
        Self { segments: VecDeque::new(), len: 0, padding: 0, memory: 0, laden: 0 }
    }
}

impl<D: Clone> Queue<D> {
    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    /// How much of the pipe's capacity is taken.
    pub fn load(&self) -> usize {
        self.len + self.padding
    }

    pub fn parcels(&self) -> impl Iterator<Item = &[Parcel<D>]> {
        self.segments.iter().map(|segment| segment.parcels.as_slice())
    }

    pub fn push_bytes(&mut self, data: Vec<u8>, parcels: Vec<Parcel<D>>) {
        match self.segments.back_mut().filter(|last| parcels.is_empty() && last.parcels.is_empty() && !last.is_whole) {
            Some(last) if last.data.len() + data.len() <= JOINED => {
                self.memory -= last.memory();
                last.data.extend_from_slice(&data);
                self.memory += last.memory();
                self.len += data.len();
            }
            _ => {
                let padding = cost_of(&parcels);
                self.push(Segment { data, start: 0, parcels, is_whole: false, padding });
            }
        }
    }

    /// Adds a message that counts for at least `least_load` bytes.
    pub fn push_message(&mut self, data: Vec<u8>, parcels: Vec<Parcel<D>>, least_load: usize) {
        let padding = least_load.saturating_sub(data.len()) + cost_of(&parcels);
        self.push(Segment { data, start: 0, parcels, is_whole: true, padding });
    }

    pub fn put_back(&mut self, data: Vec<u8>) {
        self.push_front(Segment { data, start: 0, parcels: Vec::new(), is_whole: false, padding: 0 });
    }

    fn push(&mut self, mut segment: Segment<D>) {
        segment.data.shrink_to_fit();
        self.count_in(&segment);
        self.segments.push_back(segment);
    }

    fn push_front(&mut self, segment: Segment<D>) {
        self.count_in(&segment);
        self.segments.push_front(segment);
    }

    fn count_in(&mut self, segment: &Segment<D>) {
        self.len += segment.data.len() - segment.start;
        self.padding += segment.padding;
        self.memory += segment.memory();
        self.laden += usize::from(!segment.parcels.is_empty());
    }

    fn pop(&mut self) -> Option<Segment<D>> {
        let segment = self.segments.pop_front()?;
        self.len -= segment.data.len() - segment.start;
        self.padding -= segment.padding;
        self.memory -= segment.memory();
        self.laden -= usize::from(!segment.parcels.is_empty());
        Some(segment)
    }

    /// What a read of up to `limit` bytes would give. As on Linux, it ends with a message or with handles.
    pub fn peek(&self, limit: usize) -> Taken<D> {
        let mut taken = Taken { data: Vec::with_capacity(limit.min(self.len)), whole_len: 0, parcels: Vec::new() };
        for segment in &self.segments {
            let rest = &segment.data[segment.start..];
            let part = &rest[..rest.len().min(limit - taken.data.len())];
            taken.data.extend_from_slice(part);
            taken.whole_len += if segment.is_whole { rest.len() } else { part.len() };
            taken.parcels.clone_from(&segment.parcels);
            if segment.is_whole || !segment.parcels.is_empty() || taken.data.len() == limit {
                break;
            }
        }
        taken
    }

    pub fn take(&mut self, limit: usize) -> Taken<D> {
        let taken = self.peek(limit);
        let mut left = taken.whole_len;
        while let Some(segment) = self.pop() {
            let len = segment.data.len() - segment.start;
            if len > left {
                self.push_front(Segment { start: segment.start + left, parcels: Vec::new(), padding: 0, ..segment });
            }
            left = left.saturating_sub(len);
            if left == 0 {
                break;
            }
        }
        if self.segments.is_empty() {
            self.segments.shrink_to(4);
        }
        taken
    }
}
