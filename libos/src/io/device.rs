//! Devices of the host's that the policy grants. The stream that stands for one only tells when it is ready.

use crate::errno::{Errno, Result, ensure};
use crate::file::{File, FileOps, Io, OpenFlags, Pollable, is_nonblocking};
use crate::fs::synthetic::Synthetic;
use crate::fs::{self, Location};
use crate::guest::{self, Sinks, Sources};
use crate::host::{self, launcher, pal};
use crate::ipc::cell::Cell;
use crate::snapshot::saved_fields;
use crate::task::Task;
use crate::time::MILLISECOND;
use alloc::sync::Arc;
use alloc::vec;
use pal_abi::launch::{Denial, Report};
use pal_abi::{
    Deadline, Device, DeviceCall, FileKind, Handle, Ioctl, MAX_DEVICE_TRANSFER, Metadata, Position, Query, Readiness,
    Sink, Source, Uri, Wait, WaitItem,
};

/// The root of a device's mount.
pub struct DeviceNode {
    /// In the config.
    pub mount: u32,
    pub writable: bool,
    pub number: (u32, u32),
}

impl Synthetic for DeviceNode {
    fn kind(&self) -> FileKind {
        FileKind::CharDevice
    }

    fn device_number(&self) -> (u32, u32) {
        self.number
    }

    fn open(&self, task: &Task, here: &Location, flags: OpenFlags) -> Result<Option<Arc<File>>> {
        if flags.can_write() && !self.writable {
            launcher::report(&Report::Denied { denial: Denial::ReadOnly, path: here.describe(task) });
            return Err(Errno::EROFS);
        }
        let mode = Cell::new([flags.contains(OpenFlags::O_NONBLOCK).into(), 0, 0, 0]);
        let device = HostDevice { stream: host::open(&Uri::Device(Device::Granted(self.mount)))?, mode };
        // One that is withdrawn is like one that is unplugged.
        device.call(DeviceCall::Pace, &[], &mut []).map_err(|_| Errno::ENODEV)?;
        Ok(Some(File::new(device, flags, Some(here.clone()))))
    }
}

pub struct HostDevice {
    stream: Handle,
    mode: Cell,
}

saved_fields!(HostDevice { stream, mode });

impl HostDevice {
    fn call(&self, call: DeviceCall, input: &[u8], output: &mut [u8]) -> Result<usize> {
        host::query(&self.stream, Query::Device(call, input.into(), output.into())).map(|value| value as usize)
    }

    fn read_now(&self, buffers: &[Sink<'_>], done: usize) -> Result<usize> {
        let mut bytes = vec![0; MAX_DEVICE_TRANSFER.min(buffers.total() - done)];
        let len = self.call(DeviceCall::Read(bytes.len() as u32), &[], &mut bytes)?;
        buffers.scatter(done, bytes.get(..len).ok_or(Errno::EIO)?)
    }

    fn blocks(&self, task: &Task) -> Result<bool> {
        Ok(!is_nonblocking(&self.mode.get(task)?))
    }

    fn wait(&self, task: &Task, interest: Readiness, deadline: Deadline) -> Result<()> {
        let (ready, wait) = (pal().stream_get_event(&self.stream, interest)?, Wait { deadline, interruptible: true });
        task.wait_in_host(|| pal().objects_wait_any([WaitItem::new(&ready)].as_mut_slice().into(), &wait)).map(drop)
    }

    /// Waits as a terminal's `VMIN` and `VTIME` say.
    fn read_patiently(&self, task: &Task, buffers: &[Sink<'_>]) -> Result<usize> {
        let pace = self.call(DeviceCall::Pace, &[], &mut [])?;
        let (least, patience) = (pace & 0xff, (pace >> 8) as u64 * 100 * MILLISECOND);
        if least > 1 && patience == 0 && buffers.total() >= least {
            // Such a terminal is ready only once it has them all.
            self.wait(task, Readiness::READ, Deadline::NEVER)?;
        }
        let mut done = 0;
        loop {
            let deadline = match (least, done) {
                (0, _) => task.deadline_after(patience),
                (_, 0) => Deadline::NEVER,
                _ => Deadline::monotonic(host::now(pal_abi::Clock::Monotonic) + patience),
            };
            let outcome = match self.read_now(buffers, done) {
                Ok(0) => return Ok(done),
                Err(Errno::EAGAIN) => self.wait(task, Readiness::READ, deadline),
                other => other.map(|len| done += len),
            };
            match outcome {
                Ok(()) if done == 0 || patience > 0 && done < least.min(buffers.total()) => {}
                Err(errno) if done == 0 && errno != Errno::ETIMEDOUT => return Err(errno),
                _ => return Ok(done),
            }
        }
    }
}

impl FileOps for HostDevice {
    fn read(&self, io: Io<'_>, buffers: &[Sink<'_>]) -> Result<usize> {
        ensure!(io.position == Position::Next, ESPIPE);
        if self.blocks(io.task)? { self.read_patiently(io.task, buffers) } else { self.read_now(buffers, 0) }
    }

    fn write(&self, io: Io<'_>, buffers: &[Source<'_>]) -> Result<usize> {
        ensure!(io.position == Position::Next, ESPIPE);
        let (blocks, mut done) = (self.blocks(io.task)?, io.task.restart.progress.take());
        while done < buffers.total() {
            let mut bytes = vec![0; MAX_DEVICE_TRANSFER.min(buffers.total() - done)];
            let outcome =
                match buffers.gather(done, &mut bytes).and_then(|_| self.call(DeviceCall::Write, &bytes, &mut [])) {
                    Ok(0) => break,
                    Err(Errno::EAGAIN) if blocks => self.wait(io.task, Readiness::WRITE, Deadline::NEVER),
                    other => other.map(|len| done += len),
                };
            match outcome {
                Ok(()) => {}
                Err(errno) if errno.is_restart() || done == 0 => {
                    io.task.restart.progress.set(done);
                    return Err(errno);
                }
                Err(_) => break,
            }
        }
        Ok(done)
    }

    fn metadata(&self, task: &Task, file: &File) -> Result<Metadata> {
        fs::metadata_of(task, file)
    }

    fn pollable(&self, _task: &Task) -> Pollable<'_> {
        Pollable::Host(&self.stream)
    }

    /// One that can't be relayed still goes to the host, which refuses it and takes note.
    fn ioctl(&self, task: &Task, file: &File, request: u32, argument: usize) -> Result<usize> {
        let (input, output) = Ioctl::of(request).map_or((0, 0), |ioctl| (ioctl.input, ioctl.output));
        let (mut input, mut output) = (vec![0; input], vec![0; output]);
        if !input.is_empty() {
            guest::read_bytes(argument, &mut input)?;
        }
        let result = self.call(DeviceCall::Control(request, argument as u32), &input, &mut output);
        if let (Err(Errno::EACCES), Some(here)) = (result, file.location()) {
            launcher::report(&Report::IoctlDenied(here.describe(task), request));
        }
        let result = result?;
        if !output.is_empty() {
            guest::write_bytes(argument, &output)?;
        }
        Ok(result)
    }

    fn description(&self) -> Option<&Cell> {
        Some(&self.mode)
    }
}
