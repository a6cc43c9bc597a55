// eventfd and timerfd: their counts, their limits, and that both stay shared after fork.
#include "check.h"
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

static long take(int fd) {
    uint64_t count;
    return read(fd, &count, sizeof count) == sizeof count ? (long)count : -1;
}

static int readiness(int fd, int timeout) {
    struct pollfd entry = {fd, POLLIN | POLLOUT * !timeout, 0};
    CHECK_OK(poll(&entry, 1, timeout));
    return entry.revents;
}

static void counter(void) {
    int fd = CHECK_OK(eventfd(3, EFD_NONBLOCK));
    CHECK_ERRNO(read(fd, &fd, 4), EINVAL);
    CHECK_ERRNO(eventfd_write(fd, UINT64_MAX), EINVAL);
    CHECK_OK(eventfd_write(fd, 4));
    CHECK_EQ(take(fd), 7);
    CHECK_ERRNO(take(fd), EAGAIN);
    CHECK_EQ(readiness(fd, 0), POLLOUT);
    CHECK_OK(eventfd_write(fd, UINT64_MAX - 1));
    CHECK_EQ(readiness(fd, 0), POLLIN);
    CHECK_ERRNO(eventfd_write(fd, 1), EAGAIN);
}

static void semaphores_between_processes(void) {
    int ping = CHECK_OK(eventfd(0, EFD_SEMAPHORE)), pong = CHECK_OK(eventfd(0, 0));
    pid_t child = CHECK_OK(fork());
    for (int round = 0; round < 50; round++) {
        if (child)
            CHECK(eventfd_write(ping, 2) == 0 && take(pong) == 5);
        else
            CHECK(take(ping) == 1 && take(ping) == 1 && eventfd_write(pong, 5) == 0);
    }
    if (!child)
        _exit(fcntl(ping, F_SETFL, O_NONBLOCK));
    CHECK_EXITS(child, 0);
    CHECK_ERRNO(take(ping), EAGAIN);
    CHECK_EQ(fcntl(ping, F_GETFL), O_RDWR | O_NONBLOCK);
}

static void timer(void) {
    struct itimerspec old, now = {0};
    int fd = CHECK_OK(timerfd_create(CLOCK_REALTIME, TFD_NONBLOCK));
    CHECK_ERRNO(timerfd_create(CLOCK_PROCESS_CPUTIME_ID, 0), EINVAL);
    CHECK_ERRNO(timerfd_settime(0, 0, &now, NULL), EINVAL);
    CHECK_ERRNO(take(fd), EAGAIN);
    CHECK_OK(clock_gettime(CLOCK_REALTIME, &now.it_value));
    now.it_value.tv_sec -= 2500;
    now.it_interval.tv_sec = 1000;
    CHECK_OK(timerfd_settime(fd, TFD_TIMER_ABSTIME, &now, NULL));
    CHECK_EQ(readiness(fd, -1), POLLIN);
    CHECK_EQ(take(fd), 3);
    CHECK_OK(timerfd_settime(fd, 0, &(struct itimerspec){0}, &old));
    CHECK(old.it_interval.tv_sec == 1000 && old.it_value.tv_sec > 400 && old.it_value.tv_sec < 500);

    fd = CHECK_OK(timerfd_create(CLOCK_MONOTONIC, 0));
    pid_t child = CHECK_OK(fork());
    if (!child)
        _exit(timerfd_settime(fd, 0, &(struct itimerspec){.it_value.tv_nsec = 20000000}, NULL));
    CHECK_EQ(take(fd), 1);
    CHECK_EXITS(child, 0);
    CHECK(timerfd_gettime(fd, &old) == 0 && old.it_value.tv_nsec == 0);
}

int main(void) {
    counter();
    semaphores_between_processes();
    timer();
}
