// Makes system calls with generated arguments, to find what panics or hangs the libOS. Run it with scripts/fuzz.
//
//     fuzz FIRST_SEED END_SEED
//
// A supervisor starts one worker for each seed. The worker and its threads and children each make a fixed number of
// calls. They may die of their own calls, but not of SIGKILL, and all must end in time.

#include <elf.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <linux/aio_abi.h>
#include <linux/futex.h>
#include <linux/netlink.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "values.h"
#include "arguments.h"
#include "calls.h"

#define PROGRAM "/fuzz/fuzz"
#define CALLS_PER_THREAD 1000
#define PATIENCE_SECONDS 45

static pthread_barrier_t all_nudged;

static void make_calls(long count);

// A task that can't be nudged could wait for ever, so it ends instead.
static void start_nudges(void) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = NUDGE, ._sigev_un._tid = gettid()};
    struct itimerspec often = {{0, 5000000}, {0, 5000000}};
    int id;
    if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &id) || syscall(SYS_timer_settime, id, 0, &often, 0)) _exit(0);
    nudgers |= 1UL << id % 64;
}

static char *guarded_area(void) {
    char *start = mmap(0, AREA_BYTES + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start + PAGE, AREA_BYTES, PROT_READ | PROT_WRITE)) _exit(0);
    return start + PAGE;
}

static void prepare_thread(uint64_t seed) {
    random_state = seed, inputs = guarded_area(), outputs = guarded_area(), last_child = INT_MAX;
    for (int i = 0; i < 2; i++) {
        sets[i] = semget(i + 1, 2, IPC_CREAT | 0666), queues[i] = msgget(i + 1, IPC_CREAT | 0666);
        segments[i] = shmget(i + 1, 2 * PAGE, IPC_CREAT | 0666);
    }
    mailbox = syscall(SYS_mq_open, "a", O_RDWR | O_CREAT | O_CLOEXEC, 0666, 0);
    start_nudges();
}

static void prepare_process(void) {
    mmap((void *)ARENA, ARENA_PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    for (int number = 1; number <= NUDGE; number++) {
        bool is_fault = number == SIGSEGV || number == SIGBUS || number == SIGILL;
        sigaction(number, &(struct sigaction){.sa_handler = is_fault ? SIG_DFL : on_signal}, 0);
    }
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &(long){0}, 0, 8);
}

// What the names of `path` mean at first.
static void make_directory(long seed) {
    char name[32];
    sprintf(name, "/tmp/%ld", seed);
    chmod("/tmp", 0777), mkdir(name, 0777), chdir(name), mkdir("d", 0777), close(creat("a", 0777)), close(creat("d/a", 0777));
    symlink(one_in(2) ? "a" : "d", "b"), mkfifo("c", 0666);
}

static void listen_and_connect(void) {
    struct sockaddr_in address = {AF_INET, htons(5000), {htonl(INADDR_LOOPBACK)}};
    int local = socket(AF_UNIX, SOCK_STREAM, 0), server = socket(AF_INET, SOCK_STREAM, 0);
    bind(local, &(struct sockaddr_un){AF_UNIX, "s"}, 4), listen(local, 4);
    setsockopt(server, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)), bind(server, &address, sizeof address), listen(server, 4);
    int datagrams = socket(AF_INET, SOCK_DGRAM, 0);
    bind(datagrams, &address, sizeof address), connect(socket(AF_INET, SOCK_DGRAM, 0), &address, sizeof address);
    if (connect(socket(AF_INET, SOCK_STREAM, 0), &address, sizeof address) == 0) accept(server, 0, 0);
}

// Fills the descriptors from 0 on, in the order that calls.h names.
static void open_one_of_each(void) {
    int pair[2];
    close_range(0, ~0U, 0);
    for (int i = 0; i < 3; i++) open("/dev/null", O_RDWR);
    open(".", O_RDONLY), one_in(2) ? open("a", O_RDWR) : open(".", O_RDWR | O_TMPFILE, 0600), memfd_create("", MFD_ALLOW_SEALING);
    syscall(SYS_pipe, pair);
    unlockpt(open("/dev/ptmx", O_RDWR)), ioctl(8, TIOCGPTPEER, O_RDWR | (one_in(2) ? O_NOCTTY : 0));
    epoll_create1(0), epoll_create1(0), syscall(SYS_timerfd_create, CLOCK_MONOTONIC, 0);
    if (inotify_init() < 0) dup(0);
    syscall(SYS_pidfd_open, getpid(), 0), syscall(SYS_eventfd2, 0, 0);
    socketpair(AF_UNIX, SOCK_STREAM, 0, pair), socketpair(AF_UNIX, one_in(2) ? SOCK_DGRAM : SOCK_SEQPACKET, 0, pair);
    socket(AF_NETLINK, SOCK_RAW, 0), socket(AF_UNIX, SOCK_STREAM, 0), socket(AF_UNIX, SOCK_DGRAM, 0);
    socket(AF_INET, SOCK_STREAM, 0), socket(one_in(2) ? AF_INET : AF_INET6, SOCK_DGRAM, 0);
    listen_and_connect();
}

