//! `graphene init`.

use crate::{ROUTES, launch, python, shell};
use harness::{Job, Outcome, Scratch, Status};
use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

fn init(scratch: &Scratch, flags: &str) -> Job {
    scratch.tool().args(["init", "-o", "app.toml"]).args(flags.split_whitespace()).arg("--")
}

/// Gives the manifest.
#[track_caller]
fn written(scratch: &Scratch, outcome: &Outcome) -> String {
    outcome.ends(Status::Exited(0));
    assert!(outcome.stderr.starts_with("graphene: this run is not confined"), "{outcome}");
    scratch.read("app.toml")
}

fn again(scratch: &Scratch) -> Job {
    launch(scratch, "--manifest app.toml")
}

#[test]
fn the_run_of_every_process_is_allowed_and_little_else() {
    let scratch = Scratch::default();
    for name in ["in/text", "in/secret", "out/old", "log/kept", "log/other", "shelf/a", "probed/secret"] {
        scratch.write(name, "word\n");
    }
    scratch.write_executable("bin/tool", "#!/bin/sh\ncat in/text\n");
    let script = "bin/tool | tee out/new; (cd log; echo more >> kept); ls shelf; test -d probed; mkdir -p out; echo $A";
    let outcome = init(&scratch, "--env A=b").args(shell(script)).run();
    written(&scratch, &outcome);
    for mode in ROUTES {
        fs::remove_file(scratch.path("out/new")).unwrap();
        scratch
            .launcher(mode)
            .arg("--manifest")
            .arg(scratch.path("app.toml"))
            .directory("/")
            .run()
            .prints("word\na\nb");
        assert_eq!(scratch.read("out/new"), "word\n");
    }
    for script in ["cat in/secret", "cat log/other", "cat probed/secret", "echo > in/text", "echo > shelf/b"] {
        again(&scratch).args(shell(script)).run().ends(Status::Exited(1));
    }
}

#[test]
fn many_files_fold_into_their_directory_but_never_into_home() {
    let scratch = Scratch::default();
    for number in 0..40 {
        scratch.write(&format!("tree/{}/{}/leaf", number / 4, number % 4), "");
        scratch.write(&format!("../home/{}", number % 6), "");
    }
    scratch.write("../home/secret", "");
    let script = "for n in {0..39}; do cat tree/$((n / 4))/$((n % 4))/leaf; done; cat ~/{0..5}; \
        mkdir -p ~/.local/share/app; echo run >> ~/.local/share/app/log; ls ~ > ~/out";
    let manifest = written(&scratch, &init(&scratch, "").args(shell(script)).run());
    assert!(manifest.contains("work/tree\" }") && manifest.lines().count() < 25, "{manifest}");
    assert!(manifest.contains("Note: it listed"), "{manifest}");
    again(&scratch).run().success();
    assert_eq!(scratch.read("../home/.local/share/app/log"), "run\nrun\n");
    assert_eq!(scratch.read("../home/out"), "0\n1\n2\n3\n4\n5\nout\n");
}

#[test]
fn links_and_odd_names_work_again() {
    let scratch = Scratch::default();
    let odd = "odd/a\" }, { host = \"\n\x1b[2J é";
    for name in ["../real/text", "../real/secret", odd] {
        scratch.write(name, "word");
    }
    scratch.write("raw/other", "");
    for (target, link) in [("../real", "folder"), ("../real/text", "file"), ("/usr/bin/cat", "cat")] {
        symlink(target, scratch.path(link)).unwrap();
    }
    scratch.native("bash").args(["-c", r"printf word > raw/$'\xff'"]).run().success();
    let script = r#"./cat folder/text file ../real/text "$0" raw/$'\xff'"#;
    let manifest = written(&scratch, &init(&scratch, "").args(shell(script)).arg(odd).run());
    assert!(!manifest.contains('\x1b'), "{manifest}");
    again(&scratch).run().prints(&"word".repeat(5));
    again(&scratch).args(["cat", "folder/secret"]).run().ends(Status::Exited(1));
}

