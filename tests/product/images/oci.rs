//! Packing OCI and Docker images.

use super::{RUN, natively, pack, tool, with_keys};
use crate::{launch, shell};
use harness::Scratch;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::{Value, json};
use std::io::Write;
use tar::EntryType;

/// A tar archive. An entry is `NAME/`, `NAME -> TEXT`, `NAME => TARGET` for a hard link, `NAME=CONTENT` or `NAME`.
fn layer(entries: &[&str]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for entry in entries {
        let marks = [(" -> ", EntryType::Symlink), (" => ", EntryType::Link), ("=", EntryType::Regular)];
        let plain = if entry.ends_with('/') { EntryType::Directory } else { EntryType::Regular };
        let marked = marks.into_iter().find_map(|(mark, kind)| Some((entry.split_once(mark)?, kind)));
        let ((name, rest), kind) = marked.unwrap_or(((entry, ""), plain));
        let (content, link) = if kind == EntryType::Regular { (rest, "") } else { ("", rest) };
        let content = if content == "BUSYBOX" { std::fs::read("/bin/busybox").unwrap() } else { content.into() };
        // The builder's own setters refuse hostile names.
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
        header.set_entry_type(kind);
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        header.set_mtime(1);
        header.set_cksum();
        archive.append(&header, content.as_slice()).unwrap();
    }
    archive.into_inner().unwrap()
}

fn sha256(bytes: &[u8]) -> String {
    format!("sha256:{}", sgx_signing::hex(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref()))
}

fn blob(scratch: &Scratch, bytes: impl AsRef<[u8]>) -> Value {
    let digest = sha256(bytes.as_ref());
    scratch.write(&path(&json!({ "digest": digest }), "oci/"), &bytes);
    json!({ "digest": digest, "size": bytes.as_ref().len() })
}

fn path(descriptor: &Value, folder: &str) -> String {
    format!("{folder}blobs/{}", descriptor["digest"].as_str().unwrap().replace(':', "/"))
}

/// The first is left as it is, and the others take turns at gzip and at zstd in several frames.
fn compress(number: usize, layer: &[u8]) -> Vec<u8> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let zstd = |part| [&compress_to_vec(part, CompressionLevel::Fastest)[..], b"\x50\x2a\x4d\x18\x01\0\0\0?"].concat();
    match number {
        0 => layer.into(),
        _ if number % 2 == 1 => gzip.write_all(layer).and_then(|()| gzip.finish()).unwrap(),
        _ => layer.chunks(1000).flat_map(zstd).collect(),
    }
}

