//! The reference monitor: does for picoprocesses what their filter doesn't let them do.
//!
//! It has one thread, and checks its own copy of each request, so nothing changes between a check and its use. It
//! never waits for a guest: a call that could is made by a helper process.

mod accounts;
mod attributes;
mod children;
mod denials;
mod devices;
mod files;
mod filter;
mod grants;
mod holdings;
mod network;
mod objects;
mod pinned;
mod pipes;
mod policy;
mod reply;
mod splits;

pub use accounts::Accounts;
pub use children::{Children, FD_INFO, Nursery, Walls};
pub use grants::Grants;
pub use network::Network;
pub use pinned::Pinned;
pub use policy::{Identity, Inherited, Policy, identify};
pub use reply::{Reply, send_reply};
pub use splits::Splits;

use crate::channel::{self, News};
use crate::error::Context;
use crate::os::{self, SignalQueue};
use crate::witness::Witness;
use crate::{Ending, Error};
use linux_common::protocol::{MAX_PAYLOAD, MAX_REQUEST, Request};
use pipes::Servers;
use reply::Helpers;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::{Errno, Result};
use rustix::process::Pid;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

pub struct Monitor<'a> {
    policy: Policy,
    network: Network,
    children: Children,
    nursery: Nursery,
    splits: Splits<'a>,
    servers: Servers,
    helpers: Helpers,
    requests: OwnedFd,
    launcher: BorrowedFd<'a>,
    deaths: SignalQueue,
    /// Of the three above, and of the warden's, the witness's and the servers' sockets. Each has its descriptor as its key.
    events: OwnedFd,
}

fn watch(events: &OwnedFd, fd: BorrowedFd<'_>, interest: EventFlags) -> Result<()> {
    epoll::add(events, fd, EventData::new_u64(fd.as_raw_fd() as u64), interest)
}

impl<'a> Monitor<'a> {
    pub fn new(
        policy: Policy,
        network: Network,
        children: Children,
        nursery: Nursery,
        splits: Splits<'a>,
        requests: OwnedFd,
        launcher: BorrowedFd<'a>,
    ) -> Result<Self> {
        let (deaths, events) =
            (SignalQueue::new(os::only(libc::SIGCHLD))?, epoll::create(epoll::CreateFlags::CLOEXEC)?);
        let warden = policy.accounts.meter.as_ref().map(AsFd::as_fd);
        for fd in [requests.as_fd(), launcher, deaths.as_fd()].into_iter().chain(warden) {
            watch(&events, fd, EventFlags::IN | EventFlags::RDHUP)?;
        }
        let servers = Servers::new(splits.plan.limits.host_descriptors(0));
        Ok(Self {
            policy,
            network,
            children,
            nursery,
            splits,
            servers,
            helpers: Helpers::default(),
            requests,
            launcher,
            deaths,
            events,
        })
    }

    /// Starts the first picoprocess, serves until it or the launcher ends, and ends all the others.
    ///
    /// `filler` takes the numbers of the standard streams, which only that picoprocess gets. In a split sandbox it has
    /// a `creator` instead.
    pub fn run(
        mut self,
        creator: Option<OwnedFd>,
        filler: BorrowedFd<'_>,
        witness: &Witness<'_>,
    ) -> std::result::Result<Ending, Error> {
        let first = self.nursery.spawn(creator.as_ref()).to("start a picoprocess")?;
        drop(creator);
        // The filter comes before the first request, and after the first picoprocess: a second filter would slow
        // each host call of that one and its copies.
        let ending = filter::install()
            .and_then(|()| (0..3).try_for_each(|number| os::replace_standard_stream(number, filler)))
            .and_then(|()| match self.nursery.group {
                Some(group) => witness.delegate(group),
                None => watch(&self.events, witness.launcher, EventFlags::IN),
            })
            .and_then(|()| News::Started.send(self.launcher, &[first.pidfd.as_fd()]))
            .and_then(|()| self.serve(first.id, witness));
        self.children.kill_all();
        ending.to("run the reference monitor")
    }

    fn serve(&mut self, first: Pid, witness: &Witness<'_>) -> Result<Ending> {
        let mut buffer = vec![0; MAX_REQUEST + MAX_PAYLOAD];
        let warden = self.policy.accounts.meter.as_ref().map(|meter| meter.as_fd().as_raw_fd());
        loop {
            let mut events = [MaybeUninit::uninit(); 16];
            let events = match epoll::wait(&self.events, &mut events, None) {
                Err(Errno::INTR) => continue,
                result => result?.0,
            };
            for event in events {
                let (fd, flags) = (event.data.u64() as RawFd, event.flags);
                if fd == self.launcher.as_raw_fd() || Some(fd) == warden {
                    return Ok(Ending::Killed(libc::SIGKILL as u8));
                } else if fd == self.deaths.as_fd().as_raw_fd() {
                    self.deaths.take();
                    if let Some(ending) = self.children.reap(first, &mut self.helpers) {
                        return Ok(ending);
                    }
                } else if fd == witness.launcher.as_raw_fd() {
                    if !witness.answer() {
                        epoll::delete(&self.events, witness.launcher)?;
                    }
                } else if fd != self.requests.as_raw_fd() {
                    self.servers.forget_if_closed(&self.events, fd);
                } else if flags.contains(EventFlags::RDHUP) {
                    // A guest has shut the socket down, and gets no more answers.
                    epoll::delete(&self.events, &self.requests)?;
                } else {
                    self.take_request(&mut buffer);
                }
            }
        }
    }

