//! Programs and manifests that can't be used: each gets one message, and its exit status.

use crate::launch;
use harness::{Link, Scratch};

fn true_with(offset: usize, bytes: &[u8]) -> Vec<u8> {
    let mut program = std::fs::read("/usr/bin/true").unwrap();
    program[offset..][..bytes.len()].copy_from_slice(bytes);
    program
}

#[test]
fn a_broken_executable() {
    let scratch = Scratch::default();
    let whole = true_with(0, &[]);
    for (name, content, expected) in [
        ("cut-in-the-header", whole[..40].to_vec(), "cut short"),
        ("cut-in-the-table", whole[..100].to_vec(), "cut short"),
        ("cut-in-the-code", whole[..5000].to_vec(), "cut short"),
        ("narrow", true_with(4, &[1]), "32-bit"),
        ("for-arm", true_with(18, &183u16.to_le_bytes()), "x86-64"),
        ("object", true_with(16, &1u16.to_le_bytes()), "not a linked program"),
        ("far-table", true_with(32, &u64::MAX.to_le_bytes()), "cut short"),
        ("huge-table", true_with(56, &u16::MAX.to_le_bytes()), "damaged program headers"),
        ("empty", Vec::new(), "neither an ELF program nor a #! script"),
        ("text", b"echo no first line\n".to_vec(), "#!"),
    ] {
        scratch.write_executable(name, content);
        let outcome = launch(&scratch, &format!("./{name}")).run();
        outcome.refuses(126, name);
        outcome.refuses(126, expected);
    }
}

#[test]
fn a_file_that_may_not_be_executed() {
    let scratch = Scratch::default();
    scratch.write("folder/plain", true_with(0, &[]));
    launch(&scratch, "folder/plain").run().refuses(126, "execute permission");
    launch(&scratch, "./folder").run().refuses(126, "directory");
    scratch.write_executable("itself", "#!./itself\n");
    launch(&scratch, "./itself").run().refuses(126, "too many");
}

#[test]
fn a_missing_interpreter() {
    let scratch = Scratch::default();
    scratch.compile("app", "int main(void) {}", Link::DYNAMIC, &["-Wl,--dynamic-linker=/absent/ld.so".into()]);
    launch(&scratch, "./app").run().refuses(126, "its interpreter /absent/ld.so is missing");
    scratch.write_executable("script", "#!/absent/sh\n");
    launch(&scratch, "./script").run().refuses(126, "its interpreter /absent/sh is missing");
    scratch.write_executable("windows", "#!/bin/sh\r\n");
    launch(&scratch, "./windows").run().refuses(126, "CRLF");
}

#[test]
fn a_missing_program() {
    let scratch = Scratch::default();
    launch(&scratch, "no-such-program").run().refuses(127, "no-such-program: not found");
    launch(&scratch, "./no-such-file").run().refuses(127, "./no-such-file: not found");
    launch(&scratch, "").arg("").run().refuses(127, "name is empty");
    scratch.write_executable("here", true_with(0, &[]));
    launch(&scratch, "here").run().refuses(127, "write ./here");

    scratch.write_executable("../bin/elsewhere", true_with(0, &[]));
    let bin = scratch.root().join("bin");
    launch(&scratch, "elsewhere").env("PATH", &bin).run().refuses(127, &format!("--ro {}", bin.display()));
}

#[test]
fn a_broken_manifest() {
    let scratch = Scratch::default();
    for (text, expected) in [
        ("[fs]\n\nmonts = []".into(), "app.toml:3: unknown key `monts` in [fs]; did you mean `mounts`?"),
        ("[fs]\nmounts = [{ host = 'absent' }]".into(), "absent doesn't exist on the host"),
        ("[net]\nlisten = ['80']".into(), "app.toml:2: bad rule `80`: it has no address"),
        ("\"\\u001b[2J\" = 1".into(), r"unknown key `\x1b[2J`"),
        ("#".repeat((16 << 20) + 1), "the limit is 16 MiB"),
        (format!("a = {}", "[".repeat(100_000)), "nested too deeply"),
        (format!("a = {}1{}", "{a=".repeat(100_000), "}".repeat(100_000)), "nested too deeply"),
        (format!("{}a = 1", "a.".repeat(100_000)), "nested too deeply"),
        (format!("[{}a]", "a.".repeat(100_000)), "nested too deeply"),
    ] {
        scratch.write("app.toml", text);
        launch(&scratch, "--manifest app.toml true").run().refuses(125, expected);
        scratch.tool().args(["check", "app.toml"]).run().refuses(125, expected);
    }
}

#[test]
fn a_manifest_that_is_no_file() {
    let scratch = Scratch::default();
    scratch.native("mkfifo").arg("fifo").run().success();
    for (name, expected) in
        [("absent", "no such file"), (".", "a directory"), ("fifo", "a pipe"), ("/dev/zero", "device")]
    {
        launch(&scratch, &format!("--manifest {name} true")).run().refuses(125, expected);
    }
}

#[test]
fn a_working_directory_that_is_not_there() {
    let scratch = Scratch::default();
    scratch.write("app.toml", "[app]\ncwd = '/absent'");
    launch(&scratch, "--manifest app.toml /usr/bin/true").run().refuses(125, "can't start in /absent");
}

#[test]
fn a_manifest_as_people_save_it_works_or_is_explained() {
    let scratch = Scratch::default();
    scratch.write("../home/mes données/text", "word");
    let manifest = |host: &str| {
        let text =
            format!("\u{feff}[fs]\r\nmounts = [{{ path = '/in/', host = '{host}' }}]\r\n[limits]\r\ntmp_size = '8 mb'");
        scratch.write("app.toml", text);
        crate::launch(&scratch, "--manifest app.toml cat /in/text").run()
    };
    manifest("~/mes données/").prints("word");
    manifest("$HOME/mes données").refuses(125, "only `~` is expanded");
}
