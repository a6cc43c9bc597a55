// How long locks last, across fork, execve and SCM_RIGHTS; and waits that can never end.
#include "check.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/socket.h>

static int open_file(void) { return CHECK_OK(open("locked", O_RDWR | O_CREAT, 0600)); }

static int lock_byte(int fd, int command, int byte) {
    return fcntl(fd, command, &(struct flock){.l_type = F_WRLCK, .l_start = byte, .l_len = 1});
}

static int is_flocked(void) {
    int fd = open_file(), refused = flock(fd, LOCK_EX | LOCK_NB) == -1;
    close(fd);
    return refused;
}

// The holder of a byte, or 0.
static pid_t holder(int fd, int byte) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
    CHECK_OK(fcntl(fd, F_GETLK, &lock));
    return lock.l_type == F_UNLCK ? 0 : lock.l_pid;
}

static void await_byte(int fd) { CHECK_EQ(read(fd, &(char){0}, 1), 1); }

// As in the shell's `flock 9`: a child locks a description, which its parent then holds.
static void description_outlives_its_locker(void) {
    int fd = open_file();
    pid_t child = fork();
    if (!child)
        _exit(flock(fd, LOCK_EX));
    CHECK_EXITS(child, 0);
    CHECK(is_flocked());
    if (!(child = fork()))
        pause();
    close(fd);
    CHECK(is_flocked());
    kill(child, SIGKILL);
    CHECK_KILLED(child, SIGKILL);
    CHECK(!is_flocked());
}

static void description_is_passed(void) {
    int ends[2];
    CHECK_OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    struct {
        struct cmsghdr header;
        int fd;
    } control = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    struct iovec byte = {&(char){0}, 1};
    struct msghdr message = {.msg_iov = &byte, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    pid_t child = fork();
    if (!child) {
        CHECK_OK(flock(control.fd = open_file(), LOCK_EX));
        CHECK_OK(sendmsg(ends[1], &message, 0));
        await_byte(ends[1]);
        _exit(0);
    }
    CHECK_OK(recvmsg(ends[0], &message, 0));
    CHECK_OK(write(ends[0], "", 1));
    CHECK_EXITS(child, 0);
    CHECK(is_flocked());
    close(control.fd);
    CHECK(!is_flocked());
}

static void record_lock_survives_exec(void) {
    int fd = open_file(), ends[2];
    CHECK_OK(pipe(ends));
    pid_t child = fork();
    if (!child) {
        CHECK_OK(lock_byte(fd, F_SETLK, 0));
        dup2(ends[1], 1), execlp("sh", "sh", "-c", "echo; exec sleep 60", NULL);
    }
    await_byte(ends[0]);
    CHECK_EQ(holder(fd, 0), child);
    kill(child, SIGKILL);
    CHECK_KILLED(child, SIGKILL);
    CHECK_EQ(holder(fd, 0), 0);
    close(fd);
}

// Each of three holds one byte and waits for the next. Exactly one is refused, and its end frees the others.
static void circle_of_waits(void) {
    int fd = open_file(), refusals = 0, gate[2];
    CHECK_OK(pipe(gate));
    for (int byte = 0; byte < 3; byte++) {
        if (!fork()) {
            CHECK_OK(lock_byte(fd, F_SETLK, byte));
            await_byte(gate[0]);
            int refused = lock_byte(fd, F_SETLKW, (byte + 1) % 3) == -1;
            CHECK(!refused || errno == EDEADLK);
            _exit(refused ? 2 : 0);
        }
        while (!holder(fd, byte))
            usleep(1000);
    }
    CHECK_OK(write(gate[1], "...", 3));
    for (int byte = 0; byte < 3; byte++)
        refusals += wait_status(-1);
    CHECK_EQ(refusals, 2 << 8);
}

int main(void) {
    description_outlives_its_locker();
    description_is_passed();
    record_lock_survives_exec();
    circle_of_waits();
}
