//! A process and its threads, in a checkpoint.

use super::{
    Carrier, Credentials, Ids, Limit, Limits, Process, Scheduling, Settings, StoppedWorld, Task, Thread, world,
};
use crate::checkpoint::{Explain, Kit, Outcome, Problem, Restoring, Saving};
use crate::coordination::{self, with_member};
use crate::errno::Result;
use crate::file::{Descriptor, Fd, FdTable};
use crate::fs::{self, FsContext};
use crate::guest::GuestPtr;
use crate::io::lock;
use crate::signal::{Actions, Signal, SignalSet};
use crate::time::{self, GuestClock, Timers};
use crate::{cpu, host, memory};
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;
use libos_protocol::Call;
use linux_raw_sys::general::RLIMIT_NOFILE;

stored::mirror!(Ids, stored::Ids { real, effective, saved, files });
stored::mirror!(
    Credentials,
    stored::Credentials {
        user,
        group,
        groups,
        effective_capabilities,
        permitted_capabilities,
        inheritable_capabilities,
        bounding_capabilities,
        keeps_capabilities
    }
);

impl Task {
    /// Lends this task, and all of the picoprocess's with their whole state in their `cpu`.
    pub fn with_every_task<T>(
        &mut self,
        world: &mut StoppedWorld,
        body: impl FnOnce(&Self, &[&Self]) -> Outcome<T>,
    ) -> Outcome<T> {
        self.cpu = self.cpu.suspended_copy(None);
        let mut space = self.memory.lock();
        // A trampoline is no part of a checkpoint, and a patch that is undone takes its own away.
        for cpu in world.tasks().map(|task| &mut task.cpu).chain([&mut self.cpu]) {
            cpu.registers.rip = space.patches.original_address(cpu.registers.rip as usize) as u64;
        }
        space.undo_patches_in_written_pages()?;
        drop(space);
        let all: Vec<&Self> = [&*self].into_iter().chain(world.tasks().map(|task| &*task)).collect();
        let value = body(self, &all);
        self.cpu.reload();
        value
    }
}

/// The index of `value` in `list`, to which it is added if it is new.
fn index_in<'a, T>(list: &mut Vec<&'a Arc<T>>, value: &'a Arc<T>) -> usize {
    list.iter().position(|known| Arc::ptr_eq(known, value)).unwrap_or_else(|| {
        list.push(value);
        list.len() - 1
    })
}

/// `tasks` are all those of one process.
pub fn save(tasks: &[&Task], saving: &mut Saving<'_>) -> Outcome<stored::Process> {
    let process = &saving.task.process;
    let (mut tables, mut contexts, mut threads) = (Vec::new(), Vec::new(), Vec::new());
    for task in tasks {
        threads.push(save_thread(task, index_in(&mut tables, &task.files), index_in(&mut contexts, &task.fs), saving)?);
    }
    threads.sort_by_key(|thread| (thread.tid != process.pid, thread.tid));
    let descriptors: Vec<Vec<_>> = tables.iter().map(|table| table.entries().collect()).collect();
    saving.held = descriptors.iter().flatten().map(|(_, descriptor)| descriptor.file.clone()).collect();
    let mut save_descriptor = |(fd, Descriptor { file, close_on_exec }): &(Fd, Descriptor)| {
        saving.file(file).about(format_args!("descriptor {}", fd.0)).map(|id| (fd.0, id, *close_on_exec))
    };
    let tables = descriptors.iter().map(|table| table.iter().map(&mut save_descriptor).collect());
    let tables = tables.collect::<Outcome<_>>()?;
    let directories = contexts.iter().map(|context| fs::checkpoint::save_context(context, saving));
    let directories = directories.collect::<Outcome<_>>()?;
    let executable = process.executable.lock().clone();
    let Settings {
        personality,
        undumpable,
        no_new_privileges,
        subreaper,
        parent_death_signal,
        barriers,
        oom_score_adjustment,
    } = *process.settings.lock();
    let parent_death_signal = parent_death_signal.map(Signal::number);
    Ok(stored::Process {
        pid: process.pid,
        family: with_member(|member| member.family(process.pid)).ok_or_else(Problem::malformed)?,
        limits: process.limits.all().map(|limit| (limit.soft, limit.hard)),
        settings: stored::Settings {
            personality,
            undumpable,
            no_new_privileges,
            subreaper,
            parent_death_signal,
            barriers,
            oom_score_adjustment,
        },
        executable: executable.map(|location| fs::checkpoint::save_place(&location, saving)).transpose()?,
        actions: process.actions.to_stored(),
        pending: process.pending.to_stored(),
        timers: process.timers.lock().to_stored(),
        usage: process.usage().into(),
        cpu_time: GuestClock::Process.read_in(process).unwrap_or(0),
        last_exit_code: process.life.lock().last_exit_code,
        locks: lock::of_process(saving)?,
        tables,
        directories,
        threads,
        memory: memory::checkpoint::save(saving)?,
    })
}

