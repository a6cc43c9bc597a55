//! Random requests, checked against simple models. `SEEDS=N` runs more of them.

use crate::world::*;
use fastrand::Rng;
use pal_abi::{Access, Existing, Extent, OpenFlags, PipeKind, Readiness, Resize, StreamMode};
use sgx_hub::*;
use std::collections::BTreeMap;

fn for_each_seed(run: fn(&mut Rng)) {
    for seed in 0..std::env::var("SEEDS").map_or(20, |count| count.parse().unwrap()) {
        println!("seed {seed}");
        run(&mut Rng::with_seed(seed));
    }
}

fn bytes(random: &mut Rng, most: usize) -> Vec<u8> {
    let mut data = vec![0; random.usize(1..most)];
    random.fill(&mut data);
    data
}

#[test]
fn a_file_holds_what_a_vector_would() {
    for_each_seed(|random| {
        let (mut world, mut model) = (World::new(), Vec::new());
        let file = world.file("file");
        for _ in 0..100 {
            let (start, data) = (random.usize(..20_000), bytes(random, 10_000));
            let (end, extent) = (start + data.len(), Extent { offset: start as u64, len: data.len() as u64 });
            let (operation, len) = match random.u8(..5) {
                0 => (Operation::Resize(Resize::To(extent.offset)), start),
                1 => (Operation::Resize(Resize::Allocate(extent)), end.max(model.len())),
                2 => {
                    model.iter_mut().take(end).skip(start).for_each(|byte| *byte = 0);
                    (Operation::Resize(Resize::Punch(extent)), model.len())
                }
                _ => {
                    model.resize(end.max(model.len()), 0);
                    model[start..end].copy_from_slice(&data);
                    (Operation::Write(extent.offset), model.len())
                }
            };
            model.resize(len, 0);
            world.with_data(file, operation, &data).unwrap();
            let from = random.usize(..=len);
            assert!(world.fetch(file, Operation::Read(from as u64, 1 << 20)).unwrap() == model[from..]);
        }
    });
}

#[test]
fn a_pipe_keeps_its_bytes_in_order() {
    for_each_seed(|random| {
        let mut world = World::new();
        let [reader, writer] = world.pair(random.choice([PipeKind::OneWay, PipeKind::Bytes]).unwrap());
        let mut model = Vec::new();
        for _ in 0..200 {
            let most = random.choice([9, 5000, 90_000]).unwrap();
            let data = bytes(random, most);
            if random.bool() {
                model.extend(&data[..world.write(writer, &data).unwrap_or(0) as usize]);
            } else {
                let expected: Vec<u8> = model.drain(..data.len().min(model.len())).collect();
                assert!(world.read(reader, data.len()).unwrap_or_default() == expected);
            }
        }
    });
}

/// A process, as its own enclave would know it.
#[derive(Default)]
struct Member {
    held: Vec<Stream>,
    quiet: BTreeMap<Id, Readiness>,
}

fn name(random: &mut Rng) -> Vec<u8> {
    vec![random.u8(b'a'..b'e')]
}

fn random_operation(random: &mut Rng, other: Id) -> Operation {
    let flow = Flow { no_wait: random.bool(), peek: random.u8(..4) == 0, handles: random.u8(..3) };
    let existing = random.choice([Existing::Replace, Existing::Refuse, Existing::Require]).unwrap();
    let makings = [Making::No, Making::File(0), Making::Unnamed(0), Making::Directory(0), Making::Fifo(0)];
    let opening = Opening {
        path: if random.u8(..8) == 0 { Vec::new() } else { name(random) },
        access: random.choice([Access::Locate, Access::Read, Access::Write, Access::ReadWrite]).unwrap(),
        mode: StreamMode::from_bits_truncate(random.u32(..)),
        flags: OpenFlags::from_bits_truncate(random.u32(..) & random.u32(..)),
        create: if random.u8(..6) == 0 { Making::Link(other) } else { random.choice(makings).unwrap() },
    };
    match random.u8(..24) {
        0..5 => Operation::Open(opening),
        5..10 => Operation::Send(flow),
        10..13 => Operation::Receive(random.usize(..9000), flow),
        13 => Operation::Accept,
        14 => Operation::Write(random.u64(..) >> random.u32(..64)),
        15 => Operation::List(None, 99),
        16 => Operation::Query(Vec::new(), Question::PathFrom(other)),
        17 => Operation::Change(Alteration::Unlink(name(random))),
        18 => Operation::Change(Alteration::RemoveDirectory(name(random))),
        19 | 20 => {
            Operation::Change(Alteration::Rename { name: name(random), to: other, new_name: name(random), existing })
        }
        21 => Operation::Change(Alteration::Publish(name(random))),
        22 => Operation::Change(Alteration::SetXattr(b"user.a".into(), existing)),
        _ => Operation::Change(Alteration::Shutdown(Readiness::from_bits_truncate(random.u32(..)))),
    }
}

