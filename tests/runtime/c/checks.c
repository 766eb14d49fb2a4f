#include "harness.h"

#include <math.h>

static fl_argument_t arguments[] = {
    {.name = "source", .role = FL_ROLE_INPUT, .type = FL_UINT16, .dimensions = 2},
    {.name = "gain",
     .role = FL_ROLE_SCALAR,
     .type = FL_FLOAT32,
     .minimum = {.f32 = -1},
     .maximum = {.f32 = 2},
     .flags = FL_ARGUMENT_HAS_MINIMUM | FL_ARGUMENT_HAS_MAXIMUM},
    {.name = "result", .role = FL_ROLE_OUTPUT, .type = FL_UINT16, .dimensions = 2},
};
static const fl_metadata_t FUNCTION = {FL_METADATA_VERSION, 3, arguments, "scale", "host", NULL};

static uint16_t memory[4096];
static fl_buffer_t *source, *result;
static float gain = 1;

static void make_buffers(void) {
    fl_buffer_free(source);
    fl_buffer_free(result);
    source = fl_buffer_wrap_2d(memory, FL_UINT16, 8, 4);
    result = fl_buffer_wrap_2d(memory + 32, FL_UINT16, 8, 4);
}

static int enter(void) {
    return fl_rt_enter(&FUNCTION, (void *[]){source, &gain, result});
}

TEST(each_fault_in_a_buffer_is_reported_with_its_name) {
    make_buffers();
    CHECK(enter() == FL_RT_RUN && errors_reported == 0);
    CHECK_ERROR(fl_rt_enter(&FUNCTION, (void *[]){NULL, &gain, result}), FL_ERROR_NULL_ARGUMENT,
                "scale: Buffer argument source is nullptr");
    CHECK_ERROR(fl_rt_enter(&FUNCTION, (void *[]){source, NULL, result}), FL_ERROR_NULL_ARGUMENT, "gain");
    CHECK_ERROR(fl_rt_enter(&FUNCTION, NULL), FL_ERROR_NULL_ARGUMENT, "arguments");
    result->type.bits = 8;
    CHECK_ERROR(enter(), FL_ERROR_BAD_TYPE,
                "Output buffer result has type uint16 but type of the buffer passed in is uint8");
    make_buffers();
    source->dimensions = 1;
    CHECK_ERROR(enter(), FL_ERROR_BAD_DIMENSIONS, "Input buffer source requires a buffer of exactly 2 dimensions");
    make_buffers();
    source->dim = NULL;
    CHECK_ERROR(enter(), FL_ERROR_NULL_ARGUMENT, "source");
    make_buffers();
    source->host++;
    CHECK_ERROR(enter(), FL_ERROR_UNALIGNED, "source");
    make_buffers();
    source->dim[1].extent = -1;
    CHECK_ERROR(enter(), FL_ERROR_NEGATIVE_EXTENT, "source has a negative extent (-1) in dimension 1");
    make_buffers();
    source->host = NULL;
    source->device = 256;
    CHECK_ERROR(enter(), FL_ERROR_HOST_IS_NULL, "source is only in device memory");
    CHECK(errors_reported == 9);
}

TEST(sizes_that_overflow_32_bits_are_refused) {
    make_buffers();
    source->dim[0] = (fl_dimension_t){INT32_MAX - 3, 8, 1, 0};
    CHECK_ERROR(enter(), FL_ERROR_EXTENTS_TOO_LARGE, "source");
    source->dim[0] = source->dim[1] = (fl_dimension_t){0, 1 << 16, 0, 0};
    CHECK_ERROR(enter(), FL_ERROR_EXTENTS_TOO_LARGE, "source has more than");
    source->dim[0] = source->dim[1] = (fl_dimension_t){0, 2, INT32_MIN, 0};
    CHECK_ERROR(enter(), FL_ERROR_ALLOCATION_TOO_LARGE, "source spans");
    CHECK(!fl_buffer_wrap_3d(memory, FL_UINT8, 1 << 11, 1 << 11, 1 << 11));
    CHECK(!fl_buffer_wrap(memory, FL_UINT8, FL_MAX_DIMENSIONS + 1, (int32_t[FL_MAX_DIMENSIONS + 1]){0}));
}

TEST(a_scalar_must_be_in_its_range) {
    make_buffers();
    gain = 2;
    CHECK(enter() == FL_RT_RUN);
    gain = 2.5f;
    CHECK_ERROR(enter(), FL_ERROR_PARAM_TOO_LARGE, "Parameter gain is 2.500000 but must be at most 2.000000");
    gain = NAN;
    CHECK(enter() == FL_ERROR_PARAM_TOO_SMALL);

    const fl_argument_t small = {.name = "k", .type = FL_INT8, .minimum = {.i8 = -3}, .flags = FL_ARGUMENT_HAS_MINIMUM};
    const fl_metadata_t function = {FL_METADATA_VERSION, 1, &small, "f", "host", NULL};
    CHECK(fl_rt_enter(&function, (void *[]){&(int8_t){100}}) == FL_RT_RUN);
    CHECK_ERROR(fl_rt_enter(&function, (void *[]){&(int8_t){-4}}), FL_ERROR_PARAM_TOO_SMALL,
                "-4 but must be at least -3");
}

