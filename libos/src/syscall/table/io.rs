//! Descriptors, pipes and readiness.

use super::Call;

pub const CALLS: &[Call] = calls![];
