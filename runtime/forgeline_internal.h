/* What generated code calls. Programs use forgeline_runtime.h.
 *
 * `int` is 32 bits everywhere. A function that returns one gives 0 or a negative error code that it has already
 * reported, and the generated function frees what it holds and returns that code. Sizes are uint64_t on every
 * platform, so that one set of declarations serves them all.
 *
 * A generated function takes bool as a zero-extended byte, and float16 and bfloat16 as their bits in a uint16_t.
 */
#ifndef FORGELINE_INTERNAL_H
#define FORGELINE_INTERNAL_H

#include "forgeline_runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Checks. argv[i] is a buffer's fl_buffer_t *, or points to a scalar: the form that name_argv takes. ---- */

enum { FL_RT_RUN = 0, FL_RT_QUERY = 1 };

/* The first call of every function. It checks nulls, types, ranks, scalar ranges, extents, alignment to the element
 * size and overlap, and that each buffer's element count, coordinates and offsets in elements fit an int32_t.
 * Buffers without FL_ARGUMENT_ON_DEVICE are made current on the host, and marked dirty there if they are written.
 * Returns an error, FL_RT_RUN, or FL_RT_QUERY when some buffer has no memory; that buffer's type is then filled in. */
int fl_rt_enter(const fl_metadata_t *function, void **argv);
/* The same for a stream, which answers no query. Its state is cleared, and on an error marked as finished. */
int fl_rt_enter_stream(const fl_metadata_t *function, void **argv, uint64_t state_bytes);

/* Check that buffer argv[index] covers a region, given as the min and max of each dimension. An empty region passes. */
int fl_rt_require(const fl_metadata_t *function, void **argv, int32_t index, const int32_t *min_max);

/* Answer a bounds query with the min, extent and stride of each dimension. A buffer with memory is left alone. */
void fl_rt_propose(fl_buffer_t *buffer, const int32_t *min_extent_stride);

/* ---- Messages. Each conversion in `format` takes the next of `values`:
 *   %d int64   %u uint64   %b bool   %p address   %s address of a string   %% takes none
 *   %f the bits of a double, with six decimals (for float32 and narrower)   %e the same in scientific notation ---- */

/* Report "<function>: <message>" and return `code`. */
int fl_rt_fail(const fl_metadata_t *function, int32_t code, const char *format, const uint64_t *values);
/* No newline is added. */
void fl_rt_print(const char *format, const uint64_t *values);
/* The arguments are the fields of fl_trace_event_t. */
void fl_rt_trace(const char *func, int32_t event, int32_t type, int32_t lanes, int32_t value_index, const void *value,
                 const int32_t *coordinates, int32_t coordinate_count, const char *tag);

/* ---- Memory and threads ---- */

/* Pooled memory, aligned to 64 bytes, with 64 readable bytes on either side. `what` names it in a message.
 * NULL means that FL_ERROR_OUT_OF_MEMORY was reported. Freeing NULL does nothing. */
void *fl_rt_alloc(const fl_metadata_t *function, const char *what, uint64_t bytes);
void fl_rt_free(void *memory);

/* Loops may nest. After an error, iterations that have not started are skipped. */
int fl_rt_parallel_for(fl_task_t task, int32_t min, int32_t extent, void *closure);

/* Bracket a short critical section. There is one lock, and a thread may take it again. */
void fl_rt_lock(void);
void fl_rt_unlock(void);

/* The cache of memoized stages. A key is compared byte by byte, and must tell the function's stages apart.
 * A load returns 1 if it filled `data`, else 0. `eviction_key` is NULL or what fl_memoize_evict will be given. */
int fl_rt_cache_load(const fl_metadata_t *function, const void *key, uint64_t key_bytes, void *data, uint64_t bytes);
void fl_rt_cache_store(const fl_metadata_t *function, const void *key, uint64_t key_bytes, const void *data,
                       uint64_t bytes, const uint64_t *eviction_key);
/* Before a function is unloaded, since another may come to have its address. */
void fl_rt_cache_forget(const fl_metadata_t *function);

/* ---- Choosing among variants built for different CPUs ---- */

typedef struct fl_rt_dispatcher_t { /* a writable global */
    int32_t chosen;                 /* -1 at first */
    int32_t count;
    const char *name;
    const char *const *targets; /* best first, such as "x86-64-linux-avx2" */
} fl_rt_dispatcher_t;

