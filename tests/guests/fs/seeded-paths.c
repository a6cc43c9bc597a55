// Calls on random paths, through a random tangle of directories and links. SEEDS=0..1000 is the long mode.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PICK(choices) choices[rand() % (sizeof choices / sizeof *choices)]
// The work starts this deep, so that `..` doesn't lead out of the test's own tree.
enum { STEPS = 1500, HELD = 4, DEPTH = 200 };

static void path(char *text) {
    static const char *names[] = {"a", "a", "a", "b", "b", "c", ".", "../a", "../b", "a/..", "b/."};
    static const int lengths[] = {1, 1, 1, 1, 2, 2, 3};
    *text = 0;
    for (int left = PICK(lengths); left--;) {
        strcat(text, PICK(names));
        strcat(text, left ? (rand() % 8 ? "/" : "//") : (rand() % 8 ? "" : "/"));
    }
}

static void step(int *held) {
    static const int flags[] = {O_RDONLY, O_PATH, O_PATH | O_NOFOLLOW, O_NOFOLLOW, O_DIRECTORY, O_WRONLY | O_CREAT,
                                O_WRONLY | O_CREAT | O_EXCL};
    char first[64], second[64], text[64];
    int kind = rand() % 12, base = held[rand() % HELD], other = held[rand() % HELD], option = rand() % 2, result;
    struct stat info = {0};
    path(first);
    path(second);
    switch (kind) {
    case 0: case 1: result = mkdirat(base, first, 0755); break;
    case 2: result = symlinkat(second, base, first); break;
    case 3: result = linkat(base, first, other, second, option ? AT_SYMLINK_FOLLOW : 0); break;
    case 4: result = renameat(base, first, other, second); break;
    case 5: case 6: result = unlinkat(base, first, option ? AT_REMOVEDIR : 0); break;
    case 7: result = (int)readlinkat(base, first, text, sizeof text); break;
    case 8: case 9: result = fstatat(base, first, &info, option ? AT_SYMLINK_NOFOLLOW : 0); break;
    default:
        option = PICK(flags);
        result = openat(base, first, option, 0644);
    }
    int error = result < 0 ? errno : 0, place = 1 + rand() % (HELD - 1);
    if (kind >= 10 && result >= 0 && !fstat(result, &info)) {
        if (S_ISDIR(info.st_mode) && !strstr(first, "..")) dup2(result, held[place]);
        result = close(result);
    }
    printf("%d %o %s %s: %d %d %o\n", kind, option, first, second, result, error, info.st_mode & S_IFMT);
}

int main(void) {
    unsigned seed = 0, end = 2;
    if (getenv("SEEDS") && sscanf(getenv("SEEDS"), "%u..%u", &seed, &end) != 2) return 1;
    int top = open(".", O_PATH);
    for (; seed < end; seed++) {
        char name[16];
        int held[HELD];
        snprintf(name, sizeof name, "%u", seed);
        if (fchdir(top) || mkdir(name, 0755) || chdir(name)) return 1;
        for (int level = 0; level < DEPTH; level++)
            if (mkdir("d", 0755) || chdir("d")) return 1;
        for (int index = 0; index < HELD; index++) held[index] = open(".", O_PATH);
        srand(seed);
        for (int count = 0; count < STEPS; count++) step(held);
        for (int index = 0; index < HELD; index++) close(held[index]);
    }
}
