//! The lines that say which limit was in the way.

use crate::policy::limits::value;
use linux_sandbox::Limits;
use pal_abi::launch::Limit;

fn advice(limits: &Limits, limit: Limit) -> Option<String> {
    let (key, value) = (limit.key(), value(limits, limit)?);
    Some(format!("the limit {key}={value}; raise it with --limit {key}=..., or in the manifest's [limits]"))
}

/// For a run that was ended.
pub fn passed(limits: &Limits, limit: Limit) -> String {
    format!("killed: the sandbox passed {}", advice(limits, limit).unwrap_or_default())
}

/// For a program that failed after something was refused at `limit`.
pub fn reached(limits: &Limits, limit: Limit) -> Option<String> {
    let what = match limit {
        Limit::Processes => "a new process",
        Limit::Threads => "a new thread",
        Limit::OpenFiles => "a new descriptor",
        Limit::TmpSize => "more room in the private directories",
        Limit::Memory | Limit::CpuTime | Limit::WallTime => return None,
    };
    Some(format!("denied: {what}, at {}", advice(limits, limit)?))
}
