/* The part of the CUDA driver API (12.0 and later) that the runtime uses, as a table of functions.
 *
 * The real driver and the emulated device each fill one in. Every function returns a CUresult, and handles are void *.
 */
#ifndef FL_CUDA_DRIVER_H
#define FL_CUDA_DRIVER_H

#include <stddef.h>
#include <stdint.h>

enum {
    CU_SUCCESS = 0,
    CU_ERROR_INVALID_VALUE = 1,
    CU_ERROR_OUT_OF_MEMORY = 2,
    CU_ERROR_INVALID_DEVICE = 101,
    CU_ERROR_INVALID_CONTEXT = 201,
    CU_ERROR_INVALID_HANDLE = 400,
    CU_ERROR_NOT_FOUND = 500,
    CU_ERROR_LAUNCH_FAILED = 719,
    CU_ERROR_CAPTURE_UNSUPPORTED = 900
};

enum { CU_DEVICE_PROCESSORS = 16, CU_DEVICE_MAJOR = 75, CU_DEVICE_MINOR = 76, CU_DEVICE_MOST_SHARED_BYTES = 97 };
enum { CU_FUNCTION_DYNAMIC_SHARED_BYTES = 8 };
enum { CU_HOST_MEMORY_MAPPED = 2, CU_STREAM_NON_BLOCKING = 1, CU_EVENT_UNTIMED = 2, CU_CAPTURE_RELAXED = 2 };
enum { CU_POINTER_AS_SEEN_HERE = 3, CU_POINTER_DEVICE = 9 };
enum { CU_MEMORY_HOST = 1, CU_MEMORY_DEVICE = 2 };
enum { CU_MAP_UINT8 = 0, CU_MAP_UINT16 = 1, CU_MAP_UINT32 = 2, CU_MAP_FETCH_128_BYTES = 2 };
enum { CU_MAP_SWIZZLE_32 = 1, CU_MAP_SWIZZLE_64 = 2, CU_MAP_SWIZZLE_128 = 3 };

/* The limits of every GPU that CUDA supports. */
enum {
    CU_WARP_THREADS = 32,
    CU_BLOCK_THREADS = 1024,
    CU_BLOCK_DEPTH = 64,
    CU_GRID_HEIGHT = 65535,
    CU_SHARED_BYTES_UNASKED = 48 << 10
};

typedef struct {
    size_t x_bytes, y;
    int memory;
    void *host;
    uint64_t device;
    void *array;
    size_t pitch;
} cu_copy_side_t;

typedef struct { /* CUDA_MEMCPY2D */
    cu_copy_side_t from, to;
    size_t row_bytes, rows;
} cu_copy_2d_t;

typedef struct { /* CUDA_KERNEL_NODE_PARAMS */
    void *function;
    unsigned grid[3], block[3], shared_bytes;
    void **parameters, **extra;
    void *kernel, *context; /* NULL when there is a function */
} cu_kernel_node_t;

typedef struct { /* CUtensorMap */
    uint64_t opaque[16];
} __attribute__((aligned(128))) cu_tensor_map_t;

