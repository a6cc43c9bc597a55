// A child's changes to an inherited epoll are its parent's too.
// test: needs READINESS_SETS
// test: skip no-copies because a child that isn't a copy has its own list of members
#include "check.h"
#include <sys/epoll.h>
#include <sys/eventfd.h>

int main(void) {
    int epoll = CHECK_OK(epoll_create1(0)), kept = CHECK_OK(eventfd(1, 0)), dropped = CHECK_OK(eventfd(1, 0));
    struct epoll_event events[2] = {{EPOLLIN, {.u64 = 1}}, {EPOLLIN, {.u64 = ~0ul}}};
    CHECK_OK(epoll_ctl(epoll, EPOLL_CTL_ADD, dropped, &events[0]));
    pid_t child = CHECK_OK(fork());
    if (!child)
        _exit(epoll_ctl(epoll, EPOLL_CTL_DEL, dropped, NULL) || epoll_ctl(epoll, EPOLL_CTL_ADD, kept, &events[1]));
    CHECK_EXITS(child, 0);
    CHECK_EQ(epoll_wait(epoll, events, 2, 0), 1);
    CHECK_EQ(events[0].data.u64, ~0ul);
}
