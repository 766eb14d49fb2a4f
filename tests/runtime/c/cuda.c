/* These run on the emulated device, and again on a GPU where there is one. */

#include "device.h"

enum { COUNT = 200 };

typedef struct {
    uint32_t given[COUNT], received[COUNT];
    fl_buffer_t *input, *output;
} job_t;

static void open_job(job_t *job) {
    job->input = fl_buffer_wrap_1d(job->given, FL_UINT32, COUNT);
    job->output = fl_buffer_wrap_1d(job->received, FL_UINT32, COUNT);
}

static void close_job(job_t *job) {
    fl_buffer_free(job->input);
    fl_buffer_free(job->output);
}

static void give(job_t *job, uint32_t seed) {
    for (uint32_t i = 0; i < COUNT; i++) job->given[i] = seed + i;
    fl_buffer_set_host_dirty(job->input);
}

static void expect(job_t *job, uint32_t seed) {
    CHECK(fl_buffer_copy_to_host(job->output) == FL_OK);
    for (uint32_t i = 0; i < COUNT; i++) CHECK(job->received[i] == seed + i + 3);
}

static void run_job(job_t *job, uint32_t seed) {
    give(job, seed);
    CHECK(add_three(job->input, job->output) == FL_OK);
    expect(job, seed);
}

static void use_new_stream(void) {
    void *stream;
    CHECK(test_module.driver()->stream_create(&stream, CU_STREAM_NON_BLOCKING) == CU_SUCCESS);
    fl_cuda_set_stream(stream);
}

TEST(host_buffers_are_copied_as_their_dirty_flags_say) {
    open_device();
    job_t job;
    open_job(&job);
    give(&job, 10);
    job.input->flags = 0;
    job.received[0] = 0;
    CHECK(add_three(job.input, job.output) == FL_OK);
    CHECK(job.input->flags == 0 && job.output->flags == FL_DEVICE_DIRTY && job.received[0] == 0);
    expect(&job, 10);
    job.given[0] = 777;
    CHECK(add_three(job.input, job.output) == FL_OK);
    expect(&job, 10);
    run_job(&job, 20);
    CHECK(add_three(job.input, job.output) == FL_OK);
    fl_buffer_set_host_dirty(job.output);
    CHECK(fl_buffer_copy_to_host(job.output) == FL_ERROR_HOST_AND_DEVICE_DIRTY);
    close_job(&job);
}

TEST(repeated_calls_stay_right_once_they_are_replayed_and_when_their_buffers_change) {
    open_device();
    static job_t jobs[20];
    for (int i = 0; i < 20; i++) open_job(&jobs[i]);
    for (uint32_t call = 0; call < 160; call++) run_job(&jobs[call < 20 ? call % 2 : call / 4 % 20], call);
    for (int i = 0; i < 20; i++) close_job(&jobs[i]);
    CHECK(fl_cuda_release_unused_memory() == FL_OK);
    open_job(jobs);
    for (uint32_t call = 0; call < 5; call++) run_job(jobs, call);
}

static int on_device(fl_buffer_t *buffer) {
    int32_t status;
    fl_rt_call_t *call = fl_rt_device_begin(&test_module, &status);
    return fl_rt_device_end(call, fl_rt_to_device(call, buffer, "view", 1));
}

TEST(strided_copies_move_every_element_and_leave_the_gaps_alone) {
    enum { SIZE = 2048 };
    open_device();
    for (int trial = 0; trial < 300; trial++) {
        uint16_t memory[SIZE], expected[SIZE] = {0};
        fl_dimension_t dim[3];
        for (int d = 0; d < 3; d++)
            dim[d] = (fl_dimension_t){d, random_between(1, 4), random_between(-2, 3) * random_between(1, 9), 0};
        fl_buffer_t *view = fl_buffer_wrap_strided(memory + SIZE / 2, FL_UINT16, 3, dim);
        for (int i = 0; i < SIZE; i++) memory[i] = (uint16_t)(i + trial);
        for (int i = 0; i < 64; i++) {
            int at = SIZE / 2;
            for (int d = 0; d < 3; d++) at += (i >> 2 * d & 3) % dim[d].extent * dim[d].stride;
            expected[at] = memory[at];
        }
        CHECK(on_device(view) == FL_OK && view->device % 256 == 0 && fl_buffer_device_sync(view) == FL_OK);
        memset(memory, 0, sizeof memory);
        fl_rt_set_device_dirty(view);
        CHECK(fl_buffer_copy_to_host(view) == FL_OK && memcmp(memory, expected, sizeof memory) == 0);
        fl_buffer_free(view);
    }
}

