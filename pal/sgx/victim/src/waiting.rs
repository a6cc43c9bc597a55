//! Locks, deadlines and clocks.

use crate::cue;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};
use pal_abi::*;
use pal_conformance::support::*;

pub fn locks_hold() {
    static INSIDE: AtomicU32 = AtomicU32::new(0);
    let mutex = forever(pal().mutex_create().or_fail());
    cue();
    let take_turns = || {
        for _ in 0..50 {
            wait(mutex, &FOREVER).or_fail();
            assert_eq!(INSIDE.fetch_add(1, SeqCst), 0);
            pal().thread_delay_execution(after(MILLISECOND / 10)).unwrap_or_default();
            INSIDE.fetch_sub(1, SeqCst);
            pal().mutex_unlock(mutex).or_fail();
        }
    };
    [(); 3].map(|()| Thread::spawn(take_turns)).iter().for_each(Thread::join);
}

pub fn deadlines_hold() {
    static WORD: AtomicU32 = AtomicU32::new(0);
    let on_word = pal().synchronization_event_create(EventState::Word(WORD.as_ptr() as usize));
    let events = [on_word.or_fail(), pal().notification_event_create().or_fail()];
    cue();
    for event in &events {
        let deadline = after(20 * MILLISECOND);
        wait(event, &Wait { deadline, interruptible: true }).fails_with(Error::TimedOut);
        assert!(now() >= deadline.time);
    }
}

pub fn readiness_is_cut() {
    let (file, (reader, _writer)) = (new_file("file", b""), pipe(PipeKind::OneWay));
    let events = [&file, &reader].map(|stream| pal().stream_get_event(stream, Readiness::READ).or_fail());
    let mut items = events.each_ref().map(WaitItem::new);
    cue();
    assert_eq!(pal().objects_wait_any(items.as_mut_slice().into(), &FOREVER), Ok(1));
    let most = Readiness::READ | Readiness::ERROR | Readiness::HANG_UP;
    assert_eq!(items.map(|item| item.outcome), [most, Readiness::empty()]);
}

pub fn time_goes_on() {
    let before = now();
    cue();
    assert!([before, now(), now(), now()].is_sorted());
}

/// An early alarm is a ring, and no more.
pub fn alarms() {
    let due = now() + 3_600_000 * MILLISECOND;
    cue();
    change(&start().process, Change::Alarm(due - now())).or_fail();
    take_attention(DOORBELL);
    assert!(now() < due);
}

pub fn yields() {
    cue();
    pal().thread_yield_execution().or_fail();
}
