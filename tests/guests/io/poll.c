// poll and select: what they report, what they leave out, and their signal masks and time-outs.
#include "check.h"
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/select.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>

static void handle(int number) { (void)number; }

static void reports(void) {
    int ends[2], null = CHECK_OK(open("/dev/null", O_RDONLY));
    CHECK_OK(pipe(ends));
    struct pollfd entries[] = {
        {ends[0], POLLIN, -1}, {ends[1], POLLIN | POLLWRNORM, 0}, {-1, POLLIN, -1}, {99, 0, 0}, {null, POLLIN, 0},
    };
    CHECK_EQ(poll(entries, 5, -1), 3);
    CHECK(entries[0].revents == 0 && entries[1].revents == POLLWRNORM && entries[2].revents == 0);
    CHECK(entries[3].revents == POLLNVAL && entries[4].revents == POLLIN);
    CHECK_EQ(poll(entries, 1, 5), 0);
    CHECK_OK(close(ends[1]));
    CHECK(poll(entries, 1, -1) == 1 && entries[0].revents == POLLHUP);

    fd_set reading, urgent;
    struct timeval timeout = {0, 5000};
    FD_ZERO(&urgent);
    FD_SET(ends[0], &urgent);
    reading = urgent;
    CHECK_EQ(select(ends[0] + 1, NULL, NULL, &urgent, &timeout), 0);
    CHECK(!FD_ISSET(ends[0], &urgent) && timeout.tv_usec == 0);
    CHECK_EQ(select(FD_SETSIZE, &reading, NULL, NULL, NULL), 1);
    FD_SET(ends[1], &reading);
    CHECK_ERRNO(select(ends[1] + 1, &reading, NULL, NULL, NULL), EBADF);
    CHECK_ERRNO(select(-1, NULL, NULL, NULL, NULL), EINVAL);
    CHECK_ERRNO(syscall(SYS_poll, 8, 1, 0), EFAULT);
}

static void masks(void) {
    sigset_t blocked, none, after;
    sigemptyset(&none);
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    signal(SIGUSR1, handle);
    CHECK_OK(sigprocmask(SIG_BLOCK, &blocked, NULL));
    raise(SIGUSR1);
    CHECK_ERRNO(ppoll(NULL, 0, NULL, &none), EINTR);
    raise(SIGUSR1);
    CHECK_ERRNO(pselect(0, NULL, NULL, NULL, NULL, &none), EINTR);
    CHECK(sigprocmask(SIG_BLOCK, NULL, &after) == 0 && sigismember(&after, SIGUSR1));

    int ends[2];
    CHECK_OK(pipe(ends));
    struct pollfd entries[] = {{ends[0], POLLIN, 0}, {CHECK_OK(signalfd(-1, &blocked, 0)), POLLIN, 0}};
    pid_t child = CHECK_OK(fork());
    if (!child)
        _exit(usleep(10000) + kill(getppid(), SIGUSR1));
    CHECK(poll(entries, 2, -1) == 1 && entries[1].revents == POLLIN);
    CHECK_EXITS(child, 0);
}

int main(void) {
    reports();
    masks();
}
