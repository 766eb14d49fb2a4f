/* What the exported functions of a solver come down to. */

void fl_rt_solver_destroy(fl_rt_solver_t *solver) {
    if (!solver) return;
    for (int32_t p = 0; p < solver->shape->pool_count && solver->pools; p++) {
        variables_t *pool = &solver->pools[p];
        column_t *const columns[] = {pool->copies,  pool->copies + 1, &pool->work,   &pool->rows,
                                     &pool->starts, &pool->folds,     &pool->is_free};
        for (size_t i = 0; i < COUNT_OF(columns); i++) free_column(solver, columns[i]);
        free(pool->fixed);
    }
    for (int32_t k = 0; k < solver->shape->operand_count && solver->operands; k++) {
        operand_t *operand = &solver->operands[k];
        free_column(solver, &operand->slices);
        free_column(solver, &operand->indices);
        free_column(solver, &operand->kept);
        free_column(solver, &operand->constants);
        free(operand->given_indices);
        free(operand->given_constants);
    }
    free_column(solver, &solver->state);
    free_column(solver, &solver->partials);
    free(solver->pools);
    free(solver->operands);
    free(solver->factor_counts);
    free(solver->argv);
    free(solver);
}

fl_rt_solver_t *fl_rt_solver_create(const fl_rt_solver_shape_t *shape, const fl_metadata_t *function,
                                    int (*step)(void **argv)) {
    fl_rt_solver_t *solver = calloc(1, sizeof *solver);
    if (solver) {
        *solver = (fl_rt_solver_t){.shape = shape, .step = step, .function = function};
        solver->pools = zeroed(shape->pool_count, sizeof *solver->pools);
        solver->operands = zeroed(shape->operand_count, sizeof *solver->operands);
        solver->factor_counts = zeroed(shape->factor_count, sizeof *solver->factor_counts);
        solver->argv = zeroed(function->argument_count, sizeof *solver->argv);
    }
    if (!solver || !solver->pools || !solver->operands || !solver->factor_counts || !solver->argv) {
        fl_rt_solver_destroy(solver);
        fl_core_fail(function, FL_ERROR_OUT_OF_MEMORY, "Out of memory");
        return NULL;
    }
    for (int32_t p = 0; p < shape->pool_count; p++) {
        variables_t *pool = &solver->pools[p];
        *pool =
            (variables_t){.shape = &shape->pools[p], .count = -1, .values = pool->copies, .trial = pool->copies + 1};
    }
    for (int32_t k = 0; k < shape->operand_count; k++) {
        solver->operands[k] = (operand_t){.shape = &shape->operands[k], .index_count = -1, .constant_count = -1};
    }
    return solver;
}

static int check_solver(const fl_rt_solver_t *solver, const char *method, int only_reads) {
    if (!solver) return fl_core_fail(NULL, FL_ERROR_NULL_ARGUMENT, "%s: the solver is nullptr", method);
    if (only_reads || !solver->is_solving) return FL_OK;
    return fl_core_fail(solver->function, FL_ERROR_GENERIC, "Cannot call %s during a solve", method);
}

/* The copy replaces `old`, unless it fails. */
static void *copy_in_place_of(void *old, const void *data, int32_t count, size_t bytes) {
    void *copy = zeroed(count, bytes);
    if (copy && count) memcpy(copy, data, (size_t)count * bytes);
    if (copy) free(old);
    return copy;
}

static int keep_indices(fl_rt_solver_t *solver, uint32_t **kept, int32_t *kept_count, const void *data, int32_t count) {
    uint32_t *copy = copy_in_place_of(*kept, data, count, sizeof *copy);
    if (!copy) return fail_solver_memory(solver);
    *kept = copy;
    *kept_count = count;
    solver->is_planned = 0;
    return FL_OK;
}

static int set_variables(fl_rt_solver_t *solver, variables_t *pool, const void *data, int32_t count) {
    const pool_shape_t *shape = pool->shape;
    const int status = fill_column(solver, pool->values, data, count, shape->size, shape->stride, shape->name);
    if (status) return status;
    solver->is_planned &= count == pool->count;
    pool->count = count;
    return FL_OK;
}

static int get_variables(fl_rt_solver_t *solver, variables_t *pool, void *data, int32_t count) {
    const pool_shape_t *shape = pool->shape;
    if (count != (pool->count < 0 ? 0 : pool->count)) {
        return fl_core_fail(solver->function, FL_ERROR_OUT_OF_BOUNDS, "get_%s has room for %d, but there are %d",
                            shape->name, (int)count, pool->count < 0 ? 0 : (int)pool->count);
    }
    const int status = count ? fl_buffer_copy_to_host(&pool->values->buffer) : FL_OK;
    const size_t bytes = (size_t)shape->size * real_bytes(solver), stride = (size_t)shape->stride * real_bytes(solver);
    if (!status) copy_strided(data, bytes, pool->values->buffer.host, stride, bytes, count);
    return status;
}

static int set_constants(fl_rt_solver_t *solver, operand_t *operand, const char *method, const void *data,
                         int32_t count) {
    const operand_shape_t *shape = operand->shape;
    if (shape->kind == ONE_CONSTANT && count != 1) {
        return fl_core_fail(solver->function, FL_ERROR_CONSTRAINT_VIOLATED, "%s takes one value, not %d", method,
                            (int)count);
    }
    if (shape->kind == EACH_CONSTANT) {
        uint8_t *copy =
            copy_in_place_of(operand->given_constants, data, count, (size_t)shape->size * real_bytes(solver));
        if (!copy) return fail_solver_memory(solver);
        operand->given_constants = copy;
    } else {
        const int status = fill_column(solver, &operand->constants, data, count, shape->size, shape->stride, method);
        if (status) return status;
    }
    solver->is_planned &= shape->kind != EACH_CONSTANT && count == operand->constant_count;
    operand->constant_count = count;
    return FL_OK;
}

int fl_rt_solver_move(fl_rt_solver_t *solver, void *data, int32_t count, const char *method, int32_t action,
                      int32_t owner) {
    const int status = check_solver(solver, method, action == ACTION_GET);
    if (status) return status;
    if (count < 0) {
        return fl_core_fail(solver->function, FL_ERROR_NEGATIVE_EXTENT, "The count for %s is %d", method, (int)count);
    }
    if (count && !data)
        return fl_core_fail(solver->function, FL_ERROR_NULL_ARGUMENT, "The array for %s is nullptr", method);
    if (action == ACTION_CONSTANTS) return set_constants(solver, &solver->operands[owner], method, data, count);
    if (action == ACTION_INDICES) {
        operand_t *operand = &solver->operands[owner];
        return keep_indices(solver, &operand->given_indices, &operand->index_count, data, count);
    }
    variables_t *pool = &solver->pools[owner];
    if (action == ACTION_FIX) return keep_indices(solver, &pool->fixed, &pool->fixed_count, data, count);
    return (action == ACTION_GET ? get_variables(solver, pool, data, count) : set_variables(solver, pool, data, count));
}

int fl_rt_solver_solve(fl_rt_solver_t *solver, const fl_solver_options_t *options, fl_solver_summary_t *summary) {
    const fl_solver_options_t chosen = options ? *options : fl_solver_defaults();
    fl_solver_summary_t result = {0};
    int status = check_solver(solver, "solve", 0);
    if (!status) {
        solver->is_solving = 1;
        status = solve_problem(solver, &chosen, &result);
        solver->is_solving = 0;
    }
    if (status) result.reason = -1;
    if (summary) *summary = result;
    return status;
}
