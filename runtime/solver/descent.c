/* Levenberg-Marquardt: which steps to take, how much to damp the next, and when to stop. */

/* A GPU is given this many iterations of conjugate gradients at a time, which it replays as one graph. */
enum { ITERATIONS_A_BATCH = 4, BROKE_DOWN = 2 };

/* A factor between two distant links of a chain gives the preconditioner only its diagonal blocks. With many such
 * loops, that is right. With few, it pins the chain where nothing does, and leaving them out is far better. Which holds
 * is hard to foresee, so a step that takes this many iterations is followed by one of the other kind. */
enum { ITERATIONS_TO_SWITCH = 100 };

#define LEAST_DAMPING 1e-16
#define MOST_DAMPING 1e24

fl_solver_options_t fl_solver_defaults(void) {
    return (fl_solver_options_t){.max_iterations = 100,
                                 .max_linear_iterations = 200,
                                 .initial_damping = 1e-4,
                                 .cost_tolerance = 1e-6,
                                 .gradient_tolerance = 1e-10,
                                 .step_tolerance = 1e-8,
                                 .linear_tolerance = 0.1};
}

const char *fl_solver_reason_name(int32_t reason) {
    static const char *const NAMES[] = {"cost_tolerance", "gradient_tolerance", "step_tolerance", "target_cost",
                                        "max_iterations", "no_progress",        "callback",       "nan"};
    return reason >= 0 && reason < (int32_t)COUNT_OF(NAMES) ? NAMES[reason] : "unknown";
}

static int check_options(const fl_rt_solver_t *solver, const fl_solver_options_t *options) {
    const struct {
        const char *name;
        double value, least;
    } limits[] = {{"max_iterations", options->max_iterations, 0},
                  {"max_linear_iterations", options->max_linear_iterations, 1},
                  {"initial_damping", options->initial_damping, 0},
                  {"cost_tolerance", options->cost_tolerance, 0},
                  {"gradient_tolerance", options->gradient_tolerance, 0},
                  {"step_tolerance", options->step_tolerance, 0},
                  {"linear_tolerance", options->linear_tolerance, 0},
                  {"target_cost", options->target_cost, 0}};
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        if (limits[i].value >= limits[i].least) continue;
        return fl_core_fail(solver->function, FL_ERROR_PARAM_TOO_SMALL, "The option %s must be at least %g, not %g",
                            limits[i].name, limits[i].least, limits[i].value);
    }
    return FL_OK;
}

/* The order is that of the signature, in forgeline/lang/element/solving/model.py. */
static int run_step(fl_rt_solver_t *solver, const fl_solver_options_t *options, int32_t step, int32_t repeats,
                    double damping) {
    int32_t limit = options->max_linear_iterations;
    double tolerance = options->linear_tolerance;
    void *const first[] = {&step,    &repeats,   &limit,         &solver->skips_loops,
                           &damping, &tolerance, &solver->state, &solver->partials};
    void **next = (void **)memcpy(solver->argv, first, sizeof first) + COUNT_OF(first);
    for (variables_t *pool = solver->pools; pool < solver->pools + solver->shape->pool_count; pool++) {
        void *const own[] = {pool->values,  pool->trial,  &pool->work,   &pool->rows,
                             &pool->starts, &pool->folds, &pool->is_free};
        next = (void **)memcpy(next, own, sizeof own) + COUNT_OF(own);
    }
    for (operand_t *operand = solver->operands; operand < solver->operands + solver->shape->operand_count; operand++) {
        void *const own[] = {&operand->slices, &operand->indices, &operand->kept};
        if (operand->shape->pool >= 0) next = (void **)memcpy(next, own, sizeof own) + COUNT_OF(own);
        if (operand->shape->kind != EACH_CONSTANT) *next++ = &operand->constants;
    }
    const int status = solver->step(solver->argv);
    return status || step == STEP_PREPARE || step == STEP_ITERATE ? status
                                                                  : fl_buffer_copy_to_host(&solver->state.buffer);
}

static const double *state_of(const fl_rt_solver_t *solver) {
    return (const double *)(const void *)solver->state.buffer.host;
}

static void swap_with_trial(fl_rt_solver_t *solver) {
    for (variables_t *pool = solver->pools; pool < solver->pools + solver->shape->pool_count; pool++) {
        column_t *values = pool->values;
        pool->values = pool->trial;
        pool->trial = values;
    }
}

/* Asking a GPU whether it has converged leaves it idle, so that waits until about the number that it `expects`. */
static int try_step(fl_rt_solver_t *solver, const fl_solver_options_t *options, double damping, int32_t expected) {
    int status = run_step(solver, options, STEP_PREPARE, 1, damping);
    for (int32_t left = options->max_linear_iterations; left > 0 && !status;) {
        const int32_t batch = solver->shape->is_on_device && left > ITERATIONS_A_BATCH ? ITERATIONS_A_BATCH : left;
        status = run_step(solver, options, STEP_ITERATE, batch, 0);
        left -= batch;
        if (status || !left || options->max_linear_iterations - left < expected) continue;
        status = fl_buffer_copy_to_host(&solver->state.buffer);
        if (state_of(solver)[STATE_DONE] != 0) break;
    }
    return status ? status : run_step(solver, options, STEP_FINISH, 1, 0);
}

static int is_finite(double value) {
    return value - value == 0;
}

