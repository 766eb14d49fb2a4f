/* Checking a call's arguments against the function's metadata. */

static int is_below(number_t a, number_t b) {
    switch (a.conversion) {
    case 'd': return a.value.i64 < b.value.i64;
    case 'f':
    case 'e': return !(a.value.f64 >= b.value.f64); /* a NaN is in no range */
    default: return a.value.u64 < b.value.u64;
    }
}

static int fail_range(const fl_metadata_t *function, const fl_argument_t *argument, int code, number_t value,
                      number_t limit) {
    text_t text;
    begin_error(&text, function);
    text_add(&text, "Parameter %s is ", argument->name);
    text_add_number(&text, value);
    text_add(&text, " but must be at %s ", code == FL_ERROR_PARAM_TOO_SMALL ? "least" : "most");
    text_add_number(&text, limit);
    return finish_error(&text, code);
}

static int check_scalar(const fl_metadata_t *function, const fl_argument_t *argument, const void *address) {
    if (!address) return fl_core_fail(function, FL_ERROR_NULL_ARGUMENT, "Parameter %s is nullptr", argument->name);
    if (!(argument->flags & (FL_ARGUMENT_HAS_MINIMUM | FL_ARGUMENT_HAS_MAXIMUM))) return FL_OK;
    const number_t value = number_at(address, argument->type);
    const number_t minimum = number_at(&argument->minimum, argument->type);
    const number_t maximum = number_at(&argument->maximum, argument->type);
    if (argument->flags & FL_ARGUMENT_HAS_MINIMUM && is_below(value, minimum)) {
        return fail_range(function, argument, FL_ERROR_PARAM_TOO_SMALL, value, minimum);
    }
    if (argument->flags & FL_ARGUMENT_HAS_MAXIMUM && is_below(maximum, value)) {
        return fail_range(function, argument, FL_ERROR_PARAM_TOO_LARGE, value, maximum);
    }
    return FL_OK;
}

/* Report "Input buffer <name> <the rest>". */
PRINTF_LIKE(4)
static int fail_buffer(const fl_metadata_t *function, const fl_argument_t *argument, int code, const char *rest, ...) {
    text_t text;
    begin_error(&text, function);
    text_add(&text, "%s buffer %s ", role_word(argument), argument->name);
    va_list values;
    va_start(values, rest);
    text_add_list(&text, rest, values);
    va_end(values);
    return finish_error(&text, code);
}

/* Compiled code adds a stencil's offsets to coordinates, and rounds them up to whole tiles, in 32 bits. */
#define FURTHEST_COORDINATE (INT32_MAX - (1 << 20) + 1)

static int check_shape(const fl_metadata_t *function, const fl_argument_t *argument, const fl_buffer_t *buffer) {
    int64_t elements = 1, reach = 0;
    for (int d = 0; d < buffer->dimensions; d++) {
        const fl_dimension_t dim = buffer->dim[d];
        if (dim.extent < 0) {
            return fail_buffer(function, argument, FL_ERROR_NEGATIVE_EXTENT,
                               "has a negative extent (%d) in dimension %d", dim.extent, d);
        }
        if (dim.min < -FURTHEST_COORDINATE || (int64_t)dim.min + dim.extent > FURTHEST_COORDINATE) {
            return fail_buffer(function, argument, FL_ERROR_EXTENTS_TOO_LARGE,
                               "has min %d and extent %d in dimension %d, which reaches further than 2^31 - 2^20 from 0",
                               dim.min, dim.extent, d);
        }
        elements *= dim.extent;
        if (elements > INT32_MAX) {
            return fail_buffer(function, argument, FL_ERROR_EXTENTS_TOO_LARGE, "has more than 2^31 - 1 elements");
        }
        if (dim.extent) reach += (dim.stride < 0 ? -(int64_t)dim.stride : dim.stride) * (dim.extent - 1);
        if (reach >= INT32_MAX) {
            return fail_buffer(function, argument, FL_ERROR_ALLOCATION_TOO_LARGE,
                               "spans more than 2^31 - 1 elements, with stride %d in dimension %d", dim.stride, d);
        }
    }
    return FL_OK;
}

