use super::*;

fn parse(text: impl Into<Vec<u8>>) -> Result<Manifest> {
    Manifest::parse(&Source::new("app.toml".into(), text.into())?, Path::new("conf"))
}

#[test]
fn an_empty_manifest_gives_the_defaults() {
    let manifest = parse("").unwrap();
    assert!(manifest.system && manifest.mounts.is_empty() && manifest.app.program.is_none());
}

#[test]
fn every_key_is_read_past_a_byte_order_mark_and_crlf() {
    let text = r#"version = 1
        [app]
        program = "python3"
        args = ["-c", ""]
        cwd = "/app//src/"
        env = { MODE = "é" }
        pass_env = ["PROXY"]
        uid = 1_000
        gid = 0x10
        hostname = "box"
        [fs]
        system = false
        mounts = [
          { path = "/app/", host = "données/", cache = true },
          { host = "/srv", access = "rw" },
          { path = "/scratch", type = "tmpfs" },
        ]"#;
    let Manifest { app, system, mounts, .. } = parse(format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    assert_eq!((app.program.unwrap(), app.args), ("python3".into(), vec!["-c".into(), String::new()]));
    assert_eq!(app.cwd.unwrap().as_os_str(), "/app/src");
    assert_eq!((app.env, app.pass_env), (vec![("MODE".into(), "é".into())], vec!["PROXY".into()]));
    assert_eq!((app.uid, app.gid, app.hostname.as_deref(), system), (Some(1000), Some(16), Some("box"), false));
    assert_eq!(mounts[0].origin, Origin::Manifest("app.toml:14".into()));
    let mounts: Vec<_> = mounts.into_iter().map(|mount| (mount.guest, mount.shown)).collect();
    let expected = [
        (Some("/app".into()), Shown::Host { path: "conf/données".into(), writable: false, cached: true }),
        (None, Shown::Host { path: "/srv".into(), writable: true, cached: false }),
        (Some("/scratch".into()), Shown::Tmpfs),
    ];
    assert_eq!(mounts, expected);
}

#[test]
fn each_mistake_is_named_with_its_line() {
    let mount = |keys: &str| format!("[fs]\nmounts = [{{ {keys} }}]");
    let app = |line: &str| format!("[app]\n{line}");
    for (text, expected) in [
        ("[fs]\nmonts = []".into(), "unknown key `monts` in [fs]; did you mean `mounts`?"),
        ("\n[ap]".into(), "did you mean `app`?"),
        ("\nprogram = 'x'".into(), "it belongs in [app]"),
        ("[fs]\nzzz = 1\naaa = 1".into(), "`zzz` in [fs]; the keys there are system, mounts"),
        ("[sgx]\nthreads = -1".into(), "`threads` must be from 1"),
        ("new = 1\nversion = 2".into(), "only `version = 1`"),
        ("\n[app".into(), "not valid TOML"),
        ("\n```toml".into(), "Markdown fence"),
        ("\n[app]\ruid = 1".into(), "not CR alone"),
        (app("uid\u{a0}= 1"), "no-break"),
        (app("uid =\u{a0}1"), "no-break"),
        (app("program = \u{201c}ls\u{201d}"), "curly quotes"),
        ("\n# \0".into(), "NUL byte"),
        (format!("\na = {}", "[".repeat(10_000)), "nested too deeply"),
        (app("libc = 'musl'"), "patched"),
        (app("args = 'x'"), "`args` must be an array, [...], not a string"),
        (app("args = [1]"), "each item of `args` must be a string in quotes, not an integer"),
        (app(r#"args = ["\u0000"]"#), "NUL character"),
        (app(&format!("args = [{}]", "'',".repeat(MAX_STRINGS + 1))), "the limit is 65536"),
        (app("env = { 'A=B' = 'x' }"), "can't name a variable"),
        (app("pass_env = ['']"), "can't name a variable"),
        (app("uid = '1000'"), "not a string; remove the quotes"),
        ("[fs]\nsystem = 'false'".into(), "remove the quotes"),
        (app("uid = -1"), "between 0 and 4294967294"),
        (app("gid = 4294967295"), "between 0 and 4294967294"),
        (app("uid = 99999999999999999999"), "too large"),
        (app("hostname = ''"), "1 to 64 bytes"),
        (app("program = ''"), "can't be empty"),
        (app("cwd = 'src'"), "is relative"),
        (mount("path = '/a/../b', host = '.'"), "has `..`"),
        (mount(&format!("path = '/{}', host = '.'", "x".repeat(256))), "too long"),
        (mount("path = '/a'"), "needs `host"),
        (mount("host = '.', access = 'write'"), r#"use "ro" or "rw""#),
        (mount("host = '.', access = 'rw', cache = true"), "can't be cached"),
        (mount("host = '.', type = 'encrypted'"), "needs `host"),
        (mount("path = '/a', host = '.', type = 'tmpfs'"), "has no `host`"),
        (mount("path = '/a', access = 'ro', type = 'tmpfs'"), "always writable"),
        (mount("type = 'tmpfs'"), "needs a `path`"),
    ] {
        let message = parse(text).unwrap_err().0;
        assert!(message.starts_with("app.toml:2: ") && message.contains(expected), "{message:?} lacks {expected:?}");
    }
}

#[test]
fn other_encodings_are_named() {
    for bytes in [&b"\xff\xfe[\0a\0"[..], b"[\0a\0", b"# caf\xe9"] {
        assert!(parse(bytes).unwrap_err().0.contains("save the manifest as UTF-8"));
    }
}

#[test]
fn the_json_schema_has_the_parsers_keys() {
    fn tables(schema: &serde_json::Value, found: &mut Vec<Vec<String>>) {
        if let Some(keys) = schema["properties"].as_object() {
            assert_eq!(schema["additionalProperties"], false);
            assert!(keys.values().all(|key| key["description"].is_string()), "{keys:?}");
            found.push(keys.keys().cloned().collect());
        }
        schema.as_object().into_iter().flatten().for_each(|(_, inner)| tables(inner, found));
    }
    let mut found = Vec::new();
    tables(&serde_json::from_str(JSON_SCHEMA).unwrap(), &mut found);
    let sorted = |mut tables: Vec<Vec<String>>| {
        tables.iter_mut().for_each(|keys| keys.sort());
        tables.sort();
        tables
    };
    let parsed = SCHEMAS.iter().map(|schema| schema.keys.iter().map(|key| key.to_string()).collect()).collect();
    assert_eq!(sorted(found), sorted(parsed), "update loader/manifest.schema.json");
}

#[test]
fn crlf_gives_the_same_strings_as_lf() {
    let text = "[app]\nargs = [\"\"\"\na\n\nb\\r\n\"\"\", '''c\nd''']\n";
    for text in [text.to_owned(), text.replace('\n', "\r\n")] {
        assert_eq!(parse(text).unwrap().app.args, ["a\n\nb\r\n", "c\nd"]);
    }
}
