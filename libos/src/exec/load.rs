//! The second half of `execve`: the old program is thrown away, and the new one is laid out.
//!
//! From the top of the guest's range down, each at a random distance: the stack, room for it to grow, and the arena
//! for mappings. A movable program, and its heap, lie below the arena.

use super::elf::PROGRAM_HEADER_LEN;
use super::{Program, stack};
use crate::cpu::gate;
use crate::errno::Result;
use crate::memory::{LARGEST_FIRST_STACK, Label, Layout, Placement, Request, Traits, page_floor};
use crate::signal::{AlternateStack, Signal};
use crate::task::Task;
use crate::time::{CLOCK_TICK, SECOND};
use crate::{coordination, guest, host, io};
use alloc::sync::Arc;
use libos_protocol::State;
use linux_raw_sys::auxvec::*;
use linux_raw_sys::general::RLIMIT_STACK;
use pal_abi::{PAGE_SIZE, Protection, Range};
use zerocopy::{FromZeros, IntoBytes};

const ADDR_NO_RANDOMIZE: u32 = 0x0004_0000;
const LEAST_STACK_ROOM: usize = 128 << 20;
const HEAP_RANDOMNESS: usize = 32 << 20;
const READ_WRITE: Protection = Protection::READ.union(Protection::WRITE);

#[repr(C)]
#[derive(zerocopy::FromBytes, IntoBytes)]
struct Randomness {
    for_guest: [u8; 16],
    stack: usize,
    arena: usize,
    program: usize,
    heap: usize,
}

impl Program {
    /// Makes `task`, the only thread of its process, run this. There is no way back, so a failure kills it.
    pub fn start(self, task: &mut Task) {
        self.shed_old_program(task);
        if self.load(task).is_err() {
            task.process.end(State::Killed(Signal::SIGSEGV.number()));
        }
    }

    fn shed_old_program(&self, task: &mut Task) {
        task.become_main_thread();
        io::close_on_exec(task);
        let process = task.process.clone();
        process.actions.reset_handlers();
        process.timers.lock().delete_all(&process);
        *process.executable.lock() = self.executable.file.location().cloned();
        let mut settings = process.settings.lock();
        (settings.undumpable, settings.barriers) = (false, 0);
        drop(settings);
        task.signal_stack = AlternateStack::default();
        task.set_credentials(task.credentials.after_exec());
        task.thread.set_name(self.path.rsplit(|byte| *byte == b'/').next().unwrap_or_default());
        task.publish_reaping();
        let profile = task.profile();
        coordination::with_member(|member| member.exec(process.pid, profile));
    }

