/* Parallel loops and critical sections. Whoever runs a loop's tasks, its first error is reported by its caller. */

typedef struct {
    fl_task_t task;
    void *closure;
    int status;
    char message[MESSAGE_CAPACITY]; /* empty if the task that failed gave none */
} loop_t;

static int run_task(int32_t index, void *data) {
    loop_t *loop = data;
    int status = ATOMIC_LOAD(&loop->status);
    if (status) return status;
    thread_error.task_depth++;
    thread_error.is_pending = 0;
    status = loop->task(index, loop->closure);
    thread_error.task_depth--;
    int none = FL_OK;
    if (status && ATOMIC_REPLACE(&loop->status, &none, status) && thread_error.is_pending) {
        memcpy(loop->message, thread_error.message, MESSAGE_CAPACITY);
    }
    return status;
}

/* The pool drops the results of tasks, so it is only given run_task, which keeps them. */
static int run_on_pool(fl_task_t task, int32_t min, int32_t extent, void *closure) {
    if (pool_run(task, min, extent, closure)) return ((loop_t *)closure)->status;
    int status = FL_OK;
    for (int32_t i = 0; i < extent && !status; i++) status = task(min + i, closure);
    return status;
}

static int run_loop(fl_parallel_for_t runner, fl_task_t task, int32_t min, int32_t extent, void *closure) {
    if (extent <= 0) return FL_OK;
    loop_t loop;
    loop.task = task;
    loop.closure = closure;
    loop.status = FL_OK;
    loop.message[0] = '\0';
    const int status = runner(run_task, min, extent, &loop);
    if (loop.message[0]) return report(loop.status, loop.message);
    return loop.status ? loop.status : status;
}

/* A user's own loop may call this, with the task that it was given or with another. */
static int default_parallel_for(fl_task_t task, int32_t min, int32_t extent, void *closure) {
    if (task == run_task) return run_on_pool(task, min, extent, closure);
    return run_loop(run_on_pool, task, min, extent, closure);
}

static fl_parallel_for_t parallel_for = default_parallel_for;

fl_parallel_for_t fl_set_parallel_for(fl_parallel_for_t loop) {
    return ATOMIC_SWAP(&parallel_for, loop ? loop : default_parallel_for);
}

int fl_rt_parallel_for(fl_task_t task, int32_t min, int32_t extent, void *closure) {
    return run_loop(ATOMIC_LOAD(&parallel_for), task, min, extent, closure);
}

static lock_t critical_lock;
static THREAD_LOCAL int critical_depth;

void fl_rt_lock(void) {
    if (critical_depth++ == 0) lock_acquire(&critical_lock);
}

void fl_rt_unlock(void) {
    if (--critical_depth == 0) lock_release(&critical_lock);
}
