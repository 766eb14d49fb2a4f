/* Gathering launches and enqueueing them.
 *
 * Each launch costs the CPU microseconds and leaves a gap on the GPU. So a call's launches are written down, and when
 * the very same series, with the same arguments, has come several times, it is recorded as a graph and replayed.
 * That pays even for a single kernel.
 */

enum {
    BATCH_WORDS = 4096,
    MAX_KERNEL_VALUES = 511, /* with the fault flag, 4 KiB of parameters */
    MAX_KERNEL_MAPS = 16,
    USES_BEFORE_REPLAY = 3
};

/* One launch as it is written down; its values follow, and what its tensor maps are made from. */
typedef struct {
    int32_t kernel;
    int32_t grid[3], block[3], shared_bytes;
} launch_t;

#define LAUNCH_WORDS (sizeof(launch_t) / sizeof(uint64_t))
#define MAP_WORDS (sizeof(fl_rt_map_t) / sizeof(uint64_t))

typedef struct {
    const fl_rt_module_t *module;
    loaded_t *loaded;
    size_t word_count;
    uint64_t words[BATCH_WORDS];
} batch_t;

/* A launch as the driver takes it. The driver copies the parameters, so a replay needs no map to be encoded again. */
typedef struct {
    cu_tensor_map_t maps[MAX_KERNEL_MAPS];
    void *parameters[MAX_KERNEL_MAPS + MAX_KERNEL_VALUES + 1];
    cu_kernel_node_t node;
} prepared_t;

static int encode_map(const fl_rt_driver_t *driver, const uint64_t *words, cu_tensor_map_t *encoded) {
    fl_rt_map_t map;
    memcpy(&map, words, sizeof map);
    uint32_t rank = 0, box[FL_RT_MAP_AXES] = {0}, steps[FL_RT_MAP_AXES] = {1, 1, 1, 1, 1};
    for (; rank < FL_RT_MAP_AXES && map.box[rank]; rank++) box[rank] = (uint32_t)map.box[rank];
    for (int axis = 0; axis < FL_RT_MAP_AXES - 1; axis++) map.strides[axis] *= map.element_bytes;
    const uint64_t row_bytes = map.box[0] * map.element_bytes;
    const int type = map.element_bytes == 1 ? CU_MAP_UINT8 : map.element_bytes == 2 ? CU_MAP_UINT16 : CU_MAP_UINT32;
    const int swizzle = row_bytes == 32 ? CU_MAP_SWIZZLE_32 : row_bytes == 64 ? CU_MAP_SWIZZLE_64 : CU_MAP_SWIZZLE_128;
    return driver->encode_map(encoded, type, rank, (void *)(uintptr_t)map.address, map.extents, map.strides, box, steps,
                              0, swizzle, CU_MAP_FETCH_128_BYTES, 0);
}

/* Prepare the launch that is written down at `*word`, and move past it. */
static int read_launch(const session_t *session, const batch_t *batch, uint64_t **word, prepared_t *prepared) {
    launch_t launch;
    memcpy(&launch, *word, sizeof launch);
    *word += LAUNCH_WORDS;
    const fl_rt_kernel_t *kernel = &batch->module->kernels[launch.kernel];
    void **values = prepared->parameters + kernel->map_count;
    for (int32_t i = 0; i < kernel->value_count; i++) values[i] = (*word)++;
    /* The driver reads only as many as the kernel has. */
    values[kernel->value_count] = &session->context->fault_on_device;
    int result = CU_SUCCESS;
    for (int32_t i = 0; i < kernel->map_count && !result; i++, *word += MAP_WORDS) {
        prepared->parameters[i] = &prepared->maps[i];
        result = encode_map(session->driver, *word, &prepared->maps[i]);
    }
    prepared->node = (cu_kernel_node_t){.function = batch->loaded->kernels[launch.kernel].handle,
                                        .shared_bytes = (unsigned)launch.shared_bytes,
                                        .parameters = prepared->parameters};
    memcpy(prepared->node.grid, launch.grid, sizeof launch.grid);
    memcpy(prepared->node.block, launch.block, sizeof launch.block);
    return result;
}

static int launch_each(const session_t *session, batch_t *batch) {
    int result = CU_SUCCESS;
    for (uint64_t *word = batch->words; word < batch->words + batch->word_count && !result;) {
        prepared_t prepared;
        if ((result = read_launch(session, batch, &word, &prepared)) != CU_SUCCESS) break;
        const cu_kernel_node_t node = prepared.node;
        result = session->driver->launch(node.function, node.grid[0], node.grid[1], node.grid[2], node.block[0],
                                         node.block[1], node.block[2], node.shared_bytes, session->stream,
                                         node.parameters, NULL);
    }
    return result;
}

/* Returns NULL if the driver will not make the graph; the launches then go one by one. The graph is built node by
 * node because a capture is not safe while another thread of the program waits for the whole context. */
