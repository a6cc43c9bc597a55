//! The examples in manifests/, each used as its comments say. The ignored tests run with `scripts/test --full`.

mod databases;
mod enclaves;
mod moving;
pub mod port;
mod runtimes;
mod tools;
mod web;

use crate::launch;
use harness::{Job, Running, Scratch};
use port::Port;
use std::fs;
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

/// Far more than an application needs on a busy machine. It only ends hangs.
const TIMEOUT: Duration = Duration::from_secs(300);

fn example(name: &str) -> String {
    fs::read_to_string(harness::repository().join("manifests").join(name)).unwrap()
}

/// A directory that holds a copy of the example.
fn with_example(name: &str) -> Scratch {
    let scratch = Scratch::default();
    scratch.write(name, example(name));
    scratch
}

/// Asks until `condition` holds.
#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        thread::sleep(Duration::from_millis(20));
    }
}

/// An example that listens, moved from its usual port to a free one.
struct Service {
    scratch: Scratch,
    manifest: &'static str,
    port: Port,
}

impl Service {
    /// Copies the manifest, and the server's own configuration if there is one.
    fn new(manifest: &'static str, usual_port: &str) -> Self {
        let (scratch, port) = (Scratch::default(), Port::reserve());
        let moved = |name: &str| example(name).replace(usual_port, &port.to_string());
        scratch.write(manifest, moved(manifest));
        let configuration = manifest.trim_start_matches("sgx-").replace(".toml", ".conf");
        if harness::repository().join("manifests").join(&configuration).exists() {
            scratch.write(&format!("config/{configuration}"), moved(&configuration));
        }
        Self { scratch, manifest, port }
    }

    /// Starts it with more `flags`, and waits until it listens. Its log is its standard output.
    #[track_caller]
    fn start(&self, flags: &str) -> Running {
        self.serve(launch(&self.scratch, &format!("--manifest {} {flags}", self.manifest)))
    }

    #[track_caller]
    fn serve(&self, job: Job) -> Running {
        let mut server = job.under(&["sh", "-c", r#"exec "$@" 2>&1"#, "sh"]).timeout(TIMEOUT).start();
        wait_until(|| self.port.has_listener() || server.has_ended());
        assert!(!server.has_ended(), "it didn't start\n{}", server.finish());
        server
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(("127.0.0.1", self.port.number())).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).and(stream.set_write_timeout(Some(TIMEOUT))).unwrap();
        stream
    }

    /// A program outside the sandbox.
    fn client(&self, program: &str) -> Job {
        self.scratch.native(program).timeout(TIMEOUT)
    }

    fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    fn curl(&self, path: &str) -> Job {
        self.client("curl").args(["--silent", "--show-error", &self.url(path)])
    }
}

#[test]
fn each_example_has_a_test() {
    let tests = [
        include_str!("databases.rs"),
        include_str!("enclaves.rs"),
        include_str!("runtimes.rs"),
        include_str!("tools.rs"),
        include_str!("web.rs"),
    ];
    for entry in fs::read_dir(harness::repository().join("manifests")).unwrap() {
        let manifest = entry.unwrap().file_name().to_str().unwrap().replace(".conf", ".toml").replace(".py", ".toml");
        assert!(tests.concat().contains(&format!("({manifest:?}")), "no test uses {manifest}");
    }
}

#[test]
fn the_manifest_in_the_reference_is_valid() {
    let reference = fs::read_to_string(harness::repository().join("docs/manifest.md")).unwrap();
    let scratch = Scratch::default();
    scratch.write("app.toml", reference.split("```toml").nth(1).unwrap().split("```").next().unwrap());
    scratch.write("server.py", "import os; print(os.environ['MODE'], os.listdir('/data'), os.listdir('/scratch'))");
    scratch.write("data/file", "");
    launch(&scratch, "--manifest app.toml").run().prints("production ['file'] []");
}
