//! Encrypted mounts, and the commands for them. `libos/vault` tests crashes and tampering block by block.

use crate::{python, shell};
use harness::{Job, Mode, Scratch, Status};
use ring::{aead, hkdf};
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

const FILE: &str = "vault/graphene.vault";
const MODES: [Mode; 4] = [Mode::Rewrite, Mode::LinuxBasic, Mode::NoNamespaces, Mode::NoCopies];

fn mount(scratch: &Scratch, keys: &str) {
    let mount = format!(r#"{{ path = "/vault", host = "vault", type = "encrypted", key = "main", {keys} }}"#);
    scratch.write("app.toml", format!("app.cwd = '/vault'\nfs.mounts = [{mount}]"));
}

fn new_vault() -> Scratch {
    let scratch = Scratch::default();
    fs::create_dir(scratch.path("vault")).unwrap();
    tool(&scratch, "keygen data -o key").run().prints("");
    mount(&scratch, "access = 'rw'");
    scratch
}

fn tool(scratch: &Scratch, line: &str) -> Job {
    scratch.tool().args(line.split(' '))
}

fn in_mode(scratch: &Scratch, mode: Mode) -> Job {
    scratch.launcher(mode).args(["--manifest", "app.toml", "--key", "main=key"])
}

fn run(scratch: &Scratch, script: &str) -> harness::Outcome {
    in_mode(scratch, Mode::Rewrite).args(shell(script)).run()
}

fn stored(scratch: &Scratch) -> Vec<u8> {
    fs::read(scratch.path(FILE)).unwrap()
}

#[test]
fn files_last_and_the_host_sees_none_of_them() {
    for mode in MODES {
        let scratch = new_vault();
        let script = "mkdir -p telltale/b; cp /usr/bin/seq telltale/b; telltale/b/seq -f marker%g 30000 > list
            ln list again; ln -s telltale link; mv telltale/b b; truncate -s 1T sparse; { echo one; env echo two; echo 3; } > log";
        in_mode(&scratch, mode).args(shell(script)).run().prints("");
        let script = "b/seq -f marker%g 30000 | cmp - again; cd link; pwd -P; cd ..; stat -c '%h %b' sparse; cat log";
        in_mode(&scratch, mode).args(shell(script)).run().prints("/vault/telltale\n1 0\none\ntwo\n3");
        assert!(
            !stored(&scratch).windows(6).any(|text| [&b"marker"[..], b"tellta", b"\x7fELF\x02\x01"].contains(&text))
        );
    }
}

#[test]
fn several_processes_write_one_database() {
    let code = "import os, sqlite3
def run(statement):
    with sqlite3.connect('db', timeout=50) as db: return db.execute(statement).fetchall()
run('create table t(n)')
for child in [os.fork() or ([run(f'insert into t values({n})') for n in range(5)], os._exit(0)) for _ in range(3)]:
    assert os.waitpid(child, 0)[1] == 0
print(run('pragma integrity_check'), run('select sum(n) from t'))";
    for mode in MODES {
        in_mode(&new_vault(), mode).args(python(code)).run().prints("[('ok',)] [(30,)]");
    }
}

#[test]
fn a_file_without_a_name_lasts_until_its_last_process_closes_it() {
    let script = "seq 30000 > file; sum=$(cksum < file); exec 3< file; mkfifo /tmp/go
        (read < /tmp/go; test \"$(cksum <&3)\" = \"$sum\" && echo whole) & exec 3<&-; rm file; echo > /tmp/go; wait
        for round in {1..12}; do dd if=/dev/zero of=big bs=4M count=1 status=none; rm big; done; echo done; read";
    for mode in MODES {
        let scratch = new_vault();
        let mut run = in_mode(&scratch, mode).args(shell(script)).start();
        run.expect("whole\ndone");
        assert!(fs::metadata(scratch.path(FILE)).unwrap().len() < 28 << 20);
        run.send("\n").finish().ends(Status::Exited(0));
    }
}

#[test]
fn a_shared_mapping_is_coherent_or_refused_by_name() {
    let code = "import mmap, os
file = os.open('file', os.O_RDWR | os.O_CREAT); os.write(file, b'.' * 9000); view = mmap.mmap(file, 0)
if not os.fork():
    view[0:1] = b'a'; mmap.mmap(os.open('file', os.O_RDWR), 0)[8999:] = b'c'; os.pwrite(file, b'b', 1); os.kill(os.getpid(), 9)
os.wait(); print(view[:2], os.pread(file, 9, 8998))";
    let scratch = new_vault();
    in_mode(&scratch, Mode::LinuxBasic).args(python(code)).run().hints("shared mapping");
    fs::remove_file(scratch.path(FILE)).unwrap();
    in_mode(&scratch, Mode::Rewrite).args(python(code)).run().prints("b'ab' b'.c'");
    run(&scratch, "tr -d . < file").prints("abc");
}

#[test]
fn a_private_mapping_behaves_as_one_of_a_plain_file() {
    let code = "import ctypes, mmap, os
file = os.open('file', os.O_RDWR | os.O_CREAT); os.write(file, b'a' * 4096 + b'b')
libc = ctypes.CDLL(None); libc.mmap.restype = libc.mremap.restype = ctypes.c_void_p
def view(pages): return libc.mmap(None, pages * 4096, 3, mmap.MAP_PRIVATE, file, ctypes.c_long(0))
start = view(3); ctypes.memset(start, 0, 1); libc.madvise(ctypes.c_void_p(start), 4096, mmap.MADV_DONTNEED)
grown = libc.mremap(ctypes.c_void_p(view(1)), 4096, 8192, 1)
assert grown == 2 ** 64 - 1 or ctypes.string_at(grown + 4095, 3) == b'ab\\0'
os.fork() or ctypes.string_at(start + 8192, 1) and os._exit(0)
print(ctypes.string_at(start, 1), ctypes.string_at(start + 4096, 2), os.WTERMSIG(os.wait()[1]))";
    for mode in MODES {
        in_mode(&new_vault(), mode).args(python(code)).run().prints("b'a' b'b\\x00' 7");
    }
}

#[test]
fn fifos_and_sockets_join_processes() {
    let code = "import os, socket, subprocess
os.mkfifo('fifo'); os.link('fifo', 'again'); server = socket.socket(socket.AF_UNIX); server.bind('socket'); server.listen()
if not os.fork():
    client = socket.socket(socket.AF_UNIX); client.connect('socket'); client.send(b'hello')
    subprocess.run(['/bin/echo', 'there'], stdout=open('again', 'w')); os._exit(0)
with open('fifo') as end: print(server.accept()[0].recv(9), end.read(), os.fstat(end.fileno())[:4] == os.stat('fifo')[:4])";
    for mode in MODES {
        let scratch = new_vault();
        in_mode(&scratch, mode).args(python(code)).run().prints("b'hello' there\n True");
        run(&scratch, "stat -c %F *; echo again > fifo & cat again").prints("fifo\nfifo\nsocket\nagain");
    }
}

#[test]
fn what_was_flushed_survives_a_kill() {
    let scratch = new_vault();
    let code = "import os
log = os.open('log', os.O_WRONLY | os.O_CREAT | os.O_APPEND)
for n in range(10 ** 6): os.write(log, b'%d\\n' % n); os.fsync(log); n == 49 and print('fifty')";
    in_mode(&scratch, Mode::Rewrite)
        .args(python(code))
        .start()
        .expect("fifty")
        .signal(libc::SIGKILL)
        .finish()
        .ends(Status::Killed(libc::SIGKILL));
    run(&scratch, "head -50 log | cmp - <(seq 0 49)").prints("");
}

#[test]
fn tampering_names_the_file() {
    let scratch = new_vault();
    run(
        &scratch,
        "echo fine > small; mkdir in; dd if=/dev/zero of=in/large bs=4M count=1 status=none; ln in/large link",
    )
    .prints("");
    let mut bytes = stored(&scratch);
    let middle = bytes.len() - (1 << 20);
    bytes[middle] ^= 1;
    scratch.write(FILE, bytes);
    let outcome = run(&scratch, "cat small; cat in/large > /dev/null");
    assert!(outcome.stdout == "fine\n" && outcome.stderr.contains("Input/output error"), "{outcome}");
    assert!(outcome.stderr.contains("graphene: /in/large in the vault"), "{outcome}");
    for line in ["inspect vault --key key", "decrypt --key key vault plain"] {
        names_as_damaged(&tool(&scratch, line).run(), &["/in/large", "/link"]);
    }
    scratch.native("find").args(["plain", "-type", "f"]).run().prints("plain/small");
    assert_eq!(scratch.read("plain/small"), "fine\n");
}

#[track_caller]
fn names_as_damaged(outcome: &harness::Outcome, paths: &[&str]) {
    outcome.ends(Status::Exited(125));
    assert!(paths.iter().all(|path| outcome.stderr.contains(&format!("graphene: {path} "))), "{outcome}");
    assert!(outcome.stderr.contains(&format!("the {} named above", paths.len())), "{outcome}");
}

#[test]
fn nothing_is_decrypted_into_the_vaults_folder() {
    let scratch = new_vault();
    run(&scratch, "echo text > file").prints("");
    std::os::unix::fs::symlink("vault", scratch.path("link")).unwrap();
    for folders in ["vault vault/out", "vault link/out", "link vault/out/"] {
        tool(&scratch, &format!("decrypt --key key {folders}")).run().refuses(125, "lies in the vault");
    }
    assert!(!scratch.path("vault/out").exists());
}

#[test]
fn a_read_only_mount_makes_its_pin_and_check_says_what_a_pin_does() {
    let scratch = new_vault();
    let check = || tool(&scratch, "check app.toml").run().success().to_owned();
    run(&scratch, "echo old > file").prints("");
    let old = stored(&scratch);
    let mut writer = in_mode(&scratch, Mode::Rewrite).args(shell("echo new > file; echo up; read")).start();
    writer.expect("up");
    let unfinished = stored(&scratch);
    writer.send("\n").finish().ends(Status::Exited(0));
    let new = stored(&scratch);

    mount(&scratch, "root_file = 'root'");
    scratch.write(FILE, unfinished);
    run(&scratch, "true").refuses(125, "has no root to put in");
    assert!(check().contains("not pinned until a run has made"));
    scratch.write(FILE, new);
    run(&scratch, "cat file").prints("new");
    assert!(check().contains("`main`, pinned\n"));
    scratch.write(FILE, old);
    run(&scratch, "true").refuses(125, "rolled back");

    fs::remove_file(scratch.path(FILE)).unwrap();
    scratch.write("in/file", "");
    let root = tool(&scratch, "encrypt --key key in vault").run().success().to_owned();
    mount(&scratch, &format!("access = 'rw', root = '{root}'"));
    assert!(check().contains("refused once two runs have changed it"));
    (0..2).for_each(|_| run(&scratch, "echo more >> file").prints(""));
    run(&scratch, "true").refuses(125, "rolled back");
}

/// Gives the new root, and expects the advice about pins.
fn rekey_without_pin(scratch: &Scratch, new_key: &str) -> String {
    let outcome = tool(scratch, &format!("rekey --key key --new-key {new_key} vault")).run();
    assert!(outcome.status == Status::Exited(0) && outcome.stderr.contains("if it is pinned"), "{outcome}");
    outcome.stdout.trim().into()
}

#[test]
fn rekey_keeps_owners_and_modes_and_an_old_pin_names_the_new_root() {
    let scratch = new_vault();
    mount(&scratch, "access = 'rw', root_file = 'root'");
    run(&scratch, "echo text > file").prints("");
    let root = rekey_without_pin(&scratch, "key");
    run(&scratch, "true").refuses(125, &format!("as after `graphene rekey`, pin {root}"));
    scratch.write("root", root);
    run(&scratch, "cat file").prints("text");

    let files = [FILE, "root"].map(|name| scratch.path(name));
    for file in &files {
        fs::set_permissions(file, fs::Permissions::from_mode(0o640)).unwrap();
        if harness::is_root() {
            std::os::unix::fs::chown(file, Some(1234), Some(5678)).unwrap();
        }
    }
    let owners = || files.each_ref().map(|file| file.metadata().map(|it| (it.uid(), it.gid(), it.mode())).unwrap());
    let before = owners();
    tool(&scratch, "rekey --key key --new-key key --root-file root vault").run().success();
    assert_eq!(owners(), before);
}

#[test]
fn a_wrong_or_missing_key_changes_nothing() {
    let scratch = new_vault();
    run(&scratch, "echo text > file").prints("");
    tool(&scratch, "keygen data -o other").run().prints("");
    let before = stored(&scratch);
    for (flags, words) in [
        ("--key main=other", "the key `main` isn't the key of the vault"),
        ("", "--key main=FILE"),
        ("--key main=key --key mian=key", "no encrypted mount has"),
        ("--key main=app.toml", "isn't a data key"),
        ("--key key", "NAME=FILE"),
    ] {
        crate::launch(&scratch, &format!("--manifest app.toml {flags} true")).run().refuses(125, words);
    }
    run(&scratch, "cat file").prints("text");
    assert!(stored(&scratch) == before);
}

#[test]
fn a_pin_catches_a_rollback_of_the_whole() {
    let scratch = new_vault();
    mount(&scratch, "access = 'rw', root_file = 'root'");
    run(&scratch, "echo old > file").prints("");
    let old = stored(&scratch);
    run(&scratch, "echo new > file").prints("");
    let (new, root) = (stored(&scratch), scratch.read("root"));
    assert!(tool(&scratch, "inspect vault --key key").run().success().contains(root.trim()));
    for pin in ["access = 'rw', root_file = 'root'".into(), format!("root = '{}'", root.trim())] {
        mount(&scratch, &pin);
        scratch.write(FILE, &old);
        run(&scratch, "cat file").refuses(125, "rolled back");
        fs::remove_file(scratch.path(FILE)).unwrap();
        run(&scratch, "cat file").refuses(125, "there is no vault");
        scratch.write(FILE, &new);
        run(&scratch, "cat file").prints("new");
    }
    run(&scratch, "echo > file").hints("read-only");
}

#[test]
fn a_pin_moves_on_though_every_run_is_killed() {
    let scratch = new_vault();
    let killed_run = || {
        let mut run = in_mode(&scratch, Mode::Rewrite).args(shell("echo run >> log; echo up; read")).start();
        run.expect("up").signal(libc::SIGKILL).finish().ends(Status::Killed(libc::SIGKILL));
    };
    mount(&scratch, "access = 'rw', root_file = 'root'");
    run(&scratch, "true").prints("");
    let (clean, first) = (stored(&scratch), scratch.read("root"));
    killed_run();
    // Only a mount that can write takes what has come of its root.
    mount(&scratch, &format!("root = '{}'", first.trim()));
    run(&scratch, "true").refuses(125, "isn't in the state that is pinned");
    mount(&scratch, "access = 'rw', root_file = 'root'");
    let mut second = in_mode(&scratch, Mode::Rewrite).args(shell("cat log; read")).start();
    second.expect("run");
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(30);
    while scratch.read("root") == first {
        assert!(std::time::Instant::now() < deadline, "the pin hasn't moved");
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    second.signal(libc::SIGKILL).finish().ends(Status::Killed(libc::SIGKILL));
    mount(&scratch, &format!("root = '{}'", first.trim()));
    run(&scratch, "true").refuses(125, "isn't in the state that is pinned");
    mount(&scratch, "access = 'rw', root_file = 'root'");
    scratch.write(FILE, clean);
    run(&scratch, "true").refuses(125, "rolled back");
}

#[test]
fn the_commands_check_a_pin_and_rekey_moves_it() {
    let scratch = new_vault();
    mount(&scratch, "access = 'rw', root_file = 'root'");
    run(&scratch, "echo text > file").prints("");
    let (old, rekey) = (stored(&scratch), "rekey --key key --new-key key --root-file root vault");
    assert_eq!(tool(&scratch, rekey).run().success(), scratch.read("root").trim());
    tool(&scratch, "decrypt --key key --root-file root vault plain").run().prints("");
    tool(&scratch, "decrypt --key key --root-file absent vault out").run().refuses(125, "there is no");
    scratch.write(FILE, &old);
    for line in [rekey, "decrypt --key key --root-file root vault out"] {
        tool(&scratch, line).run().refuses(125, "rolled back");
    }
    assert!(stored(&scratch) == old && !scratch.path("out").exists());
}

/// Gives a closed vault a record that puts one short item. It goes by docs/vaults.md alone.
fn with_item(mut vault: Vec<u8>, key: &str, root: &str, item: (&[u8], &[u8])) -> Vec<u8> {
    let bytes = |hex: &str| -> Vec<u8> {
        (0..64).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
    };
    let secret = hkdf::Salt::new(hkdf::HKDF_SHA256, &vault[..56]).extract(&bytes(key.rsplit(':').next().unwrap()));
    let (session, counter) = ([9; 16], [0; 4]);
    let key = aead::LessSafeKey::new(secret.expand(&[b"session", &session], &aead::AES_256_GCM).unwrap().into());
    let mut body = [&[1, item.0.len() as u8], item.0, &[1, item.1.len() as u8], item.1, &[0, 0]].concat();
    let context = aead::Aad::from([&[2], &bytes(root)[..16]].concat());
    let tag = key.seal_in_place_separate_tag(aead::Nonce::assume_unique_for_key([0; 12]), context, &mut body).unwrap();
    let record = [&(body.len() as u32).to_le_bytes()[..], &session, &counter, tag.as_ref(), &body].concat();
    vault[3 * 4096..][..record.len()].copy_from_slice(&record);
    vault
}

#[test]
fn a_vault_that_its_keys_holder_has_malformed_is_refused() {
    let scratch = new_vault();
    scratch.write("in/file", "text");
    let root = tool(&scratch, "encrypt --key key in vault").run().success().to_owned();
    let sound = stored(&scratch);
    let put = |inode: u64, kind: u8, rest: &[u8], value: &[u8]| {
        let key = [&inode.to_be_bytes()[..], &[kind], rest].concat();
        scratch.write(FILE, with_item(sound.clone(), &scratch.read("key"), &root, (&key, value)));
        let _ = fs::remove_dir_all(scratch.path("out"));
        tool(&scratch, "decrypt --key key vault out").run()
    };
    let (file, top) = ([0, 0, 0, 0, 0, 0, 0, 2, 0], [0, 0, 0, 0, 0, 0, 0, 1, 1]);
    put(1, 1, b"fine", &file).prints("");
    assert_eq!(scratch.read("out/fine"), "text");
    put(2, 3, b"security.capability", b"any").prints("");
    for name in [&b"../beside"[..], b"..", b"a/b", b"nul\0"] {
        put(1, 1, name, &file).refuses(125, "is damaged");
    }
    assert!(!scratch.path("beside").exists());
    names_as_damaged(&put(2, 2, &[0; 8], &[[0; 8].as_slice(), &[255; 40]].concat()), &["/file"]);
    put(1, 1, b"cycle", &top).refuses(125, "second name of a directory");
    names_as_damaged(&tool(&scratch, "inspect vault --key key").run(), &["/cycle"]);
    tool(&scratch, "rekey --key key --new-key key vault").run().refuses(125, "second name of a directory");
}

#[test]
fn a_second_sandbox_is_refused_unless_both_only_read() {
    let scratch = new_vault();
    for (access, is_refused) in [("access = 'rw'", true), ("access = 'ro'", false)] {
        mount(&scratch, access);
        let mut first = in_mode(&scratch, Mode::Rewrite).args(shell("echo up; read")).start();
        first.expect("up");
        if is_refused {
            run(&scratch, "true").refuses(125, "is in use")
        } else {
            run(&scratch, "true").prints("")
        }
        first.send("\n").finish().ends(Status::Exited(0));
    }
}

#[test]
fn a_tree_comes_out_as_it_went_in_under_any_key() {
    let scratch = new_vault();
    let script = "mkdir -p in/a/empty; cd in; seq 99999 > a/list; ln a/list again; ln -s nowhere $'odd\\n\\xff'
        truncate -s 9G sparse; echo end >> sparse; chmod 400 again; chmod 500 a; touch -d 2001-02-03 a";
    scratch.native("bash").args(["-euc", script]).run().prints("");
    let root = tool(&scratch, "encrypt --key key in vault").run().success().to_owned();
    mount(&scratch, &format!("root = '{root}'"));
    run(&scratch, "tail -qn1 again; tail -c4 sparse").prints("99999\nend");
    tool(&scratch, "encrypt --key key in vault").run().refuses(125, "has a vault already");
    tool(&scratch, "keygen data -o new").run().prints("");
    assert_ne!(rekey_without_pin(&scratch, "new"), root);
    tool(&scratch, "decrypt --key key vault out").run().refuses(125, "isn't the key");
    tool(&scratch, "decrypt --key new vault out").run().prints("");
    let list = |folder| {
        let script = "cd $0; find -printf '%p %M %n %T@ %l\\n' -type f -printf '%s\\n' | sort; cksum again; du -k sparse; chmod 700 a";
        scratch.native("bash").args(["-euc", script, folder]).run().success().to_owned()
    };
    assert_eq!(list("in"), list("out"));
    tool(&scratch, "decrypt --key new vault out").run().refuses(125, "nothing is overwritten");
}

/// Made by the release that brought each version of the format. It must open in every later one.
#[test]
fn a_vault_of_each_format_opens() {
    let (scratch, samples) = (new_vault(), harness::repository().join("tests/product/samples"));
    let unpack = scratch.native("sh").args(["-c", r#"gzip -dc "$0/vault-1.gz" > $1 && cp "$0/vault-1.key" key"#]);
    unpack.arg(samples).arg(FILE).run().prints("");
    let script = "cat link; stat -c '%h %a %Y %s' folder/text sparse; seq 3000 | cmp - in-journal; echo more > new";
    run(&scratch, script).prints("hello\n2 640 1000000000 6\n1 644 1000000000 1073741824");
    run(&scratch, "cat new again").prints("more\nhello");
}

#[test]
fn exec_sees_a_vault_and_a_checkpoint_is_refused() {
    let scratch = new_vault();
    let name = crate::named::unique_name(&scratch);
    let script = shell("echo note > file; echo ready; read; cat file");
    let mut sandbox = in_mode(&scratch, Mode::Rewrite).args(["--name", &name]).args(script).start();
    sandbox.expect("ready\n");
    tool(&scratch, &format!("exec {name} cat /vault/file")).run().prints("note");
    tool(&scratch, &format!("checkpoint {name} -o saved")).run().refuses(125, "an encrypted mount");
    sandbox.send("\n").finish().prints("ready\nnote");
}
