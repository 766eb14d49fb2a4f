/* Loading a function's kernels, once for each context that it is called in. */

enum { SERIES_REMEMBERED = 16 };

typedef struct {
    void *handle;
    int shared_bytes_allowed;
} loaded_kernel_t;

/* A series of launches that was enqueued before. */
typedef struct {
    uint64_t *words;
    size_t word_count;
    uint64_t last_use;
    unsigned uses;
    void *replay; /* an executable graph, once the series has proved to repeat */
} series_t;

typedef struct loaded_t {
    struct loaded_t *next;
    context_t *context;
    series_t series[SERIES_REMEMBERED]; /* under the context's replay_lock */
    uint64_t series_clock;
    int arch; /* the capability of the image */
    loaded_kernel_t kernels[];
} loaded_t;

static lock_t loading_lock;

static loaded_t *find_loaded(fl_rt_module_t *module, const context_t *context) {
    loaded_t *loaded = ATOMIC_LOAD(&module->loaded);
    while (loaded && loaded->context != context) loaded = loaded->next;
    return loaded;
}

/* A cubin runs on later GPUs of its own generation, and PTX on any later one. */
static const fl_rt_image_t *best_image(const fl_rt_module_t *module, int capability, int is_ptx) {
    const fl_rt_image_t *best = NULL;
    for (int i = 0; i < module->image_count; i++) {
        const fl_rt_image_t *image = &module->images[i];
        const int runs = image->capability <= capability && (is_ptx || image->capability / 10 == capability / 10);
        if (!image->is_ptx == !is_ptx && runs && (!best || image->capability > best->capability)) best = image;
    }
    return best;
}

static int load_code(const session_t *session, const fl_rt_module_t *module, void **code, int *arch) {
    const fl_rt_driver_t *driver = session->driver;
    const int capability = session->context->capability;
    /* The emulated device reads the table of kernels itself. */
    if (!module->image_count)
        return checked(session, driver->module_load(code, module), FL_ERROR_DEVICE, "load the kernels");

    const fl_rt_image_t *cubin = best_image(module, capability, 0), *ptx = best_image(module, capability, 1);
    if (!cubin && !ptx) {
        return fl_core_fail(session->function, FL_ERROR_DEVICE,
                            "It has no code for this GPU, which is sm_%d. Add that to the platform's cuda_archs.",
                            capability);
    }
    int result = cubin ? driver->module_load(code, cubin->bytes) : CU_ERROR_NOT_FOUND;
    *arch = result && ptx ? ptx->capability : cubin->capability;
    if (result && ptx) result = driver->module_load(code, ptx->bytes);
    return checked(session, result, FL_ERROR_DEVICE, "load the kernels");
}

static int load_kernels(const session_t *session, const fl_rt_module_t *module, loaded_t *loaded) {
    void *code = NULL;
    int status = module->kernel_count ? load_code(session, module, &code, &loaded->arch) : FL_OK;
    for (int i = 0; i < module->kernel_count && !status; i++) {
        const int result = session->driver->module_function(&loaded->kernels[i].handle, code, module->kernels[i].name);
        status = checked(session, result, FL_ERROR_DEVICE, "find a kernel");
        loaded->kernels[i].shared_bytes_allowed = CU_SHARED_BYTES_UNASKED;
    }
    return status;
}

static int add_loaded(const session_t *session, fl_rt_module_t *module, loaded_t **added) {
    loaded_t *loaded = calloc(1, sizeof *loaded + (size_t)module->kernel_count * sizeof(loaded_kernel_t));
    if (!loaded) return fl_core_fail(session->function, FL_ERROR_OUT_OF_MEMORY, "Out of memory for the kernels");
    const int mode = relax_capture_rules(session);
    const int status = load_kernels(session, module, loaded);
    restore_capture_rules(session, mode);
    if (status) {
        free(loaded);
        return status;
    }
    loaded->context = session->context;
    loaded->next = module->loaded;
    ATOMIC_STORE(&module->loaded, *added = loaded);
    return FL_OK;
}

static int load_module(const session_t *session, fl_rt_module_t *module, loaded_t **loaded) {
    *loaded = find_loaded(module, session->context);
    if (*loaded) return FL_OK;
    lock_acquire(&loading_lock);
    *loaded = find_loaded(module, session->context);
    const int status = *loaded ? FL_OK : add_loaded(session, module, loaded);
    lock_release(&loading_lock);
    return status;
}

/* A kernel must ask before it uses more than 48 KiB. */
static int allow_shared_memory(const session_t *session, loaded_kernel_t *kernel, int bytes) {
    if (bytes <= ATOMIC_LOAD(&kernel->shared_bytes_allowed)) return FL_OK;
    int result = CU_SUCCESS;
    lock_acquire(&loading_lock);
    if (bytes > kernel->shared_bytes_allowed) {
        result = session->driver->function_set(kernel->handle, CU_FUNCTION_DYNAMIC_SHARED_BYTES, bytes);
        if (!result) ATOMIC_STORE(&kernel->shared_bytes_allowed, bytes);
    }
    lock_release(&loading_lock);
    return checked(session, result, FL_ERROR_DEVICE_RUN_FAILED, "give a kernel its shared memory");
}
