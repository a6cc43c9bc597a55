//! Explains why a program never ran.

use super::clip;
use crate::error::{NOT_EXECUTABLE, NOT_FOUND, OWN_ERROR};
use crate::paths;
use crate::policy::Policy;
use crate::text::{quote, show};
use pal_abi::launch::StartProblem;
use std::path::Path;

/// The exit status and the message.
pub fn explain(problem: &StartProblem, path: &[u8], policy: &Policy) -> (u8, String) {
    let path = paths::from_bytes(path);
    let name = clip(&show(path));
    let program = show(policy.arguments.first().map_or(path.as_os_str(), |program| program));
    match problem {
        StartProblem::NotFound => not_found(&program, policy),
        StartProblem::InterpreterNotFound => {
            let advice = if path.as_os_str().as_encoded_bytes().ends_with(b"\r") {
                "the script has CRLF line ends; convert them to LF".to_owned()
            } else if path.is_absolute() && path.exists() {
                format!("allow with --ro {}", quote(policy.tree.resolve(path).unwrap_or_else(|_| path.into())))
            } else {
                "install it".to_owned()
            };
            (NOT_EXECUTABLE, format!("can't run {program}: its interpreter {name} is missing; {advice}"))
        }
        StartProblem::NotExecutable(why) => {
            let subject = if name == program { "it" } else { &name };
            let why = if is_directory(path, policy) { "is a directory".into() } else { clip(why) };
            (NOT_EXECUTABLE, format!("can't run {program}: {subject} {why}"))
        }
        StartProblem::BadDirectory(why) => {
            (OWN_ERROR, format!("can't start in {name}: {}; mount it, or change `cwd` in the manifest", clip(why)))
        }
    }
}

fn is_directory(path: &Path, policy: &Policy) -> bool {
    let path = policy.tree.resolve(&policy.directory.join(path)).ok();
    path.and_then(|path| policy.tree.host_path(&path)).is_some_and(|host| host.is_dir())
}

fn not_found(name: &str, policy: &Policy) -> (u8, String) {
    let program = policy.program.as_deref().unwrap_or(Path::new(""));
    if name.is_empty() {
        return (NOT_FOUND, "the program's name is empty; if a shell variable gives it, set that".into());
    }
    let advice = if policy.tree.image_at(Path::new("/")).is_some() {
        "no such program in the image".to_owned()
    } else if name.contains('/') {
        if program.is_dir() {
            return (NOT_EXECUTABLE, format!("can't run {name}: it is a directory"));
        }
        "no such file in the sandbox; check the path and the mounts".to_owned()
    } else if let Some(directory) = policy.search_path().find(|directory| directory.join(program).is_file()) {
        format!("it is in {}, outside the sandbox; allow with --ro {}", show(&directory), quote(&directory))
    } else if program.is_file() {
        format!("it isn't on the PATH; for the file in this directory, write ./{name}")
    } else {
        "no such program on the PATH".to_owned()
    };
    (NOT_FOUND, format!("{name}: not found: {advice}"))
}
