/* Packing arrays, and preparing indices, for element kernels. The work is cut into blocks, which are tasks on the CPU
 * and blocks of threads on a GPU. A double is handled as two words, since it is packed just as two floats are. */

enum { CHUNK_WORDS = 4, SMALLEST_BLOCK = 32, LARGEST_BLOCK = 1024, DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };

#define NO_INDEX UINT32_MAX

static int32_t padded_words(int32_t words) {
    return words + (words % CHUNK_WORDS == 3);
}

static void move_words(const fl_layout_job_t *job, int32_t block, int is_packing) {
    char *plain = (char *)(uintptr_t)(is_packing ? job->source : job->result);
    char *packed = (char *)(uintptr_t)(is_packing ? job->result : job->source);
    const int64_t first = block * job->block_size, words = job->words, shift = job->word_shift;
    const int64_t end = job->count - first < job->block_size ? job->count : first + job->block_size;
    for (int64_t start = 0; start < words; start += CHUNK_WORDS) {
        const int64_t count = words - start < CHUNK_WORDS ? words - start : CHUNK_WORDS;
        const int64_t width = padded_words((int32_t)count);
        for (int64_t k = start; k < start + width; k++) {
            const int64_t own = 4 * ((k >> shift) * job->scalar_stride + (k & shift));
            const int64_t at = 4 * (start * job->count + k - start), step = 4 * job->element_stride, row = 4 * width;
            if (k >= words) {
                for (int64_t j = first; j < end && is_packing; j++) memset(packed + (at + j * row), 0, 4);
            } else if (is_packing) {
                for (int64_t j = first; j < end; j++) memcpy(packed + (at + j * row), plain + (own + j * step), 4);
            } else {
                for (int64_t j = first; j < end; j++) memcpy(plain + (own + j * step), packed + (at + j * row), 4);
            }
        }
    }
}

/* A stable radix sort of positions, on only those digits in which the keys differ. Returns `order` or `spare`. */
static uint16_t *sort_positions(const uint32_t *keys, int count, uint16_t *order, uint16_t *spare) {
    uint32_t differing = 0;
    int is_sorted = 1;
    for (int i = 0; i < count; i++) {
        order[i] = (uint16_t)i;
        differing |= keys[i] ^ keys[0];
        is_sorted &= keys[i - (i > 0)] <= keys[i];
    }
    for (int shift = 0; shift < 32 && !is_sorted; shift += DIGIT_BITS) {
        if (!(differing >> shift & (DIGITS - 1))) continue;
        int next[DIGITS + 1] = {0};
        for (int i = 0; i < count; i++) next[(keys[i] >> shift & (DIGITS - 1)) + 1]++;
        for (int digit = 1; digit < DIGITS; digit++) next[digit] += next[digit - 1];
        for (int i = 0; i < count; i++) spare[next[keys[order[i]] >> shift & (DIGITS - 1)]++] = order[i];
        uint16_t *sorted = spare;
        spare = order;
        order = sorted;
    }
    return order;
}

static void share_indices(const fl_layout_job_t *job, int32_t block) {
    const int64_t first = block * job->block_size;
    const int count = (int)(job->count - first < job->block_size ? job->count - first : job->block_size);
    const uint32_t *indices = (const uint32_t *)(uintptr_t)job->source;
    uint32_t *rows = (uint32_t *)(uintptr_t)job->result + 2 * first, keys[LARGEST_BLOCK];
    uint16_t positions[2][LARGEST_BLOCK];
    if (block == 0) {
        rows[2 * job->count] = (uint32_t)job->block_size;
        rows[2 * job->count + 1] = (uint32_t)job->count;
    }
    if (count <= 0) return;
    for (int i = 0; i < count; i++) {
        const uint32_t index = indices[(first + i) * job->element_stride];
        keys[i] = index - (index == NO_INDEX); /* still past every array */
    }
    const uint16_t *order = sort_positions(keys, count, positions[0], positions[1]);
    for (int i = 0; i < count; i++) {
        rows[2 * i] = NO_INDEX;
        rows[2 * i + 1] = (uint32_t)order[i] << 16;
    }
    for (int i = 0, place = 0; i < count; i++) {
        place += keys[order[i]] != keys[order[i - (i > 0)]];
        rows[2 * place] = keys[order[i]];
        rows[2 * order[i] + 1] |= (uint32_t)place;
    }
}

int fl_core_layout_block(int32_t block, void *closure) {
    const fl_layout_job_t *job = closure;
    if (job->task == LAYOUT_SHARE) {
        share_indices(job, block);
    } else {
        move_words(job, block, job->task == LAYOUT_PACK);
    }
    return FL_OK;
}

static int is_only_current_on_device(const fl_buffer_t *buffer) {
    return buffer->device && (!buffer->host || buffer->flags & FL_DEVICE_DIRTY);
}

static int run_layout(const fl_metadata_t *function, fl_layout_job_t job, fl_buffer_t *source, fl_buffer_t *result) {
    const int32_t blocks = (int32_t)((job.count + job.block_size - 1) / job.block_size) + (job.count == 0);
    if (fl_core_cuda_hooks && (result->device || is_only_current_on_device(source))) {
        return fl_core_cuda_hooks->layout(&job, blocks, source, result);
    }
    int status = source->device ? prepare_for_host(function, &function->arguments[0], source) : FL_OK;
    if (!status && result->device) status = prepare_for_host(function, &function->arguments[1], result);
    job.source = (uintptr_t)source->host;
    job.result = (uintptr_t)result->host;
    return status ? status : fl_rt_parallel_for(fl_core_layout_block, 0, blocks, &job);
}

