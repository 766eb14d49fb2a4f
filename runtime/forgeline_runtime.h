/* The Forgeline runtime: buffers, errors, threads and devices for programs that call generated functions.
 *
 *     fl_buffer_t *in = fl_buffer_wrap_2d(pixels, FL_UINT16, width, height);
 *     fl_buffer_t *out = fl_buffer_wrap_2d(result, FL_UINT16, width, height);
 *     if (blur(in, out) != FL_OK) puts(fl_last_error());
 *     fl_buffer_free(in);
 *     fl_buffer_free(out);
 *
 * Every function may be called from any thread. Install handlers before the calls that should use them.
 */
#ifndef FORGELINE_RUNTIME_H
#define FORGELINE_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

/* Halide's header defines struct halide_buffer_t unconditionally. Where it can be found, its definition is the one
 * used, so the two headers work in either order. Define FL_NO_HALIDE_HEADER to keep it out. */
#if !defined(HALIDE_HALIDERUNTIME_H) && !defined(FL_NO_HALIDE_HEADER) && defined(__has_include)
#if !defined(__cplusplus) || __cplusplus >= 201703L
#if __has_include(<HalideRuntime.h>)
#include <HalideRuntime.h>
#endif
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Buffers ---- */

#ifndef HALIDE_HALIDERUNTIME_H
struct halide_type_t {
    uint8_t code; /* an fl_type_code_t */
    uint8_t bits;
    uint16_t lanes;
};

typedef struct halide_dimension_t {
    int32_t min, extent;
    int32_t stride; /* in elements */
    uint32_t flags; /* zero */
} halide_dimension_t;

/* With neither host nor device memory, a buffer asks the function for the bounds that it needs. */
typedef struct halide_buffer_t {
    uint64_t device; /* the device address of the element at the mins, or 0 */
    const struct halide_device_interface_t *device_interface;
    uint8_t *host;  /* the element at the mins, or NULL */
    uint64_t flags; /* FL_HOST_DIRTY, FL_DEVICE_DIRTY */
    struct halide_type_t type;
    int32_t dimensions;
    halide_dimension_t *dim;
    void *padding;
} halide_buffer_t;
#endif

#ifndef FL_BUFFER_T_DECLARED
#define FL_BUFFER_T_DECLARED
typedef struct halide_buffer_t fl_buffer_t;
#endif
typedef struct halide_dimension_t fl_dimension_t;

enum { FL_HOST_DIRTY = 1, FL_DEVICE_DIRTY = 2 };
enum { FL_MAX_DIMENSIONS = 32 };

typedef enum { FL_CODE_INT, FL_CODE_UINT, FL_CODE_FLOAT, FL_CODE_HANDLE, FL_CODE_BFLOAT } fl_type_code_t;

/* An element type: its code in the low byte, and its width in bits above that. */
typedef enum {
    FL_BOOL = FL_CODE_UINT | 1 << 8,
    FL_INT8 = FL_CODE_INT | 8 << 8,
    FL_INT16 = FL_CODE_INT | 16 << 8,
    FL_INT32 = FL_CODE_INT | 32 << 8,
    FL_INT64 = FL_CODE_INT | 64 << 8,
    FL_UINT8 = FL_CODE_UINT | 8 << 8,
    FL_UINT16 = FL_CODE_UINT | 16 << 8,
    FL_UINT32 = FL_CODE_UINT | 32 << 8,
    FL_UINT64 = FL_CODE_UINT | 64 << 8,
    FL_FLOAT16 = FL_CODE_FLOAT | 16 << 8,
    FL_FLOAT32 = FL_CODE_FLOAT | 32 << 8,
    FL_FLOAT64 = FL_CODE_FLOAT | 64 << 8,
    FL_BFLOAT16 = FL_CODE_BFLOAT | 16 << 8,
    FL_HANDLE = FL_CODE_HANDLE | 64 << 8
} fl_type_t;

/* Describe dense memory that the caller owns; dimension 0 is innermost, and `host` may be NULL. The result may be
 * edited, and goes to fl_buffer_free. On an error it is NULL, which generated functions refuse. */
fl_buffer_t *fl_buffer_wrap(void *host, fl_type_t type, int dimensions, const int32_t *extents);
fl_buffer_t *fl_buffer_wrap_1d(void *host, fl_type_t type, int32_t width);
fl_buffer_t *fl_buffer_wrap_2d(void *host, fl_type_t type, int32_t width, int32_t height);
fl_buffer_t *fl_buffer_wrap_3d(void *host, fl_type_t type, int32_t width, int32_t height, int32_t channels);
/* The same for pixels stored as RGBRGB..., indexed (x, y, channel). */
fl_buffer_t *fl_buffer_wrap_interleaved(void *host, fl_type_t type, int32_t width, int32_t height, int32_t channels);
/* The same for any mins and strides. */
fl_buffer_t *fl_buffer_wrap_strided(void *host, fl_type_t type, int dimensions, const fl_dimension_t *dim);
/* Give a buffer that has no host memory, such as an answered bounds query, zeroed memory for its shape. */
int fl_buffer_allocate(fl_buffer_t *buffer);
/* Free a buffer made by a wrap function, and any memory that the runtime gave it. NULL is ignored. */
void fl_buffer_free(fl_buffer_t *buffer);

