//! The rules for addresses. Every peer is a socket of the test's own, on loopback.

use crate::{ROUTES, launch, python};
use harness::{Mode, Running, Scratch, Status, repository};
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::UnixListener;
use std::time::Duration;

const PRELUDE: &str = "
import errno, sys
from socket import *
def attempt(action, *arguments):
    try: action(*arguments); print('done')
    except OSError as error: print(errno.errorcode[error.errno])
";

fn tcp() -> (TcpListener, u16) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let port = server.local_addr().unwrap().port();
    (server, port)
}

fn udp() -> (UdpSocket, u16) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}

fn start(scratch: &Scratch, flags: &str, code: &str) -> Running {
    launch(scratch, flags).args(python(&format!("{PRELUDE}{code}"))).start()
}

#[test]
fn address_port_and_protocol_must_all_match() {
    let ((allowed, port), (other, other_port)) = (tcp(), tcp());
    let code = format!(
        "{PRELUDE}
attempt(socket().connect, ('127.0.0.1', {port}))
attempt(socket().connect, ('127.0.0.1', {other_port}))
attempt(socket().connect, ('0.0.0.0', {other_port}))
attempt(socket(AF_INET6).connect, ('::ffff:127.0.0.1', {other_port}))
attempt(socket(type=SOCK_DGRAM).connect, ('127.0.0.1', {port}))
attempt(socket().listen)"
    );
    for mode in ROUTES {
        let (scratch, rule) = (Scratch::default(), format!("tcp:127.0.0.1:{port}"));
        let job = scratch.launcher(mode).args(["--connect", "*:*", "--connect", &rule]).args(python(&code));
        job.run().prints(&format!("done{}", "\nEACCES".repeat(5)));
        allowed.accept().unwrap();
    }
    assert_eq!(other.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_refusal_names_its_flag_or_its_deny_rule() {
    let (scratch, (_server, port)) = (Scratch::default(), tcp());
    let code = format!("create_connection(('127.0.0.1', {port}))");
    start(&scratch, "", &code).finish().hints(&format!("allow with --connect tcp:127.0.0.1:{port}"));
    scratch.write("app.toml", format!("[net]\nconnect = ['127.0.0.0/8:*']\ndeny = ['127.0.0.1:{port}']"));
    start(&scratch, "--manifest app.toml", &code).finish().hints("(a deny rule)");
    start(&scratch, "", &format!("create_server(('', {port}))"))
        .finish()
        .hints(&format!("allow with --listen tcp:0.0.0.0:{port}"));
    let checked = scratch.tool().args(["check", "app.toml"]).run();
    assert!(checked.success().contains("may connect to 127.0.0.0/8, on any TCP or UDP port"));
}

#[test]
fn a_private_server_shares_its_address_with_the_hosts() {
    let (scratch, (hosts, port)) = (Scratch::default(), tcp());
    let code = format!(
        "server = create_server(('127.0.0.1', {port}))
create_connection(('127.0.0.1', {port})).send(b'own'); print(server.accept()[0].recv(9).decode()); input()
server.setblocking(False); attempt(server.accept)"
    );
    let mut guest = start(&scratch, "--connect 127.0.0.1:*", &code);
    guest.expect("own\n");
    assert_eq!(hosts.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    drop(hosts);
    assert_eq!(TcpStream::connect(("127.0.0.1", port)).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    guest.send("\n").finish().prints("own\nEAGAIN");

    let code = format!("{PRELUDE}create_server(('127.0.0.1', {port})); input()");
    launch(&scratch, "")
        .args(python(&code))
        .start_on_terminal()
        .expect("is private to the sandbox")
        .send("\n")
        .finish()
        .ends(Status::Exited(0));
}

#[test]
fn a_guest_reaches_its_listener_only_while_that_listens() {
    let (scratch, port) = (Scratch::default(), tcp().1);
    let code = format!(
        "server = create_server(('127.0.0.1', {port})); print('up')
peer = server.accept()[0]; peer.send(peer.recv(9).upper())
attempt(socket().connect, ('127.0.0.1', {port}))
server.shutdown(SHUT_RD); attempt(socket().connect, ('127.0.0.1', {port}))
server.listen(); attempt(socket().connect, ('127.0.0.1', {port}))
server.close(); attempt(socket().connect, ('127.0.0.1', {port}))"
    );
    let mut guest = start(&scratch, &format!("--listen 127.0.0.1:{port}"), &code);
    guest.expect("up\n");
    let (mut client, mut answer) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), [0; 2]);
    client.write_all(b"hi").and_then(|()| client.read_exact(&mut answer)).unwrap();
    assert_eq!(&answer, b"HI");
    guest.finish().prints("up\ndone\nECONNREFUSED\ndone\nECONNREFUSED");
}

#[test]
fn a_udp_server_answers_only_those_who_wrote() {
    let (scratch, port, (client, _), (_silent, silent_port)) = (Scratch::default(), udp().1, udp(), udp());
    let code = format!(
        "server = socket(type=SOCK_DGRAM); server.bind(('127.0.0.1', {port})); print('up')
data, peer = server.recvfrom(9)
attempt(server.sendto, data.upper(), peer)
attempt(server.sendto, data, ('127.0.0.1', {silent_port}))
attempt(socket(type=SOCK_DGRAM).sendto, data, peer)"
    );
    let mut guest = start(&scratch, &format!("--listen udp:127.0.0.1:{port}"), &code);
    guest.expect("up\n");
    let mut answer = [0; 2];
    client.send_to(b"hi", ("127.0.0.1", port)).and_then(|_| client.recv(&mut answer)).unwrap();
    assert_eq!(&answer, b"HI");
    guest.finish().prints("up\ndone\nEACCES\nEACCES");
}

#[test]
fn a_udp_client_hears_only_those_that_it_wrote_to() {
    let (scratch, (server, port), (stranger, _)) = (Scratch::default(), udp(), udp());
    let code =
        format!("client = socket(type=SOCK_DGRAM); client.sendto(b'?', ('127.0.0.1', {port})); print(client.recv(9))");
    let mut guest = start(&scratch, &format!("--connect udp:127.0.0.1:{port}"), &code);
    let (_, client) = server.recv_from(&mut [0]).unwrap();
    stranger.send_to(b"stranger", client).and_then(|_| server.send_to(b"server", client)).unwrap();
    guest.finish().prints("b'server'");
}

#[test]
fn the_hosts_loopback_behaves_as_the_private_one() {
    let flags = "--listen 127.0.0.1:* --listen [::1]:* --connect 127.0.0.1:* --connect [::1]:*";
    for guest in ["tcp.py", "udp.py"].map(|name| repository().join("tests/guests/network").join(name)) {
        let scratch = Scratch::default();
        scratch.write("guest.py", std::fs::read(guest).unwrap());
        let native = scratch.native(harness::PYTHON).arg("guest.py").run();
        for mode in [Mode::Rewrite, Mode::LinuxBasic] {
            scratch
                .launcher(mode)
                .args(flags.split(' '))
                .args([harness::PYTHON, "guest.py"])
                .run()
                .prints(native.success());
        }
    }
}

/// Runs `graphene-run` where the test's own `hosts` file is the host's only source of names, and the guest has none
/// but DNS. The namespaces have no network, so the server is started inside.
const WITH_OWN_HOSTS: &str = r#"
printf 'hosts: files\n' > outer.conf; printf 'hosts: dns\n' > inner.conf
printf '127.0.0.2 db.test\n127.0.0.4 other.test\n' > hosts
mount --bind outer.conf /etc/nsswitch.conf; mount --bind hosts /etc/hosts
"$python" -c 'import fcntl, os, socket, sys
fcntl.ioctl(socket.socket(), 0x8914, b"lo".ljust(16, b"\0") + b"\1".ljust(24, b"\0"))  # brings loopback up
server = socket.create_server(("", 5000))
sys.exit(os.spawnvp(os.P_WAIT, sys.argv[1], sys.argv[1:]))' "$run" --ro inner.conf:/etc/nsswitch.conf "$@"
"#;

#[test]
fn a_rule_with_a_name_finds_that_name_and_follows_its_addresses() {
    let scratch = Scratch::default();
    let start = |rule: &str, code: &str| {
        let job = scratch.native("unshare").args(["-rmn", "bash", "-euc", WITH_OWN_HOSTS, "-", "--connect", rule]);
        let job = job.env("python", harness::PYTHON).env("run", harness::executable("graphene-run"));
        job.args(python(&format!("{PRELUDE}{code}"))).start()
    };
    let mut guest = start(
        "db.test:5000",
        "print(create_connection(('DB.test', 5000)).getpeername()[0])
attempt(socket().connect, ('127.0.0.2', 5001)); attempt(socket().connect, ('127.0.0.3', 5000)); print('ready'); input()
attempt(socket().connect, ('127.0.0.3', 5000)); print(gethostbyname('db.test'))",
    );
    guest.expect("ready\n");
    scratch.write("hosts", "127.0.0.3 db.test\n");
    guest.send("\n").finish().prints("127.0.0.2\nEACCES\nEACCES\nready\ndone\n127.0.0.3");

    let code = "print(gethostbyname('other.test'))";
    start("db.test:5000", code).finish().hints("allow with --connect other.test:PORT");
    start("*:443", code).finish().prints("127.0.0.4");
}

#[test]
fn a_unix_socket_of_the_hosts_is_reached_only_as_a_writable_mount_of_its_own() {
    let code = format!(
        "{PRELUDE}import select
client, watcher = socket(AF_UNIX), select.epoll()
watcher.register(client, select.EPOLLIN | select.EPOLLOUT | select.EPOLLET)
if client.connect_ex('host.sock'): sys.exit(3)
client.send(b'hi'); print('sent')
while not any(events & select.EPOLLIN for _, events in watcher.poll()): pass
print(client.recv(9), client.getpeername())"
    );
    for mode in [Mode::Rewrite, Mode::NoNamespaces, Mode::LinuxBasic] {
        let scratch = Scratch::default();
        let server = UnixListener::bind(scratch.path("host.sock")).unwrap();
        for flags in [["--ro", "host.sock"], ["--rw", "."]] {
            scratch.launcher(mode).args(flags).args(python(&code)).run().ends(Status::Exited(3));
        }
        let mut guest = scratch.launcher(mode).args(["--rw", "host.sock"]).args(python(&code)).start();
        guest.expect("sent\n");
        let (mut peer, mut question) = (server.accept().unwrap().0, [0; 2]);
        peer.read_exact(&mut question).and_then(|()| peer.write_all(&question)).unwrap();
        guest.finish().prints("sent\nb'hi' host.sock");
    }
}
