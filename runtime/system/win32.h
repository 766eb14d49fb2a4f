/* Windows 7 and later. */
#ifndef FL_SYSTEM_WIN32_H
#define FL_SYSTEM_WIN32_H

#define WIN32_LEAN_AND_MEAN
#define NOMINMAX
#include <windows.h>

/* Committed pages count against the system's limit whether or not they are touched. */
#define SYSTEM_MAPS_LAZILY 0

static inline uint64_t system_clock_ns(void) {
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return (uint64_t)((double)ticks.QuadPart * 1e9 / (double)per_second.QuadPart);
}

static inline void system_yield(void) {
    SwitchToThread();
}

static inline void system_nap(void) {
    Sleep(1);
}

static inline int system_cpu_count(void) {
    DWORD_PTR allowed = 0, present = 0;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present);
    return allowed ? __builtin_popcountll(allowed) : 1;
}

static inline void *system_map(size_t bytes) {
    return VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

static inline void system_unmap(void *memory, size_t bytes) {
    (void)bytes;
    VirtualFree(memory, 0, MEM_RELEASE);
}

static inline void system_on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    (void)before, (void)in_parent, (void)in_child;
}

typedef HANDLE system_thread_t;
#define SYSTEM_THREAD_RESULT DWORD WINAPI

static inline int system_thread_start(system_thread_t *thread, size_t stack_bytes, LPTHREAD_START_ROUTINE body,
                                      void *data) {
    *thread = CreateThread(NULL, stack_bytes, body, data, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    return *thread != NULL;
}

static inline void system_thread_join(system_thread_t thread) {
    WaitForSingleObject(thread, INFINITE);
    CloseHandle(thread);
}

typedef struct {
    SRWLOCK mutex;
    CONDITION_VARIABLE condition;
} system_gate_t;

static inline void system_gate_init(system_gate_t *gate) {
    InitializeSRWLock(&gate->mutex);
    InitializeConditionVariable(&gate->condition);
}

static inline void system_gate_lock(system_gate_t *gate) {
    AcquireSRWLockExclusive(&gate->mutex);
}

static inline void system_gate_unlock(system_gate_t *gate) {
    ReleaseSRWLockExclusive(&gate->mutex);
}

static inline void system_gate_wait(system_gate_t *gate) {
    SleepConditionVariableSRW(&gate->condition, &gate->mutex, INFINITE, 0);
}

static inline void system_gate_wake_all(system_gate_t *gate) {
    WakeAllConditionVariable(&gate->condition);
}

static inline void *system_library(const char *name) {
    return (void *)LoadLibraryExA(name, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
}

static inline void *system_symbol(void *library, const char *name) {
    return (void *)(uintptr_t)GetProcAddress((HMODULE)library, name);
}

#endif
