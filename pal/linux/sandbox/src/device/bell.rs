//! A socket that polls as a device does, and carries none of its data.

use crate::channel;
use rustix::event::PollFlags;
use rustix::io::{Result, ioctl_fionread};
use rustix::net::{self, RecvFlags, SendFlags, sockopt};
use std::os::fd::OwnedFd;

/// More than a quarter of the smallest buffer, and so enough to make a socket poll as full.
const BALLAST: usize = 4096;

pub struct Bell {
    /// The guest has this end too. If it reads or writes there, it misleads only itself.
    pub shown: OwnedFd,
    pub far: OwnedFd,
}

impl Bell {
    pub fn new() -> Result<Self> {
        let [shown, far] = channel::byte_pair()?;
        sockopt::set_socket_send_buffer_size(&shown, 0).map(|()| Self { shown, far })
    }

    /// A device that has failed or hung up is ready for both, since the next call will tell.
    pub fn show(&self, state: PollFlags) {
        let is_ready = |interest| state.intersects(interest | PollFlags::ERR | PollFlags::HUP);
        let unread = |end| ioctl_fionread(end).map_or(0, |len| BALLAST.min(len as usize));
        let put = |end, len| _ = net::send(end, &[0; BALLAST][..len], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        let take = |end, len| _ = net::recv(end, &mut [0; BALLAST][..len], RecvFlags::DONTWAIT);
        // A new byte comes before the old one goes, which is an edge for an epoll and no gap for a poll.
        let old = unread(&self.shown);
        if is_ready(PollFlags::IN) {
            put(&self.far, 1);
        }
        if old > 0 {
            take(&self.shown, old);
        }
        match (is_ready(PollFlags::OUT), unread(&self.far)) {
            (false, 0) => put(&self.shown, BALLAST),
            (true, len @ 1..) => take(&self.far, len),
            _ => {}
        }
    }
}
