// `latency NAME` repeats one operation, and prints the nanoseconds that it takes: the median of nine batches.
// `latency NAME KIND COUNT` first makes that many threads, descriptors, mappings or processes, which stay idle.
#include "../tests/guests/check.h"
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>

static int data, near_end, far_end;
static sem_t turns[2];
static char byte;
static volatile int signals;
static const char *system_file = "/usr/lib/os-release";

static void on_signal(int number) { signals++; }
static void *nothing(void *unused) { return NULL; }
static void *sleep_for_ever(void *unused) { return pause(), NULL; }

static void *take_turns(void *unused) {
    while (sem_wait(&turns[1]) == 0)
        sem_post(&turns[0]);
    return NULL;
}

static pthread_t thread(void *(*body)(void *)) {
    pthread_t started;
    CHECK_EQ(pthread_create(&started, NULL, body, NULL), 0);
    return started;
}

// Starts a child that sends back each byte, and ends with this process.
static void start_mirror(int outward[2], int homeward[2]) {
    near_end = outward[1], far_end = homeward[0];
    if (CHECK_OK(fork()) > 0)
        return;
    close(near_end);
    while (read(outward[0], &byte, 1) > 0)
        CHECK_OK(write(homeward[1], &byte, 1));
    _exit(0);
}

static void *map_page(int rights) { return CHECK_OK(mmap(NULL, 4096, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)); }

static void add_crowd(const char *kind, int count) {
    struct rlimit files;
    CHECK_OK(getrlimit(RLIMIT_NOFILE, &files));
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}));
    for (int i = 0; i < count; i++) {
        if (!strcmp(kind, "threads"))
            thread(sleep_for_ever);
        if (!strcmp(kind, "descriptors"))
            CHECK_OK(open("data", O_RDONLY));
        if (!strcmp(kind, "mappings"))
            map_page(i % 2 ? PROT_READ : PROT_NONE);
        if (!strcmp(kind, "processes") && CHECK_OK(fork()) == 0)
            prctl(PR_SET_PDEATHSIG, SIGKILL), pause(), _exit(0);
    }
}

static void prepare(const char *name) {
    int one[2], two[2];
    signal(SIGUSR1, on_signal);
    CHECK_OK(ftruncate(data = CHECK_OK(open("data", O_RDWR | O_CREAT, 0600)), 1));
    if (!strcmp(name, "pipe"))
        CHECK(!pipe(one) && !pipe(two)), start_mirror(one, two);
    if (!strcmp(name, "unix"))
        CHECK_OK(socketpair(AF_UNIX, SOCK_STREAM, 0, one)), start_mirror(one, (int[]){one[1], one[0]});
    if (!strcmp(name, "futex"))
        thread(take_turns);
    if (!strcmp(name, "spawn-1000-threads"))
        add_crowd("threads", 1000);
    if (!strcmp(name, "fork-64M")) {
        static char *volatile heap;
        memset(heap = malloc(64 << 20), 1, 64 << 20);
    }
}

static void call_getppid(void) { CHECK(getppid() > 0); }
static void call_sigprocmask(void) { CHECK_OK(sigprocmask(SIG_BLOCK, &(sigset_t){}, &(sigset_t){})); }
static void call_pread(void) { CHECK_EQ(pread(data, &byte, 1, 0), 1); }
static void call_pwrite(void) { CHECK_EQ(pwrite(data, &byte, 1, 0), 1); }
static void stat_cached(void) { CHECK_OK(stat(system_file, &(struct stat){})); }
static void stat_data(void) { CHECK_OK(stat("data", &(struct stat){})); }
static void open_cached(void) { close(CHECK_OK(open(system_file, O_RDONLY))); }
static void open_data(void) { close(CHECK_OK(open("data", O_RDONLY))); }
static void map_and_unmap(void) { CHECK_OK(munmap(map_page(PROT_READ | PROT_WRITE), 4096)); }
static void echo(void) { CHECK(write(near_end, &byte, 1) == 1 && read(far_end, &byte, 1) == 1); }
static void hand_over(void) { CHECK(!sem_post(&turns[1]) && !sem_wait(&turns[0])); }
static void start_thread(void) { CHECK_EQ(pthread_join(thread(nothing), NULL), 0); }

static void handle_signal(void) {
    static pid_t self;
    signals = 0;
    CHECK(kill(self = self ?: getpid(), SIGUSR1) == 0 && signals == 1);
}

static void fork_child(void) {
    pid_t child = CHECK_OK(fork());
    if (child == 0)
        _exit(0);
    CHECK_EXITS(child, 0);
}

static void spawn(void) {
    pid_t child;
    CHECK_EQ(posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, environ), 0);
    CHECK_EXITS(child, 0);
}

static const struct {
    const char *name;
    void (*run)(void);
} operations[] = {
    {"getppid", call_getppid}, {"sigprocmask", call_sigprocmask}, {"signal", handle_signal}, {"pread", call_pread},
    {"pwrite", call_pwrite}, {"stat-cached", stat_cached}, {"stat", stat_data}, {"open-cached", open_cached},
    {"open", open_data}, {"mmap", map_and_unmap}, {"pipe", echo}, {"unix", echo}, {"futex", hand_over},
    {"thread", start_thread}, {"fork", fork_child}, {"fork-64M", fork_child}, {"spawn", spawn},
    {"spawn-1000-threads", spawn},
};

static long batch(void (*run)(void), long repeats) {
    struct timespec times[2];
    clock_gettime(CLOCK_MONOTONIC, &times[0]);
    while (repeats--)
        run();
    clock_gettime(CLOCK_MONOTONIC, &times[1]);
    return (times[1].tv_sec - times[0].tv_sec) * 1000000000 + times[1].tv_nsec - times[0].tv_nsec;
}

static int compare(const void *left, const void *right) { return *(long *)left < *(long *)right ? -1 : 1; }

int main(int count, char **arguments) {
    for (unsigned i = 0; i < sizeof operations / sizeof *operations; i++) {
        if (count == 1)
            puts(operations[i].name);
        if (count == 1 || strcmp(arguments[1], operations[i].name))
            continue;
        prepare(arguments[1]);
        if (count == 4)
            add_crowd(arguments[2], atoi(arguments[3]));
        long repeats = 1, spans[9];
        batch(operations[i].run, 1);
        while (batch(operations[i].run, repeats) < 10000000)
            repeats *= 2;
        for (int round = 0; round < 9; round++)
            spans[round] = batch(operations[i].run, repeats);
        qsort(spans, 9, sizeof *spans, compare);
        return printf("%ld\n", spans[4] / repeats) < 0;
    }
    return count > 1;
}