/* The runtime itself creates no stream and begins no capture. Those three let one test drive either device. */
#define CU_FUNCTIONS(X)                                                                                                \
    X(init, cuInit, (unsigned flags))                                                                                  \
    X(error_string, cuGetErrorString, (int result, const char **text))                                                 \
    X(device_attribute, cuDeviceGetAttribute, (int *value, int attribute, int device))                                 \
    X(primary_context, cuDevicePrimaryCtxRetain, (void **context, int device))                                         \
    X(context_current, cuCtxGetCurrent, (void **context))                                                              \
    X(context_set, cuCtxSetCurrent, (void *context))                                                                   \
    X(context_id, cuCtxGetId, (void *context, unsigned long long *id))                                                 \
    X(context_device, cuCtxGetDevice, (int *device))                                                                   \
    X(context_wait, cuCtxSynchronize, (void))                                                                          \
    X(module_load, cuModuleLoadData, (void **module, const void *image))                                               \
    X(module_function, cuModuleGetFunction, (void **function, void *module, const char *name))                         \
    X(function_set, cuFuncSetAttribute, (void *function, int attribute, int value))                                    \
    X(launch, cuLaunchKernel,                                                                                          \
      (void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,          \
       unsigned block_z, unsigned shared_bytes, void *stream, void **parameters, void **extra))                        \
    X(encode_map, cuTensorMapEncodeTiled,                                                                              \
      (cu_tensor_map_t * map, int type, uint32_t rank, void *address, const uint64_t *extents,                         \
       const uint64_t *stride_bytes, const uint32_t *box, const uint32_t *steps, int interleave, int swizzle,          \
       int fetch, int fill))                                                                                           \
    X(allocate, cuMemAlloc_v2, (uint64_t *memory, size_t bytes))                                                       \
    X(release, cuMemFree_v2, (uint64_t memory))                                                                        \
    X(allocate_on_stream, cuMemAllocAsync, (uint64_t *memory, size_t bytes, void *stream))                             \
    X(release_on_stream, cuMemFreeAsync, (uint64_t memory, void *stream))                                              \
    X(allocate_host, cuMemHostAlloc, (void **memory, size_t bytes, unsigned flags))                                    \
    X(host_to_device_address, cuMemHostGetDevicePointer_v2, (uint64_t *address, void *memory, unsigned flags))         \
    X(pointer_attribute, cuPointerGetAttribute, (void *value, int attribute, uint64_t address))                        \
    X(upload, cuMemcpyHtoDAsync_v2, (uint64_t to, const void *from, size_t bytes, void *stream))                       \
    X(download, cuMemcpyDtoHAsync_v2, (void *to, uint64_t from, size_t bytes, void *stream))                           \
    X(copy_2d, cuMemcpy2DAsync_v2, (const cu_copy_2d_t *copy, void *stream))                                           \
    X(stream_create, cuStreamCreate, (void **stream, unsigned flags))                                                  \
    X(stream_id, cuStreamGetId, (void *stream, unsigned long long *id))                                                \
    X(stream_wait, cuStreamSynchronize, (void *stream))                                                                \
    X(stream_wait_event, cuStreamWaitEvent, (void *stream, void *event, unsigned flags))                               \
    X(stream_is_capturing, cuStreamIsCapturing, (void *stream, int *status))                                           \
    X(event_create, cuEventCreate, (void **event, unsigned flags))                                                     \
    X(event_record, cuEventRecord, (void *event, void *stream))                                                        \
    X(event_destroy, cuEventDestroy_v2, (void *event))                                                                 \
    X(capture_begin, cuStreamBeginCapture_v2, (void *stream, int mode))                                                \
    X(capture_end, cuStreamEndCapture, (void *stream, void **graph))                                                   \
    X(capture_swap_mode, cuThreadExchangeStreamCaptureMode, (int *mode))                                               \
    X(graph_create, cuGraphCreate, (void **graph, unsigned flags))                                                     \
    X(graph_add_kernel, cuGraphAddKernelNode_v2,                                                                       \
      (void **node, void *graph, void *const *after, size_t after_count, const cu_kernel_node_t *kernel))              \
    X(graph_instantiate, cuGraphInstantiateWithFlags, (void **replay, void *graph, unsigned long long flags))          \
    X(graph_destroy, cuGraphDestroy, (void *graph))                                                                    \
    X(replay_launch, cuGraphLaunch, (void *replay, void *stream))                                                      \
    X(replay_destroy, cuGraphExecDestroy, (void *replay))

struct fl_rt_driver_t {
#define CU_DECLARE(member, symbol, parameters) int(*member) parameters;
    CU_FUNCTIONS(CU_DECLARE)
#undef CU_DECLARE
};

#endif
