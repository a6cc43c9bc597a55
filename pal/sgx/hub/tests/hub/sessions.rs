//! Sessions through a host that meddles. The processor is a model whose MAC is a keyed hash.

use ring::hmac;
use sgx_hub::*;
use sgx_types::{sgx_report_body_t as Body, sgx_report_t};
use std::mem::offset_of;

const MAC: usize = offset_of!(sgx_report_t, mac);
const MRENCLAVE: usize = offset_of!(Body, mr_enclave);
const ATTRIBUTES: usize = offset_of!(Body, attributes);

/// An enclave on machine `MACHINE`, whose identity has a 1 at `MARK`.
fn enclave<const MACHINE: u8, const MARK: usize>() -> Processor {
    fn mac<const MACHINE: u8>(report: &Report) -> hmac::Tag {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &[MACHINE]), &report[..MAC])
    }
    Processor {
        report: |data| {
            let mut report = [0; size_of::<Report>()];
            report[MARK] = 1;
            report[offset_of!(Body, report_data)..][..64].copy_from_slice(data);
            let mac = mac::<MACHINE>(&report);
            report[MAC..].copy_from_slice(&mac.as_ref()[..16]);
            report
        },
        is_genuine: |report| mac::<MACHINE>(report).as_ref().starts_with(&report[MAC..]),
    }
}

fn genuine() -> Processor {
    enclave::<0, MRENCLAVE>()
}

type End = Session<u8>;

fn output(from: &mut End) -> (Vec<u8>, Vec<u8>) {
    let (mut all, mut attached) = (Vec::new(), Vec::new());
    let write = |bytes: &[u8], descriptors: &[u8]| {
        let part = &bytes[..bytes.len().min(1000)];
        all.extend(part);
        attached.extend(descriptors);
        Some(part.len())
    };
    assert_eq!(from.flush(write), Ok(true));
    (all, attached)
}

fn carry(from: &mut End, to: &mut End) -> Result<(), Breach> {
    let (bytes, descriptors) = output(from);
    to.receive(&[], descriptors)?;
    bytes.chunks(333).try_for_each(|part| to.receive(part, []))
}

fn shake(hub: &mut End, member: &mut End) -> Result<(), Breach> {
    hub.receive(&[], [])?;
    carry(hub, member).and_then(|()| carry(member, hub)).and_then(|()| carry(hub, member))
}

fn connected() -> (End, End) {
    let (mut hub, mut member) = (End::new(Role::Hub, genuine()), End::new(Role::Member, genuine()));
    shake(&mut hub, &mut member).unwrap();
    (hub, member)
}

fn record(from: &mut End, number: u32) -> Vec<u8> {
    from.send(&number, Cargo::default());
    output(from).0
}

#[test]
fn messages_arrive_whole_and_unseen() {
    let (mut hub, mut member) = connected();
    let parcels = || vec![Parcel::Foreign(vec![1], Some(7)), Parcel::Process(Id(3)), Parcel::Foreign(vec![2], None)];
    let cargo = || Cargo { data: b"a secret".repeat(9000), parcels: parcels() };
    member.send(&1u32, Cargo::default());
    member.send(&2u32, cargo());
    let (bytes, descriptors) = output(&mut member);
    assert!(!bytes.windows(8).any(|window| window == b"a secret"));
    hub.receive(&bytes, descriptors).unwrap();
    let messages = [(); 3].map(|()| hub.next_message::<u32>().unwrap());
    assert_eq!(messages, [Some((1, Cargo::default())), Some((2, cargo())), None]);
}

#[test]
fn a_different_enclave_is_told_nothing() {
    let others = [enclave::<0, { MRENCLAVE + 1 }>(), enclave::<0, ATTRIBUTES>(), enclave::<1, MRENCLAVE>()];
    for other in others {
        // The stranger checks nothing, and takes itself for the genuine one as far as it can.
        let lax = Processor { is_genuine: |_| true, ..other };
        let (mut hub, mut member) = (End::new(Role::Hub, genuine()), End::new(Role::Member, lax));
        hub.send(&1u32, Cargo::default());
        assert_eq!(shake(&mut hub, &mut member), Err(Breach::Stranger));
        const CHANGE_CIPHER_SPEC: [u8; 6] = [20, 3, 3, 0, 1, 1];
        assert!(!hub.is_attested() && CHANGE_CIPHER_SPEC.starts_with(&output(&mut hub).0));
    }
    let forger = Processor { is_genuine: |_| true, ..enclave::<1, MRENCLAVE>() };
    let mut member = End::new(Role::Member, genuine());
    assert_eq!(shake(&mut End::new(Role::Hub, forger), &mut member), Err(Breach::Stranger));
    assert!(!member.is_attested());
}

#[test]
fn a_report_serves_only_its_own_key_and_role() {
    let other_key = Processor {
        report: |data| (genuine().report)(&std::array::from_fn(|index| data[index] ^ u8::from(index == 40))),
        ..genuine()
    };
    let other_role = Processor {
        report: |data| {
            let reflected = [&b"graphene session key: the hub   "[..], &data[32..]].concat().try_into().unwrap();
            assert!(is_reserved(data) && is_reserved(&reflected));
            (genuine().report)(&reflected)
        },
        ..genuine()
    };
    for member in [other_key, other_role] {
        let outcome = shake(&mut End::new(Role::Hub, genuine()), &mut End::new(Role::Member, member));
        assert_eq!(outcome, Err(Breach::Stranger));
    }
}

#[test]
fn a_child_cannot_be_started_twice() {
    let mut hub = End::new(Role::Hub, genuine());
    let mut twins = [(); 2].map(|()| End::new(Role::Member, genuine()));
    hub.send(&1u32, Cargo::default());
    hub.receive(&[], []).unwrap();
    let hello = output(&mut hub).0;
    twins.iter_mut().for_each(|twin| twin.receive(&hello, []).unwrap());
    carry(&mut twins[0], &mut hub).unwrap();
    let rest = output(&mut hub).0;
    assert_eq!(twins.each_mut().map(|twin| twin.receive(&rest, [])), [Ok(()), Err(Breach::Tampering)]);
    assert_eq!(twins.each_mut().map(|twin| twin.next_message::<u32>().unwrap().is_some()), [true, false]);
}

#[test]
fn records_are_good_once_in_order_and_in_one_session() {
    type Lie = fn([Vec<u8>; 3]) -> Vec<u8>;
    let lies: [Lie; 5] = [
        |[first, ..]| first,
        |[_, _, third]| third,
        |[_, second, third]| [third, second].concat(),
        |[_, mut second, _]| {
            second[9] ^= 1;
            second
        },
        |_| {
            let mut elsewhere = connected().0;
            record(&mut elsewhere, 1);
            record(&mut elsewhere, 2)
        },
    ];
    for lie in lies {
        let (mut hub, mut member) = connected();
        let records = [1, 2, 3].map(|number| record(&mut hub, number));
        member.receive(&records[0], []).unwrap();
        assert_eq!(member.next_message(), Ok(Some((1u32, Cargo::default()))));
        assert_eq!(member.receive(&lie(records.clone()), []), Err(Breach::Tampering));
        assert_eq!(member.receive(&records[1], []), Err(Breach::Tampering));
        assert_eq!(member.next_message::<u32>(), Ok(None));
    }
}
