use super::*;
use alloc::vec;

const TAKE: Op = Op::Receive { selector: Selector::Any, limit: u64::MAX, wait: true };

fn put(tag: u64, len: usize) -> Op {
    Op::Send { message: Message { tag, text: (0..len).map(|byte| byte as u8).collect() }, wait: true }
}

fn adjust(list: &[(u16, i16)]) -> Op {
    Op::Adjust(list.iter().map(|&(index, change)| Adjustment { index, change, wait: true, undo: true }).collect())
}

/// One with a fixed number of blocks, as in shared memory.
fn object(kind: Kind, blocks: usize) -> Object {
    let body =
        if kind == Kind::Semaphores { Body::Semaphores(3) } else { Body::Queue { capacity: 200, max_size: 200 } };
    let mut new = Object::new(ObjectId { kind, number: 0 }, 0, Ownership::new(&Caller::default(), 0o600), 0, body);
    new.0.resize_with(new.0.len() + blocks * BLOCK, AtomicU32::default);
    new
}

/// Gives the outcome if there is one yet, and the processes whose waits it has ended.
fn perform(object: &Object, pid: Pid, op: &Op) -> (Option<Result<Answer>>, Vec<Pid>) {
    let view = object.view();
    let outcome =
        if let Progress::Done(outcome) = view.apply(Stamp { pid, time: 1 }, op) { Some(outcome) } else { None };
    (outcome, view.woken.take().iter().map(|waiter| view.owner(waiter.0 as u32 as usize)).collect())
}

fn random_op(kind: Kind, random: &mut fastrand::Rng) -> Op {
    match (kind, random.u8(..10)) {
        (_, 0) => Op::Forget(random.u32(2..8)),
        (Kind::Semaphores, 1) => Op::SetValue(random.u32(..3), random.u16(..3)),
        (Kind::Semaphores, _) => {
            adjust(&Vec::from_iter((0..random.u8(1..4)).map(|_| (random.u16(..3), random.i16(-2..3)))))
        }
        (_, 1..6) => put(random.u64(1..4), random.usize(..150)),
        _ => TAKE,
    }
}

/// All that can be found out about an object, which this uses up.
fn contents(object: &Object) -> impl PartialEq + core::fmt::Debug + use<> {
    let view = object.view();
    let outcome = |waiter| if let Progress::Done(outcome) = view.collect(waiter, false) { Some(outcome) } else { None };
    let mut outcomes: Vec<_> =
        view.finished().map(|waiter| (view.owner(waiter.0 as u32 as usize), outcome(waiter))).collect();
    outcomes.sort_by_key(|(pid, _)| *pid);
    let waiting: Vec<Pid> = view.waiting().map(|node| view.owner(node)).collect();
    let (status, values) = (view.status(), perform(object, 9, &Op::Values));
    (2..8).for_each(|pid| drop(perform(object, pid, &Op::Forget(pid))));
    let messages: Vec<_> = core::iter::from_fn(|| perform(object, 9, &TAKE).0?.ok()).collect();
    (outcomes, waiting, status, values, messages)
}

/// A journal that is too short stops all writes at some point of a step, as a death does.
#[test]
fn an_operation_that_is_cut_short_happens_wholly_or_not_at_all() {
    let (mut random, mut cuts) = (fastrand::Rng::with_seed(1), 0);
    for kind in [Kind::Semaphores, Kind::Messages].repeat(30) {
        let object = object(kind, 200);
        let copy = || Object::from(Vec::from_iter(object.0.iter().map(|word| word.load(Relaxed))));
        (0..20).for_each(|_| drop(perform(&object, random.u32(2..8), &random_op(kind, &mut random))));
        // A process's end takes a step for each thing that it left, and is repeated until it is complete.
        let op = core::iter::repeat_with(|| random_op(kind, &mut random)).find(|op| !matches!(op, Op::Forget(_)));
        let (op, done) = (op.unwrap(), copy());
        perform(&done, 2, &op);
        let (before, after) = (contents(&copy()), contents(&done));
        for entries in 0..40 {
            let (cut, journal) = (copy(), Object::from(vec![0; 1 + 2 * entries]).0);
            View::new(&cut.0, &journal).apply(Stamp { pid: 2, time: 1 }, &op);
            cuts += usize::from(journal[0].load(Relaxed) != 0);
            View::new(&cut.0, &journal);
            cut.view().serve_all(1);
            let found = contents(&cut);
            assert!(found == before || found == after, "{op:?} left {found:?}, not {before:?} or {after:?}");
        }
    }
    assert!(cuts > 300);
}

#[test]
fn no_operation_waits_that_could_be_done() {
    let mut random = fastrand::Rng::with_seed(2);
    for kind in [Kind::Semaphores, Kind::Messages, Kind::Mailbox].repeat(50) {
        let object = object(kind, 1000);
        for _ in 0..60 {
            perform(&object, random.u32(2..8), &random_op(kind, &mut random));
            let view = object.view();
            for (pid, op) in view.waiting().filter_map(|node| Some((view.owner(node), view.operation(node)?))) {
                let mut copy = object.clone();
                copy.make_room(&op);
                assert!(!matches!(perform(&copy, pid, &op).0, Some(Ok(_))), "{op:?} waits for no reason");
            }
        }
    }
}

#[test]
fn a_zero_is_seen_before_another_waiter_takes_it_away() {
    let set = object(Kind::Semaphores, 20);
    perform(&set, 2, &adjust(&[(0, 1)]));
    perform(&set, 3, &adjust(&[(1, -1), (0, 1)]));
    perform(&set, 4, &adjust(&[(0, 0), (0, 1)]));
    perform(&set, 5, &adjust(&[(0, 0)]));
    assert_eq!(perform(&set, 2, &adjust(&[(1, 1), (0, -1)])).1, [5, 3]);
}

#[test]
fn a_full_object_refuses_more_and_can_still_be_drained() {
    let queue = object(Kind::Messages, 30);
    let refused = (1..).find(|&tag| perform(&queue, 2, &put(tag, 150)).0 == Some(Err(Errno::ENOMEM)));
    assert_eq!(refused, Some(7));
    for tag in 1..7 {
        let Op::Send { message, .. } = put(tag, 150) else { unreachable!() };
        assert_eq!(perform(&queue, 3, &TAKE).0, Some(Ok(Answer::Message(message))));
    }
    perform(&queue, 2, &Op::Forget(2));
    assert_eq!((queue.view().heap.require_room(30), queue.view().has_waiters()), (Ok(()), false));
}

#[test]
fn scribbles_give_errors_and_no_panic() {
    let (mut random, mut errors) = (fastrand::Rng::with_seed(1), 0);
    for kind in [Kind::Semaphores, Kind::Messages].repeat(500) {
        let object = object(kind, 100);
        for turn in 0..30 {
            let used = object.words().len().max(BODY + 1);
            let index = if random.bool() { random.usize(..BY_PROCESS + 8) } else { random.usize(BODY..used) };
            let noise = if random.bool() { 1 << random.u32(..32) } else { random.u32(..used as u32) };
            object.0[index].fetch_xor(if turn > 15 { noise } else { 0 }, Relaxed);
            errors += usize::from(perform(&object, 2, &random_op(kind, &mut random)).0 == Some(Err(Errno::EIO)));
            object.view().serve_all(1);
        }
    }
    assert!(errors > 0);
}
