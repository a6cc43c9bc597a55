//! `SandboxSetPolicy`.

use crate::support::*;
use alloc::vec::Vec;
use pal_abi::launch::Order;
use pal_abi::split::{Fate, KeptPath, Terms};
use pal_abi::*;

/// Asks for a sandbox with these paths, each with whether it is writable and its file, and these streams.
pub fn split(paths: &[(&str, bool, Option<&Handle>)], streams: &[&Handle]) -> Result<Created> {
    let kept =
        paths.iter().map(|&(path, writable, file)| KeptPath { path: path.into(), writable, has_file: file.is_some() });
    let terms = postcard::to_allocvec(&Terms { paths: kept.collect(), first_pid: 2, ..Terms::default() });
    let (terms, files): (_, Vec<_>) =
        (terms.expect("they can be encoded"), paths.iter().filter_map(|path| path.2).collect());
    pal().sandbox_set_policy(&Narrowing {
        terms: terms.as_slice().into(),
        files: files.as_slice().into(),
        streams: streams.into(),
    })
}

/// In the new sandbox: the streams that it was given.
pub fn kept<const N: usize>() -> [Handle; N] {
    receive_handles(&device(Device::Launcher).or_fail())
}

pub fn fate(split: &Created) -> Fate {
    postcard::from_bytes(&read(&split.process).or_fail()).expect("it is a fate")
}

pub fn narrower_rights() {
    make(mount("/data"), "part", Create::Directory(0o755)).or_fail();
    make(mount("/tmp"), "old", Create::File(0o644)).or_fail();
    let (part, (reader, writer)) = (open(mount("/data"), "part", Access::Locate).or_fail(), pipe(PipeKind::OneWay));
    let created = split(&[("/fixed", false, None), ("/data/part", true, Some(&part))], &[&writer]);
    let Some(created) = given(Capabilities::SPLIT, created) else { return };
    instruct(&created, |_| {
        let [writer] = kept();
        assert!(config().first_pid == Some(2) && config().mounts.iter().all(|mount| mount.path != b"/data"));
        open(mount("/tmp"), "old", Access::Read).fails_with(Error::NotFound);
        make(mount("/data/part"), "new", Create::File(0o644)).or_fail();
        write(&writer, &content(&open(mount("/fixed"), "greeting", Access::Read).or_fail())).or_fail();
        exit(7)
    });
    assert_eq!(fate(&created), Fate::Exited(7));
    assert_eq!(read(&reader).or_fail(), b"hello\n");
    open(&part, "new", Access::Read).or_fail();
    split(&[("/fixed", true, None)], &[]).fails_with(Error::Denied);
    split(&[], &[&part]).fails_with(Error::Unsupported);
}

pub fn orders_and_the_end() {
    let (reader, writer) = pipe(PipeKind::OneWay);
    let Some(created) = given(Capabilities::SPLIT, split(&[], &[&writer])) else { return };
    drop(writer);
    instruct(&created, |creator| {
        let [writer] = kept();
        write(&writer, &read(&device(Device::Launcher).or_fail()).or_fail()).or_fail();
        read(&creator).or_fail();
        unreachable!("its creator neither writes nor hangs up");
    });
    let order = postcard::to_allocvec(&Order::Signal(10)).expect("it can be encoded");
    write(&created.process, &order).or_fail();
    assert_eq!(read(&reader).or_fail(), order);
    drop(created.process);
    assert_eq!(read(&reader).or_fail(), b"");
}
