//! Explains what went wrong with an enclave.

use super::clip;
use crate::error::{NOT_EXECUTABLE, OWN_ERROR};
use crate::paths;
use crate::text::show;
use linux_sandbox::Ending;
use pal_abi::launch::EnclaveProblem;

/// The most problems that are kept, and so said.
const MAX_PROBLEMS: usize = 32;

/// The different problems that enclaves have reported.
#[derive(Default)]
pub struct Problems(Vec<EnclaveProblem>);

impl Problems {
    /// Gives what is to be said at once. A program may ask for more memory than it needs, so that waits for a failure.
    pub fn record(&mut self, problem: EnclaveProblem) -> Option<String> {
        if self.0.contains(&problem) || self.0.len() == MAX_PROBLEMS {
            return None;
        }
        let line = (problem != EnclaveProblem::OutOfMemory).then(|| describe(&problem));
        self.0.push(problem);
        line
    }

    /// What is left to say once the program has failed.
    pub fn hints(&self) -> Option<String> {
        self.0.iter().find(|&problem| *problem == EnclaveProblem::OutOfMemory).map(describe)
    }

    /// If a problem kept the program from starting: how to end, and what is left to say.
    pub fn explain_end(&self, ending: Ending, never_ran: bool) -> Option<(Ending, Vec<String>)> {
        let status = match self.0.last()? {
            EnclaveProblem::UntrustedProgram(_) if never_ran => NOT_EXECUTABLE,
            // As on Linux, a program that can't be mapped dies of SIGSEGV.
            EnclaveProblem::FileChanged(_) if ending == Ending::Killed(libc::SIGSEGV as u8) => OWN_ERROR,
            _ if never_ran || ending == Ending::Exited(OWN_ERROR) => OWN_ERROR,
            _ => return None,
        };
        Some((Ending::Exited(status), self.hints().into_iter().collect()))
    }
}

fn describe(problem: &EnclaveProblem) -> String {
    let name = |path| clip(&show(paths::from_bytes(path)));
    match problem {
        EnclaveProblem::LaunchFailed(why) => format!("an enclave can't start: {}", clip(why)),
        EnclaveProblem::Faulted(what) => format!(
            "an enclave can't handle {}; a processor without SGX2 may not tell it of bad accesses to memory, \
             so look for one with `--host linux`",
            clip(what)
        ),
        EnclaveProblem::Attestation(words) => clip(words),
        EnclaveProblem::BadSignature => {
            "the enclave's signature doesn't hold: the signed manifest was edited or damaged; sign it again".into()
        }
        EnclaveProblem::Aborted(why) => {
            format!("an enclave ended itself, since its host misbehaved ({}); don't trust this host", clip(why))
        }
        EnclaveProblem::OutOfMemory => {
            "the enclave is too small for some memory that was asked for; if the program needed it, raise `enclave_size` \
             in [sgx], or with threads set MALLOC_ARENA_MAX=1 in `env`, and sign again"
                .into()
        }
        EnclaveProblem::OutOfThreads => {
            "the enclave has too few threads to start another; raise `threads` in [sgx], and sign again".into()
        }
        EnclaveProblem::FileChanged(path) => {
            format!(
                "the trusted file {} has changed or gone since it was signed, or can't be read; restore it, or sign again",
                name(path)
            )
        }
        EnclaveProblem::TreeChanged => {
            "the hashes in the signed manifest were edited or damaged; restore it, or sign again".into()
        }
        EnclaveProblem::UntrustedProgram(mount) => format!(
            "denied: running code from {} (it isn't trusted); move the code to a trusted mount, and sign again",
            name(mount)
        ),
    }
}