/* Bring the host memory up to date, waiting for the device if it holds newer contents. */
int fl_buffer_copy_to_host(fl_buffer_t *buffer);
/* Say that the host memory was changed, so that the next CUDA call copies it again. */
void fl_buffer_set_host_dirty(fl_buffer_t *buffer);
/* Wait for the work that was enqueued on the buffer's device. */
int fl_buffer_device_sync(fl_buffer_t *buffer);
/* Drop the device side of any buffer, without copying it back. */
int fl_buffer_device_free(fl_buffer_t *buffer);

/* ---- Errors. The numbers are Halide's, where Halide has the error. ---- */

enum {
    FL_OK = 0,
    FL_ERROR_GENERIC = -1,
    FL_ERROR_EXPLICIT_BOUNDS_TOO_SMALL = -2,
    FL_ERROR_BAD_TYPE = -3,
    FL_ERROR_OUT_OF_BOUNDS = -4,
    FL_ERROR_ALLOCATION_TOO_LARGE = -5,
    FL_ERROR_EXTENTS_TOO_LARGE = -6,
    FL_ERROR_CONSTRAINTS_SHRINK_REGION = -7,
    FL_ERROR_CONSTRAINT_VIOLATED = -8,
    FL_ERROR_PARAM_TOO_SMALL = -9,
    FL_ERROR_PARAM_TOO_LARGE = -10,
    FL_ERROR_OUT_OF_MEMORY = -11,
    FL_ERROR_NULL_ARGUMENT = -12,
    FL_ERROR_COPY_TO_HOST_FAILED = -14,
    FL_ERROR_COPY_TO_DEVICE_FAILED = -15,
    FL_ERROR_DEVICE_MALLOC_FAILED = -16,
    FL_ERROR_DEVICE_SYNC_FAILED = -17,
    FL_ERROR_NO_DEVICE_INTERFACE = -19,
    FL_ERROR_UNIMPLEMENTED = -20,
    FL_ERROR_NO_DRIVER = -21,
    FL_ERROR_DEVICE_RUN_FAILED = -23,
    FL_ERROR_UNALIGNED = -24,
    FL_ERROR_BAD_FOLD = -25,
    FL_ERROR_FOLD_TOO_SMALL = -26,
    FL_ERROR_REQUIREMENT_FAILED = -27,
    FL_ERROR_NEGATIVE_EXTENT = -28,
    FL_ERROR_DEVICE = -29,
    FL_ERROR_SPECIALIZE_FAIL = -31,
    FL_ERROR_HOST_IS_NULL = -34,
    FL_ERROR_HOST_AND_DEVICE_DIRTY = -37,
    FL_ERROR_INCOMPATIBLE_DEVICE = -42,
    FL_ERROR_BAD_DIMENSIONS = -43,
    FL_ERROR_STORAGE_BOUND_TOO_SMALL = -45,
    FL_ERROR_SPLIT_FACTOR_NOT_POSITIVE = -46,
    FL_ERROR_OVERLAP = -100,
    FL_ERROR_DEVICE_FAULT = -101,
    FL_ERROR_NO_VARIANT = -102,
    FL_ERROR_ZERO_DIVISOR = -103,
    FL_ERROR_TOO_DEEP = -104
};

/* The message of the last error that a call on this thread returned, or "". */
const char *fl_last_error(void);

/* Each setter returns the handler that it replaces; NULL restores the default. */

/* Called once for each failing call, on the thread that made it. The default writes to stderr. */
typedef void (*fl_error_handler_t)(int code, const char *message);
fl_error_handler_t fl_set_error_handler(fl_error_handler_t handler);

/* Receives the text of print(), of traces and of profile reports. The default writes to stdout. */
typedef void (*fl_print_handler_t)(const char *text);
fl_print_handler_t fl_set_print_handler(fl_print_handler_t handler);

/* ---- Memory ---- */

/* Take scratch memory from `allocate`, which need not align it, in place of the runtime's pool. NULLs restore it. */
void fl_set_allocator(void *(*allocate)(size_t bytes), void (*release)(void *memory));
/* Hand the pool's idle blocks back to the system. */
void fl_release_unused_memory(void);

