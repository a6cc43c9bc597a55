//! Devices of the host's that the policy grants.

use serde::{Deserialize, Serialize};

/// The most bytes in one [`DeviceCall`], either way.
pub const MAX_DEVICE_TRANSFER: usize = 16 << 10;

/// What [`Query::Device`](crate::Query::Device) does. Each gives [`Error::Io`](crate::Error::Io) while the device is
/// withdrawn.
#[repr(C, u32)]
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum DeviceCall {
    /// Reads up to this many bytes into the output, and gives their number. It never waits.
    Read(u32),
    /// Writes some of the input, and gives how much. It never waits.
    Write,
    /// Makes this ioctl of Linux's, if the policy lists it, and gives its result. The second number is the argument
    /// of one whose [`Ioctl`] has no input or output.
    Control(u32, u32),
    /// Gives how long a read that waits should: a terminal's `VMIN`, plus 256 times its `VTIME`. That is 1 for others.
    Pace,
}

/// The argument of an ioctl that can be relayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ioctl {
    /// The bytes that the device reads.
    pub input: usize,
    /// Those that it writes.
    pub output: usize,
    /// If its effect lasts: the request that has the same effect at once.
    pub setting: Option<u32>,
}

const TERMIOS: usize = 36;
const TERMIO: usize = 18;
const WINSIZE: usize = 8;
const INT: usize = 4;
const RS485: usize = 32;
const DEVICE_READS: u32 = 1;
const DEVICE_WRITES: u32 = 2;

impl Ioctl {
    /// `None` unless `request` is known to carry no pointer or descriptor, and to leave a terminal's input alone.
    ///
    /// A number says its argument's size, unless it is old, but never what is in it. So one that only fetches is taken
    /// on its word, and any other must be named here.
    pub fn of(request: u32) -> Option<Self> {
        let (direction, size) = (request >> 30, (request >> 16 & 0x3fff) as usize);
        let gets = |output| Self { input: 0, output, setting: None };
        let sets = |input, setting| Self { input, output: 0, setting: Some(setting) };
        Some(match request {
            0x5401 => gets(TERMIOS),                                  // TCGETS
            0x5402..=0x5404 => sets(TERMIOS, 0x5402),                 // TCSETS, TCSETSW, TCSETSF
            0x5405 => gets(TERMIO),                                   // TCGETA
            0x5406..=0x5408 => sets(TERMIO, 0x5406),                  // TCSETA, TCSETAW, TCSETAF
            0x5409..=0x540d => gets(0),                               // TCSBRK, TCXONC, TCFLSH, TIOCEXCL, TIOCNXCL
            0x5411 | 0x5415 | 0x5419 | 0x541b => gets(INT),           // TIOCOUTQ, TIOCMGET, TIOCGSOFTCAR, FIONREAD
            0x5413 => gets(WINSIZE),                                  // TIOCGWINSZ
            0x5414 => sets(WINSIZE, request),                         // TIOCSWINSZ
            0x5416..=0x5418 | 0x541a => sets(INT, request),           // TIOCMBIS, TIOCMBIC, TIOCMSET, TIOCSSOFTCAR
            0x5424 | 0x5459 => gets(INT),                             // TIOCGETD, TIOCSERGETLSR
            0x5425 | 0x5427 | 0x5428 => gets(0),                      // TCSBRKP, TIOCSBRK, TIOCCBRK
            0x542e => gets(RS485),                                    // TIOCGRS485
            0x542f => Self { output: RS485, ..sets(RS485, request) }, // TIOCSRS485
            0x545d => gets(80),                                       // TIOCGICOUNT
            0x402c_542b..=0x402c_542d => sets(size, 0x402c_542b),     // TCSETS2, TCSETSW2, TCSETSF2
            // SPI_IOC_WR_MODE, _LSB_FIRST, _BITS_PER_WORD, _MAX_SPEED_HZ and _MODE32
            0x4001_6b01..=0x4001_6b03 | 0x4004_6b04 | 0x4004_6b05 => sets(size, request),
            // HIDIOCSFEATURE and HIDIOCGFEATURE, of any length
            _ if direction == DEVICE_READS | DEVICE_WRITES && matches!(request & 0xffff, 0x4806 | 0x4807) => {
                Self { input: size, ..gets(size) }
            }
            _ if direction == DEVICE_WRITES && size > 0 => gets(size),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Ioctl;

    #[test]
    fn what_types_or_carries_a_pointer_or_a_descriptor_is_unknown() {
        // TIOCSTI, TIOCSCTTY, TIOCLINUX, TIOCCONS, TIOCSETD, TIOCGPTPEER, TIOCSIG, FICLONE, I2C_RDWR, SPI_IOC_MESSAGE(1)
        for request in [0x5412, 0x540e, 0x541c, 0x541d, 0x5423, 0x5441, 0x4004_5436, 0x4004_9409, 0x0707, 0x4020_6b00] {
            assert_eq!(Ioctl::of(request), None, "{request:#x}");
        }
        assert_eq!(Ioctl::of(0x802c_542a), Some(Ioctl { input: 0, output: 44, setting: None }));
    }
}
