//! Paths, directories and metadata.

use super::Call;

pub const CALLS: &[Call] = calls![];
