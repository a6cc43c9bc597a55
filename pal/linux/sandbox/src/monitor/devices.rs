//! The monitor's part in the use of a device: it finds the relay.

use super::policy::identify;
use super::reply::Reply;
use crate::Plan;
use crate::plan::guest_path;
use pal_abi::{DeviceCall, MAX_DEVICE_TRANSFER};
use rustix::io::{Errno, Result, fcntl_dupfd_cloexec};
use std::os::fd::OwnedFd;

pub fn open(plan: &Plan, mount: u32) -> Result<Reply> {
    let path = plan.config.mounts.get(mount as usize).map(guest_path).ok_or(Errno::NOENT)?;
    let device = plan.devices.iter().find(|device| device.path == path).ok_or(Errno::ACCESS)?;
    fcntl_dupfd_cloexec(device.stand_in(), 0).map(Reply::fd)
}

pub fn refer(plan: &Plan, stand_in: &OwnedFd, call: DeviceCall, input: &[u8]) -> Result<Reply> {
    let identity = identify(stand_in)?;
    let device = plan.devices.iter().find(|device| identify(device.stand_in()) == Ok(identity)).ok_or(Errno::BADF)?;
    let mut message = postcard::to_allocvec(&call).map_err(|_| Errno::INVAL)?;
    message.extend(input.iter().take(MAX_DEVICE_TRANSFER));
    Reply::referred(device.desk(), message, &[])
}
