/* The thread pool. No lock is taken between posting a loop and finishing it.
 *
 * A loop is cut into lanes of consecutive iterations. Each thread starts in its own lane, so it meets the same rows in
 * stage after stage and finds them in its cache; then it takes what is left in the others. The loop is posted in a
 * slot, where idle workers find it. Its owner works too, and while it waits for the rest it helps only with loops
 * nested inside its own, so it is never held up by unrelated work.
 */

enum {
    MAX_THREADS = 256,
    SLOT_COUNT = 32, /* a bit each in a uint32_t */
    MAX_LANES = 32,
    CHUNKS_PER_LANE = 64,
    MAX_CHUNK = 4096,
    WORKER_STACK_BYTES = 8 << 20,
    PAUSES_PER_YIELD = 64,
    /* Long enough to bridge the serial work between two loops, and short beside a time slice. */
    SPIN_NS = 200000
};

/* The next iteration and the end, counted from the loop's min. */
typedef struct {
    uint32_t next CACHE_ALIGNED;
    uint32_t end;
} lane_t;

typedef struct {
    fl_task_t task;
    void *closure;
    int32_t min;
    uint32_t chunk, lane_count;
    uint32_t lineage; /* the slots of this loop and of those around it */
    lane_t lanes[MAX_LANES];
} job_t;

typedef struct {
    job_t *job CACHE_ALIGNED;
    uint32_t lineage; /* the job's, readable without a visit */
    int visitors;     /* threads that may be using `job` */
} slot_t;

typedef struct {
    int count;
    system_gate_t gate;
} sleepers_t;

static struct {
    uint32_t posted CACHE_ALIGNED; /* slots that may have iterations left */
    int thread_count;              /* 0 until it is chosen */
    int is_running, is_stopping;
    uint32_t taken CACHE_ALIGNED;
    slot_t slots[SLOT_COUNT];
    sleepers_t idle_workers, waiting_owners;
    sleepers_t surplus_workers; /* left over when the thread count is lowered */
    lock_t lock;                /* for starting, resizing and stopping */
    int requested_count, worker_count, has_gates;
    system_thread_t workers[MAX_THREADS];
} pool;

static THREAD_LOCAL struct {
    int number; /* 0 outside the pool */
    uint32_t lineage;
} this_thread;

static void wake(sleepers_t *sleepers) {
    if (!ATOMIC_LOAD(&sleepers->count)) return;
    /* Whoever has counted itself and found no work is inside its wait by the time that the lock is free. */
    system_gate_lock(&sleepers->gate);
    system_gate_unlock(&sleepers->gate);
    system_gate_wake_all(&sleepers->gate);
}

static void sleep_until(sleepers_t *sleepers, int (*is_ready)(int), int argument) {
    system_gate_lock(&sleepers->gate);
    ATOMIC_ADD(&sleepers->count, 1);
    while (!is_ready(argument)) system_gate_wait(&sleepers->gate);
    ATOMIC_ADD(&sleepers->count, -1);
    system_gate_unlock(&sleepers->gate);
}

static inline void wait_until(sleepers_t *sleepers, int (*is_ready)(int), int argument) {
    for (uint64_t deadline = 0;; system_yield()) {
        for (int pause = 0; pause < PAUSES_PER_YIELD; pause++) {
            if (is_ready(argument)) return;
            cpu_pause();
        }
        const uint64_t now = system_clock_ns();
        if (!deadline) deadline = now + SPIN_NS;
        if (now > deadline) break;
    }
    sleep_until(sleepers, is_ready, argument);
}

static void drain_lane(const job_t *job, lane_t *lane) {
    while (ATOMIC_LOAD(&lane->next) < lane->end) {
        const uint32_t first = ATOMIC_ADD(&lane->next, job->chunk);
        const uint32_t end = first + job->chunk < lane->end ? first + job->chunk : lane->end;
        for (uint32_t i = first; i < end; i++) job->task((int32_t)((uint32_t)job->min + i), job->closure);
    }
}

