# A socket that crosses a fork before it is bound or connected stays one socket, whatever becomes of its holders.
import errno
import os
import signal
import socket
from socket import AF_UNIX, SOCK_DGRAM


def start(body):
    pid = os.fork()
    if pid == 0:
        body()
        os._exit(0)
    return pid


def in_child(body):
    assert os.waitpid(start(body), 0)[1] == 0


def each_step_in_another_process():
    server, client = socket.socket(AF_UNIX), socket.socket(AF_UNIX)
    in_child(lambda: server.bind("server"))
    assert server.getsockname() == "server"
    in_child(server.listen)
    in_child(lambda: client.connect("server"))
    accepted, _ = server.accept()
    accepted.close()
    assert client.getpeername() == "server" and client.recv(1) == b""


def one_of_many_connects():
    server, client = socket.socket(AF_UNIX), socket.socket(AF_UNIX)
    server.bind("contested")
    server.listen()
    children = [start(lambda: os._exit(client.connect_ex("contested"))) for _ in range(6)]
    codes = sorted(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in children)
    assert codes == [0] + 5 * [errno.EISCONN], codes


def a_holder_is_killed():
    receiver, sender = socket.socket(AF_UNIX, SOCK_DGRAM), socket.socket(AF_UNIX)
    receiver.bind("receiver")

    def use():
        receiver.sendto(b"started", "receiver")
        while True:
            sender.getsockname()

    for _ in range(20):
        pid = start(use)
        receiver.recv(9)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        assert sender.getsockname() == ""
    sender.bind("survivor")


each_step_in_another_process()
one_of_many_connects()
a_holder_is_killed()
print("done")
