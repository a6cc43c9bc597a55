use crate::world::*;
use pal_abi::{Access, Error, PipeKind, Readiness, StreamMode};
use sgx_hub::*;

fn poll(world: &mut World, id: Id, interest: Readiness) -> Readiness {
    let Ok(Reply::Readiness(outcomes)) = world.ask(Request::Poll(vec![(id, interest)])) else { panic!() };
    outcomes[0]
}

#[test]
fn a_small_write_is_whole_and_a_large_one_takes_what_fits() {
    let mut world = World::new();
    let [reader, writer] = world.pair(PipeKind::OneWay);
    assert_eq!(world.write(writer, &[1; 65_000]), Ok(65_000));
    assert_eq!(world.write(writer, &[2; 1000]), Err(Error::WouldBlock));
    assert_eq!(world.read(reader, 5000).unwrap().len(), 5000);
    assert!(matches!(world.with_data(writer, Operation::Send(PLAIN), &[3; 9000]), Ok(Reply::Blocked(5536))));
    assert_eq!(world.change(writer, Alteration::Capacity(4096)), Err(Error::Busy));
    world.close(reader);
    assert_eq!(world.write(writer, b"x"), Err(Error::BrokenPipe));
}

#[test]
fn a_direct_pipe_keeps_the_bounds_of_writes() {
    let mut world = World::new();
    let [reader, writer] = world.pair(PipeKind::OneWay);
    world.change(writer, Alteration::Mode(StreamMode::DIRECT)).unwrap();
    [&b"abc"[..], b"de"].iter().for_each(|packet| _ = world.write(writer, packet).unwrap());
    assert_eq!([world.read(reader, 2).unwrap(), world.read(reader, 9).unwrap()], [b"ab", b"de"]);
}

#[test]
fn one_who_is_blocked_is_told_once() {
    let mut world = World::new();
    let [reader, writer] = world.pair(PipeKind::OneWay);
    assert!(matches!(world.with_data(reader, Operation::Receive(9, PLAIN), b""), Ok(Reply::Blocked(0))));
    assert_eq!(world.notices(), [(FIRST, Notice::Quiet(reader, Readiness::READ))]);
    (0..2).for_each(|_| _ = world.write(writer, b"x").unwrap());
    assert!(matches!(world.notices()[..], [(FIRST, Notice::Ready(id, _))] if id == reader));
}

#[test]
fn old_news_of_readiness_does_not_count() {
    let (mut watched, id) = (Watched::default(), Id(9));
    watched.note(Notice::Quiet(id, Readiness::READ));
    assert_eq!(watched.outcome(id, Readiness::READ, 0), Some(Readiness::empty()));
    assert_eq!(watched.outcome(id, Readiness::WRITE, 0), None);
    let before = watched.now();
    assert_eq!(watched.note(Notice::Ready(id, Readiness::READ | Readiness::WRITE)), Some(id));
    assert_eq!(watched.outcome(id, Readiness::READ, before), Some(Readiness::READ));
    assert_eq!(watched.outcome(id, Readiness::READ, watched.now()), None);
}

#[test]
fn a_writer_that_vanishes_leaves_no_end_of_file() {
    for (ending, last) in [(Ending::Intended, Ok(Vec::new())), (Ending::Vanished, Err(Error::Io))] {
        let mut world = World::new();
        let [reader, writer] = world.pair(PipeKind::OneWay);
        let child = world.child_with(&[writer]);
        world.write(writer, b"part").unwrap();
        world.close(writer);
        assert!(poll(&mut world, child, Readiness::READ).is_empty());
        world.hub.end(child, ending);
        assert!(world.notices().contains(&(FIRST, Notice::Ready(child, Readiness::READ))));
        assert_eq!([world.read(reader, 9), world.read(reader, 9)], [Ok(b"part".into()), last]);
    }
}

#[test]
fn a_process_can_use_only_what_it_holds() {
    let mut world = World::new();
    let ([reader, writer], [near, _]) = (world.pair(PipeKind::OneWay), world.pair(PipeKind::Bytes));
    world.me = world.child_with(&[near]);
    assert_eq!([world.write(writer, b"x"), world.post(near, &[writer])], [Err(Error::BadHandle); 2]);
    world.close(writer);
    world.me = FIRST;
    assert_eq!(world.read(reader, 1), Err(Error::WouldBlock));
}

