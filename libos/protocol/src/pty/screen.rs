//! What a pty's master reads: the slave's output and the echo, after output processing.

use super::{BUFFER_LIMIT, is_continuation};
use alloc::collections::VecDeque;
use linux_raw_sys::general::{OCRNL, OLCUC, ONLCR, ONLRET, ONOCR, OPOST, TABDLY, XTABS};
use pal_abi::TerminalSettings;
use serde::{Deserialize, Serialize};

pub const BACKSPACE: u8 = 8;
pub const TAB_WIDTH: usize = 8;

#[derive(Default, Serialize, Deserialize)]
pub struct Screen {
    pub unread: VecDeque<u8>,
    /// Where the cursor would be, which tabs depend on.
    pub column: usize,
}

impl Screen {
    pub fn is_full(&self) -> bool {
        self.unread.len() >= BUFFER_LIMIT
    }

    /// Gives the number of bytes that there was room for.
    pub fn print(&mut self, settings: &TerminalSettings, bytes: &[u8]) -> usize {
        let mut put = |byte: &&u8| (!self.is_full()).then(|| self.put(settings, **byte)).is_some();
        bytes.iter().take_while(&mut put).count()
    }

    fn put(&mut self, settings: &TerminalSettings, mut byte: u8) {
        let has = |flag| settings.output & flag != 0;
        match byte {
            _ if !has(OPOST) => {}
            b'\n' if has(ONLCR) => {
                self.unread.push_back(b'\r');
                self.column = 0;
            }
            b'\r' if has(ONOCR) && self.column == 0 => return,
            b'\r' if !has(OCRNL) => self.column = 0,
            b'\r' | b'\n' => {
                byte = b'\n';
                self.column = if has(ONLRET) { 0 } else { self.column };
            }
            b'\t' => {
                let spaces = TAB_WIDTH - self.column % TAB_WIDTH;
                self.column += spaces;
                if settings.output & TABDLY == XTABS {
                    return self.unread.extend(core::iter::repeat_n(b' ', spaces));
                }
            }
            BACKSPACE => self.column = self.column.saturating_sub(1),
            _ if byte.is_ascii_control() || is_continuation(settings, byte) => {}
            _ => {
                byte = if has(OLCUC) { byte.to_ascii_uppercase() } else { byte };
                self.column += 1;
            }
        }
        self.unread.push_back(byte);
    }
}
