//! Web servers.

use super::Service;
use harness::Status;
use libc::{SIGHUP, SIGQUIT, SIGTERM, SIGUSR1};
use std::io::{Read, Write};
use std::thread;

/// More than a socket's buffers hold, and no part of it is like another.
fn large_file() -> String {
    (0..1_000_000).map(|number| format!("{number} ")).collect()
}

pub fn with_site(manifest: &'static str) -> Service {
    let service = Service::new(manifest, "8080");
    service.scratch.write("site/index.html", "welcome");
    service.scratch.write("site/large", large_file());
    service
}

/// The body of the answer, which must have this status.
#[track_caller]
fn get(service: &Service, path: &str, status: &str) -> String {
    let (mut stream, mut answer) = (service.connect(), String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").expect("an answer has a head");
    assert_eq!(head.split(' ').nth(1), Some(status), "{head}");
    body.to_owned()
}

pub fn serves_site(service: &Service) {
    get(service, "/missing", "404");
    assert!(get(service, "/large", "200") == large_file(), "the large file came changed");
    // A client that leaves in the middle harms no other.
    let mut quitter = service.connect();
    quitter.write_all(b"GET /large HTTP/1.0\r\n\r\n").and_then(|()| quitter.read_exact(&mut [0; 100])).unwrap();
    drop(quitter);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..25).for_each(|_| assert_eq!(get(service, "/", "200"), "welcome")));
        }
    });
    // Three requests, on one connection.
    let kept_alive = service.curl("/index.html?[1-3]").args(["--write-out", " %{num_connects}\n"]);
    kept_alive.run().prints("welcome 1\nwelcome 0\nwelcome 0");
}

#[test]
fn lighttpd() {
    let service = with_site("lighttpd.toml");
    let mut server = service.start("");
    serves_site(&service);
    // Its status is 1 if it had yet to see a client leave.
    let stopped = server.signal(SIGTERM).finish();
    assert!(matches!(stopped.status, Status::Exited(0 | 1)) && stopped.stdout.contains("server stopped"), "{stopped}");
}

#[test]
fn nginx() {
    let service = with_site("nginx.toml");
    let mut server = service.start("");
    serves_site(&service);

    service.scratch.write("site/next/index.html", "reloaded");
    let configuration = service.scratch.read("config/nginx.conf").replace("root /site;", "root /site/next;");
    service.scratch.write("config/nginx.conf", configuration);
    // Both of the old workers leave.
    server.signal(SIGHUP).expect("exited with code 0").expect("exited with code 0");
    assert_eq!(get(&service, "/", "200"), "reloaded");
    let stopped = server.signal(SIGQUIT).finish();
    assert!(["[emerg]", "[alert]", "[crit]"].iter().all(|level| !stopped.success().contains(level)), "{stopped}");
}

fn apache(module: &str) {
    let service = with_site("apache.toml");
    let script = "#!/bin/sh\nprintf 'Content-Type: text/plain\\n\\n%s ' \"$QUERY_STRING\"\ntr a-z A-Z\n";
    service.scratch.write_executable("cgi-bin/shout", script);
    let shout = service.curl("/cgi-bin/shout?query").args(["--data", "body"]);
    let mut server = service.start(&format!("--env MPM={module}"));
    server.expect(&format!("[mpm_{module}:notice]")).expect("resuming normal operations");
    serves_site(&service);
    shout.run().prints("query BODY");

    server.signal(SIGUSR1).expect("resuming normal operations");
    assert_eq!(get(&service, "/", "200"), "welcome");
    let stopped = server.signal(SIGTERM).finish();
    assert!(!stopped.success().contains("exit signal"), "{stopped}");
}

#[test]
fn apache_prefork() {
    apache("prefork");
}

#[test]
fn apache_event() {
    apache("event");
}

#[test]
fn workers_that_confine_themselves() {
    let service = Service::new("per-user.toml", "8080");
    service.scratch.write("per-user.py", super::example("per-user.py"));
    service.scratch.write("users/alice/notes", "hers");
    service.scratch.write("users/bob/notes", "his");
    let _server = service.start("");
    thread::scope(|scope| {
        for (path, content) in [("/alice/notes", "hers"), ("/bob/notes", "his")] {
            let service = &service;
            scope.spawn(move || (0..4).for_each(|_| assert_eq!(get(service, path, "200"), content)));
        }
    });
    for path in ["/alice/../bob/notes", "/alice//users/bob/notes", "/alice//app/server.py", "/carol/notes"] {
        get(&service, path, "404");
    }
    service.curl("/alice/new").args(["-X", "PUT", "--data", "fresh"]).run().prints("fresh");
    assert_eq!(service.scratch.read("users/alice/new"), "fresh");
}
