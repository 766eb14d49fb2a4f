#include "harness.h"

#include <unistd.h>

static uint64_t bits_of(double value) {
    return ((fl_scalar_t){.f64 = value}).u64;
}

TEST(print_expands_each_conversion_and_leaves_strings_as_text) {
    const uint64_t values[] = {(uint64_t)-3, UINT64_MAX, 1, bits_of(0.5), bits_of(1e10), (uintptr_t)"%d%n", 255};
    fl_rt_print("%d %u %b %f %e %s %p 100%%\n", values);
    CHECK(strcmp(printed, "-3 18446744073709551615 true 0.500000 1.000000e+10 %d%n 0xff 100%\n") == 0);
}

TEST(long_text_is_printed_whole_and_a_long_error_is_cut) {
    char text[5001] = {0};
    memset(text, 'x', 5000);
    fl_rt_print("<%s>", (uint64_t[]){(uintptr_t)text});
    CHECK(strlen(printed) == 5002);
    CHECK_ERROR(fl_rt_fail(&SOME_FUNCTION, -27, text, NULL), -27, "some_function: xxx");
    CHECK(strlen(fl_last_error()) == 1023);
}

TEST(traces_are_printed_a_line_each) {
    fl_rt_trace("f", FL_TRACE_BEGIN_REALIZATION, FL_INT32, 1, 0, NULL, (int32_t[]){0, 4, -1, 3}, 4, NULL);
    fl_rt_trace("f", FL_TRACE_STORE, FL_FLOAT16, 1, 1, &(uint16_t){0xc100}, (int32_t[]){2, 3}, 2, NULL);
    fl_rt_trace("g", FL_TRACE_LOAD, FL_INT8, 2, 0, (int8_t[]){-1, 5}, (int32_t[]){0, 1, 7, 7}, 4, NULL);
    fl_rt_trace("g", FL_TRACE_TAG, FL_INT32, 1, 0, NULL, NULL, 0, "hello");
    CHECK(strcmp(printed, "Begin realization f.0(0, 4, -1, 3)\nStore f.1(2, 3) = -2.500000\n"
                          "Load g.0(<0, 1>, <7, 7>) = <-1, 5>\nTag g.0() tag = \"hello\"\n") == 0);
}

static int last_coordinate;

static void keep_coordinate(const fl_trace_event_t *event) {
    last_coordinate = event->coordinates[event->coordinate_count - 1];
}

TEST(the_trace_handler_can_be_replaced_and_restored) {
    fl_set_trace_handler(keep_coordinate);
    fl_rt_trace("f", FL_TRACE_PRODUCE, FL_INT32, 1, 0, NULL, (int32_t[]){0, 9}, 2, NULL);
    CHECK(last_coordinate == 9 && !printed[0]);
    CHECK(fl_set_trace_handler(NULL) == keep_coordinate);
    fl_rt_trace("f", FL_TRACE_END_PRODUCE, FL_INT32, 1, 0, NULL, NULL, 0, NULL);
    CHECK(strcmp(printed, "End produce f.0()\n") == 0);
}

static int use_scratch(int32_t index, void *run) {
    (void)index;
    const int32_t outer = fl_rt_profile_stage(run, 2);
    fl_rt_profile_memory(run, 2, 100);
    usleep(100);
    fl_rt_profile_memory(run, 2, -100);
    fl_rt_profile_stage(run, outer);
    return outer == 1 ? FL_OK : FL_ERROR_GENERIC;
}

static void read_row(const char *stage, double *share, long *peak, int *allocations) {
    const char *row = strstr(printed, stage);
    CHECK(row && sscanf(row, "%*s %*f %lf%% %ld %d", share, peak, allocations) == 3);
}

TEST(the_profile_adds_up_runs_by_stage) {
    for (int i = 0; i < 2; i++) {
        fl_rt_profile_t *run =
            fl_rt_profile_begin(&SOME_FUNCTION, (const char *[]){"overhead", "outer", "inner", "unused"}, 4);
        fl_rt_profile_stage(run, 1);
        fl_rt_profile_memory(run, 1, 5000);
        CHECK(fl_rt_profile_parallel_for(run, use_scratch, 0, 6, run) == FL_OK);
        fl_rt_profile_memory(run, 1, -5000);
        fl_rt_profile_end(run);
    }
    fl_profile_report();
    CHECK(strstr(printed, "some_function: 2 runs"));
    double share;
    long peak;
    int allocations;
    read_row("outer", &share, &peak, &allocations);
    CHECK(peak == 5000 && allocations == 1);
    read_row("inner", &share, &peak, &allocations);
    CHECK(share > 0 && peak >= 100 && peak <= 600 && allocations == 6);
    read_row("unused", &share, &peak, &allocations);
    CHECK(share == 0 && peak == 0);
    fl_profile_reset();
    printed[0] = '\0';
    fl_profile_report();
    CHECK(!printed[0]);
}

TEST(the_first_variant_that_can_run_is_chosen_and_can_be_overridden) {
    const char *const targets[] = {"hexagon-32-linux", "linux-best", "linux-plain"};
    fl_rt_dispatcher_t dispatcher = {-1, 3, "blur", targets};
    CHECK(fl_rt_variant_index(&dispatcher) == 1);
    CHECK(fl_rt_variant_set(&dispatcher, "plain") == FL_OK);
    CHECK(strcmp(fl_rt_variant_name(&dispatcher), "linux-plain") == 0);
    CHECK_ERROR(fl_rt_variant_set(&dispatcher, "hexagon-32-linux"), FL_ERROR_NO_VARIANT, "linux-best, linux-plain");
    CHECK(fl_rt_variant_index(&dispatcher) == 2);
    CHECK(fl_rt_variant_set(&dispatcher, NULL) == FL_OK && fl_rt_variant_index(&dispatcher) == 1);
    dispatcher = (fl_rt_dispatcher_t){-1, 1, "blur", targets};
    CHECK_ERROR(fl_rt_variant_index(&dispatcher), FL_ERROR_NO_VARIANT, "blur: this CPU can run no variant");
}