static int check_buffer(const fl_metadata_t *function, const fl_argument_t *argument, const fl_buffer_t *buffer) {
    if (!buffer) return fl_core_fail(function, FL_ERROR_NULL_ARGUMENT, "Buffer argument %s is nullptr", argument->name);
    if (!is_query(buffer) && (type_of(buffer) != argument->type || buffer->type.lanes != 1)) {
        return fail_buffer(function, argument, FL_ERROR_BAD_TYPE,
                           "has type %s but type of the buffer passed in is %s%s", fl_core_type_name(argument->type),
                           fl_core_type_name(type_of(buffer)),
                           buffer->type.lanes == 1 ? "" : ", with lanes other than 1");
    }
    if (buffer->dimensions != argument->dimensions) {
        return fail_buffer(function, argument, FL_ERROR_BAD_DIMENSIONS,
                           "requires a buffer of exactly %d dimensions, but the buffer passed in has %d dimensions",
                           argument->dimensions, buffer->dimensions);
    }
    if (buffer->dimensions > FL_MAX_DIMENSIONS) {
        return fail_buffer(function, argument, FL_ERROR_BAD_DIMENSIONS, "has over %d dimensions", FL_MAX_DIMENSIONS);
    }
    if (buffer->dimensions && !buffer->dim) {
        return fail_buffer(function, argument, FL_ERROR_NULL_ARGUMENT, "has a null `dim` pointer");
    }
    const int bytes = type_bytes(argument->type);
    if (((uintptr_t)buffer->host | buffer->device) & (uint64_t)(bytes - 1)) {
        return fail_buffer(function, argument, FL_ERROR_UNALIGNED, "is not aligned to its %d-byte elements", bytes);
    }
    if (buffer->flags & FL_HOST_DIRTY && buffer->flags & FL_DEVICE_DIRTY) {
        return fail_buffer(
            function, argument, FL_ERROR_HOST_AND_DEVICE_DIRTY,
            "was changed on both the host and the device. Copy it to the host before changing it there.");
    }
    return check_shape(function, argument, buffer);
}

static int may_overlap(const fl_argument_t *arguments, int a, int b) {
    return (arguments[a].may_overlap && arguments[a].may_overlap[b]) ||
           (arguments[b].may_overlap && arguments[b].may_overlap[a]);
}

static int check_overlap(const fl_metadata_t *function, void **argv, int written) {
    const fl_argument_t *arguments = function->arguments;
    for (int other = 0; other < function->argument_count; other++) {
        const int was_checked = other <= written && is_written(&arguments[other]);
        if (arguments[other].role == FL_ROLE_SCALAR || was_checked || may_overlap(arguments, written, other)) continue;
        if (buffers_overlap(argv[written], argv[other])) {
            return fail_buffer(function, &arguments[written], FL_ERROR_OVERLAP,
                               "overlaps buffer %s in memory. Pass separate buffers.", arguments[other].name);
        }
    }
    return FL_OK;
}

static int prepare_for_host(const fl_metadata_t *function, const fl_argument_t *argument, fl_buffer_t *buffer) {
    if (!buffer->host) {
        return fail_buffer(function, argument, FL_ERROR_HOST_IS_NULL,
                           "is only in device memory, but this function uses it on the CPU");
    }
    const int status = fl_buffer_copy_to_host(buffer);
    if (status == FL_OK && is_written(argument)) fl_rt_set_host_dirty(buffer);
    return status;
}

static int begin_query(const fl_metadata_t *function, void **argv) {
    for (int i = 0; i < function->argument_count; i++) {
        const fl_argument_t *argument = &function->arguments[i];
        if (argument->role != FL_ROLE_SCALAR && is_query(argv[i])) set_type(argv[i], argument->type);
    }
    return FL_RT_QUERY;
}

