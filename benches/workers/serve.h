// A worker's side of the exchange that src/worker.rs describes.
#include "../../tests/guests/check.h"
#include <stdint.h>
#include <time.h>

static uint64_t now(void) {
    struct timespec time;
    CHECK_OK(clock_gettime(CLOCK_MONOTONIC, &time));
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

// `batch` repeats the operation as often as it is told.
static void serve(void (*batch)(uint64_t)) {
    uint64_t repeats = 1;
    do {
        uint64_t start = now();
        batch(repeats);
        CHECK_EQ(write(1, &(uint64_t){now() - start}, 8), 8);
    } while (read(0, &repeats, 8) == 8);
}
