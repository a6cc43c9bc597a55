// Users, groups and capabilities as root gives them up.
// test: needs root
#include "check.h"
#include <grp.h>
#include <signal.h>
#include <sys/fsuid.h>
#include <sys/resource.h>

int main(void) {
    pid_t parent = getpid(), child = CHECK_OK(fork());
    if (child == 0) {
        uid_t real, effective, saved;
        CHECK_OK(setgroups(2, (gid_t[]){7, 5}));
        CHECK_OK(seteuid(1000));
        CHECK_ERRNO(setgid(1000), EPERM);
        CHECK_OK(seteuid(0));
        CHECK_OK(setgid(1000));
        CHECK_OK(setresuid(1000, 1001, 1002));
        CHECK(getresuid(&real, &effective, &saved) == 0 && real == 1000 && effective == 1001 && saved == 1002);
        CHECK(setfsuid(0) == 1001 && setfsuid(1002) == 1001 && setfsuid(-1) == 1002);
        gid_t groups[2];
        CHECK(getgroups(2, groups) == 2 && groups[0] == 5);
        CHECK_ERRNO(setuid(0), EPERM);
        CHECK_ERRNO(kill(parent, 0), EPERM);
        CHECK_ERRNO(prlimit(parent, RLIMIT_CORE, NULL, &(struct rlimit){}), EPERM);
        CHECK_OK(setrlimit(RLIMIT_NPROC, &(struct rlimit){0, 0}));
        CHECK_ERRNO(setrlimit(RLIMIT_NPROC, &(struct rlimit){1, 1}), EPERM);
        CHECK_ERRNO(fork(), EAGAIN);
        _exit(0);
    }
    CHECK_EXITS(child, 0);
}
