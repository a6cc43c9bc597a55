//! The shield: every enclave call is made here, and its reply is copied in and then checked, once.
//!
//! A reply that no honest host could give ends the enclave. Nothing here takes a lock or allocates, so locks and the
//! heap may use it.

mod line;
mod services;

pub use services::*;

use crate::buffers::{Sinks, Sources};
use crate::machine::thread;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use line::Line;
use pal_abi::launch::{EnclaveProblem, MAX_MESSAGE};
use pal_abi::{Deadline, Error, Readiness, Result};
use sgx_calls::*;
use zerocopy::IntoBytes;

/// The status of a picoprocess that ends on an error of Graphene's own.
const ABORTED: u8 = 125;
const RUNNING: u32 = u32::MAX;

static DEBUG: AtomicBool = AtomicBool::new(false);
static EXITLESS: AtomicBool = AtomicBool::new(false);
/// The code that the enclave has asked to end with, or `RUNNING`.
static ENDING: AtomicU32 = AtomicU32::new(RUNNING);

/// Takes note of what the manifest says. Until then both are off.
pub fn configure(debug: bool, exitless: bool) {
    DEBUG.store(debug, Relaxed);
    EXITLESS.store(exitless, Relaxed);
}

/// Whether the manifest lets the host look inside.
pub fn is_debug() -> bool {
    DEBUG.load(Relaxed)
}

/// Gives the checked reply, and the length of the data that comes with it.
fn ask<C: Checks>(line: &mut Line, request: &C) -> Result<(C::Reply, usize)> {
    let manner = request.manner();
    let may_end = || manner == Manner::Interruptible && thread::wants_attention();
    loop {
        if let Ok(code) = ENDING.load(Relaxed).try_into() {
            exit(code);
        }
        let encoded = line.exchange(request, may_end(), manner == Manner::Prompt && EXITLESS.load(Relaxed))?;
        match postcard::from_bytes(&encoded).unwrap_or_else(|_| caught::<C>("a reply that can't be decoded")) {
            Ok(reply) => {
                let len = request.check(&reply).unwrap_or_else(|lie| caught::<C>(lie));
                return Ok((reply, len));
            }
            // Only the attention word, which is in here, says whether the thread was interrupted.
            Err(Error::Interrupted | Error::Preempted) if !may_end() => {}
            // The host never sees the guest's addresses.
            Err(Error::BadAddress) => return Err(Error::Io),
            Err(error) => return Err(error),
        }
    }
}

/// Makes a call that has no data.
pub fn call<C: Checks>(request: &C) -> Result<C::Reply> {
    Ok(ask(&mut Line::own(), request)?.0)
}

/// Makes a call whose data goes to the start of `buffer`, which has the room that `request` names.
pub fn fetch<C: Checks>(request: &C, buffer: &mut [u8]) -> Result<C::Reply> {
    let mut line = Line::own();
    let (reply, len) = ask(&mut line, request)?;
    line.take(&mut buffer[..len]);
    request.check_data(&buffer[..len]).unwrap_or_else(|lie| caught::<C>(lie));
    Ok(reply)
}

/// Gives the reply, and how many of its bytes reached `sinks`. They have no form to check.
pub fn read(request: &Read, sinks: &mut Sinks<'_>) -> Result<(Arrival, usize)> {
    let mut line = Line::own();
    let (arrival, len) = ask(&mut line, request)?;
    Ok((arrival, line.scatter(len, sinks)?))
}

/// Offers as much of `sources` as one call takes. Gives the number of bytes offered, and of those written.
pub fn write(request: Write, sources: &mut Sources<'_>, is_datagram: bool) -> Result<(usize, usize)> {
    let (mut line, wanted) = (Line::own(), sources.len());
    let len = line.gather(sources)?;
    if is_datagram && len < wanted.min(MAX_DATA) {
        return Err(Error::BadAddress);
    }
    Ok((len, ask(&mut line, &Write { len: len as u32, ..request })?.0 as usize))
}

