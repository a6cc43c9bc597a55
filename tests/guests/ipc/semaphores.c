// System V semaphores: naming, atomic lists, waits, SEM_UNDO and the commands.
#include "check.h"
#include <pthread.h>
#include <signal.h>
#include <sys/sem.h>
#include <time.h>

static int set;

#define SEMOP(...) semop(set, (struct sembuf[]){__VA_ARGS__}, sizeof((struct sembuf[]){__VA_ARGS__}) / sizeof(struct sembuf))

static int value(int index) { return CHECK_OK(semctl(set, index, GETVAL)); }

static void await_waiters(int index, int command, int count) {
    while (CHECK_OK(semctl(set, index, command)) != count)
        usleep(1000);
}

static void naming(void) {
    key_t key = ftok(".", 's');
    CHECK_ERRNO(semget(key, 1, 0), ENOENT);
    CHECK_ERRNO(semget(key, 0, IPC_CREAT), EINVAL);
    CHECK_ERRNO(semget(key, 32001, IPC_CREAT), EINVAL);
    pid_t creator = fork();
    if (!creator)
        _exit(semctl(CHECK_OK(semget(key, 3, IPC_CREAT | IPC_EXCL | 0640)), 2, SETVAL, 7));
    CHECK_EXITS(creator, 0);
    set = CHECK_OK(semget(key, 0, 0));
    CHECK_ERRNO(semget(key, 3, IPC_CREAT | IPC_EXCL), EEXIST);
    CHECK_ERRNO(semget(key, 4, 0), EINVAL);
    CHECK_EQ(value(2), 7);
    CHECK_EQ(semctl(set, 2, GETPID), creator);

    struct semid_ds status;
    CHECK_OK(semctl(set, 0, IPC_STAT, &status));
    CHECK(status.sem_perm.__key == key && status.sem_perm.mode == 0640 && status.sem_perm.cuid == geteuid());
    CHECK(status.sem_nsems == 3 && status.sem_otime == 0 && labs(status.sem_ctime - time(0)) < 60);
    CHECK_EQ(semctl(set % 32768, 0, SEM_STAT, &status), set);
    struct seminfo info;
    CHECK(CHECK_OK(semctl(0, 0, SEM_INFO, &info)) >= set % 32768 && info.semusz >= 1 && info.semaem >= 3);
    CHECK_ERRNO(semctl(set, 0, IPC_STAT, 8), EFAULT);
    CHECK_ERRNO(semctl(set, 0, 99), EINVAL);
}

static void lists(void) {
    unsigned short all[3] = {1, 0, 32767};
    CHECK_OK(semctl(set, 0, SETALL, all));
    CHECK_ERRNO(SEMOP({0, -1, 0}, {1, -1, IPC_NOWAIT}), EAGAIN);
    CHECK_ERRNO(SEMOP({0, -1, 0}, {2, 1, 0}), ERANGE);
    CHECK_ERRNO(SEMOP({0, -1, 0}, {3, 1, 0}), EFBIG);
    CHECK_EQ(value(0), 1);
    CHECK_OK(SEMOP({1, 2, 0}, {1, -2, 0}, {1, 0, 0}, {0, -1, 0}, {2, -32767, 0}));
    CHECK_OK(semctl(set, 0, GETALL, all));
    CHECK(all[0] == 0 && all[1] == 0 && all[2] == 0);
    static struct sembuf many[501];
    CHECK_OK(semop(set, many, 500));
    CHECK_ERRNO(semop(set, many, 501), E2BIG);
    CHECK_ERRNO(semop(set, many, 0), EINVAL);
    CHECK_ERRNO(semop(set, (void *)8, 1), EFAULT);
    CHECK_ERRNO(semctl(set, 0, SETVAL, 32768), ERANGE);
    CHECK_ERRNO(semctl(set, 3, GETVAL), EINVAL);
}

static void ignore(int signal) {}

static void waits(void) {
    CHECK_ERRNO(semtimedop(set, &(struct sembuf){0, -1, 0}, 1, &(struct timespec){0, 20000000}), EAGAIN);
    CHECK_EQ(semctl(set, 0, GETNCNT), 0);

    pid_t child = fork();
    if (!child) {
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_RESTART}, 0);
        CHECK_ERRNO(SEMOP({0, -1, 0}), EINTR);
        _exit(0);
    }
    await_waiters(0, GETNCNT, 1);
    kill(child, SIGUSR1);
    CHECK_EXITS(child, 0);

    // A zero counts however briefly it lasts.
    CHECK_OK(SEMOP({1, 1, 0}));
    if (!(child = fork()))
        _exit(SEMOP({1, 0, 0}));
    await_waiters(1, GETZCNT, 1);
    CHECK(SEMOP({1, -1, 0}) == 0 && SEMOP({1, 1, 0}) == 0);
    CHECK_EXITS(child, 0);

    // A waiter that is killed takes nothing.
    if (!(child = fork()))
        _exit(SEMOP({0, -1, 0}));
    await_waiters(0, GETNCNT, 1);
    kill(child, SIGKILL);
    CHECK_KILLED(child, SIGKILL);
    CHECK_OK(SEMOP({0, 1, 0}));
    CHECK_EQ(value(0), 1);
}

