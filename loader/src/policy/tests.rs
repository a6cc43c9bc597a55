use super::*;
use crate::manifest::App;
use pal_abi::launch::MountKind;
use std::fs;
use std::os::unix::fs::symlink;

/// A host with a home directory, and a caller in `home/project`.
struct Host {
    _folder: tempfile::TempDir,
    root: PathBuf,
    caller: Caller,
}

impl Host {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("home/project/data")).unwrap();
        fs::write(root.join("tool"), "").unwrap();
        let environment = [("PATH", "/bin"), ("LC_TIME", "C"), ("TOKEN", "secret"), ("PROXY", "p")];
        let caller = Caller {
            directory: Some(root.join("home/project")),
            home: Some(root.join("home")),
            environment: environment.map(|(name, value)| (name.into(), value.into())).into(),
            uid: 1000,
            gid: 1000,
            groups: vec![27],
            ..Caller::default()
        };
        Self { _folder: folder, root, caller }
    }

    fn compile(&self, request: Request) -> Result<Policy> {
        Policy::compile(request, &self.caller)
    }

    fn with_mounts(&self, mounts: Vec<Grant>) -> Result<Policy> {
        self.compile(Request { mounts, ..Request::default() })
    }
}

fn flag(host: &str, guest: Option<&str>, writable: bool) -> Grant {
    let shown = Shown::Host { path: host.into(), writable, cached: false };
    Grant {
        guest: guest.map(Into::into),
        shown,
        origin: Origin::Flag(format!("--flag {host}")),
        signing: Default::default(),
    }
}

fn kind(policy: &Policy, path: impl AsRef<Path>) -> Option<MountKind> {
    policy.tree.get(path.as_ref()).map(|node| node.kind.clone())
}

const READ_ONLY: Option<MountKind> = Some(MountKind::Host { writable: false, cached: false });
const WRITABLE: Option<MountKind> = Some(MountKind::Host { writable: true, cached: false });
const HOME: Option<MountKind> = Some(MountKind::Private { permissions: 0o700 });

#[test]
fn the_defaults_show_the_system_and_the_current_directory() {
    let host = Host::new();
    let policy = host.with_mounts(Vec::new()).unwrap();
    assert_eq!(kind(&policy, "/usr"), Some(MountKind::Host { writable: false, cached: true }));
    assert_eq!(kind(&policy, "/etc"), READ_ONLY);
    assert_eq!(kind(&policy, host.root.join("home/project")), READ_ONLY);
    assert_eq!(kind(&policy, host.root.join("home")), HOME);
    assert_eq!(policy.directory, host.root.join("home/project"));
    assert!(!policy.tree.has(&host.root.join("tool")));
}

#[test]
fn the_root_and_the_home_directory_are_not_shown_for_being_current() {
    let mut host = Host::new();
    host.caller.directory = host.caller.home.clone();
    assert_eq!(kind(&host.with_mounts(Vec::new()).unwrap(), host.root.join("home")), HOME);
    host.caller.directory = Some("/".into());
    assert_eq!(kind(&host.with_mounts(Vec::new()).unwrap(), "/"), None);
}

#[test]
fn a_manifest_leaves_out_the_current_directory() {
    let host = Host::new();
    let policy = host.compile(Request { manifest: Some(Manifest::default()), ..Request::default() }).unwrap();
    assert_eq!(kind(&policy, host.root.join("home/project")), None);
    assert_eq!(policy.directory, Path::new("/"));
}

#[test]
fn a_home_that_would_hide_the_system_is_replaced() {
    let mut host = Host::new();
    for home in ["/", "/usr/sbin", "/dev/null"] {
        host.caller.home = Some(home.into());
        assert_eq!(host.with_mounts(Vec::new()).unwrap().home, Path::new("/home/user"), "{home}");
    }
}

#[test]
fn a_program_outside_every_mount_is_shown_alone() {
    let host = Host::new();
    let policy = host.compile(Request { command: vec!["../../tool".into()], ..Request::default() }).unwrap();
    assert_eq!(kind(&policy, host.root.join("tool")), READ_ONLY);
    assert_eq!(kind(&policy, &host.root), None);
    assert_eq!(policy.arguments, ["../../tool"]);
}

#[test]
fn a_mount_by_way_of_a_link_keeps_both_names() {
    let host = Host::new();
    symlink("home/project/data", host.root.join("link")).unwrap();
    let policy = host.with_mounts(vec![flag("../../link", None, true)]).unwrap();
    assert_eq!(kind(&policy, host.root.join("link")), Some(MountKind::Symlink("home/project/data".into())));
    assert_eq!(kind(&policy, host.root.join("home/project/data")), WRITABLE);
}

#[test]
fn a_flag_replaces_a_default_and_an_earlier_flag_for_the_same_source() {
    let host = Host::new();
    let flags = vec![flag("data", Some("/tmp/x"), false), flag(".", None, false), flag(".", None, true)];
    let policy = host.with_mounts(flags).unwrap();
    assert_eq!(kind(&policy, host.root.join("home/project")), WRITABLE);
    assert_eq!(kind(&policy, "/tmp/x"), READ_ONLY);
}

#[test]
fn impossible_mounts_are_refused() {
    let host = Host::new();
    for (mounts, expected) in [
        (vec![flag("absent", None, false)], "absent doesn't exist on the host"),
        (vec![flag("/dev/null", None, false)], "is a device"),
        (vec![flag("/proc/self", Some("/p"), false)], "the host's /proc can't be mounted"),
        (vec![flag("data", Some("/proc/x"), false)], "which Graphene provides"),
        (vec![flag("data", Some("/a"), false), flag(".", Some("/a"), false)], "/a is mounted twice"),
        (vec![flag("../../tool", Some("/a"), false), flag(".", Some("/a/b"), false)], "isn't a directory"),
        (vec![flag("../../tool", Some("/"), false)], "only a directory can be mounted at /"),
        (vec![flag(".", None, false); MAX_MOUNTS + 1], "the limit is 512"),
    ] {
        let message = host.with_mounts(mounts).unwrap_err().0;
        assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    }
}

#[test]
fn only_named_variables_pass_and_flags_win() {
    let host = Host::new();
    let env = vec![("MODE".into(), "a".into()), ("HOME".into(), "/h".into())];
    let app = App { env, pass_env: vec!["PROXY".into(), "UNSET".into()], ..App::default() };
    let manifest = Some(Manifest { app, ..Manifest::default() });
    let variables = vec![("MODE".into(), Some("b".into()))];
    let policy = host.compile(Request { manifest, variables, ..Request::default() }).unwrap();
    assert_eq!(policy.variables().collect::<Vec<_>>(), ["HOME=/h", "LC_TIME=C", "MODE=b", "PATH=/bin", "PROXY=p"]);
}

#[test]
fn another_user_has_none_of_the_callers_groups() {
    let host = Host::new();
    let manifest = Some(Manifest { app: App { uid: Some(33), ..App::default() }, ..Manifest::default() });
    let policy = host.compile(Request { manifest, ..Request::default() }).unwrap();
    assert_eq!((policy.uid, policy.gid, policy.groups), (33, 1000, Vec::new()));
    assert_eq!(host.with_mounts(Vec::new()).unwrap().groups, [27]);
}

#[test]
fn an_argument_that_linux_would_refuse_is_refused() {
    let command = vec!["true".into(), "x".repeat(MAX_STRING).into()];
    assert!(Host::new().compile(Request { command, ..Request::default() }).unwrap_err().0.contains("128 KiB"));
}
