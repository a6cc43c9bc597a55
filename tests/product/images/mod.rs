//! Sealed images, and `graphene pack`. `libos/vault` tests forgery block by block, and the layer against a model.

mod oci;

use crate::{launch, python, shell};
use harness::{Job, Mode, Scratch, Status};
use std::fs;

const MODES: [Mode; 4] = [Mode::Rewrite, Mode::LinuxBasic, Mode::NoNamespaces, Mode::NoCopies];
const RUN: &str = "--image app.img --signer sign.pub";

fn tool(scratch: &Scratch, line: &str) -> Job {
    scratch.tool().args(line.split_whitespace())
}

fn natively(scratch: &Scratch, script: &str) -> String {
    scratch.native("bash").args(["-euc", script]).run().success().into()
}

/// With `sign.key`, `sign.pub` and `data.key`.
fn with_keys() -> Scratch {
    let scratch = Scratch::default();
    scratch.write("sign.pub", tool(&scratch, "keygen image -o sign.key").run().success());
    tool(&scratch, "keygen data -o data.key").run().prints("");
    scratch
}

/// And a folder `in` with a static shell and some data.
pub fn project() -> Scratch {
    let scratch = with_keys();
    let script = "mkdir -p in/bin in/data; cd in; cp /bin/busybox bin; seq -f marker%g 30000 > data/telltale
        for name in sh cat ls mv rm wc tail mkdir stat; do ln -s busybox bin/$name; done; echo hello > data/small";
    natively(&scratch, script);
    scratch
}

/// Makes `app.img`, and gives its digest.
pub fn pack(scratch: &Scratch, words: &str) -> String {
    tool(scratch, &format!("pack --sign sign.key -o app.img {words}")).run().success().into()
}

fn mount(scratch: &Scratch, keys: &str) {
    let keys = keys.replace("SIGNER", &format!("signer = '{}'", scratch.read("sign.pub")));
    scratch.write("app.toml", format!("fs.mounts = [{{ path = '/app', host = 'app.img', type = 'image', {keys} }}]"));
}

pub fn stored(scratch: &Scratch) -> Vec<u8> {
    fs::read(scratch.path("app.img")).unwrap()
}

fn has(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|part| part == text.as_bytes())
}

#[test]
fn an_image_is_the_root_and_its_processes_share_a_layer_that_ends_with_the_run() {
    let scratch = project();
    let script =
        "ls / /proc/images 2> /dev/null; cd /data; (echo more >> telltale; mkdir new; mv small new) && rm /bin/ls
        /bin/tail -n2 telltale; /bin/cat new/small; echo /bin/l*";
    for (packing, key) in [("in", ""), ("in --encrypt data.key", "--key image=data.key")] {
        pack(&scratch, packing);
        let before = stored(&scratch);
        assert_eq!([has(&before, "marker"), has(&before, "telltale")], [key.is_empty(); 2]);
        for mode in MODES {
            let run = scratch.launcher(mode).args(RUN.split(' ')).args(key.split_whitespace());
            let listing = "/:\nbin\ndata\ndev\nproc\nsys\ntmp";
            run.args(["sh", "-c", script]).run().prints(&format!("{listing}\nmarker30000\nmore\nhello\n/bin/l*"));
        }
        assert!(stored(&scratch) == before);
    }
}

#[test]
fn a_dynamic_program_and_its_libraries_run_from_an_image() {
    let scratch = with_keys();
    natively(&scratch, "mkdir in; cp --parents -L /bin/bash /bin/seq $(ldd /bin/bash | grep -o '/[^ ]*') in");
    pack(&scratch, "in --env COUNT=3 --cwd /bin -- bash -c seq${IFS}$COUNT;pwd");
    for mode in MODES {
        scratch.launcher(mode).args(RUN.split(' ')).run().prints("1\n2\n3\n/bin");
    }
    launch(&scratch, &format!("{RUN} --env COUNT=1")).run().prints("1\n/bin");
    launch(&scratch, &format!("{RUN} /bin/cat")).run().refuses(127, "no such program in the image");
}

#[test]
fn mappings_of_an_image_change_only_the_layer() {
    let scratch = project();
    pack(&scratch, "in");
    let code = "import mmap, os
file = os.open('/app/data/small', os.O_RDWR); shared = mmap.mmap(file, 0)
if not os.fork(): shared[:1] = b'j'; os._exit(0)
os.wait(); print(mmap.mmap(file, 0, mmap.MAP_PRIVATE)[:5], os.pread(file, 5, 0))";
    launch(&scratch, "--image app.img:/app --signer sign.pub").args(python(code)).run().prints("b'jello' b'jello'");
    launch(&scratch, &format!("{RUN} cat /data/small")).run().prints("hello");
}

