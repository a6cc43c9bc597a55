//! Launches an enclave. Its untrusted half takes the libOS's place in an ordinary sandbox, which so guards the host.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

#[cfg(feature = "trial")]
mod trial;

#[cfg(feature = "trial")]
pub use trial::{Trial, sign_and_run};

use linux_sandbox::{Enclave, MountSource, Plan};
use pal_abi::launch::{Mount, MountKind};
use sgx_manifest::{Backend, Launch, MAX_OFFER, Offer};
use sgx_signing::{Error, Result, Signed};
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

/// The trusted PAL's ELF image, for signing.
pub static ENCLAVE: &[u8] = include_bytes!(env!("SGX_ENCLAVE"));

/// The untrusted half's. It starts on a page, so that it can be mapped straight from this executable.
static UNTRUSTED: &[u8] = {
    #[repr(C, align(4096))]
    struct PageAligned<Bytes: ?Sized>(Bytes);
    static IMAGE: &PageAligned<[u8]> = &PageAligned(*include_bytes!(env!("SGX_UNTRUSTED")));
    &IMAGE.0
};

/// Where the untrusted half has the signed manifest. No manifest can mount anything there.
const SIGNED_PATH: &str = "/proc/signed";
/// The same for the socket of the quoting service.
const QUOTING_PATH: &str = "/proc/quoting";

/// Where Intel's `aesmd` listens.
const USUAL_SERVICE: &str = "/var/run/aesmd/aesm.socket";

/// The socket of the quoting service. The simulator has a quoting enclave of its own, unless one is named.
fn quoting_service(backend: Backend) -> Result<Option<PathBuf>> {
    let socket = |path: PathBuf| {
        path.canonicalize().ok().filter(|path| path.metadata().is_ok_and(|file| file.file_type().is_socket()))
    };
    match std::env::var_os("GRAPHENE_AESM_SOCKET").filter(|path| !path.is_empty()).map(PathBuf::from) {
        Some(path) => socket(path.clone()).map(Some).ok_or_else(|| {
            Error(format!("GRAPHENE_AESM_SOCKET is {}, which is no socket; start aesmd, or correct it", path.display()))
        }),
        None if backend == Backend::Hardware => Ok(socket(USUAL_SERVICE.into())),
        None => Ok(None),
    }
}

/// Makes `plan`, whose mounts are those of `signed`, run that enclave.
pub fn enclose(plan: &mut Plan, signed: &Signed, backend: Backend, offer: &Offer) -> Result<()> {
    signed.check_interface()?;
    let name = signed.path().display();
    if signed.contents.mrsigner().is_none() {
        return Err(Error(format!(
            "{name} isn't signed yet; finish with `graphene sign --public-key ... --signature ...`"
        )));
    }
    let offer = offer.encode();
    if offer.len() > MAX_OFFER {
        return Err(Error(format!(
            "the variables in `pass_env` are too long: an enclave takes {} KiB",
            MAX_OFFER >> 10
        )));
    }
    let path = signed.path().canonicalize().map_err(|error| Error(format!("can't find {name} again: {error}")))?;
    let signed_mount = plan.config.mounts.len();
    let mut mount = |guest: &str, path, writable: bool| {
        plan.config.mounts.push(Mount { path: guest.into(), kind: MountKind::Host { writable, cached: !writable } });
        plan.sources.push(Some(MountSource { path, unprivileged: false }));
    };
    mount(SIGNED_PATH, path, false);
    if let Some(socket) = quoting_service(backend)? {
        mount(QUOTING_PATH, socket, true);
    }

    let sgx_signing::policy::Enclave { size, threads, debug, exitless } = signed.policy.enclave;
    let cpuid = sgx_layout::cpuid::of_this_processor();
    let launch = Launch {
        backend,
        enclave_size: size,
        threads,
        debug,
        exitless,
        signed_mount,
        parts: signed.parts,
        cpuid,
        offer,
    };
    plan.config.program = launch.encode();
    plan.libos = UNTRUSTED;
    plan.enclave = Some(match backend {
        Backend::Hardware => Enclave::Hardware,
        Backend::Simulator(model) => Enclave::Simulated { rdtsc: model.edmm && !model.no_tsc },
    });
    Ok(())
}
