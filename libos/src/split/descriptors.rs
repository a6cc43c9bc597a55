//! The descriptors that a worker keeps.

use crate::errno::{Errno, Result};
use crate::file::{Descriptor, Fd, File, OpenFlags};
use crate::fs::{HostFile, MemoryDevice};
use crate::io::terminal::HostTerminal;
use crate::io::{self, Stream};
use crate::net::{Kind, SocketFile};
use crate::snapshot::{Restorer, Save, Saver};
use crate::task::Task;
use alloc::sync::Arc;
use alloc::vec::Vec;
use linux_raw_sys::net::{AF_INET, AF_INET6, AF_UNIX};
use pal_abi::FileKind;
use serde::{Deserialize, Serialize};

const SPLIT_FILE: &[u8] = b"/dev/graphene/split";
/// From here up a shell keeps its script, and the streams that a redirection has displaced.
const FIRST_OF_A_SHELL: i32 = 10;

/// How an open file is made again.
#[derive(Serialize, Deserialize)]
enum Form {
    /// It is that of this earlier descriptor.
    Same(Fd),
    /// It is one of the libOS's own, at this path.
    Own(Vec<u8>, OpenFlags),
    /// Its handle follows.
    Stream,
    /// Its saved form follows.
    Connection(OpenFlags),
}

fn is_split_file(task: &Task, file: &File) -> bool {
    file.location()
        .is_some_and(|at| at.kind() == FileKind::Regular && at.path(task).is_ok_and(|path| path == SPLIT_FILE))
}

fn form_of(task: &Task, file: &File) -> Option<Form> {
    if let Ok(socket) = SocketFile::socket_of(file) {
        let is_connection = socket.kind() == Kind::Stream && socket.peer_address().is_ok();
        return match socket.family() {
            AF_INET | AF_INET6 if is_connection => Some(Form::Connection(file.flags())),
            AF_UNIX if is_connection => Some(Form::Stream),
            _ => None,
        };
    }
    if file.downcast::<MemoryDevice>().is_some() || is_split_file(task, file) {
        return Some(Form::Own(file.location()?.path(task).ok()?, file.flags()));
    }
    let is_regular = file.downcast::<HostFile>().is_some() && file.location()?.kind() == FileKind::Regular;
    (is_regular || file.downcast::<Stream>().is_some() || file.downcast::<HostTerminal>().is_some())
        .then_some(Form::Stream)
}

/// Saves the standard streams, those that are `named`, and what the writer of the request can't do without.
pub fn save(task: &Task, named: &[Fd], out: &mut Saver) -> Result<()> {
    named.iter().try_for_each(|&fd| task.files.get_any(fd).map(drop))?;
    let is_for_shell = task.files.get(Fd(1)).is_ok_and(|file| is_split_file(task, &file));
    let mut saved: Vec<(Fd, Arc<File>)> = Vec::new();
    for (fd, Descriptor { file, close_on_exec }) in task.files.entries() {
        let is_required = fd.0 < 3 || named.contains(&fd) || is_split_file(task, &file);
        if !(is_required || is_for_shell && close_on_exec && fd.0 >= FIRST_OF_A_SHELL) {
            continue;
        }
        let earlier = saved.iter().find(|(_, earlier)| Arc::ptr_eq(earlier, &file)).map(|(fd, _)| Form::Same(*fd));
        let form = match earlier.or_else(|| form_of(task, &file)) {
            Some(form) => form,
            None if is_required => return Err(Errno::EOPNOTSUPP),
            None => continue,
        };
        out.put(&Some((fd, close_on_exec, &form)))?;
        match form {
            Form::Stream => {
                let stream = file.ops().host_stream()?.or_else(|| file.ops().pollable(task).into_stream());
                stream.ok_or(Errno::EOPNOTSUPP)?.save(out)?;
            }
            Form::Connection(_) => file.downcast::<SocketFile>().ok_or(Errno::EIO)?.save(out)?,
            Form::Same(_) | Form::Own(..) => {}
        }
        saved.push((fd, file));
    }
    out.put(&None::<()>)
}

pub fn restore(task: &Task, input: &mut Restorer) -> Result<()> {
    while let Some((fd, close_on_exec, form)) = input.take::<Option<(Fd, bool, Form)>>()? {
        let file = match form {
            Form::Same(earlier) => task.files.get_any(earlier)?,
            Form::Own(path, flags) => super::reopen(task, &path, flags)?,
            Form::Stream => io::adopt_stream(task, input.restore()?)?,
            Form::Connection(flags) => File::new(input.restore::<SocketFile>()?, flags, None),
        };
        task.files.replace(fd, Descriptor { file, close_on_exec })?;
    }
    io::settle_terminal(task);
    Ok(())
}