#[test]
fn closing_with_data_unread_resets_the_peer_once() {
    let mut world = World::new();
    let [near, far] = world.pair(PipeKind::Bytes);
    world.write(near, b"unread").unwrap();
    world.write(far, b"last").unwrap();
    world.close(far);
    assert_eq!(poll(&mut world, near, Readiness::empty()), Readiness::ERROR | Readiness::HANG_UP);
    assert_eq!([(); 3].map(|()| world.read(near, 9)), [Ok(b"last".into()), Err(Error::Reset), Ok(Vec::new())]);
}

#[test]
fn a_published_end_lasts_until_it_hangs_up() {
    let mut world = World::new();
    let (empty, [near, far]) = (world.used(), world.pair(PipeKind::Messages));
    world.change(far, Alteration::Publish("name".into())).unwrap();
    world.close(far);
    assert!(matches!(world.ask(Request::Published("name".into())), Ok(Reply::Opened(end)) if end.id == far));
    world.close(far);
    world.change(near, Alteration::Shutdown(Readiness::READ | Readiness::WRITE)).unwrap();
    assert_eq!(world.ask(Request::Published("name".into())).err(), Some(Error::NotFound));
    world.close(near);
    assert_eq!(world.used(), empty);
}

#[test]
fn a_read_ends_with_the_bytes_that_brought_handles() {
    let mut world = World::new();
    let ([near, far], descriptor) = (world.pair(PipeKind::Bytes), Descriptor::default());
    let parcel = || Parcel::Foreign(vec![1], Some(descriptor.clone()));
    world.write(near, b"a").unwrap();
    world.carry(near, Operation::Send(PLAIN), Cargo { data: b"b".into(), parcels: vec![parcel()] }).unwrap();
    world.write(near, b"c").unwrap();
    for peek in [true, false] {
        let got = world.carry(far, Operation::Receive(9, Flow { peek, ..PLAIN }), Cargo::default()).unwrap().1;
        assert_eq!(got, Cargo { data: b"ab".into(), parcels: vec![parcel()] });
    }
    assert_eq!(Descriptor::strong_count(&descriptor), 1);
    world.with_data(far, Operation::PutBack, b"b").unwrap();
    assert_eq!(world.read(far, 9).unwrap(), b"bc");
}

#[test]
fn pipes_that_wait_only_in_each_other_are_freed() {
    let mut world = World::new();
    let empty = world.used();
    let ([a, a_peer], [b, b_peer]) = (world.pair(PipeKind::Bytes), world.pair(PipeKind::Bytes));
    let [reader, writer] = world.pair(PipeKind::OneWay);
    world.post(a_peer, &[b, writer]).unwrap();
    world.post(b_peer, &[a]).unwrap();
    [a_peer, b_peer, writer, a].into_iter().for_each(|id| world.close(id));
    assert_eq!(world.read(reader, 1), Err(Error::WouldBlock));
    world.close(b);
    assert_eq!(world.read(reader, 1), Ok(Vec::new()));
    world.close(reader);
    assert_eq!(world.used(), empty);
}

#[test]
fn a_fifo_waits_for_a_partner_however_brief() {
    let mut world = World::new();
    world.make("fifo", Making::Fifo(0o600)).unwrap();
    let lone_writer = world.open_with("fifo", Access::Write, StreamMode::NONBLOCKING, Making::No);
    assert_eq!(lone_writer.err(), Some(Error::NothingThere));
    let Ok(Reply::Lonely(reader)) = world.open_with("fifo", Access::Read, StreamMode::empty(), Making::No) else {
        panic!("it didn't wait")
    };
    assert!(poll(&mut world, reader.id, PARTNERED).is_empty());
    let writer = world.open("fifo", Access::Write);
    world.close(writer);
    assert_eq!(poll(&mut world, reader.id, PARTNERED), PARTNERED | Readiness::HANG_UP);
}

#[test]
fn pipes_that_nobody_reads_do_not_stop_the_others() {
    let mut world = World::new();
    let [near, far] = world.pair(PipeKind::Bytes);
    for _ in 0..10 {
        let [_, writer] = world.pair(PipeKind::OneWay);
        world.change(writer, Alteration::Capacity(1 << 20)).unwrap();
        while world.write(writer, &[0; 1 << 16]).is_ok() {}
    }
    assert_eq!((world.write(near, b"alive"), world.read(far, 9)), (Ok(5), Ok(b"alive".into())));
    let refusal = std::iter::repeat_with(|| world.ask(Request::Pair(PipeKind::Bytes))).find_map(Result::err);
    assert_eq!(refusal, Some(Error::NoMemory));
    assert!(world.used()[1] <= LIMIT);
}