/* Run iterations until none is left to start. */
static void work_on(job_t *job, int slot) {
    const uint32_t outer_lineage = this_thread.lineage, home = (uint32_t)this_thread.number;
    this_thread.lineage = job->lineage;
    for (uint32_t i = 0; i < job->lane_count; i++) drain_lane(job, &job->lanes[(home + i) % job->lane_count]);
    this_thread.lineage = outer_lineage;
    if (ATOMIC_LOAD(&pool.posted) >> slot & 1) ATOMIC_AND(&pool.posted, ~(1u << slot));
}

/* Help with a slot's loop, if it is still there and is inside the slots of `within`. */
static void visit(int slot, uint32_t within) {
    ATOMIC_ADD(&pool.slots[slot].visitors, 1);
    job_t *job = ATOMIC_LOAD(&pool.slots[slot].job);
    if (job && (job->lineage & within) == within) work_on(job, slot);
    if (ATOMIC_ADD(&pool.slots[slot].visitors, -1) == 1) wake(&pool.waiting_owners);
}

static int worker_has_news(int number) {
    (void)number;
    return ATOMIC_LOAD(&pool.posted) || ATOMIC_LOAD(&pool.is_stopping);
}

static int worker_is_wanted(int number) {
    return number < ATOMIC_LOAD(&pool.thread_count) || ATOMIC_LOAD(&pool.is_stopping);
}

static SYSTEM_THREAD_RESULT worker_main(void *data) {
    const int number = this_thread.number = (int)(intptr_t)data;
    while (!ATOMIC_LOAD(&pool.is_stopping)) {
        wait_until(&pool.idle_workers, worker_has_news, number);
        if (!worker_is_wanted(number)) sleep_until(&pool.surplus_workers, worker_is_wanted, number);
        const uint32_t posted = ATOMIC_LOAD(&pool.posted);
        /* An outer loop has a lower slot than those inside it, and larger tasks. */
        if (posted) visit(__builtin_ctz(posted), 0);
    }
    return 0;
}

/* A posted loop inside that of `slot`, or -1. */
static int nested_slot(int slot) {
    for (uint32_t posted = ATOMIC_LOAD(&pool.posted); posted; posted &= posted - 1) {
        if (ATOMIC_LOAD(&pool.slots[__builtin_ctz(posted)].lineage) >> slot & 1) return __builtin_ctz(posted);
    }
    return -1;
}

static int owner_has_news(int slot) {
    return !ATOMIC_LOAD(&pool.slots[slot].visitors) || nested_slot(slot) >= 0;
}

static void wait_for_visitors(int slot) {
    while (ATOMIC_LOAD(&pool.slots[slot].visitors)) {
        wait_until(&pool.waiting_owners, owner_has_news, slot);
        const int nested = nested_slot(slot);
        if (nested >= 0) visit(nested, 1u << slot);
    }
}

static int take_slot(void) {
    for (uint32_t taken = ATOMIC_LOAD(&pool.taken); ~taken;) {
        const int slot = __builtin_ctz(~taken);
        if (ATOMIC_REPLACE(&pool.taken, &taken, taken | 1u << slot)) return slot;
    }
    return -1;
}

static void divide_into_lanes(job_t *job, uint32_t extent, uint32_t threads) {
    const uint32_t lanes = threads < MAX_LANES ? threads : MAX_LANES;
    job->lane_count = extent < lanes ? extent : lanes;
    const uint32_t chunk = extent / (threads * CHUNKS_PER_LANE);
    job->chunk = chunk < 1 ? 1 : chunk > MAX_CHUNK ? MAX_CHUNK : chunk;
    const uint32_t shortest = extent / job->lane_count, longer_lanes = extent % job->lane_count;
    for (uint32_t i = 0, next = 0; i < job->lane_count; i++) {
        job->lanes[i].next = next;
        job->lanes[i].end = next += shortest + (i < longer_lanes);
    }
}

