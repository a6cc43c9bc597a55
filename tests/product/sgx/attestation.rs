//! `/dev/attestation`, the quoting service, and `graphene verify`.

use super::{inspect, project, project_with, quietly, sign, signed, simulate, tool};
use harness::{Scratch, Status};
use serde_json::Value;
use sgx_signing::hex;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;

const OUT: &str = "{ path = '/out', host = 'out', access = 'rw', trusted = false }]";
const QUOTING: &str = "cd /dev/attestation; printf nonce > user_report_data; cat quote > /out/quote";

fn with_output(script: &str, tables: &str) -> Scratch {
    let scratch = project_with(script, &format!("{OUT}\n{tables}"));
    fs::create_dir(scratch.path("out")).unwrap();
    sign(&scratch, "app.toml");
    scratch
}

/// Puts `real` and `collateral` there, from the sources of the verifier's crate.
pub fn copy_real_quote(scratch: &Scratch) {
    let words =
        ["metadata", "--offline", "--locked", "--format-version=1", "--filter-platform=x86_64-unknown-linux-gnu"];
    let output = Command::new(env!("CARGO")).args(words).current_dir(harness::repository()).output().unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let package = metadata["packages"].as_array().unwrap().iter().find(|package| package["name"] == "dcap-qvl");
    let samples = Path::new(package.unwrap()["manifest_path"].as_str().unwrap()).with_file_name("sample");
    for (from, to) in [("sgx_quote", "real"), ("sgx_quote_collateral.json", "collateral"), ("tdx_quote", "tdx")] {
        scratch.write(to, fs::read(samples.join(from)).unwrap());
    }
}

#[test]
fn the_files_are_gramines() {
    let script = "cd /dev/attestation; ls . keys; cat attestation_type; echo
        cat my_target_info > /out/target; printf data > user_report_data; printf someone > target_info
        cat report > /out/report; cat user_report_data target_info | wc -c
        cat keys/_sgx_mrenclave keys/_sgx_mrsigner keys/_sgx_mrenclave > /out/keys; (echo > keys/_sgx_mrsigner) 2>&1 | wc -l";
    let scratch = with_output(script, "");
    let names = ".:\nattestation_type\nkeys\nmy_target_info\nquote\nreport\ntarget_info\nuser_report_data\n\nkeys:\n";
    quietly(&simulate(&scratch)).prints(&format!("{names}_sgx_mrenclave\n_sgx_mrsigner\ndcap\n576\n1"));
    let [target, report, keys] =
        ["target", "report", "keys"].map(|name| fs::read(scratch.path("out").join(name)).unwrap());
    assert_eq!((target.len(), report.len(), keys.len()), (512, 432, 48));
    assert_eq!(inspect(&scratch, "app.signed")["mrenclave"], hex(&target[..32]));
    assert!(report[64..96] == target[..32] && report[320..326] == *b"data\0\0");
    assert!(keys[..16] != keys[16..32] && keys[..16] == keys[32..]);
    crate::launch(&scratch, "test -e /dev/attestation").run().ends(Status::Exited(1));
}

#[test]
fn a_program_cannot_pose_as_the_pal() {
    let script = "cd /dev/attestation; exec 2>&1
        printf 'graphene session key: the hub   ' > user_report_data; cat report
        printf '%32sgraphene key for provisioning 1 ' '' > user_report_data; cat quote; true";
    assert_eq!(quietly(&simulate(&signed(script))).success().matches("Permission denied").count(), 2);
}