fn save_thread(task: &Task, table: usize, directories: usize, saving: &mut Saving<'_>) -> Outcome<stored::Thread> {
    let thread = &task.thread;
    let Scheduling {
        policy,
        priority,
        nice,
        resets_on_fork,
        io_priority,
        affinity: _,
        timer_slack,
        default_timer_slack,
    } = *thread.scheduling.lock();
    Ok(stored::Thread {
        tid: thread.tid,
        name: *thread.name.lock(),
        cpu: task.cpu.to_stored()?,
        credentials: Credentials::clone(&task.credentials).into(),
        scheduling: stored::Scheduling {
            policy,
            priority,
            nice,
            resets_on_fork,
            io_priority,
            timer_slack,
            default_timer_slack,
        },
        blocked: thread.blocked().0,
        saved_mask: task.restart.saved_mask.get().map(|mask| mask.0),
        pending: thread.pending.to_stored(),
        signal_stack: task.signal_stack.into(),
        clear_tid: task.clear_tid.address(),
        robust_list: thread.robust_list.load(SeqCst),
        cpu_time: GuestClock::Thread(thread.tid).read_in(&task.process).unwrap_or(0),
        table,
        directories,
        call: task.restart.to_stored(|file| saving.file(file))?,
    })
}

/// The process of `record`, with no memory yet, and a privileged task that acts for it and that nothing can find.
pub fn stand_in(record: &stored::Process, carrier: Arc<Carrier>, context: FsContext) -> Outcome<Task> {
    let listed = with_member(|member| member.record(record.pid).copied()).ok_or_else(Problem::malformed)?;
    let limits = Limits::new([Limit { soft: super::UNLIMITED, hard: super::UNLIMITED }; super::RESOURCES]);
    let actions = Arc::new(Actions::from_stored(&record.actions).ok_or_else(Problem::malformed)?);
    let mut process = Process::new(record.pid, listed.parent, Arc::default(), limits, actions);
    process.used_before = (record.usage.into(), record.cpu_time);
    let mut thread = Thread::new(record.pid, Arc::new(Credentials::new(0, 0, Vec::new())), SignalSet::ALL);
    thread.carrier = carrier;
    context.set_umask(0);
    Ok(Task::new(Arc::new(process), thread, Arc::default(), Arc::new(context)))
}

/// The tasks of a process that is ready to run. The first is the calling thread's.
pub struct Restored(Vec<Task>);

impl Restored {
    pub fn new(stand_in: &Task, record: &stored::Process, kit: &Kit) -> Outcome<Self> {
        Self::build(&Restoring { task: stand_in, kit }, record).about(format!("process {}", record.pid))
    }

