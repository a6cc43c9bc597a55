//! What goes wrong, in taking a checkpoint and in restoring one.

use super::{checkpoint, is_intact, restore, save, start};
use crate::{python, shell};
use harness::{Mode, Scratch};
use std::fs;
use std::os::unix::fs::MetadataExt;

const LARGE: &str = "import os; noise = os.urandom(8 << 20); print('ready'); input(); print('intact')";
pub const SMALL: &str = "echo ready; read; echo intact";

#[test]
fn the_application_outlives_a_failed_checkpoint() {
    let scratch = Scratch::default();
    let mut sandbox = start(&scratch, Mode::Rewrite, python(LARGE));
    scratch.write("saved", "older");
    checkpoint(&scratch, "-o /dev/full").run().refuses(125, "runs on");
    checkpoint(&scratch, "-o missing/saved").run().refuses(125, "can't write missing/saved");
    let within = |script| checkpoint(&scratch, "-o").under(&["bash", "-c", script, "bash"]).run();
    within(r#"set -o pipefail; "$@" - | head -c 9999 > /dev/null"#).refuses(125, "runs on");
    within(r#"trap '' XFSZ; ulimit -f 999; "$@" saved"#).refuses(125, "runs on");
    // The limit's signal kills the command in the middle.
    within(r#"ulimit -c 0 -f 999; { "$@" saved; } 2> /dev/null; kill -l $?"#).prints("XFSZ");
    assert_eq!((scratch.read("saved").as_str(), fs::read_dir(scratch.work()).unwrap().count()), ("older", 1));

    checkpoint(&scratch, "-o saved --leave-running").run().prints("");
    assert_eq!(scratch.path("saved").metadata().unwrap().mode() & 0o777, 0o600);
    sandbox.send("\n").finish().prints("ready\nintact");
}

#[test]
fn a_damaged_file_is_refused_by_name() {
    let scratch = Scratch::default();
    save(&scratch, &mut start(&scratch, Mode::Rewrite, shell(SMALL)));
    let whole = fs::read(scratch.path("saved")).unwrap();
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 2], &whole[at + 1..]].concat();
    for (bytes, words) in [
        (Vec::new(), "empty"),
        (whole[..whole.len() - 1].to_vec(), "truncated"),
        (whole[..99].to_vec(), "truncated"),
        (flipped(0), "isn't a checkpoint"),
        (flipped(16), "version 3, which is newer"),
        (flipped(999), "damaged"),
        (flipped(whole.len() / 2), "damaged"),
        (flipped(whole.len() - 50), "damaged"),
    ] {
        scratch.write("bad", bytes);
        let outcome = restore(&scratch, Mode::Rewrite, "bad").run();
        outcome.refuses(125, words);
        outcome.refuses(125, "can't restore bad: ");
        scratch.tool().args(["inspect", "bad"]).run().refuses(125, "bad");
    }
}

#[test]
fn a_changed_or_missing_file_is_refused_by_name() {
    let scratch = Scratch::default();
    scratch.write("data/mapped", "before");
    scratch.write("data/open", "");
    let code = "import mmap; held = open('/data/open'); file = open('/data/mapped')
view = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE); print('ready'); input(); print('intact')";
    save(&scratch, &mut start(&scratch, Mode::Rewrite, ["--ro", "data:/data"].into_iter().chain(python(code))));
    fs::rename(scratch.path("data"), scratch.path("moved")).unwrap();
    restore(&scratch, Mode::Rewrite, "saved").run().refuses(125, "data doesn't exist");
    let moved = || restore(&scratch, Mode::Rewrite, "saved --ro moved:/data");
    scratch.write("moved/mapped", "after!");
    moved().run().refuses(125, "/data/mapped");
    scratch.write("moved/mapped", "before");
    is_intact(moved());
    fs::remove_file(scratch.path("moved/open")).unwrap();
    moved().run().refuses(125, "/data/open");
}

#[test]
fn a_split_is_refused_while_it_lasts() {
    for script in [
        "(echo system > /dev/graphene/split; echo ready; read); echo intact",
        "echo system > /dev/graphene/split; echo ready; read; echo intact",
    ] {
        let scratch = Scratch::default();
        let mut sandbox = start(&scratch, Mode::Rewrite, shell(script));
        checkpoint(&scratch, "-o saved").run().refuses(125, "has split off");
        sandbox.send("\n").finish().prints("ready\nintact");
    }
}

#[test]
fn a_restore_that_fails_loses_nothing_that_came_through_a_pipe() {
    let scratch = Scratch::default();
    scratch.tool().args(["keygen", "data", "-o", "key"]).run().prints("");
    scratch.write("data/file", "");
    scratch.write("other/nothing", "");
    let pipe = |flags: &str, more: &str| {
        let script = format!(r#""$@" | TMPDIR=$PWD "$1" restore - {more}"#);
        checkpoint(&scratch, &format!("-o - {flags}")).under(&["bash", "-c", &script, "bash"]).run()
    };
    for key in ["", "--key key"] {
        let script = format!("exec 3< /data/file; {SMALL}");
        let mut source = start(&scratch, Mode::Rewrite, ["--ro", "data:/data"].into_iter().chain(shell(&script)));
        checkpoint(&scratch, "-o key --key key").run().refuses(125, "would overwrite the key");
        assert!(pipe(key, "--no-such-flag").stderr.contains("runs on"));
        let refused = pipe(key, &format!("--ro other:/data {key}"));
        source.finish().success();
        let kept = refused.stderr.split([' ', ';']).find(|word| word.ends_with(".ckpt")).expect(&refused.stderr);
        is_intact(restore(&scratch, Mode::Rewrite, &format!("{kept} --accept-policy {key}")));
    }
}

#[test]
fn a_locked_file_must_not_change() {
    let code = "import fcntl; file = open('base', 'r+'); fcntl.lockf(file, fcntl.LOCK_EX); print('ready'); input()";
    let scratch = Scratch::default();
    scratch.write("base", "before");
    save(&scratch, &mut start(&scratch, Mode::Rewrite, ["--rw", "."].into_iter().chain(python(code))));
    scratch.write("base", "behind");
    restore(&scratch, Mode::Rewrite, "saved --accept-policy").run().refuses(125, "base has changed");
}
