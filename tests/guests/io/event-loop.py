"""Edge-triggered readers and writers in several processes and threads lose no wake-up, among many idle members."""

import os
import resource
import select
import socket
import threading

TOTAL = 1 << 20
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))


def pump(pairs, step, event):
    """Calls `step` on each descriptor until it would block, and again after each edge, until it has moved TOTAL."""
    left = dict.fromkeys(pairs, TOTAL)
    with select.epoll() as epoll:
        for fd in idle + list(left):
            epoll.register(fd, (event if fd in left else select.EPOLLIN) | select.EPOLLET)
        while left:
            for fd, _ in epoll.poll(maxevents=2):
                try:
                    while left[fd]:
                        left[fd] -= step(fd, left[fd])
                except BlockingIOError:
                    continue
                epoll.unregister(fd)
                del left[fd]


def send(fd, left):
    return os.write(fd, b"x" * min(left, 30000))


def receive(fd, left):
    return len(os.read(fd, min(left, 7000)))


def open_socket_pair():
    return [end.detach() for end in socket.socketpair()]


idle = [os.pipe()[0] for _ in range(100)]
for in_child in (True, False):
    readers, writers = zip(os.pipe(), open_socket_pair(), os.openpty())
    for fd in readers + writers:
        os.set_blocking(fd, False)
    writer = threading.Thread(target=pump, args=(writers, send, select.EPOLLOUT))
    if not in_child:
        writer.start()
    elif os.fork() == 0:
        writer.run()
        os._exit(0)
    pump(readers, receive, select.EPOLLIN)
    print(os.wait()[1] if in_child else writer.join())
