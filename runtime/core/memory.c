/* Scratch memory for stages.
 *
 * An arena hands out the first gap that fits, and joins neighbouring gaps. A call therefore gets the addresses that the
 * call before it got, whose pages are already there, and touches little more than what is live at once; pools of size
 * classes would hold the sum over all sizes. Threads that run tasks have an arena each, so they do not wait for a lock.
 */

enum { ARENA_COUNT = 64, HEADER_BYTES = 64, PADDING_BYTES = 64 };

#define SEGMENT_BYTES ((size_t)(SYSTEM_MAPS_LAZILY ? 256 : 1) << 20)
/* An arena that has mapped more than this gives back segments as they become idle. */
#define RETAINED_BYTES ((size_t)(UINTPTR_MAX > UINT32_MAX ? 2048 : 256) << 20)

/* Lies just before the memory that it describes. */
typedef struct block_t {
    struct block_t *previous, *next; /* neighbours in the segment */
    struct arena_t *arena;           /* NULL if the memory is the user's allocator's */
    size_t bytes;                    /* with this header */
    int is_free;
    void (*release)(void *);
    void *user_allocation;
} block_t;

typedef struct segment_t {
    struct segment_t *next;
    size_t bytes;
} segment_t;

typedef struct arena_t {
    lock_t lock CACHE_ALIGNED;
    segment_t *segments; /* oldest first */
    size_t mapped_bytes;
} arena_t;

static arena_t arenas[ARENA_COUNT];

static struct {
    void *(*allocate)(size_t);
    void (*release)(void *);
} user_allocator;

/* A small number for this thread, which spreads threads over arenas and counters. It is never 0. */
static unsigned thread_number(void) {
    static unsigned threads_seen;
    static THREAD_LOCAL unsigned number;
    if (!number) number = ATOMIC_ADD(&threads_seen, 1) + 1;
    return number;
}

static block_t *first_block(segment_t *segment) {
    return (block_t *)((char *)segment + HEADER_BYTES);
}

static void unmap_idle_segments(arena_t *arena, size_t bytes_to_keep) {
    for (segment_t **link = &arena->segments; *link && arena->mapped_bytes > bytes_to_keep;) {
        segment_t *segment = *link;
        if (first_block(segment)->is_free && !first_block(segment)->next) {
            *link = segment->next;
            arena->mapped_bytes -= segment->bytes;
            system_unmap(segment, segment->bytes);
        } else {
            link = &segment->next;
        }
    }
}

static block_t *add_segment(arena_t *arena, size_t block_bytes) {
    const size_t needed = HEADER_BYTES + block_bytes + PADDING_BYTES;
    size_t bytes = needed > SEGMENT_BYTES ? needed : SEGMENT_BYTES;
    /* Growing by what was mapped before leaves room for what the idle segments held, so the arena soon settles. */
    if (arena->mapped_bytes < RETAINED_BYTES / 2 && bytes < RETAINED_BYTES / 2) bytes += arena->mapped_bytes;
    unmap_idle_segments(arena, 0);
    segment_t *segment = system_map(bytes);
    if (!segment) segment = system_map(bytes = needed);
    if (!segment) return NULL;

    *segment = (segment_t){NULL, bytes};
    segment_t **link = &arena->segments;
    while (*link) link = &(*link)->next;
    *link = segment;
    arena->mapped_bytes += bytes;
    block_t *block = first_block(segment);
    *block = (block_t){.arena = arena, .bytes = bytes - HEADER_BYTES - PADDING_BYTES, .is_free = 1};
    return block;
}

static block_t *find_gap(arena_t *arena, size_t bytes) {
    for (segment_t *segment = arena->segments; segment; segment = segment->next) {
        for (block_t *block = first_block(segment); block; block = block->next) {
            if (block->is_free && block->bytes >= bytes) return block;
        }
    }
    return add_segment(arena, bytes);
}

static void split_block(block_t *block, size_t bytes) {
    if (block->bytes - bytes < 2 * HEADER_BYTES) return;
    block_t *rest = (block_t *)((char *)block + bytes);
    *rest = *block;
    rest->previous = block;
    rest->bytes -= bytes;
    if (rest->next) rest->next->previous = rest;
    block->next = rest;
    block->bytes = bytes;
}

static void join_with_next(block_t *block) {
    if (!block || !block->is_free || !block->next || !block->next->is_free) return;
    block->bytes += block->next->bytes;
    block->next = block->next->next;
    if (block->next) block->next->previous = block;
}

static block_t *allocate_from_arena(size_t bytes) {
    arena_t *arena = &arenas[thread_error.task_depth ? 1 + thread_number() % (ARENA_COUNT - 1) : 0];
    lock_acquire(&arena->lock);
    block_t *block = find_gap(arena, bytes);
    if (block) {
        split_block(block, bytes);
        block->is_free = 0;
    }
    lock_release(&arena->lock);
    return block;
}

static block_t *allocate_from_user(size_t bytes) {
    void *allocation = user_allocator.allocate(bytes + CACHE_LINE);
    if (!allocation) return NULL;
    block_t *block = (block_t *)(uintptr_t)round_up((uintptr_t)allocation, CACHE_LINE);
    *block = (block_t){.release = user_allocator.release, .user_allocation = allocation};
    return block;
}

void *fl_rt_alloc(const fl_metadata_t *function, const char *what, uint64_t bytes) {
    block_t *block = NULL;
    if (bytes < SIZE_MAX / 2) {
        /* The padding keeps a read past the end off the next header, which another thread may be writing. */
        const size_t block_bytes = HEADER_BYTES + (size_t)round_up(bytes, CACHE_LINE) + PADDING_BYTES;
        block = user_allocator.allocate ? allocate_from_user(block_bytes) : allocate_from_arena(block_bytes);
    }
    if (block) return (char *)block + HEADER_BYTES;
    fl_core_fail(function, FL_ERROR_OUT_OF_MEMORY, "Out of memory: %s needs %llu bytes", what,
                 (unsigned long long)bytes);
    return NULL;
}

void fl_rt_free(void *memory) {
    if (!memory) return;
    block_t *block = (block_t *)((char *)memory - HEADER_BYTES);
    arena_t *arena = block->arena;
    if (!arena) {
        if (block->release) block->release(block->user_allocation);
        return;
    }
    lock_acquire(&arena->lock);
    block->is_free = 1;
    join_with_next(block);
    join_with_next(block->previous);
    unmap_idle_segments(arena, RETAINED_BYTES);
    lock_release(&arena->lock);
}

void fl_set_allocator(void *(*allocate)(size_t bytes), void (*release)(void *memory)) {
    user_allocator.allocate = allocate;
    user_allocator.release = release;
}

void fl_release_unused_memory(void) {
    for (arena_t *arena = arenas; arena < arenas + ARENA_COUNT; arena++) {
        lock_acquire(&arena->lock);
        unmap_idle_segments(arena, 0);
        lock_release(&arena->lock);
    }
}
