//! The stream to the launcher, which is the host. Unless the enclave is for debugging, the launcher learns nothing
//! here that it couldn't see anyway, and can order no more than an operator would.

use crate::buffers::{Sinks, Sources};
use crate::object::Object;
use crate::{attestation, shield};
use pal_abi::launch::{MAX_MESSAGE, Order, Report, VaultNews};
use pal_abi::{Error, Result, Transfer};

/// HUP, INT, QUIT, KILL, USR1, USR2, TERM, CONT, STOP, TSTP, TTIN, TTOU and WINCH: a program expects these from outside
/// at any time. The others claim that something happened inside, such as a fault, a timer's expiry or a child's end.
const OPERATORS_SIGNALS: [u8; 13] = [1, 2, 3, 9, 10, 12, 15, 18, 19, 20, 21, 22, 28];

const WITHHELD: &[u8] = b"(name withheld)";

pub struct Launcher;

impl Object for Launcher {
    /// Never waits.
    fn read(&self, _: &Transfer, sinks: &mut Sinks<'_>) -> Result<usize> {
        loop {
            let order = shield::call(&sgx_calls::Order)?;
            if shield::is_debug() || is_operators(order) {
                return sinks.fill(&postcard::to_allocvec(&order).or(Err(Error::Io))?);
            }
        }
    }

    fn write(&self, _: &Transfer, sources: &mut Sources<'_>) -> Result<usize> {
        let message = sources.take_vec(MAX_MESSAGE)?;
        let report = postcard::from_bytes(&message).or(Err(Error::Invalid))?;
        if let Report::Vault(mount, VaultNews::Root(root)) = report {
            attestation::keep_root(mount as usize, root);
        }
        shield::report(&report);
        Ok(message.len())
    }
}

fn is_operators(order: Order) -> bool {
    matches!(order, Order::Signal(signal) | Order::GroupSignal(signal) | Order::TerminalSignal(signal)
        if OPERATORS_SIGNALS.contains(&signal))
}

/// What of `report` may leave the enclave. A kind that isn't named here stays inside.
pub fn censor(report: &Report, debug: bool) -> Option<Report> {
    match report {
        _ if debug => Some(report.clone()),
        // The first line says where in the code, and the rest may hold the guest's data.
        Report::Panicked(text) => {
            let place = text.lines().next().filter(|line| line.starts_with("panicked at "));
            Some(Report::Panicked(place.unwrap_or_default().into()))
        }
        // Names in an encrypted mount are secret too.
        Report::Vault(mount, VaultNews::Damaged(Some(_))) => {
            Some(Report::Vault(*mount, VaultNews::Damaged(Some(WITHHELD.into()))))
        }
        // These repeat the manifest, what the host itself answered, or what the exit status will say.
        Report::StartFailed { .. }
        | Report::ListenDenied(..)
        | Report::ConnectDenied(..)
        | Report::PrivateServer(..)
        | Report::SharingRefused
        | Report::LimitReached(_)
        | Report::Vault(..)
        | Report::Stopped(_)
        | Report::Killed(_)
        | Report::EnclaveProblem(_) => Some(report.clone()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use pal_abi::launch::{Denial, Stats};

    #[test]
    fn paths_counts_and_a_panics_text_stay_inside() {
        let denied = Report::Denied { denial: Denial::Hidden, path: b"/tmp/secret".into() };
        for report in [denied, Report::Stats(Stats::default())] {
            assert_eq!((censor(&report, false), censor(&report, true)), (None, Some(report)));
        }
        let damaged = |path| Report::Vault(0, VaultNews::Damaged(path));
        assert_eq!(censor(&damaged(Some(b"secret".into())), false), Some(damaged(Some(WITHHELD.into()))));
        let panic = Report::Panicked("panicked at a.rs:1:2:\nsecret".into());
        assert_eq!(censor(&panic, false), Some(Report::Panicked("panicked at a.rs:1:2:".into())));
    }

    #[test]
    fn the_host_cannot_fake_a_fault_a_timer_or_a_child() {
        assert!([4, 8, 11, 13, 14, 17, 34].iter().all(|&signal| !is_operators(Order::GroupSignal(signal))));
        assert!(is_operators(Order::Signal(15)) && is_operators(Order::TerminalSignal(2)));
    }
}
