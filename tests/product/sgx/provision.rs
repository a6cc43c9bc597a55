//! `graphene provision`, and enclaves that ask it.

use super::vaults::with_vault;
use super::{PROCESSORS, on, quietly, sign, simulate, tool};
use crate::examples::port::Port;
use harness::{Job, Running, Scratch, Status};
use std::fs;
use std::io::Write;
use std::net::TcpStream;

const COUNT: &str = "echo run >> /vault/log; wc -l < /vault/log";
const USUAL: &str = "--server-key server.key --enclave app.signed --allow-simulated --key main=data.key";

/// A signed project with a vault, whose key comes from a server.
struct Owner {
    scratch: Scratch,
    port: Port,
}

impl Owner {
    fn new(script: &str) -> Self {
        let port = Port::reserve();
        let table = format!("}}]\n[attestation]\nserver = '127.0.0.1:{port}'\nserver_key = 'server.pub'");
        let scratch = with_vault(script, "main", &table);
        scratch.write("server.pub", tool(&scratch, "keygen provision -o server.key").run().success());
        sign(&scratch, "app.toml");
        Self { scratch, port }
    }

    fn server(&self, flags: &str) -> Job {
        tool(&self.scratch, &format!("provision --listen 127.0.0.1:{} {flags}", self.port)).env("TOKEN", "t=1")
    }

    fn serve(&self, flags: &str) -> Running {
        let mut server = self.server(flags).start();
        server.expect("Listening at");
        server
    }

    fn vault(&self) -> std::path::PathBuf {
        self.scratch.path("vault/graphene.vault")
    }
}

#[test]
fn secrets_are_there_before_the_program_and_the_host_sees_none() {
    let owner = Owner::new("echo $TOKEN $MODE; cat /vault/note /tmp/a/b | wc -c; stat -c %a /tmp/a/b");
    let scratch = &owner.scratch;
    scratch.write("plain/note", "confidential");
    scratch.write("secret", "confidential".repeat(30_000));
    tool(scratch, "encrypt --key data.key plain vault").run().success();
    let mut server = owner.serve(&format!("{USUAL} --file secret:/tmp/a/b --env TOKEN --env MODE=on"));
    // Neither a silent caller nor a babbling one is in the way.
    let [_silent, mut babbling] = [(); 2].map(|()| TcpStream::connect(("127.0.0.1", owner.port.number())).unwrap());
    babbling.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    server.expect("gave nothing");

    for processor in PROCESSORS {
        quietly(&on(scratch, processor)).prints("t=1 on\n360012\n600");
        server.expect("gave the secrets to");
    }
    let tracer = ["strace", "-f", "-xx", "-s", "65536", "-e", "trace=%desc,%net", "-e", "signal=none", "-o", "seen"];
    quietly(&simulate(scratch).under(&tracer)).success();
    let (seen, key) = (scratch.read("seen").replace("\\x", ""), scratch.read("data.key"));
    let is_seen = |bytes: &[u8]| seen.contains(&sgx_signing::hex(bytes));
    assert!(is_seen(b"360012") && !is_seen(b"confidential") && !seen.contains(key.trim().rsplit(':').next().unwrap()));
}

#[test]
fn another_enclave_gets_nothing_and_another_server_is_not_believed() {
    let owner = Owner::new(COUNT);
    let scratch = &owner.scratch;
    let launch = || quietly(&simulate(scratch));
    launch().refuses(125, "can't be reached");
    tool(scratch, "keygen provision -o other.key").run().success();
    crate::sgx::attestation::copy_real_quote(scratch);
    // Without the manifest, the server can't tell that a name or a path is wrong.
    let signer = super::inspect(scratch, "app.signed")["mrsigner"].as_str().unwrap().to_owned();
    let blind = USUAL.replace("--enclave app.signed", &format!("--mrsigner {signer} --product-id 0"));
    for (flags, cause) in [
        (USUAL.replace("server.key", "other.key"), "doesn't have the key that `server_key` names"),
        (USUAL.replace("--allow-simulated", "--collateral collateral"), "refused: the quote is simulated"),
        (
            blind.replace("main=", "other="),
            "`main`, which nothing has given; serve it with `graphene provision --key`\n",
        ),
        (format!("{USUAL} --file data.key:/data/key"), "would lie in no tmpfs"),
        (format!("{blind} --root-file root:/data"), "which is no vault"),
    ] {
        let _server = owner.serve(&flags);
        launch().refuses(125, cause);
    }

    let mut server = owner.serve(USUAL);
    scratch.write("data/text", "tampered");
    sign(scratch, "app.toml");
    launch().refuses(125, "refused: its MRENCLAVE isn't the expected one");
    server.expect("refused");
    assert!(!owner.vault().exists());
}

