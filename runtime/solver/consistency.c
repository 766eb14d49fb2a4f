/* Whether the arrays that a solver was given make a problem. After these checks, no step can stray. */

static int fail_unset(const fl_rt_solver_t *solver, const char *factor, const char *name, const char *suffix) {
    return fl_core_fail(solver->function, FL_ERROR_REQUIREMENT_FAILED,
                        "Call set_%s%s%s%s before solving; give it an empty array if there are none", factor,
                        *factor ? "_" : "", name, suffix);
}

static int check_indices(const fl_rt_solver_t *solver, const uint32_t *indices, int32_t count, int32_t limit,
                         const char *owner, const char *argument, const char *target) {
    for (int32_t i = 0; i < count; i++) {
        if (indices[i] < (uint32_t)limit) continue;
        return fl_core_fail(solver->function, FL_ERROR_OUT_OF_BOUNDS,
                            "Index %d of %s_%s is %lu, but there are only %d of %s", (int)i, owner, argument,
                            (unsigned long)indices[i], (int)limit, target);
    }
    return FL_OK;
}

/* From the arrays that have an entry for each factor; with none of those, from the chain of a pair. */
static int count_factors(const fl_rt_solver_t *solver, const factor_shape_t *factor, int32_t *count) {
    const operand_t *first = solver->operands + factor->first_operand, *counted = NULL;
    int32_t links = -1;
    for (const operand_t *operand = first; operand < first + factor->operand_count; operand++) {
        const int kind = operand->shape->kind, is_indexed = kind == BY_INDEX || kind == TABLED_CONSTANT;
        const char *name = operand->shape->name;
        if (kind >= EACH_CONSTANT && operand->constant_count < 0) return fail_unset(solver, factor->name, name, "");
        if (is_indexed && operand->index_count < 0) {
            return fail_unset(solver, factor->name, name, kind == BY_INDEX ? "" : "_indices");
        }
        if (kind == PAIR_FIRST) {
            const int32_t variables = solver->pools[operand->shape->pool].count, own = variables ? variables - 1 : 0;
            if (links < 0 || own < links) links = own;
        }
        if (!is_indexed && kind != EACH_CONSTANT) continue;
        const int32_t own = is_indexed ? operand->index_count : operand->constant_count;
        if (counted && own != *count) {
            return fl_core_fail(solver->function, FL_ERROR_CONSTRAINT_VIOLATED,
                                "The arrays of %s must have one length, but %s has %d and %s has %d", factor->name,
                                counted->shape->name, (int)*count, name, (int)own);
        }
        counted = operand;
        *count = own;
    }
    if (!counted) *count = links < 0 ? 1 : links;
    return FL_OK;
}

static int check_operand(const fl_rt_solver_t *solver, const factor_shape_t *factor, const operand_t *operand,
                         int32_t count) {
    const operand_shape_t *shape = operand->shape;
    const variables_t *pool = shape->pool < 0 ? NULL : &solver->pools[shape->pool];
    const int32_t present = pool ? pool->count : operand->constant_count;
    const char *target = pool ? pool->shape->name : "its constants";
    if (shape->kind == BY_INDEX || shape->kind == TABLED_CONSTANT) {
        return check_indices(solver, operand->given_indices, count, present, factor->name, shape->name, target);
    }
    const int64_t needed = shape->kind == PAIR_FIRST ? (int64_t)count + 1 : 1;
    if (!count || present >= needed) return FL_OK;
    return fl_core_fail(solver->function, FL_ERROR_OUT_OF_BOUNDS,
                        "Argument %s of %d %s factors needs %lld of %s, but there are %d", shape->name, (int)count,
                        factor->name, (long long)needed, target, (int)present);
}

static int check_problem(fl_rt_solver_t *solver) {
    const fl_rt_solver_shape_t *shape = solver->shape;
    int status = FL_OK;
    for (const variables_t *pool = solver->pools; pool < solver->pools + shape->pool_count && !status; pool++) {
        const char *name = pool->shape->name;
        status = pool->count < 0
                     ? fail_unset(solver, "", name, "")
                     : check_indices(solver, pool->fixed, pool->fixed_count, pool->count, "fix", name, name);
    }
    for (int32_t f = 0; f < shape->factor_count && !status; f++) {
        const factor_shape_t *factor = &shape->factors[f];
        status = count_factors(solver, factor, &solver->factor_counts[f]);
        for (int32_t k = 0; k < factor->operand_count && !status; k++) {
            const operand_t *operand = &solver->operands[factor->first_operand + k];
            status = check_operand(solver, factor, operand, solver->factor_counts[f]);
        }
    }
    return status;
}
