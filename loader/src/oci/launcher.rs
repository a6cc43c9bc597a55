//! A container's launcher: what `graphene-run` is to another sandbox.

use super::checkpoint::IMAGE;
use super::mounts::Files;
use super::{Bundle, Container, Context, Status, console, namespaces, process, resources, seccomp};
use crate::checkpoint::{Checkpoint, cpu};
use crate::control::{Name, Request, Server, answer};
use crate::error::{Error, OWN_ERROR, Result};
use crate::paths::to_bytes;
use crate::policy::Policy;
use crate::policy::network::{address_rule, interfaces};
use crate::report::Reports;
use crate::text::{say, show};
use linux_sandbox::container::User;
use linux_sandbox::control::{Connection, Listener};
use linux_sandbox::{Ending, MountSource, Plan};
use pal_abi::launch::{Mount, Report, StartProblem};
use rustix::thread::CapabilitySet;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

pub struct Launcher {
    container: Container,
    policy: Policy,
    plan: Plan,
}

impl Launcher {
    /// It must be in the container's namespaces.
    pub fn new(bundle: &Bundle, container: &Container) -> Result<Self> {
        let Files { tree, tmpfs, no_exec, .. } = Files::of(bundle, &container.directory)?;
        let hostname = rustix::system::uname().nodename().to_bytes().into();
        let mut policy = Policy { tree, hostname, ..process::policy(&bundle.process, &bundle.rootfs)? };
        // The network namespace is the policy.
        policy.network.listen = vec![address_rule("*:*")?];
        policy.network.connect = vec![address_rule("0.0.0.0/0:*")?, address_rule("[::]/0:*")?];
        // Engines expect to hear of this from `create`.
        if !policy.program_candidates().iter().any(|path| policy.tree.has(path)) {
            return Err(process::explain(&StartProblem::NotFound, &to_bytes(&policy.arguments[0])).1);
        }

        let mut config = process::config(&bundle.process, &policy)?;
        let capabilities = if policy.uid == 0 { process::capabilities(&bundle.process) } else { 0 };
        let user = User { uid: policy.uid, gid: policy.gid, groups: policy.groups.clone(), capabilities };
        let user = linux_sandbox::is_administrator().then_some(user);
        let overrides = CapabilitySet::from_bits_retain(capabilities).contains(CapabilitySet::DAC_OVERRIDE);
        config.container = Some(pal_abi::container::Container {
            first_free_port: namespaces::settle_ports(bundle),
            overrides_owners: overrides && user.is_some(),
            no_exec,
            call_rules: seccomp::rules(&bundle.linux)?,
            ..config.container.unwrap_or_default()
        });
        (config.first_pid, config.rewrite) = (Some(1), true);
        let memory = bundle.linux.resources().as_ref().and_then(resources::memory_limit);
        let plan = Plan {
            config,
            sources: policy.sources(),
            network: policy.network.clone(),
            libos: crate::LIBOS,
            container: linux_sandbox::container::Container { user, tmpfs, memory },
            ..Plan::default()
        };
        Ok(Self { container: container.clone(), policy, plan })
    }

    pub fn mounts(&self) -> (Vec<Mount>, Vec<Option<MountSource>>) {
        (self.plan.config.mounts.clone(), self.plan.sources.clone())
    }

    /// The whole life of its process. It says on `line` whether it is ready, and gives the exit status.
    pub fn run(mut self, line: &Connection, terminal: Option<OwnedFd>, image: Option<&Path>) -> u8 {
        let listener = match self.prepare(terminal, image) {
            Ok(listener) => listener,
            Err(error) => {
                answer::<()>(line, Err(error));
                return OWN_ERROR;
            }
        };
        answer(line, Ok(()));
        let mut starter = None;
        let outcome = self.await_start(&listener, &mut starter).and_then(|()| self.launch(listener, &mut starter));
        let (status, error) = outcome.unwrap_or_else(|error| (OWN_ERROR, Some(error)));
        match (error, starter) {
            (Some(error), Some(starter)) => answer::<()>(&starter, Err(error)),
            (Some(error), None) => say(&error.0),
            (None, _) => {}
        }
        status
    }

    fn prepare(&mut self, terminal: Option<OwnedFd>, image: Option<&Path>) -> Result<Listener> {
        if let Some(path) = image.map(|image| image.join(IMAGE)) {
            let open =
                || Checkpoint::open(&path, None).and_then(|it| cpu::require(&it.description.cpu_features).map(|()| it));
            open().map_err(|error| error.at(format_args!("can't restore {}", show(&path))))?.hand_over(&mut self.plan);
        }
        console::start_session(terminal.as_ref())?;
        self.container.listen()
    }

    fn await_start(&mut self, listener: &Listener, starter: &mut Option<Connection>) -> Result<()> {
        while starter.is_none() {
            let connection = listener.wait().to("wait for `start`")?;
            match connection.receive() {
                Ok((Request::Start, _)) => *starter = Some(connection),
                _ => answer::<()>(&connection, Err(Error("it hasn't been started".into()))),
            }
        }
        // The command has added to the record since this copy was made.
        self.container.record = super::read_json(&self.container.directory.join(super::container::RECORD))?;
        self.container.record.status = Status::Running;
        self.container.save()
    }

    /// Gives the status, and what there is to say. `starter` is answered and taken once the program runs.
    fn launch(mut self, listener: Listener, starter: &mut Option<Connection>) -> Result<(u8, Option<Error>)> {
        // The engine may have set up the network since `create`.
        self.plan.config.interfaces = interfaces(&self.plan.network);
        let server = Arc::new(Server::new(&Name::of_container(&self.container.id), &self.policy, &[], false));
        let mut reports = Reports::new(self.plan.config.resumption.map(|_| "can't restore it".into()));
        let mut refusal = None;
        let ending =
            linux_sandbox::run_named(self.plan, Some(server.clone().control(listener)), &mut |report| match report {
                Report::Running => starter.take().iter().for_each(|starter| answer(starter, Ok(()))),
                Report::StartFailed { problem, path } if starter.is_some() => {
                    refusal = Some(process::explain(&problem, &path))
                }
                // The hints for other reports are about flags that a container doesn't have.
                Report::RestoreFailed(_) | Report::Panicked(_) | Report::Unserved(_) => reports.record(report),
                _ => {}
            });
        let ending = ending.map_err(|error| Error(error.to_string()))?;
        if let Some((status, error)) = refusal {
            return Ok((status, Some(error)));
        }
        let (ending, messages) =
            reports.conclude(if server.is_retired() { Ending::Exited(0) } else { ending }, &self.policy, None);
        let status = match ending {
            Ending::Exited(status) => status,
            Ending::Killed(signal) => signal | 128,
            Ending::Passed(_) => OWN_ERROR,
        };
        Ok((status, messages.into_iter().next().map(Error)))
    }
}
