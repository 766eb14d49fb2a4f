/* fl_pack, fl_unpack and fl_shared_indices on a device. make_layout_kernels.py writes the kernels. */

#include "layout_kernels.h"

enum { LAYOUT_VALUES = sizeof(fl_layout_job_t) / sizeof(uint64_t), LAYOUT_THREADS = 256, SORT_BYTES_OF_A_THREAD = 16 };

static void emulate_layout(const uint64_t *values, const fl_rt_thread_t *self) {
    fl_layout_job_t job;
    memcpy(&job, values, sizeof job);
    if (self->thread[0] == 0) fl_core_layout_block(self->block[0], &job);
}

static const fl_rt_kernel_t LAYOUT_KERNELS[] = {
    {"fl_pack", emulate_layout, LAYOUT_VALUES, 0, "pack", 0},
    {"fl_unpack", emulate_layout, LAYOUT_VALUES, 0, "unpack", 0},
    {"fl_shared_indices", emulate_layout, LAYOUT_VALUES, 0, "shared_indices", 0},
};

/* The device is that which holds one of the buffers, or else that which this thread last used. */
static fl_rt_module_t *layout_module(const fl_buffer_t *source, const fl_buffer_t *result) {
    static char ptx[LAYOUT_PTX_BYTES];
    static const fl_rt_image_t IMAGE = {ptx, LAYOUT_PTX_CAPABILITY, 1};
    static fl_rt_module_t real = {NULL, fl_rt_cuda_driver, NULL, LAYOUT_KERNELS, &IMAGE, COUNT_OF(LAYOUT_KERNELS), 1};
    static fl_rt_module_t emulated = {NULL, NULL, NULL, LAYOUT_KERNELS, NULL, COUNT_OF(LAYOUT_KERNELS), 0};
    const fl_rt_driver_t *driver = cuda_thread.driver;
    for (int i = 0; i < 2; i++) {
        const owner_t *owner = owner_of(i ? result : source);
        if (owner && owner->driver) driver = owner->driver();
    }
    lock_acquire(&loading_lock);
    const int is_emulated = driver && ATOMIC_LOAD(&emulated_entry) && driver == emulated_driver();
    if (is_emulated && !emulated.driver) emulated.driver = ATOMIC_LOAD(&emulated_entry);
    /* C99 promises only short strings, so the text is kept as lines. */
    const size_t lines = ptx[0] ? 0 : COUNT_OF(LAYOUT_PTX);
    for (size_t line = 0, end = 0; line < lines; end += strlen(LAYOUT_PTX[line++])) strcpy(ptx + end, LAYOUT_PTX[line]);
    lock_release(&loading_lock);
    return is_emulated ? &emulated : &real;
}

static int layout_on_device(fl_layout_job_t *job, int32_t blocks, fl_buffer_t *source, fl_buffer_t *result) {
    int32_t status;
    fl_rt_call_t *call = fl_rt_device_begin(layout_module(source, result), &status);
    if (!status) status = fl_rt_to_device(call, source, "source", 1);
    if (!status) status = fl_rt_to_device(call, result, "result", 0);
    if (status) return fl_rt_device_end(call, status);
    const int is_sort = job->task == LAYOUT_SHARE;
    const int32_t threads = is_sort ? (int32_t)job->block_size : LAYOUT_THREADS;
    const int32_t shape[] = {blocks, 1, 1, threads, 1, 1, is_sort * threads * SORT_BYTES_OF_A_THREAD};
    uint64_t values[LAYOUT_VALUES];
    job->source = source->device;
    job->result = result->device;
    memcpy(values, job, sizeof values);
    status = fl_rt_launch(call, (int32_t)job->task, shape, values);
    if (!status) fl_rt_set_device_dirty(result);
    return fl_rt_device_end(call, status);
}
