//! From the first entry to the libOS's, and the end of an enclave that panics.

use crate::machine::{self, Introduction, heap, thread};
use crate::{attestation, host, hub, outside, shield, trusted};
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use pal_abi::launch::{EnclaveProblem, MountKind, Report};
use pal_abi::{Capabilities, Entry, Handle, Pal, Start};
use sgx_layout::arch;
use sgx_manifest::{Backing, Measured};

/// In the second word of [`Start::hardware_capabilities`].
const FSGSBASE: u64 = 2;

static PAL: Pal = Pal::of::<host::Enclave>();

pub fn start(host: Introduction) -> ! {
    let start = Box::leak(Box::new(prepare(host)));
    // SAFETY: the header and the libOS are measured, and the address is that image's entry.
    unsafe { core::mem::transmute::<usize, Entry>(machine::header().libos_entry)(&PAL, start) }
}

#[inline(never)]
fn prepare(Introduction { offer, host_user, host_group, cpu_count }: Introduction) -> Start {
    let measured = Measured::decode(machine::manifest()).expect("the signer wrote the manifest");
    shield::configure(measured.debug, measured.exitless);
    attestation::prepare(&measured);
    let (config, server) = measured.admit(&offer).unwrap_or_else(|lie| shield::abort(lie));
    drop(offer);
    let permissions = measured.config.mounts.iter().filter_map(|mount| match mount.kind {
        MountKind::Private { permissions } => Some(permissions),
        _ => None,
    });
    let mut files = Vec::new();
    let complete = || {
        let config = attestation::gather(&measured, config, server, &mut files);
        postcard::to_allocvec(&config).expect("a vector takes any value")
    };
    let hub::Boot { config, roots, owner: (host_user, host_group) } =
        hub::start(complete, &permissions.collect::<Vec<_>>(), measured.private_size, (host_user, host_group));
    trusted::set_owner(host_user, host_group);
    let mut private_roots = roots.into_iter();
    let root = |(index, backing): (usize, &Backing)| match backing {
        Backing::Libos => Handle::NONE,
        Backing::Private => private_roots.next().unwrap_or_default(),
        Backing::Untrusted => outside::mount(index),
        Backing::Trusted(_) | Backing::Resolver(_) => trusted::mount(&measured, index),
    };
    let mounts: &[Handle] = measured.backings.iter().enumerate().map(root).collect::<Vec<_>>().leak();
    attestation::place(&measured, mounts, files);
    let xfrm = machine::xfrm();
    Start {
        capabilities: Capabilities::PATCHABLE_CODE | Capabilities::ATTESTATION,
        config: (&*config.leak()).into(),
        mounts: mounts.into(),
        view: Handle::NONE,
        guest_range: machine::header().guest(),
        heap_range: machine::header().libos_heap(),
        process: outside::this_process(),
        thread: outside::thread(thread::current()),
        host_user,
        host_group,
        cpu_count,
        hardware_capabilities: [machine::cpuid(1, 0, xfrm)[3].into(), FSGSBASE],
        xsave_features: xfrm,
        xsave_size: arch::xsave_size(xfrm),
    }
}

#[cfg_attr(freestanding, panic_handler)]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    static IS_PANICKING: AtomicBool = AtomicBool::new(false);
    if !IS_PANICKING.swap(true, Relaxed) {
        shield::report(&match heap::has_run_out() {
            true => Report::EnclaveProblem(EnclaveProblem::OutOfMemory),
            false => Report::Panicked(alloc::format!("{info}")),
        });
    }
    shield::exit(125)
}

#[cfg(not(freestanding))]
#[used]
static CHECKED: fn(&core::panic::PanicInfo<'_>) -> ! = panic;
