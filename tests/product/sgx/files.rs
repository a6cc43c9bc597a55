//! Trusted files, and a host that changes them.

use super::{PROCESSORS, on, project, project_with, quietly, sign, signed, simulate, tool};
use harness::{Link, Status};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::Path;

const CHANGED: &str = "graphene: the trusted file /data/text has changed or gone since it was signed, or can't be read; restore it, or sign again\n";

#[test]
fn names_links_and_modes_are_the_signed_ones() {
    let script = "cd /data/deep/..; ls; cat link | wc -c; stat -c '%a %s %u' text; ls deep | wc -l; cat deep/299
        exec 2>&1; cat added; echo x > text";
    let scratch = project(script);
    (0..300).for_each(|number| scratch.write(&format!("data/deep/{number}"), format!("file {number}\n")));
    symlink("text", scratch.path("data/link")).unwrap();
    fs::set_permissions(scratch.path("data/text"), Permissions::from_mode(0o640)).unwrap();
    sign(&scratch, "app.toml");

    scratch.write("data/added", "forged");
    fs::remove_file(scratch.path("data/deep/0")).unwrap();
    fs::remove_file(scratch.path("data/link")).and_then(|()| symlink("added", scratch.path("data/link"))).unwrap();
    fs::set_permissions(scratch.path("data/text"), Permissions::from_mode(0o777)).unwrap();
    for processor in PROCESSORS {
        let outcome = quietly(&on(&scratch, processor));
        let rest = outcome.stdout.strip_prefix("deep\nlink\ntext\n160000\n640 160000 0\n300\nfile 299\n");
        assert!(rest.is_some_and(|rest| rest.contains("No such file") && rest.contains("Read-only")), "{outcome}");
    }
}

#[test]
fn a_changed_file_gives_eio_and_is_named() {
    let scratch = signed("cat /data/text");
    let changes: [fn(&Path) -> std::io::Result<()>; 5] = [
        |path| File::options().write(true).open(path)?.write_all_at(b"forged", 100_000),
        |path| fs::write(path, "genuine\n".repeat(20_000) + "forged"),
        |path| fs::write(path, "genuine\n"),
        |path| fs::remove_file(path),
        |path| fs::create_dir(path),
    ];
    for change in changes {
        change(&scratch.path("data/text")).unwrap();
        let outcome = quietly(&simulate(&scratch));
        outcome.ends(Status::Exited(1));
        assert!(outcome.stdout.lines().all(|line| line == "genuine"), "{outcome}");
        assert!(
            outcome.stderr.contains("Input/output error") && outcome.stderr.matches(CHANGED).count() == 1,
            "{outcome}"
        );
    }
}

#[test]
fn a_file_that_changes_while_it_is_open_is_caught() {
    let scratch = signed("exec 3</data/text; read word <&3; echo $word; read go; cat <&3");
    let mut running = simulate(&scratch).start();
    running.expect("genuine\n");
    File::options().write(true).open(scratch.path("data/text")).unwrap().write_all_at(b"forged", 150_000).unwrap();
    let outcome = running.send("\n").finish();
    assert!(!outcome.stdout.contains("forged") && outcome.stderr.contains(CHANGED), "{outcome}");
}

#[test]
fn a_changed_program_never_starts() {
    let scratch = signed("echo ran");
    File::options().write(true).open(scratch.path("bin/busybox")).unwrap().write_all_at(b"forged", 500_000).unwrap();
    let outcome = quietly(&simulate(&scratch));
    outcome.refuses(125, "the trusted file /bin/busybox has changed");
    assert_eq!(outcome.stdout, "");
}

#[test]
fn an_edited_signed_manifest_is_refused() {
    let scratch = signed("echo ran");
    let genuine = fs::read(scratch.path("app.signed")).unwrap();
    let script = genuine.windows(8).rposition(|window| window == b"echo ran").unwrap();
    for index in [4096, genuine.len() / 2, script + 5, genuine.len() - 40] {
        let mut edited = genuine.clone();
        edited[index] ^= 1;
        scratch.write("app.signed", edited);
        simulate(&scratch)
            .run()
            .refuses(125, "was edited or damaged after it was signed; restore it, or sign it again");
        tool(&scratch, "inspect app.signed").run().refuses(125, "was edited");
    }
}

#[test]
fn an_edit_that_mends_the_checksum_is_caught_by_the_processor_or_the_enclave() {
    let scratch = signed("echo ran");
    let read = sgx_signing::Signed::open(&scratch.path("app.signed")).unwrap();
    let (tree, mut contents) = (read.tree().unwrap(), read.contents);
    scratch.write("app.signed", contents.encode(&vec![0; tree.len()]));
    let outcome = quietly(&simulate(&scratch));
    outcome.refuses(125, "the hashes in the signed manifest were edited");

    let script = contents.measured.windows(8).rposition(|window| window == b"echo ran").unwrap();
    contents.measured[script + 5] = b'm';
    scratch.write("app.signed", contents.encode(&tree));
    for processor in PROCESSORS {
        quietly(&on(&scratch, processor)).refuses(125, "signature doesn't hold");
    }
}

