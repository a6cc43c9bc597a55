//! Sockets.

use super::Call;
use crate::syscall::net::{connection, options, transfer};

pub const CALLS: &[Call] = calls![
    connection::socket = "Unix, TCP, UDP, and enough of NETLINK_ROUTE to list interfaces",
    connection::socketpair,
    connection::bind,
    connection::listen = "on a Unix socket, a short backlog admits more connections than it says",
    connection::accept,
    connection::accept4,
    connection::connect,
    connection::shutdown = "after fork, SHUT_WR on a bound or connected Unix datagram socket holds in one process only",
    connection::getsockname,
    connection::getpeername,
    options::getsockopt,
    options::setsockopt = "no filters, time stamps, multicast groups or SO_PEEK_OFF; SO_LINGER never waits; IP_RECVERR has no effect; after fork, a time-out or a Unix socket's option changes in one process only",
    transfer::sendto =
        "MSG_OOB on TCP only; of the IP control messages, only the local address, hop limit and traffic class",
    transfer::recvfrom =
        "MSG_OOB on TCP only; of the IP control messages, only the local address, hop limit and traffic class",
    transfer::sendmsg =
        "MSG_OOB on TCP only; of the IP control messages, only the local address, hop limit and traffic class",
    transfer::recvmsg =
        "MSG_OOB on TCP only; of the IP control messages, only the local address, hop limit and traffic class",
    transfer::sendmmsg =
        "MSG_OOB on TCP only; of the IP control messages, only the local address, hop limit and traffic class",
    transfer::recvmmsg =
        "MSG_OOB on TCP only; of the IP control messages, only the local address, hop limit and traffic class",
];
