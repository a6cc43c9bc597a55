# TCP on loopback, in both families. With no rules, all of it is private to the sandbox.
import errno
import fcntl
import os
import select
import signal
import struct
import threading
from socket import *  # noqa: F403

# ruff: noqa: F405

SIOCATMARK = 0x8905


def outcome(action, *arguments):
    try:
        return action(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]


def events(sock, wanted=select.POLLIN | select.POLLOUT | select.POLLRDHUP, timeout=0):
    poller = select.poll()
    poller.register(sock, wanted)
    return sum(bits for _, bits in poller.poll(timeout))


def wait(sock, wanted):
    assert events(sock, wanted, 20_000)


def pair(server):
    client = socket(server.family)
    client.connect(server.getsockname())
    near, peer = server.accept()
    assert peer == client.getsockname() == near.getpeername() and peer[0] == server.getsockname()[0]
    assert near.getsockname() == client.getpeername() == server.getsockname()
    return client, near


def unconnected(family, host, server):
    sock = socket(family)
    print(sock.getsockname(), events(sock), outcome(sock.getpeername), outcome(sock.recv, 1), outcome(sock.accept))
    print(outcome(sock.send, b"x"), outcome(sock.shutdown, SHUT_RDWR), outcome(sock.bind, server.getsockname()))
    sock.bind((host, 0))
    print(outcome(sock.bind, (host, 0)), outcome(socket(family).connect, sock.getsockname()))
    print(outcome(server.connect, server.getsockname()), server.getsockopt(SOL_SOCKET, SO_ACCEPTCONN))

    # It joins the set before it connects.
    client, watcher = socket(family, SOCK_STREAM | SOCK_NONBLOCK), select.epoll()
    watcher.register(client, select.EPOLLOUT | select.EPOLLET)
    print(outcome(client.connect, sock.getsockname()), watcher.poll(20)[0][1], outcome(client.getpeername))
    print(client.getsockopt(SOL_SOCKET, SO_ERROR), client.getsockopt(SOL_SOCKET, SO_ERROR))


def transfers(server):
    client, near = pair(server)
    print(outcome(client.connect, server.getsockname()), outcome(near.recv, 1, MSG_DONTWAIT))
    client.sendmsg([b"ab", b"", b"cd"], [], MSG_MORE)
    threading.Timer(0.05, client.send, [b"ef"]).start()
    print(near.recv(6, MSG_PEEK | MSG_WAITALL), near.recvfrom(2), near.recvmsg(4, 0, MSG_WAITALL))
    client.sendmsg([b"g", b"h!"], [], MSG_OOB)
    wait(near, select.POLLPRI)
    print(near.recv(1, MSG_OOB), near.recv(2, MSG_WAITALL), outcome(near.recv, 1, MSG_OOB))
    print(fcntl.ioctl(near, SIOCATMARK, bytes(4)))

    data = os.urandom(8 << 20)
    sender = threading.Thread(target=lambda: (client.send(data), client.shutdown(SHUT_WR)))
    sender.start()
    print(near.recv(len(data) + 1, MSG_WAITALL) == data, events(near))
    sender.join()
    near.send(b"still open")
    print(client.recv(99), outcome(client.send, b"x"))


def faults(server):
    client, near = pair(server)
    near.setsockopt(SOL_SOCKET, SO_RCVTIMEO, struct.pack("ll", 0, 20_000))
    print(outcome(near.recv, 1))
    while outcome(near.send, bytes(1 << 16), MSG_DONTWAIT) != "EAGAIN":
        pass
    client.setsockopt(SOL_SOCKET, SO_LINGER, struct.pack("ii", 1, 0))
    client.close()
    wait(near, select.POLLHUP)
    raised = []
    signal.signal(signal.SIGPIPE, lambda *_: raised.append(1))
    print(outcome(near.recv, 1), outcome(near.send, b"x", MSG_NOSIGNAL), len(raised))
    print(outcome(near.send, b"x"), outcome(near.getpeername), len(raised))


def options(family, host):
    server = socket(family)
    settings = [(SOL_SOCKET, SO_KEEPALIVE, 1), (SOL_SOCKET, SO_RCVBUF, 20000), (IPPROTO_TCP, TCP_NODELAY, 1)]
    settings += [(IPPROTO_TCP, TCP_KEEPIDLE, 77), (IPPROTO_TCP, TCP_USER_TIMEOUT, 9000), (SOL_SOCKET, SO_REUSEPORT, 1)]
    for setting in settings:
        server.setsockopt(*setting)
    server.setsockopt(SOL_SOCKET, SO_RCVTIMEO, struct.pack("ll", 0, 20_000))
    server.bind((host, 0))
    server.listen()
    print(outcome(server.accept), create_server(server.getsockname()[:2], family=family, reuse_port=True).close())
    _client, near = pair(server)
    print([near.getsockopt(level, name) for level, name, _ in settings], near.getsockopt(IPPROTO_TCP, TCP_INFO, 1))
    print(outcome(near.setsockopt, IPPROTO_TCP, TCP_KEEPIDLE, -1), outcome(near.getsockopt, IPPROTO_TCP, 999))
    print(near.getsockopt(SOL_SOCKET, SO_PROTOCOL), outcome(near.getsockopt, IPPROTO_UDP, 1))


def processes(server):
    """A worker accepts at its parent's listener, and passes the connection back."""
    ours, theirs = socketpair()
    if os.fork() == 0:
        send_fds(theirs, [b"x"], [server.accept()[0].detach()])
        os._exit(0)
    client = create_connection(server.getsockname()[:2])
    near = socket(fileno=recv_fds(ours, 1, 1)[1][0])
    with open(__file__, "rb") as file:
        near.sendfile(file, 2, 3)
    print(client.recv(3, MSG_WAITALL), near.getpeername() == client.getsockname(), os.wait()[1])


for family, host in [(AF_INET, "127.0.0.1"), (AF_INET6, "::1")]:
    if outcome(lambda: socket(family).bind((host, 0))):  # noqa: B023
        continue
    with create_server((host, 0), family=family) as server:
        unconnected(family, host, server)
        transfers(server)
        faults(server)
        options(family, host)
        processes(server)
        address = server.getsockname()
    print(outcome(socket(family).connect, address))