/* Limit the bytes kept for memoized stages (0 restores the default of 64 MiB), or drop some or all of them. */
void fl_memoize_set_limit(size_t bytes);
void fl_memoize_evict(uint64_t eviction_key);
void fl_memoize_clear(void);

/* ---- Threads ---- */

/* A parallel loop calls task(i, closure) for each i in [min, min + extent), and returns 0 or a task's error. */
typedef int (*fl_task_t)(int32_t index, void *closure);
typedef int (*fl_parallel_for_t)(fl_task_t task, int32_t min, int32_t extent, void *closure);
fl_parallel_for_t fl_set_parallel_for(fl_parallel_for_t loop);

/* The threads that share a loop, counting the caller. The default, which 0 restores, is FL_NUM_THREADS, or else the
 * number of CPUs that the process may run on. The setter returns the previous number. */
int fl_num_threads(void);
int fl_set_num_threads(int count);
/* End the pool's threads, as before unloading a library. No loop may be running; the next one starts them again. */
void fl_shutdown_threads(void);

/* ---- The arrays of element kernels ----
 *
 * Each runs on the GPU if the result has memory there, or the source is newer there; otherwise on the CPU's threads. */

/* `plain` has A elements of D floats or doubles: extents (D, A), or (A) for scalars, and any strides. `packed` is
 * dense, with extents (A, padded D). D is padded by one if it counts floats and D % 4 is 3. */
int fl_pack(fl_buffer_t *plain, fl_buffer_t *packed);
int fl_unpack(fl_buffer_t *packed, fl_buffer_t *plain);
/* From n indices of 32 bits to what shared accessors take: dense uint32, with extents (2, n + 1). `block_size` is the
 * kernel's, which its header gives as name_block_size. */
int fl_shared_indices(fl_buffer_t *indices, int32_t block_size, fl_buffer_t *shared);

/* ---- CPU features ---- */

/* Whether this CPU has every instruction set named in a target ("x86-64-linux-avx2") or a feature ("avx2"). */
int fl_cpu_supports(const char *target);

/* ---- CUDA. Linked only when a library of the program has CUDA code. ---- */

/* Describe dense device memory that the caller owns. The result goes to fl_buffer_free. */
fl_buffer_t *fl_buffer_wrap_cuda(void *device_pointer, fl_type_t type, int dimensions, const int32_t *extents);
/* Give an existing buffer device memory that the caller owns, laid out as its dimensions say. */
int fl_buffer_attach_cuda(fl_buffer_t *buffer, void *device_pointer);
/* Copy a buffer to the GPU ahead of its first use. */
int fl_buffer_copy_to_cuda(fl_buffer_t *buffer);

/* The shape of a grid or a block, for the launcher of a kernel. Unused axes are 1. */
typedef struct fl_dim3_t {
    int32_t x, y, z;
} fl_dim3_t;

/* The stream (a CUstream or cudaStream_t) on which this thread's calls enqueue work. NULL is the default stream. */
void fl_cuda_set_stream(void *stream);
void *fl_cuda_get_stream(void);
/* Wait for this thread's stream. Returns FL_ERROR_DEVICE_FAULT, once, if a kernel skipped an access. */
int fl_cuda_check(void);
/* Hand the current context's idle device memory back to the driver. */
int fl_cuda_release_unused_memory(void);

/* ---- Solvers: what name_solve() takes and gives. A cost is half the sum of the squared residuals, or of their
 * losses. ---- */

typedef struct fl_solver_progress_t {
    double cost;       /* of the best values so far */
    double trial_cost; /* of this iteration's step */
    double damping;
    int32_t iteration; /* from 1 */
    int32_t linear_iterations;
    int32_t is_accepted;
} fl_solver_progress_t;

/* A tolerance of 0 turns its test off. */
typedef struct fl_solver_options_t {
    int32_t max_iterations;
    int32_t max_linear_iterations; /* of conjugate gradients, in each iteration */
    double initial_damping;        /* as a share of the diagonal of J'J */
    double cost_tolerance;         /* stop when a step changes the cost by less than this share */
    double gradient_tolerance;     /* or the gradient's norm is no more than this */
    double step_tolerance;         /* or the step's norm is less than this share of the variables' */
    double linear_tolerance;       /* how inexactly each linear system may be solved */
    double target_cost;            /* stop when the cost is no more than this */
    /* NULL, or called after each iteration. It may get the variables, and returns other than 0 to stop. */
    int (*progress)(const fl_solver_progress_t *progress, void *user);
    void *user;
} fl_solver_options_t;

fl_solver_options_t fl_solver_defaults(void);