static int met_nan(const double *state) {
    const double sum = state[STATE_COST] + state[STATE_GRADIENT] + state[STATE_STEP] + state[STATE_DECREASE] * 0;
    return sum != sum;
}

/* Why to stop after a step from the cost `before`, or -1. */
static int32_t reason_to_stop(const fl_solver_options_t *options, const double *state, double before,
                              int is_conclusive) {
    const double change = before - state[STATE_COST], step = options->step_tolerance * options->step_tolerance;
    if (state[STATE_COST] <= options->target_cost) return FL_SOLVER_TARGET_COST;
    if (state[STATE_GRADIENT] <= options->gradient_tolerance * options->gradient_tolerance) {
        return FL_SOLVER_GRADIENT_TOLERANCE;
    }
    if (!is_conclusive) return -1;
    /* A long step may land at the same cost by chance, so the model must not expect much more either. */
    const double slack = options->cost_tolerance * before;
    if (change < slack && -change < slack && state[STATE_DECREASE] < 8 * slack) return FL_SOLVER_COST_TOLERANCE;
    return state[STATE_STEP] < step * (state[STATE_VALUES] + step) ? FL_SOLVER_STEP_TOLERANCE : -1;
}

/* An exact fit in float32 ends in rounding noise, where steps fail by chance and none is as small as the tolerance. A
 * short step alone does not show that, since variables may differ in scale, so the cost must have all but vanished. */
static int is_in_the_noise(const fl_rt_solver_t *solver, double cost, double initial_cost) {
    const double *state = state_of(solver), spacing = 0x1p-23;
    return solver->shape->type == FL_FLOAT32 && state[STATE_COST] >= cost && cost < spacing * initial_cost &&
           state[STATE_STEP] < 16 * spacing * spacing * state[STATE_VALUES];
}

static int descend(fl_rt_solver_t *solver, const fl_solver_options_t *options, fl_solver_summary_t *summary) {
    const double *state = state_of(solver);
    double damping = options->initial_damping, growth = 2;
    fl_solver_progress_t now = {.cost = summary->initial_cost};
    solver->skips_loops = 0;
    for (summary->reason = -1; summary->reason < 0 && now.iteration < options->max_iterations;) {
        now.damping = damping < LEAST_DAMPING ? LEAST_DAMPING : damping > MOST_DAMPING ? MOST_DAMPING : damping;
        const int status = try_step(solver, options, now.damping, now.linear_iterations);
        if (status) return status;
        summary->iterations = ++now.iteration;
        summary->linear_iterations += now.linear_iterations = (int32_t)state[STATE_ITERATIONS];
        const int is_sound = state[STATE_DONE] != BROKE_DOWN || now.linear_iterations > 0;
        const int is_slow = now.linear_iterations >= ITERATIONS_TO_SWITCH;
        const int is_conclusive = is_sound && !(is_slow && solver->skips_loops);
        solver->skips_loops ^= is_slow;
        summary->reason = met_nan(state) ? FL_SOLVER_NAN : reason_to_stop(options, state, now.cost, is_conclusive);
        if (summary->reason < 0 && is_conclusive && options->step_tolerance > 0 &&
            is_in_the_noise(solver, now.cost, summary->initial_cost)) {
            summary->reason = FL_SOLVER_STEP_TOLERANCE;
        }
        now.trial_cost = state[STATE_COST];
        now.is_accepted = summary->reason != FL_SOLVER_NAN && now.trial_cost < now.cost;
        if (now.is_accepted) {
            /* Nielsen's rule: by how well the model foresaw the decrease. */
            const double miss = 4 * (now.cost - now.trial_cost) / state[STATE_DECREASE] - 1,
                         scale = 1 - miss * miss * miss;
            damping = now.damping * (!is_sound || !(scale < 2) ? 2 : scale > 0.2 ? scale : 0.2);
            growth = 2;
            summary->final_cost = now.cost = now.trial_cost;
            swap_with_trial(solver);
        } else {
            damping = now.damping * growth;
            growth *= 2;
            if (summary->reason < 0 && now.damping == MOST_DAMPING) summary->reason = FL_SOLVER_NO_PROGRESS;
        }
        const int is_stopped = options->progress && options->progress(&now, options->user);
        if (is_stopped && summary->reason < 0) summary->reason = FL_SOLVER_CALLBACK;
    }
    if (summary->reason < 0) summary->reason = FL_SOLVER_MAX_ITERATIONS;
    return FL_OK;
}

static int solve_problem(fl_rt_solver_t *solver, const fl_solver_options_t *options, fl_solver_summary_t *summary) {
    int status = check_options(solver, options);
    if (!status && !solver->is_planned) status = plan_problem(solver);
    if (status) return status;
    swap_with_trial(solver);
    status = run_step(solver, options, STEP_EVALUATE, 1, 0);
    swap_with_trial(solver);
    if (status) return status;
    summary->initial_cost = summary->final_cost = state_of(solver)[STATE_COST];
    summary->bytes = solver->bytes;
    summary->reason = is_finite(summary->initial_cost) ? FL_SOLVER_TARGET_COST : FL_SOLVER_NAN;
    const int is_over = summary->reason == FL_SOLVER_NAN || summary->initial_cost <= options->target_cost;
    return is_over ? FL_OK : descend(solver, options, summary);
}
