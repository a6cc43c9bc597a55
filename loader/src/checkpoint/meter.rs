//! Progress, for work that turns out to be long, if a terminal would show it.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

const FIRST: Duration = Duration::from_millis(500);
const INTERVAL: Duration = Duration::from_millis(200);

pub struct Meter {
    action: &'static str,
    done: u64,
    total: Option<u64>,
    next: Option<Instant>,
    is_shown: bool,
}

impl Meter {
    pub fn new(action: &'static str, total: Option<u64>) -> Self {
        Self {
            action,
            done: 0,
            total,
            next: io::stderr().is_terminal().then(|| Instant::now() + FIRST),
            is_shown: false,
        }
    }

    pub fn advance(&mut self, bytes: usize) {
        self.done += bytes as u64;
        if self.next.is_some_and(|next| next <= Instant::now()) {
            let total = self.total.map_or_else(String::new, |total| format!(" of {}", total >> 20));
            let _ = write!(io::stderr(), "\rgraphene: {}: {}{total} MiB", self.action, self.done >> 20);
            (self.next, self.is_shown) = (Some(Instant::now() + INTERVAL), true);
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.is_shown {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
