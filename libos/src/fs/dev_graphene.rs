//! `/dev/graphene`: what a program can ask of Graphene itself.

use alloc::sync::Arc;

pub(super) const ENTRIES: &[(&str, super::dev::Make)] =
    &[("checkpoint", || Arc::new(crate::checkpoint::WarmFile)), ("split", || Arc::new(crate::split::SplitFile))];
