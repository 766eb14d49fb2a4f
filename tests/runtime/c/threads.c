#include "harness.h"

#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    int32_t min;
    int *counts;
} tally_t;

static int count_iteration(int32_t index, void *closure) {
    const tally_t *tally = closure;
    tally->counts[(int64_t)index - tally->min]++;
    return FL_OK;
}

static void check_loop(int32_t min, int32_t extent) {
    tally_t tally = {min, calloc((size_t)extent + 1, sizeof(int))};
    CHECK(fl_rt_parallel_for(count_iteration, min, extent, &tally) == FL_OK);
    for (int i = 0; i <= extent; i++) CHECK(tally.counts[i] == (i < extent));
    free(tally.counts);
}

TEST(each_iteration_runs_once_with_any_number_of_threads) {
    const int thread_counts[] = {1, 3, 40, 2, 5};
    for (int i = 0; i < 5; i++) {
        fl_set_num_threads(thread_counts[i]);
        CHECK(fl_num_threads() == thread_counts[i]);
        for (int extent = 0; extent < 45; extent++) check_loop(extent - 9, extent);
        check_loop(INT32_MIN, 30011);
        check_loop(INT32_MAX - 99, 100);
        if (i == 3) fl_shutdown_threads();
    }
}

/* It returns only once `arrivals` tasks are running at the same time. */
static int meet(int32_t index, void *arrivals) {
    (void)index;
    __atomic_sub_fetch((int *)arrivals, 1, __ATOMIC_SEQ_CST);
    while (__atomic_load_n((int *)arrivals, __ATOMIC_SEQ_CST) > 0) sched_yield();
    return FL_OK;
}

static void check_threads_meet(int count) {
    CHECK(fl_rt_parallel_for(meet, 0, count, &(int){count}) == FL_OK);
}

TEST(sleeping_workers_wake_for_a_loop) {
    fl_set_num_threads(4);
    for (int round = 0; round < 20; round++) {
        check_threads_meet(4);
        usleep((unsigned)round * 50);
    }
}

static int meet_in_last_task(int32_t index, void *arrivals) {
    meet(index, arrivals);
    if (index == 1) usleep(2000);
    if (index == 1) check_threads_meet(2);
    return FL_OK;
}

TEST(a_waiting_owner_helps_with_a_loop_nested_in_its_own) {
    fl_set_num_threads(2);
    CHECK(fl_rt_parallel_for(meet_in_last_task, 0, 2, &(int){2}) == FL_OK);
}

static int leaves;

static int descend(int32_t index, void *closure) {
    const int depth = *(int *)closure;
    if (depth > 0) return index < 2 ? fl_rt_parallel_for(descend, depth > 6 ? 1 : 0, 3, &(int){depth - 1}) : FL_OK;
    fl_rt_lock();
    fl_rt_lock();
    leaves++;
    fl_rt_unlock();
    fl_rt_unlock();
    return FL_OK;
}

static void *run_nests(void *unused) {
    for (int i = 0; i < 10; i++) CHECK(descend(0, &(int){40}) == FL_OK);
    return unused;
}

TEST(loops_nest_deeply_from_many_threads_at_once) {
    fl_set_num_threads(4);
    run_on_threads(3, run_nests);
    CHECK(leaves == 3 * 10 * 32 * 3);
}

static int fail_on_other_threads(int32_t index, void *arrivals) {
    meet(index, arrivals);
    return index ? fl_rt_fail(&SOME_FUNCTION, FL_ERROR_REQUIREMENT_FAILED, "task failed", NULL) : FL_OK;
}

static int fail_in_inner_loop(int32_t index, void *arrivals) {
    return index ? fl_rt_parallel_for(fail_on_other_threads, 0, 3, arrivals) : FL_OK;
}

TEST(errors_of_tasks_are_reported_once_by_the_caller) {
    fl_set_num_threads(3);
    CHECK_ERROR(fl_rt_parallel_for(fail_in_inner_loop, 0, 2, &(int){3}), FL_ERROR_REQUIREMENT_FAILED, "task failed");
    CHECK(errors_reported == 1 && pthread_equal(reporting_thread, pthread_self()));
}

static fl_parallel_for_t default_loop;
static int loops_seen;

static int counting_loop(fl_task_t task, int32_t min, int32_t extent, void *closure) {
    loops_seen++;
    return default_loop(task, min, extent, closure);
}

TEST(the_parallel_loop_can_be_replaced_by_one_that_calls_the_default) {
    fl_set_num_threads(3);
    default_loop = fl_set_parallel_for(counting_loop);
    check_loop(0, 100);
    CHECK(fl_rt_parallel_for(fail_on_other_threads, 0, 3, &(int){3}) == FL_ERROR_REQUIREMENT_FAILED);
    CHECK(loops_seen == 2 && errors_reported == 1);
    CHECK(fl_set_parallel_for(NULL) == counting_loop);
}

TEST(the_thread_count_follows_the_environment_and_then_the_affinity) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    const char *const settings[] = {"7", "0", "-2", "many", "99999999999999999999"};
    const int expected[] = {7, 1, 1, 1, 256};
    for (int i = 0; i < 5; i++) {
        setenv("FL_NUM_THREADS", settings[i], 1);
        fl_set_num_threads(0);
        CHECK(fl_num_threads() == expected[i]);
    }
}

static int is_done;

static void *work_or_fork(void *number) {
    while (number && !__atomic_load_n(&is_done, __ATOMIC_SEQ_CST)) {
        fl_rt_parallel_for(descend, 0, 2, &(int){2});
        fl_rt_free(fl_rt_alloc(&SOME_FUNCTION, "scratch", 100));
    }
    for (int i = 0; !number && i < 10; i++) {
        const pid_t child = fork();
        if (child == 0) {
            fl_rt_free(fl_rt_alloc(&SOME_FUNCTION, "scratch", 100));
            check_threads_meet(3);
            _Exit(descend(0, &(int){2}));
        }
        int status = -1;
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    __atomic_store_n(&is_done, 1, __ATOMIC_SEQ_CST);
    return NULL;
}

TEST(the_child_of_a_busy_process_has_threads_after_fork) {
    fl_set_num_threads(3);
    check_threads_meet(3);
    run_on_threads(2, work_or_fork);
}
