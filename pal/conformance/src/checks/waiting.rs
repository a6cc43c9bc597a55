//! Mutexes, events and waits.

use crate::support::*;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};
use pal_abi::*;

const INTERRUPTIBLY: Wait = Wait { interruptible: true, ..FOREVER };

pub fn mutexes() {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let mutex = forever(pal().mutex_create().or_fail());
    pal().mutex_unlock(mutex).fails_with(Error::Invalid);
    let count = || {
        for round in 0..500 {
            wait(mutex, &FOREVER).or_fail();
            let seen = COUNT.load(SeqCst);
            if round % 50 == 0 {
                pal().thread_yield_execution().or_fail();
            }
            COUNT.store(seen + 1, SeqCst);
            pal().mutex_unlock(mutex).or_fail();
        }
    };
    [(); 4].map(|()| Thread::spawn(count)).iter().for_each(Thread::join);
    assert_eq!((COUNT.load(SeqCst), wait(mutex, &NOT_AT_ALL)), (2000, Ok(Readiness::READ)));
    wait(mutex, &NOT_AT_ALL).fails_with(Error::TimedOut);
    pal().mutex_unlock(&pal().notification_event_create().or_fail()).fails_with(Error::BadHandle);
}

pub fn synchronization_events() {
    static RELEASED: AtomicU32 = AtomicU32::new(0);
    let event = forever(pal().synchronization_event_create(EventState::Own).or_fail());
    for _ in 0..3 {
        Thread::spawn(|| assert!(wait(event, &FOREVER).is_ok() && RELEASED.fetch_add(1, SeqCst) < 3));
    }
    for released in 1..=3 {
        assert_eq!(pal().event_set(event, 1), Ok(0));
        eventually(|| RELEASED.load(SeqCst) == released);
    }
    pal().event_set(event, 1).or_fail();
    pal().event_clear(event).or_fail();
    wait(event, &NOT_AT_ALL).fails_with(Error::TimedOut);

    // What is ready wins over an interrupt.
    block().attention.store(INTERRUPT, SeqCst);
    pal().event_set(event, 1).or_fail();
    assert_eq!(
        [wait(event, &INTERRUPTIBLY), wait(event, &INTERRUPTIBLY)],
        [Ok(Readiness::READ), Err(Error::Interrupted)]
    );
}

pub fn notification_events() {
    let event = forever(pal().notification_event_create().or_fail());
    let waiters = [(); 3].map(|()| Thread::spawn(|| wait(event, &FOREVER).map(drop).or_fail()));
    let deadline = after(5 * MILLISECOND);
    wait(event, &Wait { deadline, ..FOREVER }).fails_with(Error::TimedOut);
    assert!(now() >= deadline.time);
    pal().event_set(event, 1).or_fail();
    waiters.iter().for_each(Thread::join);
    wait(event, &NOT_AT_ALL).or_fail();
    pal().event_clear(event).or_fail();
    wait(event, &NOT_AT_ALL).fails_with(Error::TimedOut);
}

fn sleep_on(event: &Handle, expected: u32, how: &Wait) -> Result<usize> {
    pal().objects_wait_any([WaitItem { expected, ..WaitItem::new(event) }].as_mut_slice().into(), how)
}

pub fn words() {
    static WORD: AtomicU32 = AtomicU32::new(5);
    let on = |address| pal().synchronization_event_create(EventState::Word(address));
    let address = WORD.as_ptr() as usize;
    let event = on(address).or_fail();
    sleep_on(&event, 4, &FOREVER).fails_with(Error::WouldBlock);
    sleep_on(&event, 5, &NOT_AT_ALL).fails_with(Error::TimedOut);
    sleep_on(&on(Pages::unmapped(1).range().start).or_fail(), 0, &FOREVER).fails_with(Error::BadAddress);
    on(address + 1).fails_with(Error::Invalid);
    assert_eq!(pal().event_set(&event, 9), Ok(0));

    let sleepers =
        [(); 2].map(|()| Thread::spawn(move || assert_eq!(sleep_on(&on(address).or_fail(), 5, &FOREVER), Ok(1))));
    for _ in &sleepers {
        eventually(|| pal().event_set(&event, 0) == Ok(0) && pal().event_set(&event, 1) == Ok(1));
    }
    sleepers.iter().for_each(Thread::join);
}

pub fn shared_words() {
    fn event_in(file: &Handle) -> Result<Handle> {
        let page = Pages::unmapped(1);
        let event = pal().synchronization_event_create(EventState::SharedWord(page.range().start))?;
        page.map(file, 0, Protection::WRITE, MapFlags::SHARED).map(|()| event)
    }
    Pages::unmapped(1);
    let Some(event) = given(Capabilities::SHARED_MEMORY, event_in(&new_file("file", &[0; 4]))) else { return };
    let child = fresh(|_| {
        let event = event_in(&open(mount("/data"), "file", Access::ReadWrite).or_fail()).or_fail();
        sleep_on(&event, 0, &FOREVER).or_fail();
    });
    eventually(|| pal().event_set(&event, 1) == Ok(1));
    wait(&child.process, &FOREVER).or_fail();
}

pub fn several_streams() {
    let ((idle, _idle_writer), (reader, writer), (near, _)) =
        (pipe(PipeKind::OneWay), pipe(PipeKind::OneWay), pipe(PipeKind::Bytes));
    let file = new_file("file", b"");
    write(&writer, b"x").or_fail();
    let interests = [
        (&idle, Readiness::READ),
        (&reader, Readiness::READ),
        (&writer, Readiness::WRITE),
        (&near, Readiness::empty()),
        (&file, Readiness::READ),
    ];
    let events = interests.map(|(stream, interest)| pal().stream_get_event(stream, interest).or_fail());
    let mut items = events.each_ref().map(WaitItem::new);
    block().attention.store(INTERRUPT, SeqCst);
    assert_eq!(pal().objects_wait_any(items.as_mut_slice().into(), &INTERRUPTIBLY), Ok(4));
    let expected = [Readiness::empty(), Readiness::READ, Readiness::WRITE, Readiness::HANG_UP, Readiness::READ];
    assert_eq!(items.map(|item| item.outcome), expected);
    wait(&events[0], &INTERRUPTIBLY).fails_with(Error::Interrupted);
    wait(&events[0], &Wait { deadline: after(MILLISECOND), ..FOREVER }).fails_with(Error::TimedOut);
}
