//! Sockets.

use super::Call;
use crate::syscall::net::{connection, options, transfer};

pub const CALLS: &[Call] = calls![
    connection::socket = "AF_UNIX, and AF_NETLINK for `mq_notify` only",
    connection::socketpair,
    connection::bind,
    connection::listen = "a short backlog admits more connections than it says",
    connection::accept,
    connection::accept4,
    connection::connect,
    connection::shutdown,
    connection::getsockname,
    connection::getpeername,
    options::getsockopt,
    options::setsockopt = "no filters, time stamps or SO_PEEK_OFF; a change after fork holds in that process only",
    transfer::sendto = "no MSG_OOB",
    transfer::recvfrom = "no MSG_OOB",
    transfer::sendmsg = "no MSG_OOB",
    transfer::recvmsg = "no MSG_OOB",
    transfer::sendmmsg = "no MSG_OOB",
    transfer::recvmmsg = "no MSG_OOB",
];