int fl_rt_enter(const fl_metadata_t *function, void **argv) {
    const fl_argument_t *arguments = function->arguments;
    const int count = function->argument_count;
    const fl_results_t *results = function->results;
    const int total = count + (!results ? 0 : results->state_bytes ? 1 : results->count);
    if (total && !argv) return fl_core_fail(function, FL_ERROR_NULL_ARGUMENT, "The array of arguments is nullptr");
    for (int i = count; i < total; i++) {
        if (argv[i]) continue;
        return fl_core_fail(function, FL_ERROR_NULL_ARGUMENT, "%s is nullptr",
                            results->state_bytes ? "The state" : "The address of a result");
    }

    int status = FL_OK, asks_for_bounds = 0;
    for (int i = 0; i < count && !status; i++) {
        if (arguments[i].role == FL_ROLE_SCALAR) {
            status = check_scalar(function, &arguments[i], argv[i]);
        } else {
            status = check_buffer(function, &arguments[i], argv[i]);
            asks_for_bounds |= !status && is_query(argv[i]);
        }
    }
    if (!status && asks_for_bounds) return begin_query(function, argv);

    for (int i = 0; i < count && !status; i++) {
        if (is_written(&arguments[i])) status = check_overlap(function, argv, i);
    }
    for (int i = 0; i < count && !status; i++) {
        if (arguments[i].role == FL_ROLE_SCALAR || arguments[i].flags & FL_ARGUMENT_ON_DEVICE) continue;
        fl_buffer_t *buffer = argv[i];
        if (buffer->device) status = prepare_for_host(function, &arguments[i], buffer);
    }
    return status;
}

int fl_rt_enter_stream(const fl_metadata_t *function, void **argv, uint64_t state_bytes) {
    int status = fl_rt_enter(function, argv);
    if (status == FL_RT_QUERY) {
        status = fl_core_fail(function, FL_ERROR_HOST_IS_NULL, "An array has no memory, and a stream answers no query");
    }
    int32_t *resume = argv ? argv[function->argument_count] : NULL;
    if (!resume) return status;
    memset(resume, 0, (size_t)state_bytes);
    *resume = status ? -1 : 0;
    return status;
}

int fl_rt_require(const fl_metadata_t *function, void **argv, int32_t index, const int32_t *min_max) {
    const fl_argument_t *argument = &function->arguments[index];
    const fl_buffer_t *buffer = argv[index];
    for (int d = 0; d < buffer->dimensions; d++) {
        /* A region whose end has wrapped round would pass for an empty one. */
        if ((int64_t)min_max[2 * d] - min_max[2 * d + 1] <= INT32_MAX) continue;
        return fail_buffer(function, argument, FL_ERROR_EXTENTS_TOO_LARGE,
                           "is accessed at coordinates that overflow 32 bits, in dimension %d", d);
    }
    for (int d = 0; d < buffer->dimensions; d++) {
        if (min_max[2 * d] > min_max[2 * d + 1]) return FL_OK;
    }
    for (int d = 0; d < buffer->dimensions; d++) {
        const long long min = buffer->dim[d].min, max = min + buffer->dim[d].extent - 1;
        if (min_max[2 * d] < min) {
            return fail_buffer(function, argument, FL_ERROR_OUT_OF_BOUNDS,
                               "is accessed at %d, which is before the min (%lld) in dimension %d", min_max[2 * d], min,
                               d);
        }
        if (min_max[2 * d + 1] > max) {
            return fail_buffer(function, argument, FL_ERROR_OUT_OF_BOUNDS,
                               "is accessed at %d, which is beyond the max (%lld) in dimension %d", min_max[2 * d + 1],
                               max, d);
        }
    }
    return FL_OK;
}

void fl_rt_propose(fl_buffer_t *buffer, const int32_t *min_extent_stride) {
    if (!is_query(buffer)) return;
    for (int d = 0; d < buffer->dimensions; d++) {
        const int32_t *proposed = min_extent_stride + 3 * d;
        buffer->dim[d] = (fl_dimension_t){proposed[0], proposed[1], proposed[2], 0};
    }
}