static void *record_replay(const session_t *session, batch_t *batch) {
    const fl_rt_driver_t *driver = session->driver;
    void *graph = NULL, *replay = NULL, *previous = NULL;
    if (driver->graph_create(&graph, 0)) return NULL;
    int result = CU_SUCCESS;
    for (uint64_t *word = batch->words; word < batch->words + batch->word_count && !result;) {
        prepared_t prepared;
        void *added = NULL;
        if ((result = read_launch(session, batch, &word, &prepared)) != CU_SUCCESS) break;
        result = driver->graph_add_kernel(&added, graph, previous ? &previous : NULL, previous ? 1 : 0, &prepared.node);
        previous = added;
    }
    const int mode = relax_capture_rules(session);
    if (result || driver->graph_instantiate(&replay, graph, 0)) replay = NULL;
    restore_capture_rules(session, mode);
    driver->graph_destroy(graph);
    return replay;
}

/* The entry for the batch's series, which takes the place of the least recently used if it is new. */
static series_t *remember_series(const session_t *session, const batch_t *batch) {
    const size_t bytes = batch->word_count * sizeof(uint64_t);
    series_t *oldest = batch->loaded->series;
    for (series_t *series = oldest; series < batch->loaded->series + SERIES_REMEMBERED; series++) {
        if (series->word_count == batch->word_count && memcmp(series->words, batch->words, bytes) == 0) return series;
        if (series->last_use < oldest->last_use) oldest = series;
    }
    uint64_t *words = realloc(oldest->words, bytes);
    if (!words) return NULL;
    if (oldest->replay) session->driver->replay_destroy(oldest->replay);
    *oldest = (series_t){.words = memcpy(words, batch->words, bytes), .word_count = batch->word_count};
    return oldest;
}

/* Returns 1, with the driver's result, if the batch was enqueued as a graph. */
static int try_to_replay(const session_t *session, batch_t *batch, int *result) {
    lock_acquire(&session->context->replay_lock);
    series_t *series = remember_series(session, batch);
    if (series) {
        series->last_use = ++batch->loaded->series_clock;
        if (!series->replay && ++series->uses == USES_BEFORE_REPLAY) series->replay = record_replay(session, batch);
    }
    const int is_replayed = series && series->replay;
    if (is_replayed) *result = session->driver->replay_launch(series->replay, session->stream);
    lock_release(&session->context->replay_lock);
    return is_replayed;
}

static int enqueue_batch(const session_t *session, batch_t *batch) {
    if (!batch->word_count) return FL_OK;
    int result = CU_SUCCESS;
    const int is_replayed = !session->is_capturing && try_to_replay(session, batch, &result);
    if (!is_replayed) result = launch_each(session, batch);
    batch->word_count = 0;
    return checked(session, result, FL_ERROR_DEVICE_RUN_FAILED, "run a kernel");
}

static int check_limit(const session_t *session, const char *kernel, double value, int limit, const char *what) {
    if (value <= limit) return FL_OK;
    return fl_core_fail(session->function, FL_ERROR_DEVICE_RUN_FAILED, "Kernel %s needs %.0f %s, but the GPU allows %d",
                        kernel, value, what, limit);
}

static int check_limits(const session_t *session, const fl_rt_kernel_t *kernel, const launch_t *launch) {
    const double threads = (double)launch->block[0] * launch->block[1] * launch->block[2];
    const int most_shared = session->context->most_shared_bytes;
    const char *name = kernel->label;
    int status = check_limit(session, name, threads, CU_BLOCK_THREADS, "threads in a block");
    if (!status) status = check_limit(session, name, launch->block[2], CU_BLOCK_DEPTH, "threads in a block's z");
    if (!status) status = check_limit(session, name, launch->grid[1], CU_GRID_HEIGHT, "blocks in y");
    if (!status) status = check_limit(session, name, launch->grid[2], CU_GRID_HEIGHT, "blocks in z");
    if (!status)
        status = check_limit(session, name, (uint32_t)launch->shared_bytes, most_shared, "bytes of shared memory");
    if (!status) status = check_limit(session, name, kernel->value_count, MAX_KERNEL_VALUES, "parameters");
    if (!status) status = check_limit(session, name, kernel->map_count, MAX_KERNEL_MAPS, "tensor maps");
    return status;
}

static int add_launch(const session_t *session, batch_t *batch, int32_t index, const int32_t *shape,
                      const uint64_t *values) {
    const launch_t launch = {index, {shape[0], shape[1], shape[2]}, {shape[3], shape[4], shape[5]}, shape[6]};
    for (int d = 0; d < 3; d++) {
        if (launch.grid[d] <= 0 || launch.block[d] <= 0) return FL_OK;
    }
    const fl_rt_kernel_t *kernel = &batch->module->kernels[index];
    const size_t words = LAUNCH_WORDS + (size_t)kernel->value_count + (size_t)kernel->map_count * MAP_WORDS;
    int status = check_limits(session, kernel, &launch);
    if (!status) status = allow_shared_memory(session, &batch->loaded->kernels[index], launch.shared_bytes);
    if (!status && batch->word_count + words > BATCH_WORDS) status = enqueue_batch(session, batch);
    if (status) return status;

    uint64_t *record = batch->words + batch->word_count;
    memcpy(record, &launch, sizeof launch);
    for (size_t i = LAUNCH_WORDS; i < words; i++) record[i] = values[i - LAUNCH_WORDS];
    batch->word_count += words;
    return FL_OK;
}
