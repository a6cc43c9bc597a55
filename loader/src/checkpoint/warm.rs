//! `graphene-run --checkpoint`: the launcher takes a warm checkpoint when its program asks.

use super::{Destination, take};
use crate::control::{Name, Sandbox};
use crate::error::{Error, Result, fail, reason};
use linux_sandbox::Ending;
use std::path::Path;
use std::sync::{Arc, OnceLock};

pub struct Offer {
    name: Name,
    destination: Option<Destination>,
    /// Set before the sandbox is ended.
    failure: Arc<OnceLock<Error>>,
}

impl Offer {
    /// A sandbox that has no name is given one.
    pub fn new(path: &Path, name: &mut Option<Name>) -> Result<Self> {
        if path == Path::new("-") {
            fail!("--checkpoint: standard output is the program's; give a file");
        }
        let spare = Name::new(format!("warm-{:08x}", u32::from_le_bytes(super::random()?)).as_ref())?;
        let destination = Some(Destination::open(path).map_err(|error| error.at("--checkpoint"))?);
        Ok(Self { name: name.get_or_insert(spare).clone(), destination, failure: Arc::default() })
    }

    /// The program has asked. The launcher must go on answering meanwhile.
    pub fn accept(&mut self) {
        let Some(destination) = self.destination.take() else { return };
        let (name, failure) = (self.name.clone(), self.failure.clone());
        let work = move || match Sandbox::find(&name).and_then(|sandbox| take(sandbox, destination, None, true)) {
            Ok(taken) => drop(taken.retire()),
            Err(error) => {
                let _ = failure
                    .set(Error(error.0.replace(", which runs on", "").replace(&format!("; {name} runs on"), "")));
                let _ = Sandbox::find(&name).and_then(|sandbox| sandbox.kill());
            }
        };
        if let Err(error) = std::thread::Builder::new().spawn(work) {
            crate::text::say(&format!("--checkpoint: can't start a thread: {}", reason(&error)));
            std::process::exit(crate::error::OWN_ERROR.into());
        }
    }

    /// For a sandbox that has ended in another way than by its checkpoint.
    pub fn explain(&self, ending: Ending) -> Result<()> {
        match self.failure.get() {
            Some(failure) => fail!("{}", failure.0),
            None if ending == Ending::Exited(0) => {
                fail!(
                    "--checkpoint: nothing was written, since the program ended; it must read /dev/graphene/checkpoint"
                )
            }
            None => Ok(()),
        }
    }
}
