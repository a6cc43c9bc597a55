//! What the doorbell may mean, and acting on the protocol's events.

use super::{Membership, news, spares, with_member, with_membership};
use crate::errand::{self, Errand};
use crate::errno::{Errno, Result};
use crate::signal::{self, Info, Signal};
use crate::snapshot::Carried;
use crate::sync::{Mutex, MutexGuard};
use crate::task::{Pid, PidFd, Process, first_pid, remote};
use crate::{checkpoint, fs, host, ipc, time};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use libos_protocol::{Call, Event, Target};
use linux_raw_sys::general::SI_USER;
use pal_abi::launch::Order;
use pal_abi::{Capabilities, Readiness};

/// Which part of the libOS a question is for.
#[derive(Clone, Copy)]
pub enum Topic {
    Proc,
    Task,
    Pause,
}

/// The doorbell doesn't say who rang: the leader, a timer or the launcher. No lock may be held.
pub fn answer_doorbell() {
    let _together = host::keep_together();
    with_membership(Membership::drain_to_end);
    if !checkpoint::is_paused() {
        time::expire_timers();
        obey_launcher();
    }
    act_on_events();
}

fn obey_launcher() {
    /// Some orders take two messages.
    static READER: Mutex<()> = Mutex::new(());
    if let Some(first) = Process::find(first_pid()) {
        let _reader = READER.lock();
        core::iter::from_fn(host::launcher::take_order).for_each(|order| obey(&first, order));
    }
}

fn obey(first: &Process, order: Order) {
    let from_outside =
        |number: u8| Some(Info::from_process(Signal::new(number.into()).ok()?, SI_USER as i32, 0, host::config().uid));
    match order {
        Order::Signal(number) => {
            if let Some(info) = from_outside(number) {
                let _ = signal::send(first, None, info);
            }
        }
        Order::GroupSignal(number) => {
            if let Some(info) = from_outside(number) {
                with_member(|member| member.notify(first.pid, Call::Raise(Target::Group(0), info.to_wire())));
            }
        }
        Order::TerminalSignal(number) => with_member(|member| {
            member.notify(first.pid, Call::Raise(Target::Foreground(0), libos_protocol::Signal::plain(number)));
        }),
        // An enclave's launcher is no more trusted than its host, and gets no answer to these.
        _ if !host::has(Capabilities::TRUSTED_LAUNCHER) => {}
        Order::ProcessSignal(pid, number) => {
            if let Some(info) = from_outside(number) {
                with_member(|member| member.notify(first.pid, Call::Raise(Target::Process(pid), info.to_wire())));
            }
        }
        Order::SignalAll(number) => {
            if let Some(info) = from_outside(number) {
                with_member(|member| member.notify(first.pid, Call::Raise(Target::All, info.to_wire())));
                let _ = signal::send(first, None, info);
            }
        }
        Order::VisitorsTerminalSignal(pid, number) => with_member(|member| {
            let target = Target::Foreground(libos_protocol::pty::visitors_terminal(pid));
            member.notify(first.pid, Call::Raise(target, libos_protocol::Signal::plain(number)));
        }),
        Order::Visit => host::launcher::take_handles().map(Errand::Visit).into_iter().for_each(errand::post),
        Order::Checkpoint(request) => {
            let errand = host::launcher::take_handles().map(|handles| Errand::Checkpoint(request, handles));
            errand.into_iter().for_each(errand::post);
        }
    }
}

/// One thread acts on events at a time, which keeps them in order.
struct Turn;

static TURN: Mutex<Turn> = Mutex::new(Turn);

/// No lock may be held.
pub fn act_on_events() {
    act_in_turn(&TURN.lock());
}

fn act_in_turn(_turn: &MutexGuard<'_, Turn>) {
    while let (Some(event), _) = with_membership(|own| own.events.pop_front()) {
        act_on(event);
    }
}

/// Gives a process to the picoprocess `to`. What `save` makes of it has had every event that won't follow it there.
pub fn hand_over<T>(pid: Pid, to: Carried, save: impl Fn() -> Result<T>) -> Result<(T, Membership)> {
    let (own_end, leaders_end) = spares::new_stream()?;
    let turn = TURN.lock();
    loop {
        act_in_turn(&turn);
        let saved = save()?;
        let (moved, _) = with_membership(|own| -> Result<_> {
            own.start_leader()?;
            let moved = own.events.is_empty().then(|| own.member.derive_moved(pid)).transpose()?;
            Ok(moved.inspect(|_| own.member.announce_move(pid, leaders_end.clone(), to.clone())))
        });
        if let Some(member) = moved? {
            return Ok((saved, Membership { stream: Some(own_end.into()), ..Membership::alone(member) }));
        }
    }
}

static EVENTS: AtomicU64 = AtomicU64::new(0);

/// Counts the events that have been acted on, but for replies.
pub fn events_so_far() -> u64 {
    EVENTS.load(Relaxed)
}

fn act_on(event: Event) -> Option<()> {
    EVENTS.fetch_add(!matches!(event, Event::Replied(_)) as u64, Relaxed);
    match event {
        Event::Replied(_) | Event::Ids => news().notify(Readiness::READ),
        Event::Signal { pid, thread, signal, sender } => {
            let process = Process::find(pid)?;
            let thread = thread.map(|tid| process.thread(tid).ok_or(())).transpose().ok()?;
            signal::send(&process, thread.as_deref(), Info::received(&signal, sender)?).ok()?;
        }
        Event::Child { pid, child, signal } => {
            let parent = Process::find(pid)?;
            if let Some(signal) = signal.and_then(|number| Signal::new(number.into()).ok()) {
                signal::tell_of_child(&parent, signal, &child);
            }
            parent.children.notify(Readiness::READ);
        }
        Event::ParentEnded { pid, parent } => {
            let orphan = Process::find(pid)?;
            orphan.parent.store(with_member(|member| member.record(pid).map(|record| record.parent))?, Relaxed);
            let signal = orphan.settings.lock().parent_death_signal?;
            signal::send(&orphan, None, Info::from_process(signal, SI_USER as i32, parent, 0)).ok()?;
        }
        Event::Ended { watched, .. } => PidFd::note_end(watched),
        Event::Ipc(event) => ipc::handle(event),
        Event::Asked { pid, thread, question, text } => {
            let reply = Process::find(pid).ok_or(Errno::ESRCH).and_then(|process| answer(&process, thread, &text));
            with_member(|member| member.answer(question, reply.map_err(Into::into)));
        }
    }
    Some(())
}

fn answer(process: &Arc<Process>, thread: Pid, text: &[u8]) -> Result<Vec<u8>> {
    match text.split_first() {
        Some((&topic, question)) if topic == Topic::Proc as u8 => fs::proc::answer(process, thread, question),
        Some((&topic, question)) if topic == Topic::Task as u8 => remote::answer(process, thread, question),
        Some((&topic, _)) if topic == Topic::Pause as u8 => checkpoint::ask_to_pause().map(|()| Vec::new()),
        _ => Err(Errno::EIO),
    }
}
