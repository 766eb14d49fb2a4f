/* What the runtime keeps for each CUDA context, and the session in which a thread works on one. */

/* Contexts are known by their ids, since the driver gives the handle of one that was destroyed to the next. */
typedef struct context_t {
    struct context_t *next;
    const fl_rt_driver_t *driver;
    void *handle;
    unsigned long long id;
    int device, capability, most_shared_bytes, processors;
    uint32_t *fault; /* in host memory that kernels can write, so that reading it costs nothing */
    uint64_t fault_on_device;
    lock_t pool_lock;
    struct device_block_t *blocks;
    uint64_t pool_clock;
    lock_t replay_lock;
} context_t;

typedef struct {
    const fl_metadata_t *function; /* NULL outside a call */
    const fl_rt_driver_t *driver;
    context_t *context;
    void *stream;
    unsigned long long stream_id; /* 0 for the default stream */
    int is_capturing;
} session_t;

static struct {
    lock_t lock;
    context_t *first; /* entries are only ever added, at the front */
} contexts;

static THREAD_LOCAL struct {
    void *stream;
    const fl_rt_driver_t *driver; /* that of the thread's last call */
} cuda_thread;

/* Turn a CUresult into 0 or a reported error. */
static int checked(const session_t *session, int result, int code, const char *action) {
    if (result == CU_SUCCESS) return FL_OK;
    return fl_core_fail(session->function, code, "CUDA could not %s: %s (error %d)", action,
                        result_text(session->driver, result), result);
}

/* While any stream is being captured, the driver refuses to allocate or load unless the thread says that it means to.
 */
static int relax_capture_rules(const session_t *session) {
    int mode = CU_CAPTURE_RELAXED;
    session->driver->capture_swap_mode(&mode);
    return mode;
}

static void restore_capture_rules(const session_t *session, int mode) {
    session->driver->capture_swap_mode(&mode);
}

static context_t *known_context(const fl_rt_driver_t *driver, unsigned long long id) {
    context_t *context = ATOMIC_LOAD(&contexts.first);
    while (context && (context->driver != driver || context->id != id)) context = context->next;
    return context;
}

static int describe_context(const session_t *session, context_t *context) {
    const fl_rt_driver_t *driver = session->driver;
    int device = 0, major = 0, minor = 0;
    void *fault = NULL;
    int result = driver->context_device(&device);
    if (!result) result = driver->device_attribute(&major, CU_DEVICE_MAJOR, device);
    if (!result) result = driver->device_attribute(&minor, CU_DEVICE_MINOR, device);
    if (!result) result = driver->device_attribute(&context->most_shared_bytes, CU_DEVICE_MOST_SHARED_BYTES, device);
    if (!result) result = driver->device_attribute(&context->processors, CU_DEVICE_PROCESSORS, device);
    const int mode = relax_capture_rules(session);
    if (!result) result = driver->allocate_host(&fault, sizeof *context->fault, CU_HOST_MEMORY_MAPPED);
    if (!result) result = driver->host_to_device_address(&context->fault_on_device, fault, 0);
    restore_capture_rules(session, mode);
    if (result) return result;
    context->device = device;
    context->capability = major * 10 + minor;
    context->fault = fault;
    *context->fault = 0;
    return CU_SUCCESS;
}

static int add_context(session_t *session, void *handle, unsigned long long id) {
    int result = CU_SUCCESS;
    lock_acquire(&contexts.lock);
    session->context = known_context(session->driver, id);
    if (!session->context) {
        context_t *context = malloc(sizeof *context);
        if (context)
            *context = (context_t){.next = contexts.first, .driver = session->driver, .handle = handle, .id = id};
        result = context ? describe_context(session, context) : CU_ERROR_OUT_OF_MEMORY;
        if (result) {
            free(context);
        } else {
            ATOMIC_STORE(&contexts.first, session->context = context);
        }
    }
    lock_release(&contexts.lock);
    return result;
}

/* Like CUDA's own runtime, give a thread that has no context the primary one of the first visible device. */
static int find_context(session_t *session) {
    const fl_rt_driver_t *driver = session->driver;
    void *handle = NULL;
    int result = driver->context_current(&handle);
    if (!result && !handle) {
        result = driver->primary_context(&handle, 0);
        if (!result) result = driver->context_set(handle);
    }
    unsigned long long id = 0;
    if (!result) result = driver->context_id(handle, &id);
    if (result) return result;
    session->context = known_context(driver, id);
    return session->context ? CU_SUCCESS : add_context(session, handle, id);
}

/* Work on `stream` in this thread's current context. */
static int open_session(session_t *session, const fl_metadata_t *function, const fl_rt_driver_t *driver, void *stream) {
    *session = (session_t){.function = function, .driver = driver, .stream = stream};
    if (!driver) return fail_no_driver(function);
    const int status = checked(session, find_context(session), FL_ERROR_DEVICE, "get a context");
    if (status || !stream) return status;
    int result = driver->stream_is_capturing(stream, &session->is_capturing);
    if (!result && !session->is_capturing) result = driver->stream_id(stream, &session->stream_id);
    return checked(session, result, FL_ERROR_DEVICE, "use this thread's stream");
}

/* A session outside any call, on the device that the thread last used. */
static int open_own_session(session_t *session) {
    return open_session(session, NULL, cuda_thread.driver ? cuda_thread.driver : fl_rt_cuda_driver(),
                        cuda_thread.stream);
}

/* Make a context current, and return the one that was. */
static void *swap_context(const fl_rt_driver_t *driver, void *handle) {
    void *previous = NULL;
    driver->context_current(&previous);
    if (previous != handle) driver->context_set(handle);
    return previous;
}

static int refuse_while_capturing(const session_t *session, const char *action, const char *what) {
    if (!session->is_capturing) return FL_OK;
    return fl_core_fail(session->function, FL_ERROR_DEVICE,
                        "Cannot %s %s while a CUDA graph is being captured. Keep every buffer on the device.", action,
                        what);
}

/* Wait for the stream, and report a fault that any of the context's kernels has found. */
static int synchronize(const session_t *session) {
    int status = refuse_while_capturing(session, "wait for", "the GPU");
    if (status) return status;
    status =
        checked(session, session->driver->stream_wait(session->stream), FL_ERROR_DEVICE_SYNC_FAILED, "finish its work");
    if (status || !ATOMIC_LOAD(session->context->fault)) return status;
    const int32_t code = (int32_t)ATOMIC_SWAP(session->context->fault, 0);
    return fl_core_fail(session->function, FL_ERROR_DEVICE_FAULT, "A GPU kernel found a fault: %s",
                        code == FL_ERROR_REQUIREMENT_FAILED    ? "Requirement Failed"
                        : code == FL_ERROR_ZERO_DIVISOR        ? "a function divided by zero"
                        : code == FL_ERROR_CONSTRAINT_VIOLATED ? "data broke a constraint, such as indices' block size"
                                                               : "it skipped an access that was out of range");
}
