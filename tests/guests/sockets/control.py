# Descriptors and credentials travel over each kind of socket, and between processes.
import array
import errno
import fcntl
import os
import select
import socket
import struct
from socket import MSG_CTRUNC, MSG_PEEK, SCM_CREDENTIALS, SCM_RIGHTS, SO_PASSCRED, SOL_SOCKET


def in_child(body):
    pid = os.fork()
    if pid == 0:
        body()
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0
    return pid


def fails(code, call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        assert error.errno == code, error
    else:
        raise AssertionError(f"{call} succeeded")


def receive(end, size, room, flags=0):
    data, control, flags, _ = end.recvmsg(size, socket.CMSG_LEN(4 * room), flags)
    return data, [fd for _, _, fds in control for fd in array.array("i", fds)], flags


def every_kind_of_file():
    here, there = socket.socketpair()
    shared = os.open("shared", os.O_RDWR | os.O_CREAT)
    os.write(shared, b"0123456789")

    def send():
        counter, (reader, writer) = os.eventfd(7), os.pipe()
        os.write(writer, b"pipe")
        listener, unbound = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
        listener.bind("listener")
        listener.listen()
        devices = [os.open(path, os.O_RDONLY) for path in ("/dev/zero", "/proc/version", ".")]
        fds = [shared, counter, reader, listener.fileno(), unbound.fileno(), *devices, os.open("shared", os.O_PATH)]
        socket.send_fds(there, [b"x"], fds)

    in_child(send)
    file, counter, reader, listener, unbound, zero, version, directory, located = receive(here, 1, 9)[1]
    os.lseek(shared, 4, os.SEEK_SET)
    assert os.read(file, 2) == b"45" and os.read(shared, 2) == b"67"
    assert os.eventfd_read(counter) == 7
    assert os.read(reader, 9) == b"pipe" and os.read(reader, 9) == b""
    assert os.read(zero, 2) == b"\0\0" and os.read(version, 5) == b"Linux"
    assert os.stat("shared", dir_fd=directory).st_ino == os.fstat(located).st_ino
    listener, client = socket.socket(fileno=listener), socket.socket(fileno=unbound)
    assert listener.getsockname() == "listener"
    client.connect("listener")
    listener.accept()[0].send(b"served")
    assert client.recv(9) == b"served" and client.recv(9) == b""


def descriptors(kind):
    here, there = socket.socketpair(type=kind)
    reader, writer = os.pipe()
    socket.send_fds(there, [b"ab"], [reader] * 3)
    there.send(b"cd")
    data, peeked, flags = receive(here, 9, 3, MSG_PEEK)
    assert (data, len(peeked), flags) == (b"ab", 3, 0)
    data, fds, flags = receive(here, 9, 2, socket.MSG_CMSG_CLOEXEC)
    assert (data, len(fds), flags & MSG_CTRUNC) == (b"ab", 2, MSG_CTRUNC)
    assert [fcntl.fcntl(fd, fcntl.F_GETFD) for fd in (peeked[0], fds[0])] == [0, fcntl.FD_CLOEXEC]
    assert receive(here, 9, 2) == (b"cd", [], 0)

    # A plain read closes what it passes over.
    socket.send_fds(there, [b"e"], [writer])
    os.close(writer)
    assert select.select([reader], [], [], 0)[0] == []
    assert here.recv(9) == b"e" and os.read(reader, 1) == b""

    many = [os.eventfd(number) for number in range(1, 254)]
    socket.send_fds(there, [b"f" * 100_000], many)
    data, fds, _ = receive(here, 100_000, 253)
    assert [os.eventfd_read(fd) for fd in fds] == list(range(1, 254))
    while len(data) < 100_000:
        data += here.recv(100_000)
    fails(errno.EINVAL, socket.send_fds, there, [b"g"], [*many, reader])
    for fd in many + fds:
        os.close(fd)
    fails(errno.EBADF, socket.send_fds, there, [b"g"], [many[0]])
    fails(errno.EINVAL, there.sendmsg, [b"g"], [(SOL_SOCKET, 99, b"")])


def credentials(kind):
    here, there = socket.socketpair(type=kind)
    here.setsockopt(SOL_SOCKET, SO_PASSCRED, 1)

    def identity(pid):
        return SOL_SOCKET, SCM_CREDENTIALS, struct.pack("3i", pid, os.getuid(), os.getgid())

    there.send(b"a")
    assert here.recvmsg(9, 100)[:2] == (b"a", [identity(os.getpid())])
    child = in_child(lambda: there.send(b"b"))
    assert here.recvmsg(9, 100)[:2] == (b"b", [identity(child)])
    rights = SOL_SOCKET, SCM_RIGHTS, array.array("i", [1])
    child = in_child(lambda: there.sendmsg([b"c"], [rights, identity(os.getpid())]))
    control = here.recvmsg(9, 100)[1]
    assert control[0] == identity(child) and control[1][1] == SCM_RIGHTS
    there.send(b"d")
    assert here.recvmsg(9)[2] == MSG_CTRUNC
    if os.getuid() != 0:
        fails(errno.EPERM, there.sendmsg, [b"e"], [identity(1)])


every_kind_of_file()
for kind in socket.SOCK_STREAM, socket.SOCK_DGRAM, socket.SOCK_SEQPACKET:
    descriptors(kind)
    credentials(kind)
