//! An address space as `maps` and `smaps` show it, and its sizes.

use super::answer::describe;
use super::mounts::escape;
use super::status::Memory;
use crate::host;
use crate::memory::{AddressSpace, Label, Origin, Region, Traits};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use pal_abi::{PAGE_SIZE, Protection, Query, Range};

/// Where a line's name starts.
const NAME_COLUMN: usize = 73;
/// The most that one question to the host covers.
const SURVEY_STEP: usize = 256 << 20;
/// Of a larger region, which is a sparse reservation, only this much is surveyed.
const SURVEY_LIMIT: usize = 64 << 30;

/// The space isn't locked while the host is asked about its regions.
fn regions(memory: &AddressSpace) -> Vec<Region> {
    memory.lock().regions.iter().cloned().collect()
}

/// The bytes of a region that are in memory. For a file, that counts pages that only others have touched.
fn resident(region: &Region) -> usize {
    let len = if region.protection.is_empty() { 0 } else { region.range.len().min(SURVEY_LIMIT) };
    let mut pages = alloc::vec![0; len.min(SURVEY_STEP) / PAGE_SIZE];
    let survey = |offset| {
        let range = Range::at(region.range.start + offset, SURVEY_STEP.min(len - offset));
        let pages = &mut pages[..range.len() / PAGE_SIZE];
        let outcome = host::query(&host::start().process, Query::Residency(range, pages.into()));
        outcome.map_or(0, |_| pages.iter().filter(|page| **page != 0).count() * PAGE_SIZE)
    };
    (0..len).step_by(SURVEY_STEP).map(survey).sum()
}

pub fn measure(space: &AddressSpace, peak_resident: usize) -> Memory {
    let (regions, layout) = (regions(space), space.lock().layout.clone());
    let size =
        |test: fn(&Region) -> bool| regions.iter().filter(|region| test(region)).map(|region| region.range.len()).sum();
    let (anonymous, files): (Vec<_>, Vec<_>) =
        regions.iter().partition(|region| matches!(region.origin, Origin::Zeros(_)));
    let [resident_anonymous, cached] =
        [anonymous, files].map(|regions| regions.into_iter().map(resident).sum::<usize>());
    Memory {
        size: size(|_| true),
        locked: size(|region| region.traits.contains(Traits::LOCKED)),
        resident_anonymous,
        resident_in_files: cached.min(peak_resident.saturating_sub(resident_anonymous)),
        writable: size(|region| {
            let is_private = !region.traits.contains(Traits::SHARED) && !region.has_label(Label::Stack);
            is_private && region.protection.contains(Protection::WRITE)
        }),
        stack: size(|region| region.has_label(Label::Stack)),
        executable: size(|region| region.protection.contains(Protection::EXECUTE)),
        stack_start: layout.stack_start,
        heap_start: layout.heap.start,
        code: layout.code,
        data: layout.data,
        arguments: layout.arguments,
        environment: layout.environment,
    }
}

fn name(origin: &Origin, root: &[u8]) -> Vec<u8> {
    match origin {
        Origin::Zeros(Label::Heap) => b"[heap]".into(),
        Origin::Zeros(Label::Stack) => b"[stack]".into(),
        Origin::Zeros(Label::Gate) => b"[vdso]".into(),
        Origin::Zeros(Label::None | Label::Trampolines) => Vec::new(),
        Origin::File(file, _) => match &file.location {
            Some(location) => escape(&describe(location, root), b"\n"),
            None => file.open.as_ref().map_or(b"/dev/zero (deleted)".into(), |open| open.ops().describe()),
        },
    }
}