#[test]
fn a_signed_manifest_travels() {
    let scratch = project("wc -c < /data/text");
    fs::create_dir(scratch.path("out")).unwrap();
    tool(&scratch, "sign app.toml --key key.pem -o out/app.signed").run().success();
    let moved = harness::Scratch::default();
    for name in ["bin", "data", "out"] {
        fs::rename(scratch.path(name), moved.path(name)).unwrap();
    }
    quietly(&simulate(&moved).directory("out")).prints("160000");

    fs::rename(moved.path("data"), moved.path("out/other")).unwrap();
    simulate(&moved).directory("out").run().refuses(125, "put it there, or use --relocate HOST:/data");
    quietly(&simulate(&moved).directory("out").args(["--relocate", "other:/data"])).prints("160000");
    simulate(&moved).directory("out").args(["--relocate", "other:/tmp"]).run().refuses(125, "graphene inspect");
}

#[test]
fn an_untrusted_mount_follows_the_host_and_runs_nothing() {
    let mount = "{ path = '/data/out', host = 'out', access = 'rw', trusted = false }]";
    let scratch = project_with("cd /data/out; cat note > copy; ./busybox true", mount);
    fs::create_dir(scratch.path("out")).unwrap();
    sign(&scratch, "app.toml");
    scratch.write("out/note", "later");
    fs::copy(scratch.path("bin/busybox"), scratch.path("out/busybox")).unwrap();
    let outcome = quietly(&simulate(&scratch));
    outcome.ends(Status::Exited(126));
    assert!(outcome.stderr.contains("graphene: denied: running code from /data/out"), "{outcome}");
    assert_eq!(scratch.read("out/copy"), "later");
}

#[test]
fn a_planted_link_neither_probes_nor_names_what_is_private() {
    let mount = "{ path = '/data/out', host = 'out', access = 'rw', trusted = false }]";
    let script = "busybox mkdir /tmp/there; cd /data/out; exec 2>&1; cat there absent absolute
        readlink secret; readlink there; readlink absolute";
    let scratch = project_with(script, mount);
    scratch.write("out/note", "note\n");
    for (name, text) in [
        ("there", "/tmp/there/../../data/out/note"),
        ("absent", "/tmp/absent/../../data/out/note"),
        ("absolute", "/data/out/note"),
        ("secret", "../../tmp/there"),
    ] {
        symlink(text, scratch.path("out").join(name)).unwrap();
    }
    sign(&scratch, "app.toml");
    let refusals = ["there", "absent"].map(|name| format!("cat: can't open '{name}': Invalid cross-device link\n"));
    quietly(&simulate(&scratch)).prints(&(refusals.concat() + "note\n/data/out/note"));
}

#[test]
fn code_runs_from_the_enclaves_own_files_and_never_from_a_standard_stream() {
    let source = r#"#include <errno.h>
        #include <stdio.h>
        #include <sys/mman.h>
        #include <unistd.h>
        static int maps(int fd) { return mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0) != MAP_FAILED; }
        int main(int count, char **words) {
            int own = memfd_create("code", 0);
            ftruncate(own, 4096);
            printf("%d %d", maps(own), maps(0));
            execv("/dev/stdin", words);
            printf(" %d\n", errno == EACCES);
        }"#;
    let scratch = project("exec /bin/probe");
    scratch.compile("bin/probe", source, Link::STATIC, &["-w".into()]);
    sign(&scratch, "app.toml");
    let outcome = quietly(&simulate(&scratch).under(&["sh", "-c", r#"exec "$@" < bin/busybox"#, "sh"]));
    assert!(outcome.stdout == "1 0 1\n" && outcome.stderr.contains("running code from /dev/fd"), "{outcome}");
}

#[test]
fn the_hosts_file_is_written_anew_and_not_measured() {
    let scratch = project_with("cat /etc/hosts", "{ host = '/etc/hosts' }]");
    sign(&scratch, "app.toml");
    scratch.write("hosts", "# a note\n192.0.2.1 localhost\n192.0.2.2\tdb\nnonsense\n");
    let launch = simulate(&scratch).args(["--relocate", "hosts:/etc/hosts"]);
    quietly(&launch).prints("127.0.0.1 localhost\n::1 localhost\n192.0.2.2 db");
}

#[test]
fn the_patched_glibc_is_found_in_another_users_cache() {
    let scratch = project_with("exec /data/hello", "{ host = '/lib64' }, { host = '/lib/x86_64-linux-gnu' }]");
    scratch.write("app.toml", scratch.read("app.toml").replace("[fs]", "libc = 'patched'\n[fs]"));
    scratch.compile("data/hello", "int main(void) { return 5; }", Link::DYNAMIC, &[]);
    sign(&scratch, "app.toml");
    let read = sgx_signing::Signed::open(&scratch.path("app.signed")).unwrap();
    let (tree, mut contents) = (read.tree().unwrap(), read.contents);
    let cached = contents.hosts.iter_mut().flatten().filter(|host| host.contains("graphene/glibc"));
    assert_eq!(cached.map(|host| host.insert_str(0, "/absent")).count(), 2);
    scratch.write("app.signed", contents.encode(&tree));
    quietly(&simulate(&scratch)).ends(Status::Exited(5));
}
