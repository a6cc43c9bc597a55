//! Finding a program's libraries as the dynamic loader would, and without running anything.

use super::elf::{self, Object};
use crate::error::{Result, fail};
use crate::text::show;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// Where the dynamic loader looks last.
pub const USUAL: [&str; 6] =
    ["/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib"];
/// As on Linux.
const MAX_SCRIPTS: usize = 5;

/// Reads each file once.
pub struct Linker {
    directories: Vec<PathBuf>,
    objects: BTreeMap<PathBuf, Rc<Object>>,
    /// What each name means in `directories`.
    usual: BTreeMap<String, Option<PathBuf>>,
}

/// The program at a path, or with a name on `PATH`.
pub fn find_program(name: &Path) -> PathBuf {
    let search = std::env::var_os("PATH").filter(|_| name.components().count() == 1).unwrap_or_default();
    let found = std::env::split_paths(&search).map(|directory| directory.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| name.into())
}

/// The file that is loaded for `program`: itself, or the interpreter of a script.
pub fn behind_scripts(program: &Path) -> Result<PathBuf> {
    let mut path = program.to_owned();
    for _ in 0..=MAX_SCRIPTS {
        let head = elf::head(&path, 256)?;
        let Some(rest) = head.strip_prefix(b"#!") else { return Ok(path) };
        let rest = String::from_utf8_lossy(rest);
        let mut words = rest.lines().next().unwrap_or_default().split_whitespace();
        path = match words.next().unwrap_or_default() {
            env if env.ends_with("/env") => {
                find_program(words.find(|word| !word.contains(['-', '='])).unwrap_or(env).as_ref())
            }
            interpreter => interpreter.into(),
        };
    }
    fail!("{} lies behind too many #! lines", show(program))
}

fn first_in<'a>(directories: impl IntoIterator<Item = &'a PathBuf>, name: &str) -> Option<PathBuf> {
    directories.into_iter().map(|directory| directory.join(name)).find(|path| elf::is_native(path))
}

impl Linker {
    pub fn new() -> Self {
        let lists = fs::read_dir("/etc/ld.so.conf.d").into_iter().flatten().flatten().map(|entry| entry.path());
        let mut lists: Vec<_> = lists.chain(["/etc/ld.so.conf".into()]).collect();
        lists.sort();
        let listed = lists.iter().filter_map(|list| fs::read_to_string(list).ok()).collect::<Vec<_>>().join("\n");
        let own = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
        let directories =
            own.split(':').chain(listed.lines()).map(str::trim).filter(|line| line.starts_with('/')).chain(USUAL);
        Self { directories: directories.map(PathBuf::from).collect(), objects: BTreeMap::new(), usual: BTreeMap::new() }
    }

    fn object(&mut self, path: &Path) -> Result<Rc<Object>> {
        if !self.objects.contains_key(path) {
            let object = match path.canonicalize() {
                Ok(real) if real != path => self.object(&real)?,
                _ => Object::read(path)?.into(),
            };
            self.objects.insert(path.into(), object);
        }
        Ok(self.objects[path].clone())
    }

    /// The program and all that it needs, and the names of libraries that aren't there.
    pub fn load(&mut self, program: &Path) -> Result<(Vec<Rc<Object>>, BTreeSet<String>)> {
        let program = self.object(program)?;
        let (mut objects, mut seen, mut missing) = (vec![program.clone()], BTreeSet::new(), BTreeSet::new());
        let mut next = 0;
        while let Some(object) = objects.get(next).cloned() {
            // musl's loader is its C library too.
            let is_musl = |name: &str| name == "libc.so" && program.needed.iter().any(|name| name.contains("ld-musl"));
            for name in object.needed.iter().filter(|name| !is_musl(name) && seen.insert(name.to_string())) {
                let path = first_in(object.search_path.iter().chain(&program.search_path), name).or_else(|| {
                    self.usual.entry(name.clone()).or_insert_with(|| first_in(&self.directories, name)).clone()
                });
                match path.and_then(|path| self.object(&path).ok()) {
                    Some(library) if objects.iter().any(|known| Rc::ptr_eq(known, &library)) => {}
                    Some(library) => objects.push(library),
                    None => _ = missing.insert(name.clone()),
                }
            }
            next += 1;
        }
        Ok((objects, missing))
    }
}
