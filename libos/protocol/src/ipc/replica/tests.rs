use super::*;
use alloc::vec;
use zerocopy::FromZeros;

struct Memory(Box<[AtomicU32]>);

impl Pages for Memory {
    fn words(&self) -> &[AtomicU32] {
        &self.0
    }

    fn wake(&self, _index: usize) {}

    fn nap(&self, _word: Word) {}
}

const TAKE: Op = Op::Receive { selector: Selector::Any, limit: u64::MAX, wait: false };

fn put(tag: u64, len: usize) -> Op {
    Op::Send { message: Message { tag, text: vec![7; len] }, wait: true }
}

impl Memory {
    fn with_queue() -> Self {
        let memory = Self(<[AtomicU32]>::new_box_zeroed_with_elems(LOG_BYTES / 4).unwrap());
        let (id, ownership) = (ObjectId { kind: Kind::Messages, number: 0 }, Ownership::new(&Caller::default(), 0o600));
        Replica::publish(&memory, &Object::new(id, 0, ownership, 0, Body::Queue(Queue::system_v()))).unwrap();
        memory
    }

    fn perform(&self, replica: &mut Replica, op: &Op) -> Attempt {
        replica.perform(self, &Caller::default(), Stamp { pid: 2, time: 0 }, op)
    }

    fn take_tag(&self, replica: &mut Replica) -> Option<u64> {
        match self.perform(replica, &TAKE) {
            Attempt::Done(Ok(Answer::Message(message))) => Some(message.tag),
            _ => None,
        }
    }
}

/// Undoing the one store that commits leaves the memory as a death just before it would.
#[test]
fn an_operation_without_its_last_store_never_happened() {
    let (memory, mut survivor) = (Memory::with_queue(), Replica::default());
    for tag in 1..200 {
        memory.perform(&mut survivor, &put(tag, tag as usize));
        let commits = [&memory.0[CURRENT], &current_half(&memory.0, false)[END]];
        let before = commits.map(|word| word.load(Relaxed));
        assert_eq!(memory.take_tag(&mut Replica::default()), Some(tag));
        commits.iter().zip(before).for_each(|(word, value)| word.store(value, Relaxed));
        assert_eq!([memory.take_tag(&mut survivor), memory.take_tag(&mut Replica::default())], [Some(tag), None]);
    }
}

#[test]
fn a_full_object_refuses_more_and_can_still_be_drained() {
    let (memory, mut replica) = (Memory::with_queue(), Replica::default());
    let is_refused = |&tag: &u64| memory.perform(&mut replica, &put(tag, 8192)) == Attempt::Done(Err(Errno::ENOMEM));
    let refused = (1..2000).find(is_refused).unwrap();
    assert_eq!(memory.take_tag(&mut replica), Some(1));
    let Attempt::Done(Ok(Answer::Status(status))) = memory.perform(&mut Replica::default(), &Op::Status) else {
        panic!()
    };
    assert!(refused > 300 && status.detail.size() == 16_384);
}

#[test]
fn scribbles_give_errors_and_no_panic() {
    let (mut random, mut errors) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..500 {
        let memory = Memory::with_queue();
        (1..4).for_each(|tag| drop(memory.perform(&mut Replica::default(), &put(tag, 3))));
        current_half(&memory.0, false)[random.usize(..30)].fetch_xor(1 << random.u32(..32), Relaxed);
        errors += usize::from(memory.perform(&mut Replica::default(), &TAKE) == Attempt::Done(Err(Errno::EIO)));
    }
    assert!(errors > 0);
}