// Runs a program that only exits, after spoiling its headers. An alarm ends it if it does anything else.
static void run_spoilt_program(void) {
    struct program { Elf64_Ehdr header; Elf64_Phdr segments[2]; char code[16]; } program = {
        {"\177ELF\2\1\1", ONE_OF(ET_EXEC, ET_DYN), EM_X86_64, 1, ARENA + 176, 64, 0, 0, 64, 56, 2},
        {{PT_LOAD, PF_R | PF_X, 0, ARENA, 0, sizeof program, sizeof program, usually(PAGE)},
         {ONE_OF(PT_LOAD, PT_LOAD, PT_INTERP, PT_PHDR, PT_GNU_STACK), below(8), pages(), page(), 0, length(), pages(), number()}},
        "\x31\xff\xb8\x3c\0\0\0\x0f\x05",
    };
    int file = memfd_create("", 0);
    if (one_in(8)) dprintf(file, "#!%s %*s\n", one_in(2) ? "a" : "", (int)below(300), "a");
    syscall(SYS_write, file, roughly(&program, sizeof program), one_in(8) ? below(sizeof program) : sizeof program);
    signal(SIGALRM, SIG_DFL), syscall(SYS_rt_sigprocmask, SIG_SETMASK, &(long){0}, 0, 8), alarm(1);
    syscall(SYS_execveat, file, "", WORDS(path(), path(), 0), MAYBE(WORDS(path(), 0)), AT_EMPTY_PATH);
}

static void run_heir(void) {
    char seed[24];
    sprintf(seed, "%lu", random_word());
    execl(PROGRAM, PROGRAM, seed, (char *)0);
}

static _Noreturn void live_as_child(long calls, bool has_own_memory) {
    start_nudges();
    make_calls(calls);
    if (one_in(3)) run_heir();
    if (has_own_memory && one_in(2)) run_spoilt_program();
    // A return from no handler takes its frame from garbage.
    if (has_own_memory && one_in(3)) asm volatile("mov %0, %%rsp; syscall" : : "r"(anything()), "a"(SYS_rt_sigreturn));
    _exit(0);
}

static void start_child(long calls) {
    long flags = FLAGS(CLONE_PARENT, CLONE_PIDFD, CLONE_PARENT_SETTID, CLONE_CHILD_SETTID, CLONE_CHILD_CLEARTID, 1L << 32);
    flags &= ~(CLONE_VM | CLONE_SETTLS | 0xff);
    long exit_signal = ONE_OF(SIGCHLD, SIGCHLD, SIGUSR1, 0), child;
    switch (below(3)) {
    case 0:
        if ((child = vfork()) == 0) live_as_child(calls / 8, false);
        break;
    case 1: child = syscall(SYS_clone, flags | exit_signal, 0, out(), out(), 0); break;
    default:
        child = syscall(SYS_clone3, EXACTLY(struct { long words[11]; }, {flags, out(), out(), out(), exit_signal}), COMMAND(64, 88));
    }
    random_state += child == 0;
    if (child == 0) live_as_child(calls, true);
    keep(&last_child, child);
}

static void make_calls(long count) {
    for (long left = count; left > 0; left--) {
        if (one_in(200)) start_child(count / 16);
        make_call(below(CALLS));
    }
}

static void *run_thread(void *seed) {
    prepare_thread((uint64_t)seed);
    pthread_barrier_wait(&all_nudged);
    make_calls(CALLS_PER_THREAD);
    if (one_in(8)) run_heir();
    // The process goes on until its last thread has done this.
    return (void *)syscall(SYS_exit, 0);
}

// A third of the seeds have one thread, and so repeat nearly exactly.
static void run_worker(long seed) {
    random_state = seed;
    setsid();
    prepare_process();
    make_directory(seed);
    open_one_of_each();
    pthread_barrier_init(&all_nudged, 0, 1 + seed % 3);
    for (long more = seed % 3; more > 0; more--) {
        if (pthread_create(&(pthread_t){0}, 0, run_thread, (void *)random_word())) _exit(0);
    }
    run_thread((void *)random_word());
}

static void show_tasks(void) {
    glob_t found;
    if (glob("/proc/[0-9]*/task/*/stat", 0, 0, &found)) return;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char line[60] = "doesn't answer";
        FILE *file = fopen(found.gl_pathv[i], "r");
        if (file) fgets(line, sizeof line, file), fclose(file);
        fprintf(stderr, "%s: %s\n", found.gl_pathv[i], line);
    }
}

// Gives what went wrong, if anything did. Orphans come here, so the last child is the last process.
static const char *supervise(long seed) {
    pid_t worker = fork();
    if (worker == 0) run_worker(seed);
    if (worker < 0) return "its worker didn't start";
    for (time_t deadline = time(0) + PATIENCE_SECONDS; time(0) < deadline;) {
        int status;
        pid_t ended = waitpid(-1, &status, WNOHANG | __WALL);
        if (ended < 0) return 0;
        if (ended == worker && status == SIGKILL) return "the worker's picoprocess was lost";
        if (ended == 0) usleep(10000), kill(-1, SIGCONT);
    }
    show_tasks();
    return "a process hangs";
}

int main(int count, char **words) {
    if (count == 2) {
        prepare_process();
        prepare_thread(strtoul(words[1], 0, 10));
        make_calls(CALLS_PER_THREAD / 32);
        return 0;
    }
    if (count != 3 || getpid() != 2 || strcmp(words[0], PROGRAM)) return fputs("run this with scripts/fuzz\n", stderr), 2;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &(long){-1}, 0, 8);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    for (long seed = atol(words[1]); seed < atol(words[2]); seed++) {
        const char *problem = supervise(seed);
        if (problem) return fprintf(stderr, "seed %ld: %s\n", seed, problem), 1;
    }
    return 0;
}
