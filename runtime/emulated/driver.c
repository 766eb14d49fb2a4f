/* Contexts, modules and launches of the emulated device, and its table of functions. It has the limits of an H100.
 * There are two such devices, so that a test can have two contexts. */

enum { DEVICE_COUNT = 2, EMULATED_MAJOR = 9, EMULATED_MINOR = 0 };
/* Few, so that small tests give each block of a persistent kernel several tiles. */
enum { EMULATED_PROCESSORS = 2 };

/* A context's handle is the address of its device's entry. */
static char devices[DEVICE_COUNT];
static THREAD_LOCAL char *current_context;

typedef struct {
    const fl_rt_kernel_t *kernel;
    const char *context;
    int shared_bytes_allowed;
} emulated_function_t;

typedef struct {
    int count;
    emulated_function_t functions[];
} emulated_module_t;

static int emulate_init(unsigned flags) {
    return flags ? CU_ERROR_INVALID_VALUE : CU_SUCCESS;
}

static int emulate_error_string(int result, const char **text) {
    switch (result) {
    case CU_ERROR_LAUNCH_FAILED: *text = launch_failure; break;
    case CU_ERROR_OUT_OF_MEMORY: *text = "out of memory"; break;
    case CU_ERROR_CAPTURE_UNSUPPORTED: *text = "not permitted while a stream is captured"; break;
    case CU_ERROR_INVALID_CONTEXT: *text = "no context, or the wrong one"; break;
    default: *text = "invalid argument"; break;
    }
    return CU_SUCCESS;
}

static int emulate_device_attribute(int *value, int attribute, int device) {
    (void)device;
    switch (attribute) {
    case CU_DEVICE_PROCESSORS: *value = EMULATED_PROCESSORS; return CU_SUCCESS;
    case CU_DEVICE_MAJOR: *value = EMULATED_MAJOR; return CU_SUCCESS;
    case CU_DEVICE_MINOR: *value = EMULATED_MINOR; return CU_SUCCESS;
    case CU_DEVICE_MOST_SHARED_BYTES: *value = EMULATED_SHARED_BYTES; return CU_SUCCESS;
    default: return CU_ERROR_INVALID_VALUE;
    }
}

static int emulate_primary_context(void **context, int device) {
    if (device < 0 || device >= DEVICE_COUNT) return CU_ERROR_INVALID_DEVICE;
    *context = &devices[device];
    return CU_SUCCESS;
}

static int emulate_context_current(void **context) {
    *context = current_context;
    return CU_SUCCESS;
}

static int emulate_context_set(void *context) {
    current_context = context;
    return CU_SUCCESS;
}

static int emulate_context_id(void *context, unsigned long long *id) {
    *id = (uintptr_t)context;
    return CU_SUCCESS;
}

static int emulate_context_wait(void) {
    return current_context ? CU_SUCCESS : CU_ERROR_INVALID_CONTEXT;
}

static int emulate_context_device(int *device) {
    if (current_context) *device = (int)(current_context - devices);
    return emulate_context_wait();
}

static int emulate_module_load(void **handle, const void *image) {
    const fl_rt_module_t *source = image;
    emulated_module_t *module = malloc(sizeof *module + (size_t)source->kernel_count * sizeof(emulated_function_t));
    if (!module) return CU_ERROR_OUT_OF_MEMORY;
    module->count = source->kernel_count;
    for (int i = 0; i < module->count; i++) {
        module->functions[i] = (emulated_function_t){&source->kernels[i], current_context, CU_SHARED_BYTES_UNASKED};
    }
    *handle = module;
    return CU_SUCCESS;
}

static int emulate_module_function(void **function, void *handle, const char *name) {
    emulated_module_t *module = handle;
    for (int i = 0; i < module->count; i++) {
        *function = &module->functions[i];
        if (strcmp(module->functions[i].kernel->name, name) == 0) return CU_SUCCESS;
    }
    return CU_ERROR_NOT_FOUND;
}

static int emulate_function_set(void *function, int attribute, int value) {
    if (attribute != CU_FUNCTION_DYNAMIC_SHARED_BYTES || value > EMULATED_SHARED_BYTES) return CU_ERROR_INVALID_VALUE;
    ATOMIC_STORE(&((emulated_function_t *)function)->shared_bytes_allowed, value);
    return CU_SUCCESS;
}

static int add_or_run_kernel(graph_t *graph, const cu_kernel_node_t *node) {
    emulated_function_t *function = node->function;
    if (function->context != current_context) return CU_ERROR_INVALID_CONTEXT;
    const int has_too_much_shared = node->shared_bytes > (unsigned)ATOMIC_LOAD(&function->shared_bytes_allowed);
    const int has_too_many_threads = node->block[0] * node->block[1] * node->block[2] > CU_BLOCK_THREADS;
    if (!function->kernel->emulated) return CU_ERROR_NOT_FOUND; /* it is for other GPUs */
    if (node->extra || has_too_much_shared || has_too_many_threads) return CU_ERROR_INVALID_VALUE;

    grid_t grid = {.kernel = function->kernel, .shared_bytes = node->shared_bytes};
    memcpy(grid.grid, node->grid, sizeof grid.grid);
    memcpy(grid.block, node->block, sizeof grid.block);
    const int32_t count = grid.kernel->value_count + (grid.kernel->flags & FL_RT_KERNEL_FAULTS ? 1 : 0);
    const int32_t maps = grid.kernel->map_count, map_words = sizeof(cu_tensor_map_t) / sizeof *grid.values;
    uint64_t *value = grid.values = calloc((size_t)(maps * map_words + count + 1), sizeof *grid.values);
    if (!grid.values) return CU_ERROR_OUT_OF_MEMORY;
    for (int32_t i = 0; i < maps + count; i++) {
        const size_t words = i < maps ? (size_t)map_words : 1;
        memcpy(value, node->parameters[i], words * sizeof *value);
        value += words;
    }
    return add_or_run_grid(graph, grid);
}

static int emulate_launch(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                          unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream, void **parameters,
                          void **extra) {
    const cu_kernel_node_t node = {
        function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, parameters, extra, NULL, NULL};
    return add_or_run_kernel(capturing_graph(stream), &node);
}

/* Only a chain is accepted: each node must follow the one added before it. */
static int emulate_graph_add_kernel(void **added, void *handle, void *const *after, size_t after_count,
                                    const cu_kernel_node_t *node) {
    graph_t *graph = handle;
    if (after_count > 1 || (after_count ? after[0] : NULL) != graph->last) return CU_ERROR_INVALID_VALUE;
    const int result = add_or_run_kernel(graph, node);
    *added = graph->last;
    return result;
}

const fl_rt_driver_t *fl_rt_emulated_driver(void) {
#define CU_EMULATE(member, symbol, parameters) emulate_##member,
    static const fl_rt_driver_t TABLE = {CU_FUNCTIONS(CU_EMULATE)};
    return &TABLE;
}
