/* Making descriptors, and acting on their device side through whichever device owns it. */

typedef struct {
    fl_buffer_t buffer;
    void *allocation; /* from fl_buffer_allocate */
    fl_dimension_t dim[];
} wrapped_t;

static int fail_null_buffer(const char *caller) {
    return fl_core_fail(NULL, FL_ERROR_NULL_ARGUMENT, "%s: the buffer is nullptr", caller);
}

static int check_wrappable(int dimensions, const void *shape) {
    if (dimensions < 0 || dimensions > FL_MAX_DIMENSIONS) {
        return fl_core_fail(NULL, FL_ERROR_BAD_DIMENSIONS, "A buffer has 0 to %d dimensions, not %d", FL_MAX_DIMENSIONS,
                            dimensions);
    }
    return dimensions && !shape ? fl_core_fail(NULL, FL_ERROR_NULL_ARGUMENT, "A buffer's shape is nullptr") : FL_OK;
}

fl_buffer_t *fl_buffer_wrap_strided(void *host, fl_type_t type, int dimensions, const fl_dimension_t *dim) {
    if (check_wrappable(dimensions, dim)) return NULL;
    wrapped_t *wrapped = calloc(1, sizeof *wrapped + (size_t)dimensions * sizeof *dim);
    if (!wrapped) {
        fl_core_fail(NULL, FL_ERROR_OUT_OF_MEMORY, "Out of memory for a buffer's descriptor");
        return NULL;
    }
    for (int d = 0; d < dimensions; d++) wrapped->dim[d] = dim[d];
    wrapped->buffer.host = host;
    wrapped->buffer.dimensions = dimensions;
    wrapped->buffer.dim = wrapped->dim;
    set_type(&wrapped->buffer, (int32_t)type);
    return &wrapped->buffer;
}

/* `order` lists the dimensions from the innermost in memory; NULL stands for 0, 1, 2 and so on. */
static fl_buffer_t *wrap_dense(void *host, fl_type_t type, int dimensions, const int32_t *extents, const int *order) {
    if (check_wrappable(dimensions, extents)) return NULL;
    fl_dimension_t dim[FL_MAX_DIMENSIONS];
    int64_t stride = 1;
    for (int position = 0; position < dimensions; position++) {
        const int d = order ? order[position] : position;
        dim[d] = (fl_dimension_t){0, extents[d], (int32_t)stride, 0};
        stride *= extents[d] > 0 ? extents[d] : 1;
        if (stride > INT32_MAX) {
            fl_core_fail(NULL, FL_ERROR_EXTENTS_TOO_LARGE, "A buffer may have at most 2^31 - 1 elements");
            return NULL;
        }
    }
    return fl_buffer_wrap_strided(host, type, dimensions, dim);
}

fl_buffer_t *fl_buffer_wrap(void *host, fl_type_t type, int dimensions, const int32_t *extents) {
    return wrap_dense(host, type, dimensions, extents, NULL);
}

fl_buffer_t *fl_buffer_wrap_1d(void *host, fl_type_t type, int32_t width) {
    return fl_buffer_wrap(host, type, 1, &width);
}

fl_buffer_t *fl_buffer_wrap_2d(void *host, fl_type_t type, int32_t width, int32_t height) {
    return fl_buffer_wrap(host, type, 2, (const int32_t[]){width, height});
}

fl_buffer_t *fl_buffer_wrap_3d(void *host, fl_type_t type, int32_t width, int32_t height, int32_t channels) {
    return fl_buffer_wrap(host, type, 3, (const int32_t[]){width, height, channels});
}

fl_buffer_t *fl_buffer_wrap_interleaved(void *host, fl_type_t type, int32_t width, int32_t height, int32_t channels) {
    return wrap_dense(host, type, 3, (const int32_t[]){width, height, channels}, (const int[]){2, 0, 1});
}

int fl_buffer_allocate(fl_buffer_t *buffer) {
    enum { ALIGNMENT = 128 };
    if (!buffer) return fail_null_buffer("fl_buffer_allocate");
    wrapped_t *wrapped = (wrapped_t *)buffer;
    if (buffer->dim != wrapped->dim || buffer->host) {
        return fl_core_fail(NULL, FL_ERROR_GENERIC,
                            "fl_buffer_allocate needs a buffer from a wrap function, with no host memory");
    }
    const span_t span = span_of(buffer);
    const uint64_t bytes = (uint64_t)(span.end - span.begin) + ALIGNMENT;
    free(wrapped->allocation);
    wrapped->allocation = bytes == (size_t)bytes ? calloc(1, (size_t)bytes) : NULL;
    if (!wrapped->allocation) {
        return fl_core_fail(NULL, FL_ERROR_OUT_OF_MEMORY, "Out of memory for a buffer of %llu bytes",
                            (unsigned long long)bytes);
    }
    buffer->host = (uint8_t *)(uintptr_t)round_up((uintptr_t)wrapped->allocation, ALIGNMENT) - span.begin;
    return FL_OK;
}

void fl_buffer_free(fl_buffer_t *buffer) {
    if (!buffer) return;
    fl_buffer_device_free(buffer);
    free(((wrapped_t *)buffer)->allocation);
    free(buffer);
}

int fl_buffer_copy_to_host(fl_buffer_t *buffer) {
    if (!buffer) return fail_null_buffer("fl_buffer_copy_to_host");
    if (!(buffer->flags & FL_DEVICE_DIRTY)) return FL_OK;
    if (!buffer->device_interface) {
        return fl_core_fail(NULL, FL_ERROR_NO_DEVICE_INTERFACE, "A buffer is dirty on a device that it does not name");
    }
    return buffer->device_interface->copy_to_host(NULL, buffer);
}

int fl_buffer_device_sync(fl_buffer_t *buffer) {
    if (!buffer) return fail_null_buffer("fl_buffer_device_sync");
    return buffer->device_interface ? buffer->device_interface->device_sync(NULL, buffer) : FL_OK;
}

int fl_buffer_device_free(fl_buffer_t *buffer) {
    if (!buffer) return fail_null_buffer("fl_buffer_device_free");
    return buffer->device_interface ? buffer->device_interface->device_free(NULL, buffer) : FL_OK;
}

void fl_buffer_set_host_dirty(fl_buffer_t *buffer) {
    if (buffer) buffer->flags |= FL_HOST_DIRTY;
}

void fl_rt_set_host_dirty(fl_buffer_t *buffer) {
    buffer->flags = (buffer->flags & ~(uint64_t)FL_DEVICE_DIRTY) | FL_HOST_DIRTY;
}

void fl_rt_set_device_dirty(fl_buffer_t *buffer) {
    buffer->flags = (buffer->flags & ~(uint64_t)FL_HOST_DIRTY) | FL_DEVICE_DIRTY;
}
