//! Shows text that a user or a guest wrote, so that it stays text on a terminal.

use std::ffi::OsStr;
use std::fmt::Write as _;
use std::io::{self, Write as _};
use std::os::unix::ffi::OsStrExt;

/// Prints one message on standard error.
pub fn say(message: &str) {
    // With standard error gone there is nowhere left to complain.
    let _ = io::stderr().write_all(format!("graphene: {}\n", show(message)).as_bytes());
}

/// Escapes what a terminal would act on, and bytes that aren't UTF-8.
pub fn show(text: impl AsRef<OsStr>) -> String {
    escape(text.as_ref(), |_| false)
}

/// The start of a value that may be huge.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// The first few of what may be very many paths.
pub fn some_of(paths: &[impl AsRef<OsStr>]) -> String {
    const MOST: usize = 4;
    let names = paths.iter().take(MOST).map(show).collect::<Vec<_>>().join(", ");
    if paths.len() > MOST { format!("{names} and {} more", paths.len() - MOST) } else { names }
}

/// One word that a shell reads back as `word`.
pub fn quote(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref();
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+:,=@%".contains(c);
    match word.to_str() {
        Some(text) if !text.is_empty() && text.chars().all(is_plain) => text.to_owned(),
        Some(text) if !text.chars().any(is_invisible) => format!("'{}'", text.replace('\'', r"'\''")),
        _ => format!("$'{}'", escape(word, |c| c == '\'' || c == '\\')),
    }
}

/// Lines of at most `width` bytes, unless one word is longer.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut().filter(|line| line.len() + word.len() < width) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.into()),
        }
    }
    lines
}

/// The choice that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, choices: &[&'a str]) -> Option<&'a str> {
    let word = excerpt(word).to_lowercase();
    let scored = choices.iter().map(|choice| (strsim::jaro_winkler(&word, choice), *choice));
    scored.filter(|(score, _)| *score > 0.75).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, choice)| choice)
}

fn escape(text: &OsStr, also: impl Fn(char) -> bool) -> String {
    fn push_hex(out: &mut String, bytes: &[u8]) {
        for byte in bytes {
            write!(out, "\\x{byte:02x}").expect("a String takes any text");
        }
    }
    let mut out = String::new();
    for chunk in text.as_bytes().utf8_chunks() {
        for c in chunk.valid().chars() {
            if is_invisible(c) || also(c) {
                push_hex(&mut out, c.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                out.push(c);
            }
        }
        push_hex(&mut out, chunk.invalid());
    }
    out
}

/// Control characters, and those that hide, break or reorder a line.
pub fn is_invisible(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_harmless_text_is_shown_as_it_is() {
        assert_eq!(show("données 'x'"), "données 'x'");
        assert_eq!(show("\x1b[2J\n\u{9b}\u{202e}"), r"\x1b[2J\x0a\xc2\x9b\xe2\x80\xae");
        assert_eq!(show(OsStr::from_bytes(b"a\xffb")), r"a\xffb");
    }

    #[test]
    fn a_shell_reads_quoted_words_back() {
        for word in [&b"/plain"[..], b"", b"a b", b"it's $(x) `y` *", b"~", b"\x1b'\\n\n", b"caf\xe9"] {
            let script = format!("printf %s {}", quote(OsStr::from_bytes(word)));
            assert_eq!(std::process::Command::new("bash").args(["-c", &script]).output().unwrap().stdout, word);
        }
    }

    #[test]
    fn only_a_close_spelling_is_offered() {
        assert_eq!(nearest("Monts", &["system", "mounts"]), Some("mounts"));
        assert_eq!(nearest("banana", &["system", "mounts"]), None);
    }
}
