/* Gathering launches and enqueueing them.
 *
 * Each launch costs the CPU microseconds and leaves a gap on the GPU. So a call's launches are written down, and when
 * the very same series, with the same arguments, has come several times, it is recorded as a graph and replayed.
 * That pays even for a single kernel.
 */

enum {
    BATCH_WORDS = 4096,
    MAX_KERNEL_VALUES = 511, /* with the fault flag, 4 KiB of parameters */
    USES_BEFORE_REPLAY = 3
};

/* One launch as it is written down; its values follow. */
typedef struct {
    int32_t kernel;
    int32_t grid[3], block[3], shared_bytes;
} launch_t;

#define LAUNCH_WORDS (sizeof(launch_t) / sizeof(uint64_t))

typedef struct {
    const fl_rt_module_t *module;
    loaded_t *loaded;
    size_t word_count;
    uint64_t words[BATCH_WORDS];
} batch_t;

/* Describe the launch that is written down at `*word`, and move past it. */
static cu_kernel_node_t read_launch(const session_t *session, const batch_t *batch, uint64_t **word,
                                    void **parameters) {
    launch_t launch;
    memcpy(&launch, *word, sizeof launch);
    *word += LAUNCH_WORDS;
    const int32_t count = batch->module->kernels[launch.kernel].value_count;
    for (int32_t i = 0; i < count; i++) parameters[i] = (*word)++;
    parameters[count] = &session->context->fault_on_device; /* the driver reads only as many as the kernel has */
    cu_kernel_node_t node = {.function = batch->loaded->kernels[launch.kernel].handle,
                             .shared_bytes = (unsigned)launch.shared_bytes,
                             .parameters = parameters};
    memcpy(node.grid, launch.grid, sizeof node.grid);
    memcpy(node.block, launch.block, sizeof node.block);
    return node;
}

static int launch_each(const session_t *session, batch_t *batch) {
    int result = CU_SUCCESS;
    for (uint64_t *word = batch->words; word < batch->words + batch->word_count && !result;) {
        void *parameters[MAX_KERNEL_VALUES + 1];
        const cu_kernel_node_t node = read_launch(session, batch, &word, parameters);
        result =
            session->driver->launch(node.function, node.grid[0], node.grid[1], node.grid[2], node.block[0],
                                    node.block[1], node.block[2], node.shared_bytes, session->stream, parameters, NULL);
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
        void *parameters[MAX_KERNEL_VALUES + 1], *added = NULL;
        const cu_kernel_node_t node = read_launch(session, batch, &word, parameters);
        result = driver->graph_add_kernel(&added, graph, previous ? &previous : NULL, previous ? 1 : 0, &node);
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
    return status;
}

static int add_launch(const session_t *session, batch_t *batch, int32_t index, const int32_t *shape,
                      const uint64_t *values) {
    const launch_t launch = {index, {shape[0], shape[1], shape[2]}, {shape[3], shape[4], shape[5]}, shape[6]};
    for (int d = 0; d < 3; d++) {
        if (launch.grid[d] <= 0 || launch.block[d] <= 0) return FL_OK;
    }
    const fl_rt_kernel_t *kernel = &batch->module->kernels[index];
    const size_t words = LAUNCH_WORDS + (size_t)kernel->value_count;
    int status = check_limits(session, kernel, &launch);
    if (!status) status = allow_shared_memory(session, &batch->loaded->kernels[index], launch.shared_bytes);
    if (!status && batch->word_count + words > BATCH_WORDS) status = enqueue_batch(session, batch);
    if (status) return status;

    uint64_t *record = batch->words + batch->word_count;
    memcpy(record, &launch, sizeof launch);
    for (int32_t i = 0; i < kernel->value_count; i++) record[LAUNCH_WORDS + (size_t)i] = values[i];
    batch->word_count += words;
    return FL_OK;
}
