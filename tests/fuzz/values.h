// Generators of numbers and pointers. Most of what they give is plausible, so that calls get past their first check.

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PAGE 4096L

// Calls may map, unmap and overwrite the arena as they like. Nothing else of the fuzzer's is within their reach.
#define ARENA 0x23450000L
#define ARENA_PAGES 32
#define AREA_BYTES (16 * PAGE)

static __thread uint64_t random_state;
// What calls read and what they write, each between unmapped pages.
static __thread char *inputs, *outputs;
static __thread long inputs_used;

// SplitMix64.
static uint64_t random_word(void) {
    uint64_t word = random_state += 0x9e3779b97f4a7c15;
    word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
    word = (word ^ word >> 27) * 0x94d049bb133111eb;
    return word ^ word >> 31;
}

static long below(long limit) { return random_word() % limit; }
static bool one_in(long odds) { return below(odds) == 0; }

#define LIST(...) (long[]){__VA_ARGS__}, COUNT(((long[]){__VA_ARGS__}))
static long one_of(const long *choices, long count) { return choices[below(count)]; }
#define ONE_OF(...) one_of(LIST(__VA_ARGS__))

// A value at which arithmetic goes wrong.
static long extreme(void) {
    uint64_t edge = ONE_OF(0, 0, 1L << 31, 1L << 32, LONG_MIN, LONG_MIN, 1L << 47, 1UL << below(64),
                           LONG_MAX / 1000000000, LONG_MAX / 1000, LONG_MAX / 8);
    uint64_t near = edge + ONE_OF(-1, -1, 0, 0, 1, -PAGE, -below(64));
    return one_in(8) ? -near : near;
}

static long usually(long value) { return one_in(12) ? extreme() : value; }
static long upto(long limit) { return usually(below(limit + 1)); }
static long number(void) { return ONE_OF(0, below(4), below(64), below(2 * PAGE), extreme(), extreme()); }
#define COMMAND(...) usually(ONE_OF(__VA_ARGS__))

static long some_of(const long *flags, long count) {
    long chosen = one_in(24) ? 1UL << below(32) : 0;
    for (long picks = below(4); picks > 0; picks--) chosen |= flags[below(count)];
    return chosen;
}
#define FLAGS(...) some_of(LIST(__VA_ARGS__))

static long bad_pointer(void) {
    return ONE_OF(0, 0, 1, -1, -PAGE, LONG_MAX, LONG_MIN, (1L << 47) - 8, (long)outputs + AREA_BYTES - below(24));
}

static long page(void) { return one_in(16) ? bad_pointer() : ARENA + below(ARENA_PAGES) * PAGE + one_in(24); }
static long pages(void) { return usually(below(6) * PAGE + one_in(8)); }

// Somewhere for a call to write.
static long out(void) {
    return one_in(16) ? bad_pointer() : one_in(8) ? ARENA + below(ARENA_PAGES * PAGE) : (long)outputs + below(8) * 8;
}

static long exactly(const void *value, long size) {
    if (inputs_used + size > AREA_BYTES) inputs_used = 0;
    char *place = memcpy(inputs + inputs_used, value, size);
    inputs_used += (size + 7) & ~7;
    return (long)place;
}

// A pointer to a copy of the value, in which a field may have been spoilt.
static long roughly(const void *value, long size) {
    if (one_in(24)) return bad_pointer();
    char *place = (char *)exactly(value, size);
    long width = ONE_OF(4, 8), spoilt = extreme();
    if (size >= width && one_in(6)) memcpy(place + below(size / width) * width, &spoilt, width);
    return (long)place;
}

#define EXACTLY(type, ...) exactly(&(type){__VA_ARGS__}, sizeof(type))
#define IN(type, ...) roughly(&(type){__VA_ARGS__}, sizeof(type))
#define THREE(type, ...) roughly((type[]){{__VA_ARGS__}, {__VA_ARGS__}, {__VA_ARGS__}}, 3 * sizeof(type))
#define WORDS(...) roughly((long[]){__VA_ARGS__}, sizeof((long[]){__VA_ARGS__}))
#define MAYBE(pointer) (one_in(3) ? 0 : (pointer))

// Stands in for any structure.
static long anything(void) {
    long words[24];
    for (size_t i = 0; i < COUNT(words); i++) {
        words[i] = ONE_OF(0, below(4), number(), below(4) << 32 | below(64), one_in(4) ? out() : 0);
    }
    return roughly(words, sizeof words);
}

static long text(const char *const *choices, long count) {
    const char *chosen = choices[below(count)];
    return one_in(32) ? bad_pointer() : exactly(chosen, strlen(chosen) + 1);
}
#define TEXT(...) text((const char *[]){__VA_ARGS__}, COUNT(((const char *[]){__VA_ARGS__})))
