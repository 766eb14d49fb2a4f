/* The timing loop, linked with one pipeline and its runtime into a shared library.
 * HALIDE says whose they are, and GPU whether the pipeline runs on one. */
#define _POSIX_C_SOURCE 200809L

#include <stdbool.h>
#include <stddef.h>
#include <time.h>

struct halide_buffer_t;

int pipeline_argv(void **arguments);

#if HALIDE
int halide_device_sync(void *context, struct halide_buffer_t *buffer);
int halide_copy_to_host(void *context, struct halide_buffer_t *buffer);
int halide_reuse_device_allocations(void *context, bool reuse);
#define DEVICE_SYNC(buffer) halide_device_sync(NULL, buffer)
#define COPY_TO_HOST(buffer) halide_copy_to_host(NULL, buffer)
#else
int fl_buffer_device_sync(struct halide_buffer_t *buffer);
int fl_buffer_copy_to_host(struct halide_buffer_t *buffer);
#define DEVICE_SYNC(buffer) fl_buffer_device_sync(buffer)
#define COPY_TO_HOST(buffer) fl_buffer_copy_to_host(buffer)
#endif

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* The seconds that `calls` calls and one synchronisation take, or a negative error code. */
double time_calls(void **arguments, struct halide_buffer_t *output, int calls) {
#if HALIDE && GPU
    /* Without this, Halide frees device memory in every call, which also waits for the device. */
    halide_reuse_device_allocations(NULL, true);
#endif
    int error = 0;
    double start = now();
    for (int call = 0; call < calls && !error; call++) {
        error = pipeline_argv(arguments);
    }
    if (GPU && !error) {
        error = DEVICE_SYNC(output);
    }
    return error ? error : now() - start;
}

int fetch(struct halide_buffer_t *output) {
    return COPY_TO_HOST(output);
}