TEST(wrapped_device_memory_is_used_in_place_and_stays_the_callers) {
    const fl_rt_driver_t *driver = open_device();
    uint64_t memory;
    uint32_t numbers[4] = {5, 6, 0, 0};
    CHECK(driver->allocate(&memory, sizeof numbers) == CU_SUCCESS);
    driver->upload(memory, numbers, sizeof numbers, NULL);
    fl_buffer_t *input = fl_buffer_wrap_cuda((void *)(uintptr_t)memory, FL_UINT32, 1, (int32_t[]){2});
    fl_buffer_t *output = fl_buffer_wrap_cuda((void *)(uintptr_t)(memory + 8), FL_UINT32, 1, (int32_t[]){2});
    CHECK(add_three(input, output) == FL_OK && fl_cuda_check() == FL_OK);
    CHECK(fl_buffer_copy_to_host(output) == FL_ERROR_HOST_IS_NULL);
    fl_buffer_free(input);
    fl_buffer_free(output);
    driver->download(numbers, memory, sizeof numbers, NULL);
    CHECK(fl_cuda_check() == FL_OK && numbers[2] == 8 && numbers[3] == 9 && driver->release(memory) == CU_SUCCESS);
}

static void *run_jobs_on_own_stream(void *number) {
    job_t job;
    open_job(&job);
    run_job(&job, 0);
    CHECK(fl_cuda_get_stream() == NULL);
    if ((intptr_t)number % 2) use_new_stream();
    for (uint32_t call = 0; call < 20; call++) run_job(&job, (uint32_t)(intptr_t)number * 1000 + call);
    close_job(&job);
    return NULL;
}

TEST(threads_call_at_once_on_shared_and_separate_streams) {
    open_device();
    use_new_stream();
    run_on_threads(4, run_jobs_on_own_stream);
}

static int is_finished;

static void *call_or_wait_for_context(void *number) {
    const fl_rt_driver_t *driver = open_device();
    while (number && !__atomic_load_n(&is_finished, __ATOMIC_SEQ_CST)) CHECK(driver->context_wait() == CU_SUCCESS);
    static job_t jobs[40];
    for (uint32_t call = 0; !number && call < 40 * 4; call++) {
        if (call % 4 == 0) open_job(&jobs[call / 4]);
        run_job(&jobs[call / 4], call);
    }
    __atomic_store_n(&is_finished, 1, __ATOMIC_SEQ_CST);
    return NULL;
}

TEST(another_thread_may_wait_for_the_whole_context_while_calls_become_graphs) {
    open_device();
    run_on_threads(2, call_or_wait_for_context);
}

static job_t shared_job;

static void *read_shared_input(void *number) {
    job_t job;
    open_job(&job);
    open_device();
    if ((intptr_t)number % 2) use_new_stream();
    CHECK(add_three(shared_job.input, job.output) == FL_OK);
    expect(&job, shared_job.given[0]);
    close_job(&job);
    return NULL;
}

TEST(threads_may_share_an_input_that_is_not_yet_on_the_device) {
    open_device();
    for (uint32_t seed = 0; seed < 10; seed++) {
        open_job(&shared_job);
        give(&shared_job, seed);
        run_on_threads(4, read_shared_input);
        close_job(&shared_job);
    }
}

static int launch_slice(int32_t index, void *call) {
    const uint64_t offset = (uint64_t)index * 4, scratch = fl_rt_device_alloc(call, "scratch", 4);
    const int32_t shape[] = {1, 1, 1, 1, 1, 1, 0};
    fl_rt_launch(call, ADD_ONE, shape, (uint64_t[]){shared_job.input->device + offset, scratch, 1});
    fl_rt_launch(call, ADD_ONE, shape, (uint64_t[]){scratch, scratch, 1});
    const int status = fl_rt_launch(call, ADD_ONE, shape, (uint64_t[]){scratch, shared_job.output->device + offset, 1});
    fl_rt_device_free(call, scratch);
    return status;
}

TEST(the_tasks_of_a_parallel_loop_share_a_call_of_many_launches) {
    open_device();
    fl_set_num_threads(3);
    open_job(&shared_job);
    run_job(&shared_job, 0);
    give(&shared_job, 50);
    int32_t status;
    fl_rt_call_t *call = fl_rt_device_begin(&test_module, &status);
    CHECK(fl_rt_to_device(call, shared_job.input, "input", 1) == FL_OK);
    CHECK(fl_rt_parallel_for(launch_slice, 0, COUNT, call) == FL_OK);
    fl_rt_set_device_dirty(shared_job.output);
    CHECK(fl_rt_to_host(call, shared_job.output, "output") == FL_OK && fl_rt_device_end(call, FL_OK) == FL_OK);
    expect(&shared_job, 50);
}

