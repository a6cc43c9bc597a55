//! Taking a checkpoint of a running sandbox.
//!
//! The body comes from the guest, and the policy from its launcher. The sandbox is paused for as long as the *line*
//! to it is open, so it goes on by itself if this process fails or is killed.

use super::meter::Meter;
use super::seal::Secret;
use super::writer::Writer;
use super::{CHUNK, DataKey, Description, Destination, Origin, cpu};
use crate::control::{Name, Request, Sandbox};
use crate::error::{Error, Result, fail, reason};
use crate::text::excerpt;
use linux_sandbox::control::Connection;
use pal_abi::launch::{Checkpoint, Progress};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// How long a sandbox has to pause. It is longer than the libOS's own patience, since that can say why.
const PATIENCE: Duration = Duration::from_secs(15);
/// How long it may then send nothing, as while it looks through memory that is all zeros.
const SILENCE: Timespec = Timespec { tv_sec: 600, tv_nsec: 0 };

/// A sandbox that is paused, and whose checkpoint is durable. It goes on when this is dropped.
pub struct Taken {
    _line: Connection,
    sandbox: Sandbox,
}

impl Taken {
    /// Ends it before it takes another step.
    pub fn retire(self) -> Result<()> {
        self.sandbox.end(&Request::Retire)
    }
}

pub fn take(sandbox: Sandbox, mut destination: Destination, key: Option<&DataKey>, is_warm: bool) -> Result<Taken> {
    let name = &sandbox.name;
    let broken = |error: io::Error| Error(format!("can't checkpoint {name}: {}", reason(&error)));
    let ((line, guests_line), (mut body, output)) = (Connection::pair().map_err(broken)?, io::pipe().map_err(broken)?);
    let _ = rustix::pipe::fcntl_setpipe_size(&body, CHUNK);
    let has_no_swap = rustix::system::sysinfo().totalswap == 0;
    let (secret, salt) = (Secret::find_or_make(), super::random()?);
    sandbox
        .ask::<()>(&Request::Checkpoint(Checkpoint { is_warm, has_no_swap }), &[guests_line.as_fd(), output.as_fd()])?;
    drop((guests_line, output));

    line.set_patience(Some(PATIENCE)).map_err(broken)?;
    hear(&line, name)?;
    let unwritten = |error| Error(format!("{}; {name} runs on", destination.failure(&error).0));
    let mut writer = Writer::start(&destination.file, key.map(|key| (key, salt))).map_err(unwritten)?;
    let (mut buffer, mut meter) = (vec![0; CHUNK / 4], Meter::new("saving", None));
    while let len @ 1.. = read_in_time(&mut body, &mut buffer).map_err(broken)? {
        writer.write(&buffer[..len]).map_err(unwritten)?;
        meter.advance(len);
    }
    let Progress::Saved { clock, processes, threads } = hear(&line, name)? else { fail!("{name} answers out of turn") };
    // It is asked for now, since a device's settings may have changed until the pause.
    let description = Description {
        origin: origin_of(&sandbox)?,
        graphene: env!("CARGO_PKG_VERSION").into(),
        taken: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
        is_warm,
        cpu_features: cpu::features(),
        clock,
        processes,
        threads,
    };
    writer.finish(&description, secret.as_ref()).map_err(unwritten)?;
    destination.commit().map_err(|error| Error(format!("{}; {name} runs on", destination.failure(&error).0)))?;
    Ok(Taken { _line: line, sandbox })
}

fn read_in_time(body: &mut io::PipeReader, buffer: &mut [u8]) -> io::Result<usize> {
    match retry_on_intr(|| poll(&mut [PollFd::new(body, PollFlags::IN)], Some(&SILENCE)))? {
        0 => Err(io::ErrorKind::TimedOut.into()),
        _ => body.read(buffer),
    }
}

fn hear(line: &Connection, name: &Name) -> Result<Progress> {
    match line.receive() {
        Ok((Progress::Refused(why), _)) => {
            fail!("can't checkpoint {name}, which runs on: {}", why.chars().take(1000).collect::<String>())
        }
        Ok((progress, _)) => Ok(progress),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => fail!(
            "can't checkpoint {name}, which runs on: its program doesn't pause; it may share its memory with a child, \
             wait in the host, or be in another checkpoint"
        ),
        Err(_) => fail!("can't checkpoint {name}: it has ended"),
    }
}

fn origin_of(sandbox: &Sandbox) -> Result<Origin> {
    let (mut json, (input, output)) = (Vec::new(), rustix::pipe::pipe().map_err(|error| Error(reason(&error.into())))?);
    sandbox.ask::<()>(&Request::Origin, &[output.as_fd()])?;
    drop(output);
    let _ = File::from(input).read_to_end(&mut json);
    serde_json::from_slice(&json).map_err(|error| Error(format!("{}: {}", sandbox.name, excerpt(&error.to_string()))))
}
