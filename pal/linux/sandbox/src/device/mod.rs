//! Devices by policy. No picoprocess ever has a device's descriptor, and so it can be taken back.
//!
//! One helper, the device's *relay*, holds it, and the monitor refers each call there: a driver that waits holds up
//! neither the monitor nor the other devices. To withdraw the device is to end its relay.

mod bell;
mod relay;

use crate::helper::Helper;
use crate::{audit, channel};
use bell::Bell;
use pal_abi::Ioctl;
use relay::Relay;
use rustix::fs::{self, CWD, FileType, MemfdFlags, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

/// What the policy says of a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceRule {
    /// A character device of the host's, by an absolute path with no symbolic link in it.
    pub host: PathBuf,
    pub writable: bool,
    /// The requests that the guest may make. One that `pal_abi::Ioctl` doesn't know is refused all the same.
    pub ioctls: Vec<u32>,
}

/// An ioctl that the guest has made, and whose effect lasts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    pub request: u32,
    pub argument: Vec<u8>,
}

pub struct Device {
    /// Where the guest sees it.
    pub path: PathBuf,
    pub rule: DeviceRule,
    bell: Bell,
    /// Where the monitor refers calls to, and where the relay takes them.
    desk: [OwnedFd; 2],
    /// Holds a list of [`Setting`]s, which outlasts each relay.
    settings: File,
    /// The relay, and whether it has the device.
    relay: Mutex<Option<(Helper, bool)>>,
}

impl Device {
    /// It must be granted or withdrawn before a sandbox has it.
    pub fn new(path: PathBuf, rule: DeviceRule) -> io::Result<Self> {
        let settings = fs::memfd_create("graphene-settings", MemfdFlags::CLOEXEC)?.into();
        Ok(Self { path, rule, bell: Bell::new()?, desk: channel::pair()?, settings, relay: Mutex::default() })
    }

    /// Withdraws it, or opens it anew and applies its settings. Once withdrawn, no process of Graphene's has it open.
    pub fn set_granted(&self, is_granted: bool) -> io::Result<()> {
        let mut relay = self.relay.lock().unwrap_or_else(PoisonError::into_inner);
        if relay.as_ref().is_some_and(|(helper, has_device)| *has_device == is_granted && !helper.has_hung_up()) {
            return Ok(());
        }
        let device = is_granted.then(|| self.open_on_host()).transpose()?;
        *relay = None;
        let started = self.start_relay(device).map(|helper| *relay = Some((helper, is_granted)));
        if started.is_err() {
            // Somebody must still answer the guest.
            *relay = self.start_relay(None).ok().map(|helper| (helper, false));
        }
        started
    }

    /// Those that are in force, oldest first.
    pub fn settings(&self) -> Vec<Setting> {
        let mut bytes = vec![0; 16 << 10];
        let len = self.settings.read_at(&mut bytes, 0).unwrap_or(0);
        postcard::from_bytes(&bytes[..len]).unwrap_or_default()
    }

    /// Gives it those of an earlier run, before it is granted. Any that its rule wouldn't let the guest make is left out.
    pub fn preset(&self, settings: &[Setting]) -> io::Result<()> {
        let lasting = |request: &u32| Ioctl::of(*request).and_then(|ioctl| ioctl.setting);
        let is_allowed = |setting: &&Setting| {
            self.rule.ioctls.iter().filter_map(lasting).any(|request| request == setting.request)
                && Ioctl::of(setting.request).is_some_and(|ioctl| ioctl.input == setting.argument.len())
        };
        let allowed: Vec<_> = settings.iter().filter(is_allowed).take(relay::MAX_SETTINGS).collect();
        self.settings.write_all_at(&postcard::to_allocvec(&allowed).map_err(io::Error::other)?, 0)
    }

    pub fn is_granted(&self) -> bool {
        self.relay.lock().unwrap_or_else(PoisonError::into_inner).as_ref().is_some_and(|(_, has_device)| *has_device)
    }

    fn open_on_host(&self) -> io::Result<OwnedFd> {
        let access = if self.rule.writable { OFlags::RDWR } else { OFlags::RDONLY };
        let flags = access | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device = fs::openat2(CWD, &self.rule.host, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        let is_device = FileType::from_raw_mode(fs::fstat(&device)?.st_mode).is_char_device();
        if is_device { Ok(device) } else { Err(Errno::NODEV.into()) }
    }

    fn start_relay(&self, device: Option<OwnedFd>) -> io::Result<Helper> {
        let kept = [&self.bell.shown, &self.bell.far, &self.desk[1]].into_iter().chain(&device).map(AsRawFd::as_raw_fd);
        let kept: Vec<_> = kept.chain([self.settings.as_raw_fd()]).collect();
        let helper = Helper::start(&kept, |line| Relay { owner: self, device: device.as_ref() }.run(&line))?;
        match *channel::receive(&helper.line, &mut [0], true)?.bytes {
            [0] => Ok(helper),
            [errno] => Err(io::Error::from_raw_os_error(errno.into())),
            _ => Err(Errno::IO.into()),
        }
    }

    /// What the guest holds in the device's place.
    pub(crate) fn stand_in(&self) -> &OwnedFd {
        &self.bell.shown
    }

    /// Takes a socket for the reply, with a `DeviceCall` and its input.
    pub(crate) fn desk(&self) -> &OwnedFd {
        &self.desk[0]
    }

    fn deny(&self, action: &str, reason: &str, error: Errno) -> Errno {
        audit::record(action, self.path.as_os_str().as_bytes(), reason);
        error
    }
}
