/* What a generated solver says of itself (see forgeline/contract/solver_shape.py), and the state that is kept for it.
 */
#ifndef FL_SOLVER_SHAPE_H
#define FL_SOLVER_SHAPE_H

enum { BY_INDEX, PAIR_FIRST, PAIR_SECOND, ONE_VARIABLE, EACH_CONSTANT, TABLED_CONSTANT, ONE_CONSTANT };
enum { ACTION_SET, ACTION_GET, ACTION_FIX, ACTION_INDICES, ACTION_CONSTANTS };

/* As forgeline/lang/element/solving/lowering/state.py has them. */
enum { STEP_EVALUATE, STEP_PREPARE, STEP_ITERATE, STEP_FINISH };
enum { STATE_COST, STATE_DONE, STATE_ITERATIONS, STATE_DECREASE, STATE_GRADIENT, STATE_STEP, STATE_VALUES };
enum { STATE_SLOTS = 16, SUMS_A_PARTIAL = 4 };

typedef struct {
    const char *name;
    int32_t size, stride, work, row;
} pool_shape_t;

typedef struct {
    const char *name;
    int32_t kind, size, stride, pool, kept; /* no pool is -1 */
} operand_shape_t;

typedef struct {
    const char *name;
    int32_t first_operand, operand_count;
} factor_shape_t;

struct fl_rt_solver_shape_t {
    int32_t type, lanes, pool_count, factor_count, operand_count, is_on_device;
    const pool_shape_t *pools;
    const factor_shape_t *factors;
    const operand_shape_t *operands;
};

/* An argument of the step. The host side of one that only a GPU writes is never touched, so it takes no real memory. */
typedef struct {
    fl_buffer_t buffer;
    fl_dimension_t dim;
} column_t;

typedef struct {
    const pool_shape_t *shape;
    int32_t count; /* -1 until it is set */
    column_t *values, *trial, copies[2];
    column_t work, rows, is_free;
    column_t starts; /* variable v sums the rows from starts[v] up to starts[v + 1] */
    column_t folds;  /* triples: the sum of the rows from the first up to the second goes to the third */
    uint32_t *fixed;
    int32_t fixed_count;
} variables_t;

typedef struct {
    const operand_shape_t *shape;
    uint32_t *given_indices;
    uint8_t *given_constants;
    int32_t index_count, constant_count; /* -1 until they are set */
    column_t slices, indices, kept;      /* of a variable: the factors, sorted by it */
    column_t constants;                  /* of a variable, the sequential constants in that order; else the table */
} operand_t;

struct fl_rt_solver_t {
    const fl_rt_solver_shape_t *shape;
    int (*step)(void **argv);
    const fl_metadata_t *function;
    variables_t *pools;
    operand_t *operands;
    int32_t *factor_counts;
    void **argv;
    column_t state, partials;
    uint64_t bytes; /* in all the columns */
    int32_t skips_loops;
    int is_planned, is_solving;
};

#endif
