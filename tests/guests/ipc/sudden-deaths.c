// Workers are killed at any instruction, while they use a semaphore, a queue and a lock. The rest go on.
#include "check.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/msg.h>
#include <sys/sem.h>

enum { WORKERS = 3, KILLS = 60, LEN = 4000 };

static int set, queue;
static struct {
    long type;
    char text[LEN];
} message;

static void adjust(int change, int flags) { CHECK_OK(semop(set, &(struct sembuf){0, change, flags}, 1)); }

// Gives whether there was a message.
static int receive_whole(void) {
    long len = msgrcv(queue, &message, LEN, 0, IPC_NOWAIT);
    CHECK(len < 0 ? errno == ENOMSG : len == LEN && !memcmp(message.text, message.text + 1, LEN - 1));
    return len >= 0;
}

static pid_t start_worker(void) {
    pid_t child = CHECK_OK(fork());
    if (child)
        return child;
    int lock = CHECK_OK(open("lock", O_RDWR | O_CREAT, 0600));
    for (long round = 1;; round++) {
        CHECK_OK(flock(lock, round % 64 ? LOCK_UN : LOCK_EX));
        adjust(-1, SEM_UNDO);
        message.type = round;
        memset(message.text, round, LEN);
        CHECK(msgsnd(queue, &message, LEN, IPC_NOWAIT) == 0 || errno == EAGAIN);
        adjust(1, SEM_UNDO);
        receive_whole();
    }
}

int main(void) {
    set = CHECK_OK(semget(IPC_PRIVATE, 1, 0600));
    queue = CHECK_OK(msgget(IPC_PRIVATE, 0600));
    adjust(2, 0);
    pid_t workers[WORKERS];
    for (int i = 0; i < WORKERS; i++)
        workers[i] = start_worker();
    for (int i = 0; i < KILLS + WORKERS; i++) {
        usleep(3000 + i * 37);
        pid_t *victim = &workers[i % WORKERS];
        kill(*victim, SIGKILL);
        CHECK_KILLED(*victim, SIGKILL);
        if (i < KILLS)
            *victim = start_worker();
    }

    adjust(-2, 0);
    CHECK(semctl(set, 0, GETVAL) == 0 && semctl(set, 0, GETNCNT) == 0);
    CHECK_OK(flock(CHECK_OK(open("lock", O_RDWR | O_CREAT, 0600)), LOCK_EX));
    struct msqid_ds status;
    CHECK_OK(msgctl(queue, IPC_STAT, &status));
    CHECK_EQ(status.msg_cbytes, status.msg_qnum * LEN);
    while (receive_whole())
        status.msg_qnum--;
    CHECK_EQ(status.msg_qnum, 0);
    CHECK(semctl(set, 0, IPC_RMID) == 0 && msgctl(queue, IPC_RMID, 0) == 0);
}
