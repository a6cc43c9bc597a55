//! The ABI's queries and changes, as enclave calls.

use super::HostStream;
use crate::shield;
use pal_abi::{Change, Error, Query, Result};
use sgx_calls::{Answer, Edit, MAX_DATA, Question, Stat, StreamId, Subject};

const MAX_XATTR: usize = 64 << 10;

/// Answers the two questions that can be asked about a path.
pub fn query_file(base: StreamId, path: &[u8], query: Query<'_>) -> Result<u64> {
    match query {
        Query::Metadata(metadata) => {
            *metadata = shield::call(&Stat { base, path })?;
            Ok(0)
        }
        Query::LinkTarget(mut text) => ask_text(Subject::Stream(base), Question::LinkTarget(path), &mut text),
        _ => Err(Error::Invalid),
    }
}

fn ask_text(subject: Subject, question: Question<'_>, text: &mut [u8]) -> Result<u64> {
    match shield::fetch(&sgx_calls::Query { subject, question, room: text.len().min(MAX_DATA) as u32 }, text)? {
        Answer::Text(len) => Ok(len.into()),
        _ => Err(Error::Io),
    }
}

pub fn query(subject: Subject, query: Query<'_>) -> Result<u64> {
    let question = match query {
        Query::PathFrom(directory, mut path) => {
            let directory = HostStream::id_of(directory).or(Err(Error::NotFound))?;
            return ask_text(subject, Question::PathFrom(directory), &mut path);
        }
        Query::Xattr(name, mut value) => return ask_text(subject, Question::Xattr(&name), &mut value),
        Query::XattrNames(mut names) => return ask_text(subject, Question::XattrNames, &mut names),
        Query::FileSystem(_) => Question::FileSystem,
        Query::Mode(..) => Question::Mode,
        Query::Unread => Question::Unread,
        Query::Unsent => Question::Unsent,
        Query::Capacity => Question::Capacity,
        Query::Terminal(_) => Question::Terminal,
        Query::WindowSize(_) => Question::WindowSize,
        Query::OwnAddress(_) => Question::OwnAddress,
        Query::PeerAddress(_) => Question::PeerAddress,
        Query::Option(option) => Question::Option(option),
        Query::Failure => Question::Failure,
        Query::AtUrgentByte => Question::AtUrgentByte,
        Query::Tcp(_) => Question::Tcp,
        Query::Usage(_) => Question::Usage,
        Query::CpuTime => Question::CpuTime,
        Query::Affinity(_) => Question::Affinity,
        Query::CurrentCpu => Question::CurrentCpu,
        Query::System(_) => Question::System,
        Query::Metadata(_) | Query::LinkTarget(_) | Query::Residency(..) => return Err(Error::BadHandle),
        Query::Seals => return Err(Error::Invalid),
        _ => return Err(Error::Unsupported),
    };
    match (query, shield::call(&sgx_calls::Query { subject, question, room: 0 })?) {
        (_, Answer::Number(number)) => return Ok(number),
        (Query::FileSystem(place), Answer::FileSystem(info)) => *place = info,
        (Query::Mode(access, mode), Answer::Mode(its_access, its_mode)) => (*access, *mode) = (its_access, its_mode),
        (Query::Terminal(place), Answer::Terminal(settings)) => *place = settings,
        (Query::WindowSize(place), Answer::WindowSize(size)) => *place = size,
        (Query::OwnAddress(place) | Query::PeerAddress(place), Answer::Address(address)) => *place = address,
        (Query::Tcp(place), Answer::Tcp(status)) => *place = status,
        (Query::Usage(place), Answer::Usage(usage)) => *place = usage,
        (Query::Affinity(place), Answer::Affinity(cpus)) => *place = cpus,
        (Query::System(place), Answer::System(info)) => *place = info,
        _ => return Err(Error::Io),
    }
    Ok(0)
}

pub fn change(subject: Subject, change: &Change<'_>) -> Result<u64> {
    let edit = match change {
        Change::Unlink(name) => Edit::Unlink(name),
        Change::RemoveDirectory(name) => Edit::RemoveDirectory(name),
        Change::Rename(pal_abi::Rename { name, to, new_name, existing }) => {
            Edit::Rename { name, to: HostStream::id_of(to)?, new_name, existing: *existing }
        }
        Change::Permissions(permissions) => Edit::Permissions(*permissions),
        Change::Times(accessed, modified) => Edit::Times(*accessed, *modified),
        Change::SetXattr(_, value, _) if value.len() > MAX_XATTR => return Err(Error::TooLarge),
        Change::SetXattr(name, value, existing) => Edit::SetXattr(name, value, *existing),
        Change::RemoveXattr(name) => Edit::RemoveXattr(name),
        Change::Mode(mode) => Edit::Mode(*mode),
        Change::Cursor(whence, offset) => Edit::Cursor(*whence, *offset),
        Change::Capacity(bytes) => Edit::Capacity(*bytes),
        Change::Shutdown(directions) => Edit::Shutdown(*directions),
        Change::Bind(address) => Edit::Bind(*address),
        Change::Listen(backlog) => Edit::Listen(*backlog),
        Change::Connect(address) => Edit::Connect(*address),
        Change::Disconnect => Edit::Disconnect,
        Change::Option(option, value) => Edit::Option(*option, *value),
        Change::Terminal(settings, when) => Edit::Terminal(**settings, *when),
        Change::WindowSize(size) => Edit::WindowSize(*size),
        Change::Discard(queue) => Edit::Discard(*queue),
        Change::Drain => Edit::Drain,
        Change::Pause(queue, hold) => Edit::Pause(*queue, *hold),
        Change::Affinity(cpus) => Edit::Affinity(**cpus),
        Change::Alarm(after) => Edit::Alarm(*after),
        Change::CpuAlarm(after) => Edit::CpuAlarm(*after),
        Change::Kill => Edit::Kill,
        Change::Freeze(frozen) => Edit::Freeze(*frozen),
        Change::Seals(_) => return Err(Error::Invalid),
        _ => return Err(Error::Unsupported),
    };
    shield::call(&sgx_calls::Change { subject, edit })
}
