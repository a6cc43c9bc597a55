//! The only code that touches a thread's frame after launch.
//!
//! No reference is ever made to the frame's bytes. They are copied, and what was checked is never read from there again.

use crate::buffers::{Sinks, Sources};
use crate::machine::{copy::copy, thread};
use core::marker::PhantomData;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use pal_abi::{Error, Result};
use postcard::ser_flavors::Flavor;
use sgx_calls::{Call, Frame, MAX_DATA, MAX_REPLY, MAX_REQUEST, Stage};

/// How often to look whether a worker has taken a call: about as long as an exit takes.
const OFFER_SPINS: u32 = 400;
/// How often to look whether it has finished, before leaving the enclave to sleep.
const SERVICE_SPINS: u32 = 4000;

/// The calling thread's frame. Until the last byte is out of it, the thread may take no lock and allocate nothing,
/// since either could make another call.
pub struct Line {
    frame: &'static Frame,
    /// The bytes of data that were put, or taken, so far.
    at: usize,
    same_thread: PhantomData<*const ()>,
}

impl Line {
    pub fn own() -> Self {
        Self { frame: thread::frame(), at: 0, same_thread: PhantomData }
    }

    /// The address of the next `len` bytes of data.
    fn advance(&mut self, len: usize) -> *mut u8 {
        assert!(len <= MAX_DATA - self.at, "a call's data fits its frame");
        self.at += len;
        self.frame.data.get().cast::<u8>().wrapping_add(self.at - len)
    }

    pub fn put(&mut self, bytes: &[u8]) {
        // SAFETY: the bytes lie in the frame, which is outside the enclave and so holds none of its values.
        unsafe { self.advance(bytes.len()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    /// Puts as much of `sources` as fits, and gives its length.
    pub fn gather(&mut self, sources: &mut Sources<'_>) -> Result<usize> {
        let len = sources.len().min(MAX_DATA - self.at);
        // SAFETY: as for `put`.
        unsafe { sources.copy_to(self.advance(len) as usize, len) }
    }

    pub fn take(&mut self, bytes: &mut [u8]) {
        // SAFETY: as for `put`. Whatever the host writes meanwhile, any value is a valid byte. The copy is in assembly
        // so that the compiler can't read the frame in place of `bytes` later.
        unsafe { copy(bytes.as_mut_ptr() as usize, self.advance(bytes.len()) as usize, bytes.len()) };
    }

    pub fn scatter(&mut self, len: usize, sinks: &mut Sinks<'_>) -> Result<usize> {
        sinks.copy_from(self.advance(len) as usize, len)
    }

    /// Makes a call with the data that was put, and gives a copy of the encoded reply. Its data can be taken next.
    pub fn exchange<C: Call>(&mut self, request: &C, wants_attention: bool, exitless: bool) -> Result<[u8; MAX_REPLY]> {
        let frame = self.frame;
        let len = postcard::serialize_with_flavor(request, Encoder { frame, len: 0 }).map_err(|_| Error::TooLarge)?;
        frame.call.store(C::NUMBER as u32, Relaxed);
        frame.request_len.store(len as u32, Relaxed);
        frame.wants_attention.store(wants_attention.into(), Relaxed);
        if !(exitless && self.is_served_by_worker()) {
            thread::leave();
        }
        frame.stage.store(Stage::Idle as u32, Relaxed);
        self.at = 0;
        let mut reply = [0; MAX_REPLY];
        // SAFETY: as for `take`.
        unsafe { copy(reply.as_mut_ptr() as usize, frame.reply.get() as usize, MAX_REPLY) };
        Ok(reply)
    }

    fn is_served_by_worker(&self) -> bool {
        let stage = &self.frame.stage;
        let leaves = |now: Stage, spins| {
            (0..spins).any(|_| {
                core::hint::spin_loop();
                stage.load(Acquire) != now as u32
            })
        };
        stage.store(Stage::Offered as u32, Release);
        let is_taken = leaves(Stage::Offered, OFFER_SPINS)
            || stage.compare_exchange(Stage::Offered as u32, Stage::Idle as u32, Acquire, Acquire).is_err();
        is_taken && leaves(Stage::Taken, SERVICE_SPINS)
    }
}

/// Writes a request straight into the frame.
struct Encoder {
    frame: &'static Frame,
    len: usize,
}

impl Flavor for Encoder {
    type Output = usize;

    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        if self.len == MAX_REQUEST {
            return Err(postcard::Error::SerializeBufferFull);
        }
        // SAFETY: as for `Line::put`.
        unsafe { self.frame.request.get().cast::<u8>().add(self.len).write_volatile(byte) };
        self.len += 1;
        Ok(())
    }

    fn finalize(self) -> postcard::Result<usize> {
        Ok(self.len)
    }
}
