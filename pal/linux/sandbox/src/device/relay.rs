//! The process that holds a device, and makes the guest's calls on it.

use super::{Device, Setting};
use crate::channel::{self, NO_FDS};
use crate::monitor::{self, Reply};
use crate::{confine, helper, os};
use linux_common::filter::Filter;
use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::{TCGETS, TIOCMBIC, TIOCMBIS};
use pal_abi::{DeviceCall, Ioctl, MAX_DEVICE_TRANSFER};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{self, Errno, Result};
use std::mem::{MaybeUninit, offset_of};
use std::os::fd::OwnedFd;

/// The oldest is forgotten after this many.
pub const MAX_SETTINGS: usize = 64;

#[rustfmt::skip]
const HOST_CALLS: &[u32] = &[
    __NR_read, __NR_write, __NR_ioctl, __NR_pread64, __NR_pwrite64, __NR_close, __NR_fcntl,
    __NR_recvmsg, __NR_sendmsg, __NR_recvfrom, __NR_sendto, __NR_ppoll, __NR_epoll_pwait, __NR_restart_syscall,
    __NR_brk, __NR_mmap, __NR_munmap, __NR_mremap, __NR_mprotect, __NR_madvise, __NR_exit_group,
];

pub struct Relay<'a> {
    pub owner: &'a Device,
    /// `None` while it is withdrawn.
    pub device: Option<&'a OwnedFd>,
}

impl Relay<'_> {
    /// Tells the `launcher` an errno, or 0 once it is ready, and then serves until that hangs up.
    pub fn run(&self, launcher: &OwnedFd) {
        helper::die_on_hang_up(launcher);
        let events = self.prepare();
        let errno = events.as_ref().map_or_else(|error| error.raw_os_error() as u8, |_| 0);
        let (Ok(_), Ok(events)) = (channel::send(launcher, [&[errno]], NO_FDS), events) else { return };
        let mut buffer = vec![0; MAX_DEVICE_TRANSFER + 32];
        while let Ok(_) | Err(Errno::INTR) = epoll::wait(&events, &mut [MaybeUninit::uninit(); 2], None).map(drop) {
            let request = channel::receive(&self.owner.desk[1], &mut buffer, false).ok();
            let answered = request.and_then(|mut request| {
                let call = postcard::take_from_bytes(request.bytes).map_err(|_| Errno::INVAL);
                Some((request.fds.pop()?, call.and_then(|(call, input)| self.answer(call, input))))
            });
            // The guest must find the bell right when it has its answer.
            self.ring();
            answered.into_iter().for_each(|(client, reply)| monitor::send_reply(client, reply));
        }
    }

    fn prepare(&self) -> Result<OwnedFd> {
        let events = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&events, &self.owner.desk[1], EventData::new_u64(0), EventFlags::IN)?;
        let changes = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        match self.device.map(|device| epoll::add(&events, device, EventData::new_u64(0), changes)) {
            // A device that can't be watched is always ready.
            None | Some(Ok(()) | Err(Errno::PERM)) => {}
            Some(Err(error)) => return Err(error),
        }
        confine::drop_privileges()?;
        os::lift(Filter::of_numbers(HOST_CALLS).install())?;
        if let Some(device) = self.device {
            for Setting { request, argument } in self.owner.settings() {
                os::control_device(device, request, 0, &argument)?;
            }
        }
        self.ring();
        Ok(events)
    }

    fn ring(&self) {
        let state = self.device.and_then(|device| {
            let mut entry = [PollFd::new(device, PollFlags::IN | PollFlags::OUT)];
            poll(&mut entry, Some(&Timespec::default())).ok().map(|_| entry[0].revents())
        });
        self.owner.bell.show(state.unwrap_or(PollFlags::ERR));
    }

    fn answer(&self, call: DeviceCall, input: &[u8]) -> Result<Reply> {
        let device = self.device.ok_or_else(|| self.owner.deny("use", "withdrawn", Errno::IO))?;
        match call {
            DeviceCall::Read(len) => {
                let mut payload = vec![0; MAX_DEVICE_TRANSFER.min(len as usize)];
                let len = io::read(device, &mut payload)?;
                payload.truncate(len);
                Ok(Reply::Now { value: len as u64, payload, fds: Vec::new() })
            }
            DeviceCall::Write if !self.owner.rule.writable => Err(self.owner.deny("write", "read-only", Errno::ROFS)),
            DeviceCall::Write => io::write(device, input).map(|len| Reply::value(len as u64)),
            DeviceCall::Control(request, value) => self.control(device, request, value, input),
            DeviceCall::Pace => Ok(Reply::value(pace(device).unwrap_or(1))),
        }
    }

    fn control(&self, device: &OwnedFd, request: u32, value: u32, input: &[u8]) -> Result<Reply> {
        let Some(ioctl) = Ioctl::of(request).filter(|_| self.owner.rule.ioctls.contains(&request)) else {
            return Err(self.owner.deny("ioctl", &format!("{request:#x} isn't among its ioctls"), Errno::ACCESS));
        };
        let (result, payload) = os::control_device(device, request, value, input)?;
        if let Some(request) = ioctl.setting {
            self.remember(Setting { request, argument: input.into() })?;
        }
        Ok(Reply::Now { value: result as u64, payload, fds: Vec::new() })
    }

    fn remember(&self, new: Setting) -> Result<()> {
        let mut settings = self.owner.settings();
        // Each of these changes only the lines that it names.
        let is_partial = matches!(new.request, TIOCMBIS | TIOCMBIC);
        settings.retain(|old| old.request != new.request || is_partial && *old != new);
        settings.push(new);
        let kept = &settings[settings.len().saturating_sub(MAX_SETTINGS)..];
        io::pwrite(&self.owner.settings, &postcard::to_allocvec(kept).map_err(|_| Errno::IO)?, 0).map(drop)
    }
}

/// Of a terminal that doesn't read by lines. Any other device refuses the question, as it does `isatty`.
fn pace(device: &OwnedFd) -> Option<u64> {
    let (_, settings) = os::control_device(device, TCGETS, 0, &[]).ok()?;
    let local = u32::from_ne_bytes(*settings[offset_of!(termios, c_lflag)..].first_chunk()?);
    let character = |index: u32| u64::from(settings[offset_of!(termios, c_cc) + index as usize]);
    (local & ICANON == 0).then(|| character(VMIN) | character(VTIME) << 8)
}
