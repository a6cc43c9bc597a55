// A thousand threads, cancellation, forks among busy threads, and a main thread that ends first.
#include "check.h"
#include <pthread.h>
#include <sched.h>
#include <signal.h>

enum { MANY = 1000 };
static pthread_barrier_t barrier;
static pthread_t main_thread;
static int ends[2];

static void *meet(void *unused) { return pthread_barrier_wait(&barrier), NULL; }

static void *block(void *unused) {
    char byte;
    FAIL("read gave %ld", read(ends[0], &byte, 1));
    return NULL;
}

static void *churn(void *unused) {
    for (;;)
        close(dup(0)), pthread_testcancel();
    return NULL;
}

static void *outlive(void *unused) {
    CHECK_EQ(pthread_join(main_thread, NULL), 0);
    CHECK_OK(kill(getpid(), 0));
    puts("outlived");
    return NULL;
}

static pthread_t start(void *(*body)(void *)) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small), pthread_attr_setstacksize(&small, 1 << 16);
    CHECK_EQ(pthread_create(&thread, &small, body, NULL), 0);
    return thread;
}

int main(void) {
    static pthread_t threads[MANY];
    pthread_barrier_init(&barrier, NULL, MANY);
    for (int i = 0; i < MANY; i++)
        threads[i] = start(meet);
    for (int i = 0; i < MANY; i++)
        CHECK_EQ(pthread_join(threads[i], NULL), 0);

    // A fork stops the other threads, which must not notice.
    CHECK_OK(pipe(ends));
    pthread_t busy[] = {start(block), start(churn)};
    for (int i = 0; i < 10; i++) {
        pid_t child = CHECK_OK(fork());
        if (child == 0)
            _exit(gettid() == getpid() ? i : 99);
        CHECK_EXITS(child, i);
    }
    for (int i = 0; i < 2; i++) {
        void *result;
        CHECK(pthread_cancel(busy[i]) == 0 && pthread_join(busy[i], &result) == 0 && result == PTHREAD_CANCELED);
    }

    cpu_set_t one, now;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK_OK(sched_setaffinity(0, sizeof one, &one));
    CHECK_OK(sched_getaffinity(0, sizeof now, &now));
    CHECK(CPU_EQUAL(&one, &now) && CPU_ISSET(sched_getcpu(), &one));

    main_thread = pthread_self();
    start(outlive);
    pthread_exit(NULL);
}
