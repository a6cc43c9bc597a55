//! Runs a program in a sandbox.

// Rust's own start-up would ignore SIGPIPE and reopen closed standard streams, and the guest must inherit both.
#![no_main]

// SAFETY: with `no_main`, nothing else defines `main`.
#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    graphene::commands::run::main().into()
}
