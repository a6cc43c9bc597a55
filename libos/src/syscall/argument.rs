//! How a register becomes a handler's argument, and how `--trace` shows it.

use crate::errno::Result;
use crate::file::{DirFd, Fd};
use crate::guest::{GuestPtr, GuestStr, InBytes, OutBytes};
use crate::task::Task;
use alloc::string::String;
use core::fmt::{self, Write};

/// The most bytes of a buffer that a trace shows.
const SHOWN_BYTES: usize = 32;

/// An argument being traced.
pub struct Traced<'a> {
    pub value: u64,
    /// The argument after it.
    pub next: u64,
    /// The call's result, once it has succeeded.
    pub result: Option<usize>,
    pub out: &'a mut String,
}

pub type Show = fn(Traced<'_>) -> fmt::Result;

pub trait Argument {
    fn decode(register: u64) -> Self;

    fn show(traced: Traced<'_>) -> fmt::Result {
        match traced.value {
            0 => write!(traced.out, "NULL"),
            address => write!(traced.out, "{address:#x}"),
        }
    }
}

macro_rules! integer_arguments {
    ($($type:ty),*) => {$(
        impl Argument for $type {
            fn decode(register: u64) -> Self {
                register as Self
            }

            fn show(traced: Traced<'_>) -> fmt::Result {
                write!(traced.out, "{}", Self::decode(traced.value))
            }
        }
    )*};
}
integer_arguments!(i32, u32, i64, u64, usize);

/// An address that isn't read or written, or a number that reads best in hexadecimal.
#[derive(Clone, Copy)]
pub struct Address(pub usize);

impl Argument for Address {
    fn decode(register: u64) -> Self {
        Self(register as usize)
    }
}

/// Permission bits.
#[derive(Clone, Copy)]
pub struct Mode(pub u32);

impl Argument for Mode {
    fn decode(register: u64) -> Self {
        Self(u32::from(register as u16))
    }

    fn show(traced: Traced<'_>) -> fmt::Result {
        write!(traced.out, "0{:02o}", traced.value as u16)
    }
}

impl Argument for Fd {
    fn decode(register: u64) -> Self {
        Self(register as i32)
    }

    fn show(traced: Traced<'_>) -> fmt::Result {
        i32::show(traced)
    }
}

impl Argument for DirFd {
    fn decode(register: u64) -> Self {
        if register as i32 == linux_raw_sys::general::AT_FDCWD { Self::Cwd } else { Self::Fd(Fd::decode(register)) }
    }

    fn show(traced: Traced<'_>) -> fmt::Result {
        match Self::decode(traced.value) {
            Self::Cwd => write!(traced.out, "AT_FDCWD"),
            Self::Fd(_) => i32::show(traced),
        }
    }
}

impl<T> Argument for GuestPtr<T> {
    fn decode(register: u64) -> Self {
        Self::new(register as usize)
    }
}

impl Argument for GuestStr {
    fn decode(register: u64) -> Self {
        Self(register as usize)
    }

    fn show(traced: Traced<'_>) -> fmt::Result {
        match Self::decode(traced.value).read_prefix(crate::guest::PATH_MAX) {
            Ok(text) => write!(traced.out, "\"{}\"", text.escape_ascii()),
            Err(_) => Address::show(traced),
        }
    }
}

fn show_bytes(len: usize, traced: Traced<'_>) -> fmt::Result {
    match InBytes::decode(traced.value).read(len.min(SHOWN_BYTES)) {
        Ok(bytes) => write!(traced.out, "\"{}\"{}", bytes.escape_ascii(), if len > SHOWN_BYTES { "..." } else { "" }),
        Err(_) => Address::show(traced),
    }
}

impl Argument for InBytes {
    fn decode(register: u64) -> Self {
        Self(register as usize)
    }

    fn show(traced: Traced<'_>) -> fmt::Result {
        show_bytes(traced.next as usize, traced)
    }
}

impl Argument for OutBytes {
    fn decode(register: u64) -> Self {
        Self(register as usize)
    }

    fn show(traced: Traced<'_>) -> fmt::Result {
        match traced.result {
            Some(len) => show_bytes(len, traced),
            None => Address::show(traced),
        }
    }
}

/// Writes flags as `A|B|0x100`.
pub fn show_flags(out: &mut String, names: &mut dyn Iterator<Item = &'static str>, unknown: u64) -> fmt::Result {
    let mut separator = "";
    for name in names {
        write!(out, "{}{name}", core::mem::replace(&mut separator, "|"))?;
    }
    match (unknown, separator) {
        (0, "") => write!(out, "0"),
        (0, _) => Ok(()),
        _ => write!(out, "{separator}{unknown:#x}"),
    }
}

/// Declares a set of flags that a handler can take as an argument. A flag with no value has Linux's. Unknown bits
/// are kept, until `known()` refuses them.
macro_rules! linux_flags {
    (@value $flag:ident) => { linux_raw_sys::general::$flag };
    (@value $flag:ident $value:expr) => { $value };
    ($($(#[$doc:meta])* $visibility:vis struct $name:ident: $type:ty { $($flag:ident $(= $value:expr)?),* $(,)? })*) => {$(
        bitflags::bitflags! {
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
            $visibility struct $name: $type {
                $(const $flag = $crate::syscall::linux_flags!(@value $flag $($value)?) as $type;)*
            }
        }

        impl $crate::syscall::Flags for $name {}

        impl $crate::syscall::Argument for $name {
            fn decode(register: u64) -> Self {
                Self::from_bits_retain(register as $type)
            }

            fn show(traced: $crate::syscall::Traced<'_>) -> core::fmt::Result {
                let flags = Self::decode(traced.value);
                let mut names = flags.iter_names().map(|(name, _)| name);
                $crate::syscall::show_flags(traced.out, &mut names, (flags.bits() & !Self::all().bits()) as u64)
            }
        }
    )*};
}
pub(crate) use linux_flags;

pub trait Flags: bitflags::Flags + Copy {
    /// The flags, or `EINVAL` if there is one that the type doesn't list.
    fn known(self) -> Result<Self> {
        Self::from_bits(self.bits()).ok_or(crate::errno::Errno::EINVAL)
    }
}

/// What a handler may return.
pub trait Reply {
    fn encode(self) -> usize;
}

impl Reply for () {
    fn encode(self) -> usize {
        0
    }
}

impl Reply for Fd {
    fn encode(self) -> usize {
        self.0 as usize
    }
}

macro_rules! integer_replies {
    ($($type:ty),*) => {$(
        impl Reply for $type {
            fn encode(self) -> usize {
                self as usize
            }
        }
    )*};
}
integer_replies!(i32, u32, i64, u64, usize);

/// A function of a task and up to six [`Argument`]s. `Signature` only tells the implementations apart.
pub trait Handler<Signature> {
    const ARGUMENTS: &'static [Show];

    fn call(self, task: &mut Task) -> Result<usize>;
}

macro_rules! handlers {
    ($($argument:ident $index:tt)*) => {
        handlers!(@for (&Task) (&'static Task) $($argument $index)*);
        handlers!(@for (&mut Task) (&'static mut Task) $($argument $index)*);
    };
    (@for ($task:ty) ($marker:ty) $($argument:ident $index:tt)*) => {
        impl<Function, Value: Reply, $($argument: Argument),*> Handler<($marker, $($argument,)*)> for Function
        where
            Function: Fn($task, $($argument),*) -> Result<Value>,
        {
            const ARGUMENTS: &'static [Show] = &[$($argument::show),*];

            #[inline(always)]
            fn call(self, task: &mut Task) -> Result<usize> {
                let _arguments = task.cpu.arguments();
                self(task, $($argument::decode(_arguments[$index])),*).map(Reply::encode)
            }
        }
    };
}
handlers!();
handlers!(A 0);
handlers!(A 0 B 1);
handlers!(A 0 B 1 C 2);
handlers!(A 0 B 1 C 2 D 3);
handlers!(A 0 B 1 C 2 D 3 E 4);
handlers!(A 0 B 1 C 2 D 3 E 4 F 5);
