//! The examples for SGX, each signed once and run on both kinds of simulated processor.

use super::web::{serves_site, with_site};
use super::{Service, with_example};
use crate::sgx::{PROCESSORS, on, quietly, sign};
use harness::Status;
use libc::SIGTERM;
use std::fs;

#[test]
fn bash() {
    let scratch = with_example("sgx-bash.toml");
    let script = "seq 20000 | sort -rn | tee /tmp/all | head -2 | tr '\\n' ' '; wc -c < /scripts/data
        cat <(echo one) - <<< two; (exit 3); echo $?";
    scratch.write("scripts/data", "four");
    scratch.write("scripts/main.sh", script);
    sign(&scratch, "sgx-bash.toml");
    for processor in PROCESSORS {
        quietly(&on(&scratch, processor)).prints("20000 19999 4\none\ntwo\n3");
    }
}

#[test]
fn gcc() {
    let scratch = with_example("sgx-gcc.toml");
    scratch.write("src/main.c", "#include <stdio.h>\nint main(void) { printf(\"%d\\n\", 6 * 7); }\n");
    fs::create_dir(scratch.path("build")).unwrap();
    sign(&scratch, "sgx-gcc.toml");
    for processor in PROCESSORS {
        quietly(&on(&scratch, processor)).success();
        scratch.native("build/main").run().prints("42");
        fs::remove_file(scratch.path("build/main")).unwrap();
    }
}

#[test]
fn python() {
    let scratch = with_example("sgx-python.toml");
    let job = "import concurrent.futures, hashlib, os, socket, sqlite3, subprocess
text = open('/input/text').read()
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    print(os.environ['JOB'], *pool.map(str.upper, text.split()), hashlib.sha256(b'abc').hexdigest()[:8])
print(sqlite3.connect('/tmp/db').execute('select 1 + 1').fetchone()[0], subprocess.getoutput('echo child'))
print(socket.gethostbyname('localhost'), subprocess.getoutput('cat /etc/shadow').split(': ')[-1])";
    scratch.write("app/main.py", job);
    fs::create_dir(scratch.path("input")).unwrap();
    sign(&scratch, "sgx-python.toml");
    scratch.write("input/text", "after signing");
    for processor in PROCESSORS {
        quietly(&on(&scratch, processor).env("JOB", "7"))
            .prints("7 AFTER SIGNING ba7816bf\n2 child\n127.0.0.1 Permission denied");
    }
}

#[test]
fn redis() {
    let service = Service::new("sgx-redis.toml", "6379");
    sign(&service.scratch, "sgx-redis.toml");
    let address = ["-h", "127.0.0.1", "-p", &service.port.to_string()];
    let ask = |commands: &str| service.client("redis-cli").args(address).start().send(commands).finish();
    for processor in PROCESSORS {
        let mut server = service.serve(on(&service.scratch, processor));
        ask("get count\nset count 41\nincr count\nbgsave\n").prints("\nOK\n42\nBackground saving started");
        server.expect("Background saving terminated with success");
        server.signal(SIGTERM).finish().ends(Status::Exited(0));
    }
}

#[test]
fn lighttpd() {
    let service = with_site("sgx-lighttpd.toml");
    sign(&service.scratch, "sgx-lighttpd.toml");
    for processor in PROCESSORS {
        let mut server = service.serve(on(&service.scratch, processor));
        serves_site(&service);
        assert!(server.signal(SIGTERM).finish().stdout.contains("server stopped"));
    }
}
