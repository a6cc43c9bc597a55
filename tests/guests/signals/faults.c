// Each kind of fault gives Linux's signal, code and address, also on an alternate stack after an overflow.
#include "check.h"
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <xmmintrin.h>

static sigjmp_buf escape;
static siginfo_t got;
static char spare_stack[1 << 16];
static volatile int steps, was_on_spare_stack;

static void leave(int signal, siginfo_t *info, void *context) {
    got = *info;
    was_on_spare_stack = (char *)&info > spare_stack && (char *)&info < spare_stack + sizeof spare_stack;
    siglongjmp(escape, 1);
}

static void skip(int signal, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    registers[REG_RIP] += 2, registers[REG_RAX] = 42;
}

static void step(int signal, siginfo_t *info, void *context) {
    if (++steps == 3)
        ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~0x100;
}

static void catch(int signal, void (*handler)(int, siginfo_t *, void *)) {
    CHECK_OK(sigaction(signal, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL));
}

static int recurse(volatile char *above) {
    volatile char here[1000] = {*above};
    return *above ? 0 : recurse(here) + here[1];
}

#define FAULTS(signal, code, statement) \
    do { \
        if (!sigsetjmp(escape, 1)) { \
            statement; \
            FAIL("%s didn't fault", #statement); \
        } \
        CHECK_EQ(got.si_signo, signal); \
        CHECK_EQ(got.si_code, code); \
    } while (0)

int main(void) {
    CHECK_OK(sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL));
    int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};
    for (int i = 0; i < 5; i++)
        catch(signals[i], leave);

    static volatile char *page, *volatile wild = (char *)0x8000000000000000;
    page = CHECK_OK(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    FAULTS(SIGSEGV, SEGV_ACCERR, page[5] = 1);
    CHECK_EQ(got.si_addr, page + 5);
    FAULTS(SIGSEGV, SEGV_ACCERR, ((void (*)(void))page)());
    munmap((void *)page, 4096);
    FAULTS(SIGSEGV, SEGV_MAPERR, page[0]);
    FAULTS(SIGSEGV, SI_KERNEL, *wild);
    page = CHECK_OK(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, open("empty", O_RDWR | O_CREAT, 0600), 0));
    FAULTS(SIGBUS, BUS_ADRERR, page[0]);
    FAULTS(SIGILL, ILL_ILLOPN, __asm__ volatile("ud2"));
    FAULTS(SIGTRAP, SI_KERNEL, __asm__ volatile("int3"));
    static volatile int zero, seven = 7;
    static volatile float tiny;
    FAULTS(SIGFPE, FPE_INTDIV, seven /= zero);
    FAULTS(SIGFPE, FPE_FLTDIV, (_mm_setcsr(0x1f80 & ~_MM_MASK_DIV_ZERO), tiny = 1 / tiny));
    FAULTS(SIGSEGV, SEGV_MAPERR, recurse(&(char){0}));
    CHECK(was_on_spare_stack);

    long answer = 0;
    catch(SIGILL, skip);
    __asm__ volatile("ud2" : "+a"(answer));
    CHECK_EQ(answer, 42);

    catch(SIGTRAP, step);
    __asm__ volatile("sub $128, %rsp; pushf; orl $0x100, (%rsp); popf; nop; nop; nop; nop; add $128, %rsp");
    CHECK_EQ(steps, 3);

    // A fault that is blocked kills.
    pid_t child = CHECK_OK(fork());
    if (child == 0) {
        sigset_t all;
        sigfillset(&all), sigprocmask(SIG_BLOCK, &all, NULL);
        return *wild;
    }
    CHECK_KILLED(child, SIGSEGV);
}
