//! Sends each query and change to what serves it.

use crate::handle::{self, Kind};
use crate::{clock, files, locks, memory, monitor, network, process, terminal, thread, wait};
use linux_common::files::{open_mode, set_mode};
use linux_common::network::tcp_status;
use linux_common::protocol::{Network, Request};
use linux_common::sys::Fd;
use linux_common::syscall;
use linux_raw_sys::general::*;
use pal_abi::{Change, Error, Handle, Place, Query, Resolve, Result};

/// The largest value of an extended attribute.
const MAX_XATTR: usize = 64 << 10;

#[inline(always)]
pub fn query_place(place: &Place<'_>, query: Query<'_>) -> Result<u64> {
    match query {
        Query::Metadata(metadata) => answer(metadata, files::metadata(place)),
        Query::LinkTarget(mut text) => Ok(files::link_target(place, &mut text)? as u64),
        _ => Err(Error::Invalid),
    }
}

#[inline(always)]
fn answer<T>(place: &mut T, value: Result<T>) -> Result<u64> {
    *place = value?;
    Ok(0)
}

pub fn query(object: &Handle, query: Query<'_>) -> Result<u64> {
    let fd = handle::fd(object);
    match query {
        Query::Metadata(metadata) => answer(metadata, files::metadata_of(fd?)),
        Query::LinkTarget(mut text) => {
            let place = Place { base: object, path: b"".as_slice().into(), resolve: Resolve::Plain };
            Ok(files::link_target(&place, &mut text)? as u64)
        }
        Query::PathFrom(directory, mut path) => whole(&Request::PathFrom, &[fd?, handle::fd(directory)?], &mut path),
        Query::FileSystem(info) => answer(info, monitor::ask(&Request::FileSystem, &[fd?])),
        Query::Xattr(name, mut value) => whole_or_length(&Request::Xattr(&name), fd?, &mut value),
        Query::XattrNames(mut names) => whole_or_length(&Request::XattrNames, fd?, &mut names),
        Query::Mode(access, mode) => {
            (*access, *mode) = open_mode(fd?)?;
            Ok(0)
        }
        Query::Device(call, input, mut output) => {
            Ok(monitor::send(&Request::Device(call), &[fd?], &[(&*input).into()])?.wait(false, &mut output)?.value)
        }
        Query::Unread => terminal::unread(fd?),
        Query::Unsent => terminal::unsent(fd?),
        Query::Capacity => capacity(fd?, F_GETPIPE_SZ, 0),
        Query::Holdings(first, mut encoded) => whole(&Request::Holdings(first), &[fd?], &mut encoded),
        Query::Seals => control(fd?, F_GET_SEALS, 0),
        Query::LockConflict(lock) => locks::conflict(fd?, lock),
        Query::Timer(setting) => answer(setting, monitor::ask(&Request::Timer, &[fd?])),
        Query::Terminal(settings) => answer(settings, terminal::settings(fd?)),
        Query::WindowSize(size) => answer(size, terminal::window_size(fd?)),
        Query::OwnAddress(address) => answer(address, network::own_address(fd?)),
        Query::PeerAddress(address) => answer(address, network::peer_address(fd?)),
        Query::Option(option) => network::option(fd?, option),
        Query::AtUrgentByte => terminal::at_urgent_byte(fd?),
        Query::Failure => network::failure(fd?),
        Query::Tcp(status) => answer(status, tcp_status(fd?).map_err(Error::from)),
        Query::Identity => process::identity(object),
        Query::Usage(usage) => answer(usage, process::usage(object)),
        Query::CpuTime if handle::is(object, Kind::ThisProcess) => clock::process_cpu_time(),
        Query::CpuTime => clock::thread_cpu_time(thread::id(object)?),
        Query::Affinity(cpus) => answer(cpus, monitor::ask(&Request::Affinity(process::name_thread(object)?), &[])),
        Query::CurrentCpu => handle::parts(object).and_then(|_| clock::current_cpu()),
        Query::Residency(range, mut pages) => {
            this_process(object).and_then(|()| memory::residency(range, &mut pages)).map(|()| 0)
        }
        Query::FirstUsed(range) => this_process(object).map(|()| range.start as u64),
        Query::System(info) => answer(info, this_process(object).and_then(|()| monitor::ask(&Request::System, &[]))),
    }
}