/* Check a source and a result as a generated function's would be. */
static int enter_layout(fl_metadata_t *function, fl_argument_t *arguments, fl_buffer_t *source, fl_buffer_t *result) {
    void *argv[] = {source, result};
    for (int i = 0; i < 2; i++) {
        arguments[i].role = i ? FL_ROLE_OUTPUT : FL_ROLE_INPUT;
        arguments[i].flags = FL_ARGUMENT_ON_DEVICE;
        if (argv[i] && is_query(argv[i])) {
            return fail_buffer(function, &arguments[i], FL_ERROR_HOST_IS_NULL, "has no memory");
        }
    }
    function->argument_count = 2;
    function->arguments = arguments;
    return fl_rt_enter(function, argv);
}

static int check_dense_shape(const fl_metadata_t *function, int position, const fl_buffer_t *buffer, int64_t rows,
                             int32_t columns) {
    const fl_argument_t *argument = &function->arguments[position];
    const fl_dimension_t *dim = buffer->dim;
    if (dim[0].extent != columns || dim[1].extent != rows) {
        return fail_buffer(function, argument, FL_ERROR_CONSTRAINT_VIOLATED,
                           "has shape (%d, %d), but must have shape (%lld, %d)", dim[1].extent, dim[0].extent,
                           (long long)rows, columns);
    }
    if ((columns <= 1 || dim[0].stride == 1) && (rows <= 1 || !columns || dim[1].stride == columns)) return FL_OK;
    return fail_buffer(function, argument, FL_ERROR_CONSTRAINT_VIOLATED, "must be contiguous");
}

static int convert_layout(const char *name, int task, fl_buffer_t *plain, fl_buffer_t *packed) {
    const int at = task == LAYOUT_PACK, has_doubles = packed && type_of(packed) == FL_FLOAT64;
    fl_metadata_t function = {.name = name};
    fl_argument_t arguments[2];
    arguments[at] = (fl_argument_t){.name = "packed", .type = has_doubles ? FL_FLOAT64 : FL_FLOAT32, .dimensions = 2};
    arguments[!at] = (fl_argument_t){.name = "plain", .type = arguments[at].type, .dimensions = 2};
    if (plain && plain->dimensions == 1) arguments[!at].dimensions = 1;
    fl_buffer_t *source = at ? plain : packed, *result = at ? packed : plain;
    int status = enter_layout(&function, arguments, source, result);
    if (status) return status;

    const fl_dimension_t elements = plain->dim[plain->dimensions - 1];
    const fl_dimension_t scalars = plain->dimensions == 2 ? plain->dim[0] : (fl_dimension_t){0, 1, 0, 0};
    const int64_t rows = (int64_t)scalars.extent + (!has_doubles && scalars.extent % CHUNK_WORDS == 3);
    status = check_dense_shape(&function, at, packed, rows, elements.extent);
    if (status) return status;
    const span_t span = span_of(plain);
    if (span.end - span.begin > (int64_t)4 * INT32_MAX || (rows * elements.extent << has_doubles) > INT32_MAX) {
        return fl_core_fail(&function, FL_ERROR_ALLOCATION_TOO_LARGE, "The arrays must be smaller than 8 GiB");
    }
    const fl_layout_job_t job = {.count = elements.extent,
                                 .element_stride = (int64_t)elements.stride * (1 + has_doubles),
                                 .scalar_stride = (int64_t)scalars.stride * (1 + has_doubles),
                                 .words = (int64_t)scalars.extent << has_doubles,
                                 .word_shift = has_doubles,
                                 .block_size = LARGEST_BLOCK,
                                 .task = task};
    return run_layout(&function, job, source, result);
}

int fl_pack(fl_buffer_t *plain, fl_buffer_t *packed) {
    return convert_layout("pack", LAYOUT_PACK, plain, packed);
}

int fl_unpack(fl_buffer_t *packed, fl_buffer_t *plain) {
    return convert_layout("unpack", LAYOUT_UNPACK, plain, packed);
}

int fl_shared_indices(fl_buffer_t *indices, int32_t block_size, fl_buffer_t *shared) {
    fl_metadata_t function = {.name = "shared_indices"};
    const int32_t type = indices && type_of(indices) == FL_INT32 ? FL_INT32 : FL_UINT32;
    fl_argument_t arguments[] = {{.name = "indices", .type = type, .dimensions = 1},
                                 {.name = "shared", .type = FL_UINT32, .dimensions = 2}};
    if (block_size < SMALLEST_BLOCK || block_size > LARGEST_BLOCK || block_size & (block_size - 1)) {
        return fl_core_fail(&function, FL_ERROR_CONSTRAINT_VIOLATED,
                            "block_size must be a power of two from %d to %d, not %d", SMALLEST_BLOCK, LARGEST_BLOCK,
                            (int)block_size);
    }
    int status = enter_layout(&function, arguments, indices, shared);
    if (!status) status = check_dense_shape(&function, 1, shared, (int64_t)indices->dim[0].extent + 1, 2);
    if (status) return status;
    const fl_layout_job_t job = {.count = indices->dim[0].extent,
                                 .element_stride = indices->dim[0].stride,
                                 .block_size = block_size,
                                 .task = LAYOUT_SHARE};
    return run_layout(&function, job, indices, shared);
}
