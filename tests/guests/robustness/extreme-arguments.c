// No argument makes the libOS panic. Each system call gets a child, which calls it with a seeded mix of extreme values.
// The child may well wreck itself, so its end doesn't matter: the launcher reports a panic in any process.
// test: graphene-only
// test: link static
// test: timeout 300
#include "check.h"
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { LAST_CALL = 470, ROUNDS = 400, PAGE = 4096, PATTERNS = 6, PATIENCE_MS = 300 };

// These reach other processes or addresses, make processes, or flush the whole host.
static const int left_out[] = {
    SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo, SYS_pidfd_open, SYS_prlimit64,
    SYS_setpriority, SYS_process_vm_writev, SYS_socket, SYS_fork, SYS_vfork, SYS_clone, SYS_clone3, SYS_sync, SYS_syncfs,
};

static const long numbers[] = {
    0, 0, 0, 0, 1, 1, 2, 3, 4, 5, 6, 7, 8, 8, 9, 16, 64, PAGE, AT_FDCWD, -1, -1, -PAGE,
    INT_MAX, INT_MIN, UINT_MAX, LONG_MAX, LONG_MAX - PAGE + 1, LONG_MIN, 1L << 47,
};

static unsigned long state;

static unsigned long next(unsigned long bound) {
    state = state * 6364136223846793005UL + 1442695040888963407UL;
    return (state >> 33) % bound;
}

// Fills one of the pages with words, which are numbers or pointers to the pages.
static long fill(long *pages, int depth) {
    long *page = pages + next(PATTERNS) * PAGE / sizeof(long);
    for (int i = 0; i < 16; i++)
        page[i] = depth && !next(6) ? fill(pages, depth - 1) : numbers[next(COUNT(numbers))];
    return (long)page;
}

static long argument(long *pages) {
    static const char *const names[] = {"", ".", "file", "other"};
    switch (next(8)) {
    case 0:
    case 1:
        return fill(pages, 1);
    case 2:
        return (long)names[next(COUNT(names))];
    default:
        return numbers[next(COUNT(numbers))];
    }
}

static void interrupt(int signal) {}

static void torment(int call) {
    // Descriptors 0 to 7 are of various kinds, and none is the caller's.
    for (int fd = 0; fd < 3; fd++)
        close(fd);
    open("file", O_RDWR | O_CREAT, 0600);
    open(".", O_RDONLY);
    open("/dev/null", O_RDWR);
    if (pipe2((int[2]){0}, O_NONBLOCK))
        _exit(1);
    eventfd(0, EFD_NONBLOCK);
    epoll_create1(0);
    memfd_create("memory", 0);

    sigaction(SIGALRM, &(struct sigaction){.sa_handler = interrupt}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
    long *pages = mmap(NULL, (PATTERNS + 1) * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect((char *)pages + PATTERNS * PAGE, PAGE, PROT_NONE);
    for (int round = 0; round < ROUNDS; round++) {
        long a[6];
        for (int i = 0; i < 6; i++)
            a[i] = argument(pages);
        syscall(call, a[0], a[1], a[2], a[3], a[4], a[5]);
    }
    _exit(0);
}

static void try(int call) {
    int alive[2];
    CHECK_OK(pipe(alive));
    pid_t child = CHECK_OK(fork());
    if (!child) {
        dup2(alive[1], 100);
        close(alive[0]);
        close(alive[1]);
        torment(call);
    }
    close(alive[1]);
    poll(&(struct pollfd){alive[0], POLLIN}, 1, PATIENCE_MS);
    close(alive[0]);
    kill(child, SIGKILL);
    CHECK(wait_status(child) != -1);
}

// Optional arguments: a seed, and one call to try alone.
int main(int count, char **arguments) {
    // What the children make, or lock everyone out of, ends with the sandbox.
    CHECK_OK(chdir(mkdtemp((char[]){"/tmp/XXXXXX"})));
    CHECK_OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, 1 << 20}));
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    for (int call = 0; call <= LAST_CALL; call++) {
        int is_wanted = count < 3 || call == atoi(arguments[2]);
        for (size_t i = 0; i < COUNT(left_out); i++)
            is_wanted &= call != left_out[i];
        state = call + (count > 1 ? atol(arguments[1]) << 16 : 0);
        if (is_wanted)
            try(call);
    }
}
