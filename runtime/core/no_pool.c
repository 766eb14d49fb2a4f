/* The thread pool of a platform that has one thread. */

static int pool_run(fl_task_t task, int32_t min, int32_t extent, void *closure) {
    (void)task, (void)min, (void)extent, (void)closure;
    return 0;
}

int fl_num_threads(void) {
    return 1;
}

int fl_set_num_threads(int count) {
    (void)count;
    return 1;
}

void fl_shutdown_threads(void) {}

static void pool_reset_after_fork(void) {}
