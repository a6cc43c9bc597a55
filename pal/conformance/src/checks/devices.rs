//! The `dev:` streams, the clocks and the machine.

use crate::support::*;
use core::cell::Cell;
use pal_abi::*;
use zerocopy::FromBytes;

pub fn standard_streams() {
    let input = device(Device::Standard(0)).or_fail();
    assert_eq!([read(&input).or_fail(), read(&input).or_fail()], [&b"input"[..], b""]);
    query(&input, Query::Terminal(&mut TerminalSettings::default())).fails_with(Error::NotTerminal);
    for absent in [Device::Standard(0), Device::Trace, Device::Creator] {
        device(absent).fails_with(Error::NotFound);
    }
    wait(&fresh(|_| device(Device::Standard(1)).fails_with(Error::NotFound)).process, &FOREVER).or_fail();
}

pub fn clocks() {
    const YEAR_2020: u64 = 1_577_836_800_000_000_000;
    assert!(pal().system_time_query(Clock::Calendar).or_fail() > YEAR_2020);
    let before = now();
    let child = fresh(|creator| assert_eq!(write(&creator, &now().to_ne_bytes()), Ok(8)));
    let theirs = u64::read_from_bytes(&read(&child.stream).or_fail()).expect("it is whole");
    assert!(before < theirs && theirs <= now());
}

fn random() -> [u8; 32] {
    let mut bits = alloc::vec![0; 100_000];
    pal().random_bits_read(bits.as_mut_slice().into()).or_fail();
    *bits.last_chunk().expect("it is longer")
}

pub fn randomness() {
    assert_ne!(random(), random());
    let (reader, writer) = pipe(PipeKind::OneWay);
    if copy(Creation::Copy, || assert_eq!(write(&writer, &random()), Ok(32))).is_some() {
        assert_ne!(read(&reader).or_fail(), random());
    }
}

pub fn counters() {
    for (kind, first) in [(Device::Counter, 5u64), (Device::Semaphore, 1)] {
        let Some(counter) = given(Capabilities::COUNTERS, device(kind)) else { continue };
        change(&counter, Change::Mode(StreamMode::NONBLOCKING)).or_fail();
        read(&counter).fails_with(Error::WouldBlock);
        [2u64, 3].iter().for_each(|amount| assert_eq!(write(&counter, &amount.to_ne_bytes()), Ok(8)));
        write(&counter, &(u64::MAX - 1).to_ne_bytes()).fails_with(Error::WouldBlock);
        assert_eq!(read(&counter).or_fail(), first.to_ne_bytes());
    }
}

pub fn timers() {
    const HOUR: u64 = 3_600_000 * MILLISECOND;
    let Some(timer) = given(Capabilities::COUNTERS, device(Device::Timer(Clock::Monotonic))) else { return };
    let (old, due) = (Cell::default(), now() + 5 * MILLISECOND);
    change(&timer, Change::Timer(TimerSetting { first: due, period: HOUR, absolute: true }, &old)).or_fail();
    assert_eq!((old.get(), read(&timer).or_fail()), (TimerSetting::default(), 1u64.to_ne_bytes().into()));
    assert!(now() >= due);
    let mut setting = TimerSetting::default();
    query(&timer, Query::Timer(&mut setting)).or_fail();
    assert!(setting.period == HOUR && (1..=HOUR).contains(&setting.first));
    change(&timer, Change::Timer(TimerSetting::default(), &old)).or_fail();
    assert_eq!(old.get().period, HOUR);
}

