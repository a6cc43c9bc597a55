// Nothing changes in a read-only mount or outside the mounts, and no mount can be moved.
// test: graphene-only
#include "check.h"
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

int main(void) {
    struct statvfs storage;
    char here[4096];
    CHECK_OK(symlink("/usr/bin", "bin"));
    const char *directories[] = {"/usr/bin", "bin"};
    for (int i = 0; i < 2; i++) {
        int bin = CHECK_OK(open(directories[i], O_RDONLY));
        CHECK_ERRNO(openat(bin, "env", O_WRONLY), EROFS);
        CHECK_ERRNO(openat(bin, "new", O_CREAT, 0644), EROFS);
        CHECK_ERRNO(mkdirat(bin, "new", 0755), EROFS);
        CHECK_ERRNO(unlinkat(bin, "env", 0), EROFS);
        CHECK_ERRNO(renameat(bin, "env", bin, "new"), EROFS);
        CHECK_ERRNO(fchmodat(bin, "env", 0755, 0), EROFS);
        CHECK_ERRNO(fchownat(bin, "env", -1, -1, 0), EROFS);
        CHECK_ERRNO(utimensat(bin, "env", NULL, 0), EROFS);
        CHECK_ERRNO(linkat(bin, "env", AT_FDCWD, "new", 0), EXDEV);
        CHECK_OK(openat(bin, "env", O_CREAT, 0644));
        CHECK(fstatvfs(bin, &storage) == 0 && storage.f_flag & ST_RDONLY);
    }
    CHECK(statvfs(".", &storage) == 0 && !(storage.f_flag & ST_RDONLY));
    CHECK_ERRNO(mkdir("/new", 0755), EROFS);
    CHECK_ERRNO(creat("/new", 0644), EROFS);
    CHECK(getcwd(here, sizeof here));
    CHECK(rmdir(here) == -1 && (errno == EBUSY || errno == EROFS));
}
