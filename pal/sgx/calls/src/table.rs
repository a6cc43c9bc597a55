//! The table of enclave calls.

use crate::requests::*;
use pal_abi::{Metadata, launch};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// What a host could gain by lying in a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// The enclave, or the processor, can tell the truth from a lie.
    Checked,
    /// Nothing depends on the reply.
    Harmless,
    /// It can slow the program or stop it, as a host always can.
    DenialOfService,
    /// The answer is the host's by nature. Only its form is checked, and it never reaches a trusted object.
    UntrustedData,
}

/// A line of [`TABLE`].
pub struct Row {
    pub number: Number,
    pub class: Class,
    pub purpose: &'static str,
    /// What the enclave makes sure of, beside that the reply decodes.
    pub checks: &'static str,
}

/// A request.
pub trait Call: Serialize {
    const NUMBER: Number;
    type Reply: Serialize + DeserializeOwned;
}

macro_rules! enclave_calls {
    ($($name:ident $(<$life:lifetime>)? -> $reply:ty, $class:ident, $purpose:literal, $checks:literal;)*) => {
        /// A call's place in [`TABLE`].
        #[repr(u32)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Number {
            $($name,)*
        }

        /// Every call. New ones go at the end.
        pub const TABLE: &[Row] =
            &[$(Row { number: Number::$name, class: Class::$class, purpose: $purpose, checks: $checks },)*];

        $(impl Call for $name $(<$life>)? {
            const NUMBER: Number = Number::$name;
            type Reply = $reply;
        })*
    };
}

enclave_calls! {
    Open<'_> -> NewStream, UntrustedData,
        "open or make a file, a socket or a standard stream",
        "it gives a stream if one was asked for; a stream's number is only ever handed back to the host";
    Close -> (), Harmless,
        "release a stream",
        "the reply is ignored";
    Read -> Arrival, UntrustedData,
        "read a stream",
        "the count fits the buffer; a label comes only if asked for, and its numbers are in range; a trusted file's \
         bytes are then hashed";
    Write -> u64, UntrustedData,
        "write a stream or a session's records, or send a part of one of the host's files",
        "the count is at most what was offered";
    List -> u32, UntrustedData,
        "read an untrusted directory",
        "the records fit and are whole; each has a known kind, and a name of 1 to 255 bytes without a slash";
    Flush -> (), DenialOfService,
        "make a file durable",
        "none: a host can always lose data";
    Resize -> (), DenialOfService,
        "change a file's length or storage",
        "none: the file is the host's";
    Accept -> StreamId, UntrustedData,
        "take a connection",
        "as for Open";
    Stat<'_> -> Metadata, UntrustedData,
        "describe an untrusted file",
        "sizes, times and permissions are in range; the device isn't one that the enclave's own files have";
    Query<'_> -> Answer, UntrustedData,
        "ask about a stream, a thread, a process or the machine",
        "the answer is of the question's kind and in range; a text fits its buffer, and a path has plain names only";
    Change<'_> -> u64, UntrustedData,
        "change a stream, a thread or a process, or set an alarm",
        "the number is one that this change can give; an alarm only rings the doorbell, and the clock says what is due";
    Send -> u64, DenialOfService,
        "write a byte of a session, with streams of the host's attached",
        "the count is from 1 to what was offered";
    Receive -> Delivery, Checked,
        "read a session's records, and the streams attached",
        "both counts fit; TLS rejects a record that was changed, replayed, reordered or dropped, and says what each \
         stream is";
    Wait -> (), DenialOfService,
        "sleep until woken, a deadline, or a stream is ready",
        "locks and events are in the enclave, and are looked at again; a time-out needs the clock's word, and an \
         interrupt the attention word's; readiness is cut to what was asked";
    Wake -> (), DenialOfService,
        "end another thread's Wait",
        "the reply is ignored";
    Interrupt -> (), DenialOfService,
        "make a thread leave the enclave, or ring a process's doorbell",
        "none: the reason is kept in the enclave, and one without a reason does nothing";
    Yield -> (), Harmless,
        "let another thread run",
        "the reply is ignored";
    Time -> u64, UntrustedData,
        "read a clock",
        "the reading is below 2^63; the monotonic clock never gives less than it gave before";
    StartThread -> (), DenialOfService,
        "have a host thread enter the enclave",
        "what a thread runs is kept in the enclave, so an entry that wasn't asked for runs nothing";
    Pages -> (), Checked,
        "change the rights of pages, or remove them, on a processor with EDMM",
        "the enclave chooses every address, and EACCEPT confirms each change";
    Spawn -> Child, Checked,
        "start another enclave",
        "the two streams differ; the child must attest the same identity before it is told anything";
    Report<'_> -> (), Harmless,
        "tell the launcher something",
        "the reply is ignored; without `sgx.debug`, what would tell the host something new is held back";
    Order -> launch::Order, UntrustedData,
        "take a signal that was sent to the launcher",
        "without `sgx.debug`, only the signals that an operator sends get through";
    Exit -> (), DenialOfService,
        "end the enclave",
        "it doesn't return: if the host comes back, each thread asks again at its next call";
    Quote<'_> -> u32, Checked,
        "have the quoting enclave name itself, or quote a report",
        "a target has its length, and a quote holds the very report that was made; whoever is shown it checks its \
         signature";
}
