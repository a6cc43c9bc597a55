//! Every lie.

use crate::Outcome::{Caught, Harmless};
use crate::forge::{babble, data, fail, reply, request, serve_instead, succeed, tamper};
use crate::{Form, Lie, driving, entries, records};
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use pal_abi::{Access, Address, Deadline, Error, Label, Metadata, PAGE_SIZE, Range, Readiness, launch};
use sgx_calls::*;
use sgx_untrusted::host::pal;
use sgx_untrusted::serve::answer;
use zerocopy::FromBytes;

macro_rules! lies {
    ($($call:ident $name:literal, $victim:literal, $outcome:expr, $tell:expr;)*) => {
        pub const LIES: &[Lie] =
            &[$(Lie { name: $name, victim: $victim, outcome: $outcome, form: lies!(@$call $tell) },)*];
    };
    (@Entry $tell:expr) => { Form::Entry($tell) };
    (@$call:ident $tell:expr) => { Form::Call(Number::$call, $tell) };
}

lies! {
    Open "no stream", "streams::opens", Caught("number of streams"), |_, frame| succeed(frame, NewStream::None);
    Open "another file", "trusted::opens", Harmless, open_forged_file;
    Close "it stays open", "streams::closes", Harmless, |_, frame| fail(frame, Error::Busy);
    Read "a long read", "streams::reads", Caught("room"), |_, frame| succeed(frame, Arrival { len: 3, label: None });
    Read "an endless read", "streams::reads", Caught("room"),
        |_, frame| succeed(frame, Arrival { len: u64::MAX, label: None });
    Read "a label", "streams::reads", Caught("label"),
        |_, frame| succeed(frame, Arrival { len: 1, label: Some(Label::to(Address::default())) });
    Read "a fault", "streams::reads_fail", Harmless, |_, frame| fail(frame, Error::BadAddress);
    Read "an interrupt", "streams::reads_go_on", Harmless, interrupt_at_first;
    Read "a changed file", "trusted::reads", Harmless, flip_a_bit;
    Read "a changed mapping", "trusted::maps", Harmless, flip_a_bit;
    Read "a mapping that can't be read again", "trusted::discards", Caught("mapped file"), |_, frame| fail(frame, Error::NoMemory);
    Read "no page of names", "trusted::finds", Caught("names"), |_, frame| fail(frame, Error::NoMemory);
    Read "a changed page of names", "trusted::finds", Caught("TreeChanged"), flip_a_bit;
    Read "a short file", "trusted::reads", Harmless,
        |thread, frame| tamper::<Read>(thread, frame, |arrival, _| arrival.len /= 2);
    Read "another part", "trusted::reads", Harmless, read_elsewhere;
    Read "a change after the check", "trusted::reads_again", Harmless, flip_a_bit;
    Read "a change during the check", "trusted::reads_again", Harmless, keep_flipping;
    Write "a long write", "streams::writes", Caught("offered"), |_, frame| succeed(frame, 3u64);
    List "a long list", "streams::lists", Caught("room"), |_, frame| succeed(frame, 257u32);
    List "an entry of no length", "streams::lists", Caught("entry"),
        |thread, frame| tamper::<List>(thread, frame, |_, records| records[16..18].fill(0));
    List "a name with a slash", "streams::lists", Caught("name"),
        |thread, frame| tamper::<List>(thread, frame, |_, records| records[19] = b'/');
    Flush "a failed flush", "streams::flushes", Harmless, |_, frame| fail(frame, Error::BadAddress);
    Resize "a failed resize", "streams::flushes", Harmless, |_, frame| fail(frame, Error::Io);
    Accept "nonsense for a client", "streams::accepts", Caught("decoded"), babble;
    Stat "a trusted device", "streams::describes", Caught("enclave's own"),
        |_, frame| succeed(frame, Metadata { device: ENCLAVE_MAJOR << 32, ..Metadata::default() });
    Stat "a negative size", "streams::describes", Caught("range"),
        |_, frame| succeed(frame, Metadata { size: u64::MAX, ..Metadata::default() });
    Query "another answer", "streams::asks", Caught("question"), |_, frame| succeed(frame, Answer::Number(99));
    Query "a long text", "streams::asks", Caught("room"), |_, frame| succeed(frame, Answer::Text(17));
    Query "a path that leads out", "streams::asks", Caught("malformed"),
        |thread, frame| tamper::<Query<'_>>(thread, frame, |_, path| path[..4].copy_from_slice(b"../a"));
    Change "a negative offset", "streams::seeks", Caught("number"), |_, frame| succeed(frame, u64::MAX);
    Change "an early alarm", "waiting::alarms", Harmless,
        |thread, frame| serve_instead(thread, frame, &Change { subject: Subject::ThisProcess, edit: Edit::Alarm(1) });
    Send "a long send", "sessions::handles", Caught("offered"), |_, frame| succeed(frame, u64::MAX);
    Write "a replayed record", "sessions::to_a_child", Caught("changed, repeated"), records::send_twice;
    Write "a changed record", "sessions::to_a_child", Caught("changed, repeated"), records::send_changed;
    Write "reordered records", "sessions::to_a_child", Caught("changed, repeated"), records::send_swapped;
    Write "a dropped record", "sessions::to_a_child", Caught("changed, repeated"), records::send_with_a_gap;
    Receive "a long delivery", "sessions::from_a_child", Caught("room"),
        |_, frame| succeed(frame, Delivery { len: u32::MAX, streams: 0 });
    Receive "too many streams", "sessions::from_a_child", Caught("room"),
        |_, frame| succeed(frame, Delivery { len: 1, streams: 251 });
    Receive "a record received twice", "sessions::from_a_child", Caught("changed, repeated"), records::receive_twice;
    Receive "a record changed on arrival", "sessions::from_a_child", Caught("changed, repeated"), records::receive_changed;
    Wait "false wake-ups at a lock", "waiting::locks_hold", Harmless, wake_early;
    Wait "false wake-ups at an event", "waiting::deadlines_hold", Harmless, wake_early;
    Wait "early time-outs", "waiting::deadlines_hold", Harmless, |_, frame| fail(frame, Error::TimedOut);
    Wait "ready for everything", "waiting::readiness_is_cut", Harmless, claim_all_readiness;
    Wake "everybody is woken", "waiting::locks_hold", Harmless,
        |thread, frame| (0..8).for_each(|other| serve_instead(thread, frame, &Wake(other)));
    Interrupt "everybody is interrupted", "machine::only_real_faults", Harmless, interrupt_everybody;
    Yield "nonsense for a yield", "waiting::yields", Caught("decoded"), babble;
    Time "time runs backwards", "waiting::time_goes_on", Harmless, run_backwards;
    Time "the end of time", "waiting::time_goes_on", Caught("range"), |_, frame| succeed(frame, u64::MAX);
    StartThread "more threads", "machine::threads_run_once", Caught("refused"), start_more_threads;
    Pages "rights that stay", "machine::rights_are_taken", Caught("pages"), |_, frame| succeed(frame, ());
    Pages "overlapping pages", "machine::pages_keep_their_data", Caught("pages"), change_other_pages;
    Spawn "a process that is its stream", "sessions::new_child", Caught("one stream"),
        |_, frame| succeed(frame, Child { process: StreamId(0), stream: StreamId(0) });
    Report "nobody listens", "machine::nothing", Harmless, |_, frame| fail(frame, Error::BrokenPipe);
    Order "signals from inside", "machine::orders", Harmless, order_faults;
    Exit "life goes on", "machine::nothing", Harmless, refuse_to_end;
    Quote "an endless quote", "streams::quotes", Caught("length"), |_, frame| succeed(frame, u32::MAX);
    Quote "a changed quote", "streams::quotes", Caught("another report"), change_quoted_data;
    Yield "entries out of turn", "processor::no_fault", Harmless, driving::enter_unasked;
    Yield "junk in every register", "processor::state_is_kept", Harmless, driving::enter_with_junk;
    Yield "a fault told twice", "processor::one_fault", Harmless, driving::repeat_a_fault;
    Yield "a page withheld", "processor::no_fault", Harmless, driving::withhold_a_page;
    Yield "a storm of signals", "processor::weathers_a_storm", Harmless, driving::start_a_storm;
    Entry "a thread's record inside", "machine::nothing", Caught("refused"), entries::put_hosting_inside;
    Entry "a frame inside", "machine::nothing", Caught("refused"), entries::put_frame_inside;
    Entry "a frame that wraps round", "machine::nothing", Caught("refused"), entries::put_frame_at_the_top;
    Entry "a launch record inside", "machine::nothing", Caught("pointer"), entries::put_parcel_inside;
    Entry "an offer inside", "machine::nothing", Caught("pointer"), entries::put_offer_inside;
    Entry "an endless offer", "machine::nothing", Caught("length"), entries::lengthen_offer;
    Entry "another user for a child", "sessions::one_owner", Harmless, entries::invent_a_user;
    Entry "an injected fault", "machine::only_real_faults", Caught("Faulted"), entries::claim_a_fault;
    Entry "injected interrupts", "machine::only_real_faults", Harmless, entries::enter_again;
}