static int default_thread_count(void) {
    const char *setting = getenv("FL_NUM_THREADS");
    const long count = setting ? strtol(setting, NULL, 10) : 0;
    return count > MAX_THREADS ? MAX_THREADS : count > 0 ? (int)count : system_cpu_count();
}

/* The caller holds the lock. */
static int choose_thread_count(void) {
    const int count = pool.requested_count ? pool.requested_count : default_thread_count();
    ATOMIC_STORE(&pool.thread_count, count < MAX_THREADS ? count : MAX_THREADS);
    return pool.thread_count;
}

static void start_workers(void) {
    lock_acquire(&pool.lock);
    if (!pool.has_gates) {
        system_gate_init(&pool.idle_workers.gate);
        system_gate_init(&pool.waiting_owners.gate);
        system_gate_init(&pool.surplus_workers.gate);
        pool.has_gates = 1;
    }
    const int count = pool.thread_count ? pool.thread_count : choose_thread_count();
    while (pool.worker_count < count - 1) {
        void *number = (void *)(intptr_t)(pool.worker_count + 1);
        /* With fewer threads than were wanted, a loop's owner does more of it. */
        if (!system_thread_start(&pool.workers[pool.worker_count], WORKER_STACK_BYTES, worker_main, number)) break;
        pool.worker_count++;
    }
    wake(&pool.surplus_workers);
    ATOMIC_STORE(&pool.is_running, 1);
    lock_release(&pool.lock);
}

/* Returns 0, having run nothing, if the loop is better run by the caller alone. */
static int pool_run(fl_task_t task, int32_t min, int32_t extent, void *closure) {
    if (extent < 2) return 0;
    if (!ATOMIC_LOAD(&pool.is_running)) start_workers();
    const int threads = ATOMIC_LOAD(&pool.thread_count);
    const int slot = threads > 1 ? take_slot() : -1;
    if (slot < 0) return 0;

    job_t job;
    job.task = task;
    job.closure = closure;
    job.min = min;
    job.lineage = this_thread.lineage | 1u << slot;
    divide_into_lanes(&job, (uint32_t)extent, (uint32_t)threads);

    ATOMIC_PUBLISH(&pool.slots[slot].lineage, job.lineage);
    ATOMIC_PUBLISH(&pool.slots[slot].job, &job);
    ATOMIC_OR(&pool.posted, 1u << slot);
    wake(&pool.idle_workers);
    if (this_thread.lineage) wake(&pool.waiting_owners);

    work_on(&job, slot);
    ATOMIC_STORE(&pool.slots[slot].job, NULL);
    wait_for_visitors(slot);
    ATOMIC_AND(&pool.taken, ~(1u << slot));
    return 1;
}

int fl_num_threads(void) {
    lock_acquire(&pool.lock);
    const int count = pool.thread_count ? pool.thread_count : choose_thread_count();
    lock_release(&pool.lock);
    return count;
}

int fl_set_num_threads(int count) {
    const int previous = fl_num_threads();
    lock_acquire(&pool.lock);
    pool.requested_count = count > 0 ? count : 0;
    choose_thread_count();
    ATOMIC_STORE(&pool.is_running, 0);
    lock_release(&pool.lock);
    return previous;
}

void fl_shutdown_threads(void) {
    lock_acquire(&pool.lock);
    ATOMIC_STORE(&pool.is_stopping, 1);
    wake(&pool.idle_workers);
    wake(&pool.surplus_workers);
    while (pool.worker_count) system_thread_join(pool.workers[--pool.worker_count]);
    ATOMIC_STORE(&pool.is_stopping, 0);
    ATOMIC_STORE(&pool.is_running, 0);
    lock_release(&pool.lock);
}

/* Only the forking thread lives on in the child. The next loop starts new workers, for the CPUs that it may use then.
 */
static void pool_reset_after_fork(void) {
    const int requested_count = pool.requested_count;
    memset(&pool, 0, sizeof pool);
    pool.requested_count = requested_count;
}