#[test]
fn addresses_and_sockets_become_rules() {
    let scratch = Scratch::default();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let _socket = UnixListener::bind(scratch.path("host.sock")).unwrap();
    let (port, own) =
        (server.local_addr().unwrap().port(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    std::thread::spawn(move || server.incoming().for_each(|client| client.unwrap().write_all(b"hello").unwrap()));
    let code = format!(
        "import socket\n\
         own = socket.create_server(('127.0.0.1', {}))\n\
         socket.create_connection(own.getsockname())\n\
         socket.socket(socket.AF_UNIX).connect('host.sock')\n\
         print(socket.create_connection(('127.0.0.1', {port})).recv(5).decode())",
        own.port()
    );
    let job = |flags| init(&scratch, flags).args([harness::PYTHON, "-I", "-c", &code]).run();
    let outcome = job("");
    assert!(outcome.status == Status::Exited(1) && outcome.stderr.contains("again with --socket /"), "{outcome}");
    let manifest = written(&scratch, &job("--socket host.sock"));
    assert!(manifest.contains(&format!("listen = [\n  \"tcp:{own}\",")), "{manifest}");
    assert!(manifest.contains(&format!("connect = [\n  \"tcp:127.0.0.1:{port}\",\n]")), "{manifest}");
    again(&scratch).run().prints("hello");
}

#[test]
fn a_name_that_is_looked_up_resolves_again() {
    let scratch = Scratch::default();
    // The host's resolver has this name in its files, so nothing leaves the machine.
    let code = "import socket\n\
        asker = socket.socket(type=socket.SOCK_DGRAM)\n\
        asker.connect(('127.0.0.1', 53))\n\
        asker.send(b'id\\1\\0\\0\\1' + bytes(6) + b'\\tlocalhost\\0\\0\\1\\0\\1')\n\
        socket.socket().connect_ex((socket.inet_ntoa(asker.recv(512)[-4:]), PORT))";
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port().to_string();
    let manifest = written(&scratch, &init(&scratch, "").args(python(&code.replace("PORT", &port))).run());
    assert!(manifest.contains(&format!("connect = [\n  \"tcp:localhost:{port}\",\n]")), "{manifest}");
}

#[test]
fn a_server_is_interrupted_and_no_older_manifest_is_lost() {
    let scratch = Scratch::default();
    scratch.write("app.toml", "# mine");
    let outcome = init(&scratch, "").arg("absent").run();
    assert!(outcome.status == Status::Exited(127) && scratch.read("app.toml") == "# mine", "{outcome}");
    let mut server = init(&scratch, "").args(shell("touch new; echo ready; exec sleep 60")).start();
    assert!(written(&scratch, &server.expect("ready").signal(libc::SIGINT).finish()).contains("sleep 60"));
    assert!(scratch.read("app.toml").contains("could widen it"));
    assert_eq!(scratch.read("app.toml.~1~"), "# mine");
    scratch.tool().args(["init", "-o", "absent/app.toml", "true"]).run().refuses(125, "its folder doesn't exist");
}

#[test]
fn a_link_that_the_run_made_is_never_mounted() {
    let scratch = Scratch::default();
    scratch.write("../private/secret", "");
    let outcome = init(&scratch, "").args(["sh", "-c", "ln -s \"$0\" ~/.cache-link"]).arg(scratch.root()).run();
    assert!(!written(&scratch, &outcome).contains("host =") && outcome.stderr.contains("made the link"), "{outcome}");
    again(&scratch).run().success();
    again(&scratch).args(shell("cat ~/.cache-link/private/secret")).run().ends(Status::Exited(1));
}

#[test]
fn no_host_path_is_a_link_or_can_be_made_one() {
    let scratch = Scratch::default();
    scratch.write("../real/text", "word");
    scratch.write("../data/inner/text", "");
    for (target, link) in [("../real", "folder"), ("../data/inner", "current"), ("/etc", "system")] {
        symlink(target, scratch.path(link)).unwrap();
    }
    let outcome = init(&scratch, "").args(shell("cat folder/text current/text system/passwd; touch ../data/new")).run();
    let manifest = written(&scratch, &outcome);
    let hosts = manifest.split("host = \"").skip(1).filter_map(|rest| rest.split('"').next());
    let mut hosts: Vec<_> = hosts.map(|host| host.trim_start_matches(scratch.root().to_str().unwrap())).collect();
    hosts.sort();
    assert_eq!(hosts, ["/data", "/etc/passwd", "/real/text", "/real/text"], "{manifest}");
    assert!(outcome.stderr.contains("current is left out"), "{outcome}");
    again(&scratch).args(["cat", "folder/text"]).run().prints("word");
}

#[test]
fn no_directory_with_keys_above_or_beneath_is_mounted_whole() {
    let scratch = Scratch::default();
    for folder in ["../home/.gnupg/private", "../backup"] {
        (0..6).for_each(|number| scratch.write(&format!("{folder}/{number}"), ""));
    }
    scratch.write("../backup/old/me/.ssh/key", "");
    let outcome = init(&scratch, "").args(shell("cat ~/.gnupg/private/{0..4} ../backup/{0..4}")).run();
    assert!(written(&scratch, &outcome).contains("WARNING: it is given"), "{outcome}");
    again(&scratch).run().success();
    for script in ["cat ~/.gnupg/private/5", "cat ../backup/old/me/.ssh/key"] {
        again(&scratch).args(shell(script)).run().ends(Status::Exited(1));
    }
}

#[test]
fn a_lone_file_with_a_journal_or_a_draft_gets_a_warning() {
    let scratch = Scratch::default();
    for (script, is_unsafe) in [
        ("echo > ~/new; mkdir ~/folder", false),
        ("echo > ~/w.db; echo > ~/w.db-wal; rm ~/w.db-wal", true),
        ("echo > ~/draft; mv ~/draft ~/saved", true),
        ("echo > ~/draft; mv ~/draft ~/saved", true),
    ] {
        let outcome = init(&scratch, "").args(shell(script)).run();
        assert_eq!(written(&scratch, &outcome).contains("# WARNING: "), is_unsafe, "{outcome}");
        assert_eq!(outcome.stderr.contains("WARNING: ") && outcome.stderr.contains("folder of its own"), is_unsafe);
    }
}

#[test]
fn only_a_manifest_is_replaced() {
    let scratch = Scratch::default();
    scratch.write("job.sh", "touch ran");
    scratch.write("old.manifest", "libos.entrypoint = '/bin/true'");
    for line in ["init -o job.sh sh job.sh", "import old.manifest -o job.sh"] {
        scratch.tool().args(line.split(' ')).run().refuses(125, "isn't a valid manifest");
    }
    assert!(scratch.read("job.sh") == "touch ran" && !scratch.path("ran").exists());
}
