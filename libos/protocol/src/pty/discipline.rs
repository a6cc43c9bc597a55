//! The line discipline: what becomes of the keys that a pty's master writes. termios(3) has the rules.

use super::screen::{BACKSPACE, Screen, TAB_WIDTH};
use super::{BUFFER_LIMIT, is_continuation};
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use linux_raw_sys::general::*;
use pal_abi::TerminalSettings;
use serde::{Deserialize, Serialize};

/// The longest line, without its end. Further keys are echoed and dropped.
const LINE_LIMIT: usize = 4095;
const SIGNAL_KEYS: [(u32, u32); 3] = [(VINTR, SIGINT), (VQUIT, SIGQUIT), (VSUSP, SIGTSTP)];

/// What a new pty has on Linux.
const INITIAL_SETTINGS: TerminalSettings = TerminalSettings {
    input: ICRNL | IXON,
    output: OPOST | ONLCR,
    control: B38400 | CS8 | CREAD,
    local: ISIG | ICANON | ECHO | ECHOE | ECHOK | ECHOCTL | ECHOKE | IEXTEN,
    discipline: 0,
    characters: *b"\x03\x1c\x7f\x15\x04\0\x01\0\x11\x13\x1a\0\x12\x0f\x17\x16\0\0\0",
};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Typed {
    Byte(u8),
    /// A canonical read stops after it.
    LineEnd(u8),
    /// The same, and it isn't read itself.
    EndOfFile,
}

