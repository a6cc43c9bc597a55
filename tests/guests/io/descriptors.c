// Descriptors name open files: what dup and fork share, what they don't, and how transfers refuse bad arguments.
#include "check.h"
#include <fcntl.h>
#include <limits.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

static void *volatile const unmapped = (void *)8;

static int scratch_file(void) {
    char path[] = "/tmp/descriptors-XXXXXX";
    int fd = CHECK_OK(mkstemp(path));
    CHECK_OK(unlink(path));
    return fd;
}

static void numbers(void) {
    int fd = scratch_file();
    CHECK_EQ(fcntl(fd, F_DUPFD_CLOEXEC, 100), 100);
    CHECK_EQ(fcntl(fd, F_DUPFD, 100), 101);
    CHECK_EQ(fcntl(100, F_GETFD), FD_CLOEXEC);
    CHECK_EQ(dup2(100, 100), 100);
    CHECK_EQ(fcntl(100, F_GETFD), FD_CLOEXEC);
    CHECK_EQ(dup2(101, 100), 100);
    CHECK_EQ(fcntl(100, F_GETFD), 0);
    CHECK_ERRNO(dup3(100, 100, 0), EINVAL);
    CHECK_ERRNO(dup2(99, 100), EBADF);
    CHECK_ERRNO(dup2(fd, -1), EBADF);
    CHECK_OK(syscall(SYS_close_range, 101, ~0u, CLOSE_RANGE_CLOEXEC));
    CHECK_EQ(fcntl(101, F_GETFD), FD_CLOEXEC);
    CHECK_OK(syscall(SYS_close_range, 100, ~0u, 0));
    CHECK_ERRNO(close(101), EBADF);

    struct rlimit limit;
    CHECK_OK(getrlimit(RLIMIT_NOFILE, &limit));
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){fd + 1, limit.rlim_max}));
    CHECK_ERRNO(dup(fd), EMFILE);
    CHECK_ERRNO(fcntl(fd, F_DUPFD, fd + 1), EINVAL);
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &limit));
    CHECK_ERRNO(pipe(unmapped), EFAULT);
    CHECK_EQ(dup(fd), fd + 1);
}

static void transfers(void) {
    int fd = scratch_file(), unread;
    char first[3] = "", second[8] = "";
    struct iovec out[] = {{"ab", 2}, {NULL, 0}, {"cdef", 4}}, in[] = {{first, 2}, {second, 7}};
    CHECK_EQ(writev(fd, out, 3), 6);
    CHECK_EQ(pwritev2(fd, out, 1, 6, RWF_DSYNC), 2);
    CHECK_EQ(lseek(fd, -5, SEEK_CUR), 1);
    CHECK_OK(ioctl(fd, FIONREAD, &unread));
    CHECK_EQ(unread, 7);
    CHECK_EQ(preadv2(fd, in, 2, -1, 0), 7);
    CHECK_STR(first, "bc");
    CHECK_STR(second, "defab");
    CHECK_EQ(lseek(fd, 0, SEEK_CUR), 8);
    CHECK_ERRNO(pread(fd, first, 1, -1), EINVAL);
    CHECK_ERRNO(pread(fd, first, 2, LONG_MAX), EINVAL);
    CHECK_ERRNO(pread(fd, unmapped, 1, 0), EFAULT);
    CHECK_ERRNO(writev(fd, unmapped, 1), EFAULT);
    CHECK_ERRNO(syscall(SYS_readv, fd, in, 1025), EINVAL);
    CHECK_ERRNO(preadv2(fd, in, 1, 0, 1 << 30), EOPNOTSUPP);
    CHECK_ERRNO(lseek(fd, 0, 9), EINVAL);
}

static void storage(void) {
    int fd = scratch_file();
    struct stat status;
    char byte;
    CHECK_EQ(write(fd, "x", 1), 1);
    CHECK_OK(fallocate(fd, 0, 0, 8192));
    CHECK_OK(fallocate(fd, FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE, 0, 1 << 20));
    CHECK_OK(fstat(fd, &status));
    CHECK_EQ(status.st_size, 8192);
    CHECK(pread(fd, &byte, 1, 0) == 1 && byte == 0);
    CHECK_ERRNO(fallocate(fd, FALLOC_FL_PUNCH_HOLE, 0, 1), EOPNOTSUPP);
    CHECK_OK(ftruncate(fd, 5));
    CHECK_EQ(lseek(fd, 0, SEEK_END), 5);
    CHECK_ERRNO(ftruncate(fd, -1), EINVAL);
    CHECK_OK(fsync(fd));
    CHECK_OK(sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER));
    CHECK_EQ(posix_fadvise(fd, 0, 0, 99), EINVAL);
}

static void shared_with_a_child(void) {
    int fd = scratch_file(), ends[2];
    char text[8] = "";
    CHECK_OK(pipe(ends));
    pid_t child = CHECK_OK(fork());
    if (!child) {
        CHECK_EQ(write(fd, "child", 5), 5);
        CHECK_OK(fcntl(fd, F_SETFL, O_APPEND));
        CHECK_OK(ioctl(ends[0], FIONBIO, &(int){1}));
        CHECK_OK(ioctl(fd, FIOCLEX));
        _exit(0);
    }
    CHECK_EXITS(child, 0);
    CHECK_EQ(lseek(fd, 0, SEEK_CUR), 5);
    CHECK_ERRNO(read(ends[0], text, 1), EAGAIN);
    CHECK_EQ(fcntl(fd, F_GETFD), 0);
    CHECK_EQ(fcntl(fd, F_GETFL) & (O_ACCMODE | O_APPEND), O_RDWR | O_APPEND);
    CHECK_EQ(lseek(fd, 0, SEEK_SET), 0);
    CHECK_EQ(write(fd, "!", 1), 1);
    CHECK_EQ(pread(fd, text, 7, 0), 6);
    CHECK_STR(text, "child!");
}

int main(void) {
    numbers();
    transfers();
    storage();
    shared_with_a_child();
}
