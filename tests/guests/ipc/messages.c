// System V message queues: selection, limits, waits and the commands.
#include "check.h"
#include <signal.h>
#include <sys/msg.h>
#include <sys/time.h>

static int queue;
static struct {
    long type;
    char text[8193];
} message;

static int put(long type, const char *text, int flags) {
    message.type = type;
    return msgsnd(queue, &message, strlen(strcpy(message.text, text)), flags);
}

static const char *take(long type, int flags) {
    message.text[CHECK_OK(msgrcv(queue, &message, 100, type, flags))] = 0;
    return message.text;
}

static struct msqid_ds status(void) {
    struct msqid_ds result;
    CHECK_OK(msgctl(queue, IPC_STAT, &result));
    return result;
}

static void selection(void) {
    CHECK(!put(3, "c", 0) && !put(2, "b", 0) && !put(1, "a1", 0) && !put(1, "a2", 0) && !put(5, "", 0));
    struct msqid_ds now = status();
    CHECK(now.msg_qnum == 5 && now.msg_cbytes == 6 && now.msg_lspid == getpid() && now.msg_lrpid == 0);
    CHECK(now.msg_stime != 0 && now.msg_rtime == 0 && now.msg_qbytes == 16384);
    struct msginfo info;
    CHECK_OK(msgctl(0, MSG_INFO, (void *)&info));
    CHECK(info.msgpool >= 1 && info.msgmap >= 5 && info.msgtql >= 6 && info.msgmax == 8192);

    CHECK_STR(take(-2, 0), "a1");
    CHECK_STR(take(3, MSG_EXCEPT), "b");
    CHECK_ERRNO(msgrcv(queue, &message, 100, 4, IPC_NOWAIT), ENOMSG);
    CHECK_ERRNO(msgrcv(queue, &message, 1, 1, 0), E2BIG);
    CHECK_EQ(msgrcv(queue, &message, 1, 1, MSG_NOERROR), 1);
    CHECK_STR(take(5, 0), "");
    CHECK_STR(take(0, 0), "c");
    CHECK_EQ(message.type, 3);
}

static void bad_arguments(void) {
    CHECK_ERRNO(put(0, "", 0), EINVAL);
    message.type = 1;
    CHECK_ERRNO(msgsnd(queue, &message, 8193, 0), EINVAL);
    CHECK_ERRNO(msgsnd(queue, (void *)8, 1, 0), EFAULT);
    CHECK_ERRNO(msgsnd(-1, &message, 1, 0), EINVAL);
    CHECK_ERRNO(msgrcv(queue, &message, 1, 0, MSG_COPY), EINVAL);
}

static void ignore(int signal) {}

static void full_queue(void) {
    CHECK(msgsnd(queue, &message, 8192, 0) == 0 && msgsnd(queue, &message, 8192, 0) == 0);
    CHECK_ERRNO(put(1, "x", IPC_NOWAIT), EAGAIN);

    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_RESTART}, 0);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, 0);
    CHECK_ERRNO(put(1, "x", 0), EINTR);
    CHECK_ERRNO(msgrcv(queue, &message, 1, 9, 0), EINTR);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, 0);

    pid_t sender = fork();
    if (!sender)
        _exit(put(2, "late", 0));
    CHECK_EQ(msgrcv(queue, &message, 8192, 1, 0), 8192);
    CHECK_STR(take(2, 0), "late");
    CHECK_EXITS(sender, 0);
    CHECK_EQ(msgrcv(queue, &message, 8192, 1, 0), 8192);

    struct msqid_ds smaller = status();
    smaller.msg_qbytes = 2;
    CHECK_OK(msgctl(queue, IPC_SET, &smaller));
    CHECK(!put(1, "", 0) && !put(1, "", 0));
    CHECK_ERRNO(put(1, "", IPC_NOWAIT), EAGAIN);
    take(0, 0), take(0, 0);
    smaller.msg_qbytes = 16384;
    CHECK_OK(msgctl(queue, IPC_SET, &smaller));
}

// Each sender's messages come whole and in order, through a queue that is often full.
static void streams(void) {
    enum { SENDERS = 3, COUNT = 400 };
    for (int sender = 1; sender <= SENDERS; sender++)
        if (!fork()) {
            for (int i = 0; i < COUNT; i++) {
                message.type = sender;
                memset(message.text, i, 20 * i + 1);
                CHECK_OK(msgsnd(queue, &message, 20 * i + 1, 0));
            }
            _exit(0);
        }
    int received[SENDERS + 1] = {0};
    for (int left = SENDERS * COUNT; left; left--) {
        long len = CHECK_OK(msgrcv(queue, &message, 8192, 0, 0));
        int i = received[message.type]++;
        CHECK(len == 20 * i + 1 && message.text[0] == (char)i && message.text[len - 1] == (char)i);
    }
    for (int sender = 0; sender < SENDERS; sender++)
        CHECK_EXITS(-1, 0);
}

// A server answers many clients, each by its own type, in another order than they asked.
static void crowd(void) {
    enum { CLIENTS = 20, ROUNDS = 5 };
    for (long client = 2; client < 2 + CLIENTS; client++)
        if (!fork()) {
            for (int round = 0; round < ROUNDS; round++)
                CHECK(put(1, "", 0) == 0 && take(client, 0)[0] == 'a' + client);
            _exit(0);
        }
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < CLIENTS; i++)
            take(1, 0);
        for (int i = 0; i < CLIENTS; i++)
            CHECK_OK(put(2 + i * 7 % CLIENTS, (char[]){'a' + 2 + i * 7 % CLIENTS, 0}, 0));
    }
    for (int i = 0; i < CLIENTS; i++)
        CHECK_EXITS(-1, 0);
}

static void removal(void) {
    pid_t receiver = fork();
    if (!receiver) {
        put(1, "ready", 0);
        CHECK(msgrcv(queue, &message, 1, 2, 0) == -1 && (errno == EIDRM || errno == EINVAL));
        _exit(0);
    }
    take(1, 0);
    usleep(20000);
    CHECK_OK(msgctl(queue, IPC_RMID, 0));
    CHECK_EXITS(receiver, 0);
    CHECK_ERRNO(put(1, "", 0), EINVAL);
}

int main(void) {
    queue = CHECK_OK(msgget(IPC_PRIVATE, 0600));
    selection();
    bad_arguments();
    full_queue();
    streams();
    crowd();
    removal();
}
