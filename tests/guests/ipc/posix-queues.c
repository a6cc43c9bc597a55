// POSIX message queues: names, priorities, waits, readiness and mq_notify.
#include "check.h"
#include <fcntl.h>
#include <mqueue.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/ipc.h>
#include <sys/stat.h>
#include <time.h>

static char name[64], text[17];
static mqd_t queue;

static const char *take(unsigned *priority) {
    text[CHECK_OK(mq_receive(queue, text, 16, priority))] = 0;
    return text;
}

static int readiness(void) {
    struct pollfd entry = {queue, POLLIN | POLLOUT};
    CHECK_OK(poll(&entry, 1, 0));
    return entry.revents;
}

static pid_t send_from_child(const char *message) {
    pid_t child = fork();
    if (!child)
        usleep(10000), _exit(mq_send(queue, message, strlen(message), 0));
    return child;
}

static void naming(void) {
    snprintf(name, sizeof name, "/graphene-test-%x", ftok(".", 'q'));
    CHECK_ERRNO(mq_open(name, O_RDWR), ENOENT);
    CHECK_ERRNO(mq_open("/a/b", O_RDWR | O_CREAT, 0600, NULL), EACCES);
    CHECK_ERRNO(mq_open(name, O_RDWR | O_CREAT, 0600, &(struct mq_attr){.mq_maxmsg = 0, .mq_msgsize = 1}), EINVAL);
    umask(027);
    queue = CHECK_OK(mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0666, &(struct mq_attr){.mq_maxmsg = 3, .mq_msgsize = 16}));
    CHECK_ERRNO(mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0600, NULL), EEXIST);
    struct stat file;
    CHECK(fstat(queue, &file) == 0 && file.st_mode == (S_IFREG | 0640) && fcntl(queue, F_GETFD) == FD_CLOEXEC);
    mqd_t reader = CHECK_OK(mq_open(name, O_RDONLY | O_NONBLOCK));
    CHECK_ERRNO(mq_send(reader, "", 0, 0), EBADF);
    CHECK_ERRNO(mq_receive(reader, text, 16, 0), EAGAIN);
    CHECK_OK(mq_close(reader));
    // The rest uses a queue that has no name.
    CHECK_OK(mq_unlink(name));
    CHECK_ERRNO(mq_unlink(name), ENOENT);
}

static void priorities(void) {
    CHECK_EQ(readiness(), POLLOUT);
    CHECK(!mq_send(queue, "low", 3, 1) && !mq_send(queue, "high", 4, 9) && !mq_send(queue, "low too", 7, 1));
    CHECK_EQ(readiness(), POLLIN);
    CHECK_ERRNO(mq_send(queue, text, 17, 0), EMSGSIZE);
    CHECK_ERRNO(mq_send(queue, text, 1, 32768), EINVAL);
    CHECK_ERRNO(mq_receive(queue, text, 15, 0), EMSGSIZE);
    CHECK_ERRNO(mq_timedsend(queue, "", 0, 0, &(struct timespec){1}), ETIMEDOUT);
    unsigned priority;
    CHECK_STR(take(&priority), "high");
    CHECK_EQ(priority, 9);
    CHECK_STR(take(0), "low");
    CHECK_STR(take(0), "low too");
}

static void flags_are_shared(void) {
    pid_t child = fork();
    if (!child)
        _exit(mq_setattr(queue, &(struct mq_attr){.mq_flags = O_NONBLOCK}, 0));
    CHECK_EXITS(child, 0);
    CHECK_ERRNO(mq_receive(queue, text, 16, 0), EAGAIN);
    CHECK(fcntl(queue, F_GETFL) & O_NONBLOCK);
    CHECK_OK(fcntl(queue, F_SETFL, 0));
    struct mq_attr attributes;
    CHECK_OK(mq_getattr(queue, &attributes));
    CHECK(attributes.mq_flags == 0 && attributes.mq_maxmsg == 3 && attributes.mq_curmsgs == 0);
}

static void waits(void) {
    pid_t child = send_from_child("awaited");
    CHECK_STR(take(0), "awaited");
    CHECK_EXITS(child, 0);

    int epoll = CHECK_OK(epoll_create1(0));
    struct epoll_event event = {EPOLLIN | EPOLLET};
    CHECK_OK(epoll_ctl(epoll, EPOLL_CTL_ADD, queue, &event));
    child = send_from_child("polled");
    CHECK_EQ(epoll_wait(epoll, &event, 1, -1), 1);
    CHECK_EQ(epoll_wait(epoll, &event, 1, 0), 0);
    CHECK_STR(take(0), "polled");
    CHECK_EXITS(child, 0);
    close(epoll);
}

static void notification(void) {
    sigset_t wanted;
    sigemptyset(&wanted), sigaddset(&wanted, SIGUSR1), sigprocmask(SIG_BLOCK, &wanted, 0);
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1, .sigev_value.sival_int = 42};
    CHECK_OK(mq_notify(queue, &event));
    CHECK_ERRNO(mq_notify(queue, &event), EBUSY);
    pid_t child = send_from_child("news");
    siginfo_t info;
    CHECK_EQ(sigwaitinfo(&wanted, &info), SIGUSR1);
    CHECK(info.si_code == SI_MESGQ && info.si_pid == child && info.si_value.sival_int == 42);
    CHECK_EXITS(child, 0);
    take(0);

    // A request ends with its process.
    if (!(child = fork()))
        _exit(mq_notify(queue, &event));
    CHECK_EXITS(child, 0);
    CHECK(mq_notify(queue, &event) == 0 && mq_notify(queue, 0) == 0);
}

static int thread_ran[2];

static void on_message(union sigval value) { CHECK_EQ(write(thread_ran[1], &value.sival_int, 1), 1); }

static void notification_by_thread(void) {
    CHECK_OK(pipe(thread_ran));
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = on_message, .sigev_value.sival_int = 1};
    CHECK(mq_notify(queue, &event) == 0 && mq_notify(queue, 0) == 0);
    event.sigev_value.sival_int = 2;
    CHECK_OK(mq_notify(queue, &event));
    CHECK_EXITS(send_from_child("for a thread"), 0);
    char value;
    CHECK(read(thread_ran[0], &value, 1) == 1 && value == 2);
}

int main(void) {
    naming();
    priorities();
    flags_are_shared();
    waits();
    notification();
    notification_by_thread();
}