/* The index of the variant to call, or an error. */
int fl_rt_variant_index(fl_rt_dispatcher_t *dispatcher);
/* The bodies of name_variant() and name_set_variant(target). */
const char *fl_rt_variant_name(fl_rt_dispatcher_t *dispatcher);
int fl_rt_variant_set(fl_rt_dispatcher_t *dispatcher, const char *target);

/* ---- Solvers. Their exported functions only add the last arguments; solver/shape.h has the rest. ---- */

typedef struct fl_rt_solver_t fl_rt_solver_t;
typedef struct fl_rt_solver_shape_t fl_rt_solver_shape_t;

fl_rt_solver_t *fl_rt_solver_create(const fl_rt_solver_shape_t *shape, const fl_metadata_t *function,
                                    int (*step)(void **argv));
void fl_rt_solver_destroy(fl_rt_solver_t *solver);
int fl_rt_solver_move(fl_rt_solver_t *solver, void *data, int32_t count, const char *method, int32_t action,
                      int32_t owner);
int fl_rt_solver_solve(fl_rt_solver_t *solver, const fl_solver_options_t *options, fl_solver_summary_t *summary);

/* ---- Profiling ---- */

typedef struct fl_rt_profile_t fl_rt_profile_t;

/* Bracket one run, on every path out of it. Time goes to stage 0, which stands for the function's own overhead,
 * until another is named. The result may be NULL, and is passed on all the same. */
fl_rt_profile_t *fl_rt_profile_begin(const fl_metadata_t *function, const char *const *stage_names, int32_t count);
void fl_rt_profile_end(fl_rt_profile_t *run);
/* From now on this thread's time goes to `stage`. Returns the stage that it went to before. */
int32_t fl_rt_profile_stage(fl_rt_profile_t *run, int32_t stage);
/* A stage allocated (positive) or freed (negative) this many bytes. */
void fl_rt_profile_memory(fl_rt_profile_t *run, int32_t stage, int64_t bytes);
/* Takes the place of fl_rt_parallel_for, so that each task starts in the caller's stage. */
int fl_rt_profile_parallel_for(fl_rt_profile_t *run, fl_task_t task, int32_t min, int32_t extent, void *closure);

/* ---- CUDA, real or emulated ----
 *
 *     call = fl_rt_device_begin(&module, &status);             if it is NULL, return status
 *     fl_rt_to_device(call, input, "input", 1);
 *     scratch = fl_rt_device_alloc(call, "blur_x", bytes);
 *     fl_rt_launch(call, 0, shape, values);
 *     fl_rt_device_free(call, scratch);
 *     fl_rt_set_device_dirty(output);
 *     return fl_rt_device_end(call, status);                   on every path out
 *
 * Launches are gathered, and enqueued by the next copy or by the end of the call; a series that repeats is replayed as
 * one graph. The tasks of a parallel loop may share `call`.
 */

typedef struct fl_rt_driver_t fl_rt_driver_t;
typedef struct fl_rt_call_t fl_rt_call_t;

/* NULL if there is no such driver. */
const fl_rt_driver_t *fl_rt_cuda_driver(void);
const fl_rt_driver_t *fl_rt_emulated_driver(void);
/* What a buffer with memory on that device has as its device_interface. */
const struct halide_device_interface_t *fl_rt_device_interface(const fl_rt_driver_t *(*driver)(void));

/* What a thread of an emulated kernel knows about itself. Each triple is x, y, z. */
typedef struct fl_rt_thread_t {
    int32_t thread[3], block[3], block_size[3], grid_size[3];
    void *shared; /* the launch's dynamic shared memory, aligned to 64 bytes */
} fl_rt_thread_t;

/* It runs once for each thread, with as much stack as a GPU would give it. */
typedef void (*fl_rt_emulated_kernel_t)(const uint64_t *values, const fl_rt_thread_t *self);

/* Wait for the whole block. Threads that wait at different `site`s, or end while others wait, fail the launch. */
void fl_rt_emulated_barrier(const fl_rt_thread_t *self, int32_t site);
/* Meet the other live threads of this warp, and return the `value` that `lane` (0 to 31) gave. */
uint64_t fl_rt_emulated_shuffle(const fl_rt_thread_t *self, uint64_t value, int32_t lane);
/* Run one of the instructions that forgeline/ir/instructions.py lists. `words` has its options, then its operands. */
void fl_rt_emulated_instruction(const fl_rt_thread_t *self, int32_t number, const uint64_t *words);
int32_t fl_rt_emulated_shared_offset(const void *pointer);

