//! A process that repeats one operation, and times it itself, so that starting a sandbox is no part of a figure.
//!
//! It reads a number of repeats, and writes the nanoseconds that they took, each as 8 bytes. It starts with one repeat
//! unasked, and ends with its input. One that can't do the operation on its host exits with 0 at once.

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, BenchmarkId};
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// Runs `command` as a worker in an empty directory, and adds it to `group`.
pub fn measure(group: &mut BenchmarkGroup<'_, WallTime>, id: BenchmarkId, command: &mut Command) {
    let directory = tempfile::tempdir().unwrap();
    let mut worker = command.current_dir(&directory).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    if answer(&mut worker).is_some() {
        group.bench_function(id, |bencher| {
            bencher.iter_custom(|repeats| {
                worker.stdin.as_ref().unwrap().write_all(&repeats.to_ne_bytes()).unwrap();
                answer(&mut worker).expect("the worker ended")
            });
        });
    }
    assert!(worker.wait().unwrap().success(), "{command:?} failed");
}

fn answer(worker: &mut Child) -> Option<Duration> {
    let mut bytes = [0; 8];
    worker.stdout.as_mut()?.read_exact(&mut bytes).ok()?;
    Some(Duration::from_nanos(u64::from_ne_bytes(bytes)))
}