TEST(a_call_can_be_captured_in_a_graph_and_replayed_on_new_contents) {
    const fl_rt_driver_t *driver = open_device();
    static job_t job, unprepared;
    open_job(&job);
    open_job(&unprepared);
    run_job(&job, 1);
    use_new_stream();
    void *graph, *replay, *stream = fl_cuda_get_stream();
    CHECK(driver->capture_begin(stream, 0) == CU_SUCCESS);
    CHECK(add_three(job.input, job.output) == FL_OK);
    CHECK_ERROR(add_three(unprepared.input, job.output), FL_ERROR_DEVICE, "input while a CUDA graph is being captured");
    CHECK(fl_cuda_check() == FL_ERROR_DEVICE);
    CHECK(driver->capture_end(stream, &graph) == CU_SUCCESS &&
          driver->graph_instantiate(&replay, graph, 0) == CU_SUCCESS);
    for (uint32_t seed = 100; seed < 103; seed++) {
        give(&job, seed);
        CHECK(on_device(job.input) == FL_OK && driver->replay_launch(replay, stream) == CU_SUCCESS);
        fl_rt_set_device_dirty(job.output);
        expect(&job, seed);
    }
    driver->replay_destroy(replay);
    driver->graph_destroy(graph);
}

TEST(two_contexts_both_work_and_a_host_buffer_moves_between_them) {
    const fl_rt_driver_t *driver = open_device();
    void *contexts[2];
    driver->context_current(&contexts[0]);
    contexts[1] = create_second_context();
    static job_t jobs[2];
    for (int i = 0; i < 2; i++) open_job(&jobs[i]);
    for (uint32_t call = 0; call < 20; call++) {
        job_t *job = &jobs[call < 10 ? call % 2 : 0];
        driver->context_set(contexts[call % 2]);
        give(job, call);
        CHECK(add_three(job->input, job->output) == FL_OK);
        driver->context_set(contexts[1 - call % 2]);
        expect(job, call);
    }
}

TEST(a_fault_is_returned_once_by_the_next_call_that_waits) {
    open_device();
    static job_t job;
    open_job(&job);
    CHECK(launch_once(FAULT, 1, 1, 0, NULL) == FL_OK);
    CHECK_ERROR(fl_cuda_check(), FL_ERROR_DEVICE_FAULT, "skipped an access");
    CHECK(fl_cuda_check() == FL_OK && launch_once(FAULT, 1, 1, 0, NULL) == FL_OK);
    CHECK(add_three(job.input, job.output) == FL_OK && fl_buffer_copy_to_host(job.output) == FL_ERROR_DEVICE_FAULT);
    run_job(&job, 5);
}

TEST(shared_memory_may_exceed_48_kib_and_limits_are_named) {
    open_device();
    static job_t job;
    open_job(&job);
    give(&job, 0);
    CHECK(on_device(job.input) == FL_OK);
    const uint64_t values[] = {job.input->device, 58000};
    CHECK(launch_once(REVERSE, 1, COUNT, 62000, values) == FL_OK);
    fl_rt_set_device_dirty(job.input);
    CHECK(fl_buffer_copy_to_host(job.input) == FL_OK);
    for (uint32_t i = 0; i < COUNT; i++) CHECK(job.given[i] == COUNT - 1 - i);
    CHECK_ERROR(launch_once(REVERSE, 1, 1, 1 << 20, values), FL_ERROR_DEVICE_RUN_FAILED,
                "1048576 bytes of shared memory");
    CHECK_ERROR(launch_once(REVERSE, 1, 1025, 0, values), FL_ERROR_DEVICE_RUN_FAILED, "reverse needs 1025 threads");
}

TEST(device_memory_is_reused_and_running_out_is_an_error) {
    open_device();
    int32_t status;
    fl_rt_call_t *call = fl_rt_device_begin(&test_module, &status), *other = fl_rt_device_begin(&test_module, &status);
    const uint64_t memory = fl_rt_device_alloc(call, "a", 5000);
    fl_rt_device_free(call, memory);
    CHECK(fl_rt_device_alloc(other, "b", 5000) != memory && fl_rt_device_alloc(call, "c", 4000) == memory);
    fl_rt_device_free(call, memory);
    fl_rt_device_end(call, FL_OK);
    CHECK(fl_rt_device_alloc(other, "d", 5000) == memory);
    CHECK(!fl_rt_device_alloc(other, "huge", UINT64_C(1) << 45) && strstr(fl_last_error(), "for huge: out of memory"));
    fl_rt_device_end(other, FL_OK);
}
