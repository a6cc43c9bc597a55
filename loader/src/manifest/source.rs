//! A manifest's text, and places in it.

use crate::error::{Error, Result, fail, reason};
use crate::text::{excerpt, show};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

const MAX_MIB: u64 = 16;

pub struct Source {
    name: String,
    text: String,
    line_ends: Vec<u32>,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self> {
        let name = show(path);
        let unreadable = |error| Error(format!("can't read the manifest {name}: {}", reason(&error)));
        // Opening a device can have effects, and opening a FIFO can wait for ever.
        let metadata = fs::metadata(path).map_err(unreadable)?;
        if !metadata.is_file() {
            let kind = if metadata.is_dir() { "a directory" } else { "a pipe, socket or device" };
            fail!("the manifest {name} is {kind}; name a regular file");
        }
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).map_err(unreadable)?;
        let mut bytes = Vec::new();
        file.take((MAX_MIB << 20) + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        if bytes.starts_with(sgx_signing::MAGIC) {
            fail!(
                "{name} is a signed manifest, which runs in an enclave; add --host sgx, or --host sgx-sim for a test"
            );
        }
        if bytes.len() as u64 > MAX_MIB << 20 {
            fail!("the manifest {name} is too large: the limit is {MAX_MIB} MiB");
        }
        Self::new(name, bytes)
    }

    pub fn new(name: String, mut bytes: Vec<u8>) -> Result<Self> {
        // The parser would keep the CR of a line's end in a multi-line string.
        bytes.dedup_by(|next, last| {
            let is_line_end = (*last, *next) == (b'\r', b'\n');
            if is_line_end {
                *last = b'\n';
            }
            is_line_end
        });
        let line_ends = (0..).zip(&bytes).filter(|(_, byte)| **byte == b'\n').map(|(offset, _)| offset).collect();
        let mut source = Self { name, text: String::new(), line_ends };
        let bad_byte = match String::from_utf8(bytes) {
            Ok(text) => {
                source.text = text;
                source.text.find('\0').map(|offset| (offset, "a NUL byte"))
            }
            Err(error) => Some((error.utf8_error().valid_up_to(), "a byte that isn't UTF-8")),
        };
        match bad_byte {
            Some((offset, what)) => {
                fail!("{}: there is {what} here; save the manifest as UTF-8 text", source.place(offset))
            }
            None => Ok(source),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn parse(&self) -> Result<Spanned<DeValue<'_>>> {
        match DeTable::parse(&self.text) {
            Ok(table) => Ok(Spanned::new(table.span(), DeValue::Table(table.into_inner()))),
            Err(error) => {
                let offset = error.span().map(|span| span.start);
                let place = offset.map_or_else(|| self.name.clone(), |offset| self.place(offset));
                if error.message().contains("recurs") {
                    fail!("{place}: values are nested too deeply; a manifest needs four levels at most");
                }
                let line = offset.and_then(|offset| self.text.lines().nth(self.line(offset) - 1)).unwrap_or_default();
                let context =
                    if line.trim().is_empty() { String::new() } else { format!(", in `{}`", excerpt(line.trim())) };
                let problem = pasting_mistake(line).unwrap_or(error.message());
                fail!("{place}: not valid TOML: {problem}{context}")
            }
        }
    }

    /// `FILE:LINE` for a byte of the text.
    pub fn place(&self, offset: usize) -> String {
        format!("{}:{}", self.name, self.line(offset))
    }

    fn line(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| (end as usize) < offset) + 1
    }
}

/// What copying from a page or a word processor has done to a line that doesn't parse. It is hard to see there.
fn pasting_mistake(line: &str) -> Option<&'static str> {
    let before_strings = line.split(['"', '\'', '#']).next().unwrap_or_default();
    if before_strings.starts_with("```") {
        Some("remove the Markdown fence")
    } else if before_strings.contains(['\u{2018}', '\u{201c}']) {
        Some("replace the curly quotes with straight ones")
    } else if before_strings.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        Some("replace the no-break or other special space with a plain one")
    } else if line.contains('\r') {
        Some("end each line with LF or CRLF, not CR alone")
    } else {
        None
    }
}