enum { FL_RT_KERNEL_FAULTS = 1, FL_RT_MAP_AXES = 5 };

/* What a tensor map is made from. Sizes are in elements, and those of unused axes are 0. Axis 0 is dense, and the box's
 * length along it, in bytes, is also the width of the swizzle. */
typedef struct fl_rt_map_t {
    uint64_t address, element_bytes, extents[FL_RT_MAP_AXES], strides[FL_RT_MAP_AXES - 1], box[FL_RT_MAP_AXES];
} fl_rt_map_t;

typedef struct fl_rt_kernel_t {
    const char *name; /* the entry's name in the images */
    fl_rt_emulated_kernel_t emulated;
    int32_t value_count;
    /* With FL_RT_KERNEL_FAULTS the kernel has one more parameter after its values, which the runtime supplies: the
     * address of a uint32_t, to which it stores an error code (or 1) when it skips an access. */
    int32_t flags;
    const char *label; /* its name in messages */
    int32_t map_count; /* tensor maps are its first parameters, of 128 bytes each, and are not among its values */
} fl_rt_kernel_t;

typedef struct fl_rt_image_t {
    const void *bytes;  /* a cubin, aligned to 8 bytes, or PTX that ends in a zero byte */
    int32_t capability; /* 90 for sm_90 */
    int32_t is_ptx;
} fl_rt_image_t;

typedef struct fl_rt_module_t { /* a writable global */
    void *loaded;               /* NULL at first; the runtime's */
    const fl_rt_driver_t *(*driver)(void);
    const fl_metadata_t *function;
    const fl_rt_kernel_t *kernels;
    const fl_rt_image_t *images; /* none when emulated */
    int32_t kernel_count;
    int32_t image_count;
} fl_rt_module_t;

/* Call it after the checks, so that a bounds query needs no driver. */
fl_rt_call_t *fl_rt_device_begin(fl_rt_module_t *module, int32_t *status);
/* Returns `status` if that is an error, else the result of enqueueing. `call` may be NULL. */
int fl_rt_device_end(fl_rt_call_t *call, int32_t status);
/* Enqueue what was gathered: before an extern stage sees device memory. */
int fl_rt_device_flush(fl_rt_call_t *call);
/* Enqueue and wait: at the end of a profiled stage. */
int fl_rt_device_sync(fl_rt_call_t *call);
/* The capability of the image that was loaded, and the number of multiprocessors. */
int32_t fl_rt_device_arch(const fl_rt_call_t *call);
int32_t fl_rt_device_processors(const fl_rt_call_t *call);

/* `shape` is the grid's x, y and z, the block's x, y and z, and the bytes of dynamic shared memory. Each parameter
 * is in the low bytes of one of `values`, after which comes an fl_rt_map_t for each tensor map. An empty grid does
 * nothing. */
int fl_rt_launch(fl_rt_call_t *call, int32_t kernel, const int32_t *shape, const uint64_t *values);

/* Pooled, stream-ordered memory, aligned to 256 bytes, with 64 readable bytes after it.
 * 0 means that FL_ERROR_DEVICE_MALLOC_FAILED was reported. Freeing 0 does nothing. */
uint64_t fl_rt_device_alloc(fl_rt_call_t *call, const char *what, uint64_t bytes);
void fl_rt_device_free(fl_rt_call_t *call, uint64_t memory);

/* Make buffer->device current. Memory is allocated if there is none, and is aligned to 256 bytes. The host's contents
 * are copied if they are dirty, or if the memory is new and `is_read` is not 0. */
int fl_rt_to_device(fl_rt_call_t *call, fl_buffer_t *buffer, const char *what, int32_t is_read);
/* Make buffer->host current. It is an error if there is none. */
int fl_rt_to_host(fl_rt_call_t *call, fl_buffer_t *buffer, const char *what);
/* Say which side was written last. */
void fl_rt_set_host_dirty(fl_buffer_t *buffer);
void fl_rt_set_device_dirty(fl_buffer_t *buffer);
/* Free the device memory that fl_rt_to_device gave to one of the function's own descriptors, if any. */
void fl_rt_device_release(fl_rt_call_t *call, fl_buffer_t *buffer);

#ifdef __cplusplus
}
#endif

#endif
