/* The device side of a buffer: giving it memory, and keeping the two sides in step by their dirty flags. */

#define DEVICE_SIGNATURE UINT64_C(0x666f7267656c6e31)

/* What a buffer's device_interface points to. Python reads `signature` and `last_error`. A process may hold several
 * copies of this runtime, and the signature tells their buffers from Halide's. */
typedef struct {
    uint64_t signature;
    const char *(*last_error)(void);
    const fl_rt_driver_t *(*driver)(void); /* NULL for memory that is only borrowed, which any device may use */
} owner_t;

static const owner_t *owner_of(const fl_buffer_t *buffer) {
    const owner_t *owner = buffer->device_interface ? buffer->device_interface->implementation : NULL;
    return owner && owner->signature == DEVICE_SIGNATURE ? owner : NULL;
}

static int allocate_for_buffer(const session_t *session, fl_buffer_t *buffer, const char *what,
                               const struct halide_device_interface_t *interface) {
    const int status = refuse_while_capturing(session, "give device memory to", what);
    if (status) return status;
    const span_t span = span_of(buffer);
    const uint64_t before = round_up((uint64_t)-span.begin, DEVICE_ALIGNMENT);
    const uint64_t address = take_block(session, NULL, what, before + (uint64_t)span.end);
    if (!address) return FL_ERROR_DEVICE_MALLOC_FAILED;
    buffer->device = address + before;
    buffer->device_interface = interface;
    return FL_OK;
}

static void forget_device_side(fl_buffer_t *buffer) {
    buffer->device = 0;
    buffer->device_interface = NULL;
    buffer->flags &= ~(uint64_t)FL_DEVICE_DIRTY;
}

/* A kernel that touched host memory, or another GPU's, would wreck the context for the whole process. */
static int check_borrowed(const session_t *session, const fl_buffer_t *buffer, const char *what) {
    const fl_rt_driver_t *driver = session->driver;
    const span_t span = span_of(buffer);
    uint64_t address;
    int device;
    /* What a graph allocates has no memory behind it until the graph runs. */
    if (session->is_capturing || span.begin == span.end) return FL_OK;
    if (driver->pointer_attribute(&address, CU_POINTER_AS_SEEN_HERE, buffer->device) == CU_SUCCESS) return FL_OK;
    if (driver->pointer_attribute(&device, CU_POINTER_DEVICE, buffer->device) != CU_SUCCESS) {
        return fl_core_fail(session->function, FL_ERROR_INCOMPATIBLE_DEVICE,
                            "Buffer %s was given as CUDA memory, but its address is not in any", what);
    }
    if (device == session->context->device) return FL_OK;
    return fl_core_fail(session->function, FL_ERROR_INCOMPATIBLE_DEVICE,
                        "Buffer %s is on GPU %d, but this thread uses GPU %d. Set the device before the call.", what,
                        device, session->context->device);
}

/* Make the session free to use the buffer's device memory. Memory of another context, device or runtime is given up,
 * and its contents come by way of the host. */
static int claim_device_side(const session_t *session, fl_buffer_t *buffer, const char *what,
                             const struct halide_device_interface_t *interface) {
    const owner_t *owner = owner_of(buffer);
    if (!buffer->device) return FL_OK;
    if (!buffer->device_interface || (owner && !owner->driver)) return check_borrowed(session, buffer, what);
    device_block_t *block = buffer->device_interface == interface ? block_in(session->context, buffer->device) : NULL;
    if (block) return adopt_block(session, block);
    if (!owner || !buffer->host) {
        return fl_core_fail(session->function, FL_ERROR_INCOMPATIBLE_DEVICE,
                            "Buffer %s has memory on another device, or in another CUDA context. Free that first.",
                            what);
    }
    int status = fl_buffer_copy_to_host(buffer);
    if (!status) status = fl_buffer_device_free(buffer);
    return status;
}

static int fail_both_dirty(const session_t *session, const char *what) {
    return fl_core_fail(session->function, FL_ERROR_HOST_AND_DEVICE_DIRTY,
                        "Buffer %s was changed on both the host and the device", what);
}

static int upload(const session_t *session, fl_buffer_t *buffer, const char *what) {
    if (buffer->flags & FL_DEVICE_DIRTY) return fail_both_dirty(session, what);
    int status = refuse_while_capturing(session, "copy from the host to", what);
    if (status) return status;
    status =
        checked(session, copy_buffer(session, buffer, TO_DEVICE), FL_ERROR_COPY_TO_DEVICE_FAILED, "copy to the GPU");
    if (!status) buffer->flags &= ~(uint64_t)FL_HOST_DIRTY;
    return status;
}

/* Give the buffer device memory that the session may use. If that is new and `keep_contents` is set, the host's
 * contents become due for copying. */
static int provide_device_side(const session_t *session, fl_buffer_t *buffer, const char *what,
                               const struct halide_device_interface_t *interface, int keep_contents) {
    const int status = claim_device_side(session, buffer, what, interface);
    if (status || buffer->device) return status;
    buffer->flags &= ~(uint64_t)FL_DEVICE_DIRTY;
    if (keep_contents && buffer->host) buffer->flags |= FL_HOST_DIRTY;
    return allocate_for_buffer(session, buffer, what, interface);
}

static int needs_upload(const fl_buffer_t *buffer) {
    return buffer->host && buffer->flags & FL_HOST_DIRTY;
}

static int download(const session_t *session, fl_buffer_t *buffer, const char *what) {
    if (!buffer->host) {
        return fl_core_fail(session->function, FL_ERROR_HOST_IS_NULL,
                            "Buffer %s is only in device memory, but is needed on the CPU", what);
    }
    if (!(buffer->flags & FL_DEVICE_DIRTY) || !buffer->device) return FL_OK;
    if (buffer->flags & FL_HOST_DIRTY) return fail_both_dirty(session, what);
    int status = refuse_while_capturing(session, "copy to the host from", what);
    if (status) return status;
    status = checked(session, copy_buffer(session, buffer, TO_HOST), FL_ERROR_COPY_TO_HOST_FAILED, "copy from the GPU");
    if (status) return status;
    /* After a fault the contents are as good as they will get. */
    status = synchronize(session);
    if (status == FL_OK || status == FL_ERROR_DEVICE_FAULT) buffer->flags &= ~(uint64_t)FL_DEVICE_DIRTY;
    return status;
}
