//! Builds C guests.

use crate::{Job, Outcome, repository};
use std::path::Path;

/// A C library, and a way to link with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub name: &'static str,
    compiler: &'static [&'static str],
}

impl Link {
    pub const DYNAMIC: Self = Self { name: "dynamic", compiler: &["gcc", "-fPIE", "-pie"] };
    pub const STATIC: Self = Self { name: "static", compiler: &["gcc", "-static"] };
    pub const ALL: [Self; 6] = [
        Self::DYNAMIC,
        Self::STATIC,
        Self { name: "no-pie", compiler: &["gcc", "-fno-PIE", "-no-pie"] },
        Self { name: "static-pie", compiler: &["gcc", "-fPIE", "-static-pie"] },
        Self { name: "musl", compiler: &["musl-gcc"] },
        Self { name: "musl-static", compiler: &["musl-gcc", "-static"] },
    ];
}

/// Guests pass bad arguments on purpose, which a fortified C library would catch before the system call.
const FLAGS: [&str; 7] = ["-O1", "-g", "-Wall", "-Werror", "-pthread", "-D_GNU_SOURCE=", "-U_FORTIFY_SOURCE"];

/// Compiles a C file, which can include `check.h`. Both paths are absolute.
pub fn compile(source: &Path, output: &Path, link: Link, flags: &[String]) -> Outcome {
    let compiler = Job::new(link.compiler[0], &repository().join("tests/guests")).env("PATH", "/usr/bin:/bin");
    compiler.args(&link.compiler[1..]).args(FLAGS).arg("-I.").arg(source).arg("-o").arg(output).args(flags).run()
}
