//! Threads.

use crate::support::*;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};
use pal_abi::*;

pub fn blocks_and_stacks() {
    let first = core::ptr::from_ref(block()) as usize;
    // The second thread may get the memory of the first.
    for _ in 0..2 {
        let thread = Thread::spawn(move || {
            let block = block();
            assert!(core::ptr::eq(block.this, block) && block.this as usize != first);
            assert_eq!((block.attention.swap(INTERRUPT, SeqCst), block.libos), (0, [0; 14]));
            core::hint::black_box(&mut [1u8; THREAD_STACK_SIZE - (8 << 10)]);
        });
        thread.join();
        eventually(|| query(&thread.handle, Query::Identity) == Err(Error::Gone));
        assert!(matches!(pal().thread_interrupt(&thread.handle), Ok(()) | Err(Error::Gone)));
    }
}

pub fn delays() {
    for clock in [Clock::Monotonic, Clock::Calendar] {
        let time = pal().system_time_query(clock).or_fail() + 3 * MILLISECOND;
        pal().thread_delay_execution(Deadline { clock, time }).or_fail();
        assert!(pal().system_time_query(clock).or_fail() >= time);
    }
    pal().thread_yield_execution().or_fail();
    pal().thread_interrupt(&start().thread).or_fail();
    pal().thread_delay_execution(Deadline::NEVER).fails_with(Error::Interrupted);
}

/// Each interrupt comes as the sleeper is on its way into a wait, at a slightly different moment.
pub fn no_interrupt_is_lost() {
    const ROUNDS: u32 = 3000;
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let sleeper = Thread::spawn(|| {
        let (reader, _writer) = pipe(PipeKind::OneWay);
        let readable = pal().stream_get_event(&reader, Readiness::READ).or_fail();
        while TAKEN.load(SeqCst) < ROUNDS {
            let outcome = match TAKEN.load(SeqCst) % 3 {
                0 => pal().thread_delay_execution(Deadline::NEVER),
                1 => wait(&readable, &Wait { interruptible: true, ..FOREVER }).map(drop),
                _ => read_with(&reader, &Transfer::next(TransferFlags::INTERRUPTIBLE), 1).map(drop),
            };
            assert!(matches!(outcome, Err(Error::Interrupted | Error::Preempted)));
            TAKEN.fetch_add(block().attention.swap(0, SeqCst), SeqCst);
        }
    });
    for round in 0..ROUNDS {
        (0..round % 64).for_each(|_| core::hint::spin_loop());
        assert!(matches!(pal().thread_interrupt(&sleeper.handle), Ok(()) | Err(Error::Gone)));
        let patience = now() + MILLISECOND / 20;
        while TAKEN.load(SeqCst) == round && now() < patience {}
        eventually(|| TAKEN.load(SeqCst) > round);
    }
    sleeper.join();
}

pub fn affinity_and_time() {
    let thread = &start().thread;
    let (cpu, mut only) = (query(thread, Query::CurrentCpu).or_fail(), CpuSet::default());
    change(thread, Change::Affinity(&only)).fails_with(Error::Invalid);
    only.0[cpu as usize / 64] = 1 << (cpu % 64);
    change(thread, Change::Affinity(&only)).or_fail();
    let gate = forever(pal().notification_event_create().or_fail());
    let (other, mut inherited) = (Thread::spawn(|| wait(gate, &FOREVER).map(drop).or_fail()), CpuSet::default());
    query(&other.handle, Query::Affinity(&mut inherited)).or_fail();
    assert_eq!((inherited, query(thread, Query::CurrentCpu)), (only, Ok(cpu)));

    let used = |object| query(object, Query::CpuTime).or_fail();
    while used(thread) < 30 * MILLISECOND {}
    assert!(used(&other.handle) < 30 * MILLISECOND && used(&start().process) >= 30 * MILLISECOND);
    let mut usage = Usage::default();
    query(&start().process, Query::Usage(&mut usage)).or_fail();
    assert!(usage == Usage::default() || usage.user_time + usage.system_time >= 20 * MILLISECOND);
}

pub fn doorbell_outlives_a_thread() {
    let child = fresh(|creator| {
        block().attention.store(DOORBELL, SeqCst);
        Thread::spawn(move || {
            take_attention(DOORBELL);
            write(&creator, b"rung").or_fail();
            exit(0)
        });
        // SAFETY: nothing borrows from this stack.
        panic!("ThreadExit gave {:?}", unsafe { pal().thread_exit() }.err());
    });
    assert_eq!(read(&child.stream).or_fail(), b"rung");
}

pub fn many_threads() {
    static ARRIVED: AtomicU32 = AtomicU32::new(0);
    let gate = forever(pal().notification_event_create().or_fail());
    let arrive = || {
        ARRIVED.fetch_add(1, SeqCst);
        wait(gate, &FOREVER).or_fail();
    };
    let threads: Vec<_> = (0..many()).map(|_| Thread::spawn(arrive)).collect();
    eventually(|| ARRIVED.load(SeqCst) as usize == many());
    pal().event_set(gate, 0).or_fail();
    threads.iter().for_each(Thread::join);
}
