/* Running a grid, one block after another.
 *
 * Each thread runs until it ends or must wait. A warp goes on by itself for as long as it can, through its shuffles;
 * when every warp has stopped, the block is at a barrier. Every other block takes its threads in reverse, so code that
 * lacks a barrier goes wrong whichever way its data flows. A thread that waits for anything else looks again in each
 * round, and asynchronous copies land only when no thread can go on without them.
 */

enum { EMULATED_SHARED_BYTES = 227 << 10 };

typedef enum { CAN_RUN, AT_BARRIER, AT_SHUFFLE, HAS_ENDED, IS_WAITING, WITH_WARP } thread_state_t;

/* A fiber that runs one GPU thread after another. */
typedef struct runner_t {
    struct runner_t *next_idle;
    fiber_t fiber;
    char stack[FIBER_STACK_BYTES] __attribute__((aligned(16)));
} runner_t;

typedef struct {
    fl_rt_thread_t self; /* first, so that kernels can hand it back */
    thread_state_t state;
    runner_t *runner; /* NULL before it starts and after it ends */
    int32_t site, source_lane;
    uint64_t given, received;
    const uint64_t *words; /* of the instruction that it runs WITH_WARP, whose number is then `site` */
} gpu_thread_t;

/* The files below supply these. */
static void run_with_warp(gpu_thread_t *warp);
static int land_a_box(void);
static void begin_asynchronous_work(void);
static void end_asynchronous_work(void);

typedef struct {
    const fl_rt_kernel_t *kernel;
    int32_t grid[3], block[3];
    size_t shared_bytes;
    uint64_t *values;
} grid_t;

/* The device runs one grid at a time. */
static struct {
    lock_t lock;
    const grid_t *grid;
    gpu_thread_t *running;
    runner_t *idle_runners;
    fiber_t scheduler;
    int thread_count, is_reversed, has_failed;
    int has_moved; /* whether anything but waiting was done in this round */
    gpu_thread_t threads[CU_BLOCK_THREADS];
    char shared[EMULATED_SHARED_BYTES] CACHE_ALIGNED;
} machine;

static THREAD_LOCAL char launch_failure[256];

static void park(gpu_thread_t *thread, thread_state_t state) {
    thread->state = state;
    fiber_switch(&thread->runner->fiber, &machine.scheduler);
}

static void fail_block(const char *problem) {
    if (machine.has_failed) return;
    machine.has_failed = 1;
    const int32_t *block = machine.threads[0].self.block;
    snprintf(launch_failure, sizeof launch_failure, "in block (%d, %d, %d) of kernel %.80s, %s", block[0], block[1],
             block[2], machine.grid->kernel->label, problem);
}

static void runner_main(void) {
    for (;;) {
        gpu_thread_t *thread = machine.running;
        machine.grid->kernel->emulated(machine.grid->values, &thread->self);
        park(thread, HAS_ENDED);
    }
}

void fl_rt_emulated_barrier(const fl_rt_thread_t *self, int32_t site) {
    gpu_thread_t *thread = &machine.threads[(const gpu_thread_t *)(const void *)self - machine.threads];
    thread->site = site;
    park(thread, AT_BARRIER);
}

uint64_t fl_rt_emulated_shuffle(const fl_rt_thread_t *self, uint64_t value, int32_t lane) {
    gpu_thread_t *thread = &machine.threads[(const gpu_thread_t *)(const void *)self - machine.threads];
    thread->given = value;
    thread->source_lane = lane & (CU_WARP_THREADS - 1);
    park(thread, AT_SHUFFLE);
    return thread->received;
}

static runner_t *take_runner(void) {
    runner_t *runner = machine.idle_runners;
    if (runner) {
        machine.idle_runners = runner->next_idle;
    } else if ((runner = malloc(sizeof *runner)) != NULL) {
        fiber_prepare(&runner->fiber, runner->stack, runner_main);
    }
    return runner;
}

static int resume(gpu_thread_t *thread) {
    if (!thread->runner && !(thread->runner = take_runner())) return CU_ERROR_OUT_OF_MEMORY;
    machine.running = thread;
    fiber_switch(&machine.scheduler, &thread->runner->fiber);
    if (machine.has_failed) return CU_ERROR_LAUNCH_FAILED;
    machine.has_moved |= thread->state != IS_WAITING;
    if (thread->state != HAS_ENDED) return CU_SUCCESS;
    thread->runner->next_idle = machine.idle_runners;
    machine.idle_runners = thread->runner;
    thread->runner = NULL;
    return CU_SUCCESS;
}

static int fail_divergence(const gpu_thread_t *waiting, const gpu_thread_t *other) {
    static const char *const DOINGS[] = {"runs", "waits at another barrier", "waits at a warp shuffle", "has ended",
                                         "waits for a signal", "waits for its warp"};
    const int32_t *block = waiting->self.block;
    snprintf(launch_failure, sizeof launch_failure,
             "divergent barrier in block (%d, %d, %d) of kernel %.80s: thread %d waits at a barrier, but thread %d %s",
             block[0], block[1], block[2], machine.grid->kernel->label, (int)(waiting - machine.threads),
             (int)(other - machine.threads), DOINGS[other->state]);
    return CU_ERROR_LAUNCH_FAILED;
}

static gpu_thread_t *first_in_state(gpu_thread_t *threads, int count, thread_state_t state) {
    for (int i = 0; i < count; i++) {
        if (threads[i].state == state) return &threads[i];
    }
    return NULL;
}

