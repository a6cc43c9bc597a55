//! The first line of a script.

use super::Refusal;

/// How much of the line Linux reads.
const MAX_LINE: usize = 255;

#[derive(Debug, PartialEq)]
pub struct Line<'a> {
    pub interpreter: &'a [u8],
    /// All the rest of the line, as one.
    pub argument: Option<&'a [u8]>,
}

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn trim(text: &[u8]) -> &[u8] {
    let text = &text[text.iter().take_while(|byte| is_blank(byte)).count()..];
    &text[..text.len() - text.iter().rev().take_while(|byte| is_blank(byte)).count()]
}

/// `None` unless `head`, the start of a file, is that of a script.
pub fn parse(head: &[u8]) -> Result<Option<Line<'_>>, Refusal> {
    let Some(text) = head[..head.len().min(MAX_LINE)].strip_prefix(b"#!") else { return Ok(None) };
    let end = text.iter().position(|byte| matches!(byte, b'\n' | 0));
    let line = trim(&text[..end.unwrap_or(text.len())]);
    let (interpreter, rest) = line.split_at(line.iter().position(is_blank).unwrap_or(line.len()));
    if interpreter.is_empty() {
        return Err(Refusal::format("has a #! line that names no interpreter"));
    }
    let goes_on = head.get(MAX_LINE).is_some_and(|byte| !matches!(byte, b'\n' | 0) && !is_blank(byte));
    if end.is_none() && goes_on && text.ends_with(interpreter) && rest.is_empty() {
        return Err(Refusal::format("has a #! line that is longer than 255 bytes"));
    }
    Ok(Some(Line { interpreter, argument: Some(trim(rest)).filter(|argument| !argument.is_empty()) }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_of_the_line_is_one_argument() {
        let line = parse(b"#! \t/bin/sh  -e  -u \necho").ok().flatten();
        assert_eq!(line, Some(Line { interpreter: b"/bin/sh", argument: Some(b"-e  -u") }));
        assert_eq!(parse(b"#!/bin/sh").ok().flatten(), Some(Line { interpreter: b"/bin/sh", argument: None }));
    }

    #[test]
    fn an_interpreter_is_never_cut_short() {
        assert!(parse(&[b"#!".as_slice(), &[b'x'; 300]].concat()).is_err());
        assert!(parse(&[b"#!/bin/sh ".as_slice(), &[b'x'; 300]].concat()).is_ok());
        assert!(parse(b"#!  \n").is_err());
    }
}
