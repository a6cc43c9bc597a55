//! Showing that long work goes on.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Counts the bytes that have been `verb`. It shows only on a terminal.
pub fn counter(verb: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{spinner}} {verb} {{bytes}}, at {{bytes_per_sec}}"));
    ProgressBar::no_length().with_style(style.expect("it is valid")).with_finish(ProgressFinish::AndClear)
}