/// Writes as much of `data` as one call takes, with `streams` attached. Gives the number of bytes.
pub fn send(carrier: StreamId, data: &[u8], streams: &[StreamId]) -> Result<usize> {
    let (mut line, data) = (Line::own(), &data[..data.len().min(MAX_DATA / 2)]);
    line.put(streams.as_bytes());
    line.put(data);
    Ok(ask(&mut line, &Send { carrier, streams: streams.len() as u32, len: data.len() as u32 })?.0 as usize)
}

/// Fills the start of `buffer` and of `streams`, and says how far.
pub fn receive(
    carrier: StreamId,
    flags: pal_abi::TransferFlags,
    buffer: &mut [u8],
    streams: &mut [StreamId; pal_abi::MAX_HANDLES_SENT],
) -> Result<Delivery> {
    let mut line = Line::own();
    let (delivery, _) = ask(&mut line, &Receive { carrier, flags, room: buffer.len().min(MAX_DATA / 2) as u32 })?;
    line.take(&mut buffer[..delivery.len as usize]);
    line.take(streams[..delivery.streams as usize].as_mut_bytes());
    Ok(delivery)
}

/// Sleeps until one of `watches` is ready, and fills in their outcomes. It may end for no reason, and a `TimedOut`
/// is only the host's word.
pub fn watch(watches: &mut [Watch], deadline: Deadline, interruptible: bool) -> Result<()> {
    if size_of_val(watches) > MAX_DATA {
        return Err(Error::Invalid);
    }
    let mut line = Line::own();
    line.put(watches.as_bytes());
    let outcome = ask(&mut line, &Wait { watches: watches.len() as u32, deadline, interruptible });
    for watch in watches {
        let mut told = Watch::new(watch.stream, watch.interest);
        if outcome.is_ok() {
            line.take(told.as_mut_bytes());
        }
        watch.outcome = told.outcome & (watch.interest | Readiness::ERROR | Readiness::HANG_UP);
    }
    outcome.map(drop)
}

/// Ends the enclave. A host that lets it go on is asked again, by every thread that makes a call.
pub fn exit(code: u8) -> ! {
    let code =
        ENDING.compare_exchange(RUNNING, code.into(), Relaxed, Relaxed).map_or_else(|first| first as u8, |_| code);
    loop {
        let _ = Line::own().exchange(&Exit(code), false, false);
    }
}

#[cold]
fn caught<C: Call>(lie: Lie) -> ! {
    abort_with(format_args!("{lie}, in the call {:?}", C::NUMBER))
}

/// Ends the enclave because the host did what `lie` says.
pub fn abort(lie: &str) -> ! {
    abort_with(format_args!("{lie}"))
}

/// Ends the enclave because of a problem that the launcher is to explain.
pub fn give_up(problem: EnclaveProblem) -> ! {
    report(&pal_abi::launch::Report::EnclaveProblem(problem));
    exit(ABORTED)
}

/// Encodes the report by hand, since the heap may be what caught the host.
#[cold]
fn abort_with(lie: core::fmt::Arguments<'_>) -> ! {
    let mut message = [0; 256];
    let empty = pal_abi::launch::Report::EnclaveProblem(EnclaveProblem::Aborted(alloc::string::String::new()));
    // All but the last byte, which is the text's length, names the variant.
    if let Ok(tag) = postcard::to_slice(&empty, &mut message).map(|encoded| encoded.len() - 1)
        && let Ok(text) = postcard::to_slice(&lie, &mut message[tag..]).map(|encoded| encoded.len())
    {
        let _ = Line::own().exchange(&Report(&message[..tag + text]), false, false);
    }
    exit(ABORTED)
}

/// Tells the launcher something, unless that would tell the host what it mustn't know. This one allocates.
pub fn report(report: &pal_abi::launch::Report) {
    let Some(report) = crate::outside::launcher::censor(report, is_debug()) else { return };
    if let Some(message) = postcard::to_allocvec(&report).ok().filter(|message| message.len() <= MAX_MESSAGE) {
        let _ = call(&Report(&message));
    }
}
