//! The audit file: one JSON object a line, in ASCII.

use super::{Entry, LINE, Line, MAX_SUBJECT, Source};
use crate::{channel, layers, os};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use rustix::net::{self, Shutdown};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{SystemTime, UNIX_EPOCH};

/// The most bytes of lines from each source, so that made-up reports can't crowd out what the monitor saw.
const MAX_BYTES: usize = 4 << 20;

/// The process that writes the file. No other holds that, and none waits for it while the sandbox runs.
pub struct Log(os::Child);

impl Log {
    /// From now on, denials go to `file`. The caller must have one thread, and can start only one log.
    pub fn start(file: File) -> io::Result<Self> {
        let [entries, socket] = channel::pair()?;
        // The kernel cuts this down to its limit.
        net::sockopt::set_socket_send_buffer_size(&socket, MAX_BYTES)?;
        let lost = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let scribe = os::fork(0, || {
            os::set_signal_mask(!0);
            os::finish_with_only(&[file.as_raw_fd(), entries.as_raw_fd(), lost.as_raw_fd()], || {
                let outcome = Scribe { file: &file, written: [0; 2], dropped: 0 }.serve(&entries, &lost);
                os::exit(outcome.map_or_else(|error| error.raw_os_error().unwrap_or(libc::EIO) as u8, |()| 0))
            })
        })?;
        LINE.set(Line { socket, lost }).map_err(|_| Errno::BUSY)?;
        Ok(Self(scribe))
    }

    /// Waits until all is written.
    pub fn finish(self) -> io::Result<()> {
        LINE.get().map(|line| net::shutdown(&line.socket, Shutdown::Write)).transpose()?;
        match layers::wait_for(&self.0).and_then(|status| status.exit_status()) {
            Some(0) => Ok(()),
            errno => Err(io::Error::from_raw_os_error(errno.unwrap_or(libc::EIO))),
        }
    }
}

struct Scribe<'a> {
    file: &'a File,
    /// By [`Source`].
    written: [usize; 2],
    dropped: u64,
}

impl Scribe<'_> {
    fn serve(mut self, entries: &OwnedFd, lost: &OwnedFd) -> io::Result<()> {
        let mut buffer = [0; 2 * MAX_SUBJECT];
        while let Ok(entry) = postcard::from_bytes(channel::receive(entries, &mut buffer, true)?.bytes) {
            self.write(&entry)?;
        }
        let mut count = [0; 8];
        let _ = rustix::io::read(lost, &mut count);
        match self.dropped + u64::from_ne_bytes(count) {
            0 => Ok(()),
            count => self.file.write_all(line("monitor", &format!(r#""action":"dropped","count":{count}"#)).as_bytes()),
        }
    }

    fn write(&mut self, entry: &Entry<'_>) -> io::Result<()> {
        let source = match entry.source {
            Source::Monitor => "monitor",
            Source::Guest => "guest",
        };
        let written = &mut self.written[entry.source as usize];
        let [action, subject, reason] = [entry.action.as_bytes(), entry.subject, entry.reason.as_bytes()].map(string);
        let exact = match str::from_utf8(entry.subject) {
            Ok(_) => String::new(),
            Err(_) => format!(r#","subject_hex":"{}""#, entry.subject.iter().map(hex).collect::<String>()),
        };
        let split = if entry.split == 0 { String::new() } else { format!(r#""split":{},"#, entry.split) };
        let line = line(source, &format!(r#"{split}"action":{action},"subject":{subject}{exact},"reason":{reason}"#));
        *written = MAX_BYTES.min(*written + line.len());
        if *written == MAX_BYTES {
            self.dropped += 1;
            return Ok(());
        }
        self.file.write_all(line.as_bytes())
    }
}

fn line(source: &str, fields: &str) -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    format!("{{\"time\":{}.{:03},\"source\":\"{source}\",{fields}}}\n", now.as_secs(), now.subsec_millis())
}

fn hex(byte: &u8) -> String {
    format!("{byte:02x}")
}

/// A JSON string in printable ASCII. JSON itself lets through characters that a terminal or a line reader acts on.
fn string(bytes: &[u8]) -> String {
    let mut text = String::from('"');
    for unit in String::from_utf8_lossy(bytes).encode_utf16() {
        match u8::try_from(unit).map(char::from) {
            Ok(special @ ('"' | '\\')) => text.extend(['\\', special]),
            Ok(plain @ ' '..='~') => text.push(plain),
            _ => text += &format!("\\u{unit:04x}"),
        }
    }
    text + "\""
}
