// Making, moving and removing names, and what that does to files that are open.
#include "check.h"
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/syscall.h>

static void errors(void) {
    CHECK_OK(mkdir("full", 0755));
    CHECK_OK(mkdir("empty", 0755));
    CHECK_OK(mknod("full/file", S_IFREG | 0644, 0));
    CHECK_ERRNO(mkdir("full", 0755), EEXIST);
    CHECK_ERRNO(mkdir("/usr", 0755), EEXIST);
    CHECK_ERRNO(mkdir("/usr/bin", 0755), EEXIST);
    CHECK_ERRNO(mkdir("none/new", 0755), ENOENT);
    CHECK_ERRNO(symlink("x", "new/"), ENOENT);
    CHECK_ERRNO(symlink("", "new"), ENOENT);
    CHECK_ERRNO(rmdir("full"), ENOTEMPTY);
    CHECK_ERRNO(rmdir("empty/."), EINVAL);
    CHECK_ERRNO(rmdir("full/file"), ENOTDIR);
    CHECK_ERRNO(unlink("empty"), EISDIR);
    CHECK_ERRNO(unlink("full/file/"), ENOTDIR);
    CHECK_ERRNO(link("empty", "new"), EPERM);
    CHECK_ERRNO(link("/dev/null", "new"), EXDEV);
    CHECK_ERRNO(rename("full/file", "/dev/shm/never"), EXDEV);
    CHECK_ERRNO(rename("empty", "full"), ENOTEMPTY);
    CHECK_ERRNO(rename("full", "full/inside"), EINVAL);
    CHECK_ERRNO(rename("full/file", "empty"), EISDIR);
    CHECK_ERRNO(rename("full/file", "new/"), ENOTDIR);
    CHECK_ERRNO(renameat2(AT_FDCWD, "full", AT_FDCWD, "empty", RENAME_NOREPLACE), EEXIST);
    CHECK_OK(renameat2(AT_FDCWD, "full", AT_FDCWD, "empty", RENAME_EXCHANGE));
    CHECK_OK(access("empty/file", F_OK));
}

static void a_file_is_its_inode(void) {
    char path[PATH_MAX], byte;
    struct stat info;
    int top = CHECK_OK(open(".", O_PATH));
    CHECK_OK(mkdir("old", 0755));
    CHECK_OK(chdir("old"));
    int file = CHECK_OK(open("file", O_RDWR | O_CREAT, 0644));
    CHECK_OK(renameat(top, "old", top, "full/moved"));
    CHECK(getcwd(path, sizeof path));
    CHECK_STR(strstr(path, "/full/"), "/full/moved");
    // The old path leads there again, but through a link.
    CHECK_OK(symlinkat("full/moved", top, "old"));
    CHECK(getcwd(path, sizeof path));
    CHECK_STR(strstr(path, "/full/"), "/full/moved");
    CHECK_OK(link("file", "../second"));
    CHECK(fstat(file, &info) == 0 && info.st_nlink == 2);
    CHECK(unlink("file") == 0 && unlink("../second") == 0);
    CHECK(write(file, "x", 1) == 1 && pread(file, &byte, 1, 0) == 1 && fchmod(file, 0600) == 0);
    CHECK(fstat(file, &info) == 0 && info.st_nlink == 0 && info.st_mode == (S_IFREG | 0600));
    CHECK_OK(rmdir("../moved"));
    CHECK(!getcwd(path, sizeof path) && errno == ENOENT);
    CHECK_ERRNO(creat("file", 0644), ENOENT);
    CHECK_OK(fchdir(top));
}

static void unnamed_files_and_magic_links(void) {
    char link[64], text[PATH_MAX] = "";
    int file = CHECK_OK(open(".", O_TMPFILE | O_RDWR, 0640));
    CHECK_EQ(write(file, "data", 4), 4);
    sprintf(link, "/proc/self/fd/%d", file);
    CHECK_EQ(read(CHECK_OK(open(link, O_RDONLY)), text, sizeof text), 4);
    CHECK_OK(linkat(AT_FDCWD, link, AT_FDCWD, "named", AT_SYMLINK_FOLLOW));

    int path_only = CHECK_OK(open("named", O_PATH));
    CHECK_ERRNO(read(path_only, text, 1), EBADF);
    CHECK_ERRNO(fchmod(path_only, 0600), EBADF);
    CHECK(rename("named", "renamed") == 0);
    sprintf(link, "/dev/fd/%d", path_only);
    text[CHECK_OK(readlink(link, text, sizeof text - 1))] = 0;
    CHECK_STR(strrchr(text, '/'), "/renamed");
    CHECK_OK(unlink("renamed"));
    text[CHECK_OK(readlink(link, text, sizeof text - 1))] = 0;
    CHECK(strstr(text, " (deleted)"));
    CHECK_OK(truncate(link, 1));
    CHECK_EQ(lseek(file, 0, SEEK_END), 1);
}

static int count_entries(const char *path, const char *wanted) {
    DIR *directory = opendir(path);
    int count = 0;
    CHECK(directory);
    for (struct dirent *entry; (entry = readdir(directory));)
        count += !wanted || !strcmp(entry->d_name, wanted);
    closedir(directory);
    return count;
}

static void listings(void) {
    char records[256], here[PATH_MAX];
    CHECK_EQ(count_entries("empty", NULL), 3);
    CHECK(count_entries("/", "dev") == 1 && count_entries("/", "..") == 1 && count_entries("/dev", "shm") == 1);
    CHECK(getcwd(here, sizeof here));
    CHECK_EQ(count_entries("..", strrchr(here, '/') + 1), 1);

    const char *paths[] = {"empty", "/dev"};
    for (int i = 0; i < 2; i++) {
        int directory = CHECK_OK(open(paths[i], O_RDONLY));
        CHECK_ERRNO(read(directory, records, 1), EISDIR);
        CHECK_ERRNO(syscall(SYS_getdents64, directory, records, 8), EINVAL);
        CHECK(syscall(SYS_getdents64, directory, records, sizeof records) > 0);
        struct dirent64 first;
        memcpy(&first, records, 32);
        CHECK_EQ(lseek(directory, 0, SEEK_SET), 0);
        CHECK(syscall(SYS_getdents, directory, records, sizeof records) > 0);
        CHECK_STR(records + 18, first.d_name);
        CHECK_EQ(records[first.d_reclen - 1], first.d_type);
    }
}

static void fifos(void) {
    char byte;
    CHECK_OK(mkfifo("fifo", 0600));
    CHECK_ERRNO(open("fifo", O_WRONLY | O_NONBLOCK), ENXIO);
    int reader = CHECK_OK(open("fifo", O_RDONLY | O_NONBLOCK)), writer = CHECK_OK(open("fifo", O_WRONLY));
    CHECK(write(writer, "x", 1) == 1 && close(writer) == 0);
    CHECK(read(reader, &byte, 1) == 1 && read(reader, &byte, 1) == 0);
}

int main(void) {
    errors();
    a_file_is_its_inode();
    unnamed_files_and_magic_links();
    listings();
    fifos();
}
