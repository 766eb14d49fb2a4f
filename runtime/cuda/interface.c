/* Operations on a buffer's device side from outside a call, in the table that Halide::Runtime::Buffer also uses. */

typedef struct halide_device_interface_t interface_t;

static const char UNNAMED[] = "(unnamed)";

static const interface_t BORROWED;

static int open_session_on(session_t *session, const interface_t *interface) {
    const owner_t *owner = interface->implementation;
    return owner->driver ? open_session(session, NULL, owner->driver(), cuda_thread.stream) : open_own_session(session);
}

static device_block_t *block_of(const fl_buffer_t *buffer) {
    const owner_t *owner = owner_of(buffer);
    return owner && owner->driver ? block_on(owner->driver(), buffer->device) : NULL;
}

/* Act in the context that holds the buffer's memory, whichever is current on this thread. */
static int where_it_lives(fl_buffer_t *buffer, int (*action)(const session_t *, fl_buffer_t *, const char *)) {
    session_t session;
    device_block_t *block = block_of(buffer);
    if (!block) {
        const int status = open_own_session(&session);
        return status ? status : action(&session, buffer, UNNAMED);
    }
    const context_t *context = block->context;
    void *previous = swap_context(context->driver, context->handle);
    int status = open_session(&session, NULL, context->driver, previous == context->handle ? cuda_thread.stream : NULL);
    if (!status) status = adopt_block(&session, block);
    if (!status) status = action(&session, buffer, UNNAMED);
    swap_context(context->driver, previous);
    return status;
}

static int wait_for_buffer(const session_t *session, fl_buffer_t *buffer, const char *what) {
    (void)buffer, (void)what;
    return synchronize(session);
}

static int sync_operation(void *user, fl_buffer_t *buffer) {
    (void)user;
    return where_it_lives(buffer, wait_for_buffer);
}

static int copy_to_host_operation(void *user, fl_buffer_t *buffer) {
    (void)user;
    return buffer->flags & FL_DEVICE_DIRTY ? where_it_lives(buffer, download) : FL_OK;
}

static int malloc_operation(void *user, fl_buffer_t *buffer, const interface_t *interface) {
    (void)user;
    session_t session;
    const int status = open_session_on(&session, interface);
    return status ? status : provide_device_side(&session, buffer, UNNAMED, interface, 0);
}

static int copy_to_device_operation(void *user, fl_buffer_t *buffer, const interface_t *interface) {
    (void)user;
    session_t session;
    int status = open_session_on(&session, interface);
    if (!status) status = provide_device_side(&session, buffer, UNNAMED, interface, 1);
    return !status && needs_upload(buffer) ? upload(&session, buffer, UNNAMED) : status;
}

static int free_operation(void *user, fl_buffer_t *buffer) {
    (void)user;
    return_block(block_of(buffer));
    forget_device_side(buffer);
    return FL_OK;
}

static void release_operation(void *user, const interface_t *interface) {
    (void)user, (void)interface;
    fl_cuda_release_unused_memory();
}

static int wrap_operation(void *user, fl_buffer_t *buffer, uint64_t memory, const interface_t *interface) {
    (void)user, (void)interface;
    buffer->device = memory;
    buffer->device_interface = memory ? &BORROWED : NULL;
    return FL_OK;
}

static int64_t byte_offset(const fl_buffer_t *buffer, int dimension, int position) {
    const fl_dimension_t dim = buffer->dim[dimension];
    return ((int64_t)position - dim.min) * dim.stride * type_bytes(type_of(buffer));
}

static int crop_operation(void *user, const fl_buffer_t *whole, fl_buffer_t *part) {
    int64_t offset = 0;
    for (int d = 0; d < whole->dimensions; d++) offset += byte_offset(whole, d, part->dim[d].min);
    part->flags = whole->flags;
    return wrap_operation(user, part, whole->device + (uint64_t)offset, NULL);
}

static int slice_operation(void *user, const fl_buffer_t *whole, int dimension, int position, fl_buffer_t *part) {
    part->flags = whole->flags;
    return wrap_operation(user, part, whole->device + (uint64_t)byte_offset(whole, dimension, position), NULL);
}

static int capability_operation(void *user, int *major, int *minor) {
    (void)user;
    session_t session;
    const int status = open_own_session(&session);
    *major = status ? 0 : session.context->capability / 10;
    *minor = status ? 0 : session.context->capability % 10;
    return status;
}

static int joint_malloc_operation(void *user, fl_buffer_t *buffer, const interface_t *interface) {
    (void)user, (void)buffer, (void)interface;
    return fl_core_fail(NULL, FL_ERROR_UNIMPLEMENTED, "device_and_host_malloc is not supported; allocate each side");
}

static int buffer_copy_operation(void *user, fl_buffer_t *from, const interface_t *interface, fl_buffer_t *to) {
    (void)user, (void)from, (void)interface, (void)to;
    return fl_core_fail(NULL, FL_ERROR_UNIMPLEMENTED, "buffer_copy is not supported; copy by way of the host");
}

#define INTERFACE_OF(owner)                                                                                            \
    {malloc_operation,       free_operation,           sync_operation,         release_operation,                      \
     copy_to_host_operation, copy_to_device_operation, joint_malloc_operation, free_operation,                         \
     buffer_copy_operation,  crop_operation,           slice_operation,        free_operation,                         \
     wrap_operation,         free_operation,           capability_operation,   owner}

/* The emulated device is linked only by code that uses it, so its entry point is learnt from that code. */
static const fl_rt_driver_t *(*emulated_entry)(void);

static const fl_rt_driver_t *emulated_driver(void) {
    return ATOMIC_LOAD(&emulated_entry)();
}

static const owner_t NO_OWNER = {DEVICE_SIGNATURE, fl_last_error, NULL};
static const owner_t NVIDIA_OWNER = {DEVICE_SIGNATURE, fl_last_error, fl_rt_cuda_driver};
static const owner_t EMULATED_OWNER = {DEVICE_SIGNATURE, fl_last_error, emulated_driver};

static const interface_t BORROWED = INTERFACE_OF(&NO_OWNER);
static const interface_t ON_NVIDIA = INTERFACE_OF(&NVIDIA_OWNER);
static const interface_t ON_EMULATED = INTERFACE_OF(&EMULATED_OWNER);

const interface_t *fl_rt_device_interface(const fl_rt_driver_t *(*driver)(void)) {
    if (driver == fl_rt_cuda_driver) return &ON_NVIDIA;
    ATOMIC_STORE(&emulated_entry, driver);
    return &ON_EMULATED;
}

int fl_buffer_attach_cuda(fl_buffer_t *buffer, void *device_pointer) {
    const int status = fl_buffer_device_free(buffer);
    return status ? status : wrap_operation(NULL, buffer, (uintptr_t)device_pointer, NULL);
}

fl_buffer_t *fl_buffer_wrap_cuda(void *device_pointer, fl_type_t type, int dimensions, const int32_t *extents) {
    fl_buffer_t *buffer = fl_buffer_wrap(NULL, type, dimensions, extents);
    if (buffer) fl_buffer_attach_cuda(buffer, device_pointer);
    return buffer;
}

int fl_buffer_copy_to_cuda(fl_buffer_t *buffer) {
    if (!buffer) return fl_core_fail(NULL, FL_ERROR_NULL_ARGUMENT, "fl_buffer_copy_to_cuda: the buffer is nullptr");
    return copy_to_device_operation(NULL, buffer, &ON_NVIDIA);
}
