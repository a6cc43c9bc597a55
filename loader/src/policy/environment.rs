//! The guest's environment.

use crate::caller::Caller;
use crate::manifest::App;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// A `--env` flag: a name, and a value unless the caller's is meant.
pub type Variable = (OsString, Option<OsString>);

/// The defaults, then what the manifest passes, then what it sets, then the flags. Later ones win.
pub fn build(app: &App, flags: &[Variable], caller: &Caller, home: &Path) -> BTreeMap<OsString, OsString> {
    let callers = |name: &OsStr| caller.environment.iter().find(|(key, _)| key == name).cloned();
    let mut variables = BTreeMap::from([("PATH".into(), DEFAULT_PATH.into()), ("HOME".into(), home.into())]);
    variables.extend(caller.environment.iter().filter(|(name, _)| is_passed_by_default(name)).cloned());
    variables.extend(app.pass_env.iter().filter_map(|name| callers(name.as_ref())));
    variables.extend(app.env.iter().map(|(name, value)| (name.into(), value.into())));
    variables.extend(flags.iter().filter_map(|(name, value)| match value {
        Some(value) => Some((name.clone(), value.clone())),
        None => callers(name),
    }));
    variables
}

fn is_passed_by_default(name: &OsStr) -> bool {
    matches!(name.as_encoded_bytes(), b"PATH" | b"TERM" | b"TZ" | b"LANG" | [b'L', b'C', b'_', ..])
}
