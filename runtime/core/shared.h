/* What the core offers to the runtime's other parts. */
#ifndef FL_CORE_SHARED_H
#define FL_CORE_SHARED_H

#include "../system/system.h"

enum { MESSAGE_CAPACITY = 1024 };

/* Report an error, after the function's name if there is one, and return `code`. */
int fl_core_fail(const fl_metadata_t *function, int code, const char *format, ...) PRINTF_LIKE(3);
/* "uint8", "float32" and so on. */
const char *fl_core_type_name(int32_t type);

/* Halide's table of device operations. Halide::Runtime::Buffer calls through it to copy and free device memory. */
struct halide_device_interface_t {
    int (*device_malloc)(void *user, fl_buffer_t *buffer, const struct halide_device_interface_t *device);
    int (*device_free)(void *user, fl_buffer_t *buffer);
    int (*device_sync)(void *user, fl_buffer_t *buffer);
    void (*device_release)(void *user, const struct halide_device_interface_t *device);
    int (*copy_to_host)(void *user, fl_buffer_t *buffer);
    int (*copy_to_device)(void *user, fl_buffer_t *buffer, const struct halide_device_interface_t *device);
    int (*device_and_host_malloc)(void *user, fl_buffer_t *buffer, const struct halide_device_interface_t *device);
    int (*device_and_host_free)(void *user, fl_buffer_t *buffer);
    int (*buffer_copy)(void *user, fl_buffer_t *from, const struct halide_device_interface_t *device, fl_buffer_t *to);
    int (*device_crop)(void *user, const fl_buffer_t *whole, fl_buffer_t *part);
    int (*device_slice)(void *user, const fl_buffer_t *whole, int dimension, int position, fl_buffer_t *part);
    int (*device_release_crop)(void *user, fl_buffer_t *part);
    int (*wrap_native)(void *user, fl_buffer_t *buffer, uint64_t memory,
                       const struct halide_device_interface_t *device);
    int (*detach_native)(void *user, fl_buffer_t *buffer);
    int (*compute_capability)(void *user, int *major, int *minor);
    const void *implementation;
};

enum { LAYOUT_PACK, LAYOUT_UNPACK, LAYOUT_SHARE };

/* A call of fl_pack, fl_unpack or fl_shared_indices, in the order of their kernels' parameters. The plain array, or the
 * indices, have these strides in words of 4 bytes. An element has `words` of them, and a scalar 1 << word_shift. */
typedef struct {
    int64_t task, block_size, count, element_stride, scalar_stride, words, word_shift;
    uint64_t source, result;
} fl_layout_job_t;

int fl_core_layout_block(int32_t block, void *job);

/* The parts of CUDA that the core and the Python glue use. A program may have none, so that part registers them. */
typedef struct {
    int (*attach)(fl_buffer_t *buffer, void *device_pointer);
    void (*set_stream)(void *stream);
    void *(*get_stream)(void);
    /* Make this thread's stream wait for what `producer` holds now. */
    int (*wait_for)(void *producer);
    int (*check)(void);
    int (*layout)(fl_layout_job_t *job, int32_t blocks, fl_buffer_t *source, fl_buffer_t *result);
} fl_cuda_hooks_t;

extern const fl_cuda_hooks_t *fl_core_cuda_hooks;

static inline int32_t type_of(const fl_buffer_t *buffer) {
    return buffer->type.code | buffer->type.bits << 8;
}

static inline void set_type(fl_buffer_t *buffer, int32_t type) {
    buffer->type.code = (uint8_t)type;
    buffer->type.bits = (uint8_t)(type >> 8);
    buffer->type.lanes = 1;
}

static inline int type_code(int32_t type) {
    return type & 0xff;
}

static inline int type_bits(int32_t type) {
    return type >> 8;
}

static inline int type_bytes(int32_t type) {
    return (type_bits(type) + 7) / 8;
}

static inline int is_query(const fl_buffer_t *buffer) {
    return !buffer->host && !buffer->device;
}

static inline int is_written(const fl_argument_t *argument) {
    return argument->role == FL_ROLE_OUTPUT || argument->role == FL_ROLE_INOUT;
}

/* "Input" or "Output", as messages call a buffer. */
static inline const char *role_word(const fl_argument_t *argument) {
    return is_written(argument) ? "Output" : "Input";
}

/* The bytes that a buffer's elements lie in, as offsets from the element at its mins. Both are 0 if it has none. */
typedef struct {
    int64_t begin, end;
} span_t;

static inline span_t span_of(const fl_buffer_t *buffer) {
    const int bytes = type_bytes(type_of(buffer));
    span_t span = {0, bytes};
    for (int d = 0; d < buffer->dimensions; d++) {
        if (buffer->dim[d].extent <= 0) return (span_t){0, 0};
        const int64_t reach = (int64_t)buffer->dim[d].stride * (buffer->dim[d].extent - 1) * bytes;
        *(reach < 0 ? &span.begin : &span.end) += reach;
    }
    return span;
}

/* A scalar, widened to 64 bits. `conversion` is the letter that prints it, as in fl_rt_fail. */
typedef struct {
    char conversion;
    fl_scalar_t value;
} number_t;

static inline float float16_value(uint16_t bits) {
    const uint32_t magnitude = bits & 0x7fffu;
    fl_scalar_t single = {.u32 = magnitude << 13};
    if (magnitude >= 0x7c00u) {
        single.u32 |= 0x7f800000u;
    } else {
        single.f32 *= 0x1p112f; /* the difference between the two exponent biases */
    }
    return bits & 0x8000u ? -single.f32 : single.f32;
}

static inline number_t number_at(const void *address, int32_t type) {
    fl_scalar_t stored = {.u64 = 0};
    memcpy(&stored, address, type == FL_HANDLE ? sizeof(void *) : (size_t)type_bytes(type));
    switch (type) {
    case FL_BOOL: return (number_t){'b', stored};
    case FL_HANDLE: return (number_t){'p', stored};
    case FL_INT8: return (number_t){'d', {.i64 = stored.i8}};
    case FL_INT16: return (number_t){'d', {.i64 = stored.i16}};
    case FL_INT32: return (number_t){'d', {.i64 = stored.i32}};
    case FL_INT64: return (number_t){'d', stored};
    case FL_FLOAT16: return (number_t){'f', {.f64 = float16_value(stored.u16)}};
    case FL_BFLOAT16: stored.u32 <<= 16; return (number_t){'f', {.f64 = stored.f32}};
    case FL_FLOAT32: return (number_t){'f', {.f64 = stored.f32}};
    case FL_FLOAT64: return (number_t){'e', stored};
    default: return (number_t){'u', stored};
    }
}

#endif
