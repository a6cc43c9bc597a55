//! The kernel's interface to SGX, as `<asm/sgx.h>` declares it.

use crate::host::{Support, pal};
use linux_common::enclave::request;
use linux_common::sys::Errno;
use pal_abi::launch::EnclaveProblem;
use pal_abi::{MapFlags, Mapping, PageChange, Protection, Range};
use zerocopy::FromZeros;

/// In [`AddPages::flags`].
pub const MEASURE: u64 = 1;

/// The argument of an ioctl.
pub trait Request {
    const NUMBER: u32;
}

macro_rules! requests {
    ($($number:ident: $name:ident { $($field:ident),* })*) => {$(
        #[repr(C)]
        #[derive(Default)]
        pub struct $name { $(pub $field: u64),* }

        impl Request for $name {
            const NUMBER: u32 = request::$number;
        }

        const _: () = assert!(request::$number as usize >> 16 & 0x3fff == size_of::<$name>());
    )*};
}

requests! {
    CREATE: Create { src }
    ADD_PAGES: AddPages { src, offset, length, secinfo, flags, count }
    INIT: Init { sigstruct }
    RESTRICT_PERMISSIONS: RestrictPermissions { offset, length, permissions, result, count }
    MODIFY_TYPES: ModifyTypes { offset, length, page_type, result, count }
    REMOVE_PAGES: RemovePages { offset, length, count }
}

/// `struct sgx_enclave_run`.
#[repr(C)]
#[derive(FromZeros)]
pub struct Run {
    pub tcs: u64,
    /// The last leaf: EEXIT, or the one at which an exception was reported.
    pub function: u32,
    pub exception_vector: u16,
    pub exception_error_code: u16,
    pub exception_address: u64,
    pub user_handler: u64,
    pub user_data: u64,
    pub reserved: [u8; 216],
}

impl Run {
    pub fn of(tcs: u64) -> Self {
        Self { tcs, ..Self::new_zeroed() }
    }
}

/// One opening of `/dev/sgx_enclave`, and the vDSO.
pub trait Driver: Sync {
    /// `ioctl`.
    ///
    /// # Safety
    /// `argument` must point to what the request takes, and so must the addresses in that.
    unsafe fn control(&self, request: u32, argument: *mut u8) -> Result<(), Errno>;

    /// `mmap`, shared and at a fixed address. The range must lie in the enclave.
    fn map(&self, range: Range, protection: Protection) -> pal_abi::Result<()>;

    /// `mprotect`, of what [`Self::map`] has mapped.
    fn protect(&self, range: Range, protection: Protection) -> pal_abi::Result<()>;

    /// The address of `__vdso_sgx_enter_enclave`.
    fn entry(&self) -> usize;
}

/// The real one.
pub struct Hardware(&'static Support);

impl Hardware {
    pub fn new(support: &'static Support) -> Result<Self, EnclaveProblem> {
        let no_entry = "this kernel's vDSO can't enter an enclave; use Linux 5.11 or later, with CONFIG_X86_SGX";
        if support.enter == 0 { Err(EnclaveProblem::LaunchFailed(no_entry.into())) } else { Ok(Self(support)) }
    }
}

impl Driver for Hardware {
    unsafe fn control(&self, request: u32, argument: *mut u8) -> Result<(), Errno> {
        // SAFETY: the caller's promise.
        match unsafe { (self.0.control)(&self.0.device, request, argument) } {
            0 => Ok(()),
            errno => Err(Errno(errno)),
        }
    }

    fn map(&self, range: Range, protection: Protection) -> pal_abi::Result<()> {
        // SAFETY: the enclave lies in the guest's range, where this image keeps nothing.
        unsafe { pal().stream_map(&self.0.device, 0, &Mapping { range, protection, flags: MapFlags::SHARED }) }
    }

    fn protect(&self, range: Range, protection: Protection) -> pal_abi::Result<()> {
        // SAFETY: as for `map`.
        unsafe { pal().virt_mem_protect(range, &PageChange::Protect(protection)) }
    }

    fn entry(&self) -> usize {
        self.0.enter
    }
}