    fn build(restoring: &Restoring<'_>, record: &stored::Process) -> Outcome<Self> {
        let (stand_in, process) = (restoring.task, &restoring.task.process);
        memory::checkpoint::restore(restoring, &record.memory)?;
        let tables = record.tables.iter().map(|table| restore_table(restoring.kit, table));
        let tables = tables.collect::<Outcome<Vec<_>>>()?;
        let contexts = record.directories.iter().map(|context| fs::checkpoint::restore_context(restoring, context));
        let contexts = contexts.collect::<Outcome<Vec<_>>>()?;
        let mut tasks = Vec::new();
        for thread in &record.threads {
            let parts = tables.get(thread.table).zip(contexts.get(thread.directories));
            let (files, context) = parts.ok_or_else(Problem::malformed)?;
            let carrier = if tasks.is_empty() { stand_in.thread.carrier.clone() } else { Arc::default() };
            let mut task = Task::new(process.clone(), restore_thread(thread, carrier)?, files.clone(), context.clone());
            task.cpu = cpu::Cpu::from_stored(&thread.cpu)?;
            task.restart = super::Restart::from_stored(thread, |id| restoring.kit.file(id))?;
            (task.signal_stack, task.clear_tid) = (thread.signal_stack.clone().into(), GuestPtr::new(thread.clear_tid));
            tasks.push(task);
        }
        if tasks.is_empty() {
            return Err(Problem::malformed());
        }
        let executable = record.executable.as_ref().map(|place| fs::checkpoint::locate(restoring, place));
        *process.executable.lock() = executable.transpose()?;
        let stored::Settings {
            personality,
            undumpable,
            no_new_privileges,
            subreaper,
            parent_death_signal,
            barriers,
            oom_score_adjustment,
        } = record.settings;
        let parent_death_signal = parent_death_signal.map(|number| Signal::new(number.into())).transpose()?;
        *process.settings.lock() = Settings {
            personality,
            undumpable,
            no_new_privileges,
            subreaper,
            parent_death_signal,
            barriers,
            oom_score_adjustment,
        };
        *process.timers.lock() = Timers::from_stored(&record.timers)?;
        process.life.lock().last_exit_code = record.last_exit_code;
        let others = record.threads.iter().map(|thread| thread.tid).filter(|tid| *tid != record.pid);
        with_member(|member| member.claim_ids(record.pid, others.collect()));
        coordination::call::<()>(stand_in, Call::Flush)?;
        (0..)
            .zip(record.limits)
            .for_each(|(resource, (soft, hard))| process.limits.set(resource, Limit { soft, hard }));
        if let Some(ceiling) = host::config().descriptor_ceiling {
            let Limit { soft, hard } = process.limits.get(RLIMIT_NOFILE);
            process.limits.set(RLIMIT_NOFILE, Limit { soft: soft.min(ceiling), hard: hard.min(ceiling) });
        }
        process.pending.extend_from_stored(&record.pending)?;
        Ok(Self(tasks))
    }

    /// The host drops a record lock when any handle to its file goes, so this must come after the last has.
    pub fn take_locks(&self, stand_in: &Task, record: &stored::Process, kit: &Kit) -> Outcome<()> {
        for (id, held) in &record.locks {
            let file = kit.file(*id)?;
            lock::take_again(stand_in, &file, held)?;
            self.0.iter().for_each(|task| lock::note_record_lock(task, &file));
        }
        Ok(())
    }

    /// Starts the other threads, and gives the calling one's task.
    pub fn start(mut self) -> Result<Task> {
        self.0.iter().for_each(Task::publish);
        let own = self.0.swap_remove(0);
        // The main thread may have ended.
        own.publish_resources();
        own.process.host();
        own.process.stopped.store(coordination::record(&own).state.is_stopped(), SeqCst);
        world::join(&own.thread.carrier);
        self.0.into_iter().try_for_each(world::spawn)?;
        time::rearm();
        cpu::ring_own_doorbell();
        Ok(own)
    }
}

fn restore_table(kit: &Kit, descriptors: &[(i32, stored::FileId, bool)]) -> Outcome<Arc<FdTable>> {
    let table = FdTable::default();
    table.set_callers_terminal(kit.callers_terminal.clone());
    for &(fd, id, close_on_exec) in descriptors {
        table.replace(Fd(fd), Descriptor { file: kit.file(id)?, close_on_exec })?;
    }
    Ok(Arc::new(table))
}

/// Its affinity is left behind, since it named the CPUs of another machine.
fn restore_thread(record: &stored::Thread, carrier: Arc<Carrier>) -> Result<Thread> {
    let mut thread = Thread::new(record.tid, Arc::new(record.credentials.clone().into()), SignalSet(record.blocked));
    (thread.carrier, thread.cpu_time_before) = (carrier, record.cpu_time);
    let stored::Scheduling { policy, priority, nice, resets_on_fork, io_priority, timer_slack, default_timer_slack } =
        record.scheduling;
    *thread.scheduling.lock() = Scheduling {
        policy,
        priority,
        nice,
        resets_on_fork,
        io_priority,
        affinity: None,
        timer_slack,
        default_timer_slack,
    };
    thread.set_name(&record.name);
    thread.robust_list.store(record.robust_list, SeqCst);
    thread.pending.extend_from_stored(&record.pending).map(|()| thread)
}
