/* All that the runtime asks of a compiler and an operating system. Each part includes this before anything else.
 *
 * A system's file gives these, as static inline functions:
 *   system_clock_ns  system_yield  system_nap  system_cpu_count  system_map  system_unmap  system_on_fork
 *   system_thread_start  system_thread_join  system_gate_*  system_library  system_symbol
 * A gate is a mutex with a condition variable.
 */
#ifndef FL_SYSTEM_H
#define FL_SYSTEM_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE 1
#endif
#define FL_NO_HALIDE_HEADER

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(_WIN32)
#include "win32.h"
#elif defined(__wasm__)
#include "wasi.h"
#else
#include "posix.h"
#endif

#include "../forgeline_internal.h"

#define THREAD_LOCAL __thread
#define CACHE_LINE 64
#define CACHE_ALIGNED __attribute__((aligned(CACHE_LINE)))
#define PRINTF_LIKE(format_position) __attribute__((format(printf, format_position, format_position + 1)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define ATOMIC_LOAD(place) __atomic_load_n(place, __ATOMIC_SEQ_CST)
#define ATOMIC_STORE(place, value) __atomic_store_n(place, value, __ATOMIC_SEQ_CST)
/* For a value that orders nothing but what was written before it. */
#define ATOMIC_PUBLISH(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)
/* These return the old value. */
#define ATOMIC_SWAP(place, value) __atomic_exchange_n(place, value, __ATOMIC_SEQ_CST)
#define ATOMIC_ADD(place, value) __atomic_fetch_add(place, value, __ATOMIC_SEQ_CST)
#define ATOMIC_OR(place, value) __atomic_fetch_or(place, value, __ATOMIC_SEQ_CST)
#define ATOMIC_AND(place, value) __atomic_fetch_and(place, value, __ATOMIC_SEQ_CST)
#define ATOMIC_REPLACE(place, expected, value)                                                                         \
    __atomic_compare_exchange_n(place, expected, value, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)

static inline void cpu_pause(void) {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb"); /* `yield` takes no time on most cores */
#endif
}

/* Zero is unlocked, so a lock needs no set-up, and the child of a fork may simply release it. */
typedef int lock_t;

static inline void lock_acquire(lock_t *lock) {
    enum { SPINS = 100, YIELDS = 200 };
    for (int attempt = 0; ATOMIC_LOAD(lock) || ATOMIC_SWAP(lock, 1); attempt += attempt < SPINS + YIELDS) {
        if (attempt < SPINS) {
            cpu_pause();
        } else if (attempt < SPINS + YIELDS) {
            system_yield();
        } else {
            system_nap();
        }
    }
}

static inline void lock_release(lock_t *lock) {
    ATOMIC_PUBLISH(lock, 0);
}

/* `multiple` is a power of two. */
static inline uint64_t round_up(uint64_t value, uint64_t multiple) {
    return (value + multiple - 1) & ~(multiple - 1);
}

#endif
