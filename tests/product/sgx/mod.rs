//! Signing, and signed manifests on the simulator. The enclaves here hold a static shell and little else.

mod attestation;
mod calls;
mod files;
mod images;
mod processes;
mod provision;
mod rules;
mod signing;
mod vaults;
mod walk_through;

use harness::{Job, Mode, Outcome, Scratch};
use std::fs;
use std::time::Duration;

/// The values of `GRAPHENE_SGX_SIM` for the two layouts.
pub const PROCESSORS: [&str; 2] = ["edmm", "no-edmm"];

/// Enough to hash the system directories from a slow disk. It only ends hangs.
const TIMEOUT: Duration = Duration::from_secs(900);

/// A folder with `bin/`, `data/text` and `app.toml`, which runs `script`. `more` has further mounts, a `]` and tables.
fn project_with(script: &str, more: &str) -> Scratch {
    let scratch = Scratch::default();
    scratch.write("data/text", "genuine\n".repeat(20_000));
    scratch.write_executable("bin/busybox", fs::read("/bin/busybox").unwrap());
    for name in ["sh", "cat", "env", "ls", "readlink", "stat", "wc"] {
        std::os::unix::fs::symlink("busybox", scratch.path("bin").join(name)).unwrap();
    }
    let script = serde_json::Value::from(script);
    let manifest = format!(
        "[app]\nprogram = '/bin/sh'\nargs = ['-c', {script}]\npass_env = ['PASSED']\n[fs]\nsystem = false\n\
         mounts = [{{ path = '/bin', host = 'bin' }}, {{ path = '/data', host = 'data' }}, {more}\n"
    );
    let table = if more.contains("[sgx]") { "" } else { "[sgx]\nenclave_size = '256M'\nthreads = 4\n" };
    scratch.write("app.toml", manifest + table);
    scratch
}

fn project(script: &str) -> Scratch {
    project_with(script, "]")
}

fn signed(script: &str) -> Scratch {
    let scratch = project(script);
    sign(&scratch, "app.toml");
    scratch
}

/// `graphene`, with the words of `line`. The test key is there as `key.pem`.
fn tool(scratch: &Scratch, line: &str) -> Job {
    if !scratch.path("key.pem").exists() {
        scratch.write("key.pem", include_bytes!("../../../pal/sgx/signing/test-key.pem"));
    }
    scratch.tool().args(line.split_whitespace()).timeout(TIMEOUT)
}

/// Writes `app.signed`, and gives what `sign` said.
#[track_caller]
pub fn sign(scratch: &Scratch, manifest: &str) -> String {
    tool(scratch, &format!("sign {manifest} --key key.pem -o app.signed")).run().success().into()
}

#[track_caller]
fn inspect(scratch: &Scratch, file: &str) -> serde_json::Value {
    serde_json::from_str(tool(scratch, &format!("inspect {file} --json")).run().success()).unwrap()
}

/// Launches `app.signed` on a simulated processor.
pub fn on(scratch: &Scratch, processor: &str) -> Job {
    let job = scratch.launcher(Mode::Rewrite).args(["--host", "sgx-sim", "--manifest", "app.signed"]);
    job.env("GRAPHENE_SGX_SIM", processor).timeout(TIMEOUT)
}

fn simulate(scratch: &Scratch) -> Job {
    on(scratch, "")
}

/// Runs a launch, and takes away the line with which the simulator must start.
#[track_caller]
pub fn quietly(launch: &Job) -> Outcome {
    let mut outcome = launch.run();
    let (first, rest) = outcome.stderr.split_once('\n').unwrap_or_default();
    assert!(first.starts_with("graphene: ") && first.contains("protects nothing"), "{outcome}");
    outcome.stderr = rest.into();
    outcome
}

#[test]
fn an_enclave_is_neither_checkpointed_nor_entered() {
    let scratch = signed("echo ready; read line; echo intact");
    let name = crate::named::unique_name(&scratch);
    let mut enclave = simulate(&scratch).args(["--name", &name]).start();
    enclave.expect("ready\n");
    tool(&scratch, &format!("checkpoint {name} -o saved")).run().refuses(125, "an enclave can't be checkpointed");
    tool(&scratch, &format!("exec {name} ls")).run().refuses(125, "only what its signed manifest says");
    enclave.send("\n").expect("intact\n").finish().ends(harness::Status::Exited(0));
}
