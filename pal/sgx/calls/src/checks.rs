//! Which replies an honest host can give. These run on the enclave's own copy of a reply.

use crate::{Call, requests::*};
use pal_abi::{
    EntryHeader, Evidence, Label, MAX_HANDLES_SENT, Metadata, PRIVATE_ADDRESS, Position, StreamMode, TransferFlags,
};
use zerocopy::FromBytes;

/// The major number of the devices that the enclave's own files are on. No file of the host's may claim it.
pub const ENCLAVE_MAJOR: u64 = 0xfff;

/// Where a quote has the body of its report, which is also how a report starts.
pub const QUOTED_BODY: core::ops::Range<usize> = 48..432;

/// Every size, offset and time is below this, so that the libOS can add two.
const LIMIT: u64 = 1 << 63;
const MAX_NAME: usize = 255;
const MAX_XATTR: u32 = 64 << 10;
const MAX_DATAGRAM: u64 = 1 << 16;
const MAX_CPUS: u64 = 1024;

/// What is wrong with a reply.
pub type Lie = &'static str;

/// How a call is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    /// It doesn't wait for a peer, and any thread of the host can serve it: so it can be exitless.
    Prompt,
    /// The calling thread leaves the enclave.
    InPerson,
    /// The same, and an interrupt may end it.
    Interruptible,
}

/// The rules of a call.
pub trait Checks: Call {
    fn manner(&self) -> Manner {
        Manner::InPerson
    }

    /// Gives the number of bytes that come with `reply`.
    fn check(&self, _reply: &Self::Reply) -> Result<usize, Lie> {
        Ok(0)
    }

    /// Checks those bytes, where they have a form.
    fn check_data(&self, _data: &[u8]) -> Result<(), Lie> {
        Ok(())
    }
}

fn require(holds: bool, lie: Lie) -> Result<usize, Lie> {
    if holds { Ok(0) } else { Err(lie) }
}

fn manner_of_transfer(position: Position, flags: TransferFlags) -> Manner {
    if position != Position::Next || flags.contains(TransferFlags::NO_WAIT) {
        Manner::Prompt
    } else if flags.contains(TransferFlags::INTERRUPTIBLE) {
        Manner::Interruptible
    } else {
        Manner::InPerson
    }
}

/// Calls whose replies need no more than to decode.
macro_rules! any_reply {
    ($($manner:ident: $($call:ty),*;)*) => {
        $($(impl Checks for $call {
            fn manner(&self) -> Manner {
                Manner::$manner
            }
        })*)*
    };
}

any_reply! {
    Prompt: Close, Resize, Wake;
    InPerson: Flush, Interrupt, Yield, StartThread, Pages, Report<'_>, Order, Exit;
    Interruptible: Accept;
}

impl Checks for Open<'_> {
    fn manner(&self) -> Manner {
        match self {
            // It may be a FIFO.
            Self::File { access: pal_abi::Access::Read | pal_abi::Access::Write, mode, .. }
                if !mode.contains(StreamMode::NONBLOCKING) =>
            {
                Manner::Interruptible
            }
            _ => Manner::Prompt,
        }
    }

    fn check(&self, reply: &NewStream) -> Result<usize, Lie> {
        let opens_nothing = matches!(self, Self::File { create, .. }
            if !matches!(create, Create::No | Create::File(_) | Create::Unnamed(_)));
        require(reply.is_none() == opens_nothing, "the wrong number of streams")
    }
}

impl Checks for Read {
    fn manner(&self) -> Manner {
        manner_of_transfer(self.position, self.flags)
    }

    fn check(&self, reply: &Arrival) -> Result<usize, Lie> {
        let room = u64::from(self.room);
        let most = if self.flags.contains(TransferFlags::WHOLE_LENGTH) { room.max(MAX_DATAGRAM) } else { room };
        require(reply.len <= most, "more bytes than there was room for")?;
        let is_sound = |label: Label| [label.hops, label.class].iter().all(|byte| (Label::UNSET..256).contains(byte));
        require(reply.label.map_or(!self.wants_label, |label| self.wants_label && is_sound(label)), "a bad label")?;
        Ok(reply.len.min(room) as usize)
    }
}

impl Checks for Write {
    fn manner(&self) -> Manner {
        manner_of_transfer(self.position, self.flags)
    }

    fn check(&self, &written: &u64) -> Result<usize, Lie> {
        let offered = self.source.map_or(self.len.into(), |(_, extent)| extent.len);
        require(written <= offered, "more bytes than were offered")
    }
}

impl Checks for List {
    fn manner(&self) -> Manner {
        Manner::Prompt
    }

    fn check(&self, &len: &u32) -> Result<usize, Lie> {
        require(len <= self.room, "more entries than there was room for").map(|_| len as usize)
    }

    fn check_data(&self, mut records: &[u8]) -> Result<(), Lie> {
        const BROKEN: Lie = "a broken entry";
        while !records.is_empty() {
            let (header, _) = EntryHeader::read_from_prefix(records).map_err(|_| BROKEN)?;
            let (record, rest) = records.split_at_checked(header.len.into()).ok_or(BROKEN)?;
            let padded = record.get(size_of::<EntryHeader>()..).ok_or(BROKEN)?;
            let name = &padded[..padded.iter().position(|&byte| byte == 0).ok_or(BROKEN)?];
            require(record.len().is_multiple_of(8) && [0, 1, 2, 4, 6, 8, 10, 12].contains(&header.kind), BROKEN)?;
            require((1..=MAX_NAME).contains(&name.len()) && !name.contains(&b'/'), "an entry with a bad name")?;
            records = rest;
        }
        Ok(())
    }
}

