//! Terminals that the caller passed as standard streams.

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

bitflags::bitflags! {
    /// The bits of [`TerminalSettings::input`].
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct InputModes: u32 {
        /// Ignore a break.
        const IGNBRK = 0x1;
        /// A break interrupts.
        const BRKINT = 0x2;
        /// Ignore bytes with errors.
        const IGNPAR = 0x4;
        /// Mark bytes with errors.
        const PARMRK = 0x8;
        /// Check parity.
        const INPCK = 0x10;
        /// Clear the eighth bit.
        const ISTRIP = 0x20;
        /// Newline becomes return.
        const INLCR = 0x40;
        /// Ignore return.
        const IGNCR = 0x80;
        /// Return becomes newline.
        const ICRNL = 0x100;
        /// Upper case becomes lower.
        const IUCLC = 0x200;
        /// Keys stop and start output.
        const IXON = 0x400;
        /// Any key starts output.
        const IXANY = 0x800;
        /// Ask the sender to stop and start.
        const IXOFF = 0x1000;
        /// Ring when the queue is full.
        const IMAXBEL = 0x2000;
        /// Erase whole UTF-8 characters.
        const IUTF8 = 0x4000;
    }

    /// The bits of [`TerminalSettings::output`].
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct OutputModes: u32 {
        /// The others have effect.
        const OPOST = 0x1;
        /// Lower case becomes upper.
        const OLCUC = 0x2;
        /// Newline becomes return and newline.
        const ONLCR = 0x4;
        /// Return becomes newline.
        const OCRNL = 0x8;
        /// No return in the first column.
        const ONOCR = 0x10;
        /// Newline also returns.
        const ONLRET = 0x20;
        /// Delay by sending fill characters.
        const OFILL = 0x40;
        /// The fill character is DEL.
        const OFDEL = 0x80;
        /// The fields `NLDLY`, `CRDLY`, `TABDLY`, `BSDLY`, `VTDLY` and `FFDLY`, from the lowest.
        const DELAYS = 0xff00;
    }

    /// The bits of [`TerminalSettings::control`].
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct ControlModes: u32 {
        /// The field for the speed.
        const CBAUD = 0x100f;
        /// The field for the bits in a character, less 5.
        const CSIZE = 0x30;
        /// Two stop bits.
        const CSTOPB = 0x40;
        /// Receive.
        const CREAD = 0x80;
        /// Use parity.
        const PARENB = 0x100;
        /// Parity is odd.
        const PARODD = 0x200;
        /// Hang up at the last close.
        const HUPCL = 0x400;
        /// Ignore the modem's lines.
        const CLOCAL = 0x800;
        /// The field for the speed of input, if that differs.
        const CIBAUD = 0x100f_0000;
        /// Parity is constant.
        const CMSPAR = 0x4000_0000;
        /// Control the flow in hardware.
        const CRTSCTS = 0x8000_0000;
    }

    /// The bits of [`TerminalSettings::local`].
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct LocalModes: u32 {
        /// Keys send signals.
        const ISIG = 0x1;
        /// Input comes in lines.
        const ICANON = 0x2;
        /// The terminal has upper case only.
        const XCASE = 0x4;
        /// Echo input.
        const ECHO = 0x8;
        /// The erase key rubs out a character.
        const ECHOE = 0x10;
        /// The kill key starts a new line.
        const ECHOK = 0x20;
        /// Always echo newline.
        const ECHONL = 0x40;
        /// A signal leaves the queues alone.
        const NOFLSH = 0x80;
        /// Stop background jobs that write.
        const TOSTOP = 0x100;
        /// Echo control characters as `^X`.
        const ECHOCTL = 0x200;
        /// Print what is erased.
        const ECHOPRT = 0x400;
        /// The kill key rubs out the line.
        const ECHOKE = 0x800;
        /// Output is being thrown away.
        const FLUSHO = 0x1000;
        /// Input is to be printed again.
        const PENDIN = 0x4000;
        /// Keys beyond those of POSIX work.
        const IEXTEN = 0x8000;
        /// The other side edits lines.
        const EXTPROC = 0x1_0000;
    }
}

/// POSIX terminal settings, with the character positions of x86-64 Linux. A host neither takes nor gives other bits
/// than those defined here.
#[repr(C)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct TerminalSettings {
    /// `c_iflag`.
    pub input: u32,
    /// `c_oflag`.
    pub output: u32,
    /// `c_cflag`, with the speed.
    pub control: u32,
    /// `c_lflag`.
    pub local: u32,
    /// Always 0: no other line discipline can be chosen.
    pub discipline: u8,
    /// `c_cc`.
    pub characters: [u8; 19],
}

impl TerminalSettings {
    /// These settings, less all that the ABI doesn't define.
    #[must_use]
    pub fn masked(self) -> Self {
        Self {
            input: self.input & InputModes::all().bits(),
            output: self.output & OutputModes::all().bits(),
            control: self.control & ControlModes::all().bits(),
            local: self.local & LocalModes::all().bits(),
            discipline: 0,
            characters: self.characters,
        }
    }
}

/// The size of a terminal.
#[repr(C)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct WindowSize {
    /// In characters.
    pub rows: u16,
    /// In characters.
    pub columns: u16,
    /// In pixels.
    pub width: u16,
    /// In pixels.
    pub height: u16,
}

/// When new settings take effect.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Apply {
    /// At once.
    Now,
    /// Once output has been sent.
    AfterOutput,
    /// The same, and unread input is thrown away.
    AfterOutputDiscardInput,
}

/// A direction of a terminal.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Queue {
    /// What was typed.
    Input,
    /// What was written.
    Output,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_defined_bits_pass() {
        let all = TerminalSettings::read_from_bytes(&[0xff; size_of::<TerminalSettings>()]).unwrap().masked();
        assert_eq!([all.input, all.output, all.control, all.local], [0x7fff, 0xffff, 0xd00f_1fff, 0x1_dfff]);
        assert_eq!((all.discipline, all.characters), (0, [0xff; 19]));
    }
}
