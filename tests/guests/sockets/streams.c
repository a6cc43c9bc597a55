// Stream sockets: names, connections, flags, half-close, time-outs, and the errors of each call.
#include "check.h"
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/un.h>

static struct sockaddr_un path = {AF_UNIX, "name"};
static char buffer[1 << 20];
static volatile int broken_pipes;
static void *volatile unmapped = (void *)8;

static int fresh(int type) {
    return CHECK_OK(socket(AF_UNIX, type, 0));
}

static int option(int fd, int name) {
    int value;
    CHECK_OK(getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof value}));
    return value;
}

static int events(int fd) {
    struct pollfd watched = {fd, POLLIN | POLLOUT | POLLRDHUP};
    CHECK_OK(poll(&watched, 1, 0));
    return watched.revents;
}

static void count_signal(int number) {
    broken_pipes += number == SIGPIPE;
}

static void creation(void) {
    CHECK_ERRNO(socket(12345, SOCK_STREAM, 0), EAFNOSUPPORT);
    CHECK_ERRNO(socket(AF_UNIX, SOCK_STREAM | 0x100, 0), EINVAL);
    CHECK_ERRNO(socket(AF_UNIX, SOCK_RDM, 0), ESOCKTNOSUPPORT);
    CHECK_ERRNO(socket(AF_UNIX, SOCK_STREAM, 6), EPROTONOSUPPORT);
    CHECK_ERRNO(socketpair(AF_UNIX, SOCK_STREAM, 0, unmapped), EFAULT);
    CHECK_ERRNO(listen(0, 1), ENOTSOCK);
    int fd = fresh(SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC);
    CHECK_EQ(fd, 3);
    CHECK_EQ(fcntl(fd, F_GETFL), O_RDWR | O_NONBLOCK);
    CHECK_EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
    CHECK(option(fd, SO_TYPE) == SOCK_STREAM && option(fd, SO_DOMAIN) == AF_UNIX && !option(fd, SO_ERROR));
    CHECK_OK(setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){10000}, sizeof(int)));
    CHECK_EQ(option(fd, SO_SNDBUF), 20000);
    CHECK_ERRNO(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, buffer, 1), EINVAL);
    CHECK_ERRNO(setsockopt(fd, SOL_SOCKET, 9999, buffer, 4), ENOPROTOOPT);
    CHECK_ERRNO(setsockopt(fd, 6, 1, buffer, 4), EOPNOTSUPP);
    struct stat status;
    CHECK_OK(fstat(fd, &status));
    CHECK(S_ISSOCK(status.st_mode) && status.st_uid == geteuid());
    CHECK_ERRNO(read(fd, buffer, 1), EINVAL);
    CHECK_ERRNO(write(fd, buffer, 1), ENOTCONN);
    CHECK_ERRNO(lseek(fd, 0, SEEK_SET), ESPIPE);
    CHECK_ERRNO(listen(fd, 1), EINVAL);
    CHECK_ERRNO(accept(fd, NULL, NULL), EINVAL);
    CHECK_ERRNO(getpeername(fd, (void *)buffer, &(socklen_t){100}), ENOTCONN);
    CHECK_ERRNO(getsockname(fd, (void *)buffer, &(socklen_t){-1}), EINVAL);
    CHECK_ERRNO(bind(fd, (void *)&path, sizeof path + 1), EINVAL);
    CHECK_ERRNO(shutdown(fd, 3), EINVAL);
}

