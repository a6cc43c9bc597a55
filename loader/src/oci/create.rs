//! `create`, `run` and `restore`: the command's side, and the stand-in's.
//!
//! The two take turns on a line: the stand-in has its cgroup before it does anything, and its namespaces before any hook runs.

use super::container::Identity;
use super::launcher::Launcher;
use super::stand_in::{follow, hear, hold_signals};
use super::{Bundle, Container, Context, Status, Store, console, hooks, namespaces, process, resources};
use crate::control::answer;
use crate::error::{OWN_ERROR, Result};
use crate::output::Output;
use linux_sandbox::container::{self, Caller, Child};
use linux_sandbox::control::{Connection, Signals};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::path::PathBuf;

/// How an engine gets hold of a process.
pub struct Attachment {
    pub console_socket: Option<PathBuf>,
    pub pid_file: Option<PathBuf>,
    /// Whether the command ends before the process does.
    pub is_detached: bool,
}

impl Attachment {
    pub(super) fn announce(&self, child: &Child) -> Result<()> {
        let Some(path) = &self.pid_file else { return Ok(()) };
        Output::replacing(path)?.write(child.id.as_raw_pid().to_string().as_bytes())
    }
}

pub struct Creation {
    pub bundle: Bundle,
    pub attachment: Attachment,
    pub uses_systemd: bool,
    /// The directory of a checkpoint to go on from.
    pub image: Option<PathBuf>,
    pub starts: bool,
    /// Whether a container that was waited for stays, as a stopped one.
    pub keeps: bool,
}

/// The descriptors that a child needs.
pub(super) fn kept(line: &impl AsFd, terminal: Option<&OwnedFd>) -> Vec<RawFd> {
    [line.as_fd().as_raw_fd()].into_iter().chain(terminal.map(AsRawFd::as_raw_fd)).collect()
}

/// Gives the exit status. If it fails, nothing is left of the container.
pub fn create(store: &Store, id: &str, creation: &Creation) -> Result<u8> {
    let mut container = store.add(id, &creation.bundle)?;
    let own = container.record.process;
    let (child, master) = match creation.bring_up(&mut container) {
        Ok(started) => started,
        Err(error) => {
            container.record.process.take_if(|process| Some(*process) == own);
            return container.delete(true).and(Err(error));
        }
    };
    if creation.attachment.is_detached {
        return Ok(0);
    }
    let status = follow(&child, &hold_signals()?, master);
    // A checkpoint deletes it, and a restore may have taken the ID since.
    let is_own = |found: &Container| found.record.process == container.record.process && !creation.keeps;
    store.find(id)?.filter(is_own).map_or(Ok(()), |found| found.delete(true)).and(status)
}

impl Creation {
    fn bring_up(&self, container: &mut Container) -> Result<(Child, Option<File>)> {
        let Self { bundle, attachment, .. } = self;
        process::prepare_host(&bundle.process)?;
        let (terminal, master) =
            console::open(&bundle.process, attachment.console_socket.as_deref(), attachment.is_detached)?;
        let (line, far_end) = Connection::pair().to("make a socket")?;
        let (flags, caller) = (namespaces::flags(bundle), Caller::current());
        let (kept, own) = (kept(&far_end, terminal.as_ref()), container.clone());
        let stand_in = move || {
            let line = Connection::from(far_end);
            let outcome = self.prepare_stand_in(&own, &line, terminal, flags, caller);
            let launcher = outcome.map_err(|error| answer::<()>(&line, Err(error)));
            drop(line);
            launcher.ok().and_then(|(launcher, signals)| follow(&launcher, &signals, None).ok()).unwrap_or(OWN_ERROR)
        };
        let child = container::spawn(flags, &kept, stand_in).to("make the namespaces that a container needs")?;
        container.record.process = Identity::of(child.id.as_raw_pid());
        self.enter_cgroup(container, &child)?;
        container.save()?;

        let go_on = || line.send(&child.id.as_raw_pid(), &[]).to("reach the container");
        go_on().and_then(|()| hear(&line))?;
        container.run_hooks(hooks::PRESTART)?;
        container.run_hooks(hooks::CREATE_RUNTIME)?;
        go_on()?;
        // The stand-in and the launcher each say that they are ready.
        hear(&line).and_then(|()| hear(&line))?;
        container.record.status = Status::Created;
        container.save()?;
        attachment.announce(&child)?;
        if !attachment.is_detached {
            hold_signals()?;
        }
        if self.starts {
            container.start()?;
        }
        Ok((child, master))
    }

    fn enter_cgroup(&self, container: &mut Container, stand_in: &Child) -> Result<()> {
        let (linux, cgroup) = (&self.bundle.linux, &mut container.record.cgroup);
        let named = linux.cgroups_path().clone().filter(|path| !path.as_os_str().is_empty());
        let name = format!("{}{}", if self.uses_systemd { ":graphene:" } else { "graphene-" }, container.id);
        match named.or(linux.resources().as_ref().filter(|it| resources::need_cgroup(it)).map(|_| name.into())) {
            Some(path) if self.uses_systemd => cgroup.enter_scope(&path, stand_in.id)?,
            Some(path) => cgroup.enter(&path, stand_in.id)?,
            None => return Ok(()),
        }
        linux.resources().iter().try_for_each(|resources| resources::apply(resources, cgroup))
    }

    /// Gives the launcher, and the signals for it.
    fn prepare_stand_in(
        &self,
        container: &Container,
        line: &Connection,
        terminal: Option<OwnedFd>,
        flags: u32,
        caller: Caller,
    ) -> Result<(Child, Signals)> {
        // The command says each time what it calls this process.
        let await_turn = || line.receive::<i32>().to("hear the command");
        await_turn()?;
        console::start_session(None)?;
        rustix::process::umask(0o022.into());
        namespaces::settle(&self.bundle, flags, caller)?;
        answer(line, Ok(()));
        let mut state = container.state();
        state["pid"] = await_turn()?.0.into();
        hooks::run(&self.bundle.spec, hooks::CREATE_CONTAINER, &state.to_string())?;

        let launcher = Launcher::new(&self.bundle, container)?;
        let (mounts, sources) = launcher.mounts();
        let kept = kept(line, terminal.as_ref());
        let launcher = container::spawn(0, &kept, move || launcher.run(line, terminal, self.image.as_deref()));
        let (launcher, signals) = (launcher.to("start the launcher")?, hold_signals()?);
        console::redirect(File::open("/dev/null").to("open /dev/null")?)?;
        // Engines enter this mount namespace to copy files, and must not find the host's root there.
        container::enter_files(&mounts, &sources).map_err(|error| crate::error::Error(error.to_string()))?;
        answer(line, Ok(()));
        Ok((launcher, signals))
    }
}
