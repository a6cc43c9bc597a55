//! What the enclave knows of its own pages and of the processor, and what the host says as it starts.

use super::{copy, identity};
use crate::shield;
use alloc::boxed::Box;
use alloc::vec::Vec;
use once_cell::race::OnceBox;
use pal_abi::{PAGE_SIZE, UNKNOWN_ID};
use sgx_layout::cpuid::{self, Leaf, MAX_LEAVES};
use sgx_layout::entry::Parcel;
use sgx_layout::{Header, arch};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// As many as a [`pal_abi::CpuSet`] holds.
const MAX_CPUS: u64 = 1024;

static CPUID: OnceBox<Vec<Leaf>> = OnceBox::new();

#[inline]
pub fn header() -> &'static Header {
    unsafe extern "C" {
        static __ehdr_start: u8;
    }
    // SAFETY: the layout puts the header in a measured, read-only page before the image.
    unsafe { &*((&raw const __ehdr_start as usize - PAGE_SIZE) as *const Header) }
}

/// The compiled manifest.
pub fn manifest() -> &'static [u8] {
    let range = header().measured();
    // SAFETY: the pages are measured, and read-only.
    unsafe { core::slice::from_raw_parts(range.start as *const u8, range.len()) }
}

pub fn is_inside(address: usize, len: usize) -> bool {
    address.checked_add(len).is_some_and(|end| end <= header().size)
}

pub fn is_outside(address: usize, len: usize) -> bool {
    address >= header().size && address.checked_add(len).is_some()
}

/// The vector state that the enclave was given.
pub fn xfrm() -> u64 {
    identity::own().attributes.xfrm & arch::XFRM
}

/// The answer for code that may use the vector state in `xfrm`.
pub fn cpuid(leaf: u32, subleaf: u32, xfrm: u64) -> [u32; 4] {
    cpuid::sanitised(CPUID.get().map_or(&[], Vec::as_slice), leaf, subleaf, xfrm)
}

/// Fills `value` from the host's memory.
pub(super) fn copy_in<T: FromBytes + IntoBytes + ?Sized>(address: usize, value: &mut T) {
    let bytes = value.as_mut_bytes();
    // SAFETY: any bytes are a valid `T`, which is borrowed exclusively.
    let copy = |bytes: &mut [u8]| unsafe { copy::copy(bytes.as_mut_ptr() as usize, address, bytes.len()) };
    if !bytes.is_empty() && (!is_outside(address, bytes.len()) || copy(bytes) < bytes.len()) {
        shield::abort("a pointer into the enclave, or to nothing, as it started");
    }
}

/// What the host said at the first entry, copied in.
pub struct Introduction {
    /// Still to be checked against the manifest.
    pub offer: Vec<u8>,
    pub host_user: u32,
    pub host_group: u32,
    pub cpu_count: u32,
}

impl Introduction {
    pub(super) fn take(address: usize) -> Self {
        let mut parcel = Parcel::new_zeroed();
        copy_in(address, &mut parcel);
        let Parcel { offer: [offer_at, offer_len], cpuid: [leaves_at, leaves], host_user, host_group, cpu_count } =
            parcel;
        let is_in_range = offer_len <= sgx_manifest::MAX_OFFER
            && leaves <= MAX_LEAVES
            && (1..=MAX_CPUS).contains(&cpu_count)
            && ![host_user, host_group].contains(&UNKNOWN_ID);
        if !is_in_range {
            shield::abort("a length or a number out of range, as it started");
        }
        let (mut offer, mut table) = (alloc::vec![0; offer_len], alloc::vec![Leaf::default(); leaves]);
        copy_in(offer_at, offer.as_mut_slice());
        copy_in(leaves_at, table.as_mut_slice());
        CPUID.get_or_init(|| Box::new(table));
        Self { offer, host_user, host_group, cpu_count: cpu_count as u32 }
    }
}
