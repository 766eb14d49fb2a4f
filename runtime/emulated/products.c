/* Tensor cores. Each function does the work of one warp, whose lanes have given their `words`.
 *
 * Lane 4g + t holds, of each 8×8 matrix of a fragment, the elements of row g in columns 2t and 2t + 1.
 *
 * A group product reads its matrices when it is issued, and must find them the same when it is awaited. In between, its
 * accumulator holds poison.
 */

enum { DEPTH = 16, WARP_ROWS = 16, MOST_COLUMNS = 256, MOST_ACCUMULATORS = 8, MOST_MATRICES = 256 };

/* The part of an operand in shared memory that one warp reads: `count` rows or columns, each DEPTH long. */
typedef struct {
    uint64_t descriptor;
    int32_t is_transposed, first, count, group;
    uint32_t checksum;
} matrix_t;

typedef struct {
    float *registers[CU_WARP_THREADS];
    int32_t columns, group;
    float sums[WARP_ROWS][MOST_COLUMNS];
} accumulator_t;

typedef struct {
    int32_t groups, accumulator_count, matrix_count, has_begun;
    accumulator_t accumulators[MOST_ACCUMULATORS];
    matrix_t matrices[MOST_MATRICES];
} warp_products_t;

static warp_products_t products[CU_BLOCK_THREADS / CU_WARP_THREADS];

static float widen(uint64_t word, int is_bfloat) {
    const uint32_t half = word & 0xffff, magnitude = half & 0x7fff;
    uint32_t bits = half << 16;
    float value;
    if (!is_bfloat) bits = (bits & 0x80000000) | magnitude << 13 | (magnitude >= 0x7c00 ? 0x7f800000 : 0);
    memcpy(&value, &bits, sizeof value);
    return is_bfloat ? value : value * 0x1p112f;
}

/* `first` is where the four words of the left operand start. */
static void gather_left(const gpu_thread_t *warp, int first, int is_bfloat, float left[WARP_ROWS][DEPTH]) {
    for (int row = 0; row < WARP_ROWS; row++) {
        for (int k = 0; k < DEPTH; k++) {
            const uint64_t word = warp[row % 8 * 4 + k % 8 / 2].words[first + row / 8 + k / 8 * 2];
            left[row][k] = widen(word >> k % 2 * 16, is_bfloat);
        }
    }
}

static float *sum_in(float *const *registers, int row, int column) {
    return &registers[row % 8 * 4 + column % 8 / 2][column / 8 * 4 + row / 8 * 2 + column % 2];
}

static void warp_product(const gpu_thread_t *warp) {
    const int is_bfloat = (int)warp->words[0];
    float left[WARP_ROWS][DEPTH], *registers[CU_WARP_THREADS];
    gather_left(warp, 2, is_bfloat, left);
    for (int lane = 0; lane < CU_WARP_THREADS; lane++) registers[lane] = as_pointer(warp[lane].words[1]);
    for (int column = 0; column < 8; column++) {
        for (int k = 0; k < DEPTH; k++) {
            const float right = widen(warp[column * 4 + k % 8 / 2].words[6 + k / 8] >> k % 2 * 16, is_bfloat);
            for (int row = 0; row < WARP_ROWS; row++) *sum_in(registers, row, column) += left[row][k] * right;
        }
    }
}

static void load_matrices(const gpu_thread_t *warp) {
    for (int giver = 0; giver < CU_WARP_THREADS; giver++) {
        const char *from = machine.shared + shared_offset(warp[giver].words[2], PIECE_BYTES, PIECE_BYTES);
        for (int i = 0; i < 8; i++) {
            const int row = warp->words[0] ? i : giver % 8, column = warp->words[0] ? giver % 8 : i;
            char *to = as_pointer(warp[row * 4 + column / 2].words[1]);
            memcpy(to + giver / 8 * 4 + column % 2 * 2, from + i * 2, 2);
        }
    }
}

static void store_matrices(const gpu_thread_t *warp) {
    for (int giver = 0; giver < CU_WARP_THREADS; giver++) {
        char *to = machine.shared + shared_offset(warp[giver].words[0], PIECE_BYTES, PIECE_BYTES);
        for (int pair = 0; pair < 4; pair++) memcpy(to + pair * 4, &warp[giver % 8 * 4 + pair].words[1 + giver / 8], 4);
    }
}

/* Returns a checksum. `values` may be NULL. */
static uint32_t read_matrix(const matrix_t *matrix, int is_bfloat, float values[DEPTH][MOST_COLUMNS]) {
    const uint64_t descriptor = matrix->descriptor;
    const int32_t start = (int32_t)(descriptor & 0x3fff) << 4, leading = (int32_t)(descriptor >> 16 & 0x3fff) << 4;
    const int32_t stride = (int32_t)(descriptor >> 32 & 0x3fff) << 4, row_bytes = 256 >> (descriptor >> 62);
    if (row_bytes > 128 || descriptor & UINT64_C(0x3fffc000c000c000) || start / row_bytes % 8) {
        fail_block("a matrix descriptor has no swizzle, stray bits, or a start in the middle of the swizzle's pattern");
    }
    uint32_t checksum = 0;
    for (int32_t i = 0; i < matrix->count && !machine.has_failed; i++) {
        for (int32_t k = 0, line = matrix->first + i; k < DEPTH; k++) {
            const int32_t row = matrix->is_transposed ? k : line, byte = 2 * (matrix->is_transposed ? line : k);
            const int32_t offset =
                row / 8 * stride + row % 8 * row_bytes + byte / row_bytes * leading + byte % row_bytes;
            const uint64_t address = (uintptr_t)machine.shared + (uint64_t)swizzled(start + offset, row_bytes);
            uint16_t half;
            memcpy(&half, copies.published + shared_offset(address, sizeof half, sizeof half), sizeof half);
            checksum = checksum * 16777619 + half;
            if (values) values[k][i] = widen(half, is_bfloat);
        }
    }
    return checksum;
}

