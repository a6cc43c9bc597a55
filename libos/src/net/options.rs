//! The `SOL_SOCKET` options that every family has.

use super::Socket;
use crate::errno::{Errno, Result, ensure};
use crate::host;
use crate::snapshot::{Restorer, Save, Saver};
use crate::time::{MICROSECOND, SECOND, Timeval};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use linux_raw_sys::net::*;
use pal_abi::Change;
use zerocopy::{FromBytes, IntoBytes};

/// Linux's `wmem_default` and `rmem_default`.
pub const DEFAULT_BUFFER: u32 = 212_992;
/// Linux's `wmem_max` and `rmem_max`. A buffer's size is twice what is asked for.
pub const MAX_BUFFER: u32 = 212_992;
const MIN_SEND_BUFFER: u32 = 4608;
const MIN_RECEIVE_BUFFER: u32 = 2304;

#[derive(Clone, Copy)]
pub enum Setting {
    /// A bit for each option that is on or off, by its `SO_*`.
    Switches,
    /// In nanoseconds, as is the next.
    ReceiveTimeout,
    SendTimeout,
    ReceiveBuffer,
    SendBuffer,
    LowWater,
    Priority,
    /// Bits that mean what the family says.
    FamilySwitches,
    LingerSeconds,
}

const SETTINGS: usize = Setting::LingerSeconds as usize + 1;

/// Every transfer reads these, so they have no lock.
pub struct Options([AtomicU64; SETTINGS]);

impl Default for Options {
    fn default() -> Self {
        let options = Self(Default::default());
        options.set(Setting::ReceiveTimeout, Self::NO_TIMEOUT);
        options.set(Setting::SendTimeout, Self::NO_TIMEOUT);
        options.set(Setting::ReceiveBuffer, DEFAULT_BUFFER.into());
        options.set(Setting::SendBuffer, DEFAULT_BUFFER.into());
        options.set(Setting::LowWater, 1);
        options
    }
}

impl Clone for Options {
    fn clone(&self) -> Self {
        Self(self.0.each_ref().map(|value| value.load(Relaxed).into()))
    }
}

impl Save for Options {
    fn save(&self, out: &mut Saver) -> Result<()> {
        out.put(&self.0.each_ref().map(|value| value.load(Relaxed)))
    }

    fn restore(input: &mut Restorer) -> Result<Self> {
        Ok(Self(input.take::<[u64; SETTINGS]>()?.map(AtomicU64::new)))
    }
}

impl Options {
    pub const NO_TIMEOUT: u64 = u64::MAX;

    #[inline]
    pub fn get(&self, setting: Setting) -> u64 {
        self.0[setting as usize].load(Relaxed)
    }

    pub fn set(&self, setting: Setting, value: u64) {
        self.0[setting as usize].store(value, Relaxed);
    }

    #[inline]
    pub fn is_on(&self, name: u32) -> bool {
        self.get(Setting::Switches) & 1 << name != 0
    }

    pub fn set_linger(&self, on: bool, seconds: u32) {
        self.switch(SO_LINGER, on);
        if on {
            self.set(Setting::LingerSeconds, seconds.into());
        }
    }

    pub fn switch(&self, name: u32, on: bool) {
        let switches = &self.0[Setting::Switches as usize];
        if on {
            switches.fetch_or(1 << name, Relaxed)
        } else {
            switches.fetch_and(!(1 << name), Relaxed)
        };
    }
}

fn is_switch(name: u32) -> bool {
    matches!(name, SO_REUSEADDR | SO_DONTROUTE | SO_BROADCAST | SO_KEEPALIVE | SO_OOBINLINE | SO_NO_CHECK | SO_PASSCRED)
}

pub fn number(value: impl Into<u64>) -> Vec<u8> {
    (value.into() as u32).as_bytes().into()
}

pub fn parse<T: FromBytes>(value: &[u8]) -> Result<T> {
    T::read_from_prefix(value).map(|(value, _)| value).map_err(|_| Errno::EINVAL)
}

fn parse_timeout(value: &[u8]) -> Result<u64> {
    let time: Timeval = parse(value)?;
    ensure!((time.fraction as u64) < SECOND / MICROSECOND, EDOM);
    Ok(match time.nanoseconds() {
        Ok(0) => Options::NO_TIMEOUT,
        Ok(timeout) => timeout,
        // Linux takes a negative time-out to mean "don't wait".
        Err(_) => 0,
    })
}

impl dyn Socket + '_ {
    /// getsockopt(2).
    pub fn any_option(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        let options = self.options();
        let timeout = |setting| Some(options.get(setting)).filter(|timeout| *timeout != Options::NO_TIMEOUT);
        let timeval = |setting| Timeval::from(timeout(setting).unwrap_or(0)).as_bytes().into();
        Ok(match name {
            _ if level != SOL_SOCKET || self.overrides_option(name) => self.option(level, name)?,
            _ if is_switch(name) => number(options.is_on(name)),
            SO_DOMAIN => number(self.family()),
            SO_TYPE => number(self.kind() as u32),
            SO_RCVBUF => number(options.get(Setting::ReceiveBuffer)),
            SO_SNDBUF => number(options.get(Setting::SendBuffer)),
            SO_RCVLOWAT => number(options.get(Setting::LowWater)),
            SO_SNDLOWAT => number(1u32),
            SO_PRIORITY => number(options.get(Setting::Priority)),
            SO_LINGER => [number(options.is_on(name)), number(options.get(Setting::LingerSeconds))].concat(),
            SO_RCVTIMEO_OLD | SO_RCVTIMEO_NEW => timeval(Setting::ReceiveTimeout),
            SO_SNDTIMEO_OLD | SO_SNDTIMEO_NEW => timeval(Setting::SendTimeout),
            _ => self.option(level, name)?,
        })
    }

    /// setsockopt(2).
    pub fn set_any_option(&self, level: u32, name: u32, value: &[u8]) -> Result<()> {
        if level != SOL_SOCKET || self.overrides_option(name) {
            return self.set_option(level, name, value);
        }
        let (options, number) = (self.options(), parse::<u32>(value)?);
        let buffer = |least: u32| u64::from((number.min(MAX_BUFFER) * 2).max(least));
        match name {
            _ if is_switch(name) => options.switch(name, number != 0),
            SO_RCVBUF => options.set(Setting::ReceiveBuffer, buffer(MIN_RECEIVE_BUFFER)),
            SO_SNDBUF => {
                host::change(self.stream(), &Change::Capacity(buffer(MIN_SEND_BUFFER)))?;
                options.set(Setting::SendBuffer, buffer(MIN_SEND_BUFFER));
            }
            SO_RCVLOWAT => options.set(Setting::LowWater, number.clamp(1, i32::MAX as u32).into()),
            SO_PRIORITY => options.set(Setting::Priority, number.into()),
            SO_LINGER => {
                let [on, seconds] = parse::<[u32; 2]>(value)?;
                options.set_linger(on != 0, seconds);
            }
            SO_RCVTIMEO_OLD | SO_RCVTIMEO_NEW => options.set(Setting::ReceiveTimeout, parse_timeout(value)?),
            SO_SNDTIMEO_OLD | SO_SNDTIMEO_NEW => options.set(Setting::SendTimeout, parse_timeout(value)?),
            _ => return self.set_option(level, name, value),
        }
        Ok(())
    }
}
