/* Laying out all that the steps work in, once for each structure of the problem. */

enum { MOST_ROWS_UNFOLDED = 12, FOLD_FIELDS = 3 };

/* One thread adds up a variable's rows. Where they are many, they are first added up in groups of this size. */
static int32_t fold_size(int32_t rows) {
    int32_t size = 1;
    while (rows > MOST_ROWS_UNFOLDED && (int64_t)size * size < rows) size++;
    return size;
}

/* `rows` comes with the number of each variable's pieces, and leaves with the row of its first. Those that are to be
 * folded go after all the others. */
static int plan_rows(fl_rt_solver_t *solver, variables_t *pool, int32_t *rows) {
    const char *name = pool->shape->name;
    int64_t summed = 0, unfolded = 0, fold_count = 0;
    for (int32_t v = 0; v < pool->count; v++) {
        const int32_t size = fold_size(rows[v]), groups = size > 1 ? groups_of(rows[v], size) : 0;
        summed += groups ? groups : rows[v];
        unfolded += groups ? rows[v] : 0;
        fold_count += groups;
    }
    int status = resize_column(solver, &pool->rows, solver->shape->type, (summed + unfolded) * pool->shape->row, name);
    if (!status) status = resize_column(solver, &pool->starts, FL_INT32, (int64_t)pool->count + 1, name);
    if (!status) status = resize_column(solver, &pool->folds, FL_INT32, fold_count * FOLD_FIELDS, name);
    if (status) return status;
    int32_t *starts = overwritten(&pool->starts), *fold = overwritten(&pool->folds), next = 0, spare = (int32_t)summed;
    for (int32_t v = 0; v < pool->count; v++) {
        const int32_t count = rows[v], size = fold_size(count);
        starts[v] = next;
        rows[v] = size > 1 ? spare : next;
        if (size == 1) next += count;
        for (int32_t left = size > 1 ? count : 0; left > 0; left -= size) {
            *fold++ = spare;
            *fold++ = spare += left < size ? left : size;
            *fold++ = next++;
        }
    }
    starts[pool->count] = next;
    return FL_OK;
}

static int plan_variables(fl_rt_solver_t *solver, variables_t *pool) {
    const int64_t count = pool->count;
    const char *name = pool->shape->name;
    int status = resize_column(solver, pool->trial, solver->shape->type, count * pool->shape->stride, name);
    if (!status) status = resize_column(solver, &pool->work, solver->shape->type, count * pool->shape->work, name);
    if (!status) status = resize_column(solver, &pool->is_free, FL_INT32, count, name);
    if (status) return status;
    int32_t *is_free = overwritten(&pool->is_free);
    for (int32_t v = 0; v < count; v++) is_free[v] = 1;
    for (int32_t i = 0; i < pool->fixed_count; i++) is_free[pool->fixed[i]] = 0;
    return FL_OK;
}

static int plan_pool(fl_rt_solver_t *solver, variables_t *pool) {
    const fl_rt_solver_shape_t *shape = solver->shape;
    view_t *views = zeroed(shape->operand_count, sizeof *views), *end = views;
    int32_t *rows = zeroed(pool->count, sizeof *rows);
    int status = views && rows ? plan_variables(solver, pool) : FL_ERROR_OUT_OF_MEMORY;
    if (!views || !rows) fail_solver_memory(solver);
    for (int32_t f = 0; f < shape->factor_count; f++) {
        for (int32_t k = 0; k < shape->factors[f].operand_count && !status; k++) {
            operand_t *operand = &solver->operands[shape->factors[f].first_operand + k];
            if (operand->shape->pool != pool - solver->pools) continue;
            status = open_view(end++, solver, f, operand);
            for (int32_t v = 0; v < pool->count && !status; v++) rows[v] += piece_count(end - 1, v);
        }
    }
    if (!status) status = plan_rows(solver, pool, rows);
    for (view_t *view = views; view != end; view++) {
        if (!status) status = plan_view(view, rows);
        free(view->starts);
    }
    free(views);
    free(rows);
    return status;
}

static int plan_problem(fl_rt_solver_t *solver) {
    const fl_rt_solver_shape_t *shape = solver->shape;
    int status = check_problem(solver);
    int64_t partials = 0; /* one for each slice, and at most one for each warp of variables */
    for (int32_t p = 0; p < shape->pool_count && !status; p++) {
        status = plan_pool(solver, &solver->pools[p]);
        partials += groups_of(solver->pools[p].count, WARP_LANES);
    }
    for (int32_t k = 0; k < shape->operand_count; k++) {
        partials += solver->operands[k].slices.dim.extent / (SLICE_FIELDS * shape->lanes);
    }
    if (!status) status = resize_column(solver, &solver->partials, FL_FLOAT64, partials * SUMS_A_PARTIAL, "sums");
    if (!status) status = resize_column(solver, &solver->state, FL_FLOAT64, STATE_SLOTS, "the state");
    solver->is_planned = !status;
    return status;
}
