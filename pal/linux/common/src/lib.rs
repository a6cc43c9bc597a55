//! What the Linux PAL and its reference monitor share: their protocol, the seccomp table, and raw host calls.

#![no_std]

pub mod allowed;
pub mod boot;
pub mod datagram;
pub mod enclave;
pub mod files;
pub mod filter;
pub mod message;
pub mod network;
pub mod protocol;
pub mod sys;
