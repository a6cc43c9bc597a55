// Path resolution: links, dots, trailing slashes, limits, and ways between mounts.
#include "check.h"
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

static int same_file(const char *one, const char *other) {
    struct stat a, b;
    CHECK_OK(stat(one, &a));
    CHECK_OK(stat(other, &b));
    return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static void links_and_dots(void) {
    struct stat info;
    char text[16] = "";
    CHECK_OK(symlink("a/b", "deep"));
    CHECK_OK(symlink("loop", "loop"));
    CHECK_OK(symlink("a/made", "dangling"));
    CHECK(same_file("deep/..", "a") && same_file("./a//b/../b/./file", "deep/file"));
    CHECK_EQ(readlink("deep", text, 2), 2);
    CHECK_STR(text, "a/");
    CHECK_ERRNO(readlink("deep/", text, sizeof text), EINVAL);
    CHECK(lstat("deep", &info) == 0 && S_ISLNK(info.st_mode));
    CHECK(lstat("deep/", &info) == 0 && S_ISDIR(info.st_mode));
    CHECK_ERRNO(stat("loop", &info), ELOOP);
    CHECK_ERRNO(stat("a/b/file/", &info), ENOTDIR);
    CHECK_ERRNO(stat("a/b/file/..", &info), ENOTDIR);
    CHECK_ERRNO(stat("a/none/..", &info), ENOENT);
    CHECK_ERRNO(stat("", &info), ENOENT);
    CHECK_ERRNO(stat((char *)8, &info), EFAULT);
    CHECK_ERRNO(open("deep", O_RDONLY | O_NOFOLLOW), ELOOP);
    CHECK_ERRNO(open("dangling", O_CREAT | O_EXCL, 0600), EEXIST);
    CHECK_ERRNO(open("new/", O_CREAT, 0600), EISDIR);
    CHECK_ERRNO(open("a", O_WRONLY), EISDIR);
    close(CHECK_OK(open("dangling", O_CREAT, 0600)));
    CHECK_OK(access("a/made", F_OK));
}

static void limits(void) {
    char path[PATH_MAX + 1], name[16], previous[16] = "a";
    memset(path, 'n', sizeof path);
    path[NAME_MAX + 1] = 0;
    CHECK_ERRNO(mkdir(path, 0700), ENAMETOOLONG);
    CHECK_OK(mkdir(path + 1, 0700));
    memset(path, '/', sizeof path);
    path[PATH_MAX] = 0;
    CHECK_ERRNO(access(path, F_OK), ENAMETOOLONG);
    CHECK_OK(access(path + 1, F_OK));
    for (int i = 1; i <= 41; i++) {
        sprintf(name, "chain%d", i);
        CHECK_OK(symlink(previous, name));
        strcpy(previous, name);
    }
    CHECK_OK(access("chain40", F_OK));
    CHECK_ERRNO(access("chain41", F_OK), ELOOP);
}

static void between_mounts(void) {
    char here[PATH_MAX], path[2 * PATH_MAX];
    CHECK(getcwd(here, sizeof here));
    CHECK_OK(symlink("/dev", "to-dev"));
    CHECK_OK(symlink("/usr/bin", "to-bin"));
    CHECK_OK(symlink("/", "to-root"));
    CHECK(same_file("to-dev/null", "/dev/null") && same_file("to-bin/../..", "/") && same_file("to-root/..", "/"));
    CHECK(same_file("to-dev/shm/..", "/dev") && same_file("to-root/tmp/..", "/"));
    sprintf(path, "/usr/../dev/..%s/a", here);
    CHECK(same_file(path, "a"));

    // Climbing by descriptor reaches the root, and the way back is there.
    int directory = CHECK_OK(open("a/b", O_RDONLY));
    for (int i = 0; i < 40; i++) {
        int parent = CHECK_OK(openat(directory, "..", O_PATH));
        close(directory);
        directory = parent;
    }
    CHECK_OK(faccessat(directory, "dev/null", W_OK, 0));
    sprintf(path, "%s/a/b/file", here + 1);
    CHECK_OK(faccessat(directory, path, F_OK, 0));

    struct stat by_link, direct;
    int root = CHECK_OK(open("to-root", O_RDONLY));
    CHECK(fstat(root, &by_link) == 0 && stat("/", &direct) == 0 && by_link.st_ino == direct.st_ino);
    CHECK_OK(faccessat(root, "dev/null", W_OK, 0));

    // The second answer comes from the cache.
    for (int i = 0; i < 2; i++) {
        CHECK_ERRNO(access("/usr/bin/no such file", F_OK), ENOENT);
        CHECK_ERRNO(access("/usr/bin/env/", F_OK), ENOTDIR);
        CHECK_OK(access("/usr/bin/env", X_OK));
    }
}

static int open_with(int base, const char *path, int rules) {
    return syscall(SYS_openat2, base, path, &(struct open_how){.resolve = rules}, sizeof(struct open_how));
}

static void rules(void) {
    int a = CHECK_OK(open("a", O_PATH));
    CHECK_OK(symlink("/b/file", "a/absolute"));
    CHECK_OK(open_with(a, "b/../b/file", RESOLVE_BENEATH));
    CHECK_ERRNO(open_with(a, "../a", RESOLVE_BENEATH), EXDEV);
    CHECK_ERRNO(open_with(a, "absolute", RESOLVE_BENEATH), EXDEV);
    CHECK_OK(open_with(a, "../../absolute", RESOLVE_IN_ROOT));
    CHECK_ERRNO(open_with(AT_FDCWD, "deep/file", RESOLVE_NO_SYMLINKS), ELOOP);
    CHECK_ERRNO(open_with(AT_FDCWD, "/dev/null", RESOLVE_NO_XDEV), EXDEV);
    CHECK_OK(open_with(a, "b/file", RESOLVE_NO_XDEV));
    CHECK_ERRNO(open_with(a, "b", 1 << 20), EINVAL);
}

int main(void) {
    CHECK_OK(mkdir("a", 0755));
    CHECK_OK(mkdir("a/b/", 0755));
    close(CHECK_OK(creat("a/b/file", 0644)));
    links_and_dots();
    limits();
    between_mounts();
    rules();
}
