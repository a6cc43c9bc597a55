// `rpc NAME PROCESSES`: a worker whose operation is a lap, in which each of its processes takes one step.
#include "serve.h"
#include <signal.h>
#include <sys/msg.h>
#include <sys/sem.h>

enum { MAX_PROCESSES = 64 };

static int processes, self, queue, semaphores;
// The process after this one in the ring. Members are started last first, so that each knows it.
static pid_t next_pid;
static int orders[MAX_PROCESSES], done[2];
static sigset_t token;

static int next(void) { return (self + 1) % processes; }

static void send_signal(void) { CHECK_OK(kill(next_pid, SIGUSR1)); }
static void take_signal(void) { CHECK_EQ(sigwaitinfo(&token, NULL), SIGUSR1); }
static void send_message(void) { CHECK_OK(msgsnd(queue, (long[]){next() + 1, 0}, sizeof(long), 0)); }
static void take_message(void) { CHECK_OK(msgrcv(queue, (long[2]){}, sizeof(long), self + 1, 0)); }
static void raise_semaphore(void) { CHECK_OK(semop(semaphores, &(struct sembuf){next(), 1}, 1)); }
static void lower_semaphore(void) { CHECK_OK(semop(semaphores, &(struct sembuf){self, -1}, 1)); }
static void nothing(void) {}

// Under Graphene this needs a PID, and no new picoprocess.
static void use_pid(void) {
    pid_t child = vfork();
    if (child == 0)
        _exit(0);
    CHECK_EXITS(child, 0);
}

static void fork_child(void) {
    pid_t child = CHECK_OK(fork());
    if (child == 0)
        _exit(0);
    CHECK_EXITS(child, 0);
}

// The first three pass a token round the ring. In the others all processes work at once.
static const struct step {
    const char *name;
    void (*give)(void), (*take)(void);
} steps[] = {
    {"signal", send_signal, take_signal}, {"message", send_message, take_message},
    {"semaphore", raise_semaphore, lower_semaphore}, {"pid", use_pid, nothing}, {"fork", fork_child, nothing},
}, *step;

static void be_member(int order) {
    for (uint64_t laps; read(order, &laps, 8) == 8;) {
        while (laps--)
            step->take(), step->give();
        CHECK_EQ(write(done[1], "x", 1), 1);
    }
    _exit(0);
}

static void lead(uint64_t laps) {
    for (int member = 1; member < processes; member++)
        CHECK_EQ(write(orders[member], &laps, 8), 8);
    while (laps--)
        step->give(), step->take();
    for (int member = 1; member < processes; member++)
        CHECK_EQ(read(done[0], &(char){0}, 1), 1);
}

static void start_members(void) {
    next_pid = getpid();
    for (self = processes - 1; self > 0; self--) {
        int ends[2];
        CHECK_OK(pipe(ends));
        orders[self] = ends[1];
        pid_t member = CHECK_OK(fork());
        if (member == 0) {
            for (int other = self; other < processes; other++)
                close(orders[other]);
            be_member(ends[0]);
        }
        close(ends[0]);
        next_pid = member;
    }
}

int main(int count, char **arguments) {
    for (unsigned i = 0; count == 3 && i < sizeof steps / sizeof *steps; i++)
        if (!strcmp(arguments[1], steps[i].name))
            step = &steps[i];
    CHECK(step && (processes = atoi(arguments[2])) >= 2 && processes <= MAX_PROCESSES);
    CHECK(!sigaddset(&token, SIGUSR1) && !sigprocmask(SIG_BLOCK, &token, NULL) && !pipe(done));
    queue = CHECK_OK(msgget(IPC_PRIVATE, 0600));
    semaphores = CHECK_OK(semget(IPC_PRIVATE, processes, 0600));
    start_members();
    serve(lead);
    CHECK(!msgctl(queue, IPC_RMID, NULL) && !semctl(semaphores, 0, IPC_RMID));
}
