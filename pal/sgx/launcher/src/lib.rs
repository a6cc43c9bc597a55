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
    plan.config
        .mounts
        .push(Mount { path: SIGNED_PATH.into(), kind: MountKind::Host { writable: false, cached: true } });
    plan.sources.push(Some(MountSource { path, unprivileged: false }));

    let sgx_signing::policy::Enclave { size, threads, debug, exitless } = signed.policy.enclave;
    let cpuid = sgx_layout::cpuid::of_this_processor();
    let launch = Launch { backend, enclave_size: size, threads, debug, exitless, parts: signed.parts, cpuid, offer };
    plan.config.program = launch.encode();
    plan.libos = UNTRUSTED;
    plan.enclave = Some(match backend {
        Backend::Hardware => Enclave::Hardware,
        Backend::Simulator(model) => Enclave::Simulated { rdtsc: model.edmm },
    });
    Ok(())
}
