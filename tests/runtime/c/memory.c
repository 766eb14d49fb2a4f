#include "harness.h"

static uint8_t *allocate(uint64_t bytes) {
    return fl_rt_alloc(&SOME_FUNCTION, "scratch", bytes);
}

TEST(blocks_are_aligned_padded_and_never_shared) {
    enum { LIVE = 40 };
    uint8_t *blocks[LIVE] = {0};
    int sizes[LIVE] = {0};
    for (int step = 0; step < 3000; step++) {
        const int i = random_between(0, LIVE - 1);
        for (int at = 0; at < sizes[i]; at += 61) CHECK(blocks[i][at] == i);
        fl_rt_free(blocks[i]);
        sizes[i] = random_between(0, 1 << random_between(0, 15));
        blocks[i] = allocate((uint64_t)sizes[i]);
        CHECK((uintptr_t)blocks[i] % 64 == 0);
        memset(blocks[i], i, (size_t)sizes[i] + 64);
    }
}

TEST(a_repeated_call_gets_the_same_addresses_and_freed_neighbours_are_reused_as_one) {
    uint8_t *first[3];
    for (int call = 0; call < 3; call++) {
        uint8_t *a = allocate(300000), *b = allocate(200000), *c = allocate(100);
        fl_rt_free(a);
        fl_rt_free(b);
        uint8_t *joined = allocate(500000);
        CHECK(joined == a);
        fl_rt_free(c);
        fl_rt_free(joined);
        if (call == 0) memcpy(first, (uint8_t *[]){a, b, c}, sizeof first);
        CHECK(a == first[0] && b == first[1] && c == first[2]);
    }
}

TEST(releasing_unused_memory_keeps_what_is_in_use) {
    uint8_t *kept = allocate(100), *large = allocate(UINT64_C(300) << 20);
    kept[99] = large[(300 << 20) - 1] = 7;
    fl_rt_free(large);
    fl_release_unused_memory();
    CHECK(kept[99] == 7);
    fl_rt_free(kept);
    fl_release_unused_memory();
    CHECK(allocate(100)[99] == 0);
}

TEST(running_out_of_memory_is_an_error_that_names_the_stage) {
    CHECK(!allocate(UINT64_MAX) && !allocate(UINT64_C(1) << 60));
    CHECK(strstr(fl_last_error(), "some_function: Out of memory: scratch") && errors_reported == 2);
}

static int outstanding;

static void *allocate_misaligned(size_t bytes) {
    outstanding++;
    return (char *)malloc(bytes + 1) + 1;
}

static void release_misaligned(void *memory) {
    outstanding--;
    free((char *)memory - 1);
}

TEST(a_block_goes_back_to_the_allocator_that_gave_it) {
    uint8_t *pooled = allocate(10);
    fl_set_allocator(allocate_misaligned, release_misaligned);
    uint8_t *own = allocate(1000);
    CHECK(outstanding == 1 && (uintptr_t)own % 64 == 0);
    memset(own, 1, 1064);
    fl_rt_free(pooled);
    fl_set_allocator(NULL, NULL);
    fl_rt_free(own);
    CHECK(outstanding == 0);
}

static void store(int key, const uint64_t *eviction_key) {
    const int data[256] = {key * key};
    fl_rt_cache_store(&SOME_FUNCTION, &key, sizeof key, data, sizeof data, eviction_key);
}

static int is_cached(int key) {
    int data[256] = {-1};
    const int is_hit = fl_rt_cache_load(&SOME_FUNCTION, &key, sizeof key, data, sizeof data);
    CHECK(data[0] == (is_hit ? key * key : -1));
    return is_hit;
}

TEST(the_cache_drops_the_least_recently_used) {
    fl_memoize_set_limit(3500);
    for (int key = 1; key <= 3; key++) store(key, NULL);
    CHECK(is_cached(1));
    store(4, NULL);
    CHECK(is_cached(1) && !is_cached(2) && is_cached(3) && is_cached(4));
    fl_memoize_set_limit(10);
    store(5, NULL);
    CHECK(!is_cached(4) && !is_cached(5));
}

TEST(cached_results_belong_to_one_function_and_can_be_evicted) {
    const fl_metadata_t other = SOME_FUNCTION;
    int data[256];
    store(1, &(uint64_t){0});
    store(2, NULL);
    CHECK(!fl_rt_cache_load(&other, &(int){1}, sizeof(int), data, sizeof data));
    fl_memoize_evict(0);
    fl_rt_cache_forget(&other);
    CHECK(!is_cached(1) && is_cached(2));
    fl_rt_cache_forget(&SOME_FUNCTION);
    CHECK(!is_cached(2));
}

static int use_memory_and_cache(int32_t index, void *closure) {
    (void)closure;
    uint8_t *block = allocate((uint64_t)index + 1);
    memset(block, index, (size_t)index + 1);
    if (!is_cached(index % 50)) store(index % 50, NULL);
    CHECK(block[index] == (uint8_t)index);
    fl_rt_free(block);
    return FL_OK;
}

TEST(tasks_share_the_allocator_and_the_cache) {
    fl_set_num_threads(4);
    fl_memoize_set_limit(20000);
    CHECK(fl_rt_parallel_for(use_memory_and_cache, 0, 2000, NULL) == FL_OK);
}
