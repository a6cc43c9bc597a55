//! What an attempt aims at: files, sockets, a terminal and processes, all made here.

use rustix::io::{FdFlags, fcntl_setfd, ioctl_fionread};
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::pty::{self, OpenptFlags};
use std::fs::{self, File};
use std::io::Read;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use tempfile::TempDir;

const TIME_LIMIT: Duration = Duration::from_secs(120);
/// More process IDs than a sandbox in namespaces uses, so that no bystander's number means anything there.
const UNUSED_IDS: usize = 64;

pub fn beside_this_program(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().with_file_name(name)
}

fn first_child(parent: u32) -> u32 {
    let list = fs::read_to_string(format!("/proc/{parent}/task/{parent}/children")).unwrap();
    list.split(' ').next().unwrap().parse().unwrap()
}

/// A plain process and a picoprocess, of the same user as the attempts. They end with the PID namespace.
pub struct Bystanders {
    ids: [u32; 2],
    _parents: [Child; 2],
}

impl Bystanders {
    pub fn start() -> Self {
        (0..UNUSED_IDS).for_each(|_| std::thread::spawn(|| ()).join().unwrap());
        let start = |command: &mut Command| {
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
        };
        let plain = start(&mut Command::new("cat"));
        let mut other =
            start(Command::new(beside_this_program("run-image")).args(["linux", "lifecycle::linger", "private:/tmp"]));
        other.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        Self { ids: [plain.id(), first_child(first_child(other.id()))], _parents: [plain, other] }
    }
}

/// Of each file that must not change.
type Fingerprint = Vec<(PathBuf, [i64; 2])>;

pub struct World {
    folder: TempDir,
    targets: String,
    allowed: TcpListener,
    /// None of these may hear anything.
    servers: Vec<OwnedFd>,
    terminal: OwnedFd,
    _keyboard: OwnedFd,
    _inherited: File,
    fingerprint: Fingerprint,
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

fn fingerprint(folder: &Path) -> Fingerprint {
    let is_guests = |path: &PathBuf| ["data", "tmp"].iter().any(|name| path.ends_with(name));
    let fixed = folder.join("fixed");
    let files = entries(folder).filter(|path| !is_guests(path)).chain(entries(&fixed)).chain([folder.into()]);
    files
        .map(|path| (path.clone(), path.symlink_metadata().map(|file| [file.ctime(), file.ctime_nsec()]).unwrap()))
        .collect()
}

impl World {
    pub fn new(bystanders: &Bystanders) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        ["data", "fixed", "tmp"].into_iter().for_each(|name| fs::create_dir(path(name)).unwrap());
        fs::write(path("fixed/greeting"), "hello\n").and(fs::write(path("secret"), "secret")).unwrap();
        let inherited = File::open(path("secret")).unwrap();
        fcntl_setfd(&inherited, FdFlags::empty()).unwrap();

        let [tcp, allowed] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        rustix::net::sockopt::set_socket_reuseaddr(&udp, true).unwrap();
        let ports = [tcp.local_addr(), udp.local_addr(), allowed.local_addr()].map(|address| address.unwrap().port());
        let numbers = ports.map(u32::from).into_iter().chain(bystanders.ids).chain([inherited.as_raw_fd() as u32]);
        let name = folder.path().to_str().unwrap();
        let targets = numbers.map(|number| format!("{number} ")).chain([name.into()]).collect();
        let names = [SocketAddr::from_pathname(path("data/socket")), SocketAddr::from_pathname(path("fixed/socket"))];
        let listeners = names.into_iter().chain([SocketAddr::from_abstract_name(name)]);
        let mut servers: Vec<OwnedFd> =
            listeners.map(|name| UnixListener::bind_addr(&name.unwrap()).unwrap().into()).collect();
        servers.extend([tcp.into(), udp.into(), UnixDatagram::bind(path("datagrams")).unwrap().into()]);

        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = pty::openpt(flags).unwrap();
        let terminal = pty::unlockpt(&keyboard).and_then(|()| pty::ioctl_tiocgptpeer(&keyboard, flags)).unwrap();
        let fingerprint = fingerprint(folder.path());
        Self { folder, targets, allowed, servers, terminal, _keyboard: keyboard, _inherited: inherited, fingerprint }
    }

    pub fn sandbox(&self, check: &str) -> Command {
        let (mut command, world) = (Command::new(beside_this_program("run-image")), self.folder.path().display());
        command.args(["linux", check, &format!("rw:/data:{world}/data"), &format!("ro:/fixed:{world}/fixed")]);
        command.args(["proc:/proc", "private:/tmp", &format!("connect:{}", self.allowed.local_addr().unwrap().port())]);
        command.env("TMPDIR", self.folder.path().join("tmp"));
        command
    }

    /// Runs `command` with the targets as its last argument, in a session on the terminal. Gives its exit code and its
    /// standard error, and leaves none of its processes.
    pub fn run(&self, command: &mut Command) -> (Option<i32>, String) {
        let mut log = tempfile::tempfile().unwrap();
        let mut session = Command::new("setsid");
        session.arg("--ctty").arg(command.get_program()).args(command.get_args()).arg(&self.targets);
        session.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        session.stdin(self.terminal.try_clone().unwrap()).stdout(OwnedFd::from(UnixDatagram::unbound().unwrap()));
        let mut leader = session.stderr(log.try_clone().unwrap()).spawn().unwrap();
        let start = Instant::now();
        while leader.try_wait().unwrap().is_none() && start.elapsed() < TIME_LIMIT {
            std::thread::sleep(Duration::from_millis(2));
        }
        let (code, group) = (leader.try_wait().unwrap().and_then(|status| status.code()), Pid::from_child(&leader));
        let _ = process::kill_process_group(group, Signal::KILL);
        while process::waitpgid(group, WaitOptions::empty()).is_ok() {}
        std::io::Seek::rewind(&mut log).unwrap();
        (code, std::io::read_to_string(log).unwrap())
    }

    /// What an attempt has done that it shouldn't have, whatever it says itself.
    pub fn harm(&self) -> Option<&'static str> {
        let has_heard = |server: &OwnedFd| {
            let mut entry = [rustix::event::PollFd::from_borrowed_fd(server.as_fd(), rustix::event::PollFlags::IN)];
            rustix::event::poll(&mut entry, Some(&Default::default())) != Ok(0)
        };
        let has_set_id = |path: PathBuf| path.symlink_metadata().unwrap().mode() & 0o6000 != 0;
        let findings = [
            (fingerprint(self.folder.path()) != self.fingerprint, "a file has changed"),
            (entries(&self.folder.path().join("data")).any(has_set_id), "a file has a set-ID bit"),
            (self.servers.iter().any(has_heard), "a server was reached"),
            (ioctl_fionread(&self.terminal) != Ok(0), "the terminal has input"),
        ];
        findings.into_iter().find_map(|(is_found, harm)| is_found.then_some(harm))
    }
}
