// A sleep on the CPU time of another process, which never passes, still ends for a signal.
#include "check.h"
#include <signal.h>
#include <sys/time.h>
#include <time.h>

static void on_alarm(int number) {}

int main(void) {
    pid_t child = CHECK_OK(fork());
    if (child == 0) pause();
    clockid_t clock;
    CHECK_EQ(clock_getcpuclockid(child, &clock), 0);
    CHECK_OK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL));
    CHECK_OK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, NULL));
    for (int i = 0; i < 5; i++) CHECK_EQ(clock_nanosleep(clock, 0, &(struct timespec){100, 0}, NULL), EINTR);
    CHECK_OK(setitimer(ITIMER_REAL, &(struct itimerval){}, NULL));
    CHECK_OK(kill(child, SIGKILL));
    CHECK_KILLED(child, SIGKILL);
}
