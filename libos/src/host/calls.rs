//! The PAL's calls, but with those on a vault's handle sent to [`vaults`], which the PAL knows nothing of.

use crate::vaults::{self, calls, is_ours};
use core::ops::Deref;
use pal_abi::*;

/// Each call that can be given a file is here. The others are the PAL's own.
#[derive(Clone, Copy)]
pub struct Calls(&'static Pal);

#[inline(always)]
pub fn pal() -> Calls {
    Calls(super::bare())
}

impl Deref for Calls {
    type Target = Pal;

    #[inline(always)]
    fn deref(&self) -> &Pal {
        self.0
    }
}

/// Keeps what is rare out of the way of what is inlined.
#[cold]
#[inline(never)]
fn aside<T>(call: impl FnOnce() -> T) -> T {
    call()
}

impl Calls {
    #[inline]
    pub fn stream_open(self, uri: &Uri<'_>) -> Result<Opened> {
        match uri {
            Uri::File(request) if is_ours(request.place.base) => aside(|| calls::open(request)),
            Uri::File(FileOpen { create: Create::Link(file), .. }) if is_ours(file) => Err(Error::CrossMount),
            Uri::Same(stream) if is_ours(stream) => aside(|| calls::duplicate(stream)),
            Uri::HostServer(file) if is_ours(file) => Err(Error::Denied),
            _ => self.0.stream_open(uri),
        }
    }

    #[inline(always)]
    pub fn stream_read(self, stream: &Handle, how: &Transfer, buffers: Slice<'_, Sink<'_>>) -> Result<usize> {
        if is_ours(stream) {
            aside(|| calls::read(stream, how, &buffers))
        } else {
            self.0.stream_read(stream, how, buffers)
        }
    }

    #[inline(always)]
    pub fn stream_write(self, stream: &Handle, how: &Transfer, buffers: Slice<'_, Source<'_>>) -> Result<usize> {
        if is_ours(stream) || how.source.is_some_and(|part| is_ours(part.file)) {
            return aside(|| calls::write(stream, how, &buffers));
        }
        self.0.stream_write(stream, how, buffers)
    }

    pub fn stream_flush(self, stream: &Handle, depth: Flush) -> Result<()> {
        if is_ours(stream) { calls::flush(stream, depth) } else { self.0.stream_flush(stream, depth) }
    }

    pub fn stream_set_length(self, stream: &Handle, change: &Resize) -> Result<()> {
        if is_ours(stream) { calls::set_length(stream, change) } else { self.0.stream_set_length(stream, change) }
    }

    #[inline(always)]
    pub fn stream_attr_query(self, place: &Place<'_>, query: Query<'_>) -> Result<u64> {
        if is_ours(place.base) {
            aside(|| calls::query_place(place, query))
        } else {
            self.0.stream_attr_query(place, query)
        }
    }

    #[inline]
    pub fn stream_attr_query_by_handle(self, object: &Handle, query: Query<'_>) -> Result<u64> {
        if is_ours(object) || matches!(query, Query::PathFrom(top, _) if is_ours(top)) {
            return aside(|| calls::query(object, query));
        }
        self.0.stream_attr_query_by_handle(object, query)
    }

    pub fn stream_attr_set_by_handle(self, object: &Handle, change: &Change<'_>) -> Result<u64> {
        match change {
            _ if is_ours(object) => calls::change(object, change),
            Change::Rename(rename) if is_ours(rename.to) => Err(Error::CrossMount),
            Change::Watch(watch) if is_ours(watch.stream) => Err(Error::NotPermitted),
            Change::WatchFile(file, _) if is_ours(file) => Err(Error::Unsupported),
            _ => self.0.stream_attr_set_by_handle(object, change),
        }
    }

    #[inline]
    pub fn stream_get_event(self, stream: &Handle, interest: Readiness) -> Result<Handle> {
        self.0.stream_get_event(if is_ours(stream) { calls::readiness_of(stream)? } else { stream }, interest)
    }

    /// A snapshot carries a vault's handles as bytes.
    pub fn rpc_send_handle(self, stream: &Handle, data: Bytes<'_>, handles: Slice<'_, &Handle>) -> Result<usize> {
        refuse_vaults(&handles).and_then(|()| self.0.rpc_send_handle(stream, data, handles))
    }

    pub fn sandbox_set_policy(self, policy: &Narrowing<'_>) -> Result<Created> {
        refuse_vaults(&policy.files)
            .and(refuse_vaults(&policy.streams))
            .and_then(|()| self.0.sandbox_set_policy(policy))
    }
}

fn refuse_vaults(handles: &[&Handle]) -> Result<()> {
    if handles.iter().any(|handle| vaults::is_ours(handle)) { Err(Error::Denied) } else { Ok(()) }
}
