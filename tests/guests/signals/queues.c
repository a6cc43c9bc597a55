// Masks, merging, real-time order, and the calls that wait for a signal.
// test: link dynamic musl-static
#include "check.h"
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

static volatile int seen[16], values[16], count;

static void record(int signal, siginfo_t *info, void *context) {
    seen[count] = signal;
    values[count++] = info->si_code == SI_QUEUE ? info->si_value.sival_int : info->si_code;
}

static void catch(int signal, int flags) {
    struct sigaction action = {.sa_sigaction = record, .sa_flags = SA_SIGINFO | flags};
    sigfillset(&action.sa_mask);
    CHECK_OK(sigaction(signal, &action, NULL));
}

static void queue(int signal, int value) { CHECK_OK(sigqueue(getpid(), signal, (union sigval){value})); }

int main(void) {
    sigset_t all, none, pending;
    sigfillset(&all), sigemptyset(&none);
    catch(SIGUSR1, 0), catch(SIGRTMIN, 0), catch(SIGRTMIN + 1, 0);

    sigprocmask(SIG_SETMASK, &all, NULL);
    queue(SIGRTMIN + 1, 1), queue(SIGRTMIN, 2), queue(SIGRTMIN, 3), queue(SIGUSR1, 4), queue(SIGUSR1, 5);
    CHECK_EQ(count, 0);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (int i = 0; i < count; i++)
        printf("%d:%d\n", seen[i] == SIGUSR1 ? -1 : seen[i] - SIGRTMIN, values[i]);

    // Ignoring a signal drops what is pending, but one that is ignored and blocked is kept.
    sigprocmask(SIG_SETMASK, &all, NULL);
    raise(SIGUSR2), signal(SIGUSR2, SIG_IGN), sigpending(&pending);
    CHECK(!sigismember(&pending, SIGUSR2));
    kill(getpid(), SIGUSR2), sigpending(&pending);
    CHECK(sigismember(&pending, SIGUSR2));
    siginfo_t info;
    CHECK_EQ(sigwaitinfo(&pending, &info), SIGUSR2);
    CHECK(info.si_code == SI_USER && info.si_pid == getpid() && info.si_uid == getuid());
    CHECK_ERRNO(sigtimedwait(&all, NULL, &(struct timespec){0, 1000000}), EAGAIN);

    // sigsuspend lends its mask to the handler, and then takes the old one back.
    count = 0, raise(SIGUSR1);
    CHECK_ERRNO(sigsuspend(&none), EINTR);
    sigprocmask(SIG_SETMASK, NULL, &pending);
    CHECK(count == 1 && values[0] == SI_TKILL && sigismember(&pending, SIGUSR1) && !sigismember(&pending, SIGKILL));

    int fd = CHECK_OK(signalfd(-1, &all, SFD_NONBLOCK));
    struct signalfd_siginfo records[3];
    CHECK_ERRNO(read(fd, records, sizeof records), EAGAIN);
    queue(SIGRTMIN, 7), queue(SIGRTMIN, 8);
    CHECK_EQ(poll(&(struct pollfd){fd, POLLIN}, 1, 0), 1);
    CHECK_EQ(read(fd, records, sizeof records), 2 * sizeof *records);
    CHECK(records[0].ssi_int == 7 && records[1].ssi_int == 8 && records[1].ssi_pid == getpid());

    CHECK_OK(setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){0, 0}));
    CHECK_ERRNO(sigqueue(getpid(), SIGRTMIN, (union sigval){0}), EAGAIN);

    sigprocmask(SIG_SETMASK, &none, NULL);
    catch(SIGURG, SA_RESETHAND), count = 0, raise(SIGURG), raise(SIGURG);
    CHECK_EQ(count, 1);
    CHECK_ERRNO(sigaction(SIGKILL, &(struct sigaction){.sa_handler = SIG_IGN}, NULL), EINVAL);
    CHECK_ERRNO(kill(getpid(), 65), EINVAL);
}