fn random_request(random: &mut Rng, world: &mut World, member: &mut Member, descriptor: &Descriptor) {
    let kind = random.choice([PipeKind::OneWay, PipeKind::Bytes, PipeKind::Messages]).unwrap();
    let [stream, other] = [(); 2].map(|()| *random.choice(&member.held).unwrap());
    let request = match random.u8(..20) {
        0 => Request::Pair(kind),
        1 => random.choice([Request::Serve, Request::Connect]).unwrap()(name(random), kind),
        2 => Request::Published(name(random)),
        3 | 4 => Request::Poll(vec![(stream.id, Readiness::from_bits_truncate(random.u32(..)))]),
        _ => Request::On(stream.id, random_operation(random, other.id)),
    };
    let mut cargo = Cargo::from(bytes(random, 9000));
    if random.bool() {
        cargo.parcels = vec![Parcel::Stream(other), Parcel::Foreign(vec![1], Some(descriptor.clone()))];
    }
    match world.hub.serve(world.me, request, &mut cargo) {
        Ok(Reply::Opened(stream) | Reply::Lonely(stream)) => member.held.push(stream),
        Ok(Reply::Pair(stream, peer)) => member.held.extend([stream, peer]),
        _ => {}
    }
    member.held.extend(cargo.parcels.iter().filter_map(|it| if let Parcel::Stream(it) = it { Some(it) } else { None }));
}

fn remove_all(world: &mut World, path: &str) {
    let directory = world.open(path, Access::Locate);
    for name in ["a", "b", "c", "d"] {
        if world.change(directory, Alteration::Unlink(name.into())) == Err(pal_abi::Error::IsDirectory) {
            remove_all(world, &format!("{path}/{name}"));
            world.change(directory, Alteration::RemoveDirectory(name.into())).unwrap();
        }
    }
    world.close(directory);
}

#[test]
fn no_wake_up_is_lost_and_the_dead_leave_nothing() {
    for_each_seed(|random| {
        let (mut world, descriptor) = (World::new(), Descriptor::default());
        let empty = world.used();
        let root = Stream { id: world.root, class: Class::Place };
        let mut members = BTreeMap::from([(FIRST, Member { held: vec![root], ..Member::default() })]);
        for _ in 0..1500 {
            world.me = *random.choice(members.keys()).unwrap();
            let (count, member) = (members.len(), members.get_mut(&world.me).unwrap());
            match random.u8(..100) {
                0..3 if count < 4 => {
                    let (stream, Welcome { process, creator, .. }) = world.hub.spawn(world.me).unwrap();
                    member.held.push(stream);
                    members.insert(process, Member { held: vec![root, creator], ..Member::default() });
                }
                3 if world.me != FIRST => {
                    world.hub.end(world.me, random.choice([Ending::Intended, Ending::Vanished]).unwrap());
                    members.remove(&world.me);
                }
                4..20 if member.held.len() > 1 => {
                    let id = member.held.swap_remove(random.usize(1..member.held.len())).id;
                    member.quiet.remove(&id);
                    world.close(id);
                }
                _ => random_request(random, &mut world, member, &descriptor),
            }
            for (process, notice) in world.notices() {
                let quiet = &mut members.get_mut(&process).expect("the dead get no news").quiet;
                match notice {
                    Notice::Quiet(id, interest) => quiet.insert(id, interest),
                    Notice::Ready(id, _) | Notice::Head(id, _) => quiet.remove(&id),
                };
            }
            for (process, member) in &members {
                let poll = Request::Poll(member.quiet.clone().into_iter().collect());
                let outcomes = world.hub.serve(*process, poll, &mut Cargo::default());
                assert!(matches!(outcomes, Ok(Reply::Readiness(all)) if all.iter().all(Readiness::is_empty)));
            }
            world.notices();
        }
        world.me = FIRST;
        members.remove(&FIRST).unwrap().held[1..].iter().for_each(|stream| world.close(stream.id));
        members.keys().for_each(|process| world.hub.end(*process, Ending::Intended));
        remove_all(&mut world, "");
        // Two published ends can keep each other from hanging up.
        for name in b'a'..b'e' {
            if let Ok(Reply::Opened(end)) = world.ask(Request::Published(vec![name])) {
                world.change(end.id, Alteration::Shutdown(Readiness::all())).unwrap();
                world.close(end.id);
            }
        }
        _ = world.change(world.root, Alteration::RemoveXattr(b"user.a".into()));
        assert_eq!((world.used(), Descriptor::strong_count(&descriptor)), (empty, 1));
    });
}
