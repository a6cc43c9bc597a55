// Waiting, stopping, groups and sessions, orphans and subreapers, and pidfds.
#include "check.h"
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>

static void nothing(int signal) {}

static pid_t sleeper(void) {
    pid_t child = CHECK_OK(fork());
    while (child == 0)
        pause();
    return child;
}

int main(void) {
    int status;
    siginfo_t info;
    sigset_t child_signal;
    sigemptyset(&child_signal), sigaddset(&child_signal, SIGCHLD), sigprocmask(SIG_BLOCK, &child_signal, NULL);
    CHECK_ERRNO(wait(NULL), ECHILD);

    pid_t child = sleeper();
    CHECK_EQ(waitpid(child, NULL, WNOHANG), 0);
    CHECK_OK(setpgid(child, 0));
    CHECK(getpgid(child) == child && getsid(child) == getsid(0));
    CHECK_OK(kill(-child, SIGSTOP));
    CHECK(waitpid(-child, &status, WUNTRACED) == child && WIFSTOPPED(status) && WSTOPSIG(status) == SIGSTOP);
    CHECK(sigwaitinfo(&child_signal, &info) == SIGCHLD && info.si_code == CLD_STOPPED && info.si_pid == child);

    // A stopped process still answers for itself.
    struct rlimit limit = {40, 50};
    CHECK_OK(prlimit(child, RLIMIT_NOFILE, &limit, NULL));
    CHECK(prlimit(child, RLIMIT_NOFILE, NULL, &limit) == 0 && limit.rlim_max == 50);
    CHECK_OK(setpriority(PRIO_PGRP, child, 19));
    CHECK_EQ(getpriority(PRIO_PROCESS, child), 19);
    static int word;
    int sent = 5, fetched = 0;
    struct iovec there = {&word, sizeof word};
    CHECK_EQ(process_vm_writev(child, &(struct iovec){&sent, sizeof sent}, 1, &there, 1, 0), sizeof word);
    CHECK_EQ(process_vm_readv(child, &(struct iovec){&fetched, sizeof fetched}, 1, &there, 1, 0), sizeof word);
    CHECK(fetched == 5 && word == 0);
    CHECK_OK(kill(child, SIGCONT));
    CHECK(waitpid(child, &status, WCONTINUED) == child && WIFCONTINUED(status));

    int pidfd = CHECK_OK(syscall(SYS_pidfd_open, child, 0));
    struct pollfd ended = {pidfd, POLLIN};
    CHECK_EQ(poll(&ended, 1, 0), 0);
    CHECK_OK(syscall(SYS_pidfd_send_signal, open("/proc/self", O_DIRECTORY), 0, NULL, 0));
    CHECK_ERRNO(syscall(SYS_pidfd_send_signal, open("/proc", O_DIRECTORY), 0, NULL, 0), EBADF);
    CHECK_OK(syscall(SYS_pidfd_send_signal, pidfd, SIGTERM, NULL, 0));
    CHECK_EQ(poll(&ended, 1, -1), 1);
    CHECK_OK(waitid(P_PIDFD, pidfd, &info, WEXITED | WNOWAIT));
    CHECK(info.si_pid == child && info.si_code == CLD_KILLED && info.si_status == SIGTERM);
    CHECK_OK(kill(child, 0));
    CHECK_KILLED(child, SIGTERM);
    CHECK_ERRNO(syscall(SYS_pidfd_send_signal, pidfd, 0, NULL, 0), ESRCH);

    // An orphan goes to the subreaper, and gets the signal that it asked for.
    int ready[2];
    CHECK_OK(prctl(PR_SET_CHILD_SUBREAPER, 1));
    CHECK_OK(pipe(ready));
    if ((child = CHECK_OK(fork())) == 0) {
        CHECK_EQ(setsid(), getpid());
        CHECK_ERRNO(setsid(), EPERM);
        if (CHECK_OK(fork()) == 0) {
            prctl(PR_SET_PDEATHSIG, SIGUSR1);
            CHECK_EQ(write(ready[1], "", 1), 1);
            pause();
        }
        _exit(read(ready[0], &status, 1));
    }
    CHECK_EXITS(child, 1);
    CHECK_KILLED(-1, SIGUSR1);

    // The signal that comes with a child's end doesn't interrupt the wait for it.
    CHECK_OK(sigaction(SIGCHLD, &(struct sigaction){.sa_handler = nothing}, NULL));
    sigprocmask(SIG_UNBLOCK, &child_signal, NULL);
    if ((child = CHECK_OK(fork())) == 0)
        _exit(usleep(20000));
    CHECK_EQ(wait(NULL), child);
    CHECK_OK(sched_getscheduler(1));

    signal(SIGCHLD, SIG_IGN);
    CHECK_OK(kill(sleeper(), SIGKILL));
    CHECK_ERRNO(wait(NULL), ECHILD);
}
