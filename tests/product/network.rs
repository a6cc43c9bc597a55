//! The rules for addresses. Every peer is a socket of the test's own, on loopback.

use crate::{ROUTES, launch, python};
use harness::{Mode, Running, Scratch, repository};
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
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
        job.run().prints(&format!("done\n{}", "EACCES\n".repeat(5)));
        allowed.accept().unwrap();
    }
    assert_eq!(other.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_refusal_names_its_flag_or_its_deny_rule() {
    let (scratch, (_server, port)) = (Scratch::default(), tcp());
    let code = format!("create_connection(('127.0.0.1', {port}))");
    start(&scratch, "", &code).finish().refuses(1, &format!("allow with --connect tcp:127.0.0.1:{port}\n"));
    scratch.write("app.toml", format!("[net]\nconnect = ['127.0.0.0/8:*']\ndeny = ['127.0.0.1:{port}']"));
    start(&scratch, "--manifest app.toml", &code).finish().refuses(1, "(a deny rule)");
    start(&scratch, "", &format!("create_server(('', {port}))"))
        .finish()
        .refuses(1, &format!("allow with --listen tcp:0.0.0.0:{port}\n"));
    let checked = scratch.tool().args(["check", "app.toml"]).run();
    assert!(checked.success().contains("may connect to 127.0.0.0/8, on any TCP or UDP port\n"));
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
    guest.send("\n").finish().prints("own\nEAGAIN\n");

    let code = format!("{PRELUDE}create_server(('127.0.0.1', {port})); input()");
    launch(&scratch, "")
        .args(python(&code))
        .start_on_terminal()
        .expect("is private to the sandbox")
        .send("\n")
        .finish();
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
    guest.finish().prints("up\ndone\nEACCES\ndone\nEACCES\n");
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
    guest.finish().prints("up\ndone\nEACCES\nEACCES\n");
}

#[test]
fn a_udp_client_hears_only_those_that_it_wrote_to() {
    let (scratch, (server, port), (stranger, _)) = (Scratch::default(), udp(), udp());
    let code =
        format!("client = socket(type=SOCK_DGRAM); client.sendto(b'?', ('127.0.0.1', {port})); print(client.recv(9))");
    let mut guest = start(&scratch, &format!("--connect udp:127.0.0.1:{port}"), &code);
    let (_, client) = server.recv_from(&mut [0]).unwrap();
    stranger.send_to(b"stranger", client).and_then(|_| server.send_to(b"server", client)).unwrap();
    guest.finish().prints("b'server'\n");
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
