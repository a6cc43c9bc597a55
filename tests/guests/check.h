// Assertions for C guests. One that fails says where and why on standard error, and ends the process with status 1.
#pragma once

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define FAIL(format, ...) \
    (fflush(stdout), dprintf(2, "%s:%d: check failed: " format "\n", __FILE__, __LINE__, ##__VA_ARGS__), _exit(1))

#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s (errno: %s)", #condition, strerror(errno)))

// Two integers or pointers are equal.
#define CHECK_EQ(actual, expected) \
    ({ \
        long actual_ = (long)(actual), expected_ = (long)(expected); \
        if (actual_ != expected_) \
            FAIL("%s is %ld, not %ld (errno: %s)", #actual, actual_, expected_, strerror(errno)); \
    })

// Two strings are equal.
#define CHECK_STR(actual, expected) \
    ({ \
        const char *actual_ = (actual), *expected_ = (expected); \
        if (!actual_ || strcmp(actual_, expected_)) \
            FAIL("%s is \"%s\", not \"%s\"", #actual, actual_ ? actual_ : "(null)", expected_); \
    })

// The call doesn't return -1 (or MAP_FAILED). Gives what it does return.
#define CHECK_OK(call) \
    ({ \
        __auto_type result_ = (call); \
        if ((long)result_ == -1) \
            FAIL("%s: %s", #call, strerror(errno)); \
        result_; \
    })

// The call returns -1 (or MAP_FAILED), with this errno.
#define CHECK_ERRNO(call, error) \
    ({ \
        errno = 0; \
        long returned_ = (long)(call); \
        if (returned_ != -1 || errno != (error)) \
            FAIL("%s gave %ld (errno: %s), not %s", #call, returned_, strerror(errno), #error); \
    })

// Waits for a child, which exits with this code, or dies of this signal.
#define CHECK_EXITS(child, code) CHECK_EQ(wait_status(child), (code) << 8)
#define CHECK_KILLED(child, signal) CHECK_EQ(wait_status(child), signal)

// A child's wait status, without the flag for a core dump. -1 if there is no such child.
static inline int wait_status(pid_t child) {
    int status;
    while (waitpid(child, &status, 0) < 0)
        if (errno != EINTR)
            return -1;
    return status & ~0x80;
}
