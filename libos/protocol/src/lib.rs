//! How the picoprocesses of a sandbox keep up one Linux, as state machines with no I/O.
//!
//! The shape is a star. PID 1 runs the [`Leader`], and every other picoprocess runs one [`Member`], with one ordered
//! stream to the leader. A *driver* moves the bytes. Both machines are generic over the handle type `H`, which they
//! only clone and pass on, and both can be serialised whenever `H` can. docs/processes.md has the reasons.
//!
//! # A member's driver
//!
//! After any method that takes `&mut self`, *settle*: write what is queued, and act on the events. When the doorbell
//! rings, and whenever the stream is readable while a thread waits, *drain*. A stopped process must still drain.
//!
//! ```
//! use libos_protocol::*;
//! # type Handle = u32;
//! # fn write(_: &[u8], _: &[Handle]) -> Result<usize, ()> { Err(()) }
//! # fn read() -> Option<(Vec<u8>, Vec<Handle>)> { None }
//! # fn wait_until_readable() {}
//! # fn connect_or_start_leader() {}
//! # fn own_process() -> Handle { 0 }
//! # fn ring_doorbell(_: Handle) {}
//! # fn act_on(_: Event) {}
//!
//! fn settle(member: &mut Member<Handle>) {
//!     // `write` waits for room. It is never called while the member is alone.
//!     while member.flush(write).is_err() {
//!         drain(member); // The leader is dead: read its last words, and then the end of the stream.
//!     }
//!     while let Some(event) = member.next_event() {
//!         act_on(event);
//!     }
//! }
//!
//! fn drain(member: &mut Member<Handle>) {
//!     // `read` gives `None` if it would block, and no bytes at the end of the stream.
//!     while let Some((bytes, handles)) = read() {
//!         if bytes.is_empty() || member.receive(&bytes, handles).is_err() {
//!             connect_or_start_leader(); // Whoever binds the well-known name starts `Leader::recovering()`.
//!             member.rejoin(own_process()).into_iter().for_each(ring_doorbell);
//!         }
//!     }
//! }
//!
//! fn call<T: FromReply>(member: &mut Member<Handle>, caller: Pid, call: Call) -> Result<T> {
//!     let ticket = member.call(caller, call);
//!     loop {
//!         settle(member);
//!         if let Some(reply) = member.reply(ticket) {
//!             return reply;
//!         }
//!         wait_until_readable(); // If a signal or a time-out ends the wait, `member.cancel(ticket)` and go on.
//!         drain(member);
//!     }
//! }
//!
//! let mut member = Member::first(2, Profile::default(), 0);
//! assert_eq!(call::<Record>(&mut member, 2, Call::Describe(2))?.parent, 1);
//! assert_eq!(call::<()>(&mut member, 2, Call::NewSession), Err(Errno::EPERM));
//! # Ok::<(), Errno>(())
//! ```
//!
//! | to | do |
//! | --- | --- |
//! | start the leader | move [`Member::take_leader`] to a new picoprocess, where the stream is [`LinkId::FIRST`] |
//! | fork | [`Member::take_id`], [`Member::derive`], make a stream and a picoprocess, [`Member::announce`] |
//! | fork with no handle to send | [`Member::deposit`] some streams first, and announce a [`LeadersEnd::Deposited`] |
//! | vfork | [`Member::take_id`], [`Member::lodge`] |
//! | execve | [`Member::exec`]; if others share the member, then [`Member::derive_moved`], [`Member::announce_move`] |
//! | start and end a thread | [`Member::take_id`], [`Member::release_id`] |
//! | wait4, waitid | [`Member::wait`], again after each [`Event::Child`] |
//! | stop, continue, exit | [`Member::report`] |
//! | getppid, getpgrp, getsid | [`Member::record`] |
//! | share cells, locks and queues | see [`ipc`] |
//! | the rest | [`Member::call`] |
//!
//! # The leader's driver
//!
//! It never blocks on one stream. It serves streams in the order in which they became readable, and carries out the
//! outputs in order.
//!
//! ```
//! use libos_protocol::*;
//! use std::collections::BTreeMap;
//! # type Handle = u32;
//! # enum Ready { Client(Handle), Bytes(LinkId, Vec<u8>, Vec<Handle>), End(LinkId), Room(LinkId), Tick }
//! # fn wait(_: Option<u64>) -> Ready { Ready::Tick }
//! # fn try_write(_: Handle, _: &[u8], _: &[Handle]) -> Result<usize, ()> { Err(()) }
//! # fn ring_doorbell(_: Option<Handle>) {}
//! # fn kill(_: Option<Handle>) {}
//! # fn open_process(_: u64) -> Option<Handle> { None }
//! # fn identity(_: Handle) -> u64 { 1 }
//!
//! struct Peer { stream: Handle, process: Option<Handle>, outbox: Outbox<Handle> }
//!
//! fn serve(mut leader: Leader<Handle>, mut peers: BTreeMap<LinkId, Peer>) -> Option<()> {
//!     let peer = |stream| Peer { stream, process: None, outbox: Outbox::default() };
//!     // What doesn't fit stays in the outbox, until the stream has room.
//!     let flush = |peer: &mut Peer, ring: bool| {
//!         let _ = peer.outbox.flush(|bytes, handles| try_write(peer.stream, bytes, handles));
//!         if ring {
//!             ring_doorbell(peer.process);
//!         }
//!     };
//!     loop {
//!         match wait(leader.wants_ticks().then_some(TICK_NANOSECONDS)) {
//!             Ready::Client(stream) => drop(peers.insert(leader.accept(), peer(stream))),
//!             Ready::Bytes(link, bytes, handles) => leader.receive(link, &bytes, handles),
//!             Ready::End(link) => leader.disconnected(link), // Only for the end of reading, not a failed write.
//!             Ready::Room(link) => flush(peers.get_mut(&link)?, true),
//!             Ready::Tick => leader.tick(),
//!         }
//!         while let Some(output) = leader.next_output() {
//!             match output {
//!                 Output::Stream { link, stream } => drop(peers.insert(link, peer(stream))),
//!                 Output::Process { link, process } => {
//!                     leader.identify(link, identity(process));
//!                     peers.get_mut(&link)?.process = Some(process);
//!                 }
//!                 Output::Identity { link, identity } => peers.get_mut(&link)?.process = open_process(identity),
//!                 Output::Send { link, packet, ring } => {
//!                     let peer = peers.get_mut(&link)?;
//!                     peer.outbox.push(packet);
//!                     flush(peer, ring);
//!                 }
//!                 Output::Kill(link) => kill(peers.get(&link)?.process),
//!                 Output::Close(link) => drop(peers.remove(&link)),
//!             }
//!         }
//!     }
//! }
//! ```

#![no_std]
#![forbid(unsafe_code)]
#![warn(missing_docs)]

extern crate alloc;

mod call;
mod errno;
mod frame;
pub mod ipc;
mod leader;
mod member;
pub mod pty;
mod record;
mod relation;
mod wire;

pub use call::{Call, Event, FromReply, Question, Reply, Selection, Sender, Signal, Target, Terminal, Ticket};
pub use errno::{Errno, Result};
pub use frame::{MAX_FRAME, MAX_HANDLES, Malformed, Outbox, Packet};
pub use leader::{Leader, LinkId, Output, TICK_NANOSECONDS};
pub use member::{Birth, LeadersEnd, Member, WaitOptions, Which};
pub use record::{Credentials, INIT, PID_MAX, Pid, Pin, Profile, Record, State, TerminalId, total};
