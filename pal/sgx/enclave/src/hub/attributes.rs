//! Queries and changes of the hub's streams.

use super::Cargo;
use super::stream::Shared;
use alloc::vec::Vec;
use pal_abi::{Change, Error, Query, Result};
use sgx_hub::{Alteration, MAX_DATA, Operation, Question, Reply};

/// Copies an answer that must fit, and gives its length.
fn whole(answer: &[u8], buffer: &mut [u8]) -> Result<u64> {
    buffer.get_mut(..answer.len()).ok_or(Error::BufferTooSmall)?.copy_from_slice(answer);
    Ok(answer.len() as u64)
}

impl Shared {
    pub fn ask(&self, path: &[u8], query: Query<'_>) -> Result<u64> {
        let question = match &query {
            Query::Metadata(_) => Question::Metadata,
            Query::LinkTarget(_) => Question::LinkTarget,
            Query::PathFrom(above, _) => Question::PathFrom(Self::id_of(above).or(Err(Error::NotFound))?),
            Query::FileSystem(_) => Question::FileSystem,
            Query::Xattr(name, _) => Question::Xattr(name.to_vec()),
            Query::XattrNames(_) => Question::XattrNames,
            Query::Mode(..) => Question::Mode,
            Query::Unread => Question::Unread,
            Query::Unsent => Question::Unsent,
            Query::Capacity => Question::Capacity,
            Query::Terminal(_) | Query::WindowSize(_) => return Err(Error::NotTerminal),
            Query::Seals => return Err(Error::Invalid),
            _ => return Err(Error::Unsupported),
        };
        let (reply, Cargo { data, .. }) = self.call(Operation::Query(path.into(), question), Cargo::default())?;
        match (query, reply) {
            (Query::Metadata(place), Reply::Metadata(metadata)) => *place = metadata,
            (Query::FileSystem(place), Reply::FileSystem(storage)) => *place = storage,
            (Query::Mode(access, mode), Reply::Mode(its_access, its_mode)) => (*access, *mode) = (its_access, its_mode),
            (Query::LinkTarget(mut text), _) => return whole(&data[..data.len().min(text.len())], &mut text),
            (Query::Xattr(_, buffer) | Query::XattrNames(buffer), _) if buffer.is_empty() => {
                return Ok(data.len() as u64);
            }
            (Query::Xattr(_, mut buffer) | Query::XattrNames(mut buffer) | Query::PathFrom(_, mut buffer), _) => {
                return whole(&data, &mut buffer);
            }
            (_, Reply::Number(number)) => return Ok(number),
            _ => return Err(Error::Io),
        }
        Ok(0)
    }

    pub fn alter(&self, change: &Change<'_>) -> Result<u64> {
        let mut value = Vec::new();
        let alteration = match *change {
            Change::Unlink(name) => Alteration::Unlink(name.to_vec()),
            Change::RemoveDirectory(name) => Alteration::RemoveDirectory(name.to_vec()),
            Change::Rename(rename) => Alteration::Rename {
                name: rename.name.to_vec(),
                to: Self::id_of(rename.to)?,
                new_name: rename.new_name.to_vec(),
                existing: rename.existing,
            },
            Change::Permissions(permissions) => Alteration::Permissions(permissions),
            Change::Times(accessed, modified) => Alteration::Times(accessed, modified),
            Change::SetXattr(_, bytes, _) if bytes.len() > MAX_DATA => return Err(Error::TooLarge),
            Change::SetXattr(name, bytes, existing) => {
                value = bytes.to_vec();
                Alteration::SetXattr(name.to_vec(), existing)
            }
            Change::RemoveXattr(name) => Alteration::RemoveXattr(name.to_vec()),
            Change::Mode(mode) => Alteration::Mode(mode),
            Change::Cursor(whence, offset) => Alteration::Cursor(whence, offset),
            Change::Capacity(bytes) => Alteration::Capacity(bytes),
            Change::Shutdown(directions) => Alteration::Shutdown(directions),
            Change::Publish(name) => Alteration::Publish(name.to_vec()),
            Change::Terminal(..) | Change::WindowSize(_) | Change::Discard(_) | Change::Drain | Change::Pause(..) => {
                return Err(Error::NotTerminal);
            }
            Change::Seals(_) => return Err(Error::Invalid),
            _ => return Err(Error::Unsupported),
        };
        let (reply, _) = self.call(Operation::Change(alteration), value.into())?;
        if let Reply::Number(number) = reply { Ok(number) } else { Err(Error::Io) }
    }
}