static void path_names(void) {
    int server = fresh(SOCK_STREAM), client = fresh(SOCK_STREAM), set = CHECK_OK(epoll_create1(0));
    // Both are watched before they are anything.
    CHECK_OK(epoll_ctl(set, EPOLL_CTL_ADD, server, &(struct epoll_event){EPOLLIN, {.fd = server}}));
    CHECK_OK(epoll_ctl(set, EPOLL_CTL_ADD, client, &(struct epoll_event){EPOLLIN, {.fd = client}}));
    CHECK_ERRNO(connect(client, (void *)&path, sizeof path), ENOENT);
    umask(027);
    CHECK_OK(bind(server, (void *)&path, sizeof path));
    struct stat status;
    CHECK_OK(stat("name", &status));
    CHECK_EQ(status.st_mode, S_IFSOCK | 0750);
    CHECK_ERRNO(open("name", O_RDWR), ENXIO);
    CHECK_ERRNO(bind(client, (void *)&path, sizeof path), EADDRINUSE);
    CHECK_ERRNO(connect(client, (void *)&path, sizeof path), ECONNREFUSED);
    CHECK_OK(listen(server, 1000));
    CHECK_EQ(option(server, SO_ACCEPTCONN), 1);
    CHECK_ERRNO(connect(fresh(SOCK_DGRAM), (void *)&path, sizeof path), EPROTOTYPE);
    CHECK_ERRNO(connect(client, (void *)&(struct sockaddr_un){AF_UNIX, "."}, sizeof path), ECONNREFUSED);

    CHECK_OK(link("name", "other"));
    CHECK_OK(connect(client, (void *)&(struct sockaddr_un){AF_UNIX, "./other"}, sizeof path));
    CHECK_ERRNO(connect(client, (void *)&path, sizeof path), EISCONN);
    struct sockaddr_un peer;
    socklen_t len = sizeof peer;
    CHECK_OK(getpeername(client, (void *)&peer, &len));
    CHECK_STR(peer.sun_path, "name");
    CHECK_EQ(len, offsetof(struct sockaddr_un, sun_path) + 5);
    CHECK_EQ(write(client, "early", 5), 5);
    struct epoll_event ready[2];
    CHECK(epoll_wait(set, ready, 2, 5000) == 1 && ready[0].data.fd == server);
    int served = CHECK_OK(accept4(server, (void *)&peer, &len, SOCK_NONBLOCK));
    CHECK_EQ(len, sizeof(sa_family_t));
    CHECK_EQ(read(served, buffer, 100), 5);
    CHECK_ERRNO(read(served, buffer, 100), EAGAIN);
    CHECK_EQ(write(served, "x", 1), 1);
    CHECK(epoll_wait(set, ready, 2, 5000) == 1 && ready[0].data.fd == client);

    // A new file, even one that could have the same inode, is a new name.
    CHECK(unlink("name") == 0 && unlink("other") == 0);
    int second = fresh(SOCK_STREAM);
    CHECK_OK(bind(second, (void *)&path, sizeof path));
    CHECK_ERRNO(connect(fresh(SOCK_STREAM), (void *)&path, sizeof path), ECONNREFUSED);
    CHECK_OK(listen(second, 1));
    CHECK_OK(shutdown(second, SHUT_RDWR));
    CHECK_ERRNO(accept(second, NULL, NULL), EINVAL);
    CHECK_ERRNO(connect(fresh(SOCK_STREAM), (void *)&path, sizeof path), ECONNREFUSED);
}

static void abstract_names(void) {
    int server = fresh(SOCK_STREAM | SOCK_NONBLOCK), rival = fresh(SOCK_STREAM);
    struct sockaddr_un name;
    socklen_t len = sizeof name;
    CHECK_OK(bind(server, (void *)&path, sizeof(sa_family_t)));
    CHECK_OK(getsockname(server, (void *)&name, &len));
    CHECK(len == sizeof(sa_family_t) + 6 && name.sun_path[0] == 0);
    CHECK_ERRNO(bind(rival, (void *)&name, len), EADDRINUSE);
    CHECK_OK(bind(fresh(SOCK_DGRAM), (void *)&name, len));
    CHECK_OK(listen(server, 100));
    CHECK_ERRNO(accept(server, NULL, NULL), EAGAIN);
    for (int i = 0; i < 100; i++) {
        int client = fresh(SOCK_STREAM);
        CHECK(connect(client, (void *)&name, len) == 0 && write(client, &i, sizeof i) == sizeof i);
        close(client);
    }
    for (int i = 0, number; i < 100; i++) {
        int served = CHECK_OK(accept(server, NULL, NULL));
        CHECK(recv(served, &number, 8, MSG_DONTWAIT) == sizeof number && number == i);
        close(served);
    }
    close(server);
    CHECK_OK(bind(rival, (void *)&name, len));
}

