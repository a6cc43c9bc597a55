//! The table's size, its page of the manual, and the encodings that signed manifests depend on.

use pal_abi::{Clock, Deadline, Error, Metadata, Timestamp};
use sgx_calls::*;
use std::fmt::Write as _;

const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../docs/sgx-calls.md");
const HEADING: &str = "| call | purpose | class | checks |\n| --- | --- | --- | --- |\n";

#[test]
fn there_are_at_most_28_calls() {
    assert!(TABLE.len() <= 28);
    assert!(TABLE.iter().enumerate().all(|(index, row)| row.number as usize == index));
}

#[test]
fn the_manual_has_the_table() {
    let mut rows = String::new();
    for Row { number, class, purpose, checks } in TABLE {
        let class = match class {
            Class::Checked => "checked",
            Class::Harmless => "harmless",
            Class::DenialOfService => "denial of service only",
            Class::UntrustedData => "untrusted data",
        };
        writeln!(rows, "| {number:?} | {purpose} | {class} | {checks} |").unwrap();
    }
    let manual = std::fs::read_to_string(MANUAL).unwrap();
    let (before, rest) = manual.split_once(HEADING).unwrap();
    let wanted = format!("{before}{HEADING}{rows}{}", &rest[rest.find("\n## ").unwrap()..]);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(MANUAL, wanted).unwrap();
    }
    assert!(manual == wanted, "docs/sgx-calls.md is out of date: run this test with UPDATE_DOCS=1");
}

fn encoded(value: impl serde::Serialize) -> Vec<u8> {
    postcard::to_allocvec(&value).unwrap()
}

/// An enclave that was signed long ago speaks this. Each sample is the last of its list, so an insertion shows.
#[test]
fn version_1_keeps_its_encodings() {
    assert_eq!((size_of::<Frame>(), Number::Exit as u32), (1_130_816, 23));
    assert_eq!(encoded(Error::Io), [55]);
    assert_eq!(encoded(Open::Creator), [6]);
    assert_eq!(encoded(Create::Link(StreamId(3))), [7, 3]);
    assert_eq!(encoded(Query { subject: Subject::Thread(1), question: Question::System, room: 2 }), [2, 1, 21, 2]);
    assert_eq!(encoded(Question::Option(pal_abi::SocketOption::FastOpenQueue)), [13, 35]);
    assert_eq!(encoded(Answer::System(Default::default())), [10, 0, 0, 0, 0, 0]);
    assert_eq!(encoded(Edit::Freeze(true)), [25, 1]);
    let deadline = Deadline { clock: Clock::Monotonic, time: 5 };
    assert_eq!(encoded(Wait { watches: 2, deadline, interruptible: true }), [2, 1, 5, 1]);
    assert_eq!(encoded(Metadata::default()).len(), 19);
    assert_eq!(encoded(pal_abi::launch::Order::TerminalSignal(2)), [2, 2]);
    assert_eq!(encoded(pal_abi::launch::Report::Panicked("a".into())), [11, 1, b'a']);
    let problem = pal_abi::launch::EnclaveProblem::Aborted("a".into());
    assert_eq!(encoded(pal_abi::launch::Report::EnclaveProblem(problem)), [14, 2, 1, b'a']);
}

#[test]
fn version_2_keeps_its_encodings() {
    assert_eq!((VERSION, Number::Quote as u32), (2, 24));
    assert_eq!(encoded(Quote::Of(b"a")), [1, 1, b'a']);
    assert_eq!(encoded(pal_abi::launch::EnclaveProblem::Attestation("a".into())), [9, 1, b'a']);
}

#[test]
fn the_longest_replies_fit() {
    let (long, time) = (u64::MAX, Timestamp { seconds: i64::MIN, nanoseconds: u32::MAX });
    let (accessed, modified, changed, born) = (time, time, time, time);
    let times = Metadata { accessed, modified, changed, born, ..Metadata::default() };
    let file = Metadata { device: long, inode: long, special: long, size: long, blocks: long, ..times };
    assert!(encoded(file).len() + 5 * 5 < MAX_REPLY);
    assert!(encoded(Answer::Affinity(pal_abi::CpuSet([long; 16]))).len() < MAX_REPLY);
}

fn entry(name: &[u8], len: u16, kind: u8) -> Vec<u8> {
    let mut record = [&[0; 16][..], &len.to_le_bytes(), &[kind], name].concat();
    record.resize(record.len().next_multiple_of(8), 0);
    record
}

#[test]
fn only_whole_entries_with_plain_names_pass() {
    let list = List { directory: StreamId(0), position: pal_abi::Position::Next, room: 4096 };
    assert_eq!(list.check_data(&[entry(b"..", 24, 4), entry(b"a name", 32, 0)].concat()), Ok(()));
    let long = [b'n'; 256];
    for (name, len, kind) in [
        (&b"a/b"[..], 24, 8),
        (b"", 24, 8),
        (b"a", 0, 8),
        (b"a", 32, 8),
        (b"a", 24, 3),
        (b"abcde", 24, 8),
        (&long, 280, 8),
    ] {
        assert!(list.check_data(&entry(name, len, kind)).is_err(), "{name:?} {len} {kind}");
    }
}

#[test]
fn a_path_from_a_directory_stays_beneath_it() {
    let query = Query { subject: Subject::ThisProcess, question: Question::PathFrom(StreamId(0)), room: 99 };
    let passes = |path: &str| query.check_data(path.as_bytes()).is_ok();
    assert!(["", "a", "a/..b"].map(passes) == [true; 3] && ["/a", "a/../..", "a//b", "a\0"].map(passes) == [false; 4]);
}
