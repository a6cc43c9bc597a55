//! Links a package of this workspace as a freestanding image, for a build script to embed.
//!
//! A nested cargo compiles the package with `--cfg freestanding`, in the profile `image` for a release build and
//! `image-dev` otherwise. Under clippy nothing is linked, and the image is an empty file.

use goblin::elf::{Elf, program_header, reloc};
use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const TARGET: &str = "x86_64-unknown-linux-gnu";

/// Links the library of `package` as a shared object whose ELF entry point is `entry_symbol`. Gives its path.
///
/// # Panics
/// If it doesn't build, or needs more of a loader than relative relocations.
pub fn cdylib(package: &str, entry_symbol: &str) -> PathBuf {
    shared_object(package, entry_symbol, Vec::new())
}

/// The same, and in a release build the linker script `order` places its functions, by their names in Rust's v0 mangling.
///
/// # Panics
/// As [`cdylib`] does.
pub fn ordered_cdylib(package: &str, entry_symbol: &str, order: &Path) -> PathBuf {
    if variable("PROFILE") != "release" {
        return cdylib(package, entry_symbol);
    }
    println!("cargo::rerun-if-changed={}", order.display());
    // Cargo notices a change of flags, and none in a file that they name.
    let version =
        BuildHasherDefault::<DefaultHasher>::default().hash_one(fs::read(order).expect("the script is there"));
    let flags = [
        "-Csymbol-mangling-version=v0".into(),
        format!("-Clink-arg=-T{}", order.display()),
        format!("--cfg=order_{version:x}"),
    ];
    shared_object(package, entry_symbol, flags.into())
}

fn shared_object(package: &str, entry_symbol: &str, mut flags: Vec<String>) -> PathBuf {
    flags.extend(["-Clink-arg=-Wl,-Bsymbolic".into(), format!("-Clink-arg=-Wl,-e,{entry_symbol}")]);
    link(package, &format!("lib{}.so", package.replace('-', "_")), &["--lib", "--crate-type", "cdylib"], &flags)
}

/// Links the binary that is named after `package` as a static PIE, which must relocate itself. Gives its path.
///
/// # Panics
/// As [`cdylib`] does.
pub fn static_pie(package: &str) -> PathBuf {
    link(package, package, &["--bin", package], &["-Clink-arg=-static-pie".into()])
}

fn link(package: &str, file: &str, selection: &[&str], flags: &[String]) -> PathBuf {
    let out_dir = PathBuf::from(variable("OUT_DIR"));
    let image = out_dir.join(file);
    // Clippy's runs of a build script have an `OUT_DIR` of their own, so a real build never sees this file.
    if env::var("RUSTC_WORKSPACE_WRAPPER").is_ok_and(|wrapper| wrapper.ends_with("clippy-driver")) {
        println!("cargo::rerun-if-changed=build.rs");
        fs::write(&image, []).expect("OUT_DIR is writable");
        return image;
    }

    let profile = if variable("PROFILE") == "release" { "image" } else { "image-dev" };
    let target_dir = shared_target_dir(&out_dir);
    let mut cargo = Command::new(variable("CARGO"));
    // They describe the calling package. `ring` watches them, and would be compiled again for each caller.
    let is_callers = |name: &str| {
        ["CARGO_PKG_", "CARGO_CFG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.starts_with(prefix))
            || ["OUT_DIR", "DEBUG", "OPT_LEVEL", "PROFILE", "TARGET", "HOST"].contains(&name)
    };
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_callers)) {
        cargo.env_remove(name);
    }
    let status = cargo
        .args(["rustc", "--quiet", "--locked", "--package", package, "--profile", profile, "--target", TARGET])
        .args(selection)
        .arg("--target-dir")
        .arg(&target_dir)
        .args(["--", "--cfg", "freestanding"])
        .args(["-nostdlib", "-Wl,-z,defs", "-Wl,-z,norelro"].map(|argument| format!("-Clink-arg={argument}")))
        .args(flags)
        // The caller's flags could bring in AVX, or a coverage runtime that needs a C library.
        .env("CARGO_ENCODED_RUSTFLAGS", "")
        .env("CFLAGS_x86_64_unknown_linux_gnu", "-fno-stack-protector -U_FORTIFY_SOURCE")
        .env("CARGO_BUILD_BUILD_DIR", &target_dir)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cargo can be run");
    assert!(status.success(), "the image of `{package}` didn't build");

    let built = target_dir.join(TARGET).join(profile).join(file);
    watch_sources(&built.with_extension("d"));
    let bytes = fs::read(&built).expect("cargo wrote the image");
    if let Err(problem) = check(&bytes) {
        panic!("the image of `{package}` isn't freestanding: {problem}");
    }
    fs::write(&image, bytes).expect("OUT_DIR is writable");
    image
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} isn't set: call this from a build script"))
}

/// One directory for all build scripts, so that dependencies compile once. Cargo's lock makes them take turns.
fn shared_target_dir(out_dir: &Path) -> PathBuf {
    let build = out_dir.ancestors().take(4).find(|directory| directory.ends_with("build"));
    build.and_then(Path::parent).unwrap_or(out_dir).join("images")
}

/// Asks to be run again when a source in cargo's dependency file changes, or a manifest above one.
fn watch_sources(dependency_file: &Path) {
    let rule = fs::read_to_string(dependency_file).expect("cargo wrote a dependency file").replace("\\ ", "\0");
    let mut watched = BTreeSet::new();
    for source in rule.split_whitespace().skip(1).map(|word| PathBuf::from(word.replace('\0', " "))) {
        let manifests = source.ancestors().flat_map(|above| [above.join("Cargo.toml"), above.join("Cargo.lock")]);
        watched.extend(manifests.filter(|manifest| manifest.is_file()));
        watched.insert(source);
    }
    for path in watched {
        println!("cargo::rerun-if-changed={}", path.display());
    }
}

/// Says what keeps `image` from running with no loader but one that applies relative relocations.
pub fn check(image: &[u8]) -> Result<(), String> {
    let elf = Elf::parse(image).map_err(|error| error.to_string())?;
    if let Some(library) = elf.libraries.first().or(elf.interpreter.as_ref()) {
        return Err(format!("it needs {library}; look for the `libc` crate among its dependencies"));
    }
    if let Some(symbol) = elf.dynsyms.iter().skip(1).find(|symbol| symbol.st_shndx == 0) {
        return Err(format!("it imports `{}`", elf.dynstrtab.get_at(symbol.st_name).unwrap_or("?")));
    }
    let mut relocations = elf.dynrelas.iter().chain(&elf.dynrels).chain(&elf.pltrelocs);
    if let Some(relocation) = relocations.find(|relocation| relocation.r_type != reloc::R_X86_64_RELATIVE) {
        return Err(format!("it has a relocation of type {}", relocation.r_type));
    }
    if elf.program_headers.iter().any(|header| header.p_type == program_header::PT_TLS) {
        return Err("it has thread-local variables".into());
    }
    if elf.entry == 0 {
        return Err("its entry symbol is missing".into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_ordinary_program_is_refused() {
        let program = std::fs::read(std::env::current_exe().unwrap()).unwrap();
        assert!(super::check(&program).unwrap_err().contains("it needs"));
    }
}
