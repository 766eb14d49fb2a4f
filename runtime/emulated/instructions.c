/* The instructions that forgeline/ir/instructions.py lists, in its order. */

typedef enum {
    WARP_PRODUCT,
    LOAD_MATRICES,
    STORE_MATRICES,
    COPY,
    COMMIT_COPIES,
    AWAIT_COPIES,
    PARTIAL_BARRIER,
    INIT_SIGNAL,
    ARRIVE,
    ARRIVE_EXPECTING,
    AWAIT_PHASE,
    PUBLISH_SHARED,
    LOAD_BOX,
    STORE_BOX,
    COMMIT_STORES,
    AWAIT_STORES,
    GROUP_PRODUCT,
    GROUP_PRODUCT_OF_REGISTERS,
    BEGIN_PRODUCTS,
    COMMIT_PRODUCTS,
    AWAIT_PRODUCTS,
    RESIZE_REGISTERS,
    MEET_WARP,
    PASS_BARRIER
} instruction_t;

static struct {
    uint64_t arrived, openings;
} partial_barriers[16];

static void begin_asynchronous_work(void) {
    copies.is_used = 0;
}

/* Most kernels have no instructions, and do not pay for this. */
static void prepare_for_instructions(void) {
    copies.is_used = 1;
    copies.small_count = copies.first_free = copies.box_count = 0;
    memset(copies.published, POISON, machine.grid->shared_bytes);
    memset(copies.threads, 0, sizeof copies.threads);
    memset(partial_barriers, 0, sizeof partial_barriers);
    for (size_t i = 0; i < COUNT_OF(products); i++) memset(&products[i], 0, offsetof(warp_products_t, accumulators));
}

static void end_asynchronous_work(void) {
    if (!copies.is_used) return;
    if (copies.box_count) fail_block("a box copy is still under way at the end");
    for (size_t i = 0; i < COUNT_OF(products); i++) {
        if (products[i].accumulator_count) fail_block("a product is still under way at the end");
    }
}

static void run_with_warp(gpu_thread_t *warp) {
    const int number = (int)(warp - machine.threads) / CU_WARP_THREADS;
    switch (warp->site) {
    case WARP_PRODUCT: warp_product(warp); break;
    case LOAD_MATRICES: load_matrices(warp); break;
    case STORE_MATRICES: store_matrices(warp); break;
    case PUBLISH_SHARED: memcpy(copies.published, machine.shared, machine.grid->shared_bytes); break;
    case GROUP_PRODUCT: group_product(warp, number, 0); break;
    case GROUP_PRODUCT_OF_REGISTERS: group_product(warp, number, 1); break;
    case BEGIN_PRODUCTS: products[number].has_begun = 1; break;
    case COMMIT_PRODUCTS: products[number].groups++; break;
    case AWAIT_PRODUCTS: await_products(&products[number], (int32_t)warp->words[1]); break;
    default: break;
    }
}

static void partial_barrier(gpu_thread_t *thread, uint64_t id, uint64_t count, int waits) {
    if (!id || id >= COUNT_OF(partial_barriers) || count % CU_WARP_THREADS) {
        fail_block("a partial barrier has a bad number, or is not for whole warps");
        return;
    }
    const uint64_t openings = partial_barriers[id].openings;
    if (++partial_barriers[id].arrived == count) {
        partial_barriers[id].arrived = 0;
        partial_barriers[id].openings++;
    }
    do park(thread, IS_WAITING);
    while (waits && partial_barriers[id].openings == openings);
}

static int32_t signal_at(uint64_t address) {
    return shared_offset(address, sizeof(signal_t), sizeof(signal_t));
}

void fl_rt_emulated_instruction(const fl_rt_thread_t *self, int32_t number, const uint64_t *words) {
    const int id = (int)((const gpu_thread_t *)(const void *)self - machine.threads);
    gpu_thread_t *thread = &machine.threads[id];
    if (!copies.is_used) prepare_for_instructions();
    machine.has_moved = 1;
    switch (number) {
    case COPY: start_small_copy(id, words[0], words[1], words[2]); break;
    case COMMIT_COPIES: copies.threads[id].copy_groups++; break;
    case AWAIT_COPIES: await_small_copies(id, (int32_t)words[0]); break;
    case PARTIAL_BARRIER:
    case PASS_BARRIER: partial_barrier(thread, words[0], words[1], number == PARTIAL_BARRIER); break;
    case INIT_SIGNAL: {
        const signal_t signal = {0, (uint16_t)words[0], words[0] & 0x7fff, 0};
        memcpy(machine.shared + signal_at(words[1]), &signal, sizeof signal);
        break;
    }
    case ARRIVE:
        change_signal(signal_at(words[0]), 1, 0);
        park(thread, IS_WAITING); /* so that whoever waited for it goes first */
        break;
    case ARRIVE_EXPECTING: change_signal(signal_at(words[0]), 1, (int32_t)words[1]); break;
    case AWAIT_PHASE:
        while (read_signal(signal_at(words[0])).parity == words[1]) park(thread, IS_WAITING);
        break;
    case LOAD_BOX: start_box(id, words[0], signal_at(words[1]), words + 2); break;
    case STORE_BOX: start_box(id, words[0], -1, words + 1); break;
    case COMMIT_STORES: copies.threads[id].store_groups++; break;
    case AWAIT_STORES: await_box_stores(id, (int32_t)words[0]); break;
    default:
        thread->site = number;
        thread->words = words;
        park(thread, WITH_WARP);
    }
    machine.has_moved = 1;
    if (machine.has_failed) park(thread, IS_WAITING);
}