impl Checks for Stat<'_> {
    fn manner(&self) -> Manner {
        Manner::Prompt
    }

    fn check(&self, file: &Metadata) -> Result<usize, Lie> {
        let times = [file.accessed, file.modified, file.changed, file.born];
        require(file.device >> 32 != ENCLAVE_MAJOR, "a file that claims to be the enclave's own")?;
        require(file.size < LIMIT && file.blocks < LIMIT && file.permissions <= 0o7777, "a number out of range")?;
        require(times.iter().all(|time| time.nanoseconds < 1_000_000_000), "a time out of range")
    }
}

impl Checks for Query<'_> {
    fn manner(&self) -> Manner {
        if matches!(self.subject, Subject::Stream(_)) { Manner::Prompt } else { Manner::InPerson }
    }

    fn check(&self, answer: &Answer) -> Result<usize, Lie> {
        use Question as Q;
        let is_right = match (self.question, answer) {
            (Q::Xattr(_) | Q::XattrNames, &Answer::Text(len)) if self.room == 0 => len <= MAX_XATTR,
            (Q::LinkTarget(_) | Q::PathFrom(_) | Q::Xattr(_) | Q::XattrNames, &Answer::Text(len)) => {
                return require(len <= self.room, "a longer text than there was room for").map(|_| len as usize);
            }
            (Q::Unread | Q::Unsent | Q::Capacity | Q::CpuTime, &Answer::Number(number)) => number < LIMIT,
            (Q::Option(_), &Answer::Number(bits)) => bits <= u32::MAX.into(),
            (Q::Failure, &Answer::Number(number)) => number == 0,
            (Q::AtUrgentByte, &Answer::Number(number)) => number <= 1,
            (Q::CurrentCpu, &Answer::Number(cpu)) => cpu < MAX_CPUS,
            (Q::Mode, Answer::Mode(_, mode)) => StreamMode::all().contains(*mode),
            (Q::Terminal, Answer::Terminal(settings)) => settings.masked() == *settings,
            (Q::Usage, Answer::Usage(used)) => used.user_time.max(used.system_time) < LIMIT,
            (Q::Affinity, Answer::Affinity(cpus)) => cpus.0 != [0; 16],
            (Q::System, Answer::System(machine)) => machine.free_memory <= machine.total_memory,
            (Q::FileSystem, Answer::FileSystem(_))
            | (Q::WindowSize, Answer::WindowSize(_))
            | (Q::OwnAddress | Q::PeerAddress, Answer::Address(_))
            | (Q::Tcp, Answer::Tcp(_)) => true,
            _ => false,
        };
        require(is_right, "an answer that doesn't fit the question")
    }

    fn check_data(&self, text: &[u8]) -> Result<(), Lie> {
        let is_plain = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
        let is_right = match self.question {
            Question::LinkTarget(_) => !text.contains(&0),
            Question::PathFrom(_) => text.is_empty() || text.split(|&byte| byte == b'/').all(is_plain),
            Question::XattrNames => text.last().is_none_or(|&byte| byte == 0),
            _ => true,
        };
        require(is_right, "a malformed text").map(drop)
    }
}

impl Checks for Change<'_> {
    fn manner(&self) -> Manner {
        match (self.subject, self.edit) {
            (_, Edit::Connect(_) | Edit::Terminal(..) | Edit::Drain) => Manner::Interruptible,
            (Subject::Stream(_), _) => Manner::Prompt,
            _ => Manner::InPerson,
        }
    }

    fn check(&self, &number: &u64) -> Result<usize, Lie> {
        let most = match self.edit {
            Edit::Cursor(..) | Edit::Capacity(_) => LIMIT - 1,
            Edit::Bind(_) | Edit::Listen(_) => PRIVATE_ADDRESS,
            _ => 0,
        };
        require(number <= most, "a number that this change can't give")
    }
}

impl Checks for Send {
    fn check(&self, &sent: &u64) -> Result<usize, Lie> {
        require((1..=self.len.into()).contains(&sent), "a count that wasn't offered")
    }
}

impl Checks for Receive {
    fn manner(&self) -> Manner {
        manner_of_transfer(Position::Next, self.flags)
    }

    fn check(&self, reply: &Delivery) -> Result<usize, Lie> {
        require(reply.len <= self.room && reply.streams as usize <= MAX_HANDLES_SENT, "more than there was room for")?;
        Ok(reply.len as usize + reply.streams as usize * size_of::<StreamId>())
    }
}

impl Checks for Wait {
    fn manner(&self) -> Manner {
        match self.deadline.time {
            0 => Manner::Prompt,
            _ if self.interruptible => Manner::Interruptible,
            _ => Manner::InPerson,
        }
    }

    fn check(&self, (): &()) -> Result<usize, Lie> {
        Ok(self.watches as usize * size_of::<Watch>())
    }
}

impl Checks for Time {
    fn manner(&self) -> Manner {
        Manner::Prompt
    }

    fn check(&self, &time: &u64) -> Result<usize, Lie> {
        require(time < LIMIT, "a time out of range")
    }
}

impl Checks for Spawn {
    fn check(&self, child: &Child) -> Result<usize, Lie> {
        require(child.process != child.stream, "one stream for two")
    }
}

impl Checks for Quote<'_> {
    fn check(&self, &len: &u32) -> Result<usize, Lie> {
        let lengths = match self {
            Self::Target => Evidence::TARGET..=Evidence::TARGET,
            Self::Of(_) => QUOTED_BODY.end..=Evidence::MAX,
        };
        require(lengths.contains(&(len as usize)), "a target or quote of the wrong length").map(|_| len as usize)
    }

    fn check_data(&self, quote: &[u8]) -> Result<(), Lie> {
        let Self::Of(report) = self else { return Ok(()) };
        require(report.starts_with(&quote[QUOTED_BODY]), "a quote of another report").map(drop)
    }
}
