//! Waiting for children.

use super::resources::GuestUsage;
use crate::coordination;
use crate::errno::{Errno, Result, ensure};
use crate::file::{Fd, OpenFlags};
use crate::guest::GuestPtr;
use crate::signal::{Info, Signal};
use crate::syscall::{Flags, linux_flags};
use crate::task::{Pid, PidFd, Task};
use libos_protocol::{Record, WaitOptions, Which};
use linux_raw_sys::general::{P_ALL, P_PGID, P_PID, P_PIDFD};
use pal_abi::Deadline;
use zerocopy::{FromZeros, IntoBytes};

linux_flags! {
    pub struct WaitFlags: u32 { WNOHANG, WSTOPPED, WEXITED, WCONTINUED, WNOWAIT, __WNOTHREAD, __WALL, __WCLONE }
}

fn wait(task: &Task, which: Which, flags: WaitFlags) -> Result<Option<Record>> {
    let attempt =
        |member: &mut coordination::Member| member.wait(task.process.pid, which, WaitOptions(flags.bits())).transpose();
    let child = match flags.contains(WaitFlags::WNOHANG) {
        true => coordination::with_member(attempt).transpose()?,
        false => Some(task.process.children.wait_for(task, Deadline::NEVER, || coordination::with_member(attempt))??),
    };
    if child.is_some_and(|child| child.execed) {
        task.memory.lock().note_program_of_child();
    }
    Ok(child)
}

pub fn wait4(
    task: &Task,
    pid: i32,
    status: GuestPtr<u32>,
    flags: WaitFlags,
    usage: GuestPtr<GuestUsage>,
) -> Result<Pid> {
    ensure!(!flags.known()?.intersects(WaitFlags::WEXITED | WaitFlags::WNOWAIT), EINVAL);
    let which = match pid {
        1.. => Which::Process(pid as Pid),
        -1 => Which::Any,
        i32::MIN => return Err(Errno::ESRCH),
        _ => Which::Group(pid.unsigned_abs()),
    };
    let Some(child) = wait(task, which, flags | WaitFlags::WEXITED)? else { return Ok(0) };
    status.write_optional(&child.state.wait_status())?;
    usage.write_optional(&child.usage.into())?;
    Ok(child.pid)
}

pub fn waitid(
    task: &Task,
    kind: u32,
    id: i32,
    info: GuestPtr<[u8; 28]>,
    mut flags: WaitFlags,
    usage: GuestPtr<GuestUsage>,
) -> Result<()> {
    ensure!(flags.known()?.intersects(WaitFlags::WEXITED | WaitFlags::WSTOPPED | WaitFlags::WCONTINUED), EINVAL);
    let asked_not_to_wait = flags.contains(WaitFlags::WNOHANG);
    let which = match (kind, id) {
        (P_ALL, _) => Which::Any,
        (P_PID, 1..) => Which::Process(id as Pid),
        (P_PGID, 0..) => Which::Group(id as Pid),
        (P_PIDFD, 0..) => {
            let file = task.files.get(Fd(id))?;
            flags.set(WaitFlags::WNOHANG, asked_not_to_wait || file.flags().contains(OpenFlags::O_NONBLOCK));
            Which::Pinned(file.downcast::<PidFd>().ok_or(Errno::EBADF)?.pin)
        }
        _ => return Err(Errno::EINVAL),
    };
    let child = wait(task, which, flags)?;
    ensure!(child.is_some() || asked_not_to_wait, EAGAIN);
    child.iter().try_for_each(|child| usage.write_optional(&child.usage.into()))?;
    // Linux fills in the fields up to the status, and no more.
    let all = child.map_or_else(Info::new_zeroed, |child| Info::from_child(Signal::SIGCHLD, &child));
    all.as_bytes().first_chunk().map_or(Ok(()), |fields| info.write_optional(fields))
}
