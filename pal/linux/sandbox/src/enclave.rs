//! What a sandbox needs when its picoprocesses host enclaves.

use crate::Error;
use linux_common::enclave::{HARDWARE, NO_RDTSC, SIMULATED};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use std::os::fd::{AsRawFd, OwnedFd};

const DEVICE: &str = "/dev/sgx_enclave";

/// What runs the enclaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Enclave {
    /// The processor, through the kernel's driver.
    Hardware,
    /// The simulator.
    Simulated {
        /// Whether RDTSC works.
        rdtsc: bool,
    },
}

impl Enclave {
    /// For the boot file.
    pub(crate) fn mode(self) -> u64 {
        match self {
            Self::Hardware => HARDWARE,
            Self::Simulated { rdtsc: true } => SIMULATED,
            Self::Simulated { rdtsc: false } => SIMULATED | NO_RDTSC,
        }
    }
}

/// The driver's device. Each opening of it is one enclave, so each picoprocess needs its own.
pub struct Device(pub OwnedFd);

fn open(path: &str) -> rustix::io::Result<OwnedFd> {
    fs::open(path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())
}

impl Device {
    /// While the host's files are still in view.
    pub fn find(enclave: Option<Enclave>) -> Result<Option<Self>, Error> {
        let explain = |error| {
            let fix = match error {
                Errno::ACCESS | Errno::PERM => "join the group that owns it, usually `sgx`",
                _ => "turn SGX on in the firmware, on Linux 5.11 or later, or try `--host sgx-sim`",
            };
            Error(format!("--host sgx can't open {DEVICE}: {error}; {fix}"))
        };
        (enclave == Some(Enclave::Hardware)).then(|| open(DEVICE).map(Self).map_err(explain)).transpose()
    }

    /// For the monitor, whose working directory is its `/proc/self/fd`.
    pub fn open_again(&self) -> rustix::io::Result<OwnedFd> {
        open(&self.0.as_raw_fd().to_string())
    }
}
