//! Encrypted mounts in enclaves.

use super::{PROCESSORS, on, project_with, quietly, sign, simulate, tool};
use harness::Scratch;
use std::fs;

const COUNT: &str = "echo run >> /vault/log; wc -l < /vault/log";

/// `more` has further keys of the mount, a `}]` and tables.
pub fn with_vault(script: &str, key: &str, more: &str) -> Scratch {
    let mount = format!("{{ path = '/vault', host = 'vault', access = 'rw', type = 'encrypted', key = '{key}' {more}");
    let scratch = project_with(script, &mount);
    fs::create_dir(scratch.path("vault")).unwrap();
    tool(&scratch, "keygen data -o data.key").run().success();
    scratch
}

fn edit(scratch: &Scratch, old: &str, new: &str) {
    scratch.write("app.toml", scratch.read("app.toml").replace(old, new));
    sign(scratch, "app.toml");
}

#[test]
fn several_enclaves_share_a_vault_that_the_host_cannot_read() {
    let script = "for n in 1 2 3; do (for i in 1 2 3 4 5; do echo confidential >> /vault/log; done) & done; wait
        cat /data/text > /vault/copy; cat /vault/copy | wc -c; wc -l < /vault/log";
    let scratch = with_vault(script, "mrsigner", "}]");
    sign(&scratch, "app.toml");
    for (processor, lines) in PROCESSORS.into_iter().zip([15, 30]) {
        quietly(&on(&scratch, processor)).prints(&format!("160000\n{lines}"));
    }
    let stored = fs::read(scratch.path("vault/graphene.vault")).unwrap();
    assert!(!stored.windows(7).any(|bytes| bytes == b"confide" || bytes == b"genuine"));
}

#[test]
fn a_derived_key_follows_the_enclave_or_its_signer() {
    let other = "was sealed by another enclave, a later version or another machine";
    for key in ["mrenclave", "mrsigner"] {
        let scratch = with_vault(COUNT, key, "}]");
        sign(&scratch, "app.toml");
        quietly(&simulate(&scratch)).prints("1");
        quietly(&simulate(&scratch)).prints("2");
        edit(&scratch, "echo run", "echo again");
        if key == "mrenclave" {
            quietly(&simulate(&scratch)).refuses(125, other);
            continue;
        }
        quietly(&simulate(&scratch)).prints("3");
        for setting in ["debug = true", "product_id = 2"] {
            edit(&scratch, "threads = 4", &format!("{setting}\nthreads = 4"));
            quietly(&simulate(&scratch)).refuses(125, other);
            scratch.write("app.toml", scratch.read("app.toml").replace(setting, ""));
        }
    }
}

#[test]
fn a_later_version_opens_a_vault_and_an_earlier_one_cannot() {
    let scratch = with_vault(COUNT, "mrsigner", "}]");
    edit(&scratch, "threads = 4", "svn = 2\nthreads = 4");
    quietly(&simulate(&scratch)).prints("1");
    edit(&scratch, "svn = 2", "svn = 3");
    quietly(&simulate(&scratch)).prints("2");
    edit(&scratch, "svn = 3", "svn = 1");
    quietly(&simulate(&scratch)).refuses(125, "a later version");
    // Nor does it help to change the `svn` in the label.
    let mut stored = fs::read(scratch.path("vault/graphene.vault")).unwrap();
    assert_eq!(std::mem::replace(&mut stored[104], 1), 2);
    scratch.write("vault/graphene.vault", stored);
    quietly(&simulate(&scratch)).refuses(125, "a later version");
}

#[test]
fn only_a_debug_enclave_takes_a_key_from_its_host() {
    let scratch = with_vault(COUNT, "main", "}]");
    let with_key = || simulate(&scratch).args(["--key", "main=data.key"]);
    tool(&scratch, "sign app.toml --key key.pem -o app.signed")
        .run()
        .refuses(125, "nothing can give an enclave the key `main`");
    edit(&scratch, "threads", "debug = true\nthreads");
    quietly(&simulate(&scratch)).refuses(125, "needs the key `main`");
    quietly(&with_key()).prints("1");
    tool(&scratch, "decrypt --key data.key vault plain").run().success();
    assert_eq!(scratch.read("plain/log"), "run\n");

    edit(&scratch, "'main'", "'mrsigner'");
    simulate(&scratch).args(["--key", "mrsigner=data.key"]).run().refuses(125, "derives the key `mrsigner` itself");
    edit(&scratch, "debug = true", "");
    with_key().run().refuses(125, "`debug = true`");
}

#[test]
fn a_changed_file_gives_eio_and_the_host_is_not_told_its_name() {
    let scratch = with_vault(
        "[ -e /vault/hidden ] || cat /data/text > /vault/hidden; cat /vault/hidden 2>&1 > /dev/null",
        "mrsigner",
        "}]",
    );
    sign(&scratch, "app.toml");
    quietly(&simulate(&scratch)).prints("");
    let mut stored = fs::read(scratch.path("vault/graphene.vault")).unwrap();
    // Nearly all that follows the journal is that file.
    let middle = stored.len() - 100_000;
    stored[middle] ^= 1;
    scratch.write("vault/graphene.vault", stored);
    let outcome = quietly(&simulate(&scratch));
    assert!(outcome.stdout.contains("Input/output error") && outcome.stderr.contains("tampered with"), "{outcome}");
    assert!(!outcome.stderr.contains("hidden"), "{outcome}");
}

#[test]
fn a_root_in_the_manifest_is_measured_and_one_on_the_host_is_refused() {
    let scratch = with_vault(COUNT, "mrsigner", ", root_file = 'root' }]");
    tool(&scratch, "sign app.toml --key key.pem -o app.signed").run().refuses(125, "graphene provision --root-file");
    edit(&scratch, "root_file = 'root'", &format!("root = '{}'", "0".repeat(64)));
    quietly(&simulate(&scratch)).refuses(125, "there is no vault");
}
