// System V shared memory: sharing, the count of attachments, and removal.
// test: needs SHARED_MEMORY
#include "check.h"
#include <signal.h>
#include <sys/mman.h>
#include <sys/shm.h>

enum { PAGE = 4096, SIZE = 2 * PAGE + 1 };

static int segment;

static struct shmid_ds status(void) {
    struct shmid_ds result;
    CHECK_OK(shmctl(segment, IPC_STAT, &result));
    return result;
}

int main(void) {
    key_t key = ftok(".", 'm');
    CHECK_ERRNO(shmget(key, 0, IPC_CREAT | 0600), EINVAL);
    segment = CHECK_OK(shmget(key, SIZE, IPC_CREAT | IPC_EXCL | 0600));
    CHECK_ERRNO(shmget(key, SIZE + 1, 0), EINVAL);
    CHECK(status().shm_segsz == SIZE && status().shm_cpid == getpid() && status().shm_atime == 0);

    // What a process wrote outlives it, and its exit detaches.
    pid_t child = fork();
    if (!child)
        strcpy((char *)CHECK_OK(shmat(shmget(key, 0, 0), 0, 0)) + 2 * PAGE, "kept"), _exit(0);
    CHECK_EXITS(child, 0);
    CHECK(status().shm_nattch == 0 && status().shm_lpid == child && status().shm_dtime != 0);
    char *first = CHECK_OK(shmat(segment, 0, 0)), *second = CHECK_OK(shmat(segment, 0, SHM_RDONLY));
    CHECK_STR(second + 2 * PAGE, "kept");
    CHECK_ERRNO(mprotect(second, PAGE, PROT_WRITE), EACCES);

    // Fork attaches, and a death or an execve detaches.
    if (!(child = fork()))
        first[0] = 1, pause();
    while (!*(volatile char *)second)
        usleep(1000);
    CHECK_EQ(status().shm_nattch, 4);
    kill(child, SIGKILL);
    CHECK_KILLED(child, SIGKILL);
    CHECK_EQ(status().shm_nattch, 2);
    int ends[2];
    CHECK_OK(pipe(ends));
    if (!(child = fork()))
        dup2(ends[1], 1), execlp("sh", "sh", "-c", "echo; exec sleep 60", NULL);
    CHECK_EQ(read(ends[0], &(char){0}, 1), 1);
    CHECK_EQ(status().shm_nattch, 2);
    kill(child, SIGKILL);
    CHECK_KILLED(child, SIGKILL);

    CHECK_ERRNO(shmat(segment, first + 1, 0), EINVAL);
    CHECK_ERRNO(shmat(segment, first, 0), EINVAL);
    CHECK_EQ(shmat(segment, second + 1, SHM_RND | SHM_REMAP), second);
    second[1] = 2;
    CHECK(first[1] == 2 && status().shm_nattch == 2);
    CHECK_ERRNO(shmdt(second + PAGE), EINVAL);
    CHECK_OK(munmap(second, PAGE));
    CHECK_OK(mprotect(second + PAGE, PAGE, PROT_READ));
    CHECK_OK(shmdt(second));
    CHECK_ERRNO(shmdt(second), EINVAL);
    CHECK_EQ(status().shm_nattch, 1);

    // A removed segment loses its key, and lasts until it is detached.
    CHECK_OK(shmctl(segment, IPC_RMID, 0));
    CHECK_ERRNO(shmget(key, 0, 0), ENOENT);
    CHECK(status().shm_perm.mode == (SHM_DEST | 0600) && status().shm_perm.__key == IPC_PRIVATE);
    CHECK_OK(shmdt(CHECK_OK(shmat(segment, 0, 0))));
    CHECK_OK(munmap(first, SIZE));
    CHECK_ERRNO(shmat(segment, 0, 0), EINVAL);
}
