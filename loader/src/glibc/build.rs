//! `graphene libc build`: runs the recipe on the distribution's source, and installs what it makes.

use super::store::{self, CURRENT, Installed, RECIPE};
use crate::caller::Caller;
use crate::error::{Error, Result, fail, reason};
use crate::text::{say, show};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Where `glibc-source` puts its files.
const SOURCE: &str = "/usr/src/glibc";

/// Each command or file that the recipe needs, and its package.
const NEEDS: [(&str, &str); 10] = [
    ("gcc", "gcc"),
    ("make", "make"),
    ("gawk", "gawk"),
    ("bison", "bison"),
    ("python3", "python3"),
    ("patch", "patch"),
    ("xz", "xz-utils"),
    ("objdump", "binutils"),
    ("/usr/include/stdio.h", "libc6-dev"),
    ("/usr/include/linux/version.h", "linux-libc-dev"),
];

/// Roughly how many files the recipe compiles.
const OBJECTS: usize = 2200;

/// The distribution's source.
struct Source {
    tarball: PathBuf,
    version: String,
}

impl Source {
    fn find() -> Option<Self> {
        // The first line is `glibc (VERSION) ...`.
        let changelog = BufReader::new(File::open(Path::new(SOURCE).join("debian/changelog")).ok()?);
        let version = changelog.lines().next()?.ok()?.split(['(', ')']).nth(1)?.to_owned();
        let tarball = Path::new(SOURCE).join(format!("glibc-{}.tar.xz", version.split('-').next()?));
        tarball.is_file().then_some(Self { tarball, version })
    }
}

/// Builds, unless the cache has this source's build already, and makes that the one in use.
pub fn install(caller: &Caller) -> Result<Installed> {
    let Some(store) = store::directory(caller) else {
        fail!("there is no home directory to keep the patched glibc in; set HOME or XDG_CACHE_HOME");
    };
    let Some(source) = Source::find() else {
        return Installed::find(caller).ok_or_else(|| lacking(&[vec!["glibc-source"], missing_packages()].concat()));
    };
    let unwritable = |error| Error(format!("can't write in {}: {}; set XDG_CACHE_HOME", show(&store), reason(&error)));
    let destination = store.join(&source.version);
    // What is unfinished has a name of its own, so builds can be interrupted, or run at once.
    let unfinished = store.join(format!("unfinished-{}", std::process::id()));
    if Installed::at(&destination).is_none() {
        let missing = missing_packages();
        if !missing.is_empty() {
            return Err(lacking(&missing));
        }
        say(&format!("building glibc {} with Graphene's patches; it takes a few minutes", show(&source.version)));
        if !run_recipe(&source, &unfinished).map_err(unwritable)? {
            fail!("glibc didn't build; the end of {} says why", show(unfinished.join("log")));
        }
        if Installed::at(&destination).is_none() {
            let _ = fs::remove_dir_all(&destination);
            fs::rename(unfinished.join("out"), &destination).map_err(unwritable)?;
        }
        fs::remove_dir_all(&unfinished).map_err(unwritable)?;
    }
    if store.join(CURRENT).read_link().ok().is_none_or(|current| current != Path::new(&source.version)) {
        let linked = std::os::unix::fs::symlink(&source.version, &unfinished);
        linked.and_then(|()| fs::rename(&unfinished, store.join(CURRENT))).map_err(unwritable)?;
    }
    Installed::find(caller).ok_or_else(|| Error(format!("{} was removed meanwhile; try again", show(&destination))))
}

fn missing_packages() -> Vec<&'static str> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_there = |name: &str| std::env::split_paths(&path).any(|directory| directory.join(name).is_file());
    NEEDS.iter().filter(|(name, _)| !is_there(name)).map(|(_, package)| *package).collect()
}

fn lacking(packages: &[&str]) -> Error {
    Error(format!("the patched glibc needs more packages; on Debian: sudo apt-get install {}", packages.join(" ")))
}

/// Leaves `log` in `directory`, and `out` too if it gives true.
fn run_recipe(source: &Source, directory: &Path) -> io::Result<bool> {
    fs::create_dir_all(directory)?;
    RECIPE.iter().try_for_each(|(name, text)| fs::write(directory.join(name), text))?;
    let mut log = File::create(directory.join("log"))?;
    let mut shell = Command::new("/bin/sh");
    shell.arg(directory.join("build")).arg(&source.tarball).arg(directory.join("out"));
    let mut recipe = shell.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log.try_clone()?).spawn()?;
    let mut compiled = 0;
    for line in BufReader::new(recipe.stdout.take().expect("it is piped")).split(b'\n').map_while(io::Result::ok) {
        let line = String::from_utf8_lossy(&line);
        // A full disk fails the recipe too, and it must be read to its end.
        let _ = log.write_all(format!("{line}\n").as_bytes());
        if let Some(step) = line.strip_prefix("step: ") {
            say(step);
        } else if line.contains(".os -MD ") {
            compiled += 1;
            if compiled % (OBJECTS / 10) == 0 && compiled < OBJECTS {
                say(&format!("compiling: {}%", 100 * compiled / OBJECTS));
            }
        }
    }
    Ok(recipe.wait()?.success())
}

/// The version of the host's own glibc, if that is later than `installed`'s: it may have security fixes.
pub fn later_host_version(installed: &Installed) -> Option<String> {
    let output = Command::new("dpkg-query").args(["--show", "--showformat=${Version}", "libc6:amd64"]).output().ok()?;
    let host = String::from_utf8(output.stdout).ok()?;
    let comparison = Command::new("dpkg").args(["--compare-versions", &host, "gt", &installed.version()]).output();
    comparison.ok()?.status.success().then_some(host)
}
