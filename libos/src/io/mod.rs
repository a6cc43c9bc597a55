//! Descriptors.

use crate::task::Task;

pub fn open_standard_streams(_task: &Task) {}

pub fn close_on_exec(_task: &Task) {}

pub fn close_all(_task: &Task) {}
