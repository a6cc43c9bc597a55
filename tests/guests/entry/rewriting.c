// A site that has been rewritten behaves as it did: for a jump into it, for other threads, and for generated code.
// test: link dynamic static
#include "check.h"
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>

long whole_site(void), straight_to_syscall(void), carry_survives(void);
__asm__(".text\n"
        ".p2align 12\n .fill 64, 1, 0x90\n"
        "whole_site: mov $39, %eax\n"
        "1: syscall\n ret\n"
        "straight_to_syscall: mov $110, %eax\n jmp 1b\n"
        ".fill 64, 1, 0x90\n"
        "carry_survives: stc\n std\n mov $39, %eax\n syscall\n"
        "2: pushf\n cld\n pop %rax\n and $0x401, %eax\n lea 2b(%rip), %rdx\n sub %rdx, %rcx\n add %rcx, %rax\n ret\n");

// The arithmetic flags after a system call that starts with `flags`.
static long flags_after(long flags) {
    __asm__ volatile("sub $128, %%rsp; push %0; popf; mov $39, %%eax; syscall; pushf; pop %0; add $128, %%rsp"
                     : "+d"(flags) : : "rax", "rcx", "r11", "cc");
    return flags & 0x8d5;
}

static void *call_often(void *unused) {
    for (int i = 0; i < 2000; i++) {
        CHECK_EQ(whole_site(), getpid());
        CHECK_EQ(straight_to_syscall(), getppid());
        CHECK_EQ(carry_survives(), 0x401);
        CHECK_EQ(flags_after(i * 3 & 0x8d5), i * 3 & 0x8d5);
    }
    return NULL;
}

int main(void) {
    unsigned char original[8];
    memcpy(original, whole_site, sizeof original);
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        pthread_create(&threads[i], NULL, call_often, NULL);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);

    // A program that makes its code writable finds its own bytes there, and its change counts.
    unsigned char *code = (unsigned char *)whole_site;
    CHECK_OK(mprotect(code - 64, 4096, PROT_READ | PROT_WRITE | PROT_EXEC));
    CHECK(!memcmp(original, code, sizeof original));
    code[1] = SYS_getppid;
    CHECK_EQ(whole_site(), getppid());

    long (*generated)(void) = CHECK_OK(mmap(NULL, 4096, PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    memcpy(generated, original, sizeof original);
    for (int i = 0; i < 100; i++)
        CHECK_EQ(generated(), getpid());
    CHECK_ERRNO(syscall(400), ENOSYS);
    CHECK_ERRNO(syscall(-5), ENOSYS);
}
