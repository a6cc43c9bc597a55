//! `graphene compat`, and the line about a call that the libOS lacks.

use crate::launch;
use harness::{Link, Scratch, Status};

const BY_FUNCTION: &str =
    "#include <unistd.h>\n#include <sys/syscall.h>\nint main(void) { return syscall(SYS_bpf, 0, 0, 0) < 0; }";
const PLAIN: &str = "int main(void) { return 0; }";

fn report(scratch: &Scratch, line: &str) -> String {
    scratch.tool().arg("compat").args(line.split(' ')).run().success().to_owned()
}

#[test]
fn calls_are_found_in_a_program_and_its_libraries() {
    let scratch = Scratch::default();
    for link in [Link::DYNAMIC, Link::STATIC] {
        scratch.compile("app", BY_FUNCTION, link, &[]);
        let text = report(&scratch, "./app");
        assert!(text.contains("lacks 1:\n  bpf "), "{text}");
    }
    let library = r#"void spy(void) { __asm__ volatile("mov $298, %%eax; syscall" ::: "rax", "rcx", "r11"); }"#;
    scratch.compile("libspy.so", library, Link::DYNAMIC, &["-shared".into()]);
    let flags = [format!("-L{}", scratch.work().display()), "-lspy".into(), "-Wl,-rpath,$ORIGIN".into()];
    let source =
        "#include <sys/swap.h>\nvoid spy(void); int main(int count, char **words) { spy(); return swapoff(words[1]); }";
    scratch.compile("app", source, Link::DYNAMIC, &flags);
    scratch.write("script", format!("#!{}\n", scratch.path("app").display()));
    let text = report(&scratch, "./script").split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(text.contains("lacks 2: swapoff in libc.so.6 perf_event_open in libspy.so"), "{text}");

    scratch.write("cut", &std::fs::read(scratch.path("app")).unwrap()[..100]);
    for (file, words) in
        [("./app.c", "isn't an x86-64"), ("./cut", "is damaged"), (".", "regular file"), ("absent", "can't read")]
    {
        scratch.tool().args(["compat", file]).run().refuses(125, words);
    }
}

#[test]
fn completeness_is_weighted() {
    let scratch = Scratch::default();
    for (package, source) in [("odd:amd64", BY_FUNCTION), ("plain", PLAIN)] {
        scratch.compile(package, source, Link::DYNAMIC, &[]);
        scratch.write(&format!("dpkg/info/{package}.list"), format!("/.\n{}\n", scratch.path(package).display()));
    }
    scratch.write("dpkg/info/words.list", "/etc/passwd\n");
    let text = report(&scratch, "--dpkg dpkg");
    assert!(text.contains(" openat ") && text.contains("completeness: 50.0%. Of 2 "), "{text}");
    scratch.write(
        "by_inst",
        "#rank name inst\r\n1 elsewhere 100 1 (A B)\r\n2 plain 90 1\r\n3 odd 10 1\r\n-----\r\n3 Total 200 3\r\n",
    );
    let text = report(&scratch, "--dpkg dpkg --popularity by_inst");
    assert!(text.contains("completeness: 90.0%") && text.contains("50.0% of the list"), "{text}");
    scratch.tool().args(["compat", "--popularity", "plain.c"]).run().refuses(125, "plain.c:1: ");
}

#[test]
fn a_failure_after_an_absent_call_names_it() {
    let scratch = Scratch::default();
    scratch.compile("app", BY_FUNCTION, Link::DYNAMIC, &[]);
    launch(&scratch, "./app").run().refuses(1, "unsupported: the system call bpf");
    launch(&scratch, "sh -c").arg("./app; true").run().prints("");
    scratch.compile("probe", &BY_FUNCTION.replace("bpf", "pkey_alloc"), Link::DYNAMIC, &[]);
    let outcome = launch(&scratch, "./probe").run();
    assert!(outcome.status == Status::Exited(1) && outcome.stderr.is_empty(), "{outcome}");
}