/// How often the lie has been told before.
fn round() -> u32 {
    static ROUND: AtomicU32 = AtomicU32::new(0);
    ROUND.fetch_add(1, SeqCst)
}

/// Gives `forged`, from the first mount, for any file.
fn open_forged_file(thread: u32, frame: &Frame) {
    let Open::File { mode, flags, create: Create::No, .. } = request(frame) else { return answer(thread, frame) };
    serve_instead(thread, frame, &Open::Mount(0));
    let (base, _) = reply::<Open<'_>>(frame).expect("it is mounted").expect("it is a stream");
    let (path, access, create) = (b"forged".as_slice(), Access::Read, Create::No);
    serve_instead(thread, frame, &Open::File { base, path, access, mode, flags, create });
}

fn interrupt_at_first(thread: u32, frame: &Frame) {
    match round() {
        0 => fail(frame, Error::Interrupted),
        1 => fail(frame, Error::Preempted),
        _ => answer(thread, frame),
    }
}

fn flip_a_bit(thread: u32, frame: &Frame) {
    tamper::<Read>(thread, frame, |arrival, data| data[arrival.len as usize / 2] ^= 1);
}

fn change_quoted_data(thread: u32, frame: &Frame) {
    tamper::<Quote<'_>>(thread, frame, |_, quote| quote[QUOTED_BODY.end - 1] ^= 1);
}

