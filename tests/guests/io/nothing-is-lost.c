// Locks outlive the libOS's own use of a file, and bytes a short splice.
// test: needs SHARED_MEMORY
#include "check.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

static void check_locked(void) {
    pid_t child = CHECK_OK(fork());
    if (child == 0)
        _exit(lockf(open("data", O_RDWR), F_TLOCK, 0) == 0);
    CHECK_EXITS(child, 0);
}

int main(void) {
    int fd = CHECK_OK(open("data", O_RDWR | O_CREAT, 0600));
    void *view = CHECK_OK(mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 0));
    close(fd);
    CHECK_OK(lockf(fd = open("data", O_RDWR), F_LOCK, 0));
    munmap(view, 4096), check_locked();
    CHECK_OK(truncate("data", 0));
    check_locked();

    int ends[2], unread;
    static char bytes[1000];
    CHECK_OK(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, ends));
    int set = CHECK_OK(epoll_create1(0));
    struct epoll_event event = {EPOLLIN};
    CHECK_OK(epoll_ctl(set, EPOLL_CTL_ADD, ends[0], &event));
    while (write(ends[0], bytes, sizeof bytes) > 0) {}
    CHECK_OK(epoll_ctl(set, EPOLL_CTL_MOD, ends[0], &(struct epoll_event){EPOLLOUT}));
    CHECK_EQ(epoll_wait(set, &event, 1, 0), 0);
    while (read(ends[1], bytes, sizeof bytes) > 0) {}
    CHECK_EQ(epoll_wait(set, &event, 1, -1), 1);

    CHECK(pipe(ends) == 0 && write(ends[1], bytes, sizeof bytes) == sizeof bytes);
    signal(SIGXFSZ, SIG_IGN);
    CHECK_OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, 100}));
    CHECK_EQ(splice(ends[0], NULL, fd, NULL, sizeof bytes, 0), 100);
    CHECK(ioctl(ends[0], FIONREAD, &unread) == 0 && unread == 900);
}
