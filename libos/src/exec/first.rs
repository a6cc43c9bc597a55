//! Finding the program that the launcher named, and saying in words why it can't run.

use super::{Program, Refusal, Strings};
use crate::errno::Errno;
use crate::file::DirFd;
use crate::fs;
use crate::task::Task;
use alloc::string::String;
use alloc::vec::Vec;
use pal_abi::launch::{Report, StartProblem};

const DEFAULT_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";

pub fn find_program(
    task: &Task,
    program: &[u8],
    arguments: &[Vec<u8>],
    environment: &[Vec<u8>],
) -> Result<Program, Report> {
    let strings = |list: &[Vec<u8>]| list.iter().map(Vec::as_slice).collect::<Strings>();
    // As a shell does, it looks on past what it may not run, and reports that only if it finds nothing better.
    let mut worst = (Errno::ENOENT, program.to_vec());
    for path in candidates(program, environment) {
        match fs::open_executable(task, DirFd::Cwd, &path, true) {
            Ok(file) => {
                let (arguments, environment) = (strings(arguments), strings(environment));
                return Program::prepare(task, file, path.clone(), arguments, environment)
                    .map_err(|why| explain(why, path));
            }
            Err(Errno::ENOENT | Errno::ENOTDIR) => {}
            Err(error) if worst.0 == Errno::ENOENT => worst = (error, path),
            Err(_) => {}
        }
    }
    Err(explain(worst.0.into(), worst.1))
}

fn candidates(program: &[u8], environment: &[Vec<u8>]) -> Vec<Vec<u8>> {
    match program {
        [] => Vec::new(),
        _ if program.contains(&b'/') => alloc::vec![program.into()],
        _ => {
            let search = environment.iter().find_map(|entry| entry.strip_prefix(b"PATH=")).unwrap_or(DEFAULT_PATH);
            let folders =
                search.split(|byte| *byte == b':').map(|folder| if folder.is_empty() { b"." } else { folder });
            folders.map(|folder| [folder, b"/", program].concat()).collect()
        }
    }
}

fn explain(Refusal { errno, reason, interpreter }: Refusal, path: Vec<u8>) -> Report {
    let problem = match (errno, reason) {
        (Errno::ENOENT, _) if interpreter.is_some() => StartProblem::InterpreterNotFound,
        (Errno::ENOENT, _) => StartProblem::NotFound,
        (_, Some(reason)) => StartProblem::NotExecutable(reason.into()),
        (Errno::EACCES, _) => StartProblem::NotExecutable("is not a file with execute permission".into()),
        (Errno::E2BIG, _) => StartProblem::NotExecutable("was given too many arguments and variables".into()),
        (Errno::ELOOP, _) => StartProblem::NotExecutable("lies behind too many symbolic links or #! lines".into()),
        _ => StartProblem::NotExecutable(String::from("can't be read: ") + errno.describe()),
    };
    Report::StartFailed { problem, path: interpreter.unwrap_or(path) }
}
