//! Shells, compilers and clients.

use super::{Port, Service, example, with_example};
use crate::{launch, shell};
use harness::{Link, Status};
use std::fs;

#[test]
fn bash() {
    let scratch = with_example("bash.toml");
    scratch.write("work/words", "pear\nfig\npear\n");
    scratch.write("private", "");
    let script = format!(
        "sort words | uniq -c | awk '{{ print $2, $1 }}' > counts & wait $!
        tar -czf /tmp/counts.tgz counts && diff <(tar -xzOf /tmp/counts.tgz) counts && echo same
        trap 'echo trapped' USR1; kill -USR1 $$
        [[ -e {} ]] || echo hidden from $HOSTNAME\n",
        scratch.path("private").display()
    );
    launch(&scratch, "--manifest bash.toml")
        .start()
        .send(&script)
        .finish()
        .prints("same\ntrapped\nhidden from sandbox");
    assert_eq!(scratch.read("work/counts"), "fig 1\npear 2\n");
}

#[test]
fn curl() {
    let (allowed, other) = (Service::new("lighttpd.toml", "8080"), Port::reserve());
    let scratch = &allowed.scratch;
    scratch.write("curl.toml", example("curl.toml").replace("8080", &allowed.port.to_string()));
    scratch.write("site/file", "fetched");
    let redirect =
        format!("server.modules += ('mod_redirect')\nurl.redirect = ('/away' => 'http://127.0.0.1:{other}')");
    scratch.write("config/lighttpd.conf", scratch.read("config/lighttpd.conf") + &redirect.replace('\'', "\""));
    fs::create_dir(scratch.path("downloads")).unwrap();
    let _server = allowed.start("");

    let curl = launch(scratch, "curl --manifest curl.toml --silent --location --remote-name");
    curl.clone().arg(allowed.url("/file")).run().success();
    assert_eq!(scratch.read("downloads/file"), "fetched");
    curl.arg(allowed.url("/away")).run().hints(&format!("allow with --connect tcp:127.0.0.1:{other}"));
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
