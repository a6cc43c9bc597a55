// Threads that keep values in vector registers while they make system calls, and fail if one changes.
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static volatile char is_over;

static void *keep(void *seed) {
    char before[32], after[32] = {0};
    memset(before, (int)(long)seed, sizeof before);
    __asm__ volatile("vmovdqu %1, %%ymm9\n"
                     "1: mov $39, %%eax; syscall; cmpb $0, %2; je 1b\n"
                     "vmovdqu %%ymm9, %0"
                     : "=m"(after) : "m"(before), "m"(is_over) : "rax", "rcx", "r11", "xmm9");
    return (void *)(long)memcmp(before, after, sizeof before);
}

int main(void) {
    pthread_t threads[2];
    long count = __builtin_cpu_supports("avx") ? 2 : 0;
    for (long index = 0; index < count; index++) pthread_create(&threads[index], NULL, keep, (void *)(index + 1));
    puts("ready"), fflush(stdout), getchar();
    is_over = 1;
    for (void *changed; count--;)
        if (pthread_join(threads[count], &changed) || changed) return 1;
    puts("intact");
}
