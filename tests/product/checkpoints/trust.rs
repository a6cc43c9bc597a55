//! Whose word is taken on a checkpoint's policy, and who can read one.

use super::faults::SMALL;
use super::{checkpoint, is_intact, restore, save, start};
use crate::{ROUTES, python, shell};
use harness::{Mode, Scratch};
use std::fs;

/// Whether its file system can keep the secret.
fn has_attributes(scratch: &Scratch) -> bool {
    let outcome = scratch.native("env").args(python("import os; os.setxattr('.', 'user.probe', b'')")).run();
    outcome.status == harness::Status::Exited(0)
}

#[test]
fn a_strangers_rights_must_be_confirmed() {
    let (scratch, stranger) = (Scratch::default(), Scratch::default());
    scratch.write("data/file", "");
    let flags = ["--rw", "data:/data", "--connect", "127.0.0.1:9"];
    save(&scratch, &mut start(&scratch, Mode::Rewrite, flags.into_iter().chain(shell(SMALL))));
    if has_attributes(&scratch) {
        is_intact(restore(&scratch, Mode::Rewrite, "saved"));
    }
    // It has a secret of its own.
    save(&stranger, &mut start(&stranger, Mode::Rewrite, shell(SMALL)));
    let foreign =
        |line| restore(&scratch, Mode::Rewrite, line).env("XDG_STATE_HOME", stranger.root().join("home/.local/state"));
    let wanted = format!("policy: --rw {}:/data --connect 127.0.0.1:9;", scratch.path("data").display());
    foreign("saved").run().refuses(125, &wanted);
    foreign("saved --rw data:/data").run().refuses(125, "policy: --connect 127.0.0.1:9;");
    is_intact(foreign("saved --rw data:/data --connect 127.0.0.1:9"));
    is_intact(foreign("saved --accept-policy"));
}

#[test]
fn no_mount_shows_the_secret() {
    let scratch = Scratch::default();
    if !has_attributes(&scratch) {
        return;
    }
    save(&scratch, &mut start(&scratch, Mode::Rewrite, shell(SMALL)));
    let folder = scratch.root().join("home/.local/state/graphene");
    let code = "import os, sys
for act in [os.getxattr, lambda *names: os.setxattr(*names, bytes(32))]:
    try: act(sys.argv[1] + '/seal', sys.argv[2]); print('allowed')
    except OSError: print('refused')";
    let name = linux_sandbox::SECRET_XATTR;
    for mode in ROUTES {
        scratch
            .launcher(mode)
            .arg("--rw")
            .arg(&folder)
            .args(python(code))
            .arg(&folder)
            .arg(name)
            .run()
            .prints("refused\nrefused");
    }
    scratch.native("env").args(python(code)).arg(&folder).arg(name).run().prints("allowed\nallowed");
}

#[test]
fn an_encrypted_checkpoint_needs_its_key() {
    let scratch = Scratch::default();
    let tool = |line: &str| scratch.tool().args(line.split(' ')).run();
    tool("keygen data -o key").prints("");
    tool("keygen data -o other").prints("");
    let mut sandbox = start(&scratch, Mode::Rewrite, shell(SMALL));
    checkpoint(&scratch, "-o plain --warm --leave-running").run().prints("");
    checkpoint(&scratch, "-o saved --warm --key key").run().prints("");
    sandbox.finish().success();
    let bytes = ["plain", "saved"].map(|name| fs::read(scratch.path(name)).unwrap());
    assert_eq!(bytes.each_ref().map(|bytes| bytes.windows(6).any(|part| part == b"intact")), [true, false]);

    tool("restore saved").refuses(125, "give its key");
    tool("restore saved --key other").refuses(125, "another key");
    tool("restore plain --key key").refuses(125, "isn't encrypted");
    scratch.write("cut", &bytes[1][..bytes[1].len() - 1]);
    tool("restore cut --key key").refuses(125, "truncated");
    assert!(tool("inspect saved --key key").success().starts_with("An intact encrypted warm checkpoint, in format 1."));
    is_intact(restore(&scratch, Mode::Rewrite, "saved --key key"));
}

#[test]
fn a_seal_does_not_cover_a_mount_that_the_guest_has_diverted() {
    let scratch = Scratch::default();
    scratch.write("project/out/file", "");
    let script = format!("mv /project/out /project/old; ln -s .. /project/out; {SMALL}");
    let flags = ["--rw", "project:/project", "--rw", "project/out:/out"];
    save(&scratch, &mut start(&scratch, Mode::Rewrite, flags.into_iter().chain(shell(&script))));
    restore(&scratch, Mode::Rewrite, "saved").run().refuses(125, "--accept-policy");
    is_intact(restore(&scratch, Mode::Rewrite, "saved --rw project/old:/out --accept-policy"));
}
