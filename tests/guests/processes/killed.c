// A process that is killed gives up its robust locks, and dies even while it waits in vfork.
// test: needs SHARED_MEMORY
#include "check.h"
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

int main(void) {
    int ready[2], hold[2];
    char byte;
    CHECK(pipe(ready) == 0 && pipe(hold) == 0);
    pthread_mutex_t *lock = CHECK_OK(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(lock, &attributes);

    pid_t child = CHECK_OK(fork());
    if (child == 0) {
        CHECK(pthread_mutex_lock(lock) == 0 && write(ready[1], "", 1) == 1);
        for (;;) {}
    }
    CHECK(read(ready[0], &byte, 1) == 1 && kill(child, SIGKILL) == 0);
    CHECK_EQ(pthread_mutex_lock(lock), EOWNERDEAD);
    CHECK_KILLED(child, SIGKILL);

    if ((child = CHECK_OK(fork())) == 0) {
        if (vfork() == 0)
            close(hold[1]), _exit(write(ready[1], "", 1) + read(hold[0], &byte, 1));
        _exit(1);
    }
    CHECK(read(ready[0], &byte, 1) == 1 && kill(child, SIGTERM) == 0);
    CHECK_KILLED(child, SIGTERM);
}
