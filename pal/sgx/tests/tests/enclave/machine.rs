//! What the enclave makes of each kind of processor.

use crate::world::Run;

fn passes(model: &str, check: &str, arguments: &[&str]) {
    let end = Run::start(model, check, arguments).finish();
    assert!(end.has_passed(), "{model} {check}: {end:?}");
}

#[test]
fn cpuid_and_rdtsc_are_emulated() {
    let can_fault = std::fs::read_to_string("/proc/cpuinfo").unwrap().contains(" cpuid_fault");
    let cpuid = if can_fault { "cpuid" } else { "" };
    passes("edmm", "processor::instructions_are_emulated", &[cpuid]);
    passes("sgx1", "processor::instructions_are_emulated", &[cpuid, "rdtsc"]);
    passes("edmm,no-tsc", "processor::instructions_are_emulated", &[cpuid, "rdtsc"]);
}

#[test]
fn the_hosts_junk_is_never_seen() {
    passes("edmm,dirty", "processor::memory_starts_as_zeros", &[]);
    passes("no-edmm,dirty", "processor::memory_starts_as_zeros", &[]);
}

#[test]
fn reservations_are_cheap() {
    passes("edmm", "processor::reservations_have_no_pages", &[]);
    passes("no-edmm", "processor::reservations_have_no_pages", &[]);
}

#[test]
fn without_exinfo_the_host_is_not_believed_about_a_fault() {
    let mut end = Run::start("sgx1", "processor::touches_nothing", &["no lie"]).finish();
    assert!(end.take("EnclaveProblem(Faulted(\"exception 14").len() == 1 && end.reports.is_empty(), "{end:?}");
    assert_eq!(end.code, Some(125));
}

#[test]
fn too_few_threads_are_named_once_and_come_back() {
    let mut end = Run::start("edmm", "processor::threads_run_out", &[]).finish();
    assert!(end.take("EnclaveProblem(OutOfThreads)").len() == 1 && end.has_passed(), "{end:?}");
}