static void take_matrix(warp_products_t *own, matrix_t matrix, int is_bfloat, float values[DEPTH][MOST_COLUMNS]) {
    if (own->matrix_count == MOST_MATRICES) fail_block("too many products are under way");
    matrix.group = own->groups;
    matrix.checksum = read_matrix(&matrix, is_bfloat, values);
    if (!machine.has_failed) own->matrices[own->matrix_count++] = matrix;
}

static accumulator_t *take_accumulator(warp_products_t *own, const gpu_thread_t *warp, int word, int32_t columns) {
    for (accumulator_t *busy = own->accumulators; busy < own->accumulators + own->accumulator_count; busy++) {
        if (busy->registers[0] == as_pointer(warp->words[word]) && busy->columns == columns) return busy;
    }
    if (own->accumulator_count == MOST_ACCUMULATORS) fail_block("too many accumulators are in use");
    if (!own->has_begun) fail_block("a product is issued without a fence before it");
    if (machine.has_failed) return NULL;
    accumulator_t *taken = &own->accumulators[own->accumulator_count++];
    taken->columns = columns;
    for (int lane = 0; lane < CU_WARP_THREADS; lane++) taken->registers[lane] = as_pointer(warp[lane].words[word]);
    for (int row = 0; row < WARP_ROWS; row++) {
        for (int column = 0; column < columns; column++) {
            taken->sums[row][column] = *sum_in(taken->registers, row, column);
            memset(sum_in(taken->registers, row, column), POISON, sizeof(float));
        }
    }
    return taken;
}

static void group_product(const gpu_thread_t *warp, int number, int has_left_registers) {
    enum { IS_BFLOAT, COLUMNS, RIGHT_IS_TRANSPOSED = 5, LEFT_IS_TRANSPOSED = 9 };
    const uint64_t *words = warp->words;
    const int first = has_left_registers ? 6 : 10, is_bfloat = (int)words[IS_BFLOAT], columns = (int)words[COLUMNS];
    if (columns % 8 || columns > MOST_COLUMNS || (number | 3) * CU_WARP_THREADS >= machine.thread_count) {
        fail_block("a group product has the wrong width, or lacks some of its four warps");
        return;
    }
    warp_products_t *own = &products[number];
    static float right[DEPTH][MOST_COLUMNS], turned[DEPTH][MOST_COLUMNS], left[WARP_ROWS][DEPTH];
    take_matrix(own, (matrix_t){words[first + 2], (int32_t)words[RIGHT_IS_TRANSPOSED], 0, columns, 0, 0}, is_bfloat,
                right);
    if (has_left_registers) {
        gather_left(warp, first + 3, is_bfloat, left);
    } else {
        const matrix_t rows = {
            words[first + 3], (int32_t)words[LEFT_IS_TRANSPOSED], number % 4 * WARP_ROWS, WARP_ROWS, 0, 0};
        take_matrix(own, rows, is_bfloat, turned);
        for (int i = 0; i < WARP_ROWS * DEPTH; i++) left[i / DEPTH][i % DEPTH] = turned[i % DEPTH][i / DEPTH];
    }
    accumulator_t *accumulator = take_accumulator(own, warp, first, columns);
    if (!accumulator) return;
    accumulator->group = own->groups;
    if (!words[first + 1]) memset(accumulator->sums, 0, sizeof accumulator->sums);
    for (int row = 0; row < WARP_ROWS; row++) {
        for (int k = 0; k < DEPTH; k++) {
            for (int column = 0; column < columns; column++)
                accumulator->sums[row][column] += left[row][k] * right[k][column];
        }
    }
}

static void await_products(warp_products_t *own, int32_t pending) {
    own->has_begun = 0;
    for (int32_t i = own->matrix_count; i--;) {
        matrix_t *matrix = &own->matrices[i];
        if (matrix->group >= own->groups - pending) continue;
        if (read_matrix(matrix, 0, NULL) != matrix->checksum) fail_block("a matrix changes while a product reads it");
        *matrix = own->matrices[--own->matrix_count];
    }
    for (int32_t i = own->accumulator_count; i--;) {
        accumulator_t *done = &own->accumulators[i];
        if (done->group >= own->groups - pending) continue;
        for (int row = 0; row < WARP_ROWS; row++) {
            for (int column = 0; column < done->columns; column++) {
                float *sum = sum_in(done->registers, row, column);
                if (memcmp(sum, "\x7f\x7f\x7f\x7f", sizeof *sum)) fail_block("an accumulator is written while in use");
                *sum = done->sums[row][column];
            }
        }
        if (i != --own->accumulator_count) *done = own->accumulators[own->accumulator_count];
    }
}
