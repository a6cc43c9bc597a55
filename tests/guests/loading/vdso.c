// The vDSO is a library like Linux's, whose functions are found by name and version.
#include "check.h"
#include <dlfcn.h>
#include <time.h>

int main(void) {
    void *vdso = dlopen("linux-vdso.so.1", RTLD_NOW | RTLD_NOLOAD);
    CHECK(vdso);
    int (*get_time)(clockid_t, struct timespec *) = dlvsym(vdso, "__vdso_clock_gettime", "LINUX_2.6");
    CHECK(get_time);
    CHECK(!dlvsym(vdso, "__vdso_clock_gettime", "LINUX_0.1"));

    struct timespec now;
    CHECK_EQ(get_time(CLOCK_REALTIME, &now), 0);
    CHECK(labs(time(NULL) - now.tv_sec) < 60);
    CHECK_EQ(get_time(12345, &now), -EINVAL);
}
