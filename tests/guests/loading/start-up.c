// Every kind of executable starts with the stack, the auxiliary vector and the data that Linux gives it.
// test: link all
#include "check.h"
#include <elf.h>
#include <stdint.h>
#include <sys/auxv.h>
#include <time.h>

extern const Elf64_Ehdr __ehdr_start;
extern char _start[], **environ;

static __thread int per_thread = 7;
static int initialised = 42;
static volatile char zeroed[100000];

int main(int count, char **arguments) {
    CHECK_EQ(count, 1);
    CHECK_EQ(arguments[1], NULL);
    CHECK_EQ(environ, arguments + 2);
    CHECK_EQ((uintptr_t)(arguments - 1) % 16, 0);
    CHECK_STR(getenv("LANG"), "C.UTF-8");

    CHECK_EQ(getauxval(AT_PAGESZ), 4096);
    CHECK_EQ(getauxval(AT_CLKTCK), 100);
    CHECK_EQ(getauxval(AT_ENTRY), _start);
    CHECK_EQ(getauxval(AT_PHDR), (char *)&__ehdr_start + __ehdr_start.e_phoff);
    CHECK_EQ(getauxval(AT_PHNUM), __ehdr_start.e_phnum);
    CHECK_EQ(getauxval(AT_UID), getuid());
    CHECK_EQ(getauxval(AT_EGID), getegid());
    CHECK_EQ(getauxval(AT_SECURE), 0);
    CHECK_STR((char *)getauxval(AT_EXECFN), arguments[0]);
    CHECK_STR((char *)getauxval(AT_PLATFORM), "x86_64");
    CHECK(memcmp((void *)getauxval(AT_RANDOM), (char[16]){0}, 16));
    CHECK(!memcmp((void *)getauxval(AT_SYSINFO_EHDR), ELFMAG, SELFMAG));

    CHECK_EQ(per_thread + initialised, 49);
    for (size_t i = 0; i < sizeof zeroed; i++)
        CHECK_EQ(zeroed[i], 0);

    struct timespec now;
    CHECK_OK(clock_gettime(CLOCK_REALTIME, &now));
    CHECK(labs(time(NULL) - now.tv_sec) < 60);
    printf("has an interpreter: %d\n", getauxval(AT_BASE) != 0);
}
