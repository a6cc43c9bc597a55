//! `cargo bench`. docs/performance.md says what each benchmark does.

mod launch;
mod worker;

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;
use worker::measure;

const HOSTS: [&str; 2] = ["linux", "sgx-sim"];

/// Each group of the ABI on each host, beside the host's own calls.
fn pal(criterion: &mut Criterion, host_calls: &Path) {
    let mut group = criterion.benchmark_group("pal");
    for benchmark in bench_image::BENCHMARKS {
        let id = |host| BenchmarkId::new(benchmark.name, host);
        measure(&mut group, id("native"), Command::new(host_calls).arg(benchmark.name));
        for host in HOSTS {
            measure(&mut group, id(host), &mut launch::image(host, benchmark.name));
        }
    }
}

/// The three ways into the libOS, for a call that it answers alone and for one that reaches the host.
fn entry(criterion: &mut Criterion, host_calls: &Path) {
    let mut ways = vec![("trapped", ["--entry", "trap"]), ("rewritten", ["--entry", "rewrite"])];
    // If it isn't installed, the launcher says how to build it.
    let patched = ["--libc", "patched"];
    if launch::guest(&patched, "true".as_ref()).status().unwrap().success() {
        ways.push(("patched", patched));
    }
    let mut group = criterion.benchmark_group("entry");
    for (call, name) in [("getppid", "getppid"), ("pread", "streams::read")] {
        measure(&mut group, BenchmarkId::new(call, "native"), Command::new(host_calls).arg(name));
        for (way, flags) in &ways {
            measure(&mut group, BenchmarkId::new(call, way), launch::guest(flags, host_calls).arg(name));
        }
    }
}

/// What processes do through the leader. The throughput is in steps, so it is level if the cost of one doesn't grow.
fn rpc(criterion: &mut Criterion) {
    let program = launch::compile("rpc");
    for step in ["signal", "message", "semaphore", "pid", "fork"] {
        let mut group = criterion.benchmark_group(format!("rpc/{step}"));
        group.sampling_mode(SamplingMode::Flat);
        for processes in [2, 4, 8, 16, 32, 64] {
            group.throughput(Throughput::Elements(processes));
            for (side, mut command) in [("native", Command::new(&program)), ("graphene", launch::guest(&[], &program))]
            {
                measure(&mut group, BenchmarkId::new(side, processes), command.arg(step).arg(processes.to_string()));
            }
        }
    }
}

fn main() -> ExitCode {
    if let Some(status) = launch::play_role() {
        return status;
    }
    let brief = Criterion::default().warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1));
    let mut criterion = brief.sample_size(20).nresamples(10_000).configure_from_args();
    let host_calls = launch::compile("host");
    pal(&mut criterion, &host_calls);
    entry(&mut criterion, &host_calls);
    rpc(&mut criterion);
    criterion.final_summary();
    ExitCode::SUCCESS
}
