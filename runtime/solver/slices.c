/* Dealing the factors of one kind to slices, as sorted by one of their variables. The code that walks them is made in
 * forgeline/lang/element/solving/lowering/sweeps.py.
 *
 * A variable's factors are cut into pieces, and each piece gives one row of sums. Where they are many, a piece takes
 * all the lanes of a wide slice. Otherwise it takes one lane of a narrow slice, beside pieces of about its length.
 */

enum { FIELD_OWNER, FIELD_END, FIELD_ROW, FIELD_COMMON, SLICE_FIELDS };
enum { MOST_TURNS = 32, MOST_LANES = 32, WARP_LANES = 32 };

typedef struct {
    int32_t owner, first, length; /* `first` is a place in the sorted order */
} piece_t;

typedef struct {
    fl_rt_solver_t *solver;
    const factor_shape_t *factor;
    operand_t *operand;
    int32_t count, variable_count;
    int32_t turns;   /* the most factors that a lane takes */
    int32_t *starts; /* where each variable's factors begin in the sorted order */
    int32_t index_width, constant_width;
} view_t;

static int32_t index_of(const operand_t *operand, int32_t factor) {
    switch (operand->shape->kind) {
    case PAIR_FIRST: return factor;
    case PAIR_SECOND: return factor + 1;
    case ONE_VARIABLE: return 0;
    default: return (int32_t)operand->given_indices[factor];
    }
}

static int is_gathered(const view_t *view, const operand_t *operand) {
    const int kind = operand->shape->kind;
    return operand != view->operand && (kind <= PAIR_SECOND || kind == TABLED_CONSTANT);
}

static int32_t groups_of(int32_t count, int32_t size) {
    return count / size + (count % size != 0);
}

static int open_view(view_t *view, fl_rt_solver_t *solver, int32_t factor, operand_t *operand) {
    const int32_t count = solver->factor_counts[factor], variable_count = solver->pools[operand->shape->pool].count;
    /* A GPU wants some 130,000 lanes at work before any of them takes more factors. */
    const int32_t wanted = solver->shape->lanes == WARP_LANES ? 4 + (count >> 18) : MOST_TURNS;
    *view = (view_t){.solver = solver, .factor = &solver->shape->factors[factor], .operand = operand, .count = count};
    view->variable_count = variable_count;
    view->turns = wanted < MOST_TURNS ? wanted : MOST_TURNS;
    for (int32_t k = 0; k < view->factor->operand_count; k++) {
        const operand_t *other = &solver->operands[view->factor->first_operand + k];
        view->index_width += is_gathered(view, other);
        if (other->shape->kind == EACH_CONSTANT) view->constant_width += other->shape->size;
    }
    view->starts = zeroed((int64_t)variable_count + 1, sizeof(int32_t));
    if (!view->starts) return fail_solver_memory(solver);
    for (int32_t i = 0; i < count; i++) view->starts[index_of(operand, i) + 1]++;
    for (int32_t v = 0; v < variable_count; v++) view->starts[v + 1] += view->starts[v];
    return FL_OK;
}

static int32_t degree_of(const view_t *view, int32_t variable) {
    return view->starts[variable + 1] - view->starts[variable];
}

static int is_wide(const view_t *view, int32_t variable) {
    return degree_of(view, variable) >= 24 + view->solver->shape->lanes;
}

static int32_t piece_capacity(const view_t *view, int32_t variable) {
    return view->turns * (is_wide(view, variable) ? view->solver->shape->lanes : 1);
}

static int32_t piece_count(const view_t *view, int32_t variable) {
    const int32_t degree = degree_of(view, variable);
    return degree <= view->turns ? degree != 0 : groups_of(degree, piece_capacity(view, variable));
}

/* The wide pieces, then the narrow ones from the longest down. `ranks` ends up with where each length ends. */
static void sort_pieces(const view_t *view, piece_t *pieces, int32_t ranks[MOST_TURNS + 2]) {
    for (int is_placing = 0; is_placing < 2; is_placing++) {
        for (int32_t v = 0; v < view->variable_count; v++) {
            const int32_t capacity = piece_capacity(view, v), end = view->starts[v + 1];
            for (int32_t first = view->starts[v], length; first < end; first += length) {
                length = end - first < capacity ? end - first : capacity;
                const int32_t rank = is_wide(view, v) ? 0 : 1 + MOST_TURNS - length;
                if (is_placing) pieces[ranks[rank]++] = (piece_t){v, first, length};
                if (!is_placing) ranks[rank + 1]++;
            }
        }
        for (int rank = 0; rank <= MOST_TURNS && !is_placing; rank++) ranks[rank + 1] += ranks[rank];
    }
}