#[test]
fn a_simulated_quote_passes_only_by_name_and_never_as_a_real_one() {
    let scratch =
        with_output(QUOTING, "[sgx]\nenclave_size = '256M'\nthreads = 4\ndebug = true\nproduct_id = 7\nsvn = 2");
    quietly(&simulate(&scratch)).success();
    let (claims, identity) = (inspect(&scratch, "out/quote"), inspect(&scratch, "app.signed"));
    assert!(["mrenclave", "mrsigner", "product_id", "svn", "debug"].iter().all(|key| claims[key] == identity[key]));
    assert!(claims["simulated"] == true && claims["verified"] == false, "{claims}");

    let verify = |flags: &str| tool(&scratch, &format!("verify out/quote {flags}")).run();
    verify("--enclave app.signed --allow-debug").refuses(125, "add --allow-simulated");
    verify("--enclave app.signed --allow-simulated").refuses(125, "add --allow-debug");
    let (signer, zeros) = (format!("--mrsigner {}", identity["mrsigner"].as_str().unwrap()), "0".repeat(64));
    let lenient = |flags: &str| verify(&format!("--allow-simulated --allow-debug {flags}"));
    assert!(lenient("--enclave app.signed --report-data 6E6f6e6365").success().contains("proves nothing"));
    lenient(&format!("{signer} --product-id 7 --min-svn 2")).success();
    for (flags, cause) in [
        ("".into(), "no identity is expected"),
        ("--enclave app.toml".into(), "isn't a signed manifest"),
        ("--enclave app.signed --report-data 6e6f".into(), "other data"),
        ("--enclave app.signed -o saved".into(), "bare quote"),
        (format!("--mrenclave {zeros}"), "MRENCLAVE isn't"),
        (format!("--mrsigner {zeros} --product-id 7"), "MRSIGNER isn't"),
        (format!("{signer} --product-id 8"), "is product 7"),
        (format!("{signer} --product-id 7 --min-svn 3"), "below --min-svn"),
        (signer, "add --product-id"),
    ] {
        lenient(&flags).refuses(125, cause);
    }

    // MODE64BIT, PROVISIONKEY and KSS.
    let genuine = fs::read(scratch.path("out/quote")).unwrap();
    for flag in [0x04, 0x10, 0x80] {
        scratch.write("odd", [&genuine[..96], &[genuine[96] ^ flag], &genuine[97..]].concat());
        let line = "verify odd --allow-simulated --allow-debug --enclave app.signed";
        tool(&scratch, line).run().refuses(125, "an attribute that Graphene's never have");
    }

    // It gets a real quote's header, processor and signatures.
    copy_real_quote(&scratch);
    let mut forged = fs::read(scratch.path("real")).unwrap();
    forged[64..432].copy_from_slice(&fs::read(scratch.path("out/quote")).unwrap()[64..432]);
    scratch.write("out/quote", forged);
    lenient("--enclave app.signed --collateral collateral --at 2025-07-01").refuses(125, "doesn't verify");
}

#[test]
fn a_real_quote_verifies_in_its_time_and_with_its_status_named() {
    const STATUS: &str = "ConfigurationAndSWHardeningNeeded";
    let scratch = Scratch::default();
    copy_real_quote(&scratch);
    let expected = format!("--mrenclave {}", inspect(&scratch, "real")["mrenclave"].as_str().unwrap());
    let verify = |words: &str| tool(&scratch, &format!("verify {expected} {words}")).run();
    let then = format!("--collateral collateral --allow-status {STATUS} --at");
    for time in ["1751000000", "2025-07-01T12:00:00Z"] {
        let found: Value = serde_json::from_str(verify(&format!("real {then} {time} --json")).success()).unwrap();
        assert!(found["verified"] == true && found["status"] == STATUS && found["simulated"] == false, "{found}");
    }
    let genuine = fs::read(scratch.path("real")).unwrap();
    scratch.write("short", &genuine[..1000]);
    scratch.write("edited", [&genuine[..400], &[!genuine[400]], &genuine[401..]].concat());
    for (words, cause) in [
        ("real --collateral collateral --at 2025-07-01".into(), format!("add --allow-status {STATUS}")),
        (format!("real {then} 2025-09-01"), "stale".into()),
        (format!("edited {then} 2025-07-01"), "doesn't verify".into()),
        (format!("short {then} 2025-07-01"), "neither a whole SGX quote".into()),
        (format!("tdx {then} 2025-07-01"), "TDX".into()),
        ("real --allow-simulated".into(), "add --collateral".into()),
        ("real --collateral real".into(), "isn't collateral".into()),
        ("real --allow-status Revoked".into(), "possible values".into()),
    ] {
        verify(&words).refuses(125, &cause);
    }
}

/// A field of bytes in a protocol buffer.
fn field(tag: &[u8], bytes: &[u8]) -> Vec<u8> {
    assert!((128..1 << 14).contains(&bytes.len()));
    [tag, &[bytes.len() as u8 | 0x80, (bytes.len() >> 7) as u8], bytes].concat()
}

