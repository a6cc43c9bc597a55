//! How a command ended, and assertions about that.

use std::fmt;

/// How many of an output's last lines a failure shows.
const SHOWN_LINES: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Exited(i32),
    Killed(i32),
    TimedOut,
}

#[derive(Clone, Debug)]
#[must_use]
pub struct Outcome {
    pub command: String,
    pub status: Status,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn ends(&self, status: Status) {
        assert!(self.status == status, "expected {status:?}\n{self}");
    }

    /// Asserts that it exited with 0 and kept silent on standard error. Gives its output, less the last line end.
    #[track_caller]
    pub fn success(&self) -> &str {
        assert!(self.status == Status::Exited(0) && self.stderr.is_empty(), "expected a quiet success\n{self}");
        self.stdout.trim_end_matches('\n')
    }

    #[track_caller]
    pub fn prints(&self, expected: &str) {
        assert!(self.success() == expected, "expected {expected:?}\n{self}");
    }

    /// Asserts that the program failed, and that the last line is Graphene's and has `words` in it.
    #[track_caller]
    pub fn hints(&self, words: &str) {
        let is_hint = |line: &str| line.starts_with("graphene: denied: ") && line.contains(words);
        let has_hint = self.stderr.lines().last().is_some_and(is_hint);
        assert!(self.status != Status::Exited(0) && has_hint, "expected a hint with {words:?}\n{self}");
    }

    /// Asserts that Graphene refused with `status` and one line, which has `words` in it.
    #[track_caller]
    pub fn refuses(&self, status: i32, words: &str) {
        self.ends(Status::Exited(status));
        let is_one_message = self.stderr.starts_with("graphene: ") && self.stderr.lines().count() == 1;
        assert!(is_one_message && self.stderr.contains(words), "expected one message with {words:?}\n{self}");
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        writeln!(formatter, "  $ {}\n  {:?}", self.command, self.status)?;
        for (name, text) in [("out", &self.stdout), ("err", &self.stderr)] {
            for line in text.lines().skip(text.lines().count().saturating_sub(SHOWN_LINES)) {
                let line = line
                    .chars()
                    .take(400)
                    .map(|c| if c.is_control() { c.escape_debug().collect() } else { c.to_string() });
                writeln!(formatter, "  {name}| {}", line.collect::<String>())?;
            }
        }
        Ok(())
    }
}