fn heading(region: &Region, root: &[u8]) -> Vec<u8> {
    let right = |right, letter| if region.protection.contains(right) { letter } else { '-' };
    let sharing = if region.traits.contains(Traits::SHARED) { 's' } else { 'p' };
    let rights =
        [right(Protection::READ, 'r'), right(Protection::WRITE, 'w'), right(Protection::EXECUTE, 'x'), sharing];
    let (offset, device, inode) = match &region.origin {
        Origin::File(file, offset) => (*offset, file.device, file.inode),
        Origin::Zeros(_) => (0, 0, 0),
    };
    let (Range { start, end }, rights, name) = (region.range, String::from_iter(rights), name(&region.origin, root));
    let fields =
        format!("{start:08x}-{end:08x} {rights} {offset:08x} {:02x}:{:02x} {inode} ", device >> 32, device as u32);
    let width = if name.is_empty() { 0 } else { NAME_COLUMN };
    [format!("{fields:width$}").as_bytes(), &name, b"\n"].concat()
}

/// Whether a page is also in another process, or dirty, isn't known: the kind of its region stands in for that.
fn usage<'a>(regions: impl IntoIterator<Item = &'a Region>) -> String {
    let [mut shared, mut clean, mut anonymous, mut locked] = [0; 4];
    for region in regions {
        let resident = resident(region);
        match region.origin {
            _ if region.traits.contains(Traits::SHARED) => shared += resident,
            Origin::File(..) => clean += resident,
            Origin::Zeros(_) => anonymous += resident,
        }
        locked += if region.traits.contains(Traits::LOCKED) { resident } else { 0 };
    }
    let all = shared + clean + anonymous;
    sizes(&[
        ("Rss:", all),
        ("Pss:", all),
        ("Shared_Clean:", 0),
        ("Shared_Dirty:", shared),
        ("Private_Clean:", clean),
        ("Private_Dirty:", anonymous),
        ("Referenced:", all),
        ("Anonymous:", anonymous),
        ("AnonHugePages:", 0),
        ("Swap:", 0),
        ("Locked:", locked),
    ])
}

fn sizes(rows: &[(&str, usize)]) -> String {
    rows.iter().map(|(name, bytes)| format!("{name:16}{:8} kB\n", bytes >> 10)).collect()
}

fn flags(region: &Region) -> String {
    let (may, is) = (|right| region.protection.contains(right), |kind| region.traits.contains(kind));
    let flags = [
        ("rd ", may(Protection::READ)),
        ("wr ", may(Protection::WRITE)),
        ("ex ", may(Protection::EXECUTE)),
        ("sh ", is(Traits::SHARED)),
        ("mr ", true),
        ("mw ", !is(Traits::READ_ONLY)),
        ("me ", true),
        ("gd ", is(Traits::GROWS_DOWN)),
        ("lo ", is(Traits::LOCKED)),
        ("dc ", is(Traits::SKIP_ON_FORK)),
        ("nr ", is(Traits::SPARSE)),
        ("wf ", is(Traits::WIPE_ON_FORK)),
    ];
    format!("VmFlags: {}\n", flags.iter().filter(|(_, holds)| *holds).map(|(name, _)| *name).collect::<String>())
}

pub fn maps(space: &AddressSpace, root: &[u8]) -> Vec<u8> {
    regions(space).iter().flat_map(|region| heading(region, root)).collect()
}

pub fn smaps(space: &AddressSpace, root: &[u8]) -> Vec<u8> {
    let entry = |region: &Region| {
        let sizes =
            sizes(&[("Size:", region.range.len()), ("KernelPageSize:", PAGE_SIZE), ("MMUPageSize:", PAGE_SIZE)]);
        [heading(region, root), sizes.into(), usage([region]).into(), flags(region).into()].concat()
    };
    regions(space).iter().flat_map(entry).collect()
}

pub fn smaps_rollup(space: &AddressSpace) -> Vec<u8> {
    let regions = regions(space);
    let (start, end) =
        regions.first().zip(regions.last()).map_or((0, 0), |(low, high)| (low.range.start, high.range.end));
    let fields = format!("{start:08x}-{end:08x} ---p 00000000 00:00 0 ");
    format!("{fields:NAME_COLUMN$}[rollup]\n{}", usage(&regions)).into()
}
