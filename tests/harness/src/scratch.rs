//! A directory for one test.

use crate::{Job, Link, Mode, compile, executable};
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// Holds `work`, where commands start and relative paths do too, and `home`. It is removed when dropped.
pub struct Scratch {
    root: PathBuf,
    _directory: TempDir,
}

impl Default for Scratch {
    fn default() -> Self {
        let mut builder = tempfile::Builder::new();
        let directory = builder.prefix("graphene-test-").permissions(Permissions::from_mode(0o755)).tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        for name in ["work", "home"] {
            fs::create_dir(root.join(name)).unwrap();
        }
        Self { root, _directory: directory }
    }
}

impl Scratch {
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn work(&self) -> PathBuf {
        self.root.join("work")
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.work().join(name)
    }

    /// Writes a file, and makes the directories above it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn write_executable(&self, name: &str, content: impl AsRef<[u8]>) {
        self.write(name, content);
        fs::set_permissions(self.path(name), Permissions::from_mode(0o755)).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Builds the program `name` from C source.
    #[track_caller]
    pub fn compile(&self, name: &str, source: &str, link: Link, flags: &[String]) {
        let file = format!("{name}.c");
        self.write(&file, source);
        compile(&self.path(file), &self.path(name), link, flags).success();
    }

    /// A command outside any sandbox.
    pub fn native(&self, program: impl AsRef<OsStr>) -> Job {
        let job = Job::new(program, &self.work());
        job.env("PATH", "/usr/bin:/bin:/usr/sbin:/sbin").env("LANG", "C.UTF-8").env("HOME", self.root.join("home"))
    }

    /// `graphene-run`, ready for flags and a program.
    pub fn launcher(&self, mode: Mode) -> Job {
        mode.select(self.product("graphene-run"))
    }

    /// `graphene`, ready for a subcommand.
    pub fn tool(&self) -> Job {
        self.product("graphene")
    }

    /// It gets the user's own cache, where the patched glibc is.
    fn product(&self, name: &str) -> Job {
        let in_home = || std::env::home_dir().unwrap_or_default().join(".cache").into();
        self.native(executable(name)).env("XDG_CACHE_HOME", std::env::var_os("XDG_CACHE_HOME").unwrap_or_else(in_home))
    }
}
