//! What `graphene inspect` says of a checkpoint.

use super::Description;
use crate::checkpoint::{Checkpoint, DataKey, cpu};
use crate::error::Result;
use crate::text::{excerpt, show};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

/// The last second that has a date, in the year 9999.
const LAST_SECOND: u64 = 253_402_300_799;

pub fn describe(path: &Path, key: Option<&DataKey>) -> Result<Description> {
    let Checkpoint { body: (_, len), description: facts, version, is_encrypted, is_own, .. } =
        Checkpoint::open(path, key).map_err(|error| error.at(show(path)))?;
    let origin = &facts.origin;
    let taken = humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(facts.taken.min(LAST_SECOND))).to_string();
    let kind = [(is_encrypted, "encrypted "), (facts.is_warm, "warm ")].map(|(is, word)| if is { word } else { "" });
    let mut lines = vec![
        format!("An intact {}checkpoint, in format {version}.", kind.concat()),
        format!("Sandbox:    {}", excerpt(&show(&origin.name))),
        format!("Command:    {}", origin.command()),
        format!("Taken:      {taken}, by Graphene {}", excerpt(&show(&facts.graphene))),
        format!("Processes:  {}", facts.processes),
        format!("Threads:    {}", facts.threads),
        format!("State:      {len} bytes"),
        format!(
            "CPU:        {}",
            cpu::require(&facts.cpu_features).map_or_else(|error| show(error.0), |()| "this one will do".into())
        ),
        format!(
            "Policy:     {}",
            if is_own { "written by your Graphene" } else { "written elsewhere, so restoring wants it confirmed" }
        ),
    ];
    lines.extend(origin.rights.as_flags().iter().map(|right| format!("  {right}")));
    lines.extend(origin.rights.limits().iter().map(|limit| format!("  --limit {}", excerpt(&show(limit)))));
    // The environment may hold secrets.
    let json = serde_json::json!({
        "kind": "checkpoint", "version": version, "encrypted": is_encrypted, "warm": facts.is_warm, "authenticated": is_own,
        "name": origin.name, "arguments": origin.arguments, "taken": taken, "graphene": facts.graphene,
        "processes": facts.processes, "threads": facts.threads, "bytes": len, "cpu_features": facts.cpu_features,
        "policy": origin.rights,
    });
    Ok(Description { lines, json })
}
