// Pipes and FIFOs: ends, capacity, SIGPIPE, and a long write that nothing but a signal handler cuts short.
#include "check.h"
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

static int ends[2];
static char big[1 << 20];
static volatile sig_atomic_t signals;

static void count(int number) {
    (void)number;
    signals++;
}

static void await_full_pipe(void) {
    while (poll(&(struct pollfd){ends[1], POLLOUT, 0}, 1, 0) == 1)
        usleep(1000);
}

static void basics(void) {
    struct stat status;
    char path[32];
    int unread;
    CHECK_OK(pipe2(ends, O_NONBLOCK));
    CHECK(fstat(ends[0], &status) == 0 && S_ISFIFO(status.st_mode) && status.st_uid == geteuid());
    CHECK_EQ(fcntl(ends[1], F_GETFL), O_WRONLY | O_NONBLOCK);
    CHECK_ERRNO(lseek(ends[0], 0, SEEK_CUR), ESPIPE);
    CHECK_ERRNO(pread(ends[0], big, 1, 0), ESPIPE);
    CHECK_ERRNO(pwrite(ends[0], big, 1, 0), ESPIPE);
    CHECK_ERRNO(write(ends[0], "x", 1), EBADF);
    CHECK_EQ(fcntl(ends[1], F_SETPIPE_SZ, 5000), 8192);
    CHECK_EQ(write(ends[1], big, sizeof big), 8192);
    CHECK_ERRNO(write(ends[1], big, 1), EAGAIN);
    CHECK(ioctl(ends[0], FIONREAD, &unread) == 0 && unread == 8192);

    sprintf(path, "/dev/fd/%d", ends[0]);
    int again = CHECK_OK(open(path, O_RDONLY));
    CHECK_OK(close(ends[0]));
    CHECK_EQ(read(again, big, sizeof big), 8192);
    CHECK_EQ(fcntl(again, F_GETFL) & O_NONBLOCK, 0);
    CHECK_OK(fcntl(again, F_SETFL, O_NONBLOCK));
    CHECK_ERRNO(read(again, big, 1), EAGAIN);
    CHECK_OK(close(again));
    signal(SIGPIPE, count);
    CHECK_ERRNO(write(ends[1], "x", 1), EPIPE);
    CHECK_EQ(signals, 1);
}

static void packets(void) {
    CHECK_OK(pipe2(ends, O_DIRECT));
    CHECK_EQ(write(ends[1], "one", 3) + write(ends[1], "three", 5), 8);
    CHECK_EQ(read(ends[0], big, 100), 3);
}

static void *write_all(void *unused) {
    (void)unused;
    return (void *)write(ends[1], big, sizeof big);
}

static void long_writes(void) {
    pthread_t writer;
    void *written;
    CHECK_OK(pipe(ends));
    CHECK_EQ(pthread_create(&writer, NULL, write_all, NULL), 0);
    await_full_pipe();
    pid_t child = CHECK_OK(fork());
    if (!child)
        _exit(0);
    CHECK_EXITS(child, 0);
    static char sink[4096];
    for (size_t left = sizeof big; left;)
        left -= CHECK_OK(read(ends[0], sink, sizeof sink));
    CHECK(pthread_join(writer, &written) == 0 && (size_t)written == sizeof big);

    signal(SIGUSR1, count);
    CHECK_EQ(pthread_create(&writer, NULL, write_all, NULL), 0);
    await_full_pipe();
    CHECK_EQ(pthread_kill(writer, SIGUSR1), 0);
    CHECK_EQ(pthread_join(writer, &written), 0);
    CHECK_EQ(written, fcntl(ends[1], F_GETPIPE_SZ));
}

static void fifo(void) {
    char directory[] = "/tmp/pipes-XXXXXX", text[8] = "";
    CHECK(mkdtemp(directory) && chdir(directory) == 0);
    CHECK_OK(mkfifo("fifo", 0600));
    CHECK_ERRNO(open("fifo", O_WRONLY | O_NONBLOCK), ENXIO);
    pid_t child = CHECK_OK(fork());
    if (!child)
        _exit(write(open("fifo", O_WRONLY), "hello", 5));
    int reader = CHECK_OK(open("fifo", O_RDONLY));
    CHECK_EXITS(child, 5);
    CHECK_EQ(read(reader, text, 7), 5);
    CHECK_EQ(read(reader, text, 7), 0);
    CHECK(unlink("fifo") == 0 && rmdir(directory) == 0);
}

int main(void) {
    basics();
    packets();
    long_writes();
    fifo();
}
