//! A new program's arguments, and the stack on which it finds them.

use crate::errno::{Errno, Result, ensure};
use crate::guest::{self, GuestPtr, GuestStr};
use crate::memory::Layout;
use crate::task::Task;
use alloc::vec::Vec;
use linux_raw_sys::auxvec::{AT_EXECFN, AT_NULL, AT_PLATFORM, AT_RANDOM};
use linux_raw_sys::general::RLIMIT_STACK;
use pal_abi::Range;
use zerocopy::IntoBytes;

/// Linux's bounds: on one string with its NUL, and on all of them with their pointers.
const MAX_STRING: usize = 128 << 10;
const LEAST_ROOM: usize = 128 << 10;
const MOST_ROOM: usize = 6 << 20;

/// Strings one after another, each ended by NUL.
#[derive(Default, Clone, serde::Serialize, serde::Deserialize)]
pub struct Strings {
    bytes: Vec<u8>,
    count: usize,
}

crate::snapshot::saved_by_serde!(Strings);

impl<'a> FromIterator<&'a [u8]> for Strings {
    fn from_iter<T: IntoIterator<Item = &'a [u8]>>(strings: T) -> Self {
        let mut all = Self::default();
        strings.into_iter().for_each(|string| all.push(string));
        all
    }
}

impl Strings {
    /// Reads an array of pointers that ends with a null one. A null array is empty.
    pub fn read(array: GuestPtr<usize>) -> Result<Self> {
        let mut all = Self::default();
        while !array.is_null()
            && let address @ 1.. = array.at(all.count).read()?
        {
            let string = GuestStr(address).read_prefix(MAX_STRING)?;
            ensure!(string.len() < MAX_STRING && all.room() <= MOST_ROOM, E2BIG);
            all.push(&string);
        }
        Ok(all)
    }

    pub fn push(&mut self, string: &[u8]) {
        self.bytes.extend_from_slice(string);
        self.bytes.push(0);
        self.count += 1;
    }

    pub fn count(&self) -> usize {
        self.count
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.bytes.split(|byte| *byte == 0).take(self.count)
    }

    pub fn with_first_replaced<'a>(&'a self, front: impl Iterator<Item = &'a [u8]>) -> Self {
        front.chain(self.iter().skip(1)).collect()
    }

    /// What they take on the stack.
    pub fn room(&self) -> usize {
        self.bytes.len() + self.count * size_of::<usize>()
    }

    /// Where each is, if the first is at `start`, and then a null pointer.
    fn pointers(&self, start: usize) -> impl Iterator<Item = u64> {
        let step = |next: &mut usize, string: &[u8]| Some(core::mem::replace(next, *next + string.len() + 1) as u64);
        self.iter().scan(start, step).chain([0])
    }
}

pub fn check_room(task: &Task, arguments: &Strings, environment: &Strings) -> Result<()> {
    let allowed = (task.process.limits.soft(RLIMIT_STACK) as usize / 4).clamp(LEAST_ROOM, MOST_ROOM);
    if arguments.room() + environment.room() <= allowed { Ok(()) } else { Err(Errno::E2BIG) }
}

/// Fills the stack that ends at `top`, and says in `layout` where things are. It completes the auxiliary vector there.
pub fn build(program: &super::Program, top: usize, random: &[u8; 16], layout: &mut Layout) -> Result<()> {
    const PLATFORM: &[u8] = b"x86_64\0";
    let super::Program { arguments, environment, path, .. } = program;
    let strings = [random, PLATFORM, &arguments.bytes, &environment.bytes, path, &[0; 9]].concat();
    let start = top - strings.len();
    guest::write_bytes(start, &strings)?;
    layout.arguments = Range::at(start + random.len() + PLATFORM.len(), arguments.bytes.len());
    layout.environment = Range::at(layout.arguments.end, environment.bytes.len());
    let places =
        [(AT_RANDOM, start), (AT_PLATFORM, start + random.len()), (AT_EXECFN, layout.environment.end), (AT_NULL, 0)];
    layout.auxiliary_vector.extend(places.map(|(kind, address)| [kind.into(), address as u64]));

    let words: Vec<u64> = core::iter::once(arguments.count as u64)
        .chain(arguments.pointers(layout.arguments.start))
        .chain(environment.pointers(layout.environment.start))
        .chain(layout.auxiliary_vector.iter().flatten().copied())
        .collect();
    layout.stack_start = (start - words.as_bytes().len()) & !15;
    guest::write_bytes(layout.stack_start, words.as_bytes())
}
