// epoll: levels, edges, one shots, duplicated and closed members, nesting, and members that join during a wait.
#include "check.h"
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>

static int control(int epoll, int operation, int fd, uint32_t events) {
    return epoll_ctl(epoll, operation, fd, &(struct epoll_event){events, {.fd = fd}});
}

static int watching(int fd, uint32_t events) {
    int epoll = CHECK_OK(epoll_create1(0));
    CHECK_OK(control(epoll, EPOLL_CTL_ADD, fd, events));
    return epoll;
}

// The events of the one member that is ready, or 0.
static int next(int epoll, int timeout) {
    struct epoll_event events[4];
    int count = CHECK_OK(epoll_wait(epoll, events, 4, timeout));
    CHECK(count <= 1);
    return count ? events[0].events : 0;
}

static int pending_signal_fd(void) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    CHECK_OK(sigprocmask(SIG_BLOCK, &set, NULL));
    CHECK_OK(kill(getpid(), SIGUSR1));
    return CHECK_OK(signalfd(-1, &set, 0));
}

static void triggers(void) {
    int ends[2];
    char bytes[4];
    CHECK_OK(pipe(ends));
    int level = watching(ends[0], EPOLLIN), edge = watching(ends[0], EPOLLIN | EPOLLET);
    int once = watching(ends[0], EPOLLIN | EPOLLONESHOT);
    CHECK_EQ(next(level, 2), 0);
    CHECK_EQ(write(ends[1], "ab", 2), 2);
    CHECK(next(level, 0) == EPOLLIN && next(edge, 0) == EPOLLIN && next(once, 0) == EPOLLIN);
    CHECK_EQ(read(ends[0], bytes, 1), 1);
    CHECK(next(level, 0) == EPOLLIN && next(edge, 0) == 0);
    CHECK_EQ(write(ends[1], "c", 1), 1);
    CHECK(next(edge, 0) == EPOLLIN && next(once, 0) == 0);
    CHECK(read(ends[0], bytes, 4) == 2 && write(ends[1], "de", 2) == 2);
    CHECK_EQ(next(edge, 0), EPOLLIN);
    CHECK_OK(control(once, EPOLL_CTL_MOD, ends[0], EPOLLIN | EPOLLONESHOT));
    CHECK_EQ(next(once, 0), EPOLLIN);
    CHECK_OK(close(ends[1]));
    CHECK_EQ(next(edge, -1), EPOLLIN | EPOLLHUP);
    CHECK_EQ(next(edge, 2), 0);
}

static void edges_of_counters(void) {
    uint64_t count;
    int counter = CHECK_OK(eventfd(0, 0)), timer = CHECK_OK(timerfd_create(CLOCK_MONOTONIC, 0));
    int epoll = watching(counter, EPOLLIN | EPOLLET);
    for (int round = 0; round < 3; round++) {
        pid_t child = CHECK_OK(fork());
        if (!child)
            _exit(eventfd_write(counter, 1));
        CHECK(next(epoll, -1) == EPOLLIN && next(epoll, 0) == 0);
        CHECK_EXITS(child, 0);
    }
    CHECK_OK(control(epoll, EPOLL_CTL_ADD, timer, EPOLLIN | EPOLLET));
    CHECK_OK(timerfd_settime(timer, 0, &(struct itimerspec){{0, 1000000}, {0, 1000000}}, NULL));
    for (int round = 0; round < 5; round++)
        CHECK(next(epoll, -1) == EPOLLIN && read(timer, &count, 8) == 8 && usleep(1500 * (round % 2)) == 0);
}

static void membership(int fd) {
    struct epoll_event events[4];
    int epoll = watching(fd, EPOLLIN), copy = CHECK_OK(dup(fd));
    CHECK_ERRNO(control(epoll, EPOLL_CTL_ADD, fd, EPOLLIN), EEXIST);
    CHECK_ERRNO(control(epoll, EPOLL_CTL_DEL, copy, 0), ENOENT);
    CHECK_OK(control(epoll, EPOLL_CTL_ADD, copy, EPOLLIN));
    CHECK(epoll_wait(epoll, events, 1, 0) == 1 && epoll_wait(epoll, events + 1, 1, 0) == 1);
    CHECK(events[0].data.fd != events[1].data.fd);
    CHECK_OK(close(fd));
    CHECK_EQ(epoll_wait(epoll, events, 4, 0), 2);
    CHECK_OK(close(copy));
    CHECK_EQ(next(epoll, 0), 0);
    CHECK_ERRNO(control(epoll, EPOLL_CTL_ADD, open("/dev/null", O_RDONLY), EPOLLIN), EPERM);
    CHECK_ERRNO(control(epoll, EPOLL_CTL_ADD, epoll, EPOLLIN), EINVAL);
    CHECK_ERRNO(epoll_wait(epoll, events, -(fd > 0), 0), EINVAL);
}

static void nesting(void) {
    int counter = CHECK_OK(eventfd(0, 0)), chain[5] = {watching(counter, EPOLLIN)};
    for (int level = 1; level < 5; level++)
        chain[level] = watching(chain[level - 1], EPOLLIN);
    CHECK_ERRNO(control(chain[0], EPOLL_CTL_ADD, chain[2], EPOLLIN), ELOOP);
    CHECK_ERRNO(control(epoll_create1(0), EPOLL_CTL_ADD, chain[4], EPOLLIN), ELOOP);
    CHECK_EQ(next(chain[2], 0), 0);
    CHECK_OK(control(chain[0], EPOLL_CTL_ADD, pending_signal_fd(), EPOLLIN));
    CHECK_EQ(next(chain[2], -1), EPOLLIN);
    CHECK_EQ(poll(&(struct pollfd){chain[1], POLLIN, 0}, 1, -1), 1);
    CHECK_OK(eventfd_write(counter, 1));
    CHECK(next(chain[1], 0) == EPOLLIN && next(chain[1], 0) == EPOLLIN);
}

static void *wait_for_one(void *epoll) { return (void *)(long)next(*(int *)epoll, -1); }

static void joining_during_a_wait(int fd) {
    pthread_t waiter;
    void *events;
    int epoll = CHECK_OK(epoll_create1(0));
    CHECK_EQ(pthread_create(&waiter, NULL, wait_for_one, &epoll), 0);
    usleep(10000);
    CHECK_OK(control(epoll, EPOLL_CTL_ADD, fd, EPOLLIN));
    CHECK(pthread_join(waiter, &events) == 0 && (long)events == EPOLLIN);
}

int main(void) {
    triggers();
    edges_of_counters();
    membership(eventfd(1, 0));
    membership(pending_signal_fd());
    nesting();
    joining_during_a_wait(eventfd(1, 0));
    joining_during_a_wait(pending_signal_fd());
}