/// Writes the layout `oci`, with Docker's `manifest.json` too. Gives the descriptor of the image's manifest.
fn layout(scratch: &Scratch, layers: &[&[&str]], runtime: Value) -> Value {
    let layers: Vec<_> = layers.iter().map(|entries| layer(entries)).collect();
    let rootfs = json!({ "diff_ids": layers.iter().map(|layer| sha256(layer)).collect::<Vec<_>>() });
    let config = json!({ "os": "linux", "architecture": "amd64", "config": runtime, "rootfs": rootfs });
    let config = blob(scratch, config.to_string());
    let layers: Vec<_> =
        layers.iter().enumerate().map(|(number, layer)| blob(scratch, compress(number, layer))).collect();
    let names: Vec<_> = layers.iter().map(|layer| path(layer, "")).collect();
    scratch.write("oci/manifest.json", json!([{ "Config": path(&config, ""), "Layers": names }]).to_string());
    let manifest = blob(scratch, json!({ "config": config, "layers": layers }).to_string());
    scratch.write("oci/index.json", json!({ "manifests": [manifest] }).to_string());
    scratch.write("oci/oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#);
    manifest
}

fn look(scratch: &Scratch, script: &str) -> harness::Outcome {
    launch(scratch, "--image app.img:/app --signer sign.pub").args(shell(&format!("cd /app; {script}"))).run()
}

#[test]
fn layers_add_up_in_every_kind_of_source() {
    let scratch = with_keys();
    let lowest =
        ["./", "usr/lib/", "lib -> usr/lib", "a=old", "b => a", "gone/deep/x", "opaque/sub/x", "swap/x", "keep=1"];
    let middle = ["a=new", ".wh.gone", "opaque/sub/y", "opaque/.wh..wh..opq", "lib/z=z", "swap=file", "c => /b"];
    let highest = ["same=2", ".wh.same", "nowhere/.wh.x", "usr/", "/d => lib/z"];
    layout(&scratch, &[&lowest, &middle, &highest], Value::Null);
    let digest = pack(&scratch, "oci");
    let files = "a b c d keep lib opaque opaque/sub opaque/sub/y same swap usr usr/lib usr/lib/z";
    look(&scratch, "echo $(find * | sort); cat a b c d swap; stat -c ' %h' a b d")
        .prints(&format!("{files}\nnewoldoldzfile 1\n 2\n 2"));
    natively(&scratch, "tar -C oci -cf oci.tar .; tar -C oci -czf docker.tgz manifest.json blobs");
    natively(&scratch, "tar -C oci -czf padded.tgz -b 2048 .");
    assert_eq!(pack(&scratch, "padded.tgz"), digest);
    assert_eq!([pack(&scratch, "oci.tar"), pack(&scratch, "docker.tgz")], [&*digest; 2]);
}

#[test]
fn its_config_says_how_to_run_it() {
    let scratch = with_keys();
    let runtime = json!({
        "Entrypoint": ["sh", "-c"], "Cmd": ["echo $WHO $PWD $PATH"], "Env": ["WHO=image", "PATH=/opt"], "WorkingDir": "/srv",
    });
    layout(&scratch, &[&["opt/sh=BUSYBOX"]], runtime);
    pack(&scratch, "oci");
    launch(&scratch, RUN).run().prints("image /srv /opt");
    let mount = format!("{{ path = '/', host = 'app.img', type = 'image', signer = '{}' }}", scratch.read("sign.pub"));
    scratch.write(
        "app.toml",
        format!("app = {{ env.WHO = 'manifest', cwd = '/opt' }}\nfs = {{ system = false, mounts = [{mount}] }}"),
    );
    launch(&scratch, "--manifest app.toml").run().prints("manifest /opt /opt");
    let words = tool(&scratch, "check app.toml").run().success().to_owned();
    assert!(words.contains("PATH=/opt") && !words.contains("WHO=image"), "{words}");
    launch(&scratch, "--manifest app.toml --libc patched").run().refuses(125, "an image's");
    pack(&scratch, "oci --no-defaults");
    launch(&scratch, RUN).run().refuses(125, "no program to run");
}

#[test]
fn one_of_several_is_chosen_by_name_and_platform() {
    let scratch = with_keys();
    let [mut arm, mut amd, mut other] = ["arm", "amd", "other"].map(|name| layout(&scratch, &[&[name]], Value::Null));
    arm["platform"] = json!({ "os": "linux", "architecture": "arm64" });
    amd["platform"] = json!({ "os": "linux", "architecture": "amd64" });
    let mut both = blob(&scratch, json!({ "manifests": [arm, amd] }).to_string());
    both["annotations"] = json!({ "org.opencontainers.image.ref.name": "localhost/app:latest" });
    other["annotations"] = json!({ "org.opencontainers.image.ref.name": "other" });
    scratch.write("oci/index.json", json!({ "manifests": [both, other] }).to_string());
    tool(&scratch, "pack oci --sign sign.key -o app.img").run().refuses(125, "(it has localhost/app:latest, other)");
    pack(&scratch, "oci --ref app");
    look(&scratch, "ls").prints("amd");
}

#[test]
fn a_hostile_image_reaches_nothing_of_the_hosts() {
    let scratch = with_keys();
    let attempt = || tool(&scratch, "pack oci --sign sign.key -o app.img").run();
    for (entries, words) in [
        (&["../escaped"][..], "`..`"),
        (&["stolen => ../sign.key"], "`..`"),
        (&["stolen => /etc/passwd"], "isn't a file of the image"),
        (&["dir/", "cycle => dir"], "isn't a file of the image"),
        (&["loop -> loop", "loop/x"], "loop of symbolic links"),
        (&["file", "file/x"], "isn't a directory"),
        (&[". -> elsewhere"], "the top must be a directory"),
    ] {
        layout(&scratch, &[entries], Value::Null);
        attempt().refuses(125, words);
    }
    layout(&scratch, &[&["file=genuine"]], Value::Null);
    natively(&scratch, "sed -i s/genuine/changed/ oci/blobs/sha256/*");
    attempt().refuses(125, "doesn't match its digest");
    natively(&scratch, "rm oci/index.json");
    attempt().refuses(125, "doesn't match its digest");
    assert!(!scratch.path("app.img").exists());

    layout(&scratch, &[&["up -> ../../..", "top -> /"], &["up/escaped", "top/.wh.sign.key", "top/tmp/x"]], Value::Null);
    pack(&scratch, "oci");
    look(&scratch, "echo * tmp/*").prints("escaped tmp top up tmp/x");
    assert_eq!(natively(&scratch, "echo $(ls -A)"), "app.img data.key oci sign.key sign.pub");
}

#[test]
fn an_archive_past_a_limit_is_refused() {
    let scratch = with_keys();
    let attempt = |source| tool(&scratch, &format!("pack {source} --sign sign.key -o app.img")).run();
    for (kind, size, words) in [(EntryType::GNULongName, 5 << 20, "over 4 MiB"), (EntryType::Regular, 2 << 40, "1 TiB")]
    {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        scratch.write("large.tar", [header.as_bytes(), &*vec![b'a'; 5 << 20]].concat());
        natively(&scratch, "gzip -1kf large.tar");
        ["large.tar", "large.tar.gz"].into_iter().for_each(|source| attempt(source).refuses(125, words));
    }

    let mut archive = tar::Builder::new(Vec::new());
    archive.append_pax_extensions([("SCHILY.xattr.user.large", &*vec![b'a'; 1 << 20])]).unwrap();
    let heavy = blob(&scratch, [archive.get_ref().clone(), layer(&["file"])].concat());
    let config =
        json!({ "os": "linux", "architecture": "amd64", "rootfs": { "diff_ids": vec![&heavy["digest"]; 65] } });
    let manifest = json!({ "config": blob(&scratch, config.to_string()), "layers": vec![&heavy; 65] });
    scratch.write("oci/index.json", json!({ "manifests": [blob(&scratch, manifest.to_string())] }).to_string());
    scratch.write("oci/oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#);
    attempt("oci").refuses(125, "64 MiB of attributes");
}
