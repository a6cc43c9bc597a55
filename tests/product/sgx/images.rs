//! Sealed images in an enclave.

use super::{inspect, quietly, sign, simulate, tool};
use crate::images::{pack, project, stored};
use harness::Scratch;

/// Signs a manifest whose root is `app.img`, and that runs `script`. `keys` are further ones of the mount.
fn sign_for(scratch: &Scratch, script: &str, keys: &str) {
    let mount = format!("path = '/', host = 'app.img', type = 'image', signer = '{}'{keys}", scratch.read("sign.pub"));
    let app = format!("app = {{ program = 'sh', args = ['-c', '{script}'] }}");
    let sgx = format!("sgx = {{ enclave_size = '256M', threads = 4, debug = {} }}", !keys.is_empty());
    scratch.write("app.toml", format!("{app}\n{sgx}\nfs = {{ system = false, mounts = [{{ {mount} }}] }}"));
    sign(scratch, "app.toml");
}

#[test]
fn enclaves_run_from_an_image_and_share_its_layer() {
    let scratch = project();
    pack(&scratch, "in --encrypt data.key");
    let script = "cd /data; (echo more >> small); busybox mkfifo fifo; /bin/cat small > fifo & /bin/cat fifo";
    sign_for(&scratch, script, ", key = 'main'");
    quietly(&simulate(&scratch).args(["--key", "main=data.key"])).prints("hello\nmore");
    quietly(&simulate(&scratch)).refuses(125, "or add --key at the launch");
    tool(&scratch, "keygen data -o wrong.key").run().prints("");
    quietly(&simulate(&scratch).args(["--key", "main=wrong.key"])).refuses(125, "isn't the key of the image");
}

#[test]
fn an_image_and_a_vault_fit_in_the_documented_size() {
    let scratch = project();
    pack(&scratch, "in");
    std::fs::create_dir(scratch.path("vault")).unwrap();
    let vault = " }, { path = '/vault', host = 'vault', type = 'encrypted', access = 'rw', key = 'mrsigner'";
    sign_for(&scratch, "/bin/cat /data/small > /vault/copy; cat /vault/copy", vault);
    scratch.write("app.toml", scratch.read("app.toml").replace("256M", "128M"));
    sign(&scratch, "app.toml");
    quietly(&simulate(&scratch)).prints("hello");
}

#[test]
fn an_image_is_measured_by_its_digest_and_not_by_its_place() {
    let scratch = project();
    let digest = pack(&scratch, "in");
    sign_for(&scratch, "cat /data/small /data/telltale | wc -l", "");
    let (first, genuine) = (inspect(&scratch, "app.signed")["mrenclave"].clone(), stored(&scratch));
    let words = tool(&scratch, "inspect app.signed").run().success().to_owned();
    assert!(words.contains(&format!("with the digest {digest}")) && !words.contains("/proc/"), "{words}");
    scratch.write("moved.img", &genuine);
    scratch.write("moved.toml", scratch.read("app.toml").replace("app.img", "moved.img"));
    sign(&scratch, "moved.toml");
    assert_eq!(inspect(&scratch, "app.signed")["mrenclave"], first);
    std::fs::remove_file(scratch.path("moved.img")).unwrap();
    simulate(&scratch).run().refuses(125, "--relocate HOST:/");
    let relocated = simulate(&scratch).args(["--relocate", "app.img:/"]);
    quietly(&relocated).prints("30001");

    let at = genuine.windows(11).position(|text| text == b"marker20000").unwrap();
    scratch.write("app.img", [&genuine[..at], b"M", &genuine[at + 1..]].concat());
    let outcome = quietly(&relocated);
    assert!(outcome.stderr.contains("Input/output error") && outcome.stderr.contains("tampered with"), "{outcome}");
    scratch.write("in/data/small", "other");
    pack(&scratch, "in");
    quietly(&relocated).refuses(125, "doesn't have the expected digest");
    sign(&scratch, "app.toml");
    assert_ne!(inspect(&scratch, "app.signed")["mrenclave"], first);
}
