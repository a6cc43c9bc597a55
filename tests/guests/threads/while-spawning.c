// What other threads are doing goes on undisturbed while one starts processes.
#include "check.h"
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/syscall.h>

static int ends[2], barriers_done;
static volatile pid_t reader;
static volatile unsigned lock;

static void *read_one(void *unused) {
    char byte = 0;
    reader = gettid();
    CHECK_EQ(read(ends[0], &byte, 1), 1);
    return (void *)(long)byte;
}

static void await_sleep(pid_t thread) {
    char path[64], text[256] = "";
    sprintf(path, "/proc/self/task/%d/stat", thread);
    for (int fd; !strstr(text, ") S"); close(fd), usleep(1000))
        CHECK_OK(read(fd = open(path, O_RDONLY), text, sizeof text - 1));
}

static void *spin(void *unused) {
    while (!__atomic_load_n(&barriers_done, __ATOMIC_RELAXED)) {}
    return NULL;
}

static void *end_holding_lock(void *unused) {
    lock = gettid();
    while (!(lock & FUTEX_WAITERS))
        usleep(1000);
    await_sleep(getpid());
    return NULL;
}

static void *terminate(void *unused) {
    sigset_t none;
    sigemptyset(&none), pthread_sigmask(SIG_SETMASK, &none, NULL);
    await_sleep(getpid());
    CHECK_OK(kill(getpid(), SIGTERM));
    return NULL;
}

static pthread_t start(void *(*body)(void *)) {
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, body, NULL), 0);
    return thread;
}

int main(void) {
    // A read stays with its file, though the descriptor comes to mean another.
    int other[2];
    CHECK(pipe(ends) == 0 && pipe(other) == 0 && write(other[1], "o", 1) == 1);
    pthread_t thread = start(read_one);
    while (!reader)
        usleep(1000);
    await_sleep(reader);
    CHECK_OK(dup2(other[0], ends[0]));
    pid_t child;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK_OK(sched_setaffinity(0, sizeof one, &one));
    CHECK_EQ(posix_spawnp(&child, "nproc", NULL, NULL, (char *[]){"nproc", NULL}, environ), 0);
    CHECK_EXITS(child, 0);
    if ((child = CHECK_OK(fork())) == 0)
        _exit(0);
    CHECK_EXITS(child, 0);
    void *byte;
    CHECK_EQ(write(ends[1], "m", 1), 1);
    CHECK(pthread_join(thread, &byte) == 0 && (long)byte == 'm');

    thread = start(spin);
    CHECK_ERRNO(syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0), EPERM);
    CHECK_OK(syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0));
    for (int i = 0; i < 10; i++)
        CHECK_OK(syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0));
    __atomic_store_n(&barriers_done, 1, __ATOMIC_RELAXED), pthread_join(thread, NULL);

    // A lock that is on no robust list still passes to its waiter.
    thread = start(end_holding_lock);
    while (!lock) {}
    CHECK_OK(syscall(SYS_futex, &lock, FUTEX_LOCK_PI_PRIVATE, 0, NULL));
    CHECK(pthread_join(thread, NULL) == 0 && (lock & FUTEX_TID_MASK) == getpid());

    // The main thread, in sigwait, comes before one that would die of the signal.
    sigset_t wanted;
    sigemptyset(&wanted), sigaddset(&wanted, SIGTERM), pthread_sigmask(SIG_BLOCK, &wanted, NULL);
    start(terminate);
    CHECK_EQ(sigwaitinfo(&wanted, NULL), SIGTERM);
}