static void undo(void) {
    pid_t child = fork();
    if (!child) {
        CHECK_OK(SEMOP({0, -1, SEM_UNDO}, {2, 5, SEM_UNDO}));
        execlp("true", "true", NULL);
    }
    CHECK_EXITS(child, 0);
    CHECK(value(0) == 1 && value(2) == 0);

    if (!(child = fork())) {
        CHECK_OK(SEMOP({0, -1, SEM_UNDO}, {2, 5, SEM_UNDO}));
        pause();
    }
    CHECK_OK(SEMOP({0, 0, 0}));
    CHECK_OK(semctl(set, 2, SETVAL, 9));
    kill(child, SIGKILL);
    CHECK_OK(SEMOP({0, -1, 0}));
    CHECK_KILLED(child, SIGKILL);
    CHECK_EQ(value(2), 9);
}

enum { ROUNDS = 300, WORKERS = 3 };

// Semaphore 0 is a mutex, 1 shows that it is held, and 2 counts.
static void *work(void *unused) {
    for (int round = 0; round < ROUNDS; round++) {
        CHECK_OK(SEMOP({0, -1, SEM_UNDO}));
        CHECK_OK(SEMOP({1, 0, IPC_NOWAIT}, {1, 1, 0}));
        CHECK_OK(SEMOP({1, -1, 0}, {2, 1, 0}, {0, 1, SEM_UNDO}));
    }
    return 0;
}

static void contention(void) {
    CHECK_OK(semctl(set, 0, SETALL, (unsigned short[]){1, 0, 0}));
    for (int worker = 0; worker < WORKERS; worker++)
        if (!fork()) {
            pthread_t thread;
            CHECK_EQ(pthread_create(&thread, 0, work, 0), 0);
            work(0);
            _exit(pthread_join(thread, 0));
        }
    for (int worker = 0; worker < WORKERS; worker++)
        CHECK_EXITS(-1, 0);
    CHECK(value(0) == 1 && value(2) == 2 * WORKERS * ROUNDS);
}

static void permissions(void) {
    pid_t child = fork();
    if (!child) {
        struct semid_ds status;
        CHECK_OK(semctl(set, 0, IPC_STAT, &status));
        status.sem_perm.mode = 0444;
        CHECK_OK(semctl(set, 0, IPC_SET, &status));
        if (geteuid() == 0) {
            CHECK_OK(setuid(4321));
            CHECK_ERRNO(semctl(set, 0, IPC_RMID), EPERM);
        }
        CHECK_OK(SEMOP({1, 0, 0}));
        CHECK_ERRNO(SEMOP({1, 1, 0}), EACCES);
        CHECK_ERRNO(semget(status.sem_perm.__key, 0, 0600), EACCES);
        status.sem_perm.mode = 0600;
        semctl(set, 0, IPC_SET, &status);
        _exit(0);
    }
    CHECK_EXITS(child, 0);
}

static void removal(void) {
    pid_t served = fork();
    if (!served)
        _exit(SEMOP({1, -1, 0}));
    await_waiters(1, GETNCNT, 1);
    pid_t refused = fork();
    if (!refused) {
        CHECK_ERRNO(SEMOP({1, -2, 0}), EIDRM);
        _exit(0);
    }
    await_waiters(1, GETNCNT, 2);
    CHECK(SEMOP({1, 1, 0}) == 0 && semctl(set, 0, IPC_RMID) == 0);
    CHECK_EXITS(served, 0);
    CHECK_EXITS(refused, 0);
    CHECK_ERRNO(SEMOP({0, 1, 0}), EINVAL);
}

// More than fit in shared memory at once.
static void many_sets(void) {
    static int sets[700];
    for (int i = 0; i < 700; i++)
        CHECK_OK(semctl(sets[i] = CHECK_OK(semget(IPC_PRIVATE, 1, 0600)), 0, SETVAL, i));
    for (int i = 0; i < 700; i++)
        CHECK(semctl(sets[i], 0, GETVAL) == i && semctl(sets[i], 0, IPC_RMID) == 0);
}

int main(void) {
    naming();
    lists();
    waits();
    undo();
    contention();
    permissions();
    removal();
    many_sets();
}