    fn take_request(&mut self, buffer: &mut [u8]) {
        let Ok(mut message) = channel::receive(&self.requests, buffer, false) else { return };
        if message.fds.is_empty() {
            return;
        }
        let client = message.fds.remove(0);
        let reply = match postcard::take_from_bytes(message.bytes) {
            _ if message.lost_fds => Err(Errno::MFILE),
            Ok((request, payload)) => self
                .answer(request, &message.fds, payload)
                .inspect_err(|&error| denials::path(&self.policy, request, &message.fds, error)),
            Err(_) => Err(Errno::INVAL),
        };
        // Once the client has its answer, its own handles must be the last ones.
        drop(message.fds);
        self.helpers.send(client, reply);
    }

    fn answer(&mut self, request: Request<'_>, fds: &[OwnedFd], payload: &[u8]) -> Result<Reply> {
        let policy = &self.policy;
        match (request, fds) {
            (Request::Open(path, how), [base]) => files::open(policy, base, path, how),
            (Request::Metadata(path), [base]) => files::metadata(policy, base, path),
            (Request::LinkTarget(path), [base]) => files::link_target(policy, base, path),
            (Request::Make(name, node), [directory, file @ ..]) => {
                files::make(policy, directory, name, node, file.first())
            }
            (Request::Remove(name, is_directory), [directory]) => files::remove(policy, directory, name, is_directory),
            (Request::Rename(old, new, existing), [from, to]) => {
                files::rename(policy, (from, old), (to, new), existing)
            }
            (Request::PathFrom, [file, directory]) => attributes::path_from(file, directory),
            (Request::FileSystem, [file]) => attributes::file_system(file),
            (Request::Xattr(name), [file]) => attributes::xattr(file, name),
            (Request::XattrNames, [file]) => attributes::xattr_names(file),
            (Request::SetXattr(name, existing), [file]) => {
                attributes::set_xattr(policy.extensible(file)?, name, payload, existing)
            }
            (Request::RemoveXattr(name), [file]) => attributes::remove_xattr(policy.changeable(file)?, name),
            (Request::Permissions(permissions), [file]) => {
                attributes::set_permissions(policy.changeable(file)?, permissions)
            }
            (Request::Times(accessed, modified), [file]) => {
                attributes::set_times(policy.changeable(file)?, accessed, modified)
            }
            (Request::Resize(change), [file]) => attributes::resize(file, change),
            (Request::FlushFileSystem, [file]) => attributes::flush_file_system(file),
            (Request::WatchFile(events), [watcher, file]) => objects::watch_file(watcher, file, events),
            (Request::UnwatchFile(watch), [watcher]) => objects::unwatch_file(watcher, watch),
            (Request::Create(object), []) => objects::create(&policy.accounts, object),
            (Request::Timer, [timer]) => objects::timer_setting(timer),
            (Request::System, []) => objects::system(policy.accounts.memory),
            (Request::Interrupt(thread), []) => children::interrupt(thread),
            (Request::Serve(name, kind), []) => self.servers.serve(&self.events, name, kind),
            (Request::Connect(name, kind), []) => self.servers.connect(name, kind),
            (Request::Publish(name), [pipe]) => self.servers.publish(&self.events, name, pipe),
            (Request::Published(name), []) => self.servers.published(name),
            (Request::Send(is_cut), [pipe, handles @ ..]) => pipes::send(pipe, payload, handles, is_cut),
            (Request::PeekFrom(offset), [pipe]) => holdings::peek_from(pipe, offset),
            (Request::Holdings(first), [stream]) => holdings::list(stream, first),
            (Request::Peek, [pipe]) => pipes::peek(pipe),
            (Request::Capacity(bytes), [pipe]) => pipes::capacity(pipe, bytes),
            (Request::ConnectToHost, [file]) => pipes::connect_to_host(policy.connectable(file)?),
            (Request::Socket(protocol, family), []) => network::create(protocol, family),
            (Request::Network(request), [socket]) => self.network.answer(request, socket, payload),
            (Request::Spawn, []) => self.nursery.spawn_fresh(),
            (Request::Split, fds) => self.splits.refer(policy, payload, fds),
            (Request::OpenDevice(mount), []) => devices::open(self.splits.plan, mount),
            (Request::Device(call), [device]) => devices::refer(self.splits.plan, device, call, payload),
            (Request::Process(id), []) => children::open(id).map(Reply::fd),
            (Request::Identity, [process]) => children::identity(process),
            (Request::Affinity(thread), []) => children::affinity(thread),
            (Request::SetAffinity(thread, cpus), []) => children::set_affinity(thread, &cpus),
            _ => Err(Errno::INVAL),
        }
    }
}
