//! Runs any image in the libOS's place, in a simulated enclave.

use linux_sandbox::{Ending, MountSource, Plan};
use pal_abi::launch::{Mount, MountKind, Report};
use sgx_layout::Model;
use sgx_manifest::{Backend, Offer};
use sgx_signing::policy::Enclave;
use sgx_signing::{Draft, HostSide, Key, Signed, Trust};

/// How to sign and launch.
#[derive(Clone, Copy, Default)]
pub struct Trial {
    /// Whether the real processor runs it.
    pub hardware: bool,
    /// If not, the simulated one.
    pub model: Model,
    /// The enclave's shape.
    pub enclave: Enclave,
    /// Whether read-only mounts are hashed. Writable ones never are.
    pub trust: bool,
    /// An image to take the place of the untrusted half.
    pub untrusted: Option<&'static [u8]>,
}

/// Signs the image and the config of `plan`, and runs them as [`linux_sandbox::run`] does.
pub fn sign_and_run(mut plan: Plan, trial: &Trial, on_report: &mut dyn FnMut(Report)) -> Result<Ending, String> {
    let side = |(mount, source): (&Mount, &Option<MountSource>)| {
        let MountSource { path, unprivileged } = source.clone()?;
        let is_hashed = trial.trust && matches!(mount.kind, MountKind::Host { writable: false, .. });
        let trust = if is_hashed { Trust::Hashed } else { Trust::None };
        Some(HostSide { stored: path.clone(), path, system: unprivileged, trust })
    };
    let draft = Draft {
        pal: crate::ENCLAVE,
        libos: plan.libos,
        config: plan.config.clone(),
        hosts: plan.config.mounts.iter().zip(&plan.sources).map(side).collect(),
        enclave: trial.enclave,
        ..Draft::default()
    };
    let (mut contents, tree) = draft.assemble(&|_, _| ()).map_err(|error| error.0)?;
    let key = Key::parse(include_bytes!("../../signing/test-key.pem"));
    key.and_then(|key| contents.sign(&key)).map_err(|error| error.0)?;
    let file = tempfile::NamedTempFile::new().map_err(|error| error.to_string())?;
    std::fs::write(&file, contents.encode(&tree.bytes)).map_err(|error| error.to_string())?;

    let debug = trial.enclave.debug;
    let offer = Offer { trace: debug && plan.config.trace, stats: debug && plan.config.stats, ..Offer::default() };
    let signed = Signed::open(file.path()).map_err(|error| error.0)?;
    let backend = if trial.hardware { Backend::Hardware } else { Backend::Simulator(trial.model) };
    crate::enclose(&mut plan, &signed, backend, &offer).map_err(|error| error.0)?;
    plan.libos = trial.untrusted.unwrap_or(plan.libos);
    linux_sandbox::run(plan, on_report).map_err(|error| error.to_string())
}