static void exchange_values(gpu_thread_t *warp, int lanes) {
    for (gpu_thread_t *thread = warp; thread < warp + lanes; thread++) {
        if (thread->state != AT_SHUFFLE) continue;
        memset(&thread->received, POISON, sizeof thread->received);
        const int source = thread->source_lane;
        if (source < lanes && warp[source].state != HAS_ENDED) thread->received = warp[source].given;
        thread->state = CAN_RUN;
    }
}

static int in_turn(int position, int count) {
    return machine.is_reversed ? count - 1 - position : position;
}

static int meet_for_instruction(gpu_thread_t *warp, int lanes) {
    for (int i = 0; i < CU_WARP_THREADS && !machine.has_failed; i++) {
        if (i >= lanes || warp[i].state != WITH_WARP || warp[i].site != warp[0].site) {
            fail_block("an instruction for a whole warp is run by a part of one");
        }
    }
    if (!machine.has_failed) run_with_warp(warp);
    for (int i = 0; i < lanes; i++) warp[i].state = CAN_RUN;
    machine.has_moved = 1;
    return machine.has_failed ? CU_ERROR_LAUNCH_FAILED : CU_SUCCESS;
}

static int run_warp(gpu_thread_t *warp, int lanes) {
    for (;;) {
        for (int i = 0; i < lanes; i++) {
            gpu_thread_t *thread = &warp[in_turn(i, lanes)];
            const int result = thread->state == CAN_RUN ? resume(thread) : CU_SUCCESS;
            if (result) return result;
        }
        if (first_in_state(warp, lanes, IS_WAITING)) return CU_SUCCESS;
        if (first_in_state(warp, lanes, WITH_WARP)) {
            const int result = meet_for_instruction(warp, lanes);
            if (result) return result;
            continue;
        }
        const gpu_thread_t *shuffling = first_in_state(warp, lanes, AT_SHUFFLE);
        if (!shuffling) return CU_SUCCESS;
        const gpu_thread_t *waiting = first_in_state(warp, lanes, AT_BARRIER);
        if (waiting) return fail_divergence(waiting, shuffling);
        exchange_values(warp, lanes);
    }
}

static void wake_all(thread_state_t state) {
    for (int i = 0; i < machine.thread_count; i++) {
        if (machine.threads[i].state == state) machine.threads[i].state = CAN_RUN;
    }
}

static int run_block(void) {
    const int count = machine.thread_count, warps = (count + CU_WARP_THREADS - 1) / CU_WARP_THREADS;
    for (int i = 0; i < count; i++) machine.threads[i].state = CAN_RUN;
    for (;;) {
        machine.has_moved = 0;
        for (int i = 0; i < warps; i++) {
            const int first = in_turn(i, warps) * CU_WARP_THREADS;
            const int result =
                run_warp(&machine.threads[first], count - first < CU_WARP_THREADS ? count - first : CU_WARP_THREADS);
            if (result) return result;
        }
        if (first_in_state(machine.threads, count, IS_WAITING)) {
            if (!machine.has_moved && !land_a_box()) fail_block("threads wait for something that never happens");
            if (machine.has_failed) return CU_ERROR_LAUNCH_FAILED;
            wake_all(IS_WAITING);
            continue;
        }
        const gpu_thread_t *waiting = first_in_state(machine.threads, count, AT_BARRIER);
        if (!waiting) return CU_SUCCESS;
        for (const gpu_thread_t *other = machine.threads; other < machine.threads + count; other++) {
            if (other->state != AT_BARRIER || other->site != waiting->site) return fail_divergence(waiting, other);
        }
        wake_all(AT_BARRIER);
    }
}

static void place_in(int64_t index, const int32_t *extents, int32_t *coordinates) {
    coordinates[0] = (int32_t)(index % extents[0]);
    coordinates[1] = (int32_t)(index / extents[0] % extents[1]);
    coordinates[2] = (int32_t)(index / extents[0] / extents[1]);
}

static void set_up_threads(const grid_t *grid) {
    machine.grid = grid;
    machine.thread_count = grid->block[0] * grid->block[1] * grid->block[2];
    for (int i = 0; i < machine.thread_count; i++) {
        fl_rt_thread_t *self = &machine.threads[i].self;
        place_in(i, grid->block, self->thread);
        memcpy(self->block_size, grid->block, sizeof grid->block);
        memcpy(self->grid_size, grid->grid, sizeof grid->grid);
        self->shared = machine.shared;
    }
}

static int run_grid(const grid_t *grid) {
    lock_acquire(&machine.lock);
    set_up_threads(grid);
    int result = CU_SUCCESS;
    const int64_t blocks = (int64_t)grid->grid[0] * grid->grid[1] * grid->grid[2];
    for (int64_t index = 0; index < blocks && !result; index++) {
        int32_t block[3];
        place_in(index, grid->grid, block);
        for (int i = 0; i < machine.thread_count; i++) memcpy(machine.threads[i].self.block, block, sizeof block);
        memset(machine.shared, POISON, grid->shared_bytes);
        machine.is_reversed = index % 2;
        machine.has_failed = 0;
        begin_asynchronous_work();
        result = run_block();
        if (!result) end_asynchronous_work();
        if (machine.has_failed) result = CU_ERROR_LAUNCH_FAILED;
    }
    /* After a failure, threads are left in the middle of the kernel. */
    for (int i = 0; i < machine.thread_count; i++) {
        free(machine.threads[i].runner);
        machine.threads[i].runner = NULL;
    }
    lock_release(&machine.lock);
    return result;
}
