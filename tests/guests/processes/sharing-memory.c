// vfork, CLONE_VM and execve: who runs where, and what a new program inherits.
#include "check.h"
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>

static char *self, stack[1 << 16];
static volatile int written;

static void nothing(int signal) {}

static int run_again(void *role) {
    char pid[16];
    written = getpid();
    sprintf(pid, "%d", written);
    execl(self, self, role, pid, NULL);
    _exit(99);
}

static void *from_thread(void *role) { return (void *)(long)run_again(role); }

static int as_new_program(char **arguments) {
    CHECK(getpid() == atoi(arguments[2]) && gettid() == getpid());
    CHECK(signal(SIGUSR1, SIG_DFL) == SIG_DFL && signal(SIGUSR2, SIG_DFL) == SIG_IGN);
    CHECK(fcntl(20, F_GETFD) == 0 && fcntl(21, F_GETFD) == -1 && alarm(0) == 0);
    return atoi(arguments[1]);
}

int main(int count, char **arguments) {
    if (count == 3)
        return as_new_program(arguments);
    self = arguments[0];
    signal(SIGUSR1, nothing), signal(SIGUSR2, SIG_IGN);
    CHECK(dup2(0, 20) == 20 && dup3(0, 21, O_CLOEXEC) == 21);
    alarm(1000);

    pid_t child = vfork();
    if (child == 0)
        written = getpid(), close(20), _exit(3);
    CHECK(written == child && fcntl(20, F_GETFD) == 0);
    CHECK_EXITS(child, 3);

    child = CHECK_OK(clone(run_again, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, "4"));
    CHECK_EQ(written, child);
    CHECK_EXITS(child, 4);

    child = CHECK_OK(clone(run_again, stack + sizeof stack, CLONE_VM, "5"));
    int status;
    CHECK_ERRNO(waitpid(child + 1, NULL, __WALL), ECHILD);
    CHECK(waitpid(child, &status, __WALL) == child && WEXITSTATUS(status) == 5 && written == child);

    if ((child = CHECK_OK(fork())) == 0) {
        pthread_t thread;
        pthread_create(&thread, NULL, from_thread, "6");
        pause();
    }
    CHECK_EXITS(child, 6);

    CHECK_EQ(posix_spawn(&child, "absent", NULL, NULL, arguments, NULL), ENOENT);
    static char huge[200000];
    memset(huge, 'x', sizeof huge - 1);
    CHECK_ERRNO(execl(self, huge, NULL), E2BIG);
    CHECK_ERRNO(execl(".", ".", NULL), EACCES);
}
