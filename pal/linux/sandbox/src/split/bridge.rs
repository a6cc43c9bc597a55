//! The streams that cross into a split sandbox.
//!
//! A Unix socket could carry descriptors, so the sandbox gets another, and the deputy copies the bytes alone.

use super::{Inode, Refusal};
use crate::channel;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{self, FileType, OFlags};
use rustix::io::{Errno, Result, fcntl_dupfd_cloexec};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketType, sockopt};
use std::os::fd::OwnedFd;

/// The file systems of pidfds, and of counters, watchers and the like. Some kernels call those regular files.
const NOT_FILES: [i64; 2] = [0x5049_4446, 0x0904_1934];
const BUFFER: usize = 64 << 10;
const INNER: usize = 0;
const OUTER: usize = 1;

/// What the new sandbox gets for each of `streams`, and the bridges that this takes.
pub fn admit(streams: Vec<OwnedFd>) -> std::result::Result<(Vec<OwnedFd>, Vec<Bridge>), Refusal> {
    let (mut admitted, mut bridges) = (Vec::<OwnedFd>::new(), Vec::new());
    let inodes = streams.iter().map(Inode::of).collect::<Result<Vec<_>>>()?;
    for (stream, inode) in streams.into_iter().zip(&inodes) {
        let flags = fs::fcntl_getfl(&stream)?;
        let is_usable = match FileType::from_raw_mode(fs::fstat(&stream)?.st_mode) {
            _ if flags.contains(OFlags::PATH) => false,
            FileType::RegularFile => !NOT_FILES.contains(&fs::fstatfs(&stream)?.f_type),
            FileType::Fifo | FileType::CharacterDevice => true,
            FileType::Socket => {
                sockopt::socket_type(&stream)? == SocketType::STREAM && !sockopt::socket_acceptconn(&stream)?
            }
            _ => false,
        };
        if !is_usable {
            return Err(Refusal::new(Errno::OPNOTSUPP, "", "only files, pipes, terminals and connections can be kept"));
        } else if sockopt::socket_domain(&stream) != Ok(AddressFamily::UNIX) {
            admitted.push(stream);
        } else if let Some((earlier, _)) = admitted.iter().zip(&inodes).find(|(_, earlier)| *earlier == inode) {
            admitted.push(fcntl_dupfd_cloexec(earlier, 0)?);
        } else {
            let (bridge, inside) = Bridge::to(stream)?;
            fs::fcntl_setfl(&inside, flags & OFlags::NONBLOCK)?;
            bridges.push(bridge);
            admitted.push(inside);
        }
    }
    Ok((admitted, bridges))
}

/// What comes from one end.
#[derive(Default)]
struct Flow {
    held: Vec<u8>,
    has_ended: bool,
}

pub struct Bridge {
    ends: [OwnedFd; 2],
    flows: [Flow; 2],
}

impl Bridge {
    /// Also gives the socket that stands for `outer` in the new sandbox.
    pub fn to(outer: OwnedFd) -> Result<(Self, OwnedFd)> {
        let [inner, inside] = channel::byte_pair()?;
        Ok((Self { ends: [inner, outer], flows: Default::default() }, inside))
    }

    /// What it waits for.
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let flowing = [INNER, OUTER].into_iter().filter(|&from| !self.flows[from].has_ended);
        flowing.map(|from| match self.flows[from].held.is_empty() {
            true => PollFd::new(&self.ends[from], PollFlags::IN),
            false => PollFd::new(&self.ends[1 - from], PollFlags::OUT),
        })
    }

    /// Moves a buffer each way if that takes no waiting, and says whether anything left the sandbox.
    pub fn advance(&mut self) -> bool {
        if self.is_closed_inside() {
            self.flows[OUTER].has_ended = true;
        }
        self.carry(OUTER);
        self.carry(INNER)
    }

    pub fn is_open(&self) -> bool {
        !self.flows[INNER].has_ended || !self.flows[OUTER].has_ended && !self.is_closed_inside()
    }

    fn is_closed_inside(&self) -> bool {
        poll(&mut [PollFd::new(&self.ends[INNER], PollFlags::empty())], Some(&Timespec::default())) == Ok(1)
    }

    fn carry(&mut self, from: usize) -> bool {
        if self.flows[from].has_ended {
            return false;
        }
        if self.flows[from].held.is_empty() {
            let mut buffer = [0; BUFFER];
            // With no room for them, the kernel closes any descriptors.
            match net::recv(&self.ends[from], &mut buffer, RecvFlags::DONTWAIT) {
                Ok((len @ 1.., _)) => self.flows[from].held.extend(&buffer[..len]),
                Err(Errno::AGAIN) => return false,
                _ => {
                    self.flows[from].has_ended = true;
                    // Others may share the outer socket, so closing mustn't become a shutdown.
                    if from == OUTER || !self.is_closed_inside() {
                        let _ = net::shutdown(&self.ends[1 - from], Shutdown::Write);
                    }
                    return false;
                }
            }
        }
        let flow = &mut self.flows[from];
        let sent = net::send(&self.ends[1 - from], &flow.held, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        match sent {
            Ok(len) => drop(flow.held.drain(..len)),
            Err(Errno::AGAIN) => {}
            Err(_) => {
                flow.has_ended = true;
                if from == INNER {
                    let _ = net::shutdown(&self.ends[INNER], Shutdown::Read);
                }
            }
        }
        sent.is_ok()
    }
}