#[test]
fn the_server_keeps_a_vault_from_going_back_or_forking() {
    let owner = Owner::new(&format!("{COUNT}; read line; true"));
    let (scratch, flags) = (&owner.scratch, format!("{USUAL} --root-file root:/vault/"));
    let server = owner.serve(&flags);
    quietly(&simulate(scratch)).prints("1");
    let old = fs::read(owner.vault()).unwrap();
    quietly(&simulate(scratch)).prints("2");
    assert!(tool(scratch, "inspect vault --key data.key").run().success().ends_with(scratch.read("root").trim()));
    let new = fs::read(owner.vault()).unwrap();
    fs::write(owner.vault(), old).unwrap();
    quietly(&simulate(scratch)).refuses(125, "may have been rolled back");

    fs::write(owner.vault(), &new).unwrap();
    scratch.write("fork/graphene.vault", new);
    let mut fork = simulate(scratch).args(["--relocate", "fork:/vault"]).start();
    fork.expect("3\n");
    quietly(&simulate(scratch)).prints("3");
    let outcome = fork.finish();
    assert!(outcome.status == Status::Exited(125) && outcome.stderr.contains("another run has changed"), "{outcome}");

    // A server that is away at the end locks nobody out, and nor does a signal.
    let mut run = simulate(scratch).start();
    run.expect("4\n");
    drop(server);
    assert!(run.finish().stderr.contains("the new root of /vault isn't kept"));
    let mut server = owner.serve(&flags);
    let mut run = simulate(scratch).start();
    run.expect("5\n").signal(libc::SIGTERM);
    server.expect("keeps the root").expect("keeps the root");
    run.finish().ends(Status::Killed(libc::SIGTERM));
}

#[test]
fn a_server_that_could_do_no_good_does_not_start() {
    let owner = Owner::new("true");
    owner.scratch.write("large", vec![0; 600 << 10]);
    for (flags, cause) in [
        (USUAL.replace("--enclave app.signed", ""), "no identity is expected"),
        (USUAL.replace("--allow-simulated", ""), "add --collateral"),
        (USUAL.replace("server.key", "data.key"), "graphene keygen provision"),
        (USUAL.replace("main=", "mrenclave="), "derives the key"),
        (USUAL.replace("main=", "mian="), "no mount of --enclave has `key = \"mian\"`"),
        (format!("{USUAL} --root-file root:/data"), "has no vault at /data"),
        (format!("{USUAL} --env ABSENT"), "isn't set here"),
        (format!("{USUAL} --file large"), "needs HOST:GUEST"),
        (format!("{USUAL} --file large:/tmp/a --file large:/tmp/b"), "too large"),
        (format!("{USUAL} --root-file app.toml:/vault"), "doesn't hold a vault's root"),
    ] {
        owner.server(&flags).run().refuses(125, cause);
    }
}

#[test]
fn a_key_and_a_certificate_from_openssl_will_do() {
    let owner = Owner::new(COUNT);
    let openssl = |line: &str| owner.scratch.native("openssl").args(line.split(' ')).run().success().to_owned();
    openssl("req -new -x509 -key server.key -subj /CN=keys -out server.pub");
    sign(&owner.scratch, "app.toml");
    let by_certificate = super::inspect(&owner.scratch, "app.signed");
    openssl("pkey -in server.key -pubout -out server.pub");
    sign(&owner.scratch, "app.toml");
    assert_eq!(super::inspect(&owner.scratch, "app.signed"), by_certificate);

    openssl("genpkey -algorithm ed25519 -out server.key");
    openssl("pkey -in server.key -pubout -out server.pub");
    sign(&owner.scratch, "app.toml");
    let _server = owner.serve(USUAL);
    quietly(&simulate(&owner.scratch)).prints("1");
}
