// Processes that share an open file share its offset, and never write over or read each other's bytes.
#include "check.h"
#include <fcntl.h>

enum { WORKERS = 3, RECORDS = 100 };

static void *volatile nowhere = (void *)8;

static void each_worker(int file, int (*work)(int file, char mark), int total) {
    pid_t workers[WORKERS];
    for (int i = 0; i < WORKERS; i++)
        if (!(workers[i] = CHECK_OK(fork())))
            _exit(work(file, 'a' + i));
    for (int i = 0; i < WORKERS; i++)
        total -= WEXITSTATUS(wait_status(workers[i]));
    CHECK_EQ(total, 0);
}

static int write_marks(int file, char mark) {
    for (int i = 0; i < RECORDS; i++)
        CHECK_EQ(write(file, (char[]){mark, mark}, 2), 2);
    return RECORDS;
}

static int count_triples(int file, char mark) {
    char bytes[6];
    int count = 0;
    for (; CHECK_OK(read(file, bytes, 6)); count++)
        CHECK(bytes[0] && bytes[0] == bytes[1]);
    return count;
}

int main(void) {
    int file = CHECK_OK(open("file", O_RDWR | O_CREAT, 0644));
    each_worker(file, write_marks, WORKERS * RECORDS);
    CHECK_ERRNO(write(file, nowhere, 1), EFAULT);
    CHECK_EQ(lseek(file, 0, SEEK_CUR), 2 * WORKERS * RECORDS);
    CHECK_EQ(lseek(file, 0, SEEK_SET), 0);
    each_worker(file, count_triples, RECORDS);

    // This file is opened on the host only when it has to be.
    char magic[3];
    int program = CHECK_OK(open("/usr/bin/env", O_RDONLY));
    pid_t child = CHECK_OK(fork());
    if (!child)
        _exit(read(program, magic, 1));
    CHECK_EXITS(child, 1);
    CHECK(read(program, magic, 3) == 3 && !memcmp(magic, "ELF", 3));
}