TEST(a_required_region_must_be_covered_unless_it_is_empty) {
    make_buffers();
    void *argv[] = {source, &gain, result};
    CHECK(fl_rt_require(&FUNCTION, argv, 0, (int32_t[]){0, 7, 0, 3}) == FL_OK);
    CHECK(fl_rt_require(&FUNCTION, argv, 0, (int32_t[]){-5, 70, 1, 0}) == FL_OK);
    CHECK_ERROR(fl_rt_require(&FUNCTION, argv, 0, (int32_t[]){-1, 7, 0, 3}), FL_ERROR_OUT_OF_BOUNDS,
                "source is accessed at -1, which is before the min (0) in dimension 0");
    CHECK_ERROR(fl_rt_require(&FUNCTION, argv, 2, (int32_t[]){0, 7, 0, 4}), FL_ERROR_OUT_OF_BOUNDS,
                "result is accessed at 4, which is beyond the max (3) in dimension 1");
}

TEST(a_bounds_query_changes_only_the_buffer_without_memory_which_can_then_be_allocated) {
    make_buffers();
    source->host = NULL;
    source->type.bits = 0;
    CHECK(enter() == FL_RT_QUERY && source->type.bits == 16);
    fl_rt_propose(source, (int32_t[]){-1, 10, 1, -2, 6, -10});
    fl_rt_propose(result, (int32_t[]){-1, 10, 1, -2, 6, -10});
    CHECK(source->dim[1].min == -2 && source->dim[1].extent == 6 && result->dim[1].extent == 4);
    CHECK(fl_buffer_allocate(source) == FL_OK && enter() == FL_RT_RUN);
    CHECK(((uint16_t *)(void *)source->host)[9] == 0 && ((uint16_t *)(void *)source->host)[-50] == 0);
    CHECK(fl_buffer_allocate(source) == FL_ERROR_GENERIC);
}

TEST(channels_and_halves_of_one_image_do_not_overlap) {
    make_buffers();
    const fl_dimension_t channel[] = {{0, 20000, 3, 0}, {0, 20000, 60000, 0}};
    const fl_dimension_t half[] = {{0, 10000, 1, 0}, {0, 20000, 20000, 0}};
    memcpy(source->dim, channel, sizeof channel);
    memcpy(result->dim, channel, sizeof channel);
    result->host = source->host + 2;
    CHECK(enter() == FL_RT_RUN);
    result->host = source->host + 6;
    CHECK_ERROR(enter(), FL_ERROR_OVERLAP, "result overlaps buffer source");
    memcpy(source->dim, half, sizeof half);
    memcpy(result->dim, half, sizeof half);
    result->host = (uint8_t *)((uintptr_t)source->host + 20000);
    CHECK(enter() == FL_RT_RUN);
    result->host = (uint8_t *)((uintptr_t)source->host + 19998);
    CHECK(enter() == FL_ERROR_OVERLAP);
    arguments[2].may_overlap = (const uint8_t[]){1, 0, 0};
    CHECK(enter() == FL_RT_RUN);
}

/* Give the buffer a random type and shape, and mark its bytes. Returns whether one of them was marked by another. */
static int place_at_random(fl_buffer_t *buffer, fl_argument_t *argument, uint8_t *marks, uint8_t mark) {
    const int bytes = 1 << random_between(0, 1), start = (256 + random_between(0, 24)) * 2;
    buffer->type.bits = (uint8_t)(bytes * 8);
    argument->type = FL_CODE_UINT | buffer->type.bits << 8;
    buffer->host = (uint8_t *)memory + start;
    for (int d = 0; d < 2; d++) buffer->dim[d] = (fl_dimension_t){d, random_between(0, 5), random_between(-14, 14), 0};
    int is_shared = 0;
    for (int i = 0; i < buffer->dim[0].extent * buffer->dim[1].extent * bytes; i++) {
        const int x = i / bytes % buffer->dim[0].extent, y = i / bytes / buffer->dim[0].extent;
        uint8_t *place = &marks[start + (x * buffer->dim[0].stride + y * buffer->dim[1].stride) * bytes + i % bytes];
        is_shared |= *place && *place != mark;
        *place = mark;
    }
    return is_shared;
}

TEST(overlap_agrees_with_marking_every_byte) {
    make_buffers();
    int overlaps = 0;
    for (int trial = 0; trial < 20000; trial++) {
        uint8_t marks[1024] = {0};
        place_at_random(source, &arguments[0], marks, 1);
        const int is_shared = place_at_random(result, &arguments[2], marks, 2);
        CHECK(enter() == (is_shared ? FL_ERROR_OVERLAP : FL_RT_RUN));
        overlaps += is_shared;
    }
    CHECK(overlaps > 2000 && overlaps < 18000);
}
