// Which interrupted calls start again, and that a storm of signals disturbs no register.
#include "check.h"
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/time.h>

static int ends[2];
static volatile int ticks, feeds;

static void tick(int signal) {
    if (++ticks == 3 && feeds)
        CHECK_EQ(write(ends[1], "x", 1), 1);
    __asm__ volatile("pcmpeqd %%xmm7, %%xmm7; fldpi" ::: "xmm7");
}

static void every(int microseconds, int flags) {
    ticks = 0;
    CHECK_OK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick, .sa_flags = flags}, NULL));
    CHECK_OK(setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL));
}

int main(void) {
    char byte;
    CHECK_OK(pipe(ends));
    every(5000, 0);
    CHECK_ERRNO(read(ends[0], &byte, 1), EINTR);

    feeds = 1, every(5000, SA_RESTART);
    CHECK_EQ(read(ends[0], &byte, 1), 1);
    feeds = 0;
    CHECK_ERRNO(poll(&(struct pollfd){ends[0], POLLIN}, 1, -1), EINTR);
    struct timespec left;
    CHECK_ERRNO(nanosleep(&(struct timespec){100, 0}, &left), EINTR);
    CHECK(left.tv_sec > 30 && left.tv_sec <= 100);

    // A write that has moved some bytes says how many.
    static char plenty[1 << 20];
    ssize_t written = write(ends[1], plenty, sizeof plenty);
    CHECK(written > 0 && written < sizeof plenty);

    every(200, SA_RESTART);
    volatile long double sum = 0;
    long round;
    for (round = 0; ticks < 300; round++) {
        long result, kept;
        __asm__ volatile("movq %2, %%xmm7; mov $39, %%eax; syscall; movq %%xmm7, %1"
                         : "=&a"(result), "=r"(kept) : "r"(round) : "rcx", "r11", "xmm7");
        CHECK(result == getpid() && kept == round);
        sum += 0.5L;
    }
    CHECK(sum * 2 == round);
}
