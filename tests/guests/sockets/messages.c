// Datagram and sequenced-packet sockets: bounds, addresses, batches, and peers that go away.
#include "check.h"
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>

static struct sockaddr_un server_name = {AF_UNIX, "server"}, client_name = {AF_UNIX, "client"};
static char buffer[1 << 19];

static int bound(int type, struct sockaddr_un *name) {
    int fd = CHECK_OK(socket(AF_UNIX, type, 0));
    unlink(name->sun_path);
    CHECK_OK(bind(fd, (void *)name, sizeof *name));
    return fd;
}

static int events(int fd) {
    struct pollfd watched = {fd, POLLIN | POLLOUT};
    CHECK_OK(poll(&watched, 1, 0));
    return watched.revents;
}

static void bounds(int from, int to) {
    int unread;
    CHECK(write(from, "first", 5) == 5 && send(from, "", 0, 0) == 0);
    CHECK_EQ(writev(from, (struct iovec[]){{"thi", 3}, {"rd", 2}}, 2), 5);
    CHECK_EQ(recv(to, NULL, 0, MSG_PEEK | MSG_TRUNC), 5);
    struct msghdr message = {.msg_iov = &(struct iovec){buffer, 2}, .msg_iovlen = 1};
    CHECK(recvmsg(to, &message, 0) == 2 && message.msg_flags == MSG_TRUNC);
    CHECK_EQ(recv(to, buffer, 100, 0), 0);
    CHECK(ioctl(to, FIONREAD, &unread) == 0 && unread == 5);
    static struct iovec many[1024];
    for (int i = 0; i < 1024; i++)
        many[i] = (struct iovec){buffer + i, 1};
    CHECK(readv(to, many, 1024) == 5 && !memcmp(buffer, "third", 5));
    CHECK_ERRNO(recv(to, buffer, 100, MSG_DONTWAIT), EAGAIN);

    CHECK_OK(setsockopt(from, SOL_SOCKET, SO_SNDBUF, &(int){150000}, sizeof(int)));
    CHECK_ERRNO(write(from, buffer, 300000 - 31), EMSGSIZE);
    CHECK_EQ(write(from, buffer, 300000 - 32), 300000 - 32);
    CHECK_EQ(read(to, buffer, sizeof buffer), 300000 - 32);

    struct iovec parts[3] = {{buffer, 1}, {buffer, 2}, {buffer, 3}};
    struct mmsghdr batch[3] = {0};
    for (int i = 0; i < 3; i++)
        batch[i].msg_hdr = (struct msghdr){.msg_iov = &parts[i], .msg_iovlen = 1};
    CHECK(sendmmsg(from, batch, 2, 0) == 2 && batch[1].msg_len == 2);
    CHECK_ERRNO(recvmmsg(to, batch, 3, 0, &(struct timespec){-1}), EINVAL);
    CHECK(recvmmsg(to, batch, 3, MSG_WAITFORONE, NULL) == 2 && batch[0].msg_len == 1);

    // A sender that has filled its peer isn't writable, and hears when it is again.
    int set = CHECK_OK(epoll_create1(0));
    struct epoll_event ready;
    CHECK_OK(epoll_ctl(set, EPOLL_CTL_ADD, from, &(struct epoll_event){EPOLLOUT | EPOLLET}));
    CHECK_EQ(epoll_wait(set, &ready, 1, 0), 1);
    while (send(from, buffer, 1000, MSG_DONTWAIT) > 0) {}
    CHECK(errno == EAGAIN && events(from) == 0);
    while (recv(to, buffer, 1000, MSG_DONTWAIT) > 0) {}
    CHECK(epoll_wait(set, &ready, 1, 5000) == 1 && ready.events == EPOLLOUT);
    close(set);
}

static void pairs(int type, int error_once_alone) {
    int ends[2];
    CHECK_OK(socketpair(AF_UNIX, type, 0, ends));
    bounds(ends[0], ends[1]);
    close(ends[1]);
    CHECK_EQ(events(ends[0]), type == SOCK_DGRAM ? POLLOUT : POLLIN | POLLOUT | POLLHUP);
    CHECK_ERRNO(send(ends[0], "a", 1, MSG_NOSIGNAL), error_once_alone);
}

static void datagrams(void) {
    int server = bound(SOCK_DGRAM, &server_name), client = CHECK_OK(socket(AF_UNIX, SOCK_DGRAM, 0));
    struct sockaddr_un from;
    socklen_t len = sizeof from;
    CHECK_ERRNO(listen(server, 1), EOPNOTSUPP);
    CHECK_ERRNO(write(client, "a", 1), ENOTCONN);
    CHECK_EQ(sendto(client, "a", 1, 0, (void *)&server_name, sizeof from), 1);
    CHECK(recvfrom(server, buffer, 9, 0, (void *)&from, &len) == 1 && len == 0);
    CHECK_OK(bind(client, (void *)&client_name, sizeof from));
    pid_t child = CHECK_OK(fork());
    if (child == 0) {
        len = sizeof from;
        CHECK_EQ(recvfrom(server, buffer, 9, 0, (void *)&from, &len), 4);
        CHECK_STR(from.sun_path, "client");
        _exit(sendto(server, "pong!", 5, 0, (void *)&from, len) != 5);
    }
    CHECK_EQ(sendto(client, "ping", 4, 0, (void *)&server_name, sizeof from), 4);
    CHECK_EQ(read(client, buffer, 9), 5);
    CHECK_EXITS(child, 0);

    // The name passes to a new socket.
    close(server);
    CHECK_ERRNO(sendto(client, "a", 1, 0, (void *)&server_name, sizeof from), ECONNREFUSED);
    server = bound(SOCK_DGRAM, &server_name);
    CHECK(sendto(client, "a", 1, 0, (void *)&server_name, sizeof from) == 1 && read(server, buffer, 9) == 1);

    CHECK_OK(connect(client, (void *)&server_name, sizeof from));
    CHECK_OK(getpeername(client, (void *)&from, &(socklen_t){sizeof from}));
    CHECK_STR(from.sun_path, "server");
    bounds(client, server);
    CHECK_OK(connect(client, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr)));
    CHECK_ERRNO(write(client, "a", 1), ENOTCONN);
    CHECK_OK(connect(client, (void *)&server_name, sizeof from));
    close(server);
    CHECK_ERRNO(write(client, "a", 1), ECONNREFUSED);
    CHECK_ERRNO(write(client, "a", 1), ENOTCONN);
    CHECK_OK(shutdown(client, SHUT_RDWR));
    CHECK_EQ(read(client, buffer, 1), 0);
}

static void sequenced_packets(void) {
    int server = bound(SOCK_SEQPACKET, &server_name), client = bound(SOCK_SEQPACKET, &client_name);
    struct sockaddr_un from;
    CHECK_ERRNO(read(client, buffer, 1), ENOTCONN);
    CHECK(listen(server, 1) == 0 && connect(client, (void *)&server_name, sizeof from) == 0);
    int served = CHECK_OK(accept(server, (void *)&from, &(socklen_t){sizeof from}));
    CHECK_STR(from.sun_path, "client");
    bounds(served, client);
    close(client);
    CHECK_EQ(read(served, buffer, 1), 0);
}

int main(void) {
    pairs(SOCK_DGRAM, ECONNREFUSED);
    pairs(SOCK_SEQPACKET, EPIPE);
    datagrams();
    sequenced_packets();
}
