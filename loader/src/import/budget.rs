//! Runs a template's work in a child process, since a failed allocation ends the process that made it.

use crate::error::{Error, Result, fail, reason};
use rustix::process::{Resource, Rlimit, WaitOptions, getrlimit, setrlimit, waitpid};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::thread;

/// An expression can be as deep as a template is long, and is compiled by recursion.
const STACK_SIZE: u64 = 1 << 30;
const MAX_MIB: u64 = 256;
const MAX_SECONDS: u64 = 30;

/// Gives the result of `work`, which renders the template `name`. There must be one thread.
pub fn within<T: Serialize + DeserializeOwned + Send>(
    name: &str,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    let failed = |error: io::Error| Error(format!("can't start to render {name}: {}", reason(&error)));
    let (reader, mut writer) = io::pipe().map_err(failed)?;
    let child = linux_sandbox::container::spawn(0, &[writer.as_raw_fd()], move || {
        let outcome = limited(work).map_err(failed).and_then(|outcome| outcome).map_err(|error| error.0);
        writer.write_all(&serde_json::to_vec(&outcome).unwrap_or_default()).is_err().into()
    });
    let child = child.map_err(failed)?;
    let outcome = serde_json::from_reader::<_, std::result::Result<T, String>>(io::BufReader::new(reader));
    let _ = waitpid(Some(child.id), WaitOptions::empty());
    match outcome {
        Ok(outcome) => outcome.map_err(Error),
        Err(_) => fail!("{name} takes more than {MAX_MIB} MiB of memory or {MAX_SECONDS} seconds to render"),
    }
}

fn limited<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    for (resource, most) in
        [(Resource::Data, STACK_SIZE + (MAX_MIB << 20)), (Resource::Cpu, MAX_SECONDS), (Resource::Core, 0)]
    {
        let most = Some(most.min(getrlimit(resource).current.unwrap_or(most)));
        setrlimit(resource, Rlimit { current: most, maximum: most })?;
    }
    // The runtime's last words would only confuse.
    rustix::stdio::dup2_stderr(File::create("/dev/null")?)?;
    thread::scope(|scope| {
        let worker = thread::Builder::new().stack_size(STACK_SIZE as usize).spawn_scoped(scope, work)?;
        worker.join().map_err(|_| io::Error::other("the template engine failed"))
    })
}
