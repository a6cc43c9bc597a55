//! Typed guest addresses.

use super::{read_bytes, sink, source, write_bytes};
use crate::errno::{Errno, Result};
use alloc::vec::Vec;
use core::marker::PhantomData;
use pal_abi::{PAGE_SIZE, Sink, Source};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The longest path, with its NUL.
pub const PATH_MAX: usize = 4096;

/// The guest's address of a `T`, which need not be aligned, mapped, or anything else.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct GuestPtr<T>(usize, PhantomData<fn() -> T>);

impl<T> Clone for GuestPtr<T> {
    fn clone(&self) -> Self {
        *self
    }
}
impl<T> Copy for GuestPtr<T> {}

impl<T> Default for GuestPtr<T> {
    fn default() -> Self {
        Self::new(0)
    }
}

impl<T> GuestPtr<T> {
    pub const fn new(address: usize) -> Self {
        Self(address, PhantomData)
    }

    pub fn address(self) -> usize {
        self.0
    }

    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    pub fn cast<U>(self) -> GuestPtr<U> {
        GuestPtr::new(self.0)
    }

    /// The address of element `index` of an array that starts here.
    pub fn at(self, index: usize) -> Self {
        Self::new(self.0.saturating_add(index.saturating_mul(size_of::<T>())))
    }
}

impl<T: FromBytes + IntoBytes> GuestPtr<T> {
    #[inline]
    pub fn read(self) -> Result<T> {
        let mut value = T::new_zeroed();
        read_bytes(self.0, value.as_mut_bytes())?;
        Ok(value)
    }

    /// `None` for a null pointer.
    #[inline]
    pub fn read_optional(self) -> Result<Option<T>> {
        if self.is_null() { Ok(None) } else { self.read().map(Some) }
    }

    /// The caller bounds `count`: that much memory is allocated.
    pub fn read_array(self, count: usize) -> Result<Vec<T>> {
        let mut values = Vec::new();
        values.try_reserve_exact(count).map_err(|_| Errno::ENOMEM)?;
        values.resize_with(count, T::new_zeroed);
        read_bytes(self.0, values.as_mut_slice().as_mut_bytes())?;
        Ok(values)
    }

    /// Reads a structure that grows with Linux's versions, of which the guest knows `size` bytes. Fields that it
    /// doesn't know are zero, and those that we don't know must be.
    pub fn read_extensible(self, size: usize) -> Result<T> {
        if size > PAGE_SIZE {
            return Err(Errno::E2BIG);
        }
        let mut bytes = self.cast::<u8>().read_array(size)?;
        if bytes.iter().skip(size_of::<T>()).any(|byte| *byte != 0) {
            return Err(Errno::E2BIG);
        }
        bytes.resize(size_of::<T>(), 0);
        T::read_from_bytes(&bytes).map_err(|_| Errno::EINVAL)
    }
}

impl<T: IntoBytes + Immutable> GuestPtr<T> {
    #[inline]
    pub fn write(self, value: &T) -> Result<()> {
        write_bytes(self.0, value.as_bytes())
    }

    /// Does nothing for a null pointer.
    #[inline]
    pub fn write_optional(self, value: &T) -> Result<()> {
        if self.is_null() { Ok(()) } else { self.write(value) }
    }

    pub fn write_array(self, values: &[T]) -> Result<()> {
        write_bytes(self.0, values.as_bytes())
    }
}

/// Bytes that a call reads. The next argument is their number.
#[derive(Clone, Copy)]
pub struct InBytes(pub usize);

impl InBytes {
    pub fn source(self, len: usize) -> Result<Source<'static>> {
        source(self.0, len)
    }

    /// The caller bounds `len`.
    pub fn read(self, len: usize) -> Result<Vec<u8>> {
        GuestPtr::new(self.0).read_array(len)
    }
}

/// Bytes that a call fills. Its result is their number.
#[derive(Clone, Copy)]
pub struct OutBytes(pub usize);

impl OutBytes {
    pub fn sink(self, len: usize) -> Result<Sink<'static>> {
        sink(self.0, len)
    }

    pub fn write(self, bytes: &[u8]) -> Result<()> {
        write_bytes(self.0, bytes)
    }
}

/// The address of a string that ends with NUL.
#[derive(Clone, Copy)]
pub struct GuestStr(pub usize);

impl GuestStr {
    /// Enough for nearly every path, and cheap to clear.
    const SHORT: usize = 192;

    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    /// Copies from `offset` until `buffer` is full or holds a NUL, and gives the NUL's index.
    fn fill(self, offset: usize, buffer: &mut [u8]) -> Result<Option<usize>> {
        let mut filled = 0;
        while filled < buffer.len() {
            let address = self.0.checked_add(offset + filled).ok_or(Errno::EFAULT)?;
            // The page after the string's last may be unmapped.
            let end = buffer.len().min(filled + (PAGE_SIZE - address % PAGE_SIZE).min(64));
            read_bytes(address, &mut buffer[filled..end])?;
            if let Ok(text) = core::ffi::CStr::from_bytes_until_nul(&buffer[filled..end]) {
                return Ok(Some(filled + text.count_bytes()));
            }
            filled = end;
        }
        Ok(None)
    }

    /// The string, cut to `limit` bytes.
    pub fn read_prefix(self, limit: usize) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < limit {
            let start = text.len();
            text.resize(limit.min(2 * start + 64), 0);
            if let Some(len) = self.fill(start, &mut text[start..])? {
                text.truncate(start + len);
                break;
            }
        }
        Ok(text)
    }

    /// The string, or `ENAMETOOLONG` unless it fits in `limit` bytes with its NUL.
    pub fn read(self, limit: usize) -> Result<Vec<u8>> {
        Some(self.read_prefix(limit)?).filter(|text| text.len() < limit).ok_or(Errno::ENAMETOOLONG)
    }

    /// Lends the string to `body` as a path. A short one needs no allocation.
    #[inline]
    pub fn with_path<T>(self, body: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let mut short = [0; Self::SHORT];
        let long;
        body(match self.fill(0, &mut short)? {
            Some(len) => &short[..len],
            None => {
                long = self.read(PATH_MAX)?;
                &long
            }
        })
    }
}
