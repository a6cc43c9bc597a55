//! Enclave calls as the ABI's queries and changes.

use super::{streams, threads};
use crate::host::{pal, start};
use pal_abi::{Access, Change, Error, Handle, Metadata, Query, Rename, Result, StreamMode};
use sgx_calls::{Answer, Edit, Question, Stat, Subject};

/// Lends `work` the handle of `subject`.
pub fn with<T>(subject: Subject, work: impl FnOnce(&Handle) -> Result<T>) -> Result<T> {
    match subject {
        Subject::Stream(id) => work(&*streams::get(id)?),
        Subject::ThisProcess => work(&start().process),
        Subject::Thread(index) => work(&*threads::seat(index)?.thread()?),
    }
}

pub fn stat(Stat { base, path }: Stat<'_>) -> Result<Metadata> {
    let mut metadata = Metadata::default();
    pal().stream_attr_query(&streams::plain(&*streams::get(base)?, path), Query::Metadata(&mut metadata))?;
    Ok(metadata)
}

/// The answer to a question that fills in a value.
fn filled<T: Default>(object: &Handle, ask: fn(&mut T) -> Query<'_>, answer: fn(T) -> Answer) -> Result<Answer> {
    let mut value = T::default();
    pal().stream_attr_query_by_handle(object, ask(&mut value)).map(|_| answer(value))
}

pub fn query(call: sgx_calls::Query<'_>, data: &mut [u8]) -> Result<Answer> {
    let room = data.get_mut(..call.room as usize).ok_or(Error::Invalid)?.into();
    with(call.subject, |object| {
        let ask = |query: Query<'_>| pal().stream_attr_query_by_handle(object, query);
        let number = |query: Query<'_>| ask(query).map(Answer::Number);
        let text = |len: Result<u64>| Ok(Answer::Text(len? as u32));
        match call.question {
            Question::LinkTarget(path) => {
                text(pal().stream_attr_query(&streams::plain(object, path), Query::LinkTarget(room)))
            }
            Question::PathFrom(directory) => text(ask(Query::PathFrom(&*streams::get(directory)?, room))),
            Question::Xattr(name) => text(ask(Query::Xattr(name.into(), room))),
            Question::XattrNames => text(ask(Query::XattrNames(room))),
            Question::Mode => {
                let (mut access, mut mode) = (Access::Locate, StreamMode::empty());
                ask(Query::Mode(&mut access, &mut mode)).map(|_| Answer::Mode(access, mode))
            }
            Question::Unread => number(Query::Unread),
            Question::Unsent => number(Query::Unsent),
            Question::Capacity => number(Query::Capacity),
            Question::Option(option) => number(Query::Option(option)),
            Question::Failure => number(Query::Failure),
            Question::AtUrgentByte => number(Query::AtUrgentByte),
            Question::CpuTime => number(Query::CpuTime),
            Question::CurrentCpu => number(Query::CurrentCpu),
            Question::FileSystem => filled(object, |it| Query::FileSystem(it), Answer::FileSystem),
            Question::Terminal => filled(object, |it| Query::Terminal(it), Answer::Terminal),
            Question::WindowSize => filled(object, |it| Query::WindowSize(it), Answer::WindowSize),
            Question::OwnAddress => filled(object, |it| Query::OwnAddress(it), Answer::Address),
            Question::PeerAddress => filled(object, |it| Query::PeerAddress(it), Answer::Address),
            Question::Tcp => filled(object, |it| Query::Tcp(it), Answer::Tcp),
            Question::Usage => filled(object, |it| Query::Usage(it), Answer::Usage),
            Question::Affinity => filled(object, |it| Query::Affinity(it), Answer::Affinity),
            Question::System => filled(object, |it| Query::System(it), Answer::System),
        }
    })
}

pub fn change(sgx_calls::Change { subject, edit }: sgx_calls::Change<'_>) -> Result<u64> {
    let directory;
    let change = match edit {
        Edit::Unlink(name) => Change::Unlink(name.into()),
        Edit::RemoveDirectory(name) => Change::RemoveDirectory(name.into()),
        Edit::Rename { name, to, new_name, existing } => {
            directory = streams::get(to)?;
            Change::Rename(Rename { name: name.into(), to: &directory, new_name: new_name.into(), existing })
        }
        Edit::Permissions(permissions) => Change::Permissions(permissions),
        Edit::Times(accessed, modified) => Change::Times(accessed, modified),
        Edit::SetXattr(name, value, existing) => Change::SetXattr(name.into(), value.into(), existing),
        Edit::RemoveXattr(name) => Change::RemoveXattr(name.into()),
        Edit::Mode(mode) => Change::Mode(mode),
        Edit::Cursor(whence, offset) => Change::Cursor(whence, offset),
        Edit::Capacity(bytes) => Change::Capacity(bytes),
        Edit::Shutdown(directions) => Change::Shutdown(directions),
        Edit::Bind(address) => Change::Bind(address),
        Edit::Listen(backlog) => Change::Listen(backlog),
        Edit::Connect(address) => Change::Connect(address),
        Edit::Disconnect => Change::Disconnect,
        Edit::Option(option, value) => Change::Option(option, value),
        Edit::Terminal(ref settings, when) => Change::Terminal(settings, when),
        Edit::WindowSize(size) => Change::WindowSize(size),
        Edit::Discard(queue) => Change::Discard(queue),
        Edit::Drain => Change::Drain,
        Edit::Pause(queue, hold) => Change::Pause(queue, hold),
        Edit::Affinity(ref cpus) => Change::Affinity(cpus),
        Edit::Alarm(after) => Change::Alarm(after),
        Edit::CpuAlarm(after) => Change::CpuAlarm(after),
        Edit::Kill => Change::Kill,
        Edit::Freeze(frozen) => Change::Freeze(frozen),
    };
    with(subject, |object| pal().stream_attr_set_by_handle(object, &change))
}
