/* What the emulated device catches that a GPU would let through. */

#include "device.h"

static uint64_t results[2][70];

static uint64_t *result_of(const fl_rt_thread_t *self) {
    return &results[self->block[0]][self->thread[0]];
}

static int launch_body(void (*body)(const fl_rt_thread_t *)) {
    emulated_body = body;
    return launch_once(EMULATED, 2, 70, 70 * 4, NULL);
}

static void sum_over_warp(const fl_rt_thread_t *self) {
    uint64_t sum = (uint64_t)self->thread[0];
    for (int step = 16; step; step /= 2) sum += fl_rt_emulated_shuffle(self, sum, (self->thread[0] % 32) ^ step);
    fl_rt_emulated_barrier(self, 0);
    *result_of(self) = sum;
}

TEST(shuffles_exchange_values_within_a_warp_and_a_missing_lane_gives_poison) {
    CHECK(launch_body(sum_over_warp) == FL_OK);
    for (int i = 0; i < 64; i++) CHECK(results[i % 2][i] == (i < 32 ? 496 : 496 + 1024));
    CHECK(results[0][64] > UINT32_MAX);
}

static void read_without_barrier(const fl_rt_thread_t *self) {
    uint32_t *shared = self->shared;
    shared[self->thread[0]] = 1;
    *result_of(self) = shared[self->thread[0] ? self->thread[0] - 1 : 1];
}

TEST(a_missing_barrier_reads_poison_in_either_direction) {
    CHECK(launch_body(read_without_barrier) == FL_OK);
    CHECK(results[0][0] == 0x7f7f7f7f && results[1][5] == 0x7f7f7f7f);
}

static void skip_barrier(const fl_rt_thread_t *self) {
    if (self->thread[0] < 40) fl_rt_emulated_barrier(self, 0);
}

static void take_different_barriers(const fl_rt_thread_t *self) {
    fl_rt_emulated_barrier(self, self->thread[0] == 69);
}

static void shuffle_beside_barrier(const fl_rt_thread_t *self) {
    if (self->thread[0] == 3) fl_rt_emulated_shuffle(self, 0, 0);
    fl_rt_emulated_barrier(self, 0);
}

TEST(a_divergent_barrier_fails_the_launch_and_the_device_goes_on) {
    CHECK_ERROR(launch_body(skip_barrier), FL_ERROR_DEVICE_RUN_FAILED,
                "thread 0 waits at a barrier, but thread 40 has ended");
    CHECK_ERROR(launch_body(take_different_barriers), FL_ERROR_DEVICE_RUN_FAILED, "thread 69 waits at another barrier");
    CHECK_ERROR(launch_body(shuffle_beside_barrier), FL_ERROR_DEVICE_RUN_FAILED, "thread 3 waits at a warp shuffle");
    CHECK(launch_body(sum_over_warp) == FL_OK && results[1][0] == 496);
}

static fl_rt_driver_t changed_driver;
static int replays;

static int count_replay(void *replay, void *stream) {
    replays++;
    return fl_rt_emulated_driver()->replay_launch(replay, stream);
}

static const fl_rt_driver_t *get_changed_driver(void) {
    return &changed_driver;
}

TEST(a_series_of_launches_is_replayed_from_its_third_time) {
    changed_driver = *fl_rt_emulated_driver();
    changed_driver.replay_launch = count_replay;
    test_module.driver = get_changed_driver;
    uint32_t given = 1, received = 0;
    fl_buffer_t *input = fl_buffer_wrap_1d(&given, FL_UINT32, 1), *output = fl_buffer_wrap_1d(&received, FL_UINT32, 1);
    for (int call = 0; call < 10; call++) CHECK(add_three(input, output) == FL_OK);
    CHECK(replays >= 7 && replays <= 8 && fl_buffer_copy_to_host(output) == FL_OK && received == 4);
    fl_buffer_free(input);
    fl_buffer_free(output);
}

static int find_on_second_gpu(void *value, int attribute, uint64_t address) {
    if (attribute != CU_POINTER_DEVICE || address != 4096) return CU_ERROR_INVALID_VALUE;
    *(int *)value = 1;
    return CU_SUCCESS;
}

TEST(memory_that_the_gpu_cannot_reach_is_refused_before_any_launch) {
    changed_driver = *fl_rt_emulated_driver();
    changed_driver.pointer_attribute = find_on_second_gpu;
    test_module.driver = get_changed_driver;
    fl_buffer_t *buffer = fl_buffer_wrap_cuda((void *)4096, FL_UINT32, 1, (int32_t[]){1});
    CHECK_ERROR(add_three(buffer, buffer), FL_ERROR_INCOMPATIBLE_DEVICE,
                "input is on GPU 1, but this thread uses GPU 0");
    fl_buffer_attach_cuda(buffer, &replays);
    CHECK_ERROR(add_three(buffer, buffer), FL_ERROR_INCOMPATIBLE_DEVICE, "input was given as CUDA memory");
    fl_buffer_free(buffer);
}

TEST(without_a_driver_a_cuda_function_says_so) {
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    test_module.driver = fl_rt_cuda_driver;
    CHECK_ERROR(launch_once(FAULT, 1, 1, 0, NULL), FL_ERROR_NO_DRIVER,
                "some_function: This code runs on an NVIDIA GPU");
    CHECK_ERROR(fl_cuda_check(), FL_ERROR_NO_DRIVER, "CUDA driver");
}
