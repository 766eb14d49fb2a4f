/* The arrays are on the heap and no longer than they must be, so that the address sanitizer sees any stray access. */

#include "harness.h"

static fl_buffer_t *on_the_heap(fl_type_t type, int dimensions, int32_t width, int32_t height) {
    const size_t bytes = (size_t)width * (size_t)height * (size_t)(type >> 8) / 8;
    return fl_buffer_wrap(malloc(bytes + !bytes), type, dimensions, (int32_t[]){width, height});
}

static void discard(fl_buffer_t *buffer) {
    free(buffer->host);
    fl_buffer_free(buffer);
}

TEST(unpacking_undoes_packing) {
    for (int trial = 0; trial < 60; trial++) {
        const fl_type_t type = trial % 2 ? FL_FLOAT64 : FL_FLOAT32;
        const int size = random_between(1, 9), count = trial < 4 ? trial / 2 : random_between(1, 3000);
        fl_buffer_t *plain = on_the_heap(type, 2, size, count), *again = on_the_heap(type, 2, size, count);
        fl_buffer_t *packed = on_the_heap(type, 2, count, size + (type == FL_FLOAT32 && size % 4 == 3));
        const size_t bytes = (size_t)(size * count * (type >> 8) / 8);
        for (size_t i = 0; i < bytes; i++) plain->host[i] = (uint8_t)random_between(0, 255);
        CHECK(fl_pack(plain, packed) == FL_OK && fl_unpack(packed, again) == FL_OK);
        CHECK(memcmp(plain->host, again->host, bytes) == 0);
        discard(plain), discard(again), discard(packed);
    }
}

TEST(shared_indices_lead_back_to_each_index) {
    for (int trial = 0; trial < 60; trial++) {
        const int block = 32 << trial % 6, count = trial < 2 ? trial : random_between(1, 3000);
        fl_buffer_t *indices = on_the_heap(FL_UINT32, 1, count, 1), *shared = on_the_heap(FL_UINT32, 2, 2, count + 1);
        uint32_t *given = (void *)indices->host, *rows = (void *)shared->host;
        for (int i = 0; i < count; i++) given[i] = (uint32_t)random_between(0, 1 << trial / 2);
        CHECK(fl_shared_indices(indices, block, shared) == FL_OK);
        for (int i = 0; i < count; i++) CHECK(rows[2 * (i - i % block + (int)(rows[2 * i + 1] & 0xffff))] == given[i]);
        CHECK(rows[2 * count] == (uint32_t)block && rows[2 * count + 1] == (uint32_t)count);
        discard(indices), discard(shared);
    }
}

TEST(arrays_that_do_not_suit_the_layout_are_refused) {
    fl_buffer_t *plain = on_the_heap(FL_FLOAT32, 2, 3, 5), *unpadded = on_the_heap(FL_FLOAT32, 2, 5, 3);
    fl_buffer_t *empty = fl_buffer_wrap_2d(NULL, FL_FLOAT32, 5, 4), *indices = on_the_heap(FL_UINT32, 1, 4, 1);
    CHECK_ERROR(fl_pack(plain, unpadded), FL_ERROR_CONSTRAINT_VIOLATED, "must have shape (4, 5)");
    CHECK_ERROR(fl_pack(plain, empty), FL_ERROR_HOST_IS_NULL, "has no memory");
    CHECK_ERROR(fl_unpack(NULL, plain), FL_ERROR_NULL_ARGUMENT, "packed");
    CHECK_ERROR(fl_pack(plain, plain), FL_ERROR_OVERLAP, "overlaps");
    CHECK_ERROR(fl_shared_indices(indices, 48, plain), FL_ERROR_CONSTRAINT_VIOLATED, "power of two");
    CHECK_ERROR(fl_shared_indices(indices, 32, plain), FL_ERROR_BAD_TYPE, "uint32");
    discard(plain), discard(unpadded), discard(indices), fl_buffer_free(empty);
}
