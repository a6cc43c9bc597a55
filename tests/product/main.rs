//! Tests of Graphene as a user meets it, where Linux is no oracle. See docs/testing.md.

mod audit;
mod bad_input;
mod checkpoints;
mod command_line;
mod compat;
mod containers;
mod deaths;
mod debugging;
mod devices;
mod examples;
mod fuzz;
mod glibc;
mod hints;
mod image;
mod images;
mod import;
mod init;
mod launcher;
mod limits;
mod manual;
mod named;
mod network;
mod policy;
mod sgx;
mod sockets;
mod splitting;
mod terminal;
mod tracing;
mod unsafe_budget;
mod vaults;

use harness::{Job, Mode, Scratch};

/// The two ways in which the host enforces a policy.
const ROUTES: [Mode; 2] = [Mode::Rewrite, Mode::NoNamespaces];

/// `graphene-run` in its default mode, with the words of `line`.
fn launch(scratch: &Scratch, line: &str) -> Job {
    scratch.launcher(Mode::Rewrite).args(line.split_whitespace())
}

/// Words that run `script` in a shell that stops at the first failure.
fn shell(script: &str) -> [&str; 3] {
    ["bash", "-euc", script]
}

fn python(code: &str) -> [&str; 4] {
    [harness::PYTHON, "-u", "-c", code]
}
