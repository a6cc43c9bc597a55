// Clocks, sleeps, interval timers, POSIX timers and the limit on CPU time.
// test: link dynamic static
#include "check.h"
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>

static const long MILLISECOND = 1000000;

static long now(clockid_t clock) {
    struct timespec time;
    CHECK_OK(clock_gettime(clock, &time));
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static struct timespec at(long time) { return (struct timespec){time / 1000000000, time % 1000000000}; }

static void spin_until_pending(int signal) {
    sigset_t pending;
    do {
        for (volatile int i = 0; i < 100000; i++) {}
        sigpending(&pending);
    } while (!sigismember(&pending, signal));
}

int main(void) {
    sigset_t all;
    sigfillset(&all), sigprocmask(SIG_BLOCK, &all, NULL);
    CHECK(labs(syscall(SYS_time, NULL) - now(CLOCK_REALTIME) / 1000000000) < 30);
    CHECK_ERRNO(clock_gettime(99, &(struct timespec){}), EINVAL);
    CHECK_ERRNO(nanosleep(&(struct timespec){0, 1000000000}, NULL), EINVAL);
    for (clockid_t clock = CLOCK_REALTIME; clock <= CLOCK_MONOTONIC; clock++) {
        long due = now(clock) + 10 * MILLISECOND;
        struct timespec until = at(due);
        CHECK_EQ(clock_nanosleep(clock, TIMER_ABSTIME, &until, NULL), 0);
        CHECK(now(clock) >= due);
    }

    CHECK_EQ(alarm(1000), 0);
    CHECK(alarm(0) > 900);

    // Expiries that nobody takes are counted.
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN, .sigev_value.sival_int = 9};
    CHECK_OK(timer_create(CLOCK_MONOTONIC, &event, &timer));
    struct itimerspec setting = {at(MILLISECOND), at(now(CLOCK_MONOTONIC) - 50 * MILLISECOND)};
    CHECK_OK(timer_settime(timer, TIMER_ABSTIME, &setting, NULL));
    siginfo_t info;
    CHECK_EQ(sigwaitinfo(&all, &info), SIGRTMIN);
    CHECK(info.si_code == SI_TIMER && info.si_value.sival_int == 9 && info.si_overrun >= 49);
    CHECK_EQ(timer_getoverrun(timer), info.si_overrun);
    CHECK_OK(timer_gettime(timer, &setting));
    CHECK(setting.it_interval.tv_nsec == MILLISECOND && setting.it_value.tv_nsec <= MILLISECOND);

    pid_t child = CHECK_OK(fork());
    if (child == 0) {
        CHECK_ERRNO(timer_gettime(timer, &setting), EINVAL);
        CHECK_OK(setrlimit(RLIMIT_CPU, &(struct rlimit){1, 100}));
        spin_until_pending(SIGXCPU);
        _exit(0);
    }
    CHECK_OK(timer_delete(timer));
    CHECK_ERRNO(timer_delete(timer), EINVAL);
    clockid_t childs;
    CHECK_EQ(clock_getcpuclockid(child, &childs), 0);
    CHECK(now(childs) >= 0);

    for (int which = ITIMER_VIRTUAL; which <= ITIMER_PROF; which++) {
        long before = now(CLOCK_PROCESS_CPUTIME_ID);
        CHECK_OK(setitimer(which, &(struct itimerval){{0, 0}, {0, 40000}}, NULL));
        spin_until_pending(which == ITIMER_PROF ? SIGPROF : SIGVTALRM);
        CHECK(now(CLOCK_PROCESS_CPUTIME_ID) - before >= 10 * MILLISECOND);
    }
    CHECK_EXITS(child, 0);
    struct rusage used;
    CHECK_OK(getrusage(RUSAGE_CHILDREN, &used));
    CHECK(used.ru_utime.tv_sec + used.ru_stime.tv_sec > 0 || used.ru_utime.tv_usec + used.ru_stime.tv_usec > 500000);
}
