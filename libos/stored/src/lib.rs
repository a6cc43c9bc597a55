//! The records that a checkpoint is made of. docs/checkpoints.md describes the file around them.
//!
//! A checkpoint must restore on later releases, and postcard's encoding names no field. So **any change here is a new
//! version of the format**, which an older release then refuses by name. Old checkpoints still decode after a new variant
//! at the end of an enum. For anything else the old records stay, with a conversion.
//!
//! The records say what a Linux program could observe, in Linux's numbers. They hold no type of another crate, no
//! address of the libOS's, and nothing that depends on the host's capabilities. Times are in nanoseconds, paths start
//! at the sandbox's root, and a set of signals has bit `n - 1` for signal `n`.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

/// Declares records.
macro_rules! records {
    ($($item:item)*) => { $(#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)] $item)* };
}

/// Converts both ways between a structure and the record that has the same fields. A field that is added to the
/// structure stops the build here, until somebody decides how a checkpoint keeps it.
#[macro_export]
macro_rules! mirror {
    ($live:ty, $record:ty { $($field:ident),* $(,)? }) => {
        impl From<$live> for $record {
            fn from(live: $live) -> Self {
                Self { $($field: live.$field.into()),* }
            }
        }

        impl From<$record> for $live {
            fn from(record: $record) -> Self {
                Self { $($field: record.$field.into()),* }
            }
        }
    };
}

mod file;
mod namespace;
mod process;
mod socket;

pub use file::*;
pub use namespace::*;
pub use process::*;
pub use socket::*;

use alloc::vec::Vec;

/// The ID of a process, thread, group or session.
pub type Pid = u32;
pub type Bytes = Vec<u8>;

/// The most bytes in a [`Piece`].
pub const MAX_PIECE: usize = 256 << 10;

records! {
    /// The root. It comes after the bytes of all pieces, and its own offset follows it, in 8 bytes.
    pub struct Sandbox {
        /// It is to be restored many times: its memory can be mapped, and each copy counts as a fork's child.
        pub is_warm: bool,
        pub namespace: Namespace,
        /// What the private mounts hold, each entry after its directory.
        pub entries: Vec<Entry>,
        /// The owners that guests have given to the host's files.
        pub owners: Vec<HostOwner>,
        pub shared: Shared,
        /// The living ones. The first runs the sandbox's program.
        pub processes: Vec<Process>,
    }

    /// What several processes may refer to.
    #[derive(Default)]
    pub struct Shared {
        /// An epoll can come more than once, and then has the members of all its records.
        pub files: Vec<OpenFile>,
        /// One can come more than once, and then has the pieces of all its records.
        pub unnamed: Vec<Unnamed>,
        /// The pipes and FIFOs that have a reader.
        pub pipes: Vec<Pipe>,
        pub fingerprints: Vec<Fingerprint>,
    }

    /// Some bytes of a file or of memory.
    #[derive(Copy)]
    pub struct Piece {
        /// Their offset in the file, or their address.
        pub at: u64,
        pub len: u32,
        /// Where they are in the checkpoint's body.
        pub offset: u64,
        /// Their length there. If it isn't `len`, they are one LZ4 block.
        pub stored_len: u32,
    }

    /// What a file holds: zeros, but for the pieces.
    #[derive(Default)]
    pub struct Contents {
        pub len: u64,
        pub pieces: Vec<Piece>,
    }

    #[derive(Copy, Default)]
    pub struct Usage {
        pub user_time: u64,
        pub system_time: u64,
        pub peak_resident: u64,
        pub minor_faults: u64,
        pub major_faults: u64,
        pub voluntary_switches: u64,
        pub involuntary_switches: u64,
    }

    #[derive(Copy)]
    pub struct Range {
        pub start: usize,
        pub end: usize,
    }

    #[derive(Copy)]
    pub struct Timestamp {
        pub seconds: i64,
        pub nanoseconds: u32,
    }
}

mirror!(
    pal_abi::Usage,
    Usage {
        user_time,
        system_time,
        peak_resident,
        minor_faults,
        major_faults,
        voluntary_switches,
        involuntary_switches
    }
);
mirror!(pal_abi::Range, Range { start, end });
mirror!(pal_abi::Timestamp, Timestamp { seconds, nanoseconds });

#[cfg(test)]
mod tests {
    #[test]
    fn the_records_are_those_of_version_1() {
        let files = [
            include_str!("file.rs"),
            include_str!("namespace.rs"),
            include_str!("process.rs"),
            include_str!("socket.rs"),
            include_str!("lib.rs"),
        ];
        let records = files.iter().flat_map(|file| file.split("\nrecords! {").skip(1));
        let lines = records.flat_map(|block| block.lines().take_while(|line| *line != "}")).map(str::trim);
        let text = lines.filter(|line| !line.starts_with(['/', '#'])).flat_map(str::bytes);
        let digest = text.fold(0u64, |digest, byte| digest.wrapping_mul(257).wrapping_add(byte.into()));
        assert_eq!(digest, 17_452_876_285_857_886_134, "a record has changed: see the top of this file");
    }
}
