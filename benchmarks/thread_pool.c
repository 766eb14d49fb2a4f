/* The same parallel loops on Halide's thread pool and on Forgeline's. */

#define _GNU_SOURCE 1
#include <stdlib.h>
#include <time.h>

#include "forgeline_internal.h"

int halide_do_par_for(void *user, int (*task)(void *, int, uint8_t *), int min, int extent, uint8_t *closure);
int halide_set_num_threads(int count);

enum { ROW_GAP = 16 };

typedef struct {
    int on_halide, inner_tasks, row_length;
    uint32_t *rows;
} loop_t;

static void run_loop(loop_t *loop, int tasks);

static int task(int32_t index, void *closure) {
    const loop_t *loop = closure;
    const size_t pitch = (size_t)loop->row_length + ROW_GAP;
    if (loop->inner_tasks) {
        loop_t inner = {loop->on_halide, 0, loop->row_length, loop->rows + (size_t)index * loop->inner_tasks * pitch};
        run_loop(&inner, loop->inner_tasks);
    } else {
        uint32_t *row = loop->rows + (size_t)index * pitch;
        for (int x = 0, length = loop->row_length; x < length; x++) row[x] += 1;
    }
    return 0;
}

static int halide_task(void *user, int index, uint8_t *closure) {
    (void)user;
    return task(index, closure);
}

static void run_loop(loop_t *loop, int tasks) {
    if (loop->on_halide) {
        halide_do_par_for(NULL, halide_task, 0, tasks, (uint8_t *)loop);
    } else {
        fl_rt_parallel_for(task, 0, tasks, loop);
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

void set_threads(int count) {
    halide_set_num_threads(count);
    fl_set_num_threads(count);
}

/* Seconds for one loop, or -1 if some element was not updated exactly once by each. */
double time_loops(int on_halide, int tasks, int inner_tasks, int row_length, int loops) {
    const size_t pitch = (size_t)row_length + ROW_GAP, count = (size_t)tasks * (inner_tasks ? inner_tasks : 1) * pitch;
    loop_t loop = {on_halide, inner_tasks, row_length, calloc(count, sizeof(uint32_t))};
    run_loop(&loop, tasks);
    const double start = now();
    for (int i = 0; i < loops; i++) run_loop(&loop, tasks);
    double seconds = (now() - start) / loops;
    for (size_t i = 0; i < count; i++) {
        if (loop.rows[i] != (i % pitch < (size_t)row_length ? (uint32_t)loops + 1 : 0)) seconds = -1;
    }
    free(loop.rows);
    return seconds;
}