enum {
    FL_SOLVER_COST_TOLERANCE,
    FL_SOLVER_GRADIENT_TOLERANCE,
    FL_SOLVER_STEP_TOLERANCE,
    FL_SOLVER_TARGET_COST,
    FL_SOLVER_MAX_ITERATIONS, /* with this reason and those after it, the solver has not converged */
    FL_SOLVER_NO_PROGRESS,    /* no step lowers the cost, however damped */
    FL_SOLVER_CALLBACK,
    FL_SOLVER_NAN /* in a residual, a derivative or a step; or the first cost is infinite */
};

/* "cost_tolerance", "nan" and so on. */
const char *fl_solver_reason_name(int32_t reason);

typedef struct fl_solver_summary_t {
    double initial_cost, final_cost;
    uint64_t bytes; /* of the arrays that it works in; with CUDA, on the device */
    int32_t iterations, linear_iterations;
    int32_t reason;
} fl_solver_summary_t;

/* ---- Metadata: what name_metadata() returns ---- */

/* A scalar, in the member of its own type. */
typedef union {
    uint8_t b;
    int8_t i8;
    int16_t i16;
    int32_t i32;
    int64_t i64;
    uint8_t u8;
    uint16_t u16; /* also the bits of a float16 or bfloat16 */
    uint32_t u32;
    uint64_t u64;
    float f32;
    double f64;
    void *handle;
} fl_scalar_t;

enum { FL_ROLE_SCALAR, FL_ROLE_INPUT, FL_ROLE_OUTPUT, FL_ROLE_INOUT };

enum {
    FL_ARGUMENT_HAS_DEFAULT = 1,
    FL_ARGUMENT_HAS_MINIMUM = 2,
    FL_ARGUMENT_HAS_MAXIMUM = 4,
    FL_ARGUMENT_HAS_ESTIMATE = 8,
    FL_ARGUMENT_ON_DEVICE = 16,  /* the function moves this buffer between host and device as it needs */
    FL_ARGUMENT_IS_OPTIONAL = 32 /* a caller in Python may leave it out, and get its default */
};

typedef struct fl_argument_t {
    fl_scalar_t default_value, minimum, maximum, estimate;
    int32_t role;
    int32_t type; /* an fl_type_t */
    int32_t dimensions;
    uint32_t flags;
    const char *name;
    const int32_t *shape_estimates; /* NULL, or the min and extent of each dimension; an extent of -1 is unknown */
    const uint8_t *may_overlap;     /* NULL, or for each argument whether this one may share its memory */
    const void *reserved;
} fl_argument_t;

/* What compiled Python returns or yields. In `argv`, the arguments are followed by the address of each of a function's
 * results, or by a stream's state. */
typedef struct fl_results_t {
    int32_t count;
    int32_t is_tuple;
    int32_t state_bytes; /* enough for a stream's state; 0 for a function */
    int32_t calls_pipelines;
    const int32_t *types; /* each an fl_type_t */
} fl_results_t;

enum { FL_METADATA_VERSION = 1 };

typedef struct fl_metadata_t {
    int32_t version;
    int32_t argument_count;
    const fl_argument_t *arguments;
    const char *name;
    const char *target;
    const fl_results_t *results; /* NULL for a pipeline */
} fl_metadata_t;

/* ---- Tracing ---- */

enum {
    FL_TRACE_LOAD,
    FL_TRACE_STORE,
    FL_TRACE_BEGIN_REALIZATION,
    FL_TRACE_END_REALIZATION,
    FL_TRACE_PRODUCE,
    FL_TRACE_END_PRODUCE,
    FL_TRACE_CONSUME,
    FL_TRACE_END_CONSUME,
    FL_TRACE_BEGIN_PIPELINE,
    FL_TRACE_END_PIPELINE,
    FL_TRACE_TAG
};

typedef struct fl_trace_event_t {
    const char *func;
    const char *tag;            /* of an FL_TRACE_TAG event, else NULL */
    const void *value;          /* the `lanes` elements loaded or stored, else NULL */
    const int32_t *coordinates; /* of an access, `lanes` numbers for each dimension; else each min and extent */
    int32_t coordinate_count;
    int32_t event;
    int32_t type; /* an fl_type_t */
    int32_t lanes;
    int32_t value_index; /* the member of a tuple */
} fl_trace_event_t;

/* The default prints one line for each event. */
typedef void (*fl_trace_handler_t)(const fl_trace_event_t *event);
fl_trace_handler_t fl_set_trace_handler(fl_trace_handler_t handler);

/* ---- Profiling, for targets with the `profile` feature ---- */

/* Print the time and memory of each stage since the last reset. This also happens when the program exits. */
void fl_profile_report(void);
void fl_profile_reset(void);

#ifdef __cplusplus
}
#endif

#endif
