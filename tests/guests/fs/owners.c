// A server starts as root, gives a directory to a worker, and drops to that user. Every process sees the same owners.
// test: needs root
#include "check.h"
#include <fcntl.h>
#include <grp.h>
#include <sys/stat.h>

enum { WORKER = 4321, STAFF = 765 };

static int belongs(const char *path, uid_t user, gid_t group) {
    struct stat info;
    CHECK_OK(lstat(path, &info));
    return info.st_uid == user && info.st_gid == group;
}

static void worker(int go) {
    char byte;
    CHECK_EQ(read(go, &byte, 1), 1);
    CHECK(setgroups(0, NULL) == 0 && setgid(STAFF) == 0 && setuid(WORKER) == 0);
    CHECK_ERRNO(open("secret", O_RDONLY), EACCES);
    CHECK_ERRNO(access("private/anything", F_OK), EACCES);
    CHECK_ERRNO(mkdir("new", 0755), EACCES);
    CHECK_ERRNO(chmod("secret", 0644), EPERM);
    CHECK_ERRNO(utimensat(AT_FDCWD, "secret", NULL, 0), EACCES);
    CHECK_ERRNO(unlink("sticky/roots"), EPERM);
    CHECK_ERRNO(chown("given", 0, 0), EPERM);
    CHECK_ERRNO(chroot("given"), EPERM);

    int file = CHECK_OK(open("given/file", O_RDWR | O_CREAT, 0600));
    CHECK(mkdir("given/directory", 0700) == 0 && symlink("file", "given/link") == 0);
    CHECK_OK(rename("given/file", "given/directory/file"));
    struct stat info;
    CHECK(fchmod(file, 04700) == 0 && write(file, "x", 1) == 1);
    CHECK(fstat(file, &info) == 0 && info.st_mode == (S_IFREG | 0700));
    int temporary = CHECK_OK(creat("sticky/mine", 0600));
    CHECK(unlink("sticky/mine") == 0 && fstat(temporary, &info) == 0 && info.st_uid == WORKER);
    exit(0);
}

static void root_overrides_modes(void) {
    CHECK_OK(mkdir("shut", 0));
    CHECK_EQ(write(CHECK_OK(creat("shut/file", 0)), "x", 1), 1);
    char byte;
    CHECK_EQ(read(CHECK_OK(open("shut/file", O_RDWR)), &byte, 1), 1);
    CHECK_ERRNO(access("shut/file", X_OK), EACCES);
    struct stat info;
    CHECK(stat("shut/file", &info) == 0 && info.st_mode == S_IFREG && stat("shut", &info) == 0 && info.st_mode == S_IFDIR);
    CHECK_OK(unlink("shut/file"));
}

static void a_new_root(void) {
    char path[16];
    CHECK(symlink("/link", "given/absolute") == 0 && chroot("given") == 0 && chdir("/../directory") == 0);
    CHECK_STR(getcwd(path, sizeof path), "/directory");
    CHECK_OK(rename("file", "../../file"));
    CHECK_OK(access("/absolute", F_OK));
    CHECK_ERRNO(access("/usr", F_OK), ENOENT);
}

int main(void) {
    int go[2];
    umask(0);
    CHECK(chmod(".", 0755) == 0 && mkdir("private", 0700) == 0 && mkdir("given", 0700) == 0 && mkdir("sticky", 01777) == 0);
    CHECK(creat("secret", 0600) >= 0 && creat("sticky/roots", 0666) >= 0 && pipe(go) == 0);
    pid_t child = CHECK_OK(fork());
    if (!child)
        worker(go[0]);
    CHECK_OK(chown("given", WORKER, STAFF));
    CHECK_EQ(write(go[1], "x", 1), 1);
    CHECK_EXITS(child, 0);
    CHECK(belongs("given/directory/file", WORKER, STAFF) && belongs("given/link", WORKER, STAFF));
    // A new file may get the inode of the worker's last.
    CHECK(creat("sticky/mine", 0600) >= 0 && belongs("sticky/mine", 0, 0));
    root_overrides_modes();
    a_new_root();
}
