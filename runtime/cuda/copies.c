/* Copying a buffer between host and device, which lay it out alike. The gaps between its elements may belong to
 * another buffer, and are never touched. */

typedef enum { TO_DEVICE, TO_HOST } direction_t;

typedef struct {
    int64_t pitch, count;
} repeat_t;

/* A run of consecutive bytes, repeated at each pitch in turn, smallest first. */
typedef struct {
    int64_t run_bytes;
    int repeat_count;
    repeat_t repeats[FL_MAX_DIMENSIONS];
} copy_plan_t;

static int sort_by_pitch(const fl_buffer_t *buffer, repeat_t *sorted) {
    int count = 0;
    for (int d = 0; d < buffer->dimensions; d++) {
        const int64_t step = (int64_t)buffer->dim[d].stride * type_bytes(type_of(buffer));
        const repeat_t repeat = {step < 0 ? -step : step, buffer->dim[d].extent};
        if (repeat.count < 2) continue;
        int place = count++;
        for (; place > 0 && sorted[place - 1].pitch > repeat.pitch; place--) sorted[place] = sorted[place - 1];
        sorted[place] = repeat;
    }
    return count;
}

static void plan_copy(const fl_buffer_t *buffer, copy_plan_t *plan) {
    repeat_t sorted[FL_MAX_DIMENSIONS];
    const int count = sort_by_pitch(buffer, sorted);
    plan->run_bytes = type_bytes(type_of(buffer));
    plan->repeat_count = 0;
    for (int i = 0; i < count; i++) {
        repeat_t *last = plan->repeat_count ? &plan->repeats[plan->repeat_count - 1] : NULL;
        if (!last && sorted[i].pitch <= plan->run_bytes) {
            plan->run_bytes += sorted[i].pitch * (sorted[i].count - 1);
        } else if (last && sorted[i].pitch == last->pitch * last->count) {
            last->count *= sorted[i].count;
        } else {
            plan->repeats[plan->repeat_count++] = sorted[i];
        }
    }
}

static int copy_rows(const session_t *session, direction_t direction, uint8_t *host, uint64_t device, int64_t row_bytes,
                     repeat_t rows) {
    const cu_copy_side_t on_host = {.memory = CU_MEMORY_HOST, .host = host, .pitch = (size_t)rows.pitch};
    const cu_copy_side_t on_device = {.memory = CU_MEMORY_DEVICE, .device = device, .pitch = (size_t)rows.pitch};
    const cu_copy_2d_t copy = {direction == TO_DEVICE ? on_host : on_device,
                               direction == TO_DEVICE ? on_device : on_host, (size_t)row_bytes, (size_t)rows.count};
    return session->driver->copy_2d(&copy, session->stream);
}

/* Copy what the first `depth` repeats cover, starting `offset` bytes from the element at the mins. */
static int copy_part(const session_t *session, const fl_buffer_t *buffer, direction_t direction,
                     const copy_plan_t *plan, int depth, int64_t offset) {
    uint8_t *host = buffer->host + offset;
    const uint64_t device = buffer->device + (uint64_t)offset;
    if (depth == 0) {
        return direction == TO_DEVICE
                   ? session->driver->upload(device, host, (size_t)plan->run_bytes, session->stream)
                   : session->driver->download(host, device, (size_t)plan->run_bytes, session->stream);
    }
    const repeat_t repeat = plan->repeats[depth - 1];
    if (depth == 1 && repeat.pitch <= INT32_MAX)
        return copy_rows(session, direction, host, device, plan->run_bytes, repeat);
    int result = CU_SUCCESS;
    for (int64_t i = 0; i < repeat.count && !result; i++) {
        result = copy_part(session, buffer, direction, plan, depth - 1, offset + i * repeat.pitch);
    }
    return result;
}

/* Enqueue the copy, and return the driver's result. */
static int copy_buffer(const session_t *session, const fl_buffer_t *buffer, direction_t direction) {
    const span_t span = span_of(buffer);
    if (span.begin == span.end) return CU_SUCCESS;
    if (buffer->dimensions > FL_MAX_DIMENSIONS) return CU_ERROR_INVALID_VALUE;
    copy_plan_t plan;
    plan_copy(buffer, &plan);
    return copy_part(session, buffer, direction, &plan, plan.repeat_count, span.begin);
}
