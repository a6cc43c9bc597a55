//! The examples in manifests/, each used as its comments say.

use crate::{launch, shell};
use harness::{Link, Scratch, Status};
use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

/// A directory that holds a copy of the example.
fn with_example(name: &str) -> Scratch {
    let scratch = Scratch::default();
    scratch.write(name, fs::read(harness::repository().join("manifests").join(name)).unwrap());
    scratch
}

#[test]
fn each_example_has_a_test() {
    for entry in fs::read_dir(harness::repository().join("manifests")).unwrap() {
        let call = format!("with_example({:?})", entry.unwrap().file_name());
        assert!(include_str!("examples.rs").contains(&call), "no test has {call}");
    }
}

#[test]
fn python() {
    let scratch = with_example("python.toml");
    scratch.write("app/main.py", "import words\nopen('/output/count', 'w').write(words.count(open('/input/text')))");
    scratch.write("app/words.py", "def count(file): return str(len(file.read().split()))");
    scratch.write("input/text", "one two three");
    fs::create_dir(scratch.path("output")).unwrap();
    launch(&scratch, "--manifest python.toml").run().success();
    assert_eq!(scratch.read("output/count"), "3");
}

#[test]
fn sqlite() {
    let scratch = with_example("sqlite.toml");
    fs::create_dir(scratch.path("data")).unwrap();
    let script = "create table notes as select value from generate_series(1, 20000);\n";
    launch(&scratch, "--manifest sqlite.toml").start().send(script).finish().success();
    let query = "pragma integrity_check; select count(*) from notes";
    scratch.native("sqlite3").args(["data/main.db", query]).run().prints("ok\n20000");
}

#[test]
fn build() {
    let scratch = with_example("build.toml");
    scratch.write("src/Makefile", "hello: hello.o greeting.o");
    scratch.write("src/hello.c", "#include <stdio.h>\nextern char greeting[];\nint main(void) { puts(greeting); }");
    scratch.write("src/greeting.c", "char greeting[] = \"built inside\";");
    fs::create_dir(scratch.path("build")).unwrap();
    launch(&scratch, "--manifest build.toml").run().success();
    scratch.native("build/hello").run().prints("built inside");
    launch(&scratch, "--manifest build.toml").args(shell("rm /src/Makefile")).run().ends(Status::Exited(1));
}

/// Moves an example's server from its usual port to a free one.
fn move_port(scratch: &Scratch, name: &str, usual: &str) -> u16 {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    scratch.write(name, scratch.read(name).replace(usual, &port.to_string()));
    port
}

/// Repeats `request` until the whole answer has `words` in it.
#[track_caller]
fn await_answer(port: u16, request: &str, words: &str) {
    let ask = || {
        let (mut server, mut answer) = (TcpStream::connect(("127.0.0.1", port))?, String::new());
        server.set_read_timeout(Some(Duration::from_secs(30)))?;
        server.write_all(request.as_bytes()).and_then(|()| server.read_to_string(&mut answer)).map(|_| answer)
    };
    for _ in 0..600 {
        if ask().is_ok_and(|answer| answer.contains(words)) {
            return;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    panic!("expected {words:?}, not {:?}", ask());
}

#[test]
fn nginx() {
    let scratch = with_example("nginx.toml");
    let port = move_port(&scratch, "nginx.toml", "8080");
    let configure = |index| {
        let paths =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path /tmp/{kind};"));
        let server = format!("server {{ listen 127.0.0.1:{port}; root /site; index {index}; }}");
        let http = format!("http {{ access_log off; sendfile on; {} {server} }}", paths.concat());
        scratch.write("nginx.conf", format!("worker_processes 2; pid /tmp/pid; events {{}} {http}"));
    };
    scratch.write("site/old", "the old page");
    scratch.write("site/new", "the new page");
    configure("old");
    let mut server = launch(&scratch, "--manifest nginx.toml").start();
    await_answer(port, "GET / HTTP/1.0\r\n\r\n", "the old page");
    configure("new");
    server.signal(libc::SIGHUP);
    await_answer(port, "GET / HTTP/1.0\r\n\r\n", "the new page");
    server.signal(libc::SIGTERM).finish().success();
}

#[test]
fn redis() {
    let scratch = with_example("redis.toml");
    let port = move_port(&scratch, "redis.toml", "6379");
    fs::create_dir(scratch.path("data")).unwrap();
    let mut server = launch(&scratch, "--manifest redis.toml").start();
    await_answer(port, "SET word kept\r\nBGSAVE\r\nQUIT\r\n", "Background saving started");
    server
        .expect("Background saving terminated with success")
        .signal(libc::SIGKILL)
        .finish()
        .ends(Status::Killed(libc::SIGKILL));
    let mut server = launch(&scratch, "--manifest redis.toml").start();
    await_answer(port, "GET word\r\nQUIT\r\n", "kept");
    server.signal(libc::SIGTERM).finish().success();
}

#[test]
fn filter() {
    let scratch = with_example("filter.toml");
    let source = r#"#include "check.h"
        #include <ctype.h>
        int main(void) {
            CHECK_ERRNO(access("/etc/passwd", F_OK), ENOENT);
            CHECK_EQ(getuid(), 65534);
            for (int c; (c = getchar()) != EOF;) putchar(toupper(c));
        }"#;
    scratch.compile("filter", source, Link::STATIC, &[]);
    launch(&scratch, "./filter --manifest filter.toml").start().send("text").finish().prints("TEXT");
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
