//! Builds the enclave and runs its threads: see docs/sgx-machine.md.
//!
//! All of it is written against [`Driver`], the kernel's interface. The simulator is a model of the kernel and the
//! processor behind that same interface.

mod aesm;
mod driver;
mod enclave;
mod signals;
mod sim;
mod threads;

pub use driver::{Driver, Run};
pub use enclave::Enclave;
pub use threads::{Carrier, own_carrier, start_thread};

use crate::host::{self, Support, give_up, pal, start};
use crate::serve::{self, Server};
use alloc::boxed::Box;
use alloc::format;
use alloc::vec::Vec;
use driver::Hardware;
use enclave::Blueprint;
use once_cell::race::OnceBox;
use pal_abi::launch::{Config, EnclaveProblem};
use pal_abi::*;
use sgx_calls::{PageRequest, Quote};
use sgx_layout::entry::Parcel;
use sgx_layout::{Parts, cpuid::Leaf};
use sgx_manifest::{Backend, Launch};
use sim::Simulator;

/// All that is known before the enclave is built.
struct Machine {
    support: &'static Support,
    simulator: Option<&'static Simulator>,
    cpuid: Vec<Leaf>,
    /// The socket of the quoting service.
    quoting: Option<&'static Handle>,
}

static MACHINE: OnceBox<Machine> = OnceBox::new();
static ENCLAVE: OnceBox<Enclave> = OnceBox::new();

fn machine() -> &'static Machine {
    MACHINE.get().expect("`launch` came first")
}

pub fn enclave() -> &'static Enclave {
    ENCLAVE.get().expect("`launch` came first")
}

/// Builds the enclave that the config describes, and becomes its first thread.
pub fn launch(support: &'static Support, server: Server) -> ! {
    let config: Config = postcard::from_bytes(&start().config).expect("the launcher wrote the config");
    let mut launch = Launch::of(&config).expect("the launcher wrote the config");
    let simulator = match launch.backend {
        Backend::Hardware => None,
        Backend::Simulator(model) => {
            Some(&*Box::leak(Box::new(Simulator::new(model, start().xsave_size, &sim::HostPages))))
        }
    };
    let cpuid = simulator.iter().flat_map(|simulator| simulator.cpuid()).chain(launch.cpuid.drain(..)).collect();
    let quoting = start().mounts.get(launch.signed_mount + 1);
    let machine = MACHINE.get_or_init(|| Box::new(Machine { support, simulator, cpuid, quoting }));
    signals::catch();
    let driver: &'static dyn Driver = match simulator {
        Some(simulator) => simulator,
        None => Box::leak(Box::new(Hardware::new(support).unwrap_or_else(|problem| give_up(problem)))),
    };

    let built = build(driver, &launch).unwrap_or_else(|problem| give_up(problem));
    ENCLAVE.get_or_init(|| Box::new(built));
    serve::init(launch.threads + 1, launch.exitless, config.stats, server);
    threads::run_first(&Parcel {
        offer: [launch.offer.as_ptr() as usize, launch.offer.len()],
        cpuid: [machine.cpuid.as_ptr() as usize, machine.cpuid.len()],
        host_user: start().host_user,
        host_group: start().host_group,
        cpu_count: start().cpu_count.min(8 * size_of::<CpuSet>() as u32).into(),
    })
}

fn build(driver: &'static dyn Driver, launch: &Launch) -> core::result::Result<Enclave, EnclaveProblem> {
    let unreadable = |error| EnclaveProblem::LaunchFailed(format!("the signed manifest can't be read ({error:?})"));
    let parts = launch.parts;
    let extents = [parts.pal, parts.libos, parts.measured, parts.sigstruct];
    let (window, [trusted_pal, libos, measured, signatures]) =
        map_parts(launch.signed_mount, extents).map_err(unreadable)?;
    let (size, threads, debug) = (launch.enclave_size, launch.threads, launch.debug);
    let blueprint = Blueprint { parts: Parts { pal: trusted_pal, libos, measured }, signatures, size, threads, debug };
    let enclave = Enclave::build(driver, &machine().cpuid, &blueprint);
    // SAFETY: the parts were only borrowed for the build.
    let _ = unsafe { pal().virt_mem_free(window) };
    enclave
}

/// Maps the signed manifest's parts, where the threads' frames will be.
fn map_parts(mount: usize, extents: [Extent; 4]) -> Result<(Range, [&'static [u8]; 4])> {
    let place = Place {
        base: start().mounts.get(mount).ok_or(Error::NotFound)?,
        path: b""[..].into(),
        resolve: Resolve::Plain,
    };
    let (access, mode, flags) = (Access::Read, StreamMode::empty(), OpenFlags::empty());
    let file = pal().stream_open(&Uri::File(FileOpen { place, access, mode, flags, create: Create::No }))?.stream;
    let first = extents.iter().map(|extent| extent.offset).min().unwrap_or(0);
    let end = extents.iter().map(|extent| extent.offset.saturating_add(extent.len)).max().unwrap_or(0);
    let mut metadata = Metadata::default();
    pal().stream_attr_query_by_handle(&file, Query::Metadata(&mut metadata))?;
    if end > metadata.size || end - first > host::spare_range().len() as u64 / 2 {
        return Err(Error::TooLarge);
    }
    let range = Range::at(host::spare_range().start, ((end - first) as usize).next_multiple_of(PAGE_SIZE));
    // SAFETY: nothing else is in the range yet, and each part lies in it. If the file changes, so does MRENCLAVE.
    unsafe {
        pal().stream_map(&file, first, &Mapping { range, protection: Protection::READ, flags: MapFlags::POPULATE })?;
        let bytes = |Extent { offset, len }| {
            core::slice::from_raw_parts((range.start + (offset - first) as usize) as *const u8, len as usize)
        };
        Ok((range, extents.map(bytes)))
    }
}

/// The host's part in a change that the enclave makes to its pages.
pub fn pages(range: Range, request: PageRequest) -> Result<()> {
    enclave().change_pages(range, request)
}

/// Asks the platform's quoting enclave, or the simulator's.
pub fn quote(request: Quote<'_>) -> Result<Vec<u8>> {
    match (machine().quoting, machine().simulator, request) {
        (Some(service), _, request) => aesm::ask(service, request).map_err(|why| {
            serve::tell_problem(EnclaveProblem::Attestation(format!("the quoting service (aesmd) {why}")));
            Error::Io
        }),
        (None, Some(_), Quote::Target) => Ok(sim::keys::quoting_target()),
        (None, Some(_), Quote::Of(report)) => sim::keys::quote(report).ok_or(Error::Invalid),
        (None, None, _) => Err(Error::NotFound),
    }
}
