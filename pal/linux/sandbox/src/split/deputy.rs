//! The life of a deputy, which builds one split sandbox and sees it to its end.

use super::bridge::{self, Bridge};
use super::{Heritage, Petition, Refusal, mounts, network};
use crate::channel::{self, NO_FDS};
use crate::container::Container;
use crate::error::Context;
use crate::launcher::{self, Sandbox, Standing};
use crate::limits::Meter;
use crate::monitor::{self, Reply};
use crate::reports::Reports;
use crate::{Ending, Error, Plan, audit};
use pal_abi::launch::{Config, Order, Report};
use pal_abi::split::Fate;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use serde::Serialize;
use std::cell::Cell;
use std::os::fd::{AsFd, OwnedFd};

/// What leads to the old sandbox. The new monitor mustn't have any of it.
struct Outside {
    /// Waits for the reply.
    client: OwnedFd,
    /// The client's ends of the two below.
    reply: [OwnedFd; 2],
    /// Takes orders, and is told the worker's fate.
    creator: OwnedFd,
    bridges: Vec<Bridge>,
}

/// `line` leads to the launcher of the `old` sandbox.
pub fn run(old: Standing<'_>, petition: &Petition, client: OwnedFd, streams: Vec<OwnedFd>, line: &OwnedFd) {
    // What its bridges hold is the guest's.
    let joined = old.meter.map(Meter::join_cgroup).transpose().map_err(Refusal::from);
    let (plan, heritage, reply, creator, bridges) = match joined.and_then(|_| prepare(old.plan, petition, streams)) {
        Ok(prepared) => prepared,
        Err(refusal) => return refusal.tell(client),
    };
    audit::enter_split(petition.terms.first_pid);
    let outside = Cell::new(Some(Outside { client, reply, creator, bridges }));
    let new = Standing { plan: &plan, depth: old.depth + 1, ..old };
    let outcome = launcher::build(new, Some(&heritage), &|| drop(outside.take()), |sandbox, new| {
        let Some(Outside { client, reply, creator, bridges }) = outside.take() else { return Ok(None) };
        drop(heritage.creator.take());
        channel::send(&sandbox.remote.stream, [&[0]], &heritage.streams.take()).to("hand the streams over")?;
        monitor::send_reply(client, Ok(Reply::Now { value: 0, payload: Vec::new(), fds: reply.into() }));
        let mut deputy = Deputy { line, creator, bridges };
        deputy.follow(sandbox, new).map(|fate| Some((deputy, fate)))
    });
    match (outcome, outside.take()) {
        (Ok(Some((deputy, fate))), _) => deputy.conclude(fate),
        (Err(error), Some(Outside { client, .. })) => {
            Refusal::new(Errno::IO, error.0, "it can't be built").tell(client)
        }
        _ => {}
    }
}

type Prepared = (Plan, Heritage, [OwnedFd; 2], OwnedFd, Vec<Bridge>);

fn prepare(old: &Plan, petition: &Petition, streams: Vec<OwnedFd>) -> Result<Prepared, Refusal> {
    let nodes = mounts::narrow(old, petition)?;
    let config = Config {
        mounts: nodes.iter().map(|node| node.mount.clone()).collect(),
        first_pid: Some(petition.terms.first_pid),
        arguments: Vec::new(),
        environment: Vec::new(),
        vaults: Vec::new(),
        offers_checkpoint: false,
        ..old.config.clone()
    };
    let plan = Plan {
        config,
        sources: nodes.iter().map(|node| node.source.clone()).collect(),
        network: network::narrow(old, &petition.terms)?,
        trace: old.trace.as_ref().map(|trace| rustix::io::fcntl_dupfd_cloexec(trace, 0)).transpose()?,
        devices: Vec::new(),
        checkpoint: Default::default(),
        container: Container { tmpfs: Default::default(), ..old.container.clone() },
        ..*old
    };
    let (streams, mut bridges) = bridge::admit(streams)?;
    let ([creator, clients_process], [state, clients_stream]) = (channel::pair()?, channel::byte_pair()?);
    let (bridge, workers_stream) = Bridge::to(state)?;
    bridges.push(bridge);
    let roots = nodes.iter().map(|node| node.root).collect();
    let heritage = Heritage { roots, streams: Cell::new(streams), creator: Cell::new(Some(workers_stream)) };
    Ok((plan, heritage, [clients_process, clients_stream], creator, bridges))
}

