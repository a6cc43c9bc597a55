//! Picoprocesses.

use super::exceptions::touch;
use crate::support::*;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;
use pal_abi::*;

fn identity(process: &Handle) -> u64 {
    query(process, Query::Identity).or_fail()
}

/// Sends back what it gets, until the stream ends.
fn echo(creator: Handle) {
    while let Ok(data @ [_, ..]) = read(&creator).as_deref() {
        write(&creator, data).or_fail();
    }
}

pub fn fresh_start() {
    Pages::zeroed(1);
    let (reader, writer) = pipe(PipeKind::OneWay);
    let child = fresh(|creator| {
        touch(Pages::unmapped(1), Protection::READ, Some(Cause::Unmapped));
        device(Device::Creator).fails_with(Error::NotFound);
        write(&creator, &identity(&start().process).to_ne_bytes()).or_fail();
        // A grandchild outlives its creator.
        send_handles(&creator, &[&fresh(echo).stream]);
        echo(creator);
    });
    assert_eq!(read_with(&child.stream, &PLAIN, 8).or_fail(), identity(&child.process).to_ne_bytes());
    assert_ne!(identity(&child.process), identity(&start().process));
    let [grandchild] = receive_handles(&child.stream);
    drop(writer);
    assert_eq!(read(&reader).or_fail(), b"", "the child has none of our handles");
    wait(&child.process, &NOT_AT_ALL).fails_with(Error::TimedOut);
    drop(child.stream);
    assert_eq!(wait(&child.process, &FOREVER), Ok(Readiness::READ));
    write(&grandchild, b"alive").or_fail();
    assert_eq!(read(&grandchild).or_fail(), b"alive");
}

pub fn copies() {
    let (page, (reader, writer)) = (Pages::zeroed(1), pipe(PipeKind::OneWay));
    page.set(1);
    let Some(child) = copy(Creation::Copy, || {
        assert_eq!(page.get(), 1);
        page.set(2);
        pal().thread_interrupt(&start().thread).or_fail();
        take_attention(INTERRUPT);
        Thread::spawn(|| make(mount("/tmp"), "made", Create::Directory(0o755)).map(drop).or_fail()).join();
        write(&writer, &identity(&start().process).to_ne_bytes()).or_fail();
    }) else {
        return;
    };
    assert_eq!(read(&reader).or_fail(), identity(&child).to_ne_bytes());
    assert_eq!((page.get(), block().attention.load(SeqCst)), (1, 0));
    stat(place(mount("/tmp"), "made")).or_fail();
}

pub fn copies_are_found_by_identity() {
    let Some(child) = copy(Creation::Copy, || take_attention(DOORBELL)) else { return };
    let found = pal().stream_open(&Uri::Process(identity(&child))).or_fail().stream;
    pal().thread_interrupt(&found).or_fail();
    wait(&found, &FOREVER).or_fail();
    assert!(pal().stream_open(&Uri::Process(u64::MAX)).is_err());
}

pub fn copies_without_guest() {
    let page = Pages::zeroed(1);
    for (mode, fault) in [(Creation::CopyWithoutGuest, Some(Cause::Unmapped)), (Creation::Copy, None)] {
        let Some(child) = copy(mode, || touch(page, Protection::READ, fault)) else { continue };
        wait(&child, &FOREVER).or_fail();
        touch(page, Protection::WRITE, None);
    }
}

pub fn doorbells() {
    let child = fresh(|creator| {
        take_attention(DOORBELL);
        write(&creator, b"rung").or_fail();
    });
    // The child may not even have started.
    pal().thread_interrupt(&child.process).or_fail();
    assert_eq!(read(&child.stream).or_fail(), b"rung");
    wait(&child.process, &FOREVER).or_fail();
    assert!(matches!(pal().thread_interrupt(&child.process), Ok(()) | Err(Error::Gone)));
    pal().thread_interrupt(&start().process).or_fail();
    take_attention(DOORBELL);
}

pub fn kills_ring_the_rest() {
    let bystander = fresh(|_| take_attention(DOORBELL));
    let victim = fresh(echo);
    change(&victim.process, Change::Kill).or_fail();
    take_attention(DOORBELL);
    wait(&victim.process, &NOT_AT_ALL).or_fail();
    wait(&bystander.process, &FOREVER).or_fail();
    // So does a fault that no handler takes.
    fresh(|_| Pages::unmapped(1).set(1));
    take_attention(DOORBELL);
}

pub fn freezing() {
    let child = fresh(echo);
    let answer = pal().stream_get_event(&child.stream, Readiness::READ).or_fail();
    change(&child.process, Change::Freeze(true)).or_fail();
    write(&child.stream, b"x").or_fail();
    wait(&answer, &Wait { deadline: after(50 * MILLISECOND), ..FOREVER }).fails_with(Error::TimedOut);
    change(&child.process, Change::Freeze(false)).or_fail();
    assert_eq!(read(&child.stream).or_fail(), b"x");
}

pub fn alarms() {
    let process = &start().process;
    change(process, Change::Alarm(100 * MILLISECOND)).or_fail();
    change(process, Change::Alarm(0)).or_fail();
    pal().thread_delay_execution(after(120 * MILLISECOND)).or_fail();
    let due = now() + 5 * MILLISECOND;
    change(process, Change::Alarm(5 * MILLISECOND)).or_fail();
    take_attention(DOORBELL);
    assert!(now() >= due);
    change(process, Change::CpuAlarm(MILLISECOND)).or_fail();
    while block().attention.load(SeqCst) != DOORBELL {
        core::hint::spin_loop();
    }
}

pub fn many_processes() {
    let (reader, writer) = pipe(PipeKind::OneWay);
    let writer = core::cell::Cell::new(Some(writer));
    let children: Vec<_> = (0..many())
        .map(|_| {
            let copied = copy(Creation::Copy, || {
                drop(writer.take());
                read(&reader).or_fail();
            });
            copied.map_or_else(|| fresh(echo), |process| Created { process, stream: Handle::NONE })
        })
        .collect();
    assert_eq!(children.iter().map(|child| identity(&child.process)).collect::<BTreeSet<_>>().len(), many());
    let processes: Vec<_> = children.into_iter().map(|child| child.process).collect();
    drop(writer);
    processes.iter().for_each(|process| assert_eq!(wait(process, &FOREVER), Ok(Readiness::READ)));
}