static void transfers(void) {
    int ends[2], unread;
    CHECK_OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    CHECK_ERRNO(recv(ends[1], buffer, 1, MSG_DONTWAIT), EAGAIN);
    CHECK_ERRNO(sendto(ends[0], "a", 1, 0, (void *)&path, sizeof path), EISCONN);
    CHECK_ERRNO(send(ends[0], unmapped, 1, 0), EFAULT);
    CHECK(send(ends[0], "ab", 2, 0) == 2 && send(ends[0], "cd", 2, 0) == 2);
    CHECK(ioctl(ends[1], FIONREAD, &unread) == 0 && unread == 4);
    CHECK_EQ(recv(ends[1], buffer, 3, MSG_PEEK), 3);
    CHECK(recv(ends[1], buffer, 100, 0) == 4 && !memcmp(buffer, "abcd", 4));

    pid_t child = CHECK_OK(fork());
    if (child == 0)
        _exit(send(ends[0], buffer, sizeof buffer, 0) != sizeof buffer);
    CHECK_EQ(recv(ends[1], buffer, sizeof buffer, MSG_WAITALL), sizeof buffer);
    CHECK_EXITS(child, 0);

    struct timeval brief = {0, 20000}, seen;
    CHECK_OK(setsockopt(ends[1], SOL_SOCKET, SO_RCVTIMEO, &brief, sizeof brief));
    CHECK_OK(getsockopt(ends[1], SOL_SOCKET, SO_RCVTIMEO, &seen, &(socklen_t){sizeof seen}));
    CHECK_EQ(seen.tv_usec, 20000);
    CHECK_ERRNO(read(ends[1], buffer, 1), EAGAIN);
    CHECK_OK(setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &brief, sizeof brief));
    long sent = CHECK_OK(write(ends[0], buffer, sizeof buffer));
    CHECK_ERRNO(write(ends[0], buffer, sizeof buffer), EAGAIN);
    CHECK_EQ(events(ends[0]), 0);
    CHECK_EQ(recv(ends[1], buffer, sizeof buffer, MSG_WAITALL), sent);

    // A time-out rules out a restart.
    CHECK_OK(setsockopt(ends[1], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){30}, sizeof brief));
    CHECK_OK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_signal, .sa_flags = SA_RESTART}, NULL));
    ualarm(20000, 20000);
    CHECK_ERRNO(read(ends[1], buffer, 1), EINTR);
    ualarm(0, 0);

    signal(SIGPIPE, count_signal);
    CHECK_OK(shutdown(ends[0], SHUT_WR));
    CHECK_EQ(events(ends[1]), POLLIN | POLLOUT | POLLRDHUP);
    CHECK_EQ(read(ends[1], buffer, 1), 0);
    CHECK_ERRNO(send(ends[0], "a", 1, MSG_NOSIGNAL), EPIPE);
    CHECK_EQ(broken_pipes, 0);
    CHECK_ERRNO(send(ends[0], "a", 1, 0), EPIPE);
    CHECK_ERRNO(write(ends[0], "a", 1), EPIPE);
    CHECK_EQ(broken_pipes, 2);
    CHECK_EQ(write(ends[1], "unread", 6), 6);
    close(ends[0]);
    CHECK(events(ends[1]) & POLLHUP);
    CHECK_ERRNO(read(ends[1], buffer, 1), ECONNRESET);
}

// What one process makes of a socket, it is in all that have it.
static void across_fork(void) {
    struct sockaddr_un name = {AF_UNIX, "shared"}, seen;
    int server = fresh(SOCK_STREAM), client = fresh(SOCK_STREAM), idle = fresh(SOCK_STREAM);
    pid_t child = CHECK_OK(fork());
    if (child == 0) {
        CHECK(bind(server, (void *)&name, sizeof name) == 0 && listen(server, 5) == 0);
        CHECK(connect(client, (void *)&name, sizeof name) == 0 && connect(idle, (void *)&name, sizeof name) == 0);
        CHECK_OK(fcntl(client, F_SETFL, O_NONBLOCK));
        _exit(0);
    }
    CHECK_EXITS(child, 0);
    CHECK_OK(getsockname(server, (void *)&seen, &(socklen_t){sizeof seen}));
    CHECK_STR(seen.sun_path, "shared");
    int served = CHECK_OK(accept(server, NULL, NULL));
    struct ucred peer;
    CHECK_OK(getsockopt(served, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}));
    CHECK(peer.pid == child && peer.uid == geteuid() && peer.gid == getegid());
    CHECK_OK(getsockopt(client, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}));
    CHECK_EQ(peer.pid, child);
    CHECK_ERRNO(read(client, buffer, 1), EAGAIN);
    CHECK(write(client, "a", 1) == 1 && read(served, buffer, 9) == 1);
    close(CHECK_OK(accept(server, NULL, NULL)));
    CHECK(events(idle) & POLLHUP);
}

int main(void) {
    creation();
    path_names();
    abstract_names();
    transfers();
    across_fork();
}
