// `host NAME`: a worker for plain system calls. Natively they are what the PAL's calls of the same names are measured by.
#include "serve.h"
#include <asm/prctl.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

enum { PAGE = 4096, PAGES = 16 * PAGE, WRITABLE = PROT_READ | PROT_WRITE };

static int file, pipe_ends[2], socket_ends[2];
static char byte, *pages, *spare;
static unsigned long fs_base;
static void (*chosen)(void);

static char *map(void *place, size_t len, int flags, int fd) {
    return (char *)CHECK_OK((long)mmap(place, len, WRITABLE, MAP_PRIVATE | flags, fd, 0));
}

static void *nothing(void *unused) { return NULL; }
static void skip(int number, siginfo_t *info, void *context) { ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] += 2; }

static void get_parent(void) { CHECK(getppid() > 0); }
static void read_file(void) { CHECK_EQ(pread(file, &byte, 1, 0), 1); }
static void write_file(void) { CHECK_EQ(pwrite(file, &byte, 1, 0), 1); }
static void open_file(void) { close(CHECK_OK(open("file", O_RDONLY))); }
static void query_file(void) { CHECK_OK(fstat(file, &(struct stat){})); }
static void use_pipe(void) { CHECK(write(pipe_ends[1], &byte, 1) == 1 && read(pipe_ends[0], &byte, 1) == 1); }
static void protect(void) { CHECK(!mprotect(pages, PAGE, PROT_READ) && !mprotect(pages, PAGE, WRITABLE)); }
static void give_way(void) { CHECK_OK(sched_yield()); }
static void wake(void) { CHECK_EQ(syscall(SYS_futex, pages, FUTEX_WAKE_PRIVATE, 1), 0); }
static void poll_pipe(void) { CHECK_EQ(poll(&(struct pollfd){pipe_ends[1], POLLOUT}, 1, -1), 1); }
static void read_clock(void) { now(); }
static void read_random(void) { CHECK_EQ(getrandom((char[16]){}, 16, 0), 16); }
static void fault(void) { __asm__ volatile("ud2"); }
static void set_segment(void) { CHECK_OK(syscall(SYS_arch_prctl, ARCH_SET_FS, fs_base)); }

static void allocate(void) {
    *(volatile char *)map(spare, PAGE, MAP_ANONYMOUS | MAP_FIXED, -1) = 1;
    CHECK_OK(munmap(spare, PAGE));
}

static void create_thread(void) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, nothing, NULL) && !pthread_join(thread, NULL));
}

static void use_mutex(void) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    CHECK(!pthread_mutex_lock(&mutex) && !pthread_mutex_unlock(&mutex));
}

static void spawn(void) {
    pid_t child;
    CHECK_EQ(posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, environ), 0);
    CHECK_EXITS(child, 0);
}

static void copy(void) {
    pid_t child = CHECK_OK(fork());
    if (child == 0)
        _exit(0);
    CHECK_EXITS(child, 0);
}

static void pass_handle(void) {
    struct {
        struct cmsghdr header;
        int fd;
    } rights = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}, file};
    struct msghdr message = {NULL, 0, &(struct iovec){&byte, 1}, 1, &rights, sizeof rights};
    CHECK(sendmsg(socket_ends[0], &message, 0) == 1 && recvmsg(socket_ends[1], &message, 0) == 1);
    CHECK_OK(close(rights.fd));
}

static void pass_pages(void) {
    int store = CHECK_OK(memfd_create("store", 0));
    CHECK_EQ(pwrite(store, pages, PAGES, 0), PAGES);
    map(spare, PAGES, MAP_FIXED, store);
    close(store);
}

static const struct {
    const char *name;
    void (*run)(void);
} operations[] = {
    {"getppid", get_parent},
    {"streams::read", read_file}, {"streams::write", write_file}, {"streams::open", open_file},
    {"streams::query", query_file}, {"streams::pipe", use_pipe},
    {"memory::allocate", allocate}, {"memory::protect", protect},
    {"threads::create", create_thread}, {"threads::give_way", give_way},
    {"waiting::mutex", use_mutex}, {"waiting::wake", wake}, {"waiting::poll", poll_pipe},
    {"processes::fresh", spawn}, {"processes::copy", copy},
    {"system::time", read_clock}, {"system::random", read_random}, {"system::exception", fault},
    {"system::segment", set_segment},
    {"sharing::handle", pass_handle}, {"sharing::pages", pass_pages},
};

static void batch(uint64_t repeats) {
    while (repeats--)
        chosen();
}

int main(int count, char **arguments) {
    for (unsigned i = 0; count == 2 && i < sizeof operations / sizeof *operations; i++)
        if (!strcmp(arguments[1], operations[i].name))
            chosen = operations[i].run;
    CHECK(chosen);
    CHECK_OK(ftruncate(file = CHECK_OK(open("file", O_RDWR | O_CREAT, 0600)), 1));
    CHECK(!pipe(pipe_ends) && !socketpair(AF_UNIX, SOCK_STREAM, 0, socket_ends));
    CHECK_OK(sigaction(SIGILL, &(struct sigaction){.sa_sigaction = skip, .sa_flags = SA_SIGINFO}, NULL));
    CHECK_OK(syscall(SYS_arch_prctl, ARCH_GET_FS, &fs_base));
    memset(pages = map(NULL, PAGES, MAP_ANONYMOUS, -1), 1, PAGES);
    spare = map(NULL, PAGES, MAP_ANONYMOUS, -1);
    serve(batch);
}
