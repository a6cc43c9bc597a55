//! The small settings of a thread or process.

use super::credentials::commit;
use crate::errno::{Errno, Result, ensure};
use crate::guest::{GuestPtr, GuestStr};
use crate::signal::Signal;
use crate::syscall::Address;
use crate::task::{Credentials, Task};
use crate::{cpu, host};
use libos_protocol::Profile;
use linux_raw_sys::general::{ARCH_SET_FS, CAP_LAST_CAP, CAP_SETPCAP};
use linux_raw_sys::prctl::*;

const ARCH_GET_FS: u32 = ARCH_SET_FS + 1;
const ARCH_GET_CPUID: u32 = 0x1011;
const QUERY_PERSONALITY: u32 = u32::MAX;

fn switch(value: usize) -> Result<bool> {
    ensure!(value <= 1, EINVAL);
    Ok(value == 1)
}

pub fn prctl(task: &mut Task, option: u32, value: usize, third: usize, fourth: usize, fifth: usize) -> Result<usize> {
    let settings = *task.process.settings.lock();
    let rest_is_zero = [third, fourth, fifth] == [0; 3];
    match option {
        PR_GET_PDEATHSIG => {
            GuestPtr::new(value).write(&u32::from(settings.parent_death_signal.map_or(0, Signal::number)))?
        }
        PR_SET_PDEATHSIG => {
            let signal = (value != 0).then(|| Signal::new(value.try_into().unwrap_or(0))).transpose()?;
            task.process.settings.lock().parent_death_signal = signal;
        }
        PR_GET_DUMPABLE => return Ok((!settings.undumpable).into()),
        PR_SET_DUMPABLE => task.process.settings.lock().undumpable = !switch(value)?,
        PR_GET_KEEPCAPS => return Ok(task.credentials.keeps_capabilities.into()),
        PR_SET_KEEPCAPS => {
            commit(task, Credentials { keeps_capabilities: switch(value)?, ..Credentials::clone(&task.credentials) })?
        }
        PR_GET_NAME => GuestPtr::new(value).write(&*task.thread.name.lock())?,
        PR_SET_NAME => {
            task.thread.set_name(&GuestStr(value).read_prefix(15)?);
            let name = *task.thread.name.lock();
            task.is_main_thread().then(|| task.update_profile(|old| Profile { name, ..old })).transpose()?;
        }
        PR_CAPBSET_READ if value <= CAP_LAST_CAP as usize => {
            return Ok((task.credentials.bounding_capabilities >> value & 1) as usize);
        }
        PR_CAPBSET_DROP => {
            ensure!(task.credentials.can(CAP_SETPCAP), EPERM);
            ensure!(value <= CAP_LAST_CAP as usize, EINVAL);
            let bounding_capabilities = task.credentials.bounding_capabilities & !(1 << value);
            commit(task, Credentials { bounding_capabilities, ..Credentials::clone(&task.credentials) })?;
        }
        PR_GET_TIMERSLACK => return Ok(task.thread.scheduling.lock().timer_slack as usize),
        PR_SET_TIMERSLACK => {
            let mut scheduling = task.thread.scheduling.lock();
            scheduling.timer_slack = if value == 0 { scheduling.default_timer_slack } else { value as u64 };
        }
        PR_GET_CHILD_SUBREAPER => GuestPtr::new(value).write(&u32::from(settings.subreaper))?,
        PR_SET_CHILD_SUBREAPER => {
            task.process.settings.lock().subreaper = value != 0;
            task.update_profile(|old| Profile { subreaper: value != 0, ..old })?;
        }
        PR_GET_NO_NEW_PRIVS if value == 0 && rest_is_zero => return Ok(settings.no_new_privileges.into()),
        PR_SET_NO_NEW_PRIVS if value == 1 && rest_is_zero => task.process.settings.lock().no_new_privileges = true,
        PR_GET_TID_ADDRESS => GuestPtr::new(value).write(&task.clear_tid.address())?,
        PR_GET_TIMING => return Ok(PR_TIMING_STATISTICAL as usize),
        PR_SET_TIMING if value == PR_TIMING_STATISTICAL as usize => {}
        _ => return Err(Errno::EINVAL),
    }
    Ok(0)
}

pub fn arch_prctl(_task: &Task, option: u32, Address(address): Address) -> Result<usize> {
    match option {
        ARCH_SET_FS => {
            ensure!(address < host::start().guest_range.end, EPERM);
            cpu::set_fs_base(address);
        }
        ARCH_GET_FS => GuestPtr::new(address).write(&cpu::fs_base())?,
        ARCH_GET_CPUID => return Ok(1),
        _ => return Err(Errno::EINVAL),
    }
    Ok(0)
}

pub fn personality(task: &Task, new: u32) -> Result<u32> {
    let mut settings = task.process.settings.lock();
    Ok(if new == QUERY_PERSONALITY { settings.personality } else { core::mem::replace(&mut settings.personality, new) })
}
