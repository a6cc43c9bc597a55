//! `graphene import`.

use crate::launch;
use harness::{Job, Scratch, Status};

fn import(scratch: &Scratch, template: &str) -> Job {
    scratch.write("app/app.manifest.template", template);
    scratch.tool().args(["import", "app/app.manifest.template", "-o", "app.toml"])
}

#[test]
fn a_template_becomes_a_manifest_that_runs() {
    let scratch = Scratch::default();
    scratch.write("app/scripts/job.py", "import os\nopen('/var/job/logs/out', 'w').write(os.environ['A'] + os.environ['B'])\nprint(os.getuid(), sorted(os.listdir('/scripts')), os.path.exists('/unlisted'))");
    for name in ["app/job/logs/old", "app/unlisted"] {
        scratch.write(name, "");
    }
    let template = r#"
        libos.entrypoint = "{{ entrypoint }}"
        loader.argv = ["python3", "scripts/job.py"]
        loader.uid = {{ uid | int + 1 }}
        loader.env.LD_LIBRARY_PATH = "/lib:{{ arch_libdir }}"
        loader.env.A = { value = "{{ env.get('ABSENT', 'a') }}" }
        loader.env.B = { passthrough = true }
        fs.mounts = [
          { path = "/lib", uri = "file:{{ gramine.runtimedir() }}" },
        {% for path in python.get_sys_path(entrypoint) + ldd(entrypoint) %}
          { path = "{{ path }}", uri = "file:{{ path }}{{ '/' if path.is_dir() else '' }}" },
        {% endfor %}
          { path = "/var/job", uri = "file:job" },
          { path = "/dev/shm", uri = "dev:/dev/shm", type = "untrusted_shm" },
        ]
        fs.insecure__keys.main = "00112233445566778899aabbccddeeff"
        sys.fds.limit = 99
        sgx.edmm_enable = {{ 'true' if env.get('EDMM', '0') == '1' else 'false' }}
        sgx.enclave_size = "32M"
        sgx.max_threads = 8
        sgx.preheat_enclave = true
        sgx.trusted_files = ["file:{{ gramine.runtimedir }}/", { uri = "file:scripts/" }, "file:job/", "file:lib/", "file:usr/"]
        sgx.allowed_files = ["file:job/logs", "file:/etc/passwd"]"#;
    let outcome = import(&scratch, template).args(["-Dentrypoint=/usr/bin/python3", "-D", "uid=6"]).run();
    for left in [
        "network",
        "hide the system's /usr",
        "/dev/shm",
        "fs.insecure__keys",
        "sgx.preheat_enclave",
        "sgx.enclave_size",
    ] {
        assert!(outcome.success().contains(left), "{outcome}");
    }
    let manifest = scratch.read("app.toml");
    for line in ["threads = 8", "open_files = 99", "enclave_size = \"64M\"", "access = \"rw\", trusted = false"] {
        assert!(manifest.contains(line), "{manifest}");
    }
    assert!(!manifest.contains("runtime") && !manifest.contains("0011") && !manifest.contains("passwd"), "{manifest}");
    launch(&scratch, "--manifest app.toml").env("B", "b").run().prints("7 ['job.py'] False");
    assert_eq!(scratch.read("app/job/logs/out"), "ab");
    launch(&scratch, "--manifest app.toml touch /var/job/new").run().ends(Status::Exited(1));
}