/* Write the indices and constants of one factor for each lane, a lane's entries `lanes` apart. */
static void fill_turn(const view_t *view, int32_t turn, const int32_t *factors) {
    const size_t lanes = (size_t)view->solver->shape->lanes, bytes = real_bytes(view->solver);
    int32_t *indices = (int32_t *)overwritten(&view->operand->indices) + (size_t)(turn * view->index_width) * lanes;
    uint8_t *to =
        (uint8_t *)overwritten(&view->operand->constants) + (size_t)(turn * view->constant_width) * lanes * bytes;
    const operand_t *first = view->solver->operands + view->factor->first_operand;
    for (const operand_t *other = first; other < first + view->factor->operand_count; other++) {
        for (size_t lane = 0; lane < lanes && is_gathered(view, other); lane++)
            *indices++ = index_of(other, factors[lane]);
        const size_t size = other->shape->kind == EACH_CONSTANT ? (size_t)other->shape->size : 0;
        for (size_t k = 0; k < size; k++) {
            for (size_t lane = 0; lane < lanes; lane++, to += bytes) {
                const uint8_t *from = other->given_constants + ((size_t)factors[lane] * size + k) * bytes;
                if (bytes == sizeof(float)) memcpy(to, from, sizeof(float));
                if (bytes == sizeof(double)) memcpy(to, from, sizeof(double));
            }
        }
    }
}

static int32_t turns_of(const view_t *view, const piece_t *longest) {
    return is_wide(view, longest->owner) ? groups_of(longest->length, view->solver->shape->lanes) : longest->length;
}

/* A lane that has run out repeats a factor of its own variable, so that whatever it reads is sound. */
static void fill_slice(const view_t *view, int32_t *record, const piece_t *pieces, int32_t count, int32_t first_turn,
                       const int32_t *order, int32_t *next_rows) {
    const int32_t lanes = view->solver->shape->lanes, wide = is_wide(view, pieces->owner),
                  turns = turns_of(view, pieces);
    const int32_t common[] = {first_turn, first_turn + turns, wide};
    memset(record + FIELD_COMMON * lanes, 0, (size_t)lanes * sizeof *record);
    memcpy(record + FIELD_COMMON * lanes, common, sizeof common);
    for (int32_t lane = 0; lane < lanes; lane++) {
        const piece_t *piece = &pieces[lane < count ? lane : 0];
        const int32_t length = wide ? (piece->length - lane + lanes - 1) / lanes : lane < count ? piece->length : 0;
        record[FIELD_OWNER * lanes + lane] = piece->owner;
        record[FIELD_END * lanes + lane] = first_turn + length;
        record[FIELD_ROW * lanes + lane] = lane < count ? next_rows[piece->owner]++ : -1;
    }
    for (int32_t turn = 0; turn < turns; turn++) {
        int32_t factors[MOST_LANES];
        for (int32_t lane = 0; lane < lanes; lane++) {
            const piece_t *piece = &pieces[lane < count ? lane : 0];
            const int32_t place = wide ? turn * lanes + lane : turn;
            factors[lane] = order[piece->first + (place < piece->length ? place : 0)];
        }
        fill_turn(view, first_turn + turn, factors);
    }
}

static int fill_slices(const view_t *view, const piece_t *pieces, int32_t wide_count, int32_t count,
                       const int32_t *order, int32_t *next_rows) {
    fl_rt_solver_t *solver = view->solver;
    operand_t *operand = view->operand;
    const char *name = view->factor->name;
    const int32_t lanes = solver->shape->lanes;
    int64_t slices = 0, turns = 0;
    for (int32_t p = 0; p < count; p += p < wide_count ? 1 : lanes, slices++) turns += turns_of(view, &pieces[p]);
    int status = resize_column(solver, &operand->slices, FL_INT32, slices * SLICE_FIELDS * lanes, name);
    const int64_t places = turns * lanes;
    const int32_t real = solver->shape->type;
    if (!status) status = resize_column(solver, &operand->indices, FL_INT32, places * view->index_width, name);
    if (!status) status = resize_column(solver, &operand->constants, real, places * view->constant_width, name);
    if (!status) status = resize_column(solver, &operand->kept, real, places * operand->shape->kept, name);
    int32_t *record = overwritten(&operand->slices);
    for (int32_t p = 0, turn = 0, taken; p < count && !status; p += taken, record += SLICE_FIELDS * lanes) {
        taken = p < wide_count ? 1 : count - p < lanes ? count - p : lanes;
        fill_slice(view, record, &pieces[p], taken, turn, order, next_rows);
        turn += turns_of(view, &pieces[p]);
    }
    return status;
}

/* `next_rows` has the row that each variable's next piece writes. */
static int plan_view(const view_t *view, int32_t *next_rows) {
    int32_t count = 0, ranks[MOST_TURNS + 2] = {0};
    for (int32_t v = 0; v < view->variable_count; v++) count += piece_count(view, v);
    piece_t *pieces = zeroed(count, sizeof *pieces);
    int32_t *order = zeroed(view->count, sizeof *order), *placed = zeroed(view->variable_count, sizeof *placed);
    int status = pieces && order && placed ? FL_OK : fail_solver_memory(view->solver);
    if (pieces && order && placed) {
        for (int32_t i = 0; i < view->count; i++) {
            const int32_t owner = index_of(view->operand, i);
            order[view->starts[owner] + placed[owner]++] = i;
        }
        sort_pieces(view, pieces, ranks);
        status = fill_slices(view, pieces, ranks[0], count, order, next_rows);
    }
    free(pieces);
    free(order);
    free(placed);
    return status;
}
