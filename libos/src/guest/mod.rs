//! Guest memory. It is copied, never borrowed: another thread may change or unmap it at any moment.

mod copy;
mod pointer;
mod vector;

pub use copy::*;
pub use pointer::*;
pub use vector::*;
