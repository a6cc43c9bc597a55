//! The hub and its sessions, with no enclave around them.

mod files;
mod pipes;
mod seeded;
mod sessions;
mod world;
