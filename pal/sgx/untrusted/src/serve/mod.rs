//! Serves the enclave calls with the 39 calls of the Linux PAL.
//!
//! Nothing here is a guard. An enclave that abuses a call meets the sandbox, as any guest does.

mod attributes;
mod counts;
mod exitless;
mod streams;
mod threads;
mod transfer;

pub use counts::count_async_exit;
pub use threads::attach;
pub use transfer::tell_problem;

use crate::host::pal;
use crate::machine;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use once_cell::race::OnceBox;
use pal_abi::{Error, INTERRUPT, Result};
use serde::Deserialize;
use sgx_calls::*;

/// Puts the reply to a thread's call in its frame. The product's is [`answer`], and tests have others.
pub type Server = fn(thread: u32, frame: &Frame);

static SERVER: OnceBox<Server> = OnceBox::new();

/// Prepares for an enclave with this many threads. With `stats`, the launcher is told how often it was left.
pub fn init(threads: u32, exitless: bool, stats: bool, server: Server) {
    SERVER.get_or_init(|| server.into());
    threads::init(threads);
    counts::init(stats);
    if exitless {
        exitless::start_workers();
    }
}

/// `thread` has left the enclave for the call in `frame`.
pub fn call(thread: u32, frame: &Frame) {
    counts::count_exit();
    if !exitless::finish(thread, frame) {
        serve(thread, frame);
    }
}

fn serve(thread: u32, frame: &Frame) {
    SERVER.get().expect("`init` came first")(thread, frame);
}

/// A call that is being served.
pub struct Exchange<'a> {
    pub request: &'a [u8],
    pub reply: &'a mut [u8; MAX_REPLY],
    /// What goes with the request, and then what comes with the reply.
    pub data: &'a mut [u8; MAX_DATA],
}

impl<'a> Exchange<'a> {
    /// # Safety
    /// The frame's thread must be waiting for its reply, and there must be no other `Exchange` of the frame.
    pub unsafe fn of(frame: &'a Frame) -> Self {
        // SAFETY: the caller's promise leaves the three arrays to this.
        let (request, reply, data) =
            unsafe { (&*frame.request.get(), &mut *frame.reply.get(), &mut *frame.data.get()) };
        Self { request: &request[..MAX_REQUEST.min(frame.request_len.load(Relaxed) as usize)], reply, data }
    }

    /// Decodes the request, and encodes what `work` makes of it.
    pub fn reply<C: Call + Deserialize<'a>>(self, work: impl FnOnce(C, &mut [u8]) -> Result<C::Reply>) {
        let outcome = postcard::from_bytes(self.request).or(Err(Error::Invalid)).and_then(|call| work(call, self.data));
        if matches!(outcome, Err(Error::Interrupted | Error::Preempted)) {
            // The enclave looks at its own attention word next, so this interrupt has done its work.
            threads::attention().fetch_and(!INTERRUPT, SeqCst);
        }
        postcard::to_slice(&outcome, self.reply).expect("any reply fits");
    }
}

/// The honest [`Server`].
pub fn answer(thread: u32, frame: &Frame) {
    // SAFETY: a server is called for a thread that waits for it.
    let exchange = unsafe { Exchange::of(frame) };
    if frame.wants_attention.load(Relaxed) != 0 {
        threads::attention().fetch_or(INTERRUPT, SeqCst);
    }
    let Some(row) = TABLE.get(frame.call.load(Relaxed) as usize) else {
        return exchange.reply(|Yield, _| Err(Error::Unsupported));
    };
    match row.number {
        Number::Open => exchange.reply(|call, _| streams::open(call)),
        Number::Close => exchange.reply(|Close(stream), _| streams::close(stream)),
        Number::Read => exchange.reply(transfer::read),
        Number::Write => exchange.reply(transfer::write),
        Number::List => exchange.reply(transfer::list),
        Number::Flush => exchange.reply(|Flush(file, depth), _| pal().stream_flush(&*streams::get(file)?, depth)),
        Number::Resize => exchange.reply(|Resize(file, how), _| pal().stream_set_length(&*streams::get(file)?, &how)),
        Number::Accept => exchange.reply(|Accept(server), _| streams::accept(server)),
        Number::Stat => exchange.reply(|call, _| attributes::stat(call)),
        Number::Query => exchange.reply(attributes::query),
        Number::Change => exchange.reply(|call, _| attributes::change(call)),
        Number::Send => exchange.reply(transfer::send),
        Number::Receive => exchange.reply(transfer::receive),
        Number::Wait => exchange.reply(|call, data| threads::wait(thread, call, data)),
        Number::Wake => exchange.reply(|Wake(thread), _| threads::wake(thread)),
        Number::Interrupt => exchange.reply(|Interrupt(who), _| attributes::with(who, |it| pal().thread_interrupt(it))),
        Number::Yield => exchange.reply(|Yield, _| pal().thread_yield_execution()),
        Number::Time => exchange.reply(|Time(clock), _| pal().system_time_query(clock)),
        Number::StartThread => exchange.reply(|StartThread(thread), _| machine::start_thread(thread)),
        Number::Pages => exchange.reply(|Pages(range, request), _| machine::pages(range, request)),
        Number::Spawn => exchange.reply(|Spawn, _| streams::spawn()),
        Number::Report => exchange.reply(|Report(message), _| transfer::tell_launcher(message)),
        Number::Order => exchange.reply(|Order, _| transfer::take_order()),
        Number::Exit => exchange.reply(|Exit(code), _| {
            counts::report();
            pal().process_exit(code).map(drop)
        }),
        Number::Quote => exchange.reply(|request: Quote<'_>, data| {
            let answer = machine::quote(request)?;
            data[..answer.len()].copy_from_slice(&answer);
            Ok(answer.len() as u32)
        }),
    }
}
