// sendfile, splice, vmsplice, copy_file_range and AIO move the right bytes, and the right offsets.
#include "check.h"
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <sys/eventfd.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

static char pattern[300000], back[sizeof pattern];

static int scratch_file(void) { return CHECK_OK(open("/tmp", O_TMPFILE | O_RDWR, 0600)); }

static void check_holds(int fd, size_t start, size_t len) {
    CHECK_EQ(pread(fd, back, sizeof back, 0), len);
    CHECK(!memcmp(back, pattern + start, len));
}

static void between_files(int source) {
    int target = scratch_file();
    off_t offset = 7, overlapping = 10;
    CHECK_EQ(sendfile(target, source, &offset, 1 << 30), sizeof pattern - 7);
    CHECK(offset == sizeof pattern && lseek(source, 0, SEEK_CUR) == 0);
    check_holds(target, 7, sizeof pattern - 7);

    target = scratch_file();
    CHECK_EQ(copy_file_range(source, NULL, target, NULL, 200000, 0), 200000);
    CHECK(lseek(source, 0, SEEK_CUR) == 200000 && lseek(target, 0, SEEK_CUR) == 200000);
    check_holds(target, 0, 200000);
    offset = 0;
    CHECK_ERRNO(copy_file_range(target, &offset, target, &overlapping, 11, 0), EINVAL);
    CHECK_ERRNO(splice(source, NULL, target, NULL, 1, 0), EINVAL);
}

// One thread moves more than a pipe holds, so no step may wait for room that only a later one makes.
static void through_pipes(int source) {
    int first[2], second[2], target = scratch_file();
    off_t from = 0, to = 0;
    CHECK(pipe(first) == 0 && pipe(second) == 0);
    CHECK_ERRNO(splice(first[0], NULL, target, NULL, 1, SPLICE_F_NONBLOCK), EAGAIN);
    CHECK_ERRNO(splice(first[0], &from, target, NULL, 1, 0), ESPIPE);
    CHECK_ERRNO(splice(first[0], NULL, first[1], NULL, 1, 0), EINVAL);
    while (CHECK_OK(splice(source, &from, first[1], NULL, 1 << 20, 0)) > 0)
        while (to < from) {
            CHECK_OK(splice(first[0], NULL, second[1], NULL, 1 << 20, 0));
            CHECK_OK(splice(second[0], NULL, target, &to, 1 << 20, 0));
        }
    check_holds(target, 0, sizeof pattern);

    long sent = CHECK_OK(vmsplice(first[1], &(struct iovec){pattern + 1, sizeof pattern - 1}, 1, 0));
    CHECK_ERRNO(tee(first[0], first[1], 1, 0), EINVAL);
    CHECK_ERRNO(tee(second[0], first[1], 1, SPLICE_F_NONBLOCK), EAGAIN);
    CHECK_EQ(tee(first[0], second[1], 1000, 0), 1000);
    CHECK(read(second[0], back, sizeof back) == 1000 && !memcmp(back, pattern + 1, 1000));
    CHECK_EQ(vmsplice(first[0], &(struct iovec){back, sizeof back}, 1, 0), sent);
    CHECK(sent > 0 && !memcmp(back, pattern + 1, sent));
}

static void through_a_socket(void) {
    int ends[2], pair[2];
    CHECK(pipe(ends) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    CHECK_ERRNO(splice(socket(AF_UNIX, SOCK_STREAM, 0), NULL, ends[1], NULL, 1, 0), EINVAL);
    CHECK_EQ(write(ends[1], pattern, 65536), 65536);
    for (long left = 65536; left;)
        left -= CHECK_OK(splice(ends[0], NULL, pair[0], NULL, left, 0));
    for (long done = 0; done < 65536;)
        done += CHECK_OK(read(ends[0], back + done, CHECK_OK(splice(pair[1], NULL, ends[1], NULL, 65536, 0))));
    CHECK(!memcmp(back, pattern, 65536));
}

static void asynchronously(int source) {
    aio_context_t context = 0;
    eventfd_t count;
    struct io_event events[2];
    int counter = CHECK_OK(eventfd(0, 0));
    struct iocb request = {.aio_data = 42, .aio_fildes = source, .aio_buf = (long)back, .aio_nbytes = 100};
    request.aio_offset = 5, request.aio_flags = IOCB_FLAG_RESFD, request.aio_resfd = counter;
    struct iocb bad = {.aio_fildes = 99}, *requests[] = {&request, &bad};
    CHECK_OK(syscall(SYS_io_setup, 4, &context));
    for (int round = 0; round < 300; round++) {
        CHECK_EQ(syscall(SYS_io_submit, context, 2, requests), 1);
        CHECK(eventfd_read(counter, &count) == 0 && count == 1);
        CHECK_EQ(syscall(SYS_io_getevents, context, 1, 2, events, NULL), 1);
        CHECK(events[0].data == 42 && events[0].res == 100 && !memcmp(back, pattern + 5, 100));
    }
    CHECK_ERRNO(syscall(SYS_io_submit, context, 1, requests + 1), EBADF);
    CHECK_EQ(syscall(SYS_io_getevents, context, 1, 2, events, &(struct timespec){0, 1000}), 0);
    CHECK_OK(syscall(SYS_io_destroy, context));
    CHECK_ERRNO(syscall(SYS_io_destroy, context), EINVAL);
}

int main(void) {
    int source = scratch_file();
    for (size_t index = 0; index < sizeof pattern; index++)
        pattern[index] = index % 251;
    CHECK_EQ(pwrite(source, pattern, sizeof pattern, 0), sizeof pattern);
    between_files(source);
    through_pipes(source);
    through_a_socket();
    asynchronously(source);
}
