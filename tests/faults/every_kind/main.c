/* Calls each kind of entry point in hard conditions, for a sanitizer to watch. The first argument says which. */
#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "elements.h"
#include "forgeline_runtime.h"
#include "function.h"
#include "pipeline.h"
#include "solver.h"
#include "stream.h"
#include "tiles.h"

#define CHECK(condition)                                                                                               \
    if (!(condition)) fprintf(stderr, "main.c:%d: not so: %s\n%s\n", __LINE__, #condition, fl_last_error()), abort()
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

enum { WIDTH = 50, HEIGHT = 40, COUNT = WIDTH * HEIGHT, BINS = 5, SUM = COUNT / BINS * (0 + 1 + 2 + 3 + 4) };

static float values[COUNT];
static uint32_t bins[COUNT];

/* ---- Jobs. Each returns an error's code, or checks its result. ---- */

static int finish(int status, fl_buffer_t **buffers, int count) {
    for (int i = 0; i < count; i++) {
        if (!status) status = fl_buffer_copy_to_host(buffers[i]);
        fl_buffer_free(buffers[i]);
    }
    return status;
}

static int run_on_image(int (*kernel)(fl_buffer_t *, fl_buffer_t *), float *result) {
    fl_buffer_t *buffers[] = {fl_buffer_wrap_2d(values, FL_FLOAT32, WIDTH, HEIGHT),
                              fl_buffer_wrap_2d(result, FL_FLOAT32, WIDTH, HEIGHT)};
    return finish(kernel(buffers[0], buffers[1]), buffers, 2);
}

static int run_pipeline(void) {
    float result[COUNT];
    const int status = run_on_image(pipeline, result);
    for (int i = 0; i < COUNT && !status; i++) CHECK(result[i] == values[i] * 2 + i % WIDTH + 1);
    return status;
}

static int run_tiles(void) {
    float result[COUNT];
    const int status = run_on_image(tiles, result);
    for (int i = 0; i < COUNT && !status; i++) CHECK(result[i] == values[i] + SUM / HEIGHT);
    return status;
}

static int run_elements(void) {
    float sums[BINS] = {0}, total;
    uint32_t shared[COUNT + 1][2];
    fl_buffer_t *buffers[] = {fl_buffer_wrap_1d(bins, FL_UINT32, COUNT), fl_buffer_wrap_2d(values, FL_FLOAT32, COUNT, 1),
                              fl_buffer_wrap_2d(sums, FL_FLOAT32, BINS, 1),
                              fl_buffer_wrap_2d(shared, FL_UINT32, 2, COUNT + 1),
                              fl_buffer_wrap_1d(&total, FL_FLOAT32, 1)};
    int status = fl_shared_indices(buffers[0], elements_block_size, buffers[3]);
    if (!status) status = elements(buffers[1], buffers[2], buffers[3], buffers[4], COUNT);
    status = finish(status, buffers, 5);
    for (int i = 0; i < BINS && !status; i++) CHECK(sums[i] == i * (COUNT / BINS) && total == SUM);
    return status;
}

static int run_function(void) {
    float result;
    fl_buffer_t *buffer = fl_buffer_wrap_1d(values, FL_FLOAT32, COUNT);
    const int status = finish(function(buffer, &result), &buffer, 1);
    CHECK(status || result == 5 * SUM);
    return status;
}

static int run_stream(void) {
    float items[7];
    stream_state state;
    fl_buffer_t *buffer = fl_buffer_wrap_1d(values, FL_FLOAT32, COUNT);
    const int status = stream_init(&state, buffer), count = status ? status : stream_fill(&state, 7, items);
    stream_finalize(&state);
    CHECK(count < 0 || (count == 7 && !memcmp(items, values, sizeof items)));
    return finish(count < 0 ? count : FL_OK, &buffer, 1);
}

static int solve_bins(solver_t *problem) {
    float points[BINS] = {0};
    int status = solver_set_Scalar(problem, points, BINS);
    if (!status) status = solver_fix_Scalar(problem, NULL, 0);
    if (!status) status = solver_set_offset_point(problem, bins, 100);
    if (!status) status = solver_set_offset_seen(problem, values, 100);
    if (!status) status = solver_solve(problem, NULL, NULL);
    if (!status) status = solver_get_Scalar(problem, points, BINS);
    for (int i = 0; i < BINS && !status; i++) CHECK(fabsf(points[i] - i) < 1e-3f);
    return status;
}

static int run_solver(void) {
    solver_t *problem = solver_create();
    const int status = solve_bins(problem);
    if (status && problem) solve_bins(problem); /* A solver that has failed can be used again. */
    solver_destroy(problem);
    return status;
}

static int (*const JOBS[])(void) = {run_pipeline, run_tiles, run_elements, run_function, run_stream, run_solver};

static void *run_all(void *nothing) {
    for (size_t job = 0; job < COUNT_OF(JOBS); job++) CHECK(JOBS[job]() == FL_OK);
    return nothing;
}

/* ---- One failed request for memory or a thread: each of the first 40, then ever fewer. The linker sends all here. ---- */

static int requests_before_failure = -1;

static int must_fail(void) {
    return __atomic_load_n(&requests_before_failure, __ATOMIC_RELAXED) >= 0 &&
           __atomic_fetch_sub(&requests_before_failure, 1, __ATOMIC_RELAXED) == 0;
}

#define FAILING(result, name, failure, parameters, arguments)                                                          \
    result __real_##name parameters;                                                                                   \
    result __wrap_##name parameters { return must_fail() ? failure : __real_##name arguments; }

FAILING(void *, malloc, NULL, (size_t a), (a))
FAILING(void *, calloc, NULL, (size_t a, size_t b), (a, b))
FAILING(void *, realloc, NULL, (void *a, size_t b), (a, b))
FAILING(void *, mmap, MAP_FAILED, (void *a, size_t b, int c, int d, int e, off_t f), (a, b, c, d, e, f))
FAILING(int, pthread_create, EAGAIN, (pthread_t *a, const pthread_attr_t *b, void *(*c)(void *), void *d), (a, b, c, d))

enum { RECOVERED = 50, REFUSED, NOT_REACHED };

/* In a child, since the runtime keeps much of what a first call makes. The sanitizer looks for leaks as it exits. */
static int outcome_of(int (*job)(void), int failing_request) {
    const pid_t child = fork();
    if (!child) {
        requests_before_failure = failing_request;
        const int status = job();
        const int was_reached = __atomic_exchange_n(&requests_before_failure, -1, __ATOMIC_RELAXED) < 0;
        CHECK(status == FL_OK || (was_reached && status < 0 && *fl_last_error()));
        CHECK(job() == FL_OK);
        fl_shutdown_threads();
        exit(status ? REFUSED : was_reached ? RECOVERED : NOT_REACHED);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) >= RECOVERED);
    return WEXITSTATUS(status);
}

