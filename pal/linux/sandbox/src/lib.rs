//! The outside of the Linux PAL: what `graphene-run` calls to build a sandbox and see it to its end.

mod plan;

pub use plan::*;
