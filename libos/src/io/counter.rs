//! eventfd.

use super::stream::{read_host, write_host};
use crate::errno::{Result, ensure};
use crate::file::{File, FileOps, Io, OpenFlags, Pollable};
use crate::guest::{Sinks, Sources};
use crate::host::{self, pal};
use crate::snapshot::saved_fields;
use crate::task::Task;
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::{Device, Handle, Metadata, Position, Sink, Source, Transfer, TransferFlags, Uri, Whence};
use zerocopy::IntoBytes;

pub struct Counter(Handle);

saved_fields!(Counter { 0 });

impl Counter {
    pub fn open(initial: u64, is_semaphore: bool, flags: OpenFlags) -> Result<Arc<File>> {
        let handle = host::open(&Uri::Device(if is_semaphore { Device::Semaphore } else { Device::Counter }))?;
        if initial > 0 {
            let how = Transfer::next(TransferFlags::empty());
            pal().stream_write(&handle, &how, [initial.as_bytes().into()].as_slice().into())?;
        }
        flags.apply_to_new(&handle)?;
        Ok(File::new(Self(handle), flags | OpenFlags::O_RDWR, None))
    }
}

impl FileOps for Counter {
    fn read(&self, io: Io<'_>, buffers: &[Sink<'_>]) -> Result<usize> {
        ensure!(io.position == Position::Next, ESPIPE);
        ensure!(buffers.total() >= size_of::<u64>(), EINVAL);
        read_host(&self.0, io, buffers)
    }

    fn write(&self, io: Io<'_>, buffers: &[Source<'_>]) -> Result<usize> {
        ensure!(io.position == Position::Next, ESPIPE);
        ensure!(buffers.total() >= size_of::<u64>(), EINVAL);
        write_host(&self.0, io, buffers)
    }

    fn seek(&self, _task: &Task, _whence: Whence, _offset: i64) -> Result<u64> {
        Ok(0)
    }

    fn metadata(&self, _task: &Task, _file: &File) -> Result<Metadata> {
        Ok(super::anonymous_metadata())
    }

    fn describe(&self) -> Vec<u8> {
        b"anon_inode:[eventfd]".into()
    }

    fn pollable(&self, _task: &Task) -> Pollable<'_> {
        Pollable::Host(&self.0)
    }

    fn host_stream(&self) -> Result<Option<&Handle>> {
        Ok(Some(&self.0))
    }
}