static void fail_each_request(void) {
    fl_set_allocator(malloc, free); /* so that each stage makes a request, and the sanitizer knows its block */
    for (size_t job = 0; job < COUNT_OF(JOBS); job++) {
        int refusals = 0;
        for (int request = 0, outcome = 0; outcome != NOT_REACHED; request += 1 + request / 40) {
            outcome = outcome_of(JOBS[job], request);
            refusals += outcome == REFUSED;
        }
        CHECK(refusals >= 2);
    }
}

/* ---- A solver's methods in any order, on arrays of exactly the length that is claimed ---- */

static void misuse_a_solver(int rounds) {
    static const int32_t COUNTS[] = {INT32_MIN, -1, 0, 1, 5, 5, 5, 5, 5, 5, 5, 5, 70};
    static const uint32_t INDICES[] = {5, 69, 70, INT32_MAX, UINT32_MAX};
    static const double NUMBERS[] = {0, -1, 1e-300, 1e30, INFINITY, NAN};
    solver_t *problem = solver_create();
    int solved = 0;
    fl_set_allocator(malloc, free);
    for (int round = 0; round < rounds; round++) {
        const int32_t count = COUNTS[rand() % COUNT_OF(COUNTS)], length = count > 0 ? count : 0;
        const int is_null = rand() % 30 == 0;
        uint32_t *indices = is_null ? NULL : malloc(length * sizeof *indices);
        float *numbers = is_null ? NULL : malloc(length * sizeof *numbers);
        for (int i = 0; i < length && !is_null; i++) {
            indices[i] = rand() % 40 ? (uint32_t)rand() % 5 : INDICES[rand() % COUNT_OF(INDICES)];
            numbers[i] = rand() % 40 ? rand() % 9 : NUMBERS[rand() % COUNT_OF(NUMBERS)];
        }
        fl_solver_options_t options = fl_solver_defaults();
        double *const settings[] = {&options.initial_damping, &options.cost_tolerance, &options.linear_tolerance,
                                    &options.step_tolerance, &options.gradient_tolerance, &options.target_cost};
        if (rand() % 2) *settings[rand() % COUNT_OF(settings)] = NUMBERS[rand() % COUNT_OF(NUMBERS)];
        options.max_iterations = COUNTS[rand() % COUNT_OF(COUNTS)];
        options.max_linear_iterations = COUNTS[rand() % COUNT_OF(COUNTS)];
        solver_t *given = rand() % 50 ? problem : NULL;
        int status;
        switch (rand() % 7) {
        case 0: status = solver_set_Scalar(given, numbers, count); break;
        case 1: status = solver_get_Scalar(given, numbers, count); break;
        case 2: status = solver_fix_Scalar(given, indices, count > 1 ? 1 : count); break;
        case 3: status = solver_set_offset_point(given, indices, count); break;
        case 4: status = solver_set_offset_seen(given, numbers, count); break;
        default: solved += !(status = solver_solve(given, &options, NULL));
        }
        CHECK(status <= 0);
        free(indices);
        free(numbers);
    }
    CHECK(solved > rounds / 100 && solve_bins(problem) == FL_OK);
    solver_destroy(problem);
}

static void call_from_threads(void) {
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT_OF(threads); i++) CHECK(!pthread_create(&threads[i], NULL, run_all, NULL));
    for (size_t i = 0; i < COUNT_OF(threads); i++) pthread_join(threads[i], NULL);
}

static void say_nothing(int code, const char *message) {
    (void)code, (void)message;
}

int main(int count, char **words) {
    for (int i = 0; i < COUNT; i++) values[i] = bins[i] = i % BINS;
    fl_set_error_handler(say_nothing);
    fl_set_num_threads(3);
    CHECK(count == 3);
    if (!strcmp(words[1], "allocations")) fail_each_request();
    else if (!strcmp(words[1], "solver")) misuse_a_solver(atoi(words[2]));
    else call_from_threads();
    return 0;
}
