//! `keygen`, `sign` and `inspect`.

use super::{inspect, project, project_with, quietly, sign, signed, simulate, tool};
use harness::{Scratch, Status};
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

fn bytes(scratch: &Scratch, name: &str) -> Vec<u8> {
    fs::read(scratch.path(name)).unwrap()
}

fn openssl(scratch: &Scratch, line: &str) -> String {
    let outcome = scratch.native("openssl").args(line.split(' ')).run();
    outcome.ends(Status::Exited(0));
    outcome.stdout
}

#[test]
fn a_key_is_private_and_never_takes_another_files_place() {
    let scratch = project("true");
    tool(&scratch, "keygen sgx -o new.pem").run().prints("");
    assert_eq!(scratch.path("new.pem").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let text = openssl(&scratch, "rsa -in new.pem -noout -text -check");
    assert!(text.contains("3072 bit") && text.contains("publicExponent: 3 ") && text.contains("key ok"), "{text}");
    tool(&scratch, "sign app.toml --key new.pem -o app.signed").run().success();

    let key = bytes(&scratch, "new.pem");
    symlink("nowhere", scratch.path("link")).unwrap();
    for name in ["new.pem", "link"] {
        tool(&scratch, &format!("keygen sgx -o {name}")).run().refuses(125, "never overwrites");
    }
    tool(&scratch, "sign app.toml --key new.pem -o ./new.pem").run().refuses(125, "would overwrite the key");
    assert!(bytes(&scratch, "new.pem") == key && !scratch.path("nowhere").exists());
}

#[test]
fn the_same_inputs_give_the_same_bytes_wherever_they_are_signed() {
    let (here, there) = (signed("true"), project("true"));
    let elsewhere = tool(&there, "sign ../app.toml --key ../key.pem -o ../app.signed").directory("data");
    elsewhere
        .env("PASSED", "1")
        .env("TZ", "Asia/Tokyo")
        .under(&["sh", "-c", r#"umask 77; ulimit -n 99; exec "$@""#, "sh"])
        .run()
        .success();
    assert!(bytes(&here, "app.signed") == bytes(&there, "app.signed"));
}

#[test]
fn identity_follows_what_runs_and_not_where_the_host_keeps_it() {
    let scratch = signed("true");
    let (first, manifest) = (inspect(&scratch, "app.signed"), scratch.read("app.toml"));
    assert_ne!(first["mrenclave"], first["mrenclave_no_edmm"]);
    symlink("data", scratch.path("alias")).unwrap();
    for (old, new, is_same) in [
        ("host = 'data'", "host = 'alias'", true),
        ("threads = 4", "threads = 4\nsvn = 3\nproduct_id = 65535", true),
        ("threads = 4", "threads = 4\ndebug = true", false),
        ("threads = 4", "threads = 5", false),
        ("true", "false", false),
        ("'PASSED'", "'OTHER'", false),
        ("host = 'data'", "host = 'data', trusted = false", false),
        ("[sgx]", "[net]\nconnect = ['127.0.0.1:9']\n[sgx]", false),
    ] {
        scratch.write("app.toml", manifest.replace(old, new));
        sign(&scratch, "app.toml");
        let found = inspect(&scratch, "app.signed");
        assert_eq!(found["mrenclave"] == first["mrenclave"], is_same, "{new}");
        assert_eq!(found["mrsigner"], first["mrsigner"]);
        assert_eq!((found["svn"] == 3, found["debug"] == true), (new.contains("svn"), new.contains("debug")));
    }
}

#[test]
fn the_key_and_the_result_stay_out_of_a_trusted_folder() {
    let scratch = project_with("ls /app", "{ path = '/app', host = '.' }]");
    sign(&scratch, "app.toml");
    tool(&scratch, "sign app.toml --key key.pem -o again.signed").run().success();
    assert!(bytes(&scratch, "app.signed") == bytes(&scratch, "again.signed"));
    quietly(&simulate(&scratch)).prints("app.toml\nbin\ndata");

    tool(&scratch, "keygen data -o data.key").run().prints("");
    for _ in 0..2 {
        tool(&scratch, "sign app.toml --prepare -o draft").run().success();
        openssl(&scratch, "dgst -sha256 -sign key.pem -out 1.sig draft.1.msg");
        assert_eq!(inspect(&scratch, "draft")["mrenclave"], inspect(&scratch, "app.signed")["mrenclave"]);
    }
    for key in ["key.pem", "data.key"] {
        tool(&scratch, &format!("sign app.toml --prepare -o {key}")).run().refuses(125, "would overwrite the key");
    }
    let facts = inspect(&scratch, "app.signed");
    assert!(facts["cwd"] == "/" && facts["uid"] == 0 && facts["env"].to_string().contains("HOME="), "{facts}");
}

#[test]
fn a_key_held_elsewhere_gives_the_same_file() {
    let scratch = signed("true");
    let advice = tool(&scratch, "sign app.toml --prepare -o data/../draft").run();
    assert!(advice.success().contains("openssl dgst -sha256 -sign"), "{advice}");
    assert!(inspect(&scratch, "draft")["mrsigner"].is_null());
    crate::launch(&scratch, "--host sgx-sim --manifest draft").run().refuses(125, "isn't signed yet");

    openssl(&scratch, "pkey -in key.pem -pubout -out public.pem");
    for number in [1, 2] {
        openssl(&scratch, &format!("dgst -sha256 -sign key.pem -out {number}.sig draft.{number}.msg"));
    }
    let finish = |flags: &str| tool(&scratch, &format!("sign draft --public-key public.pem {flags} -o done")).run();
    finish("--signature 1.sig").refuses(125, "twice");
    finish("--signature 1.sig --signature 1.sig").refuses(125, "sign both files");
    finish("--signature 1.sig --signature draft.2.msg").refuses(125, "has 256 bytes");
    assert!(!scratch.path("done").exists());
    finish("--signature 2.sig --signature 1.sig").success();
    assert!(bytes(&scratch, "done") == bytes(&scratch, "app.signed"));
}

#[test]
fn sign_and_inspect_say_what_is_the_hosts() {
    let scratch = project_with("true", "{ path = '/out', host = 'data', access = 'rw', trusted = false }]");
    let said = sign(&scratch, "app.toml");
    let mrenclave = inspect(&scratch, "app.signed")["mrenclave"].as_str().unwrap().to_owned();
    let described = tool(&scratch, "inspect app.signed").run();
    for words in [&mrenclave, "standard streams and the clock", "the files in /out", "the variable PASSED"] {
        assert!(said.contains(words) && described.success().contains(words), "{words}: {said}\n{described}");
    }
    assert_eq!(tool(&scratch, "check app.signed").run().stdout, described.stdout);
    assert!(tool(&scratch, "check app.toml").run().success().contains("an enclave of 256M with 4 threads"));
    tool(&scratch, "inspect app.toml").run().refuses(125, "graphene check");
}

#[test]
fn progress_shows_on_a_terminal() {
    let scratch = project("true");
    let job = tool(&scratch, "sign app.toml --key key.pem -o app.signed").env("TERM", "xterm");
    job.start_on_terminal().expect("Hashing").expect("MRENCLAVE").finish().ends(Status::Exited(0));
}

#[test]
fn what_cannot_be_signed_is_named_and_leaves_the_last_result_alone() {
    let scratch = signed("true");
    let (before, manifest) = (bytes(&scratch, "app.signed"), scratch.read("app.toml"));
    openssl(&scratch, "genrsa -out usual.pem 2048");
    for (flags, words) in [
        ("--key usual.pem -o app.signed", "2048 bits with exponent 65537, and SGX needs 3072"),
        ("--key app.toml -o app.signed", "app.toml isn't a private key in PEM or DER; make one with"),
        ("--key /dev/zero -o app.signed", "too large"),
        ("--key absent -o app.signed", "can't read the key absent"),
        ("-o app.signed", "--key"),
        ("--key key.pem -o app.toml", "would overwrite"),
        ("--key key.pem -o data", "name a regular file"),
        ("--key key.pem -o absent/app.signed", "folder doesn't exist"),
    ] {
        tool(&scratch, &format!("sign app.toml {flags}")).run().refuses(125, words);
    }
    for (old, new, words) in [
        ("256M", "1M", "app.toml:9: `enclave_size` is too small for any enclave; raise it to at least \"64M\""),
        ("256M", "3 GB", "power of two, such as \"4G\""),
        ("threads = 4", "threads = 4000", "too small for its code and threads; raise"),
        ("threads = 4", "threads = 0", "`threads` must be from 1"),
        ("threads = 4", "svn = 65536", "from 0 to 65535"),
        ("threads", "thread", "did you mean `threads`"),
        ("host = 'data'", "host = 'data', access = 'rw'", "add `trusted = false`"),
        ("host = 'data'", "host = 'data', access = 'rw', trusted = true", "can't be hashed"),
        ("host = 'bin'", "host = 'bin', trusted = false", "runs trusted files only"),
        ("host = 'data'", "host = '/dev/null', type = 'device'", "can't use the device /data"),
        ("/bin/sh", "/bin/absent", "isn't in the enclave"),
        ("program = '/bin/sh'", "", "must name its program"),
    ] {
        scratch.write("app.toml", manifest.replace(old, new));
        tool(&scratch, "sign app.toml --key key.pem -o app.signed").run().refuses(125, words);
    }
    assert!(bytes(&scratch, "app.signed") == before);
    let mut names = fs::read_dir(scratch.work()).unwrap().map(|entry| entry.unwrap().file_name());
    assert!(!names.any(|name| name.as_encoded_bytes().starts_with(b".")));
}
