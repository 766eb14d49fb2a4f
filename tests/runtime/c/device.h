/* A module of small kernels, written both as C for the emulated device and as PTX. TEST_ON_GPU picks the real one. */
#ifndef DEVICE_H
#define DEVICE_H

#include "harness.h"

#include "cuda/driver.h"

enum {
    ADD_ONE,  /* (from, to, count): to[i] = from[i] + 1, of uint32 */
    FAULT,    /* (): sets the fault flag */
    REVERSE,  /* (data, byte offset): reverses a block's elements by way of shared memory at that offset */
    EMULATED, /* (): calls emulated_body; not on a GPU */
};

extern void (*emulated_body)(const fl_rt_thread_t *self);
extern fl_rt_module_t test_module;

/* Chooses the device, and gives this thread a context on it. */
const fl_rt_driver_t *open_device(void);
void *create_second_context(void);
int launch_once(int kernel, int blocks, int threads, int shared_bytes, const uint64_t *values);

/* What a generated function would do for output = input + 3, through two scratch buffers. Both are dense. */
int add_three(fl_buffer_t *input, fl_buffer_t *output);

#endif
