//! `--log` and `--log-format`: where an engine looks for the reason of a failure.

use crate::text::{say, show};
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::SystemTime;

/// The file, and whether its lines are JSON.
static LOG: OnceLock<(PathBuf, bool)> = OnceLock::new();

pub fn direct_to(path: PathBuf, is_json: bool) {
    let _ = LOG.set((path, is_json));
}

/// Goes to the log, or else to standard error, which may be the container's.
pub fn warning(message: &str) {
    if !append("warning", message) {
        say(&format!("warning: {message}"));
    }
}

/// Gives whether there is a log, and it took the line.
pub fn append(level: &str, message: &str) -> bool {
    let Some((path, is_json)) = LOG.get() else { return false };
    let (time, message) = (humantime::format_rfc3339_seconds(SystemTime::now()).to_string(), show(message));
    let line = match is_json {
        true => format!("{}\n", serde_json::json!({ "level": level, "msg": message, "time": time })),
        false => format!("time={time:?} level={level} msg={message:?}\n"),
    };
    File::options().append(true).create(true).open(path).and_then(|mut file| file.write_all(line.as_bytes())).is_ok()
}