pub fn readiness_sets() {
    let Some(set) = given(Capabilities::READINESS_SETS, device(Device::ReadinessSet)) else { return };
    let watch = |action, stream, flags| {
        change(&set, Change::Watch(Watch { action, stream, interest: Readiness::READ, flags, key: 9 }))
    };
    let ready = |set: &Handle, deadline| {
        let records = read_with(set, &Transfer { deadline, ..PLAIN }, 100).or_fail();
        ReadyEvent::read_from_bytes(&records).ok().map(|event| (event.key, event.readiness))
    };
    let ((reader, writer), file, readable) =
        (pipe(PipeKind::OneWay), new_file("file", b""), Some((9, Readiness::READ)));
    watch(WatchAction::Add, &file, WatchFlags::empty()).fails_with(Error::NotPermitted);
    watch(WatchAction::Modify, &reader, WatchFlags::empty()).fails_with(Error::NotFound);
    watch(WatchAction::Add, &reader, WatchFlags::EDGE).or_fail();
    watch(WatchAction::Add, &reader, WatchFlags::EDGE).fails_with(Error::Exists);
    let deadline = after(2 * MILLISECOND);
    assert!(ready(&set, deadline).is_none() && now() >= deadline.time);
    write(&writer, b"x").or_fail();
    assert_eq!([ready(&set, Deadline::NEVER), ready(&set, Deadline::NOW)], [readable, None]);

    watch(WatchAction::Modify, &reader, WatchFlags::empty()).or_fail();
    let (near, far) = pipe(PipeKind::Bytes);
    send_handles(&near, &[&set]);
    let [received] = receive_handles(&far);
    assert_eq!([ready(&set, Deadline::NOW), ready(&received, Deadline::NOW)], [readable; 2]);
    watch(WatchAction::Remove, &reader, WatchFlags::empty()).or_fail();
    assert_eq!(ready(&set, Deadline::NOW), None);
}

pub fn file_watches() {
    let Some(watcher) = given(Capabilities::FILE_WATCHES, device(Device::FileWatcher)) else { return };
    let watch = change(&watcher, Change::WatchFile(mount("/data"), FileEvents::CREATED)).or_fail() as i32;
    new_file("new", b"");
    let record = read(&watcher).or_fail();
    let (header, name) = FileEventHeader::read_from_prefix(&record).expect("it is whole");
    assert_eq!((header.watch, header.events, &name[..4]), (watch, FileEvents::CREATED.bits(), &b"new\0"[..]));
    change(&watcher, Change::UnwatchFile(watch)).or_fail();
    let (header, _) = FileEventHeader::read_from_prefix(&read(&watcher).or_fail()).expect("it is whole");
    assert_eq!(header.events, FileEvents::ENDED.bits());
}

pub fn sealed_memory() {
    let Some(file) = given(Capabilities::SHARED_MEMORY, device(Device::Memory)) else { return };
    write_with(&file, &Transfer::at(0), b"abc").or_fail();
    change(&file, Change::Permissions(0o600)).or_fail();
    assert_eq!(content(&open(&file, "", Access::Read).or_fail()), b"abc");
    change(&file, Change::Seals(Seals::SHRINK | Seals::WRITE)).or_fail();
    assert_eq!(Seals::from_bits_truncate(query(&file, Query::Seals).or_fail() as u32), Seals::SHRINK | Seals::WRITE);
    write_with(&file, &Transfer::at(0), b"x").fails_with(Error::NotPermitted);
    pal().stream_set_length(&file, &Resize::To(1)).fails_with(Error::NotPermitted);
}

pub fn machine() {
    let (start, mut info) = (start(), SystemInfo::default());
    query(&start.process, Query::System(&mut info)).or_fail();
    assert!(info.total_memory > 0 && info.free_memory <= info.total_memory);
    assert!(query(&start.thread, Query::CurrentCpu).or_fail() < start.cpu_count.into());
    assert!(start.xsave_features & 3 == 3 && start.xsave_size >= 576);
    assert!(!start.guest_range.overlaps(start.heap_range));
    for ours in [machine as *const () as usize, core::ptr::from_ref(start) as usize, &raw const info as usize] {
        assert!(!start.guest_range.contains(ours) && !start.heap_range.contains(ours));
    }
}
