#include "device.h"

#include <dlfcn.h>

static const char PTX[] =
    ".version 7.0\n.target sm_70\n.address_size 64\n"
    ".extern .shared .align 16 .b8 shared[];\n"
    ".visible .entry add_one(.param .u64 from, .param .u64 to, .param .u32 count) {\n"
    "  .reg .u64 a, b, offset; .reg .u32 i, n, block, size, value; .reg .pred past;\n"
    "  mov.u32 i, %tid.x; mov.u32 block, %ctaid.x; mov.u32 size, %ntid.x; mad.lo.u32 i, block, size, i;\n"
    "  ld.param.u32 n, [count]; setp.ge.u32 past, i, n; @past ret;\n"
    "  mul.wide.u32 offset, i, 4; ld.param.u64 a, [from]; ld.param.u64 b, [to];\n"
    "  add.u64 a, a, offset; add.u64 b, b, offset;\n"
    "  ld.global.u32 value, [a]; add.u32 value, value, 1; st.global.u32 [b], value; ret;\n"
    "}\n"
    ".visible .entry fault(.param .u64 flag) {\n"
    "  .reg .u64 a; ld.param.u64 a, [flag]; st.global.u32 [a], 1; ret;\n"
    "}\n"
    ".visible .entry reverse(.param .u64 data, .param .u32 start) {\n"
    "  .reg .u64 a; .reg .u32 i, j, base, place, value;\n"
    "  mov.u32 i, %tid.x; ld.param.u64 a, [data]; mad.wide.u32 a, i, 4, a; ld.global.u32 value, [a];\n"
    "  mov.u32 base, shared; ld.param.u32 place, [start]; add.u32 base, base, place;\n"
    "  mad.lo.u32 place, i, 4, base; st.shared.u32 [place], value; bar.sync 0;\n"
    "  mov.u32 j, %ntid.x; sub.u32 j, j, i; sub.u32 j, j, 1;\n"
    "  mad.lo.u32 place, j, 4, base; ld.shared.u32 value, [place]; st.global.u32 [a], value; ret;\n"
    "}\n";

static uint32_t *words_at(uint64_t address) {
    return (uint32_t *)(uintptr_t)address;
}

static void add_one(const uint64_t *values, const fl_rt_thread_t *self) {
    const uint32_t i = (uint32_t)(self->block[0] * self->block_size[0] + self->thread[0]);
    if (i < (uint32_t)values[2]) words_at(values[1])[i] = words_at(values[0])[i] + 1;
}

static void fault(const uint64_t *values, const fl_rt_thread_t *self) {
    (void)self;
    *words_at(values[0]) = 1;
}

static void reverse(const uint64_t *values, const fl_rt_thread_t *self) {
    uint32_t *shared = words_at((uintptr_t)self->shared + values[1]);
    shared[self->thread[0]] = words_at(values[0])[self->thread[0]];
    fl_rt_emulated_barrier(self, 0);
    words_at(values[0])[self->thread[0]] = shared[self->block_size[0] - 1 - self->thread[0]];
}

void (*emulated_body)(const fl_rt_thread_t *self);

static void call_body(const uint64_t *values, const fl_rt_thread_t *self) {
    (void)values;
    emulated_body(self);
}

static const fl_rt_kernel_t KERNELS[] = {
    {"add_one", add_one, 3, 0, "add_one", 0},
    {"fault", fault, 0, FL_RT_KERNEL_FAULTS, "fault", 0},
    {"reverse", reverse, 2, 0, "reverse", 0},
    {"emulated", call_body, 0, 0, "emulated", 0},
};
/* No GPU runs the cubin's generation, so the PTX must be chosen. */
static const fl_rt_image_t IMAGES[] = {{"", 10, 0}, {PTX, 70, 1}};

fl_rt_module_t test_module = {NULL, fl_rt_emulated_driver, &SOME_FUNCTION, KERNELS, NULL, 4, 0};

const fl_rt_driver_t *open_device(void) {
    if (getenv("TEST_ON_GPU") && !test_module.images)
        test_module = (fl_rt_module_t){NULL, fl_rt_cuda_driver, &SOME_FUNCTION, KERNELS, IMAGES, 3, 2};
    CHECK(launch_once(FAULT, 0, 0, 0, NULL) == FL_OK);
    return test_module.driver();
}

void *create_second_context(void) {
    void *context = NULL;
    if (!getenv("TEST_ON_GPU")) {
        CHECK(fl_rt_emulated_driver()->primary_context(&context, 1) == CU_SUCCESS);
        return context;
    }
    int (*create)(void **, unsigned, int);
    *(void **)&create = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuCtxCreate_v2");
    CHECK(create(&context, 0, 0) == CU_SUCCESS);
    return context;
}

int launch_once(int kernel, int blocks, int threads, int shared_bytes, const uint64_t *values) {
    int32_t status;
    fl_rt_call_t *call = fl_rt_device_begin(&test_module, &status);
    if (call) status = fl_rt_launch(call, kernel, (int32_t[]){blocks, 1, 1, threads, 1, 1, shared_bytes}, values);
    return fl_rt_device_end(call, status);
}

int add_three(fl_buffer_t *input, fl_buffer_t *output) {
    const int32_t count = output->dim[0].extent, shape[] = {(count + 49) / 50, 1, 1, 50, 1, 1, 0};
    int32_t status;
    fl_rt_call_t *call = fl_rt_device_begin(&test_module, &status);
    if (!status) status = fl_rt_to_device(call, input, "input", 1);
    if (!status) status = fl_rt_to_device(call, output, "output", 0);
    if (status) return fl_rt_device_end(call, status);
    const uint64_t first = fl_rt_device_alloc(call, "first", (uint64_t)count * 4);
    const uint64_t second = fl_rt_device_alloc(call, "second", (uint64_t)count * 4);
    CHECK(first && second && first % 256 == 0);
    CHECK(fl_rt_launch(call, ADD_ONE, shape, (uint64_t[]){input->device, first, (uint64_t)count}) == FL_OK);
    CHECK(fl_rt_launch(call, ADD_ONE, shape, (uint64_t[]){first, second, (uint64_t)count}) == FL_OK);
    fl_rt_device_free(call, first);
    CHECK(fl_rt_launch(call, ADD_ONE, shape, (uint64_t[]){second, output->device, (uint64_t)count}) == FL_OK);
    fl_rt_device_free(call, second);
    fl_rt_set_device_dirty(output);
    return fl_rt_device_end(call, FL_OK);
}