#[test]
fn a_bad_template_is_named_and_nothing_is_written() {
    let scratch = Scratch::default();
    for (template, words) in [
        ("libos.entrypoint = '{{ a }}{{ b }}'", "add -Da=VALUE -Db=VALUE"),
        ("\n{% if %}", "template:2: can't render"),
        ("{{ 1 }} =", "(rendered):1: not valid TOML"),
        ("[app]\nprogram = 'ours'", "no `libos.entrypoint`"),
        ("libos.entrypoint = 1", "must be a string"),
        ("libos.entrypoint = 'a'\nloader.uid = -1", "nothing was written"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{{ 'x' * 9999 }}{% endfor %}{% endfor %}", "too large"),
        (&format!("{{% set s = 'x' %}}{}", "{% set s = s ~ s %}".repeat(31)), "more than 256 MiB of memory"),
    ] {
        import(&scratch, template).run().refuses(125, words);
    }
    for (terms, words) in [(100_000, "not valid TOML"), (200_000, "the limit is 256 KiB")] {
        import(&scratch, &format!("{{{{ 1{} }}}}", "|e".repeat(terms))).run().refuses(125, words);
    }
    assert!(!scratch.path("app.toml").exists());
}

#[test]
fn a_rendered_manifests_long_list_of_files_is_folded() {
    let scratch = Scratch::default();
    scratch.write("app/lib2/7", "word");
    let files: String =
        (0..5000).map(|number| format!("[[sgx.trusted_files]]\r\nuri = 'file:lib2/{number}'\r\n")).collect();
    import(&scratch, &format!("\u{feff}[libos]\r\nentrypoint = '/usr/bin/cat'\r\n{files}")).run().success();
    launch(&scratch, "--manifest app.toml cat lib2/7").run().prints("word");
}

#[test]
fn folding_stops_short_of_home_and_says_what_it_widens() {
    let scratch = Scratch::default();
    let names = (0..70).flat_map(|number| [format!("{number}"), format!("project/lib/{number}")]);
    let paths = names
        .inspect(|name| scratch.write(&format!("../home/{name}"), ""))
        .map(|name| scratch.root().join("home").join(name));
    let files: String = paths.map(|path| format!("{{ uri = 'file:{}', sha256 = '00' }},", path.display())).collect();
    let template = format!("libos.entrypoint = '/usr/bin/true'\nfs.root.uri = 'file:/'\nsgx.trusted_files = [{files}]");
    let outcome = import(&scratch, &template).run();
    for words in ["sha256 of 140", "with their unlisted files", "piece by piece"] {
        assert!(outcome.success().contains(words), "{outcome}");
    }
    scratch.write("../home/project/unlisted", "");
    launch(&scratch, "--manifest app.toml ls").arg(scratch.root().join("home/project")).run().prints("lib");
}

#[test]
fn only_files_beside_the_template_are_read_and_they_are_listed() {
    let scratch = Scratch::default();
    for name in ["outside", "app/.ssh/key", "app/parts/variables"] {
        scratch.write(name, "WORD=hidden");
    }
    std::os::unix::fs::symlink("../outside", scratch.path("app/link")).unwrap();
    scratch.native("mkfifo").arg("app/fifo").run().success();
    for (name, words) in [
        (scratch.path("outside").to_str().unwrap(), "outside the manifest's folder"),
        ("../outside", "outside the manifest's folder"),
        ("link", "outside the manifest's folder"),
        (".ssh/key", "folder of keys"),
        ("fifo", "isn't a regular file"),
    ] {
        import(&scratch, &format!("{{% include '{name}' %}}")).run().refuses(125, words);
        let outcome = import(&scratch, &format!("libos.entrypoint = 'a'\nloader.env_src_file = 'file:{name}'")).run();
        assert!(outcome.stdout.contains(words) && !scratch.read("app.toml").contains("hidden"), "{outcome}");
    }
    scratch.write("app/entry", "libos.entrypoint = '{{ env.ONE }}{{ env.get('TWO') }}'");
    let template = "{% include 'entry' %}\nloader.env_src_file = 'file:parts/variables'";
    let outcome = import(&scratch, template).env("ONE", "a").env("TWO", "b").run();
    for name in ["read: $ONE, $TWO, /", "app/entry", "app/parts/variables"] {
        assert!(
            outcome.stdout.contains(name) && scratch.read("app.toml").contains(name.trim_end_matches(" /")),
            "{outcome}"
        );
    }
}
