# UDP on loopback, in both families. With no rules, all of it is private to the sandbox.
import errno
import os
import select
from socket import *  # noqa: F403

# ruff: noqa: F405


def outcome(action, *arguments):
    try:
        return action(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]


def exchange(family, host):
    server, client = socket(family, SOCK_DGRAM), socket(family, SOCK_DGRAM)
    server.bind((host, 0))
    address = server.getsockname()
    print(outcome(client.getpeername), outcome(server.recvfrom, 1, MSG_DONTWAIT), outcome(server.listen))
    print(outcome(client.sendto, bytes(70000), address), outcome(client.sendto, b"x", (host, 0)))
    for data in (b"first", b"", b"third", bytes(60000)):
        client.sendto(data, address)
    data, _, flags, peer = server.recvmsg(2, 0, MSG_PEEK)
    print(data, flags, peer[0], peer[1] == client.getsockname()[1])
    print(server.recv_into(bytearray(1), 1, MSG_TRUNC), server.recvfrom(9)[0], server.recv(3))
    print(len(server.recvfrom(65536)[0]))
    server.sendto(b"re", MSG_MORE, peer)
    server.sendto(b"ply", peer)
    print(client.recvfrom(9) == (b"reply", address))

    client.connect(address)
    server.connect(peer)
    if os.fork() == 0:
        os.write(server.fileno(), os.read(server.fileno(), 9).upper())
        os._exit(0)
    client.send(b"echo")
    print(client.recvfrom(9) == (b"ECHO", address), client.getpeername() == address, os.wait()[1])
    # The local address, the hop limit and the traffic class: first the switches, then the messages.
    level, switches, kinds = (IPPROTO_IP, (8, 12, 13), (2, 1)) if family == AF_INET else (41, (49, 51, 66), (52, 67))
    for switch in switches:
        server.setsockopt(level, switch, 1)
    client.sendmsg([b"labelled"], [(level, kind, (8).to_bytes(4, "little")) for kind in kinds])
    data, notes, flags, _ = server.recvmsg(9, 200)
    print(data, notes, flags, server.sendmsg([b"back"], notes[:1], 0, peer), client.recv(9))
    server.close()
    client.send(b"x")
    select.select([client], [], [], 20)
    print(outcome(client.recv, 1), outcome(socket(family, SOCK_DGRAM).send, b"x"))


for family, host in [(AF_INET, "127.0.0.1"), (AF_INET6, "::1")]:
    if not outcome(lambda: socket(family, SOCK_DGRAM).bind((host, 0))):  # noqa: B023
        exchange(family, host)

# A client that has a port on every address hears its server.
server, client = socket(type=SOCK_DGRAM), socket(type=SOCK_DGRAM)
server.bind(("127.0.0.1", 0))
client.bind(("", 0))
client.sendto(b"ping", server.getsockname())
server.sendto(b"pong", server.recvfrom(9)[1])
print(client.recvfrom(9) == (b"pong", server.getsockname()))

# To rank addresses, the resolver aims one socket at each in turn.
twin = socket(AF_INET6, SOCK_DGRAM)
outcome(twin.bind, ("::1", server.getsockname()[1]))
for port in (0, server.getsockname()[1]):
    print([len(getaddrinfo(None, port, type=SOCK_DGRAM, flags=flags)) for flags in (0, AI_PASSIVE)])

# After a shutdown, a receive that would wait gives nothing.
outcome(server.shutdown, SHUT_RD)
print(server.recvfrom(9)[0], outcome(server.recvfrom, 9, MSG_DONTWAIT))
server.setsockopt(SOL_SOCKET, SO_RCVTIMEO, (30).to_bytes(16, "little"))
print(server.recv(9), server.recvfrom(9)[0])
