// Modes, times, lengths, limits, extended attributes, memory files and devices.
#include "check.h"
#include <fcntl.h>
#include <linux/random.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

static struct stat about(const char *path) {
    struct stat info;
    CHECK_OK(lstat(path, &info));
    return info;
}

static void modes_and_times(void) {
    umask(027);
    close(CHECK_OK(creat("file", 0666)));
    CHECK_EQ(about("file").st_mode, S_IFREG | 0640);
    CHECK(about("file").st_uid == geteuid() && about("file").st_gid == getegid());
    CHECK_OK(chmod("file", 04755));
    CHECK_EQ(about("file").st_mode, S_IFREG | 04755);
    CHECK_OK(chown("file", -1, getegid()));
    CHECK_EQ(about("file").st_mode, S_IFREG | 0755);
    CHECK_OK(mkdir("shared", 0777));
    CHECK_OK(chmod("shared", 02755));
    CHECK_OK(mkdir("shared/inner", 0777));
    CHECK_EQ(about("shared/inner").st_mode, S_IFDIR | 02750);

    CHECK_OK(symlink("file", "link"));
    CHECK_OK(utimensat(AT_FDCWD, "link", (struct timespec[]){{1, 2}, {3, 4}}, 0));
    CHECK_OK(utimensat(AT_FDCWD, "link", (struct timespec[]){{0, UTIME_OMIT}, {9, 0}}, AT_SYMLINK_NOFOLLOW));
    CHECK_ERRNO(utimensat(AT_FDCWD, "link", (struct timespec[]){{0, -1}, {0, 0}}, 0), EINVAL);
    CHECK(about("file").st_atim.tv_nsec == 2 && about("file").st_mtime == 3 && about("link").st_mtime == 9);

    struct statx more;
    CHECK_OK(statx(AT_FDCWD, "link", 0, STATX_BASIC_STATS | STATX_MNT_ID, &more));
    CHECK(more.stx_ino == about("file").st_ino && more.stx_mtime.tv_nsec == 4 && more.stx_mask & STATX_MNT_ID);
    CHECK_EQ(makedev(more.stx_dev_major, more.stx_dev_minor), about("file").st_dev);
    CHECK_ERRNO(statx(AT_FDCWD, "link", AT_SYMLINK_FOLLOW, 0, &more), EINVAL);

    struct statfs storage;
    CHECK(statfs("file", &storage) == 0 && storage.f_blocks > 0 && storage.f_namelen == 255);
    CHECK(statfs("/proc", &storage) == 0 && storage.f_type == 0x9fa0);
}

static void handles(void) {
    struct { struct file_handle header; char bytes[MAX_HANDLE_SZ]; } found[3] = {0};
    const char *paths[] = {"file", "link", "shared"};
    int mount;
    for (int i = 0; i < 3; i++) {
        if (name_to_handle_at(AT_FDCWD, paths[i], &found[i].header, &mount, 0) < 0 && errno == EOPNOTSUPP)
            return; // The file system has none.
        CHECK_EQ(errno, EOVERFLOW);
        CHECK_OK(name_to_handle_at(AT_FDCWD, paths[i], &found[i].header, &mount, AT_SYMLINK_FOLLOW));
    }
    CHECK(!memcmp(&found[0], &found[1], sizeof *found) && memcmp(&found[0], &found[2], sizeof *found));
}

static volatile int exceeded;
static void count(int signal) { exceeded += signal == SIGXFSZ; }

static void lengths(void) {
    struct rlimit old;
    int file = CHECK_OK(open("file", O_WRONLY | O_APPEND));
    CHECK(truncate("link", 7) == 0 && about("file").st_size == 7);
    CHECK_ERRNO(truncate("shared", 0), EISDIR);
    signal(SIGXFSZ, count);
    CHECK_OK(getrlimit(RLIMIT_FSIZE, &old));
    CHECK_OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){10, old.rlim_max}));
    CHECK(write(file, "12345", 5) == 3 && exceeded == 0 && lseek(file, 0, SEEK_CUR) == 10);
    CHECK_ERRNO(write(file, "x", 1), EFBIG);
    CHECK_ERRNO(ftruncate(file, 11), EFBIG);
    CHECK_EQ(exceeded, 2);
    CHECK_OK(setrlimit(RLIMIT_FSIZE, &old));
}

static void extended_attributes(void) {
    char value[256];
    if (setxattr("link", "user.colour", "red", 3, XATTR_CREATE) < 0) {
        CHECK_EQ(errno, EOPNOTSUPP); // The file system has none.
        return;
    }
    CHECK_ERRNO(setxattr("file", "user.colour", "", 0, XATTR_CREATE), EEXIST);
    CHECK_ERRNO(lsetxattr("link", "user.colour", "", 0, 0), EPERM);
    CHECK_EQ(getxattr("file", "user.colour", NULL, 0), 3);
    CHECK_ERRNO(getxattr("file", "user.colour", value, 2), ERANGE);
    CHECK(getxattr("file", "user.colour", value, sizeof value) == 3 && !memcmp(value, "red", 3));
    CHECK(memmem(value, CHECK_OK(listxattr("file", value, sizeof value)), "user.colour", 12));
    CHECK_OK(removexattr("file", "user.colour"));
    CHECK_ERRNO(getxattr("file", "user.colour", value, sizeof value), ENODATA);
}

static void memory_files_and_devices(void) {
    char link[64], bytes[64] = "";
    int memory = CHECK_OK(memfd_create("notes", 0));
    CHECK(write(memory, "abc", 3) == 3 && lseek(memory, 0, SEEK_CUR) == 3);
    sprintf(link, "/proc/self/fd/%d", memory);
    CHECK_OK(readlink(link, bytes, sizeof bytes));
    CHECK_STR(bytes, "/memfd:notes (deleted)");

    CHECK_EQ(about("/dev/null").st_rdev, makedev(1, 3));
    CHECK_EQ(write(CHECK_OK(creat("/dev/null", 0644)), "abc", 3), 3);
    CHECK_ERRNO(write(CHECK_OK(open("/dev/full", O_WRONLY)), "x", 1), ENOSPC);
    CHECK(read(CHECK_OK(open("/dev/zero", O_RDONLY)), bytes, 64) == 64 && !memcmp(bytes, (char[64]){0}, 64));
    CHECK(read(CHECK_OK(open("/dev/urandom", O_RDONLY)), bytes, 64) == 64 && memcmp(bytes, (char[64]){0}, 64));
    int entropy = 0;
    CHECK(ioctl(CHECK_OK(open("/dev/random", O_RDONLY)), RNDGETENTCNT, &entropy) == 0 && entropy > 0);
    CHECK_EQ(write(CHECK_OK(open("/dev/stdout", O_WRONLY)), "done\n", 5), 5);
}

int main(void) {
    modes_and_times();
    handles();
    lengths();
    extended_attributes();
    memory_files_and_devices();
}