/// Answers as aesmd does, if it is asked exactly as aesmd expects. `answer` is given the body of the report.
fn mock_service(socket: &Path, answer: fn(&[u8]) -> Vec<u8>) {
    const INTEL: &str = "8c4f5775d796503e96137f77c68a829a0056ac8ded70140b081b094490c57bff";
    let listener = UnixListener::bind(socket).unwrap();
    let key = format!("000000002000{INTEL}{}01{}02{}", "00".repeat(16), "00".repeat(99), "00".repeat(101));
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut len = [0; 4];
            stream.read_exact(&mut len).unwrap();
            let mut request = vec![0; u32::from_le_bytes(len) as usize];
            stream.read_exact(&mut request).unwrap();
            let response = if request[0] == 0x7a {
                assert_eq!(hex(&request), format!("7a87020a8002{key}18012020"));
                field(&[0x7a], &[&[8, 0][..], &field(&[0x12], &[0; 512]), &[0x18, 32]].concat())
            } else {
                assert_eq!(
                    (hex(&request[..7]), hex(&request[439..])),
                    ("8a01ba050ab003".into(), format!("128002{key}20808001"))
                );
                answer(&request[7..][..384])
            };
            stream.write_all(&[&(response.len() as u32).to_le_bytes(), &response[..]].concat()).unwrap();
        }
    });
}

fn padded_quote(body: &[u8]) -> Vec<u8> {
    let quote = [&[3; 48], body, &[4, 0, 0, 0], b"sign", &[0; 3000]].concat();
    field(&[0x8a, 1], &[&[8, 0][..], &field(&[0x12], &quote)].concat())
}

#[test]
fn quotes_come_from_the_quoting_service() {
    let scratch = with_output(QUOTING, "");
    let with = |name: &str, answer| {
        mock_service(&scratch.path(name), answer);
        quietly(&simulate(&scratch).env("GRAPHENE_AESM_SOCKET", name))
    };
    with("honest", padded_quote).success();
    let quote = fs::read(scratch.path("out/quote")).unwrap();
    assert!(quote.starts_with(&[3; 48]) && quote[368..].starts_with(b"nonce") && quote[436..] == *b"sign");

    for (outcome, cause) in [
        (with("failing", |_| vec![0x8a, 1, 2, 8, 44]), "(aesmd) fails with error 44"),
        (with("babbling", |_| vec![0x8a, 1, 99]), "(aesmd) gives an answer that can't be read"),
        (with("mixed-up", |_| padded_quote(&[0; 384])), "a quote of another report"),
    ] {
        assert!(outcome.status != Status::Exited(0) && outcome.stderr.contains(cause), "{outcome}");
    }
    simulate(&scratch).env("GRAPHENE_AESM_SOCKET", "app.toml").run().refuses(125, "which is no socket");
}

#[test]
fn the_program_starts_with_an_attested_certificate() {
    let table = "[attestation]\ntls_certificate = '/tmp/tls/cert'\ntls_key = '/tmp/key'\ntls_names = ['a.example', '192.0.2.1']";
    let scratch =
        with_output("cat /tmp/tls/cert > /out/cert; cat /tmp/key > /out/key; stat -c '%a %u' /tmp/key", table);
    quietly(&simulate(&scratch)).prints("600 0");
    assert!(tool(&scratch, "check app.toml").run().success().contains("for a.example, 192.0.2.1 in /tmp/tls/cert"));
    let verify = |file: &str| tool(&scratch, &format!("verify {file} --enclave app.signed --allow-simulated")).run();
    verify("out/cert").success();
    assert_eq!(inspect(&scratch, "out/cert")["kind"], "attested certificate");

    let openssl = |line: &str| scratch.native("openssl").args(line.split(' ')).run().success().to_owned();
    openssl("verify -check_ss_sig -CAfile out/cert -verify_hostname a.example -verify_ip 192.0.2.1 out/cert");
    assert_eq!(openssl("x509 -in out/cert -noout -pubkey"), openssl("pkey -in out/key -pubout"));
    openssl("genpkey -algorithm ed25519 -out other.key");
    openssl("x509 -in out/cert -key other.key -out stolen");
    verify("stolen").refuses(125, "made for another key");
    openssl("req -new -x509 -key other.key -subj /CN=plain -out plain");
    verify("plain").refuses(125, "a certificate with no quote");
}

#[test]
fn mistakes_in_the_table_are_named() {
    let scratch = project("true");
    let start = scratch.read("app.toml");
    for (keys, cause) in [
        ("server = 'keys.example:1'", "needs `server`, and as `server_key`"),
        ("server = 'keys.example'", "isn't HOST:PORT"),
        ("server = '[::1]:1'\nserver_key = 'key.pem'", "has no public Ed25519 key"),
        ("tls_key = '/tmp/key'", "needs both"),
        ("tls_names = ['a b']", "neither a host's name"),
        ("tls_certificate = '/tmp/cert'\ntls_key = '/data/key'", "no file in the enclave's memory"),
    ] {
        scratch.write("app.toml", format!("{start}[attestation]\n{keys}"));
        tool(&scratch, "sign app.toml --key key.pem -o app.signed").run().refuses(125, cause);
    }
}