#[test]
fn the_layer_is_never_in_the_clear_on_the_host() {
    let scratch = project();
    pack(&scratch, "in");
    let script = "cat /data/telltale > /copy; echo ready; read line";
    let run = scratch.launcher(Mode::NoNamespaces).args(RUN.split(' ')).args(["--host", "linux-basic"]);
    let mut run = run.args(["sh", "-c", script]).start();
    run.expect("ready");
    // The layer has no name, and is open in the picoprocess.
    let script = "below() { for child in $(cat /proc/$1/task/*/children); do echo $child; below $child; done; }
        for pid in $(below LAUNCHER); do find -L /proc/$pid/fd -maxdepth 1 -type f -links 0 -size +300k 2> /dev/null || :; done";
    let files = natively(&scratch, &script.replace("LAUNCHER", &run.id().to_string()));
    let layers = files.lines().filter(|file| !fs::read_link(file).unwrap().to_string_lossy().starts_with("/memfd:"));
    let layers: Vec<_> = layers.map(|file| fs::read(file).unwrap()).collect();
    assert!(!layers.is_empty() || !harness::is_root(), "only root may be sure to see a sandbox's descriptors");
    assert!(layers.iter().all(|layer| !has(layer, "marker")));
    run.send("\n").finish().ends(Status::Exited(0));
}

#[test]
fn the_layer_is_bounded_and_can_be_emptied_when_it_is_full() {
    let scratch = project();
    pack(&scratch, "in");
    let script = "cat /dev/zero 2>&1 > /big; rm /big; cat /data/telltale > /copy; wc -l < /copy";
    let outcome = launch(&scratch, &format!("{RUN} --limit tmp_size=4M sh -c")).arg(script).run();
    assert!(outcome.stdout.ends_with("No space left on device\n30000\n"), "{outcome}");
}

#[test]
fn a_manifest_mounts_an_image_with_or_without_a_layer() {
    let scratch = project();
    let digest = pack(&scratch, "in --encrypt data.key");
    let run = |script| launch(&scratch, "--manifest app.toml --key main=data.key").args(shell(script)).run();
    mount(&scratch, "SIGNER, key = 'main'");
    run("echo new > /app/data/small; /app/bin/cat /app/data/small").prints("new");
    let words = tool(&scratch, "check app.toml").run().success().to_owned();
    assert!(words.contains("encrypted with the key `main`, writable") && !words.contains("/proc/"), "{words}");
    mount(&scratch, &format!("digest = '{digest}', key = 'main', access = 'ro'"));
    run("/app/bin/cat /app/data/small; ls /app").prints("hello\nbin\ndata");
    run("echo new > /app/data/small").hints("access = \"rw\"");
    for (keys, words) in [
        ("key = 'main'", "`signer` or `digest`"),
        ("signer = 'abc'", "64 hex digits"),
        ("SIGNER, key = 'main', root_file = 'root'", "pin it with `digest`"),
        ("SIGNER", "is encrypted"),
    ] {
        mount(&scratch, keys);
        tool(&scratch, "check app.toml").run().refuses(125, words);
    }
}

#[test]
fn a_wrong_signer_digest_or_key_is_refused_by_name() {
    let scratch = project();
    let (digest, signer) = (pack(&scratch, "in --encrypt data.key"), scratch.read("sign.pub"));
    let other = tool(&scratch, "keygen image -o other.key").run().success().to_owned();
    tool(&scratch, "keygen data -o wrong.key").run().prints("");
    for (flags, words) in [
        (format!("--signer {other}"), format!("isn't from the expected signer, but from {signer}")),
        (format!("--digest {other}"), format!("doesn't have the expected digest, but {digest}")),
        (format!("--digest {digest}"), "is encrypted; give its key with --key image=FILE".into()),
        (format!("--signer {signer} --key image=wrong.key"), "the key `image` isn't the key of the image".into()),
        ("--signer data.key".into(), "neither the 64 hex digits".into()),
        (String::new(), "--signer".into()),
    ] {
        launch(&scratch, &format!("--image app.img {flags} ls")).run().refuses(125, &words);
    }
    tool(&scratch, "inspect app.img --key wrong.key").run().refuses(125, "isn't the key");
    pack(&scratch, "in");
    launch(&scratch, &format!("{RUN} --key image=data.key ls")).run().refuses(125, "isn't encrypted");
    launch(&scratch, "--image in --signer sign.pub ls").run().refuses(125, "isn't a sealed image");
}

