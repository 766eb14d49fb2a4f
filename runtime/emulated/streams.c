/* Streams, events and graphs. Work runs as soon as it is enqueued, unless its stream is being captured. */

typedef struct node_t {
    struct node_t *next;
    grid_t grid;     /* a launch, if it has a kernel */
    uint64_t memory; /* or else an allocation, which lasts as long as the graph */
} node_t;

/* Serves as its own executable form too. */
typedef struct {
    int references;
    node_t *first, *last;
} graph_t;

/* Any handle is a stream, so that a test may make one up. Those being captured are listed. */
typedef struct capture_t {
    struct capture_t *next;
    void *stream;
    graph_t *graph;
} capture_t;

static struct {
    lock_t lock;
    capture_t *first;
} captures;

static capture_t **find_capture(void *stream) {
    capture_t **link = &captures.first;
    while (*link && (*link)->stream != stream) link = &(*link)->next;
    return link;
}

static graph_t *capturing_graph(void *stream) {
    lock_acquire(&captures.lock);
    const capture_t *capture = *find_capture(stream);
    graph_t *graph = capture ? capture->graph : NULL;
    lock_release(&captures.lock);
    return graph;
}

static int add_node(graph_t *graph, node_t contents) {
    node_t *node = malloc(sizeof *node);
    if (!node) return CU_ERROR_OUT_OF_MEMORY;
    *node = contents;
    *(graph->last ? &graph->last->next : &graph->first) = node;
    graph->last = node;
    return CU_SUCCESS;
}

/* The grid runs now if there is no graph. Takes over the grid's values. */
static int add_or_run_grid(graph_t *graph, grid_t grid) {
    const int result = graph ? add_node(graph, (node_t){.grid = grid}) : run_grid(&grid);
    if (!graph || result) free(grid.values);
    return result;
}

static int emulate_stream_create(void **stream, unsigned flags) {
    static uintptr_t created;
    enum { FIRST_HANDLE = 0x10000 };
    (void)flags;
    *stream = (void *)(FIRST_HANDLE + ATOMIC_ADD(&created, 1));
    return CU_SUCCESS;
}

static int emulate_stream_id(void *stream, unsigned long long *id) {
    *id = (uintptr_t)stream;
    return CU_SUCCESS;
}

static int emulate_stream_wait(void *stream) {
    return capturing_graph(stream) ? CU_ERROR_CAPTURE_UNSUPPORTED : CU_SUCCESS;
}

static int emulate_stream_is_capturing(void *stream, int *status) {
    *status = capturing_graph(stream) != NULL;
    return CU_SUCCESS;
}

static int emulate_stream_wait_event(void *stream, void *event, unsigned flags) {
    (void)stream, (void)flags;
    return event ? CU_SUCCESS : CU_ERROR_INVALID_HANDLE;
}

static int emulate_event_create(void **event, unsigned flags) {
    return emulate_stream_create(event, flags);
}

static int emulate_event_record(void *event, void *stream) {
    return emulate_stream_wait_event(stream, event, 0);
}

static int emulate_event_destroy(void *event) {
    return emulate_stream_wait_event(NULL, event, 0);
}

static int emulate_allocate_on_stream(uint64_t *memory, size_t bytes, void *stream) {
    graph_t *graph = capturing_graph(stream);
    const int result = emulate_allocate(memory, bytes);
    return graph && !result ? add_node(graph, (node_t){.memory = *memory}) : result;
}

static int emulate_release_on_stream(uint64_t memory, void *stream) {
    return capturing_graph(stream) ? CU_SUCCESS : emulate_release(memory);
}

static int emulate_copy_2d(const cu_copy_2d_t *copy, void *stream) {
    return capturing_graph(stream) ? CU_ERROR_CAPTURE_UNSUPPORTED : copy_now(copy);
}

static cu_copy_side_t on_host(const void *memory, size_t bytes) {
    return (cu_copy_side_t){.memory = CU_MEMORY_HOST, .host = (void *)(uintptr_t)memory, .pitch = bytes};
}

static cu_copy_side_t on_device(uint64_t memory, size_t bytes) {
    return (cu_copy_side_t){.memory = CU_MEMORY_DEVICE, .device = memory, .pitch = bytes};
}

static int emulate_upload(uint64_t to, const void *from, size_t bytes, void *stream) {
    return emulate_copy_2d(&(cu_copy_2d_t){on_host(from, bytes), on_device(to, bytes), bytes, 1}, stream);
}

static int emulate_download(void *to, uint64_t from, size_t bytes, void *stream) {
    return emulate_copy_2d(&(cu_copy_2d_t){on_device(from, bytes), on_host(to, bytes), bytes, 1}, stream);
}

static int emulate_graph_create(void **handle, unsigned flags) {
    (void)flags;
    graph_t *graph = *handle = calloc(1, sizeof *graph);
    if (!graph) return CU_ERROR_OUT_OF_MEMORY;
    graph->references = 1;
    return CU_SUCCESS;
}

static int emulate_capture_begin(void *stream, int mode) {
    (void)mode;
    if (!stream || capturing_graph(stream)) return CU_ERROR_CAPTURE_UNSUPPORTED;
    capture_t *capture = malloc(sizeof *capture);
    void *graph = NULL;
    if (!capture || emulate_graph_create(&graph, 0)) {
        free(capture);
        return CU_ERROR_OUT_OF_MEMORY;
    }
    lock_acquire(&captures.lock);
    *capture = (capture_t){captures.first, stream, graph};
    captures.first = capture;
    lock_release(&captures.lock);
    return CU_SUCCESS;
}

static int emulate_capture_end(void *stream, void **graph) {
    lock_acquire(&captures.lock);
    capture_t **link = find_capture(stream), *capture = *link;
    if (capture) *link = capture->next;
    lock_release(&captures.lock);
    if (!capture) return CU_ERROR_INVALID_VALUE;
    *graph = capture->graph;
    free(capture);
    return CU_SUCCESS;
}

static int emulate_capture_swap_mode(int *mode) {
    static THREAD_LOCAL int thread_mode;
    *mode = ATOMIC_SWAP(&thread_mode, *mode);
    return CU_SUCCESS;
}

static int emulate_graph_instantiate(void **replay, void *graph, unsigned long long flags) {
    (void)flags;
    ATOMIC_ADD(&((graph_t *)graph)->references, 1);
    *replay = graph;
    return CU_SUCCESS;
}

static int emulate_graph_destroy(void *handle) {
    graph_t *graph = handle;
    if (ATOMIC_ADD(&graph->references, -1) > 1) return CU_SUCCESS;
    for (node_t *node = graph->first, *next; node; node = next) {
        next = node->next;
        if (node->memory) emulate_release(node->memory);
        free(node->grid.values);
        free(node);
    }
    free(graph);
    return CU_SUCCESS;
}

static int emulate_replay_destroy(void *replay) {
    return emulate_graph_destroy(replay);
}

static int emulate_replay_launch(void *replay, void *stream) {
    int result = emulate_stream_wait(stream);
    for (const node_t *node = ((graph_t *)replay)->first; node && !result; node = node->next) {
        if (node->grid.kernel) result = run_grid(&node->grid);
    }
    return result;
}
