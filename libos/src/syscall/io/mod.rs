//! Calls on descriptors.

pub mod aio;
pub mod control;
pub mod descriptor;
pub mod epoll;
pub mod event;
pub mod poll;
pub mod splice;
pub mod storage;
pub mod transfer;
