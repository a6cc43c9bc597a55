// A thousand processes at once, and then many short lives that leave nothing behind.
// test: link static
// test: timeout 300
// test: skip trap because it only makes this slower
#include "check.h"
#include <signal.h>

enum { AT_ONCE = 1000, IN_TURN = 1000 };

int main(void) {
    static pid_t children[AT_ONCE];
    int ends[2];
    char byte;
    CHECK_OK(pipe(ends));
    for (int i = 0; i < AT_ONCE; i++)
        if ((children[i] = CHECK_OK(fork())) == 0)
            close(ends[1]), _exit(read(ends[0], &byte, 1) + i % 100);
    for (int i = 0; i < AT_ONCE; i += 2)
        CHECK_OK(kill(children[i], SIGTERM));
    for (int i = 0; i < AT_ONCE; i += 2)
        CHECK_KILLED(children[i], SIGTERM);
    close(ends[1]);
    for (int i = 1; i < AT_ONCE; i += 2)
        CHECK_EXITS(children[i], i % 100);

    for (int i = 0; i < IN_TURN; i++) {
        pid_t child = i % 2 ? vfork() : fork();
        if (child == 0)
            _exit(7);
        CHECK_EXITS(child, 7);
    }
    CHECK_ERRNO(wait(NULL), ECHILD);
    CHECK_EQ(dup(0), ends[1]);
}
