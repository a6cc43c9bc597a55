//! Guests for the tests of how a sandbox stops and ends. They talk with the test on their standard streams.

use crate::raw::argument;
use alloc::format;
use pal_abi::launch::{Order, Report};
use pal_abi::*;
use pal_conformance::support::*;

const SIGTSTP: u8 = 20;

struct Console {
    input: Handle,
    output: Handle,
}

impl Console {
    fn take() -> Self {
        let [input, output] = [0, 1].map(|number| device(Device::Standard(number)).or_fail());
        Self { input, output }
    }

    fn say(&self, line: &str) {
        write(&self.output, format!("{line}\n").as_bytes()).or_fail();
    }

    /// Says `line`, and waits for a byte or the end of the input.
    fn pause(&self, line: &str) {
        self.say(line);
        read_with(&self.input, &PLAIN, 1).or_fail();
    }
}

/// Prints each order, once the doorbell has announced it.
pub fn obey_orders() {
    let (console, launcher) = (Console::take(), device(Device::Launcher).or_fail());
    console.say("ready");
    loop {
        take_attention(DOORBELL);
        while let Ok(message) = read_with(&launcher, &Transfer::next(TransferFlags::NO_WAIT), 8) {
            let order: Order = postcard::from_bytes(&message).expect("it is an order");
            console.say(&format!("{order:?}"));
            if matches!(order, Order::Signal(SIGTSTP) | Order::GroupSignal(SIGTSTP)) {
                report(&Report::Stopped(SIGTSTP));
            }
        }
    }
}

/// Reports death by the signal in the argument.
pub fn die() {
    report(&Report::Killed(argument(0).parse().expect("it is a number")));
    exit(0)
}

/// Waits, with a child and a grandchild that would never end.
pub fn linger() {
    fn sleep(creator: Handle) {
        write(&creator, b"asleep").or_fail();
        wait(&pal().notification_event_create().or_fail(), &FOREVER).or_fail();
    }
    make(mount("/tmp"), "file", Create::File(0o644)).or_fail();
    let child = fresh(|creator| {
        read(&fresh(sleep).stream).or_fail();
        sleep(creator);
    });
    read(&child.stream).or_fail();
    Console::take().pause("ready");
}

pub fn close_output() {
    let Console { input, .. } = Console::take();
    read(&input).or_fail();
}

/// Makes a tree that is deeper than any path, and that its owner can't enter.
pub fn litter() {
    let mut directory = open(mount("/tmp"), "", Access::Locate).or_fail();
    for _ in 0..1500 {
        make(&directory, "link", Create::Symlink(bytes(argument(0)))).or_fail();
        make(&directory, "d", Create::Directory(0o700)).or_fail();
        let inner = open(&directory, "d", Access::Locate).or_fail();
        change(&directory, Change::Permissions(0)).or_fail();
        directory = inner;
    }
}

/// Pauses after a few short-lived children, and again after many, for the test to compare what is held.
pub fn churn() {
    let console = Console::take();
    for count in [100u32, 5000] {
        for index in 0..count {
            let name = index.to_ne_bytes();
            let server = Uri::PipeServer(PipeName { name: name.as_slice().into(), kind: PipeKind::Bytes });
            let child = match index % 100 {
                0 => Some(fresh(drop).process),
                _ => copy(Creation::Copy, || drop(pal().stream_open(&server).or_fail())),
            };
            wait(&child.expect("the host makes copies"), &FOREVER).or_fail();
        }
        console.pause("idle");
    }
}
