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
