// The programs that a process starts again and again find their libraries as the files have them.
// test: needs SHARED_MEMORY
#include "check.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>

enum { PAGE = 4096, SITES = 8, SITE_LEN = 256, PROGRAMS = 6 };
static Dl_info libc;
static volatile sig_atomic_t ticks, strays;

// A page of functions that each make the call with this number.
static void write_library(unsigned char *code, unsigned char number) {
    memset(code, 0x90, PAGE);
    for (int site = 0; site < SITES; site++)
        memcpy(code + site * SITE_LEN + 200, (unsigned char[]){0xb8, number, 0, 0, 0, 0x0f, 0x05, 0xc3}, 8);
}

static void library_gives(long expected) {
    char *code = CHECK_OK(mmap((void *)(1L << 40), PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, open("library", O_RDONLY), 0));
    for (int site = 0; site < SITES; site++)
        CHECK_EQ(((long (*)(void))(code + site * SITE_LEN))(), expected);
}

static void note_place(int signal, siginfo_t *info, void *context) {
    Dl_info where;
    strays += !dladdr((void *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP], &where);
    ticks++;
}

static void handlers_see_real_addresses(void) {
    pid_t parent = getppid();
    CHECK_OK(sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = note_place, .sa_flags = SA_SIGINFO}, NULL));
    CHECK_OK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL));
    while (ticks < 300)
        CHECK_EQ(getppid(), parent);
    CHECK_OK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
    CHECK_EQ(strays, 0);
}

static void changed_pages_have_the_files_bytes(void) {
    char *page = (char *)((long)libc.dli_saddr & -PAGE), stored[PAGE];
    CHECK_EQ(pread(open(libc.dli_fname, O_RDONLY), stored, PAGE, page - (char *)libc.dli_fbase), PAGE);
    CHECK_OK(mprotect(page, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC));
    CHECK(!memcmp(page, stored, PAGE));
    CHECK_OK(madvise(page, PAGE, MADV_DONTNEED));
    CHECK(!memcmp(page, stored, PAGE));

    // Its own change outlasts a later one round it.
    char *entry = libc.dli_saddr;
    memcpy(entry, (unsigned char[]){0xb8, 7, 0, 0, 0, 0xc3}, 6);
    CHECK_OK(mprotect(page, PAGE, PROT_READ | PROT_EXEC));
    CHECK_OK(mprotect(page - 16 * PAGE, 32 * PAGE, PROT_READ | PROT_EXEC));
    CHECK_EQ(((long (*)(void))entry)(), 7);
    CHECK_OK(access(".", F_OK));
}

// Linux may have something of its own there, so this takes only code that no file backs.
static void the_room_below_is_the_programs(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512], rights[8];
    unsigned long start, end, inode;
    while (fgets(line, sizeof line, maps))
        if (sscanf(line, "%lx-%lx %s %*s %*s %lu", &start, &end, rights, &inode) == 4 && rights[2] == 'x' && !inode &&
            !strchr(line, '['))
            CHECK_OK(mmap((void *)start, end - start, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
    CHECK(getppid() > 0);
}

static void run(char *self, char *what) {
    pid_t child = CHECK_OK(fork());
    if (!child)
        CHECK_OK(execl(self, self, what, NULL));
    CHECK_EXITS(child, 0);
}

int main(int argc, char **argv) {
    CHECK(dladdr(dlsym(RTLD_NEXT, "getppid"), &libc));
    switch (argc == 1 ? 0 : argv[1][0]) {
    case 'o': return library_gives(getpid()), 0;
    case 'n': return library_gives(getppid()), 0;
    case 'h': return handlers_see_real_addresses(), 0;
    case 'c': return changed_pages_have_the_files_bytes(), 0;
    case 'r': return the_room_below_is_the_programs(), 0;
    }
    int file = CHECK_OK(open("library", O_RDWR | O_CREAT, 0700));
    CHECK_OK(ftruncate(file, PAGE));
    unsigned char *library = CHECK_OK(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    write_library(library, 39);
    library_gives(getpid());
    getppid();
    for (int i = 0; i < PROGRAMS; i++)
        run(argv[0], "old");
    write_library(library, 110);
    run(argv[0], "new");
    run(argv[0], "handlers");
    run(argv[0], "changed");
    run(argv[0], "room");
}
