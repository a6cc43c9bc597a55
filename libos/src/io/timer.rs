//! timerfd.

use super::stream::read_host;
use crate::errno::{Result, ensure};
use crate::file::{File, FileOps, Io, OpenFlags, Pollable};
use crate::guest::Sinks;
use crate::host;
use crate::snapshot::saved_fields;
use crate::task::Task;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::Cell;
use pal_abi::{Change, Clock, Device, Handle, Metadata, Position, Query, Sink, TimerSetting, Uri, Whence};

pub struct Timer(Handle);

saved_fields!(Timer { 0 });

impl Timer {
    pub fn open(clock: Clock, flags: OpenFlags) -> Result<Arc<File>> {
        let handle = host::open(&Uri::Device(Device::Timer(clock)))?;
        flags.apply_to_new(&handle)?;
        Ok(File::new(Self(handle), flags | OpenFlags::O_RDWR, None))
    }

    pub fn setting(&self, _task: &Task) -> Result<TimerSetting> {
        let mut setting = TimerSetting::default();
        host::query(&self.0, Query::Timer(&mut setting))?;
        Ok(setting)
    }

    /// Gives the old setting.
    pub fn set(&self, _task: &Task, setting: TimerSetting) -> Result<TimerSetting> {
        let old = Cell::default();
        host::change(&self.0, &Change::Timer(setting, &old))?;
        Ok(old.get())
    }
}

impl FileOps for Timer {
    fn read(&self, io: Io<'_>, buffers: &[Sink<'_>]) -> Result<usize> {
        ensure!(io.position == Position::Next, ESPIPE);
        ensure!(buffers.total() >= size_of::<u64>(), EINVAL);
        read_host(&self.0, io, buffers)
    }

    fn seek(&self, _task: &Task, _whence: Whence, _offset: i64) -> Result<u64> {
        Ok(0)
    }

    fn metadata(&self, _task: &Task, _file: &File) -> Result<Metadata> {
        Ok(super::anonymous_metadata())
    }

    fn describe(&self) -> Vec<u8> {
        b"anon_inode:[timerfd]".into()
    }

    fn pollable(&self, _task: &Task) -> Pollable<'_> {
        Pollable::Host(&self.0)
    }

    fn host_stream(&self) -> Result<Option<&Handle>> {
        Ok(Some(&self.0))
    }
}
