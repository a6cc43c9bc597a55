//! Graphene's commands: they turn flags and a manifest into a policy, run a sandbox under it, and explain its end.

#![deny(unsafe_code)]

mod attestation;
#[allow(unsafe_code, reason = "reads and sets process state that the standard library doesn't reach")]
mod caller;
mod checkpoint;
pub mod commands;
mod compat;
mod control;
mod debugger;
mod enclave;
mod error;
mod glibc;
mod images;
mod import;
mod init;
mod key;
mod manifest;
mod oci;
mod output;
mod paths;
mod places;
mod policy;
mod progress;
mod report;
mod text;
mod vaults;

/// The libOS's ELF image. It starts on a page, so that it can be mapped straight from this executable.
pub static LIBOS: &[u8] = {
    #[repr(C, align(4096))]
    struct PageAligned<Bytes: ?Sized>(Bytes);
    static IMAGE: &PageAligned<[u8]> = &PageAligned(*include_bytes!(env!("GRAPHENE_LIBOS")));
    &IMAGE.0
};
