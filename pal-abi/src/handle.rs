//! Ownership of a host object.

/// A stream, event, mutex, thread, process or page store. Dropping the handle releases the object.
///
/// Only the PAL that made a handle knows what its value means.
#[repr(C)]
#[derive(Debug)]
pub struct Handle {
    value: u64,
    release: Option<unsafe extern "C" fn(u64)>,
}

impl Handle {
    /// No object. Every call refuses it with [`Error::BadHandle`](crate::Error::BadHandle).
    pub const NONE: Self = Self { value: 0, release: None };

    /// For PALs: a handle that calls `release(value)` when dropped.
    ///
    /// # Safety
    /// `value` must be non-zero and mean a live object to the PAL, and `release` must be sound to call on it
    /// once, from any thread.
    pub const unsafe fn new(value: u64, release: Option<unsafe extern "C" fn(u64)>) -> Self {
        Self { value, release }
    }

    /// For PALs: the value that the handle was made with.
    pub const fn value(&self) -> u64 {
        self.value
    }

    /// Whether it was made with this function, which tells whose it is.
    #[inline(always)]
    pub fn is_released_by(&self, release: unsafe extern "C" fn(u64)) -> bool {
        self.release.is_some_and(|own| core::ptr::fn_addr_eq(own, release))
    }

    /// The handle, unless it is [`Handle::NONE`].
    pub fn into_option(self) -> Option<Self> {
        (self.value != 0).then_some(self)
    }
}

impl Default for Handle {
    fn default() -> Self {
        Self::NONE
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: `new`'s caller vouched for one such call, and a handle is dropped once.
            unsafe { release(self.value) }
        }
    }
}
