//! Devices by policy, on a pseudo-terminal that the test makes.

use crate::audit::{assert_logged, entries};
use crate::{ROUTES, launch, python};
use harness::{Mode, Scratch};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, OptionalActions};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

const PRELUDE: &str = "
import errno, fcntl, os, select, signal, sys, termios, tty
def failure(call, *arguments):
    try: call(*arguments)
    except (OSError, termios.error) as error: return errno.errorcode[error.args[0]]
";
/// `TCGETS`, `TCSETS`, `TCSETSW`, `TCSETSF`, `FIONREAD`, and the first four again for newer C libraries.
const IOCTLS: &str = "[0x5401, 0x5402, 0x5403, 0x5404, 0x541b, 0x802c542a, 0x402c542b, 0x402c542c, 0x402c542d]";

/// A directory whose `app.toml` grants the slave as `/dev/ttyUSB0`.
struct Bench {
    scratch: Scratch,
    master: File,
    slave: PathBuf,
    /// Keeps the master from hanging up while the device is withdrawn.
    _held: std::os::fd::OwnedFd,
}

impl Bench {
    fn new(access: &str, ioctls: &str) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&master).unwrap();
        let (scratch, slave) = (Scratch::default(), pty::ptsname(&master, []).unwrap().into_string().unwrap());
        let mount = format!(r#"path = "/dev/ttyUSB0", host = "{slave}", type = "device", access = "{access}""#);
        scratch.write("app.toml", format!("fs.mounts = [{{ {mount}, ioctls = {ioctls} }}]"));
        Self { scratch, _held: pty::ioctl_tiocgptpeer(&master, flags).unwrap(), master, slave: slave.into() }
    }

    fn guest(&self, mode: Mode, flags: &str, code: &str) -> harness::Job {
        let job = self.scratch.launcher(mode).args(["--manifest", "app.toml"]).args(flags.split_whitespace());
        job.args(python(&format!("{PRELUDE}{code}")))
    }

    fn types(&self, text: &str) {
        (&self.master).write_all(text.as_bytes()).unwrap();
    }

    /// The names of those in the family of `process` that have the device open.
    fn holders(&self, process: u32) -> Vec<String> {
        let folder = PathBuf::from(format!("/proc/{process}"));
        let read = |name: &Path| fs::read_to_string(folder.join(name)).unwrap_or_default();
        let entries = |name| fs::read_dir(folder.join(name)).into_iter().flatten().flatten().map(|entry| entry.path());
        let is_holder = entries("fd").any(|link| link.read_link().is_ok_and(|file| file == self.slave));
        let children: String = entries("task").map(|thread| read(&thread.join("children"))).collect();
        let others = children.split_whitespace().flat_map(|child| self.holders(child.parse().unwrap()));
        others.chain(is_holder.then(|| read("comm".as_ref()))).collect()
    }
}

#[test]
fn it_reads_writes_and_waits_as_on_the_host() {
    let code = "
device = os.open('/dev/ttyUSB0', os.O_RDWR)
def ready(): return [bool(some) for some in select.select([device], [device], [], 0)[:2]]
print(os.isatty(device), 'ttyUSB0' in os.listdir('/dev'), ready())
print(os.read(device, 99), os.read(device, 99))
tty.setraw(device)
settings = termios.tcgetattr(device)
def pace(least, time):
    settings[6][termios.VMIN], settings[6][termios.VTIME] = least, time
    termios.tcsetattr(device, termios.TCSANOW, settings)
pace(0, 1)
print('timed out', os.read(device, 9))
pace(1, 0)
with select.epoll() as watcher:
    watcher.register(device, select.EPOLLIN)
    watcher.poll()
print(fcntl.ioctl(device, termios.FIONREAD, bytes(4))[0], ready(), os.read(device, 1), ready())
pace(3, 0)
print(os.read(device, 9))
os.set_blocking(device, False)
print(failure(os.read, device, 1), 'writing')
os.set_blocking(device, True)
if not os.fork(): os._exit(os.write(device, b'x' * 200_000) != 200_000)
print(os.wait()[1])";
    for mode in [Mode::Rewrite, Mode::NoNamespaces, Mode::LinuxBasic] {
        let bench = Bench::new("rw", IOCTLS);
        let mut settings = termios::tcgetattr(&bench.master).unwrap();
        settings.local_modes -= LocalModes::ECHO;
        termios::tcsetattr(&bench.master, OptionalActions::Now, &settings).unwrap();
        let mut guest = bench.guest(mode, "", code).start();
        guest.expect("True True [False, True]\n");
        bench.types("one\ntwo\n");
        guest.expect("b'one\\n' b'two\\n'\ntimed out b''\n");
        bench.types("a");
        guest.expect("1 [True, True] b'a' [False, True]\n");
        ["b", "c", "d"].into_iter().for_each(|key| bench.types(key));
        guest.expect("b'bcd'\nEAGAIN writing\n");
        let mut written = vec![0; 200_000];
        (&bench.master).read_exact(&mut written).unwrap();
        assert!(written.iter().all(|&byte| byte == b'x'));
        guest.expect("0\n").finish().success();
    }
}