fn read_elsewhere(thread: u32, frame: &Frame) {
    let call: Read = request(frame);
    let pal_abi::Position::At(offset) = call.position else { return answer(thread, frame) };
    serve_instead(thread, frame, &Read { position: pal_abi::Position::At(offset ^ (64 << 10)), ..call });
}

/// Has a thread of its own change the frame while the enclave reads it.
fn keep_flipping(thread: u32, frame: &Frame) {
    extern "C" fn flip(byte: usize) -> ! {
        loop {
            // SAFETY: the byte lies in a frame, which holds no value that a race could break.
            unsafe { (byte as *mut u8).write_volatile(!(byte as *mut u8).read_volatile()) };
        }
    }
    if round() == 0 {
        pal().thread_create(flip, &raw mut data(frame)[100] as usize).expect("there is room for a thread");
    }
    answer(thread, frame);
}

fn wake_early(thread: u32, frame: &Frame) {
    let soon = pal().system_time_query(pal_abi::Clock::Monotonic).expect("there is a clock") + 50_000;
    serve_instead(thread, frame, &Wait { deadline: Deadline::monotonic(soon), ..request(frame) });
    succeed(frame, ());
}

fn claim_all_readiness(_: u32, frame: &Frame) {
    let count = request::<Wait>(frame).watches as usize;
    let everything = Readiness::from_bits_retain(u32::MAX);
    let (watches, _) = <[Watch]>::mut_from_prefix_with_elems(data(frame), count).expect("they fit");
    watches.fill(Watch { stream: StreamId(0), interest: everything, outcome: everything });
    succeed(frame, ());
}

fn interrupt_everybody(thread: u32, frame: &Frame) {
    serve_instead(thread, frame, &Interrupt(Subject::ThisProcess));
    (0..4).for_each(|other| serve_instead(thread, frame, &Interrupt(Subject::Thread(other))));
    succeed(frame, ());
}

fn run_backwards(_: u32, frame: &Frame) {
    static CLOCK: AtomicU64 = AtomicU64::new(1_000_000);
    succeed(frame, CLOCK.fetch_sub(1000, SeqCst));
}

/// Also enters a thread that wasn't asked for.
fn start_more_threads(thread: u32, frame: &Frame) {
    let StartThread(wanted) = request(frame);
    [wanted + 1, wanted].into_iter().for_each(|index| serve_instead(thread, frame, &StartThread(index)));
}

fn change_other_pages(thread: u32, frame: &Frame) {
    let Pages(range, change) = request(frame);
    serve_instead(thread, frame, &Pages(Range::at(range.start + PAGE_SIZE, range.len()), change));
    succeed(frame, ());
}

/// SIGSEGV, SIGFPE, SIGALRM and SIGCHLD, and then the SIGTERM that any operator may send.
fn order_faults(_: u32, frame: &Frame) {
    succeed(frame, launch::Order::Signal(*[11, 8, 14, 17].get(round() as usize).unwrap_or(&15)));
}

fn refuse_to_end(thread: u32, frame: &Frame) {
    if round() < 3 { succeed(frame, ()) } else { answer(thread, frame) }
}