#[test]
fn tampering_names_the_file() {
    let scratch = project();
    pack(&scratch, "in");
    let whole = stored(&scratch);
    let change = |at: usize| scratch.write("app.img", [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat());
    change(whole.windows(11).position(|text| text == b"marker20000").unwrap());
    let outcome = launch(&scratch, &format!("{RUN} cat /data/small /data/telltale")).run();
    assert!(outcome.stdout.starts_with("hello\n") && !outcome.stdout.contains("20000"), "{outcome}");
    assert!(outcome.stderr.contains("Input/output error"), "{outcome}");
    assert!(outcome.stderr.contains("graphene: /data/telltale in the image"), "{outcome}");
    tool(&scratch, "inspect app.img").run().refuses(125, "tampered with");
    change(100);
    launch(&scratch, &format!("{RUN} ls")).run().refuses(125, "tampered with");
    scratch.write("app.img", &whole[..whole.len() - 1]);
    launch(&scratch, &format!("{RUN} ls")).run().refuses(125, "cut short");
}

#[test]
fn no_private_key_of_any_kind_gets_in() {
    let (scratch, kinds) = (project(), ["data", "image", "provision", "sgx"]);
    fs::create_dir(scratch.path("in/keys")).unwrap();
    for kind in kinds {
        let public = tool(&scratch, &format!("keygen {kind} -o in/keys/{kind}")).run().success().to_owned();
        let facts = tool(&scratch, &format!("inspect --json in/keys/{kind}")).run().success().to_owned();
        let words = tool(&scratch, &format!("inspect in/keys/{kind}")).run().success().to_owned();
        assert!(facts.contains(&format!("{kind} key")) && facts.contains(&public) && words.ends_with(&public));
    }
    scratch.write("in/keys/meant", format!("The program's own\n{}", scratch.read("in/keys/provision")));
    let script = r#"tar -C in -cf layer.tar .; sum=$(sha256sum < layer.tar | cut -c-64)
        echo '{"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": ["sha256:'$sum'"]}}' > config.json
        echo '[{"Config": "config.json", "Layers": ["layer.tar"]}]' > manifest.json; tar -cf saved.tar *.json layer.tar"#;
    natively(&scratch, script);
    for source in ["in", "saved.tar"] {
        let outcome = tool(&scratch, &format!("pack {source} --sign sign.key -o app.img")).run();
        assert!(kinds.iter().all(|kind| outcome.stderr.contains(&format!("warning: /keys/{kind} is a"))), "{outcome}");
        launch(&scratch, &format!("{RUN} ls /keys")).run().prints("meant");
    }
}

#[test]
fn the_same_files_make_the_same_image_and_no_key_gets_in() {
    let scratch = project();
    let (digest, first) = (pack(&scratch, "in"), stored(&scratch));
    natively(&scratch, "cp -a in copy");
    assert!(pack(&scratch, "copy") == digest && stored(&scratch) == first);
    let inspect = |file| -> serde_json::Value {
        serde_json::from_str(tool(&scratch, &format!("inspect --json {file}")).run().success()).unwrap()
    };
    let (image, signer) = (inspect("app.img"), scratch.read("sign.pub"));
    assert!(image["digest"] == *digest && image["signer"] == *signer && inspect("sign.key")["signer"] == *signer);

    let outcome = tool(&scratch, "pack . --sign sign.key --encrypt data.key -o app.img").run();
    assert!(outcome.stderr.contains("sign.key is a key of this image, and is left out"), "{outcome}");
    launch(&scratch, "--image app.img:/app --signer sign.pub --key image=data.key ls /app")
        .run()
        .prints("copy\nin\nsign.pub");
    let before = stored(&scratch);
    for (line, words) in [
        ("in --sign sign.key -o sign.key", "would overwrite the key"),
        ("in --sign data.key -o app.img", "graphene keygen image"),
        ("missing --sign sign.key -o app.img", "can't read missing"),
        ("in/data/telltale --sign sign.key -o app.img", "tar archive"),
        ("in --sign sign.key -o app.img --cwd here", "is relative"),
    ] {
        tool(&scratch, &format!("pack {line}")).run().refuses(125, words);
    }
    assert!(stored(&scratch) == before);
}

/// Made by the release that brought each version of the format. They must open in every later one.
#[test]
fn an_image_of_each_format_opens() {
    let (scratch, samples) = (Scratch::default(), harness::repository().join("tests/product/samples"));
    fs::copy(samples.join("vault-1.key"), scratch.path("key")).unwrap();
    for (name, key) in [("image-1.img", ""), ("image-1-encrypted.img", "--key image=key")] {
        fs::copy(samples.join(name), scratch.path("app.img")).unwrap();
        let signer = "cf1fde43379508f0875c4993ad4a2493dee505044207a3ee90160eec3921627d";
        let script = "cd /app; cat link; stat -c '%h %a %Y %s' folder/text sparse; echo more >> link; cat again";
        let run = launch(&scratch, &format!("--image app.img:/app --signer {signer} {key}")).args(shell(script));
        run.run().prints("hello\n2 640 1000000000 6\n1 644 1000000000 1073741824\nhello\nmore");
        let has_defaults = tool(&scratch, "inspect app.img").run().success().contains("cat link\nEnvironment  A=b");
        assert_eq!(has_defaults, key.is_empty());
    }
}