impl Typed {
    fn byte(self) -> Option<u8> {
        if let Self::Byte(byte) | Self::LineEnd(byte) = self { Some(byte) } else { None }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Discipline {
    settings: TerminalSettings,
    /// What the slave can read.
    input: VecDeque<Typed>,
    /// The line that is being edited, and the column where its echo began.
    line: Vec<u8>,
    line_column: usize,
    next_is_literal: bool,
    /// The slave's writes wait, as after Ctrl-S.
    pub is_stopped: bool,
    pub screen: Screen,
}

impl Default for Discipline {
    fn default() -> Self {
        let (input, line, line_column, next_is_literal, is_stopped, screen) = Default::default();
        Self { settings: INITIAL_SETTINGS, input, line, line_column, next_is_literal, is_stopped, screen }
    }
}

impl Discipline {
    pub fn to_stored(&self) -> stored::Discipline {
        let Self { settings, ref input, ref line, line_column, next_is_literal, is_stopped, ref screen } = *self;
        let input = input.iter().map(|typed| (typed.byte(), !matches!(typed, Typed::Byte(_)))).collect();
        let (line, output) = ((line.clone(), line_column), (screen.unread.clone().into(), screen.column));
        stored::Discipline { settings: settings.into(), input, line, next_is_literal, is_stopped, output }
    }

    pub fn from_stored(record: stored::Discipline) -> Self {
        let stored::Discipline { settings, input, line: (line, line_column), next_is_literal, is_stopped, output } =
            record;
        let input = input.into_iter().map(|typed| match typed {
            (Some(byte), false) => Typed::Byte(byte),
            (Some(byte), true) => Typed::LineEnd(byte),
            (None, _) => Typed::EndOfFile,
        });
        let screen = Screen { unread: output.0.into(), column: output.1 };
        Self {
            settings: settings.into(),
            input: input.collect(),
            line,
            line_column,
            next_is_literal,
            is_stopped,
            screen,
        }
    }

    pub fn settings(&self) -> TerminalSettings {
        self.settings
    }

    pub fn configure(&mut self, settings: TerminalSettings) {
        let was_canonical = self.is_canonical();
        // A pty carries eight bits with no parity, whatever it is told.
        self.settings = TerminalSettings { control: settings.control & !(CSIZE | PARENB) | CS8 | CREAD, ..settings };
        self.is_stopped &= settings.input & IXON != 0;
        if was_canonical != self.is_canonical() {
            let bytes = self.input.iter().filter_map(|typed| typed.byte()).chain(self.line.drain(..));
            self.input = bytes.map(Typed::Byte).collect();
            self.next_is_literal = false;
            if let Some(last @ &mut Typed::Byte(byte)) = self.input.back_mut().filter(|_| !was_canonical) {
                *last = Typed::LineEnd(byte);
            }
        }
    }

    pub fn is_canonical(&self) -> bool {
        self.has(ICANON)
    }

    fn has(&self, local_flag: u32) -> bool {
        self.settings.local & local_flag == local_flag
    }

    /// Whether `byte` is the special character at `index`.
    fn is(&self, byte: u8, index: u32) -> bool {
        byte != 0 && self.settings.characters[index as usize] == byte
    }

    pub fn is_full(&self) -> bool {
        self.input.len() >= BUFFER_LIMIT
    }

    /// The number of bytes that the slave can read.
    pub fn unread(&self) -> usize {
        self.input.iter().filter_map(|typed| typed.byte()).count()
    }

    /// How much waits for the master, and for the slave.
    pub fn backlog(&self) -> [usize; 2] {
        [self.screen.unread.len(), self.input.len()]
    }

    pub fn is_readable(&self) -> bool {
        let [time, least] = [VTIME, VMIN].map(|index| self.settings.characters[index as usize]);
        self.input.len() >= if self.is_canonical() || time > 0 { 1 } else { least.max(1).into() }
    }

    /// Takes up to `limit` bytes, of one line at most. `None` if there is nothing, not even an end of file.
    pub fn read(&mut self, limit: usize) -> Option<Vec<u8>> {
        self.input.front()?;
        let mut bytes = Vec::new();
        while let Some(&typed) = self.input.front().filter(|typed| bytes.len() < limit || **typed == Typed::EndOfFile) {
            self.input.pop_front();
            bytes.extend(typed.byte());
            if !matches!(typed, Typed::Byte(_)) {
                break;
            }
        }
        Some(bytes)
    }

    pub fn discard_input(&mut self) {
        self.input.clear();
        self.line.clear();
    }

    /// Takes one key, and gives the signal that it raises.
    pub fn press(&mut self, key: u8) -> Option<u8> {
        let flags = self.settings.input;
        let key = if flags & ISTRIP != 0 { key & 0x7f } else { key };
        let key = if flags & IUCLC != 0 && self.has(IEXTEN) { key.to_ascii_lowercase() } else { key };
        if core::mem::take(&mut self.next_is_literal) {
            self.insert(key);
            return None;
        }
        if flags & IXON != 0 && (self.is(key, VSTART) || self.is(key, VSTOP)) {
            self.is_stopped = !self.is(key, VSTART);
            return None;
        }
        let signal = SIGNAL_KEYS.into_iter().find(|(index, _)| self.has(ISIG) && self.is(key, *index));
        self.is_stopped &= flags & IXON == 0 || signal.is_none() && flags & IXANY == 0;
        match key {
            _ if signal.is_some() => {
                if !self.has(NOFLSH) {
                    self.discard_input();
                    self.screen.unread.clear();
                }
                self.echo(key);
            }
            b'\r' if flags & IGNCR != 0 => {}
            b'\r' if flags & ICRNL != 0 && !self.is_canonical() => {
                self.show(b"\n");
                self.input.push_back(Typed::Byte(b'\n'));
            }
            b'\r' if flags & ICRNL != 0 => self.edit(b'\n'),
            b'\n' if flags & INLCR != 0 => self.edit(b'\r'),
            _ => self.edit(key),
        }
        signal.map(|(_, signal)| signal as u8)
    }

    fn edit(&mut self, key: u8) {
        let is_extended = |index| self.has(IEXTEN) && self.is(key, index);
        match key {
            _ if !self.is_canonical() => self.insert(key),
            _ if self.is(key, VERASE) && !self.has(ECHOE) => self.erase_unseen(key, self.last_character()),
            _ if self.is(key, VERASE) => self.erase_from(self.last_character()),
            _ if self.is(key, VKILL) && self.has(ECHOE | ECHOK | ECHOKE) => self.erase_from(0),
            _ if self.is(key, VKILL) => self.erase_unseen(key, 0),
            _ if is_extended(VWERASE) => self.erase_from(self.last_word()),
            _ if is_extended(VLNEXT) => {
                self.next_is_literal = true;
                self.show(if self.has(ECHOCTL) { &[b'^', BACKSPACE] } else { &[] });
            }
            _ if is_extended(VREPRINT) && self.has(ECHO) => {
                self.echo(key);
                self.show(b"\n");
                core::mem::take(&mut self.line).into_iter().for_each(|byte| self.insert(byte));
            }
            b'\n' => {
                if self.has(ECHO) || self.has(ECHONL) {
                    self.screen.print(&self.settings, b"\n");
                }
                self.end_line(Typed::LineEnd(key));
            }
            _ if self.is(key, VEOF) => self.end_line(Typed::EndOfFile),
            _ if self.is(key, VEOL) || is_extended(VEOL2) => {
                self.echo(key);
                self.end_line(Typed::LineEnd(key));
            }
            _ => self.insert(key),
        }
    }

    fn insert(&mut self, byte: u8) {
        if self.line.is_empty() {
            self.line_column = self.screen.column;
        }
        self.echo(byte);
        if !self.is_canonical() {
            self.input.push_back(Typed::Byte(byte));
        } else if self.line.len() < LINE_LIMIT {
            self.line.push(byte);
        }
    }

    fn end_line(&mut self, end: Typed) {
        self.input.extend(self.line.drain(..).map(Typed::Byte).chain([end]));
    }

    fn show(&mut self, bytes: &[u8]) {
        if self.has(ECHO) {
            self.screen.print(&self.settings, bytes);
        }
    }

    fn echo(&mut self, byte: u8) {
        if self.has(ECHOCTL) && byte.is_ascii_control() && byte != b'\t' {
            self.show(&[b'^', byte ^ 0x40]);
        } else {
            self.show(&[byte]);
        }
    }

    /// Where the line's last character starts.
    fn last_character(&self) -> usize {
        self.line.iter().rposition(|byte| !is_continuation(&self.settings, *byte)).unwrap_or(0)
    }

    fn last_word(&self) -> usize {
        let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
        let end = self.line.iter().rposition(is_letter).unwrap_or(0);
        self.line[..end].iter().rposition(|byte| !is_letter(byte)).map_or(0, |gap| gap + 1)
    }

    /// The column after the echo of `byte` at `column`.
    fn advance(&self, column: usize, byte: u8) -> usize {
        match byte {
            b'\t' => (column + 1).next_multiple_of(TAB_WIDTH),
            _ if byte.is_ascii_control() => column + if self.has(ECHOCTL) { 2 } else { 0 },
            _ => column + usize::from(!is_continuation(&self.settings, byte)),
        }
    }

    /// Cuts the line, and rubs out the echo of what goes.
    fn erase_from(&mut self, start: usize) {
        let mut column = self.line[..start].iter().fold(self.line_column, |column, byte| self.advance(column, *byte));
        let measure = |byte| {
            let next = self.advance(column, byte);
            (byte, next - core::mem::replace(&mut column, next))
        };
        let widths: Vec<_> = self.line[start..].iter().copied().map(measure).collect();
        self.line.truncate(start);
        for (byte, width) in widths.into_iter().rev() {
            (0..width)
                .for_each(|_| self.show(if byte == b'\t' { &[BACKSPACE] } else { &[BACKSPACE, b' ', BACKSPACE] }));
        }
    }

    /// Cuts the line on a terminal that can't rub out, and so echoes the key instead.
    fn erase_unseen(&mut self, key: u8, start: usize) {
        if !self.line.is_empty() {
            self.line.truncate(start);
            self.echo(key);
            self.show(if self.is(key, VKILL) && self.has(ECHOK) { b"\n" } else { b"" });
        }
    }
}
