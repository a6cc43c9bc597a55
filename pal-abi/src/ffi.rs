//! Slices and results with a C layout.

use crate::Error;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};

/// A `&[T]`.
#[repr(C)]
pub struct Slice<'a, T> {
    start: *const T,
    len: usize,
    borrow: PhantomData<&'a [T]>,
}

/// A name or a path: any bytes but NUL.
pub type Bytes<'a> = Slice<'a, u8>;

// SAFETY: this is a `&[T]`, which may be sent when `T` is `Sync`.
unsafe impl<T: Sync> Send for Slice<'_, T> {}
// SAFETY: this is a `&[T]`, which may be shared when `T` is `Sync`.
unsafe impl<T: Sync> Sync for Slice<'_, T> {}

impl<T> Clone for Slice<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}
impl<T> Copy for Slice<'_, T> {}

impl<'a, T> From<&'a [T]> for Slice<'a, T> {
    fn from(items: &'a [T]) -> Self {
        Self { start: items.as_ptr(), len: items.len(), borrow: PhantomData }
    }
}

impl<T> Deref for Slice<'_, T> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        // SAFETY: the parts came from a slice that is still borrowed.
        unsafe { core::slice::from_raw_parts(self.start, self.len) }
    }
}

/// A `&mut [T]`.
#[repr(C)]
pub struct SliceMut<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T> From<&'a mut [T]> for SliceMut<'a, T> {
    fn from(items: &'a mut [T]) -> Self {
        Self { start: items.as_mut_ptr(), len: items.len(), borrow: PhantomData }
    }
}

impl<T> Deref for SliceMut<'_, T> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        // SAFETY: the parts came from a slice that is still borrowed.
        unsafe { core::slice::from_raw_parts(self.start, self.len) }
    }
}

impl<T> DerefMut for SliceMut<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the parts came from a slice that is still borrowed exclusively.
        unsafe { core::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

/// Memory that a call reads. It may be the guest's, and so unmapped or changing: the host never makes a
/// reference of it, and answers a fault with [`Error::BadAddress`], or a short count once some bytes have moved.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Source<'a> {
    address: usize,
    len: usize,
    borrow: PhantomData<&'a [u8]>,
}

impl Source<'_> {
    /// Memory known by its address alone.
    pub fn at(address: usize, len: usize) -> Self {
        Self { address, len, borrow: PhantomData }
    }

    /// The address and the length.
    pub fn parts(&self) -> (usize, usize) {
        (self.address, self.len)
    }
}

impl<'a> From<&'a [u8]> for Source<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::at(bytes.as_ptr() as usize, bytes.len())
    }
}

/// Memory that a call fills, under the same rules as a [`Source`].
#[repr(C)]
pub struct Sink<'a> {
    address: usize,
    len: usize,
    borrow: PhantomData<&'a mut [MaybeUninit<u8>]>,
}

impl Sink<'_> {
    /// Memory known by its address alone.
    ///
    /// # Safety
    /// No Rust value may live in the range.
    pub unsafe fn at(address: usize, len: usize) -> Self {
        Self { address, len, borrow: PhantomData }
    }

    /// The address and the length.
    pub fn parts(&self) -> (usize, usize) {
        (self.address, self.len)
    }
}

impl<'a> From<&'a mut [u8]> for Sink<'a> {
    fn from(bytes: &'a mut [u8]) -> Self {
        Self { address: bytes.as_mut_ptr() as usize, len: bytes.len(), borrow: PhantomData }
    }
}

/// A [`Result`](crate::Result) as it crosses the table.
#[repr(C, u32)]
pub enum Outcome<T> {
    /// The call's value.
    Done(T),
    /// Why there is none.
    Failed(Error),
}

impl<T> From<crate::Result<T>> for Outcome<T> {
    #[inline(always)]
    fn from(result: crate::Result<T>) -> Self {
        result.map_or_else(Self::Failed, Self::Done)
    }
}

impl<T> From<Outcome<T>> for crate::Result<T> {
    #[inline(always)]
    fn from(outcome: Outcome<T>) -> Self {
        match outcome {
            Outcome::Done(value) => Ok(value),
            Outcome::Failed(error) => Err(error),
        }
    }
}

/// The value of a call that returns only if it fails.
#[repr(C)]
pub struct Never {
    _cannot_be_made: u8,
}