#[test]
fn only_what_is_listed_is_allowed() {
    let code = "
device = os.open('/dev/ttyUSB0', os.O_RDONLY)
print(os.isatty(device), len(fcntl.ioctl(device, termios.TIOCGWINSZ, bytes(8))))
print(failure(fcntl.ioctl, device, termios.TIOCSWINSZ, b'12345678'), failure(os.open, '/dev/ttyUSB0', os.O_WRONLY))
with open('/dev/graphene/split', 'w') as split: print('ro=/', file=split)
print(failure(os.open, '/dev/ttyUSB0', os.O_RDONLY))";
    for mode in ROUTES {
        let bench = Bench::new("ro", "[0x5413]");
        bench.guest(mode, "--audit ../log", code).run().prints("False 8\nEACCES EROFS\nEACCES");
        assert_logged(&entries(&bench.scratch), ["monitor", "ioctl", "/dev/ttyUSB0"]);
        assert_eq!(termios::tcgetwinsize(&bench.master).unwrap().ws_row, 0);
    }
}

#[test]
fn it_is_withdrawn_and_granted_again_with_its_settings() {
    let code = "
device = os.open('/dev/ttyUSB0', os.O_RDWR)
tty.setraw(device)
print('open')
print(failure(os.read, device, 1), failure(os.write, device, b'x'), failure(os.open, '/dev/ttyUSB0', os.O_RDWR))
input()
print(os.read(device, 1))";
    for (index, mode) in ROUTES.into_iter().enumerate() {
        let (bench, name) = (Bench::new("rw", IOCTLS), format!("devices-{}-{index}", std::process::id()));
        let order = |action, path| bench.scratch.tool().args(["device", action, &name, path]).run();
        let cooked = termios::tcgetattr(&bench.master).unwrap();
        let mut guest = bench.guest(mode, &format!("--name {name}"), code).start();
        guest.expect("open\n");
        assert!(!bench.holders(guest.id()).contains(&"graphene-guest\n".into()));
        order("withdraw", "/dev/null").refuses(125, "grants /dev/ttyUSB0");
        order("withdraw", "/dev/ttyUSB0").prints("");
        assert_eq!(bench.holders(guest.id()), [""; 0]);
        guest.expect("EIO EIO ENODEV\n");
        bench.scratch.tool().args(["checkpoint", &name, "-o", "saved"]).run().refuses(125, "grant it first");
        termios::tcsetattr(&bench.master, OptionalActions::Now, &cooked).unwrap();
        order("grant", "/dev/ttyUSB0").prints("");
        bench.types("k");
        guest.send("\n").expect("b'k'\n").finish().success();
    }
}

#[test]
fn a_guest_that_keeps_stopping_loses_it_all_the_same() {
    let code = "
import signal
device = os.open('/dev/ttyUSB0', os.O_RDWR)
print('open')
while failure(os.write, device, b'x') != 'EIO': os.kill(os.getpid(), signal.SIGSTOP)
while True: os.kill(os.getpid(), signal.SIGSTOP)";
    let (bench, name) = (Bench::new("rw", IOCTLS), format!("devices-{}-stopping", std::process::id()));
    let mut guest = bench.guest(Mode::Rewrite, &format!("--name {name}"), code).start();
    guest.expect("open\n");
    bench.scratch.tool().args(["device", "withdraw", &name, "/dev/ttyUSB0"]).run().prints("");
    assert_eq!(bench.holders(guest.id()), [""; 0]);
    bench.scratch.tool().args(["kill", &name]).run().prints("");
    guest.finish().ends(harness::Status::Killed(libc::SIGKILL));
}

#[test]
fn a_restored_sandbox_has_it_open_with_its_settings() {
    let code = "device = os.open('/dev/ttyUSB0', os.O_RDWR); tty.setraw(device); print('open'); input(); print('back')
print(os.read(device, 1))";
    let bench = Bench::new("rw", IOCTLS);
    let (scratch, cooked) = (&bench.scratch, termios::tcgetattr(&bench.master).unwrap());
    let mut guest = bench.guest(Mode::Rewrite, &format!("--name {}", crate::named::unique_name(scratch)), code).start();
    crate::checkpoints::save(scratch, guest.expect("open\n"));
    termios::tcsetattr(&bench.master, OptionalActions::Now, &cooked).unwrap();
    let mut guest = crate::checkpoints::restore(scratch, Mode::Rewrite, "saved --accept-policy").start();
    guest.send("\n").expect("back\n");
    bench.types("k");
    guest.expect("b'k'\n").finish().success();
}

#[test]
fn a_program_that_fails_is_told_what_to_allow() {
    let bench = Bench::new("ro", "[]");
    let stty = launch(&bench.scratch, "--manifest app.toml stty -F /dev/ttyUSB0").run();
    stty.hints("on /dev/ttyUSB0 (not listed); add it to `ioctls`");
    launch(&bench.scratch, "--manifest app.toml tee /dev/ttyUSB0").run().hints(r#"access = "rw""#);
}

#[test]
fn a_bad_grant_is_refused() {
    let scratch = Scratch::default();
    for (mount, words) in [
        (r#"host = "/dev/null", type = "device", ioctls = [0x5412]"#, "ioctl 0x5412 may carry"),
        (r#"host = "/usr", type = "device""#, "isn't a character device"),
        (r#"host = "/usr", ioctls = [0x5401]"#, "only a device has"),
        (r#"type = "device""#, "a device needs"),
    ] {
        scratch.write("app.toml", format!("fs.mounts = [{{ path = \"/dev/x\", {mount} }}]"));
        launch(&scratch, "--manifest app.toml true").run().refuses(125, words);
    }
}