struct Deputy<'a> {
    line: &'a OwnedFd,
    creator: OwnedFd,
    bridges: Vec<Bridge>,
}

/// Whoever doesn't read loses the message.
fn tell(socket: &OwnedFd, message: &impl Serialize) {
    let _ = postcard::to_allocvec(message).map(|bytes| channel::send(socket, [&bytes], NO_FDS));
}

impl Deputy<'_> {
    /// Waits for any of `watched` or for a bridge, serves the bridges, and says which of `watched` are ready.
    fn wait<const N: usize>(&mut self, watched: [Option<&dyn AsFd>; N]) -> Result<[bool; N], Error> {
        // The line stands in for what is no longer watched: it is only ever ready at the end.
        let own = watched.map(|fd| PollFd::from_borrowed_fd(fd.unwrap_or(self.line).as_fd(), PollFlags::IN));
        let mut all: Vec<_> = own.into_iter().chain(self.bridges.iter().flat_map(Bridge::interests)).collect();
        retry_on_intr(|| poll(&mut all, None)).to("wait for a split sandbox")?;
        let ready = std::array::from_fn(|index| !all[index].revents().is_empty());
        self.bridges.retain_mut(|bridge| (bridge.advance(), bridge.is_open()).1);
        Ok(ready)
    }

    fn follow(&mut self, sandbox: Sandbox, standing: Standing<'_>) -> Result<Fate, Error> {
        let (line, creator) = (self.line, self.creator.try_clone().to("watch a split sandbox's creator")?);
        let mut reports = Reports::new(&sandbox.remote.stream);
        let (mut may_report, mut has_resolver) = (true, false);
        loop {
            let [is_dismissed, has_ended, has_order, has_report, has_lookup, has_split] = self.wait([
                Some(line),
                Some(&sandbox.monitor.news),
                Some(&creator),
                may_report.then_some(&sandbox.remote.stream),
                (!has_resolver).then_some(&sandbox.resolver.monitor),
                Some(&sandbox.deputies),
            ])?;
            if is_dismissed || has_order && !pass_order(&creator, &sandbox) {
                return Ok(Fate::Killed(libc::SIGKILL as u8));
            }
            if may_report && (has_report || has_ended) {
                may_report = !has_ended && !channel::is_ready(&sandbox.remote.stream, PollFlags::RDHUP);
                for report in reports.take(!may_report) {
                    match report {
                        Report::Stopped(signal) => tell(&creator, &Fate::Stopped(signal)),
                        Report::Stats(_) | Report::Panicked(_) => tell(line, &report),
                        // No flag would allow what a split has given up, so the user gets no hint.
                        _ => audit::record_report(&report, &standing.plan.config.mounts),
                    }
                }
            }
            if has_ended {
                sandbox.deputies.dismiss(&mut |report| tell(line, &report));
                return Ok(match sandbox.monitor.ending(reports.fatal_signal)? {
                    Ending::Exited(code) => Fate::Exited(code),
                    Ending::Killed(signal) => Fate::Killed(signal),
                    Ending::Passed(_) => Fate::Killed(libc::SIGKILL as u8),
                });
            }
            if has_lookup {
                has_resolver = true;
                sandbox.resolver.start();
            }
            if has_split {
                sandbox.deputies.serve(standing, &mut |report| tell(line, &report));
            }
        }
    }

    /// What the worker wrote comes before the news of its end, as far as there is room for it.
    fn conclude(mut self, fate: Fate) {
        self.bridges.iter_mut().for_each(|bridge| while bridge.advance() {});
        self.bridges.retain(Bridge::is_open);
        tell(&self.creator, &fate);
        while !self.bridges.is_empty() && self.wait([None]).is_ok_and(|[is_dismissed]| !is_dismissed) {}
    }
}

/// Says whether the creator is still there, and wants the worker alive.
fn pass_order(creator: &OwnedFd, sandbox: &Sandbox) -> bool {
    match channel::receive(creator, &mut [0; 16], false).map(|message| postcard::from_bytes(message.bytes)) {
        Ok(Ok(order @ (Order::Signal(signal) | Order::TerminalSignal(signal))))
            if i32::from(signal) != libc::SIGKILL =>
        {
            let _ = sandbox.remote.order(order);
            true
        }
        _ => false,
    }
}