    fn load(&self, task: &mut Task) -> Result<()> {
        let mut random = Randomness::new_zeroed();
        host::random_bytes(random.as_mut_bytes());
        let is_random = task.process.settings.lock().personality & ADDR_NO_RANDOMIZE == 0;
        let slide = |random: usize, below: usize| if is_random { page_floor(random % below) } else { 0 };

        let guest = host::start().guest_range;
        let limit = page_floor(task.process.limits.soft(RLIMIT_STACK) as usize);
        let stack_top = guest.end - slide(random.stack, guest.len() >> 13);
        let stack_room = limit.saturating_add(LEAST_STACK_ROOM).min(page_floor(guest.len() / 16));
        let arena_end = stack_top - stack_room - slide(random.arena, guest.len() >> 7);
        let heap_randomness = HEAP_RANDOMNESS.min(guest.len() >> 7);
        // An attachment is a cell.
        let may_have_segments =
            task.memory.has_shared_memory() && coordination::with_member(|member| member.cells().next().is_some());
        task.memory.reset(Range { start: page_floor(guest.end / 4 * 3), end: arena_end })?;
        if may_have_segments {
            // Whoever hears from the new program must find the old one's segments detached.
            coordination::call::<()>(task, libos_protocol::Call::Flush)?;
        }

        let bias =
            self.executable.map(task, page_floor(guest.end / 3 * 2) + slide(random.program, guest.len() >> 7))?;
        let headers = &self.executable.headers;
        let moved = |address: usize| address.wrapping_add(bias);
        let (interpreter_base, entry) = match &self.interpreter {
            Some(interpreter) => {
                interpreter.map(task, 0).map(|base| (base, interpreter.headers.entry.wrapping_add(base)))?
            }
            None => (0, moved(headers.entry)),
        };
        let gate = map_gate(task)?;

        let needed = (self.arguments.room() + self.environment.room() + (128 << 10)).next_multiple_of(PAGE_SIZE);
        let len = limit.min(LARGEST_FIRST_STACK).min(stack_room).max(needed);
        let rights = if headers.wants_executable_stack { Protection::all() } else { READ_WRITE };
        let stack = Request::zeros(Placement::Exactly(stack_top - len), len, rights, Label::Stack);
        task.memory.map(Request { traits: Traits::GROWS_DOWN | Traits::SPARSE, ..stack })?;

        let part = |right| {
            let segment = headers.segments.iter().find(|segment| segment.protection.contains(right));
            segment.map(|segment| Range::at(moved(segment.range.start), segment.range.len())).unwrap_or_default()
        };
        let (user, group) = (task.credentials.user, task.credentials.group);
        let [capabilities, more_capabilities] = host::start().hardware_capabilities.map(|word| word as usize);
        let facts = [
            (AT_SYSINFO_EHDR, gate),
            (AT_MINSIGSTKSZ, Task::signal_frame_len()),
            (AT_HWCAP, capabilities),
            (AT_HWCAP2, more_capabilities),
            (AT_PAGESZ, PAGE_SIZE),
            (AT_CLKTCK, (SECOND / CLOCK_TICK) as usize),
            (AT_PHDR, moved(headers.address)),
            (AT_PHENT, PROGRAM_HEADER_LEN),
            (AT_PHNUM, headers.count),
            (AT_BASE, interpreter_base),
            (AT_FLAGS, 0),
            (AT_ENTRY, moved(headers.entry)),
            (AT_UID, user.real as usize),
            (AT_EUID, user.effective as usize),
            (AT_GID, group.real as usize),
            (AT_EGID, group.effective as usize),
            (AT_SECURE, usize::from(user.real != user.effective || group.real != group.effective)),
        ];
        let mut layout = Layout {
            code: part(Protection::EXECUTE),
            data: part(Protection::WRITE),
            heap: Range::at(moved(self.executable.span().end) + slide(random.heap, heap_randomness), 0),
            auxiliary_vector: facts.map(|(kind, value)| [kind.into(), value as u64]).into(),
            ..Layout::default()
        };
        stack::build(self, stack_top, &random.for_guest, &mut layout)?;
        task.cpu.start_program(entry, layout.stack_start);
        task.memory.lock().layout = layout;
        Ok(())
    }
}

fn map_gate(task: &Task) -> Result<usize> {
    let mut space = task.memory.lock();
    let page = space.map(Request::zeros(Placement::Near(0), PAGE_SIZE, READ_WRITE, Label::Gate))?;
    guest::write_bytes(page, &gate::image())?;
    space.protect(Range::at(page, PAGE_SIZE), Protection::READ | Protection::EXECUTE).map(|()| page)
}

impl Task {
    /// The thread that calls `execve` takes the ID of the process.
    fn become_main_thread(&mut self) {
        if !self.is_main_thread() {
            let main = self.thread.heir(self.process.pid, self.thread.carrier.clone());
            *main.scheduling.lock() = *self.thread.scheduling.lock();
            let old = core::mem::replace(&mut self.thread, Arc::new(main));
            self.process.retain_only(&self.thread);
            old.pending.hand_over(&self.thread.pending);
            if self.process.is_ending() {
                self.thread.dismiss();
            }
        }
        self.thread.robust_list.store(0, core::sync::atomic::Ordering::Relaxed);
        self.publish_resources();
    }
}
