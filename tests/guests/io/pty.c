// Ptys between processes: names, raw reads, hang-ups, and job control.
#include "check.h"
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <termios.h>

static int master, slave;
static char text[64];

static void open_pair(void) {
    master = CHECK_OK(posix_openpt(O_RDWR | O_NOCTTY));
    CHECK_ERRNO(open(ptsname(master), O_RDWR | O_NOCTTY), EIO);
    CHECK(grantpt(master) == 0 && unlockpt(master) == 0);
    slave = CHECK_OK(open(ptsname(master), O_RDWR | O_NOCTTY));
}

static void configure(tcflag_t toggled, cc_t least, cc_t time) {
    struct termios settings;
    CHECK_OK(tcgetattr(slave, &settings));
    settings.c_lflag ^= toggled;
    settings.c_cc[VMIN] = least, settings.c_cc[VTIME] = time;
    CHECK_OK(tcsetattr(slave, TCSANOW, &settings));
}

static int stop_signal(pid_t job) {
    int status;
    CHECK(waitpid(job, &status, WUNTRACED) == job && WIFSTOPPED(status));
    return WSTOPSIG(status);
}

static void raw_reads_and_closes(void) {
    open_pair();
    CHECK_STR(ttyname(slave), ptsname(master));
    configure(ICANON | ECHO, 0, 0);
    CHECK_EQ(read(slave, text, 8), 0);
    configure(0, 0, 1);
    CHECK_EQ(read(slave, text, 8), 0);
    configure(0, 5, 1);
    CHECK(write(master, "ab", 2) == 2 && read(slave, text, 8) == 2);

    static char flood[500000];
    pid_t child = CHECK_OK(fork());
    if (!child)
        _exit(write(slave, flood, sizeof flood) != sizeof flood);
    CHECK_OK(close(slave));
    long total = 0;
    for (long len; (len = read(master, flood, sizeof flood)) > 0;)
        total += len;
    CHECK(errno == EIO && total == sizeof flood);
    CHECK_EXITS(child, 0);

    slave = CHECK_OK(ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY));
    CHECK_EQ(poll(&(struct pollfd){master, POLLIN, 0}, 1, 0), 0);
    CHECK_OK(close(master));
    CHECK_EQ(read(slave, text, 1), 0);
    CHECK_ERRNO(write(slave, "x", 1), EIO);
}

// The new program neither closes its creator's master, nor keeps it open.
static void spawning(void) {
    pid_t child;
    open_pair();
    CHECK_OK(fcntl(master, F_SETFD, FD_CLOEXEC));
    posix_spawn_file_actions_t actions;
    CHECK(posix_spawn_file_actions_init(&actions) == 0 && posix_spawn_file_actions_adddup2(&actions, slave, 0) == 0);
    char *arguments[] = {"sh", "-c", "read line && echo $line >&0 && ! read line 2>/dev/null", NULL};
    configure(ECHO, 1, 0);
    CHECK_EQ(posix_spawnp(&child, "sh", &actions, NULL, arguments, environ), 0);
    CHECK(write(master, "a\n", 2) == 2 && read(master, text, 1) == 1 && text[0] == 'a');
    CHECK_OK(close(master));
    CHECK_EXITS(child, 0);
}

static pid_t start_job(void (*body)(void)) {
    pid_t job = CHECK_OK(fork());
    if (!job) {
        CHECK_OK(setpgid(0, 0));
        body();
        _exit(0);
    }
    setpgid(job, job);
    return job;
}

static void read_lines(void) {
    for (int tty = CHECK_OK(open("/dev/tty", O_RDWR)); read(tty, text, sizeof text) > 0;)
        raise(SIGSTOP);
}

static void print(void) { CHECK_EQ(write(slave, "x", 1), 1); }

static void act_as_shell(void) {
    int received;
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGWINCH);
    sigaddset(&awaited, SIGHUP);
    CHECK_OK(sigprocmask(SIG_SETMASK, &awaited, NULL));
    for (int number = SIGINT; number <= SIGTTOU; number++)
        signal(number, SIG_DFL);
    CHECK_OK(setsid());
    CHECK_ERRNO(open("/dev/tty", O_RDWR), ENXIO);
    open_pair();
    CHECK_ERRNO(tcgetpgrp(slave), ENOTTY);
    CHECK_OK(close(open(ptsname(master), O_RDWR)));
    CHECK(tcgetpgrp(slave) == getpid() && tcgetsid(master) == getpid());
    CHECK_OK(ioctl(master, TIOCSWINSZ, &(struct winsize){24, 80, 0, 0}));
    CHECK(sigwait(&awaited, &received) == 0 && received == SIGWINCH);

    CHECK_EXITS(start_job(print), 0);
    configure(TOSTOP, 1, 0);
    pid_t job = start_job(print);
    CHECK_EQ(stop_signal(job), SIGTTOU);
    CHECK_OK(kill(job, SIGKILL));
    CHECK_KILLED(job, SIGKILL);

    job = start_job(read_lines);
    CHECK_EQ(stop_signal(job), SIGTTIN);
    CHECK(tcsetpgrp(slave, job) == 0 && kill(job, SIGCONT) == 0 && write(master, "line\n", 5) == 5);
    CHECK_EQ(stop_signal(job), SIGSTOP);
    CHECK(kill(job, SIGCONT) == 0 && write(master, "\032", 1) == 1);
    CHECK_EQ(stop_signal(job), SIGTSTP);
    CHECK(kill(job, SIGCONT) == 0 && write(master, "\003", 1) == 1);
    CHECK_KILLED(job, SIGINT);

    CHECK_OK(close(master));
    CHECK(sigwait(&awaited, &received) == 0 && received == SIGHUP);
}

int main(void) {
    raw_reads_and_closes();
    spawning();
    pid_t shell = CHECK_OK(fork());
    if (!shell) {
        act_as_shell();
        _exit(0);
    }
    CHECK_EXITS(shell, 0);
}
