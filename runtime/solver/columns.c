/* The memory of a solver. */

static int fail_solver_memory(const fl_rt_solver_t *solver) {
    return fl_core_fail(solver->function, FL_ERROR_OUT_OF_MEMORY, "Out of memory");
}

static size_t real_bytes(const fl_rt_solver_t *solver) {
    return (size_t)type_bytes(solver->shape->type);
}

/* Zeroed, and never NULL for a count of 0. */
static void *zeroed(int64_t count, size_t bytes) {
    return calloc((size_t)count + 1, bytes);
}

static void free_column(fl_rt_solver_t *solver, column_t *column) {
    if (!column->buffer.host) return;
    solver->bytes -= (uint64_t)span_of(&column->buffer).end;
    fl_buffer_device_free(&column->buffer);
    fl_rt_free(column->buffer.host);
    column->buffer.host = NULL;
}

/* Its contents are lost. */
static int resize_column(fl_rt_solver_t *solver, column_t *column, int32_t type, int64_t count, const char *owner) {
    if (column->buffer.host && column->dim.extent == count) return FL_OK;
    const int64_t bytes = count * type_bytes(type);
    if (bytes > INT32_MAX) {
        return fl_core_fail(solver->function, FL_ERROR_ALLOCATION_TOO_LARGE,
                            "An array for %s needs %lld bytes, over the limit of 2^31 - 1", owner, (long long)bytes);
    }
    uint8_t *host = fl_rt_alloc(solver->function, owner, (uint64_t)bytes);
    if (!host) return FL_ERROR_OUT_OF_MEMORY;
    free_column(solver, column);
    column->dim = (fl_dimension_t){0, (int32_t)count, 1, 0};
    column->buffer = (fl_buffer_t){.host = host, .dimensions = 1, .dim = &column->dim};
    set_type(&column->buffer, type);
    solver->bytes += (uint64_t)bytes;
    return FL_OK;
}

/* Its host memory, all of which the caller is about to write. */
static void *overwritten(column_t *column) {
    column->buffer.flags = FL_HOST_DIRTY;
    return column->buffer.host;
}

static void copy_strided(uint8_t *to, size_t to_stride, const uint8_t *from, size_t from_stride, size_t bytes,
                         int32_t count) {
    for (size_t i = 0; i < (size_t)count; i++) {
        memcpy(to + i * to_stride, from + i * from_stride, bytes);
        memset(to + i * to_stride + bytes, 0, to_stride - bytes);
    }
}

/* Make it hold `count` elements of `size` scalars, `stride` apart. */
static int fill_column(fl_rt_solver_t *solver, column_t *column, const void *values, int32_t count, int32_t size,
                       int32_t stride, const char *owner) {
    const int status = resize_column(solver, column, solver->shape->type, (int64_t)count * stride, owner);
    const size_t bytes = (size_t)size * real_bytes(solver);
    if (!status) copy_strided(overwritten(column), (size_t)stride * real_bytes(solver), values, bytes, bytes, count);
    return status;
}
