//! Trees of made-up files whose shape never changes, written as tables.

use crate::errno::{Errno, Result};
use crate::fs::Link;
use crate::fs::synthetic::Synthetic;
use crate::task::Task;
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use pal_abi::FileKind;

pub type Table = &'static [(&'static str, Fixed)];

#[derive(Clone, Copy)]
pub enum Fixed {
    Directory(Table),
    /// A directory that also has entries with a number in their names.
    Mixed(Table, &'static Numbered),
    Symlink(&'static str),
    /// A symbolic link whose text depends on who reads it.
    Pointer(fn(&Task) -> String),
    Text(&'static str),
    /// A line with this number.
    Number(u64),
    Made(fn(&Task) -> Result<Vec<u8>>),
}

/// Directories such as `cpu0` or `1234`.
pub struct Numbered {
    pub prefix: &'static str,
    pub list: fn(&Task) -> Result<Vec<u32>>,
    pub find: fn(&Task, u32) -> Result<Arc<dyn Synthetic>>,
}

/// Reads a number as a name has it: with no sign, and no leading zero.
pub fn number_in(name: &[u8]) -> Result<u32> {
    let number = matches!(name, b"0" | [b'1'..=b'9', ..]).then(|| str::from_utf8(name).ok()?.parse().ok());
    number.flatten().ok_or(Errno::ENOENT)
}

/// The contents of a file that holds one value.
pub fn line(value: impl core::fmt::Display) -> Result<Vec<u8>> {
    Ok(format!("{value}\n").into())
}

impl Fixed {
    fn entries(self) -> (Table, Option<&'static Numbered>) {
        match self {
            Self::Directory(table) => (table, None),
            Self::Mixed(table, numbered) => (table, Some(numbered)),
            _ => (&[], None),
        }
    }
}

impl Synthetic for Fixed {
    fn kind(&self) -> FileKind {
        match self {
            Self::Directory(_) | Self::Mixed(..) => FileKind::Directory,
            Self::Symlink(_) | Self::Pointer(_) => FileKind::Symlink,
            Self::Text(_) | Self::Number(_) | Self::Made(_) => FileKind::Regular,
        }
    }

    fn lookup(&self, task: &Task, name: &[u8]) -> Result<Arc<dyn Synthetic>> {
        let (table, numbered) = self.entries();
        if let Some((_, entry)) = table.iter().find(|(own, _)| own.as_bytes() == name) {
            return Ok(Arc::new(*entry));
        }
        let numbered = numbered.ok_or(Errno::ENOENT)?;
        (numbered.find)(task, number_in(name.strip_prefix(numbered.prefix.as_bytes()).ok_or(Errno::ENOENT)?)?)
    }

    fn list(&self, task: &Task) -> Result<Vec<(Vec<u8>, FileKind)>> {
        let (table, numbered) = self.entries();
        let mut entries: Vec<_> = table.iter().map(|(name, entry)| (name.as_bytes().into(), entry.kind())).collect();
        if let Some(Numbered { prefix, list, .. }) = numbered {
            entries.extend(list(task)?.iter().map(|number| (format!("{prefix}{number}").into(), FileKind::Directory)));
        }
        Ok(entries)
    }

    fn link(&self, task: &Task) -> Result<Link> {
        match self {
            Self::Symlink(text) => Ok(Link::Text(text.as_bytes().into())),
            Self::Pointer(make) => Ok(Link::Text(make(task).into())),
            _ => Err(Errno::EINVAL),
        }
    }

    fn contents(&self, task: &Task) -> Result<Vec<u8>> {
        match self {
            Self::Text(text) => Ok(text.as_bytes().into()),
            Self::Number(number) => line(number),
            Self::Made(make) => make(task),
            _ => Err(Errno::EINVAL),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_has_one_spelling() {
        assert_eq!([b"0".as_slice(), b"120"].map(number_in), [Ok(0), Ok(120)]);
        for name in ["", "01", "+1", "-1", "1x", "4294967296"] {
            assert_eq!(number_in(name.as_bytes()), Err(Errno::ENOENT), "{name}");
        }
    }
}
