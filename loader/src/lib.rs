//! Runs unmodified Linux programs in a sandbox, on a library OS.
