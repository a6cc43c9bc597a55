//! `linux.resources`, as the files of either version of cgroups.

use super::cgroup::{self, Cgroup};
use super::{Context, LEAVE_OUT, is_given, refuse_any};
use crate::error::{Result, fail};
use crate::text::{excerpt, show};
use oci_spec::runtime::{LinuxCpu, LinuxMemory, LinuxResources};

/// Rules on devices and huge pages hold as they stand, since a guest can use neither.
pub fn check(resources: &LinuxResources) -> Result<()> {
    #[allow(deprecated, reason = "a bundle can still ask for it")]
    let kernel_memory = resources.memory().as_ref().and_then(LinuxMemory::kernel);
    refuse_any([
        ("linux.resources.memory.kernel", kernel_memory > Some(0), "memory.limit covers it"),
        ("linux.resources.blockIO", is_given(resources.block_io()), LEAVE_OUT),
        ("linux.resources.network", is_given(resources.network()), LEAVE_OUT),
        ("linux.resources.rdma", is_given(resources.rdma()), LEAVE_OUT),
    ])
}

pub fn need_cgroup(resources: &LinuxResources) -> bool {
    is_given(resources.memory())
        || is_given(resources.cpu())
        || resources.pids().is_some_and(|pids| pids.limit() > 0)
        || is_given(resources.unified())
}

pub fn memory_limit(resources: &LinuxResources) -> Option<u64> {
    resources.memory().as_ref()?.limit()?.try_into().ok().filter(|limit| *limit > 0)
}

/// Writes the first of these files that the cgroup has.
fn set(cgroup: &Cgroup, key: &str, files: &[(&str, String)]) -> Result<()> {
    let Some((file, value)) = files.iter().find_map(|(name, value)| Some((cgroup.file(name)?, value))) else {
        fail!("linux.resources.{key} needs a cgroup controller that this host or user doesn't have; {LEAVE_OUT}");
    };
    cgroup::write(file, value).to(format_args!("set linux.resources.{key} to {}", excerpt(&show(value))))
}

/// A negative limit is none.
fn or_max(limit: i64) -> String {
    if limit < 0 { "max".into() } else { limit.to_string() }
}

/// Engines write 0 for what they leave as it is.
fn given<T: Default + PartialEq>(value: Option<T>) -> Option<T> {
    value.filter(|value| *value != T::default())
}

pub fn apply(resources: &LinuxResources, cgroup: &Cgroup) -> Result<()> {
    resources.memory().iter().try_for_each(|memory| apply_memory(memory, cgroup))?;
    resources.cpu().iter().try_for_each(|cpu| apply_cpu(cpu, cgroup))?;
    let processes = given(resources.pids().map(|pids| pids.limit()));
    if let Some(limit) = processes.filter(|limit| *limit > 0 || cgroup.file("pids.max").is_some()) {
        set(cgroup, "pids.limit", &[("pids.max", or_max(limit))])?;
    }
    for (name, value) in resources.unified().iter().flatten() {
        if name.contains('/') {
            fail!("linux.resources.unified: `{}` isn't the name of a file", excerpt(&show(name)));
        }
        set(cgroup, &format!("unified.{}", excerpt(&show(name))), &[(name, value.clone())])?;
    }
    Ok(())
}

fn apply_memory(memory: &LinuxMemory, cgroup: &Cgroup) -> Result<()> {
    const WITH_SWAP: &str = "memory.memsw.limit_in_bytes";
    let (limit, total) = (given(memory.limit()), given(memory.swap()));
    if let Some(limit) = limit {
        // Under version 1 the limit can never be above the one with swap.
        let _ = cgroup.file(WITH_SWAP).filter(|_| total.is_some() || limit < 0).map(|file| cgroup::write(file, "-1"));
        set(cgroup, "memory.limit", &[("memory.limit_in_bytes", limit.to_string()), ("memory.max", or_max(limit))])?;
    }
    // A host that doesn't count swap has no such file, which matters only if it has swap.
    let counts_swap = cgroup.file(WITH_SWAP).or(cgroup.file("memory.swap.max")).is_some();
    if let Some(total) = total.filter(|_| counts_swap || rustix::system::sysinfo().totalswap != 0) {
        let swap = if total < 0 { total } else { total.saturating_sub(limit.unwrap_or(0)).max(0) };
        set(cgroup, "memory.swap", &[(WITH_SWAP, total.to_string()), ("memory.swap.max", or_max(swap))])?;
    }
    if let Some(low) = given(memory.reservation()) {
        set(
            cgroup,
            "memory.reservation",
            &[("memory.soft_limit_in_bytes", low.to_string()), ("memory.low", or_max(low))],
        )?;
    }
    let only_in_version_1 = [
        ("memory.swappiness", "memory.swappiness", memory.swappiness().map(|it| it as i64).filter(|it| *it >= 0)),
        ("memory.kernelTCP", "memory.kmem.tcp.limit_in_bytes", given(memory.kernel_tcp())),
        ("memory.disableOOMKiller", "memory.oom_control", given(memory.disable_oom_killer()).map(i64::from)),
    ];
    let mut settings = only_in_version_1.into_iter().filter_map(|(key, file, value)| Some((key, file, value?)));
    settings.try_for_each(|(key, file, value)| set(cgroup, key, &[(file, value.to_string())]))
}

fn apply_cpu(cpu: &LinuxCpu, cgroup: &Cgroup) -> Result<()> {
    if let Some(shares) = given(cpu.shares()) {
        let weight = 1 + (shares.clamp(2, 262_144) - 2) * 9999 / 262_142;
        set(cgroup, "cpu.shares", &[("cpu.shares", shares.to_string()), ("cpu.weight", weight.to_string())])?;
    }
    if let Some(period) = given(cpu.period()) {
        let both = cgroup.value("cpu.max").unwrap_or_default();
        let both = format!("{} {period}", both.split(' ').next().unwrap_or_default());
        set(cgroup, "cpu.period", &[("cpu.cfs_period_us", period.to_string()), ("cpu.max", both)])?;
    }
    if let Some(quota) = given(cpu.quota()) {
        set(cgroup, "cpu.quota", &[("cpu.cfs_quota_us", quota.to_string()), ("cpu.max", or_max(quota))])?;
    }
    let text = |number: Option<u64>| given(number).map(|number| number.to_string());
    let plain: [(_, &[&str], _); 6] = [
        ("cpu.burst", &["cpu.cfs_burst_us", "cpu.max.burst"], text(cpu.burst())),
        ("cpu.idle", &["cpu.idle"], given(cpu.idle()).map(|idle| idle.to_string())),
        ("cpu.realtimePeriod", &["cpu.rt_period_us"], text(cpu.realtime_period())),
        ("cpu.realtimeRuntime", &["cpu.rt_runtime_us"], given(cpu.realtime_runtime()).map(|time| time.to_string())),
        ("cpu.cpus", &["cpuset.cpus"], given(cpu.cpus().clone())),
        ("cpu.mems", &["cpuset.mems"], given(cpu.mems().clone())),
    ];
    for (key, files, value) in plain {
        let files = value.map(|value| files.iter().map(|file| (*file, value.clone())).collect::<Vec<_>>());
        files.map_or(Ok(()), |files| set(cgroup, key, &files))?;
    }
    Ok(())
}
