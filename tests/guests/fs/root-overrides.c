// Several processes of root's use a file and a directory whose modes shut out their owner.
// test: needs root
#include "check.h"
#include <fcntl.h>
#include <sys/stat.h>

enum { WORKERS = 3, ROUNDS = 200 };

int main(void) {
    CHECK_OK(close(CHECK_OK(creat("file", 0444))));
    CHECK_OK(mkdir("folder", 0555));
    pid_t workers[WORKERS];
    for (int i = 0; i < WORKERS; i++) {
        if ((workers[i] = CHECK_OK(fork()))) continue;
        char inside[] = "folder/a", outside[] = "a";
        inside[7] += i, outside[0] += i;
        for (int round = 0; round < ROUNDS; round++) {
            CHECK_OK(close(CHECK_OK(open("file", O_WRONLY))));
            CHECK_OK(mkdir(inside, 0555));
            CHECK_OK(rename(inside, outside));
            CHECK_OK(rmdir(outside));
        }
        exit(0);
    }
    for (int i = 0; i < WORKERS; i++) CHECK_EXITS(workers[i], 0);
    struct stat info;
    CHECK(stat("file", &info) == 0 && (info.st_mode & 0777) == 0444);
    CHECK(stat("folder", &info) == 0 && (info.st_mode & 0777) == 0555);
}
