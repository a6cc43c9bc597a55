//! The caller's side of a sandbox, from its start to its end.

use crate::channel::{self, NO_FDS, News};
use crate::confine::{self, Caller, Route, Setup};
use crate::control::{Control, Remote};
use crate::error::Context;
use crate::layers::{self, Layers};
use crate::limits::{Meter, Warden};
use crate::monitor::Children;
use crate::privileged::{self, Trees};
use crate::reports::Reports;
use crate::resolver::Resolver;
use crate::scratch::Scratch;
use crate::signals::{Held, Relay};
use crate::split::{Deputies, Heritage};
use crate::{Ending, Error, Plan, host_mounts, os};
use pal_abi::launch::{MountKind, Report};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use std::cell::Cell;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;

/// Runs a sandbox to its end. The caller must have one thread, and loses its standard input and output.
pub fn run(plan: Plan, on_report: &mut dyn FnMut(Report)) -> Result<Ending, Error> {
    run_named(plan, None, on_report)
}

/// Like [`run`], and meanwhile serves the owner's commands.
pub fn run_named(plan: Plan, control: Option<Control>, on_report: &mut dyn FnMut(Report)) -> Result<Ending, Error> {
    let has_source = |(mount, source): (&pal_abi::launch::Mount, Option<_>)| {
        matches!(mount.kind, MountKind::Host { .. }) == source.is_some()
    };
    assert!(plan.sources.len() == plan.config.mounts.len() && plan.mounts().all(has_source), "a source is misplaced");
    layers::require_essentials()?;
    let layers = Layers::wanted()?;
    let signals = Held::new().to("take signals")?;
    let warden = Warden::start(plan.limits, layers.cgroups)?;
    let standing = Standing { plan: &plan, layers, meter: warden.as_ref().map(|warden| &warden.meter), depth: 0 };
    let control = Cell::new(control);
    let ending = build(standing, None, &|| drop(control.take()), |sandbox, standing| {
        sandbox.follow(standing, control.take(), &signals, on_report)
    });
    let Some(verdict) = warden.map(Warden::finish).transpose()? else { return ending };
    verdict.reached.into_iter().map(Report::LimitReached).for_each(on_report);
    verdict.passed.map_or(ending, |limit| Ok(Ending::Passed(limit)))
}

/// What a sandbox is built by, and its splits after it.
#[derive(Clone, Copy)]
pub(crate) struct Standing<'a> {
    pub plan: &'a Plan,
    pub layers: Layers,
    pub meter: Option<&'a Meter>,
    /// How many splits lead to it.
    pub depth: usize,
}

impl Standing<'_> {
    /// Those that building a sandbox takes.
    pub fn descriptors(self) -> impl Iterator<Item = RawFd> {
        self.meter.into_iter().flat_map(Meter::descriptors).chain(self.plan.trace.iter().map(AsRawFd::as_raw_fd))
    }
}

