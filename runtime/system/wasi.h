/* WebAssembly, which has one thread and no shared libraries. */
#ifndef FL_SYSTEM_WASI_H
#define FL_SYSTEM_WASI_H

#include <time.h>

#define SYSTEM_MAPS_LAZILY 0
#define SYSTEM_HAS_ONE_THREAD 1

static inline uint64_t system_clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

static inline void system_yield(void) {}

static inline void system_nap(void) {}

static inline void *system_map(size_t bytes) {
    void *memory = NULL;
    return posix_memalign(&memory, 64, bytes) == 0 ? memory : NULL;
}

static inline void system_unmap(void *memory, size_t bytes) {
    (void)bytes;
    free(memory);
}

static inline void system_on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    (void)before, (void)in_parent, (void)in_child;
}

#endif
