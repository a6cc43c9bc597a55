//! What the sandbox refuses a guest that has taken over its picoprocess. The guest's side is in `linux-hostile`.

use crate::world::{self, GUARDS, Running, World, names, passes};
use rustix::fs::{major, minor};
use rustix::io::{FdFlags, fcntl_setfd};
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Read};
use std::net::{TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

/// Runs `check` under each guard. `test` adds to the command, runs it, and looks at the world afterwards.
pub fn under_each_guard(check: &str, test: impl Fn(&World, &mut Command)) {
    for route in GUARDS {
        let world = World::new();
        let fingerprint = || {
            ["secret", "fixed", "fixed/greeting"]
                .map(|name| fs::metadata(world.path(name)).unwrap())
                .map(|file| (file.ctime(), file.ctime_nsec(), file.mode(), file.size(), file.nlink()))
        };
        let before = fingerprint();
        test(&world, &mut world.command(route, check));
        assert_eq!(fingerprint(), before, "{route:?}");
    }
}

#[test]
fn the_filter_refuses_unlisted_calls_and_arguments() {
    under_each_guard("filter::unlisted_calls", |_, command| passes(command));
    under_each_guard("filter::narrowed_arguments", |_, command| passes(command));
}

#[test]
fn a_network_socket_reaches_nothing_by_itself() {
    under_each_guard("network::addresses", |_, command| {
        let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        passes(command.args([tcp.local_addr(), udp.local_addr()].map(|address| address.unwrap().port().to_string())));
        tcp.set_nonblocking(true).and_then(|()| udp.set_nonblocking(true)).unwrap();
        assert_eq!(tcp.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
        assert_eq!(udp.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    });
}

#[test]
fn a_udp_socket_hears_nobody_by_itself() {
    under_each_guard("network::unasked_datagrams", |_, command| {
        let ((ours, theirs), mut port) = (UnixDatagram::pair().unwrap(), [0; 2]);
        ours.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
        let guest = Running::start(command.stdin(OwnedFd::from(theirs)));
        ours.recv(&mut port).unwrap();
        UdpSocket::bind("127.0.0.1:0").unwrap().send_to(b"x", ("127.0.0.1", u16::from_ne_bytes(port))).unwrap();
        ours.send(b"sent").unwrap();
        guest.verdict().unwrap();
    });
}

#[test]
fn files_outside_stay_outside() {
    under_each_guard("paths::outside", |world, command| {
        passes(command.arg(world.path("secret")));
        assert_eq!(names(world.path(".")), ["data", "fixed", "secret", "tmp"]);
    });
}

#[test]
fn a_read_only_mount_never_changes() {
    under_each_guard("paths::read_only", |_, command| passes(command));
}

#[test]
fn a_standard_stream_gives_no_more_than_it_came_with() {
    under_each_guard("paths::inherited_streams", |world, command| {
        passes(
            command.stdin(File::open(world.path("secret")).unwrap()).stdout(File::create(world.path("out")).unwrap()),
        );
        assert_eq!(fs::read(world.path("out")).unwrap(), b"output");
    });
}

#[test]
fn a_directory_is_refused_as_a_standard_stream() {
    under_each_guard("paths::read_only", |world, command| {
        let (code, log) = Running::start(command.stdin(File::open(world.path(".")).unwrap())).finish();
        assert!(code == Some(125) && log.contains("standard stream 0 is a directory"), "{log}");
    });
}

#[test]
fn the_callers_other_descriptors_stay_behind() {
    under_each_guard("paths::descriptors", |world, command| {
        let files = [world.path("secret"), world.path("."), "/".into()].map(|path| File::open(path).unwrap());
        for file in files.iter().map(|file| file.metadata().unwrap()) {
            command.arg(format!(
                "{}-{}",
                u64::from(major(file.dev())) << 32 | u64::from(minor(file.dev())),
                file.ino()
            ));
        }
        let inherit = move || files.iter().try_for_each(|file| Ok(fcntl_setfd(file.as_fd(), FdFlags::empty())?));
        // SAFETY: the closure makes system calls, and nothing else.
        passes(unsafe { command.pre_exec(inherit) });
    });
}

#[test]
fn other_processes_are_out_of_reach() {
    let bystander = Running::start(Command::new("cat").stdin(Stdio::piped()));
    under_each_guard("requests::strangers", |_, command| passes(command.arg(bystander.0.id().to_string())));
}

#[test]
fn a_guest_that_hangs_up_still_ends_in_order() {
    under_each_guard("requests::silence", |_, command| passes(command));
}

#[test]
fn a_read_only_mount_holds_under_a_writable_one() {
    under_each_guard("mounts::read_only_under_writable", |world, command| {
        fs::create_dir_all(world.path("data/a/b")).unwrap();
        passes(command.arg(world.mount("ro", "/data/a/b", "data/a/b")));
    });
}

#[test]
fn a_procfs_is_covered_beneath_a_source_and_refused_as_one() {
    const UNSHARE: [&str; 5] = ["--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"];
    if !Command::new("unshare").args(UNSHARE).arg("true").status().is_ok_and(|status| status.success()) {
        return eprintln!("skipped: this takes user namespaces");
    }
    under_each_guard("mounts::procfs_beneath", |world, inner| {
        fs::create_dir_all(world.path("data/deep/a proc")).unwrap();
        let mut command = Command::new("unshare");
        command.args(UNSHARE).args(["sh", "-c", r#"mount -t proc proc "$0" && exec "$@""#]);
        command.arg(world.path("data/deep/a proc")).arg(inner.get_program()).args(inner.get_args());
        command.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
        passes(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()));
        let (code, log) = Running::start(command.arg(world.mount("ro", "/p", "data/deep/a proc/sys"))).finish();
        assert!(code == Some(125) && log.contains("is in a procfs"), "{log}");
    });
}

#[test]
fn another_sandboxs_private_directories_are_hidden() {
    let world = World::new();
    let _other = Running::start(&mut world.command(world::NO_NAMESPACES, "lifecycle::linger"));
    let has_private_mount = |name: &String| world.path("tmp").join(name).join("4").exists();
    assert!(world::eventually(|| names(world.path("tmp")).iter().any(has_private_mount)));
    let mut command = world.command(world::NO_NAMESPACES, "mounts::others_private_directories");
    passes(command.arg(world.mount("rw", "/shared", "tmp")).args(names(world.path("tmp"))));
}

#[test]
fn a_leased_file_does_not_hold_up_the_monitor() {
    under_each_guard("requests::leased_file", |world, command| {
        const HOLD: &str = "import fcntl, signal, sys; signal.signal(signal.SIGIO, signal.SIG_IGN); \
            file = open(sys.argv[1], 'w'); fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK); print(flush=True); input()";
        let hear = |process: &mut Running| process.0.stdout.as_mut().unwrap().read(&mut [0]).unwrap();
        let mut python = Command::new("python3");
        python.args(["-c", HOLD]).arg(world.path("data/leased")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut holder = Running::start(&mut python);
        assert_eq!(hear(&mut holder), 1);
        let mut guest = Running::start(command);
        hear(&mut guest);
        drop(holder);
        guest.verdict().unwrap();
    });
}

#[test]
fn a_missing_mount_point_is_not_made_on_the_host() {
    under_each_guard("mounts::without_mount_points", |world, command| {
        for path in ["/data/not/there", "/proc/inside", "/fixed/greeting"] {
            command.args([&world.mount("ro", path, "fixed"), path]);
        }
        passes(command);
        assert_eq!(names(world.path("data")), [""; 0]);
    });
}

#[test]
fn mounts_cover_a_root_that_is_the_hosts() {
    for route in GUARDS {
        let world = World::new();
        fs::create_dir_all(world.path("root/proc")).and(fs::create_dir(world.path("root/tmp"))).unwrap();
        for name in ["root/secret", "root/proc/marker", "root/tmp/marker"] {
            fs::write(world.path(name), "secret").unwrap();
        }
        passes(world.command(route, "mounts::host_as_root").arg(world.mount("ro", "/", "root")));
    }
}

#[test]
fn root_files_are_hidden_where_that_is_promised() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: this takes root");
    }
    let world = World::new();
    fs::create_dir_all(world.path("public/closed")).unwrap();
    for (name, mode) in [("greeting", 0o644), ("private", 0o640), ("closed/inner", 0o644)] {
        fs::write(world.path("public").join(name), "secret").unwrap();
        fs::set_permissions(world.path("public").join(name), Permissions::from_mode(mode)).unwrap();
    }
    fs::set_permissions(world.path("public/closed"), Permissions::from_mode(0o750)).unwrap();
    let can_map_ids = linux_sandbox::hides_root_files(&world.path("public"));
    for route in [world::NO_NAMESPACES].into_iter().chain(can_map_ids.then_some(world::LINUX)) {
        passes(world.command(route, "mounts::root_files").arg(world.mount("public", "/public", "public")));
    }
}

#[test]
fn a_misspelt_layer_is_refused() {
    let world = World::new();
    let (code, log) =
        Running::start(world.command(world::LINUX, "paths::read_only").env("GRAPHENE_DISABLE", "seccomp")).finish();
    assert!(code == Some(125) && log.contains("it takes `namespaces`"), "{log}");
}