pub fn change(object: &Handle, change: &Change<'_>) -> Result<u64> {
    let fd = handle::fd(object);
    let by_monitor = |request: Request<'_>, fds: &[Fd]| Ok(monitor::call(&request, fds)?.value);
    match change {
        Change::Cursor(whence, offset) => return files::seek(object, *whence, *offset),
        Change::Capacity(bytes) => return capacity(fd?, F_SETPIPE_SZ, *bytes),
        Change::Seals(seals) => return control(fd?, F_ADD_SEALS, seals.bits()),
        Change::Rename(rename) => {
            let request = Request::Rename(&rename.name, &rename.new_name, rename.existing);
            return by_monitor(request, &[fd?, handle::fd(rename.to)?]);
        }
        Change::Permissions(permissions) => return by_monitor(Request::Permissions(*permissions), &[fd?]),
        Change::Times(accessed, modified) => return by_monitor(Request::Times(*accessed, *modified), &[fd?]),
        Change::RemoveXattr(name) => return by_monitor(Request::RemoveXattr(name), &[fd?]),
        Change::Bind(address) => return network::request(fd?, Network::Bind(*address)),
        Change::Listen(backlog) => return network::request(fd?, Network::Listen(*backlog)),
        Change::Connect(address) => return network::connect(fd?, *address),
        Change::Disconnect => return network::request(fd?, Network::Disconnect),
        Change::Option(option, value) => return network::set_option(fd?, *option, *value),
        Change::PeekFrom(offset) => return by_monitor(Request::PeekFrom(*offset), &[fd?]),
        Change::Publish(name) => return by_monitor(Request::Publish(name), &[fd?]),
        Change::WatchFile(file, events) => return by_monitor(Request::WatchFile(*events), &[fd?, handle::fd(file)?]),
        Change::UnwatchFile(watch) => return by_monitor(Request::UnwatchFile(*watch), &[fd?]),
        Change::Affinity(cpus) => return by_monitor(Request::SetAffinity(process::name_thread(object)?, **cpus), &[]),
        Change::SetXattr(_, value, _) if value.len() > MAX_XATTR => Err(Error::TooLarge),
        Change::SetXattr(name, value, existing) => {
            let pending = monitor::send(&Request::SetXattr(name, *existing), &[fd?], &[(&**value).into()])?;
            Ok(pending.wait(false, &mut []).map(drop)?)
        }
        Change::Shutdown(directions) => network::shut_down(fd?, *directions),
        Change::Unlink(name) => files::remove(fd?, name, false),
        Change::RemoveDirectory(name) => files::remove(fd?, name, true),
        Change::Mode(mode) => Ok(set_mode(fd?, *mode)?),
        Change::Lock(lock) => locks::set(fd?, lock, false),
        Change::LockWaiting(lock) => locks::set(fd?, lock, true),
        Change::Timer(setting, old) => clock::set_timer(fd?, *setting).map(|setting| old.set(setting)),
        Change::Watch(watch) => wait::change_set(fd?, watch),
        Change::Terminal(settings, when) => terminal::set_settings(fd?, settings, *when),
        Change::WindowSize(size) => terminal::set_window_size(fd?, size),
        Change::Discard(queue) => terminal::discard(fd?, *queue),
        Change::Drain => terminal::drain(fd?),
        Change::Pause(queue, hold) => terminal::pause(fd?, *queue, *hold),
        Change::Alarm(after) => this_process(object).and_then(|()| clock::set_alarm(ITIMER_REAL, *after)),
        Change::CpuAlarm(after) => this_process(object).and_then(|()| clock::set_alarm(ITIMER_PROF, *after)),
        Change::Kill => process::signal(object, SIGKILL),
        Change::Freeze(frozen) => process::signal(object, if *frozen { SIGSTOP } else { SIGCONT }),
    }?;
    Ok(0)
}

fn this_process(object: &Handle) -> Result<()> {
    if handle::is(object, Kind::ThisProcess) { Ok(()) } else { Err(Error::BadHandle) }
}

/// An `fcntl` whose argument and result are numbers. The bits of `Seals` are Linux's.
fn control(fd: Fd, command: u32, argument: u32) -> Result<u64> {
    // SAFETY: no memory is involved.
    Ok(unsafe { syscall!(__NR_fcntl, fd, command, argument) }? as u64)
}

fn capacity(pipe: Fd, command: u32, bytes: u64) -> Result<u64> {
    match control(pipe, command, bytes.try_into().map_err(|_| Error::Invalid)?) {
        // A two-way pipe is a socket.
        Err(Error::BadHandle) => Ok(monitor::call(&Request::Capacity(bytes), &[pipe])?.value),
        result => result,
    }
}

/// Gives the length of an answer that must fit.
fn whole(request: &Request<'_>, fds: &[Fd], buffer: &mut [u8]) -> Result<u64> {
    let len = monitor::fetch(request, fds, buffer)?.len;
    if len <= buffer.len() { Ok(len as u64) } else { Err(Error::BufferTooSmall) }
}

fn whole_or_length(request: &Request<'_>, file: Fd, buffer: &mut [u8]) -> Result<u64> {
    if buffer.is_empty() { Ok(monitor::call(request, &[file])?.len as u64) } else { whole(request, &[file], buffer) }
}
