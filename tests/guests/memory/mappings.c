// mmap, mremap, mprotect, madvise, brk and the calls that look at pages.
#include "check.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum { PAGE = 4096, RW = PROT_READ | PROT_WRITE, ZEROS = MAP_PRIVATE | MAP_ANONYMOUS };

int main(void) {
    char *area = CHECK_OK(mmap(NULL, 8 * PAGE, RW, ZEROS, -1, 0));
    CHECK_ERRNO(mmap(area, PAGE, RW, ZEROS | MAP_FIXED_NOREPLACE, -1, 0), EEXIST);
    CHECK_ERRNO(mmap(area + 1, PAGE, RW, ZEROS | MAP_FIXED, -1, 0), EINVAL);
    CHECK_ERRNO(mmap(NULL, 0, RW, ZEROS, -1, 0), EINVAL);
    CHECK_ERRNO(mmap(NULL, PAGE, RW, MAP_ANONYMOUS, -1, 0), EINVAL);
    CHECK_ERRNO(mmap(NULL, 1UL << 50, RW, ZEROS, -1, 0), ENOMEM);
    CHECK_ERRNO(mmap(NULL, PAGE, RW, MAP_PRIVATE, 99, 0), EBADF);
    CHECK((unsigned long)CHECK_OK(mmap(NULL, PAGE, RW, ZEROS | MAP_32BIT, -1, 0)) < 1UL << 31);

    memset(area, 7, 8 * PAGE);
    CHECK_OK(munmap(area + 4 * PAGE, PAGE));
    CHECK_ERRNO(mprotect(area, 8 * PAGE, RW), ENOMEM);
    CHECK_ERRNO(msync(area, 8 * PAGE, MS_ASYNC), ENOMEM);
    CHECK_ERRNO(madvise(area + 3 * PAGE, 3 * PAGE, MADV_DONTNEED), ENOMEM);
    CHECK(area[2 * PAGE] == 7 && area[3 * PAGE] == 0 && area[5 * PAGE] == 0 && area[6 * PAGE] == 7);

    CHECK_EQ(mremap(area, 4 * PAGE, 5 * PAGE, 0), area);
    CHECK_ERRNO(mremap(area, PAGE, 2 * PAGE, 0), ENOMEM);
    char *moved = CHECK_OK(mremap(area, 2 * PAGE, 600 * PAGE, MREMAP_MAYMOVE));
    CHECK(moved != area && moved[PAGE] == 7 && moved[599 * PAGE] == 0);
    unsigned char present[2];
    CHECK_ERRNO(mincore(area, PAGE, present), ENOMEM);
    CHECK_OK(mincore(moved, 2 * PAGE, present));
    CHECK(present[0] & present[1] & 1);
    CHECK_EQ(mremap(moved, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, area), area);
    CHECK_EQ(area[0], 7);

    CHECK_OK(mlock(area, 1));
    CHECK_ERRNO(madvise(area, PAGE, MADV_DONTNEED), EINVAL);
    CHECK_OK(munlock(area, 1));

    int file = CHECK_OK(open("data", O_RDWR | O_CREAT, 0600));
    CHECK_EQ(pwrite(file, "text", 4, PAGE), 4);
    char *private = CHECK_OK(mmap(NULL, PAGE, RW, MAP_PRIVATE, file, PAGE));
    private[0] = 'n';
    char *view = CHECK_OK(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, open("data", O_RDONLY), PAGE));
    CHECK_STR(view, "text");
    CHECK_ERRNO(mprotect(view, PAGE, RW), EACCES);

    char *wiped = CHECK_OK(mmap(NULL, 3 * PAGE, RW, ZEROS, -1, 0)), *left_out = wiped + PAGE, *hidden = wiped + 2 * PAGE;
    *wiped = *hidden = 1;
    CHECK_OK(madvise(wiped, PAGE, MADV_WIPEONFORK));
    CHECK_OK(madvise(left_out, PAGE, MADV_DONTFORK));
    CHECK_OK(mprotect(hidden, PAGE, PROT_NONE));
    char *large = memset(CHECK_OK(mmap(NULL, 300 * PAGE, RW, ZEROS, -1, 0)), 9, 300 * PAGE);
    pid_t child = CHECK_OK(fork());
    if (child == 0) {
        CHECK_OK(madvise(large, PAGE, MADV_DONTNEED));
        char *grown = CHECK_OK(mremap(large + PAGE, 100 * PAGE, 200 * PAGE, MREMAP_MAYMOVE));
        CHECK(large[0] == 0 && grown[99 * PAGE] == 9 && grown[100 * PAGE] == 0 && large[299 * PAGE] == 9);
        CHECK_ERRNO(mincore(left_out, PAGE, present), ENOMEM);
        CHECK_OK(mprotect(hidden, PAGE, RW));
        CHECK(*wiped == 0 && *hidden == 1 && !strcmp(private, "next") && !strcmp(view, "text"));
        _exit(++private[0]);
    }
    CHECK_EXITS(child, 'o');
    CHECK_EQ(private[0], 'n');

    char *end = CHECK_OK(sbrk(3 * PAGE));
    end[2 * PAGE] = 1;
    sbrk(-3 * PAGE), sbrk(3 * PAGE);
    CHECK_EQ(end[2 * PAGE], 0);

    CHECK_OK(setrlimit(RLIMIT_AS, &(struct rlimit){1 << 28, 1 << 28}));
    CHECK_ERRNO(mmap(NULL, 1 << 28, PROT_NONE, ZEROS, -1, 0), ENOMEM);
}
