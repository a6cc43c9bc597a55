// Watches report what another process does.
// test: needs FILE_WATCHES
#include "check.h"
#include <fcntl.h>
#include <poll.h>
#include <sys/inotify.h>
#include <sys/stat.h>

int main(void) {
    _Alignas(struct inotify_event) char records[4096];
    int watcher = CHECK_OK(inotify_init1(IN_NONBLOCK));
    int watch = CHECK_OK(inotify_add_watch(watcher, ".", IN_CREATE | IN_MODIFY | IN_MOVE | IN_DELETE | IN_ATTRIB));
    CHECK_ERRNO(inotify_add_watch(watcher, ".", IN_CREATE | IN_MASK_CREATE), EEXIST);
    CHECK_ERRNO(inotify_add_watch(watcher, "/dev/null", IN_CREATE | IN_ONLYDIR), ENOTDIR);
    CHECK_ERRNO(read(watcher, records, sizeof records), EAGAIN);
    pid_t child = CHECK_OK(fork());
    if (!child) {
        CHECK_EQ(write(CHECK_OK(creat("file", 0644)), "x", 1), 1);
        CHECK(chmod("file", 0600) == 0 && rename("file", "moved") == 0 && unlink("moved") == 0 && mkdir("new", 0755) == 0);
        exit(0);
    }
    CHECK_EQ(poll(&(struct pollfd){watcher, POLLIN}, 1, -1), 1);
    CHECK_EXITS(child, 0);
    CHECK_OK(inotify_rm_watch(watcher, watch));
    CHECK_ERRNO(inotify_rm_watch(watcher, watch), EINVAL);
    CHECK_ERRNO(read(watcher, records, 8), EINVAL);
    char *end = records + CHECK_OK(read(watcher, records, sizeof records));
    for (char *at = records; at < end;) {
        struct inotify_event *event = (void *)at;
        printf("%d %#x %s\n", event->wd, event->mask, event->len ? event->name : "");
        at += sizeof *event + event->len;
    }
    CHECK_OK(inotify_rm_watch(watcher, CHECK_OK(inotify_add_watch(watcher, "/", IN_CREATE))));
}
