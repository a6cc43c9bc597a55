//! How the picoprocesses of a sandbox keep up one Linux, as state machines with no I/O.

#![no_std]
