//! Running a program. All that can fail is done first, in [`Program::prepare`], while the old program is still whole.

mod elf;
mod first;
mod load;
mod script;
mod stack;
pub mod visit;

pub use first::find_program;
pub use stack::Strings;

use crate::errno::{Errno, Result};
use crate::file::{DirFd, File};
use crate::snapshot::saved_fields;
use crate::task::{Side, Task, first_pid, world};
use crate::time::MILLISECOND;
use crate::{fs, host};
use alloc::sync::Arc;
use alloc::vec::Vec;
use elf::Elf;
use pal_abi::{Capabilities, Clock, Deadline, Position};

/// How deep a script's interpreter may itself be a script.
const MAX_SCRIPTS: usize = 5;
/// Enough for a `#!` line, and for the headers of nearly every ELF file.
const HEAD_LEN: usize = 1024;

/// Why a program can't be run.
pub struct Refusal {
    pub errno: Errno,
    /// For a person: words that follow the file's name, where the errno doesn't say enough.
    reason: Option<&'static str>,
    /// The file at fault, unless it is the program itself.
    interpreter: Option<Vec<u8>>,
}

impl Refusal {
    fn format(reason: &'static str) -> Self {
        Self { reason: Some(reason), ..Errno::ENOEXEC.into() }
    }

    fn of_interpreter(self, path: &[u8]) -> Self {
        Self { interpreter: self.interpreter.or_else(|| Some(path.into())), ..self }
    }
}

impl From<Errno> for Refusal {
    fn from(errno: Errno) -> Self {
        Self { errno, reason: None, interpreter: None }
    }
}

/// A program that is ready to be loaded.
pub struct Program {
    executable: Elf,
    interpreter: Option<Elf>,
    /// The name that it was run by.
    path: Vec<u8>,
    arguments: Strings,
    environment: Strings,
    pub is_script: bool,
}

saved_fields!(Program { executable, interpreter, path, arguments, environment, is_script });

fn read_head(task: &Task, file: &File) -> Result<Vec<u8>> {
    if !fs::may_run(file) {
        return Err(Errno::EACCES);
    }
    let mut head = alloc::vec![0; HEAD_LEN];
    let len = file.read(task, Position::At(0), &[head.as_mut_slice().into()])?;
    head.truncate(len);
    Ok(head)
}

impl Program {
    /// `path` is what the program, or a script's interpreter, is told that `file` is called.
    pub fn prepare(
        task: &Task,
        mut file: Arc<File>,
        path: Vec<u8>,
        mut arguments: Strings,
        environment: Strings,
    ) -> core::result::Result<Self, Refusal> {
        let open = |path: &[u8]| match path {
            [] => Err(Refusal::from(Errno::EACCES)),
            _ => fs::open_executable(task, DirFd::Cwd, path, true)
                .map_err(|error| Refusal::from(error).of_interpreter(path)),
        };
        if arguments.count() == 0 {
            arguments.push(b"");
        }
        let mut name = path.clone();
        for depth in 0..=MAX_SCRIPTS {
            let blame = |refusal: Refusal| if depth == 0 { refusal } else { refusal.of_interpreter(&name) };
            let head = read_head(task, &file)?;
            if let Some(line) = script::parse(&head).map_err(blame)? {
                arguments =
                    arguments.with_first_replaced([line.interpreter].into_iter().chain(line.argument).chain([&*name]));
                (file, name) = (open(line.interpreter)?, line.interpreter.into());
                continue;
            }
            let executable = Elf::parse(task, file, &head).map_err(blame)?;
            let load_interpreter = |path: Vec<u8>| {
                let file = open(&path)?;
                let parsed = Elf::parse(task, file.clone(), &read_head(task, &file)?);
                parsed.map_err(|refusal| Refusal { errno: Errno::ELIBBAD, ..refusal.of_interpreter(&path) })
            };
            let interpreter =
                executable.interpreter_path(task, &head).map_err(blame)?.map(load_interpreter).transpose()?;
            stack::check_room(task, &arguments, &environment)?;
            return Ok(Self { executable, interpreter, path, arguments, environment, is_script: depth > 0 });
        }
        Err(Errno::ELOOP.into())
    }

    /// execve(2), from the point where only the host can still make it fail.
    pub fn replace_running(self, task: &mut Task) -> Result<()> {
        let (process, can_copy) = (task.process.clone(), host::has(Capabilities::COPY_ON_WRITE));
        // A copy is the faster way, unless other threads would have to be stopped for it.
        let is_single = process.thread_count() == 1;
        if process.pid != first_pid() && !process.is_alone() && is_single && !(can_copy && world::has_one_carrier()) {
            task.release_futexes();
            return task.move_to_fresh(&self);
        }
        let mut world = world::stop(task)?;
        if process.pid == first_pid() && !process.is_alone() {
            // The sandbox ends with its first picoprocess, so the first process can't leave it: its lodgers must.
            drop(world);
            let _ = task.sleep(Deadline::monotonic(host::now(Clock::Monotonic) + MILLISECOND));
            return Err(Errno::RESTART_ALWAYS);
        }
        task.release_futexes();
        if process.is_alone() {
            task.end_other_threads(&mut world);
        } else if !can_copy {
            return task.move_to_fresh(&self);
        } else if task.move_to_copy(&mut world)? == Side::Old {
            return Ok(());
        }
        drop(world);
        self.start(task);
        crate::debugger::note_new_program();
        Ok(())
    }
}
