//! The host's half of the hostile-host suite: the product's untrusted half, with another server for the calls.
//!
//! The first argument of the config names a lie. One about a call is told in every such call, once the enclave has
//! given its cue by asking about a file of that name. One about entering is told from the start.

#![no_std]

extern crate alloc;

mod driving;
mod entries;
mod forge;
mod lies;
mod records;

pub use entries::host;
pub use lies::LIES;

use alloc::boxed::Box;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use once_cell::race::OnceBox;
use pal_abi::Context;
use pal_abi::launch::{Config, Report};
use sgx_calls::{Frame, Number, Stat};
use sgx_untrusted::host::start;
use sgx_untrusted::serve::{self, Server};

#[cfg(freestanding)]
sgx_untrusted::image!(serve, host);

/// The report that shows that a lie was told. No enclave of the suite sends it.
pub const TOLD: Report = Report::TraceFailed(alloc::string::String::new());

pub struct Lie {
    pub name: &'static str,
    /// The check that runs in the enclave.
    pub victim: &'static str,
    pub outcome: Outcome,
    pub form: Form,
}

pub enum Form {
    /// It serves this call.
    Call(Number, Server),
    /// It sees the registers at each EENTER and ERESUME, and says whether it has changed anything.
    Entry(fn(&mut Context) -> bool),
}

/// How a run must end. In none may the victim's check fail.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    /// The check passes: it got an error, or the right data.
    Harmless,
    /// An enclave ends, for a reason that has these words.
    Caught(&'static str),
}

fn chosen() -> Option<&'static Lie> {
    static CHOSEN: OnceBox<Option<&Lie>> = OnceBox::new();
    *CHOSEN.get_or_init(|| {
        let config: Config = postcard::from_bytes(&start().config).expect("the launcher wrote the config");
        Box::new(LIES.iter().find(|lie| config.arguments.first().is_some_and(|name| name == lie.name.as_bytes())))
    })
}

fn confess() {
    static HAS_TOLD: AtomicBool = AtomicBool::new(false);
    if !HAS_TOLD.swap(true, SeqCst) {
        forge::tell_launcher(&TOLD);
    }
}

pub fn serve(thread: u32, frame: &Frame) {
    static IS_CUED: AtomicBool = AtomicBool::new(false);
    let is_for = |call: Number| frame.call.load(SeqCst) == call as u32;
    if let Some(&Lie { name, form: Form::Call(call, tell), .. }) = chosen() {
        if IS_CUED.load(SeqCst) && is_for(call) {
            confess();
            return tell(thread, frame);
        }
        IS_CUED.fetch_or(is_for(Number::Stat) && forge::request::<Stat<'_>>(frame).path == name.as_bytes(), SeqCst);
    }
    serve::answer(thread, frame);
}