/// Builds a sandbox, has `follow` see it to its end, and clears it away. The monitor runs `forget` first.
pub(crate) fn build<T>(
    mut standing: Standing<'_>,
    heritage: Option<&Heritage>,
    forget: &dyn Fn(),
    follow: impl FnOnce(Sandbox, Standing<'_>) -> Result<T, Error>,
) -> Result<T, Error> {
    let trees = Trees::new(standing.plan, standing.layers);
    if standing.layers.namespaces {
        match Sandbox::start(standing, heritage, Route::Namespaces(&trees), forget)? {
            Some(sandbox) => return follow(sandbox, standing),
            // A split is never guarded less than the sandbox that it leaves.
            None if heritage.is_some() => return Err(Error("the host allows no more user namespaces".into())),
            None => standing.layers.namespaces = false,
        }
    }
    if !trees.to_hide.is_empty() {
        return Err(privileged::refusal());
    } else if standing.plan.config.container.is_some() {
        return Err(Error("a container needs namespaces; `graphene doctor` says how to allow them".into()));
    }

    // The monitor cleans up if the launcher is killed, and the launcher if the monitor is.
    let orphans = Children::adopt().to("list child processes")?;
    let scratch = Scratch::create()?;
    let ending = Sandbox::start(standing, heritage, Route::Monitor(&scratch), forget)
        .and_then(|sandbox| follow(sandbox.ok_or_else(lost_monitor)?, standing));
    orphans.kill_all();
    scratch.remove();
    ending
}

fn lost_monitor() -> Error {
    Error("the reference monitor ended unexpectedly; `graphene doctor` says what this host offers".into())
}

/// The monitor's process. Dropping it ends the sandbox, and waits until it is gone.
pub(crate) struct Monitor {
    process: os::Child,
    pub news: OwnedFd,
}

impl Monitor {
    fn end(&self) -> Option<rustix::process::WaitIdStatus> {
        let _ = rustix::net::shutdown(&self.news, rustix::net::Shutdown::Write);
        layers::wait_for(&self.process)
    }

    /// For when there is news. The guest may have said that the program died of a signal.
    pub fn ending(&self, fatal_signal: Option<u8>) -> Result<Ending, Error> {
        match News::receive(&self.news) {
            Some((News::Ended(ending), _)) => Ok(fatal_signal.map_or(ending, Ending::Killed)),
            Some((News::Failed(text), _)) => Err(Error(text)),
            _ => self.death(),
        }
    }

    /// What it means that the monitor is gone without a word.
    fn death(&self) -> Result<Ending, Error> {
        match self.end().and_then(|status| status.terminating_signal()) {
            Some(libc::SIGKILL) => Ok(Ending::Killed(libc::SIGKILL as u8)),
            _ => Err(lost_monitor()),
        }
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.end();
    }
}

pub(crate) struct Sandbox {
    pub monitor: Monitor,
    pub remote: Arc<Remote>,
    pub resolver: Resolver,
    pub deputies: Deputies,
    witness: OwnedFd,
}

impl Sandbox {
    /// `None` if the host refuses namespaces.
    fn start(
        Standing { plan, layers, meter, .. }: Standing<'_>,
        heritage: Option<&Heritage>,
        route: Route<'_>,
        forget: &dyn Fn(),
    ) -> Result<Option<Self>, Error> {
        let [news, monitors_news] = channel::pair().to("make a socket")?;
        let [stream, guests_stream] = channel::pair().to("make a socket")?;
        let [resolver, monitors_resolver] = channel::pair().to("make a socket")?;
        let [witness, questions] = channel::pair().to("make a socket")?;
        let [petitions, monitors_petitions] = channel::pair().to("make a socket")?;
        let setup = Setup {
            plan,
            layers,
            meter,
            route,
            procfs: host_mounts::procfs_points(plan)?,
            caller: Caller::current(),
            news: monitors_news,
            stream: guests_stream,
            resolver: monitors_resolver,
            questions,
            petitions: monitors_petitions,
            heritage,
        };
        let flags = if matches!(route, Route::Namespaces(_)) { confine::namespaces_for(plan) } else { 0 };
        // The child closes the launcher's ends, so that it sees the launcher die. Here they are never taken.
        let mut ours = Some((news, stream, resolver, witness, petitions));
        let process = match os::fork(flags, || {
            ours.take();
            forget();
            setup.become_monitor()
        }) {
            Err(error) if flags != 0 && confine::is_refusal(error) => return Ok(None),
            result => result.to("start the reference monitor")?,
        };
        let (news, stream, resolver, witness, petitions) = ours.ok_or_else(lost_monitor)?;
        let monitor = Monitor { process, news };
        loop {
            match (News::receive(&monitor.news), route) {
                (Some((News::HideRootFiles, Some(namespace))), Route::Namespaces(trees)) => {
                    trees.hide_root_files(&namespace)?;
                    match channel::send(&monitor.news, [b"hidden"], NO_FDS) {
                        // It has failed meanwhile, and its news says why.
                        Err(Errno::PIPE) => {}
                        sent => sent.map(drop).to("answer the reference monitor")?,
                    }
                }
                (Some((News::Started, Some(first_process))), _) => {
                    let resolver = Resolver::new(plan.network.clone(), plan.config.survey, resolver);
                    let deputies = Deputies::new(petitions).to("prepare for splits")?;
                    let remote = Arc::new(Remote { stream, first_process, turn: Default::default() });
                    return Ok(Some(Self { monitor, remote, resolver, deputies, witness }));
                }
                (Some((News::NoNamespaces, _)), _) => return Ok(None),
                (Some((News::Failed(text), _)), _) => return Err(Error(text)),
                _ => return Err(lost_monitor()),
            }
        }
    }

    fn follow(
        self,
        standing: Standing<'_>,
        control: Option<Control>,
        signals: &Held,
        on_report: &mut dyn FnMut(Report),
    ) -> Result<Ending, Error> {
        let Self { monitor, remote, resolver, deputies, witness } = self;
        // Something harmless takes the numbers of the two streams, whose peers must see the guest close them.
        (0..2)
            .try_for_each(|number| os::replace_standard_stream(number, remote.first_process.as_fd()))
            .to("let go of the standard streams")?;
        let stream = &remote.stream;
        if let Some(file) = standing.plan.checkpoint.take() {
            // If the first picoprocess has ended, there will be news of that.
            let _ = channel::send(stream, [&[0]], &[&file]);
            standing.plan.checkpoint.set(Some(file));
        }
        let mut relay = Relay::new(&remote, witness);
        let mut reports = Reports::new(stream);
        let mut watched = [monitor.news.as_fd(), signals.queue.as_fd(), stream.as_fd()]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN | PollFlags::RDHUP))
            .to_vec();
        // The name server starts with its first job.
        let mut first_job = Some(PollFd::new(&resolver.monitor, PollFlags::IN));
        loop {
            watched.extend(first_job.clone());
            watched.extend(control.iter().map(|control| PollFd::from_borrowed_fd(control.socket(), PollFlags::IN)));
            watched.push(PollFd::new(&deputies, PollFlags::IN));
            retry_on_intr(|| poll(&mut watched, None)).to("wait for the sandbox")?;
            if watched.pop().is_some_and(|splits| !splits.revents().is_empty()) {
                deputies.serve(standing, on_report);
            }
            if let Some(control) = &control
                && watched.pop().is_some_and(|socket| !socket.revents().is_empty())
            {
                control.accept(&remote);
            }
            if let Some(events) = first_job.as_ref().and_then(|_| watched.pop()).map(|job| job.revents())
                && !events.is_empty()
            {
                first_job = None;
                if !events.contains(PollFlags::HUP) {
                    resolver.start();
                }
            }
            let has_ended = !watched[0].revents().is_empty();
            relay.forward_all(&signals.queue);
            let is_last = has_ended || watched.get(2).is_some_and(|stream| stream.revents().contains(PollFlags::RDHUP));
            for report in reports.take(is_last) {
                if let (Report::Stopped(signal), false) = (&report, has_ended) {
                    // If the program ends meanwhile, nobody else would wake the launcher.
                    os::signal_on_input(monitor.news.as_fd(), libc::SIGCONT).to("watch the monitor")?;
                    if !channel::is_ready(&monitor.news, PollFlags::IN) {
                        relay.stop(*signal);
                    }
                }
                if report == Report::Running {
                    standing.plan.checkpoint.take();
                }
                on_report(report);
            }
            if has_ended {
                break;
            } else if is_last {
                watched.truncate(2);
            }
        }
        deputies.dismiss(on_report);
        resolver.reports().into_iter().for_each(on_report);
        monitor.ending(reports.fatal_signal)
    }
}
