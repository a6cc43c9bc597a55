// Record locks belong to a process, and OFD and flock locks to an open file.
#include "check.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/socket.h>

static char path[] = "/tmp/locks-XXXXXX";

static int lock(int fd, int command, short type, off_t start, off_t len) {
    return fcntl(fd, command, &(struct flock){.l_type = type, .l_start = start, .l_len = len});
}

#define IN_CHILD(checks) \
    ({ \
        pid_t child = CHECK_OK(fork()); \
        if (!child) { \
            checks; \
            _exit(0); \
        } \
        CHECK_EXITS(child, 0); \
    })

static void records(int fd) {
    struct flock found = {.l_type = F_WRLCK};
    CHECK_OK(lock(fd, F_SETLK, F_WRLCK, 20, -10));
    CHECK_ERRNO(lock(fd, F_SETLK, F_WRLCK, 5, -10), EINVAL);
    IN_CHILD({
        CHECK_OK(fcntl(fd, F_GETLK, &found));
        CHECK(found.l_type == F_WRLCK && found.l_start == 10 && found.l_len == 10 && found.l_pid == getppid());
        CHECK_OK(lock(fd, F_SETLK, F_WRLCK, 20, 0));
        CHECK_OK(close(dup(fd)));
        CHECK_ERRNO(lock(fd, F_SETLK, F_RDLCK, 19, 1), EAGAIN);
    });
    CHECK_OK(close(dup(fd)));
    IN_CHILD(CHECK_OK(lock(fd, F_SETLK, F_WRLCK, 0, 0)));
}

static void sending_the_descriptor(int fd) {
    int pair[2];
    struct {
        struct cmsghdr header;
        int fd;
    } rights = {{CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS}, fd};
    struct msghdr message = {.msg_iov = &(struct iovec){"x", 1}, .msg_iovlen = 1};
    message.msg_control = &rights, message.msg_controllen = sizeof rights;
    CHECK_OK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    CHECK(lock(fd, F_SETLK, F_WRLCK, 0, 0) == 0 && sendmsg(pair[0], &message, 0) == 1);
    IN_CHILD(CHECK_ERRNO(lock(fd, F_SETLK, F_WRLCK, 0, 0), EAGAIN));
    CHECK_OK(lock(fd, F_SETLK, F_UNLCK, 0, 0));
}

static void waiting_for_a_holder_that_dies(int fd) {
    int ends[2];
    char byte;
    CHECK_OK(pipe(ends));
    pid_t holder = CHECK_OK(fork());
    if (!holder) {
        CHECK(lock(fd, F_SETLK, F_WRLCK, 0, 0) == 0 && write(ends[1], "", 1) == 1);
        usleep(20000);
        raise(SIGKILL);
    }
    CHECK_EQ(read(ends[0], &byte, 1), 1);
    CHECK_OK(lock(fd, F_SETLKW, F_WRLCK, 0, 0));
    CHECK_KILLED(holder, SIGKILL);
    CHECK_OK(lock(fd, F_SETLK, F_UNLCK, 0, 0));
}

static void open_files(int fd) {
    struct flock found = {.l_type = F_WRLCK};
    int other = CHECK_OK(open(path, O_RDONLY));
    CHECK_ERRNO(lock(other, F_OFD_SETLK, F_WRLCK, 0, 0), EBADF);
    IN_CHILD(CHECK(lock(other, F_OFD_SETLK, F_RDLCK, 0, 1) == 0 && flock(other, LOCK_SH) == 0));
    CHECK(fcntl(fd, F_OFD_GETLK, &found) == 0 && found.l_type == F_RDLCK && found.l_pid == -1);
    CHECK_ERRNO(lock(fd, F_SETLK, F_WRLCK, 0, 0), EAGAIN);
    CHECK_ERRNO(flock(fd, LOCK_EX | LOCK_NB), EAGAIN);
    CHECK_OK(close(other));
    CHECK(lock(fd, F_OFD_SETLK, F_WRLCK, 0, 0) == 0 && flock(fd, LOCK_EX | LOCK_NB) == 0);
}

int main(void) {
    int fd = CHECK_OK(mkstemp(path));
    records(fd);
    sending_the_descriptor(fd);
    waiting_for_a_holder_that_dies(fd);
    open_files(fd);
    CHECK_OK(unlink(path));
}
