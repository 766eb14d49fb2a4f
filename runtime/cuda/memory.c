/* The pool of device memory.
 *
 * A block that was freed may be used again at once by later work on the same stream. A call keeps the blocks that it
 * frees until it ends, because its launches may not have been enqueued yet. The choice of block depends only on the
 * sizes asked for, so a call that is repeated gets the same addresses, and its launches can be replayed.
 */

enum { DEVICE_ALIGNMENT = 256, DEVICE_PADDING = 64 };

/* When the pool has to grow, it first frees the oldest idle blocks beyond this. */
#define IDLE_DEVICE_BYTES (UINT64_C(1) << 30)

typedef struct device_block_t {
    struct device_block_t *next;
    context_t *context;
    uint64_t address, bytes;
    unsigned long long stream_id; /* of its last use */
    uint64_t last_use;
    const session_t *keeper; /* the call that has it, in use or not */
    int is_in_use;
} device_block_t;

static int is_idle(const device_block_t *block) {
    return !block->is_in_use && !block->keeper;
}

/* The caller holds the pool's lock. The driver waits for the device before it frees memory. */
static void trim_pool(context_t *context, uint64_t bytes_to_keep) {
    for (;;) {
        uint64_t idle_bytes = 0;
        device_block_t **oldest = NULL;
        for (device_block_t **link = &context->blocks; *link; link = &(*link)->next) {
            if (!is_idle(*link)) continue;
            idle_bytes += (*link)->bytes;
            if (!oldest || (*link)->last_use < (*oldest)->last_use) oldest = link;
        }
        if (idle_bytes <= bytes_to_keep) return;
        device_block_t *block = *oldest;
        *oldest = block->next;
        context->driver->release(block->address);
        free(block);
    }
}

static device_block_t *best_free_block(const session_t *session, const session_t *keeper, uint64_t bytes) {
    device_block_t *best = NULL;
    for (device_block_t *block = session->context->blocks; block; block = block->next) {
        const int is_available = !block->is_in_use && (!block->keeper || block->keeper == keeper);
        const int fits = block->bytes >= bytes && block->bytes / 2 <= bytes && block->stream_id == session->stream_id;
        if (is_available && fits && (!best || block->bytes < best->bytes)) best = block;
    }
    return best;
}

static int grow_pool(const session_t *session, uint64_t bytes, device_block_t **added) {
    context_t *context = session->context;
    uint64_t address = 0;
    const int mode = relax_capture_rules(session);
    trim_pool(context, IDLE_DEVICE_BYTES);
    int result = session->driver->allocate(&address, (size_t)bytes);
    if (result == CU_ERROR_OUT_OF_MEMORY) {
        trim_pool(context, 0);
        result = session->driver->allocate(&address, (size_t)bytes);
    }
    restore_capture_rules(session, mode);
    if (result) return result;
    *added = malloc(sizeof **added);
    if (!*added) {
        session->driver->release(address);
        return CU_ERROR_OUT_OF_MEMORY;
    }
    **added = (device_block_t){.next = context->blocks, .context = context, .address = address, .bytes = bytes};
    context->blocks = *added;
    return CU_SUCCESS;
}

static uint64_t padded_size(uint64_t bytes) {
    return round_up(bytes + DEVICE_PADDING, DEVICE_ALIGNMENT);
}

static void fail_allocation(const session_t *session, const char *what, uint64_t bytes, int result) {
    fl_core_fail(session->function, FL_ERROR_DEVICE_MALLOC_FAILED, "Cannot allocate %llu bytes on the GPU for %s: %s",
                 (unsigned long long)bytes, what, result_text(session->driver, result));
}

/* `keeper` is the session for a call's scratch memory, and NULL for memory that outlives it. Returns 0 on an error. */
static uint64_t take_block(const session_t *session, const session_t *keeper, const char *what, uint64_t bytes) {
    context_t *context = session->context;
    int result = bytes < SIZE_MAX / 2 ? CU_SUCCESS : CU_ERROR_OUT_OF_MEMORY;
    lock_acquire(&context->pool_lock);
    device_block_t *block = result ? NULL : best_free_block(session, keeper, padded_size(bytes));
    if (!block && !result) result = grow_pool(session, padded_size(bytes), &block);
    if (!result) {
        block->is_in_use = 1;
        block->keeper = keeper;
        block->stream_id = session->stream_id;
        block->last_use = ++context->pool_clock;
    }
    lock_release(&context->pool_lock);
    if (result) fail_allocation(session, what, bytes, result);
    return result ? 0 : block->address;
}

/* The block in use that holds an address. It stays valid until it is returned. */
static device_block_t *block_in(context_t *context, uint64_t address) {
    lock_acquire(&context->pool_lock);
    device_block_t *block = context->blocks;
    while (block && !(block->is_in_use && address - block->address < block->bytes)) block = block->next;
    lock_release(&context->pool_lock);
    return block;
}

/* Newer contexts come first, so one that was destroyed never hides the block that now has its address. */
static device_block_t *block_on(const fl_rt_driver_t *driver, uint64_t address) {
    for (context_t *context = ATOMIC_LOAD(&contexts.first); context; context = context->next) {
        device_block_t *block = context->driver == driver ? block_in(context, address) : NULL;
        if (block) return block;
    }
    return NULL;
}

/* This asks nothing of the driver, so it is safe at exit, and after the context has gone. */
static void return_block(device_block_t *block) {
    if (!block) return;
    context_t *context = block->context;
    lock_acquire(&context->pool_lock);
    block->is_in_use = 0;
    lock_release(&context->pool_lock);
}

/* Keep others from a block until the call ends. */
static void keep_block(const session_t *session, device_block_t *block) {
    lock_acquire(&session->context->pool_lock);
    block->keeper = session;
    lock_release(&session->context->pool_lock);
}

static void return_kept_blocks(const session_t *session) {
    lock_acquire(&session->context->pool_lock);
    for (device_block_t *block = session->context->blocks; block; block = block->next) {
        if (block->keeper == session) block->keeper = NULL;
    }
    lock_release(&session->context->pool_lock);
}

/* Order the session's work on a buffer's block after what another stream has done with it. That stream may have been
 * destroyed since, so the wait is for the whole context. */
static int adopt_block(const session_t *session, device_block_t *block) {
    if (session->is_capturing) return FL_OK;
    lock_acquire(&block->context->pool_lock);
    const unsigned long long previous = block->stream_id;
    block->stream_id = session->stream_id;
    lock_release(&block->context->pool_lock);
    if (previous == session->stream_id) return FL_OK;
    return checked(session, session->driver->context_wait(), FL_ERROR_DEVICE_SYNC_FAILED, "finish its work");
}
