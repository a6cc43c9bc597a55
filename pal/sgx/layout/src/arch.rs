//! The processor's structures and numbers that `sgx_types` lacks.

use pal_abi::{Context, PAGE_SIZE, Protection};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The instruction.
pub const ENCLU: [u8; 3] = [0x0f, 0x01, 0xd7];

/// The code that applies the leaf in R8D to every page from RCX up to RSI, for as long as it leaves R9D in EAX.
///
/// The simulator knows these bytes, and runs the whole loop for the price of one trap.
pub const PAGE_LOOP: [u8; 23] = [
    0x44, 0x89, 0xc0, // again: mov eax, r8d
    0x0f, 0x01, 0xd7, // enclu
    0x44, 0x39, 0xc8, // cmp eax, r9d
    0x75, 0x0c, // jne out
    0x48, 0x81, 0xc1, 0x00, 0x10, 0x00, 0x00, // add rcx, 4096
    0x48, 0x39, 0xf1, // cmp rcx, rsi
    0x72, 0xe9, // jb again
];

/// The vector state that an enclave may have: x87, SSE, AVX and AVX-512.
pub const XFRM: u64 = 0xe7;
/// In MISCSELECT: report page faults and general protection faults in the SSA.
pub const EXINFO: u32 = 1;
/// The size of an SSA frame. It holds all of [`XFRM`].
pub const SSA_FRAME_PAGES: u32 = 1;

/// The leaves of ENCLU, in EAX.
pub mod leaf {
    pub const EREPORT: u32 = 0;
    pub const EGETKEY: u32 = 1;
    pub const EENTER: u32 = 2;
    pub const ERESUME: u32 = 3;
    pub const EEXIT: u32 = 4;
    pub const EACCEPT: u32 = 5;
    pub const EMODPE: u32 = 6;
    pub const EACCEPTCOPY: u32 = 7;
}

/// The processor's exceptions.
pub mod vector {
    pub const DIVIDE: u8 = 0;
    pub const DEBUG: u8 = 1;
    pub const BREAKPOINT: u8 = 3;
    pub const BOUND: u8 = 5;
    pub const INVALID_OPCODE: u8 = 6;
    pub const GENERAL: u8 = 13;
    pub const PAGE: u8 = 14;
    pub const X87: u8 = 16;
    pub const ALIGNMENT: u8 = 17;
    pub const SIMD: u8 = 19;
}

/// The flags of a SECINFO. The lowest three bits are those of [`Protection`].
pub mod page {
    pub const RIGHTS: u64 = 7;
    pub const PENDING: u64 = 1 << 3;
    pub const MODIFIED: u64 = 1 << 4;
    pub const RESTRICTED: u64 = 1 << 5;
    pub const TYPE: u64 = 0xff << 8;
    pub const TCS: u64 = 1 << 8;
    pub const REGULAR: u64 = 2 << 8;
    pub const TRIMMED: u64 = 4 << 8;
}

/// As SECINFO has them. What can be written or run can be read.
pub fn rights(protection: Protection) -> u64 {
    if protection.is_empty() { 0 } else { (protection | Protection::READ).bits().into() }
}

/// SECINFO.
#[repr(C, align(64))]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct SecInfo {
    pub flags: u64,
    pub reserved: [u64; 7],
}

impl SecInfo {
    pub const fn new(flags: u64) -> Self {
        Self { flags, reserved: [0; 7] }
    }
}

/// SECS, as ECREATE takes it.
#[repr(C, align(4096))]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct Secs {
    pub size: u64,
    pub base: u64,
    pub ssa_frame_pages: u32,
    pub misc_select: u32,
    pub reserved: [u8; 24],
    pub flags: u64,
    pub xfrm: u64,
    /// The identity, which EINIT fills in, and reserved bytes.
    pub rest: [u8; PAGE_SIZE - 64],
}

/// One frame of the state save area, which an asynchronous exit fills.
#[repr(C, align(4096))]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct SsaFrame {
    pub xsave: [u8; PAGE_SIZE - 16 - 184],
    /// With [`EXINFO`]: the address of a page fault.
    pub fault_address: u64,
    /// With [`EXINFO`].
    pub error_code: u32,
    pub reserved: u32,
    /// RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, and R8 to R15.
    pub general: [u64; 16],
    pub rflags: u64,
    pub rip: u64,
    /// What RSP and RBP held at EENTER.
    pub outside_rsp: u64,
    pub outside_rbp: u64,
    pub exit_info: u32,
    pub padding: u32,
    pub fs_base: u64,
    pub gs_base: u64,
}

const EXIT_INFO_VALID: u32 = 1 << 31;

impl SsaFrame {
    /// The exception that caused the exit, if it is one that the processor reports.
    pub fn exception(&self) -> Option<u8> {
        (self.exit_info & EXIT_INFO_VALID != 0).then_some(self.exit_info as u8)
    }

    pub fn set_exception(&mut self, exception: Option<u8>) {
        let kind = if exception == Some(vector::BREAKPOINT) { 6 } else { 3 };
        self.exit_info = exception.map_or(0, |vector| EXIT_INFO_VALID | kind << 8 | u32::from(vector));
    }

    pub fn context(&self) -> Context {
        let [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15] = self.general;
        let (rip, rflags) = (self.rip, self.rflags);
        Context { r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip, rflags }
    }

    pub fn set_context(&mut self, context: &Context) {
        let Context { r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip, rflags } =
            *context;
        self.general = [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15];
        (self.rip, self.rflags) = (rip, rflags);
    }
}

/// The size of a standard XSAVE area for these components of [`XFRM`], on any processor.
pub const fn xsave_size(xfrm: u64) -> u32 {
    match xfrm {
        ..4 => 576,
        4..8 => 832,
        _ => 2688,
    }
}
