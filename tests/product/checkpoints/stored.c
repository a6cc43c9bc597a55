// The guest of the stored checkpoints. It moves to /tmp, so that they need no file of the host's. To add a version:
//
//   musl-gcc -static -Os -s stored.c -o stored && env -i graphene-run --name stored ./stored
//   graphene checkpoint stored -o version-N.ckpt
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/msg.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static int gate[2];

static void *wait_at_gate(void *result) {
    return (void *)read(gate[0], result, 1);
}

static void show(int from) {
    char text[16];
    printf("%.*s ", (int)read(from, text, sizeof text), text);
}

int main(int count, char **words) {
    if (count == 1) {
        int copy = open("/tmp/guest", O_WRONLY | O_CREAT, 0700);
        sendfile(copy, open(words[0], O_RDONLY | O_CLOEXEC), NULL, 1 << 20);
        return close(copy) || chdir("/tmp") || execl("/tmp/guest", "guest", "moved", NULL);
    }
    int piped[2], paired[2], status, file = open("note", O_RDWR | O_CREAT, 0600), poller = epoll_create1(0);
    struct { long type; char text[8]; } message = {1, "queue"};
    struct epoll_event event = {EPOLLIN, {.u32 = 42}};
    int queue = msgget(IPC_PRIVATE, 0600);
    sigset_t pending = {0};
    pthread_t thread;
    char byte;

    pipe(gate), pipe(piped), socketpair(AF_UNIX, SOCK_STREAM, 0, paired);
    write(file, "a file", 6), lseek(file, 2, SEEK_SET), write(piped[1], "pipe", 4), write(paired[0], "socket", 6);
    msgsnd(queue, &message, 6, 0), epoll_ctl(poller, EPOLL_CTL_ADD, piped[0], &event);
    sigaddset(&pending, SIGUSR1), sigprocmask(SIG_BLOCK, &pending, NULL), raise(SIGUSR1);
    if (!fork()) return wait_at_gate(&byte) ? 7 : 1;
    pthread_create(&thread, NULL, wait_at_gate, &byte);
    puts("ready"), fflush(stdout), getchar();

    event.data.u32 = message.text[0] = 0;
    write(gate[1], "..", 2), pthread_join(thread, NULL), wait(&status);
    epoll_wait(poller, &event, 1, 0), msgrcv(queue, &message, 8, 0, IPC_NOWAIT);
    show(file), show(piped[0]), show(paired[1]);
    printf("%s %u %d %d\n", message.text, event.data.u32, sigwaitinfo(&pending, NULL), WEXITSTATUS(status));
}
