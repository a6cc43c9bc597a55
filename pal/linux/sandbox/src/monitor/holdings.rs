//! What only the kernel knows of a descriptor, from its `fdinfo`. A checkpoint needs it.

use super::FD_INFO;
use super::reply::Reply;
use crate::os;
use pal_abi::{Extent, FileEvents, Holding, Lock, LockKind, LockOwner, Readiness, WatchFlags};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, sockopt};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

pub fn list(stream: &OwnedFd, first: u32) -> Result<Reply> {
    let info = std::fs::read_to_string(format!("{FD_INFO}/{}", stream.as_raw_fd())).map_err(|_| Errno::IO)?;
    Reply::encoded(&info.lines().filter_map(parse).skip(first as usize).take(Holding::AT_ONCE).collect::<Vec<_>>())
}

fn parse(line: &str) -> Option<Holding> {
    let field = |name: &str| line.split_once(name)?.1.split_whitespace().next();
    let hex = |name| u64::from_str_radix(field(name)?, 16).ok();
    Some(match line.split([':', ' ']).next()? {
        "eventfd-count" => Holding::Count(hex("count:")?),
        "ticks" => Holding::Count(field("ticks:")?.parse().ok()?),
        "inotify" => Holding::FileWatch {
            number: hex("wd:")? as u32,
            events: FileEvents::from_bits_truncate(hex(" mask:")? as u32),
        },
        "tfd" => {
            let events = hex("events:")? as u32;
            let options = [
                (libc::EPOLLET, WatchFlags::EDGE),
                (libc::EPOLLONESHOT, WatchFlags::ONCE),
                (libc::EPOLLEXCLUSIVE, WatchFlags::EXCLUSIVE),
            ];
            let flags =
                options.into_iter().filter(|(bit, _)| events & *bit as u32 != 0).map(|(_, flag)| flag).collect();
            let interest = Readiness::from_bits_retain(events & 0xffff);
            Holding::Member {
                handle: field("tfd:")?.parse().ok()?,
                inode: hex("ino:")?,
                interest,
                flags,
                key: hex("data:")?,
            }
        }
        "lock" => {
            let [_, _, owner, _, kind, _, _, start, end] = *line.split_whitespace().collect::<Vec<_>>() else {
                return None;
            };
            let owner = [("FLOCK", LockOwner::WholeFile), ("OFDLCK", LockOwner::Stream)]
                .into_iter()
                .find(|it| it.0 == owner)?
                .1;
            let offset: u64 = start.parse().ok()?;
            let extent = Extent { offset, len: end.parse().map_or(0, |last: u64| last.saturating_sub(offset) + 1) };
            Holding::Lock(Lock {
                owner,
                kind: if kind == "WRITE" { LockKind::Exclusive } else { LockKind::Shared },
                extent,
            })
        }
        _ => return None,
    })
}

pub fn peek_from(pipe: &OwnedFd, offset: Option<u32>) -> Result<Reply> {
    if sockopt::socket_domain(pipe)? != AddressFamily::UNIX {
        return Err(Errno::BADF);
    }
    let offset = offset.map_or(Ok(-1), i32::try_from).map_err(|_| Errno::INVAL)?;
    os::set_peek_offset(pipe.as_fd(), offset).map(Reply::done)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_lines_are_read() {
        let lock = Lock { owner: LockOwner::Stream, kind: LockKind::Shared, extent: Extent { offset: 5, len: 10 } };
        assert_eq!(parse("lock:\t1: OFDLCK ADVISORY  READ -1 00:13:11691 5 14"), Some(Holding::Lock(lock)));
        assert_eq!(parse("eventfd-count:               1f"), Some(Holding::Count(31)));
        assert_eq!(parse("eventfd-id: 7"), None);
        let (interest, flags) = (Readiness::READ | Readiness::ERROR | Readiness::HANG_UP, WatchFlags::EDGE);
        assert_eq!(
            parse("tfd:       12 events: 80000019 data:               ff  pos:0 ino:2a sdev:8"),
            Some(Holding::Member { handle: 12, inode: 42, interest, flags, key: 255 })
        );
    }
}
