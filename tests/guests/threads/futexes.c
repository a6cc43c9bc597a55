// Waiting, bitsets, requeueing, and robust and priority-inheriting locks.
#include "check.h"
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>

static unsigned word, other;
static pthread_mutex_t lock;
static long total;

static long futex(unsigned *address, int operation, unsigned value, long fourth, unsigned last) {
    return syscall(SYS_futex, address, operation | FUTEX_PRIVATE_FLAG, value, fourth, &other, last);
}

static void *wait_for_bits(void *bits) { return (void *)futex(&word, FUTEX_WAIT_BITSET, 0, 0, (long)bits); }

static void *die_holding(void *unused) { return (void *)(long)pthread_mutex_lock(&lock); }

static void *add(void *unused) {
    for (int i = 0; i < 3000; i++) {
        CHECK_EQ(pthread_mutex_lock(&lock), 0);
        total++;
        if (i % 100 == 0)
            sched_yield();
        CHECK_EQ(pthread_mutex_unlock(&lock), 0);
    }
    return NULL;
}

static pthread_t start(void *(*body)(void *), long argument) {
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, body, (void *)argument), 0);
    return thread;
}

static void finish(pthread_t thread) {
    void *result;
    CHECK_EQ(pthread_join(thread, &result), 0);
    CHECK_EQ(result, 0);
}

int main(void) {
    CHECK_ERRNO(futex(&word, FUTEX_WAIT, 1, 0, 0), EAGAIN);
    CHECK_ERRNO(futex(&word, FUTEX_WAIT, 0, (long)&(struct timespec){0, 1000}, 0), ETIMEDOUT);
    CHECK_ERRNO(futex(&word, FUTEX_WAIT_BITSET, 0, 0, 0), EINVAL);
    CHECK_ERRNO(futex((unsigned *)((char *)&word + 1), FUTEX_WAKE, 1, 0, 0), EINVAL);
    CHECK_ERRNO(futex(&word, FUTEX_CMP_REQUEUE, 0, 1, 5), EAGAIN);
    CHECK_ERRNO(futex(&word, FUTEX_UNLOCK_PI, 0, 0, 0), EPERM);

    pthread_t first = start(wait_for_bits, 1), second = start(wait_for_bits, 2);
    // Linux may put a waiter back on its first word at any time, so each step is repeated until it finds one.
    do
        CHECK_OK(futex(&word, FUTEX_CMP_REQUEUE, 0, 2, 0)), sched_yield();
    while (CHECK_OK(futex(&other, FUTEX_WAKE_BITSET, 9, 0, 2)) == 0);
    finish(second);
    do
        CHECK_OK(futex(&word, FUTEX_CMP_REQUEUE, 0, 2, 0)), other = 0, sched_yield();
    while (CHECK_OK(futex(&word, FUTEX_WAKE_OP, 1, 1, FUTEX_OP(FUTEX_OP_ADD, 3, FUTEX_OP_CMP_EQ, 0))) == 0);
    CHECK_EQ(other, 3);
    finish(first);

    for (int protocol = PTHREAD_PRIO_NONE; protocol <= PTHREAD_PRIO_INHERIT; protocol++) {
        pthread_mutexattr_t attributes;
        pthread_mutexattr_init(&attributes);
        pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
        pthread_mutexattr_setprotocol(&attributes, protocol);
        CHECK_EQ(pthread_mutex_init(&lock, &attributes), 0);
        finish(start(die_holding, 0));
        CHECK_EQ(pthread_mutex_lock(&lock), EOWNERDEAD);
        pthread_mutex_consistent(&lock), pthread_mutex_unlock(&lock);

        pthread_t adders[4];
        total = 0;
        for (int i = 0; i < 4; i++)
            adders[i] = start(add, 0);
        for (int i = 0; i < 4; i++)
            finish(adders[i]);
        CHECK_EQ(total, 12000);
    }
}
