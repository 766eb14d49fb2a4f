/* Linux, Android, macOS and iOS.
 *
 * Without the NDK, Android's runtime is compiled against musl's headers. So nothing here may depend on what differs
 * between the two C libraries, such as errno or the names that sysconf takes.
 */
#ifndef FL_SYSTEM_POSIX_H
#define FL_SYSTEM_POSIX_H

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#if defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

/* Pages that are mapped but never touched cost nothing. */
#define SYSTEM_MAPS_LAZILY (UINTPTR_MAX > UINT32_MAX)

static inline uint64_t system_clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

static inline void system_yield(void) {
    sched_yield();
}

static inline void system_nap(void) {
    usleep(100);
}

/* In a container, threads beyond its share of the CPUs would only spend that share on waiting. */
static inline int within_cpu_quota(int count) {
    char line[64], *rest = NULL;
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "r");
    if (!file) return count;
    const long quota = fgets(line, sizeof line, file) ? strtol(line, &rest, 10) : 0;
    const long period = quota > 0 ? strtol(rest, NULL, 10) : 0;
    fclose(file);
    return period > 0 && (quota - 1) / period < count ? (int)((quota - 1) / period) + 1 : count;
}

static inline int system_cpu_count(void) {
    int count = 0;
#ifdef __APPLE__
    size_t size = sizeof count;
    sysctlbyname("hw.activecpu", &count, &size, NULL, 0);
#else
    unsigned long allowed[128] = {0};
    sched_getaffinity(0, sizeof allowed, (void *)allowed);
    for (size_t word = 0; word < sizeof allowed / sizeof allowed[0]; word++) {
        count += __builtin_popcountl(allowed[word]);
    }
    count = within_cpu_quota(count);
#endif
    return count > 0 ? count : 1;
}

static inline void *system_map(size_t bytes) {
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static inline void system_unmap(void *memory, size_t bytes) {
    munmap(memory, bytes);
}

static inline void system_on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    pthread_atfork(before, in_parent, in_child);
}

typedef pthread_t system_thread_t;
#define SYSTEM_THREAD_RESULT void *

static inline int system_thread_start(system_thread_t *thread, size_t stack_bytes, void *(*body)(void *), void *data) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_bytes);
    int started = pthread_create(thread, &attributes, body, data) == 0;
    pthread_attr_destroy(&attributes);
    return started;
}

static inline void system_thread_join(system_thread_t thread) {
    pthread_join(thread, NULL);
}

typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t condition;
} system_gate_t;

static inline void system_gate_init(system_gate_t *gate) {
    pthread_mutex_init(&gate->mutex, NULL);
    pthread_cond_init(&gate->condition, NULL);
}

static inline void system_gate_lock(system_gate_t *gate) {
    pthread_mutex_lock(&gate->mutex);
}

static inline void system_gate_unlock(system_gate_t *gate) {
    pthread_mutex_unlock(&gate->mutex);
}

static inline void system_gate_wait(system_gate_t *gate) {
    pthread_cond_wait(&gate->condition, &gate->mutex);
}

static inline void system_gate_wake_all(system_gate_t *gate) {
    pthread_cond_broadcast(&gate->condition);
}

static inline void *system_library(const char *name) {
    return dlopen(name, RTLD_NOW);
}

static inline void *system_symbol(void *library, const char *name) {
    return dlsym(library, name);
}

#endif
