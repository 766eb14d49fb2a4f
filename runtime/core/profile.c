/* Time and memory for each stage.
 *
 * Every thread charges the time since its last change of stage to that stage. The report shares a function's wall time
 * among its stages in proportion.
 */

enum { PROFILE_SHARDS = 16 };

typedef struct {
    uint64_t thread_ns, allocations;
    int64_t bytes, peak_bytes;
} usage_t;

/* All runs of one function. It holds copies of the names, since the function may be unloaded before the report. */
typedef struct totals_t {
    struct totals_t *next;
    char *names; /* the function's, then each stage's, with a zero after each */
    size_t name_bytes;
    uint64_t runs, wall_ns;
    int32_t stage_count;
    usage_t usage[]; /* of each stage, then of the whole */
} totals_t;

typedef struct {
    fl_rt_profile_t *run; /* NULL while this thread's time goes to nothing */
    int32_t stage;
} activity_t;

struct fl_rt_profile_t {
    totals_t *totals;
    activity_t outer;
    uint64_t start_ns;
    size_t shard_length;
    uint64_t *shards; /* nanoseconds for each stage, once for each shard, so that threads seldom share a cache line */
    usage_t usage[];
};

static struct {
    lock_t lock;
    totals_t *functions;
} profiles;

static THREAD_LOCAL struct {
    activity_t activity;
    uint64_t since_ns;
} stopwatch;

static activity_t switch_activity(activity_t next) {
    const activity_t previous = stopwatch.activity;
    const uint64_t now = system_clock_ns();
    if (previous.run) {
        uint64_t *shard = previous.run->shards + thread_number() % PROFILE_SHARDS * previous.run->shard_length;
        ATOMIC_ADD(&shard[previous.stage], now - stopwatch.since_ns);
    }
    stopwatch.activity = next;
    stopwatch.since_ns = now;
    return previous;
}

/* The caller holds the lock. */
static totals_t *totals_for(const text_t *names, int32_t stage_count) {
    totals_t **link = &profiles.functions;
    for (; *link; link = &(*link)->next) {
        if ((*link)->name_bytes == names->length && memcmp((*link)->names, names->data, names->length) == 0)
            return *link;
    }
    const size_t usage_bytes = (size_t)(stage_count + 1) * sizeof(usage_t);
    totals_t *totals = calloc(1, sizeof *totals + usage_bytes + names->length);
    if (!totals) return NULL;
    totals->names = memcpy((char *)totals->usage + usage_bytes, names->data, names->length);
    totals->name_bytes = names->length;
    totals->stage_count = stage_count;
    if (!profiles.functions) atexit(fl_profile_report);
    return *link = totals;
}

fl_rt_profile_t *fl_rt_profile_begin(const fl_metadata_t *function, const char *const *stage_names, int32_t count) {
    text_t names;
    text_init(&names);
    text_add(&names, "%s%c", function->name, '\0');
    for (int32_t stage = 0; stage < count; stage++) text_add(&names, "%s%c", stage_names[stage], '\0');
    lock_acquire(&profiles.lock);
    totals_t *totals = totals_for(&names, count);
    lock_release(&profiles.lock);
    text_release(&names);

    const size_t usage_bytes = (size_t)(count + 1) * sizeof(usage_t);
    const size_t shard_bytes = (size_t)count * sizeof(uint64_t) + CACHE_LINE;
    fl_rt_profile_t *run = totals ? calloc(1, sizeof *run + usage_bytes + PROFILE_SHARDS * shard_bytes) : NULL;
    if (!run) return NULL;
    run->totals = totals;
    run->shards = (uint64_t *)(run->usage + count + 1);
    run->shard_length = shard_bytes / sizeof(uint64_t);
    run->outer = switch_activity((activity_t){run, 0});
    run->start_ns = stopwatch.since_ns;
    return run;
}

static void add_usage(usage_t *total, const usage_t *part) {
    total->thread_ns += part->thread_ns;
    total->allocations += part->allocations;
    if (part->peak_bytes > total->peak_bytes) total->peak_bytes = part->peak_bytes;
}

void fl_rt_profile_end(fl_rt_profile_t *run) {
    if (!run) return;
    switch_activity(run->outer);
    totals_t *totals = run->totals;
    for (int32_t stage = 0; stage < totals->stage_count; stage++) {
        for (size_t shard = 0; shard < PROFILE_SHARDS; shard++) {
            run->usage[stage].thread_ns += run->shards[shard * run->shard_length + (size_t)stage];
        }
        run->usage[totals->stage_count].thread_ns += run->usage[stage].thread_ns;
    }
    lock_acquire(&profiles.lock);
    totals->runs++;
    totals->wall_ns += stopwatch.since_ns - run->start_ns;
    for (int32_t i = 0; i <= totals->stage_count; i++) add_usage(&totals->usage[i], &run->usage[i]);
    lock_release(&profiles.lock);
    free(run);
}

int32_t fl_rt_profile_stage(fl_rt_profile_t *run, int32_t stage) {
    return run ? switch_activity((activity_t){run, stage}).stage : 0;
}

static void count_memory(usage_t *usage, int64_t change) {
    const int64_t bytes = ATOMIC_ADD(&usage->bytes, change) + change;
    if (change > 0) ATOMIC_ADD(&usage->allocations, 1);
    int64_t peak = ATOMIC_LOAD(&usage->peak_bytes);
    while (bytes > peak && !ATOMIC_REPLACE(&usage->peak_bytes, &peak, bytes)) continue;
}

void fl_rt_profile_memory(fl_rt_profile_t *run, int32_t stage, int64_t bytes) {
    if (!run) return;
    count_memory(&run->usage[stage], bytes);
    count_memory(&run->usage[run->totals->stage_count], bytes);
}

typedef struct {
    activity_t activity;
    fl_task_t task;
    void *closure;
} profiled_loop_t;

static int run_profiled_task(int32_t index, void *data) {
    const profiled_loop_t *loop = data;
    const activity_t outer = switch_activity(loop->activity);
    const int status = loop->task(index, loop->closure);
    switch_activity(outer);
    return status;
}

int fl_rt_profile_parallel_for(fl_rt_profile_t *run, fl_task_t task, int32_t min, int32_t extent, void *closure) {
    if (!run) return fl_rt_parallel_for(task, min, extent, closure);
    /* Waiting for the other threads is no stage's work. */
    profiled_loop_t loop = {switch_activity((activity_t){NULL, 0}), task, closure};
    const int status = fl_rt_parallel_for(run_profiled_task, min, extent, &loop);
    switch_activity(loop.activity);
    return status;
}

static const char *next_name(const char *name) {
    return name + strlen(name) + 1;
}

static void describe_totals(text_t *text, const totals_t *totals) {
    const usage_t *whole = &totals->usage[totals->stage_count];
    const double runs = (double)totals->runs, ms_per_run = (double)totals->wall_ns * 1e-6 / runs;
    text_add(text, "%s: %.0f run%s, %.3f ms a run, %.1f threads busy, %lld bytes at the peak\n", totals->names, runs,
             totals->runs == 1 ? "" : "s", ms_per_run, (double)whole->thread_ns / (double)(totals->wall_ns + 1),
             (long long)whole->peak_bytes);

    int width = (int)strlen("stage");
    for (const char *name = next_name(totals->names); name < totals->names + totals->name_bytes;
         name = next_name(name)) {
        if ((int)strlen(name) > width) width = (int)strlen(name);
    }
    text_add(text, "  %-*s  %10s  %6s  %12s  %11s\n", width, "stage", "ms a run", "share", "peak bytes", "allocations");
    const char *name = totals->names;
    for (const usage_t *usage = totals->usage; usage < whole; usage++) {
        const double share = (double)usage->thread_ns / (double)(whole->thread_ns + 1);
        name = next_name(name);
        text_add(text, "  %-*s  %10.3f  %5.1f%%  %12lld  %11.0f\n", width, name, share * ms_per_run, share * 100,
                 (long long)usage->peak_bytes, (double)usage->allocations / runs);
    }
}

void fl_profile_report(void) {
    text_t text;
    text_init(&text);
    lock_acquire(&profiles.lock);
    for (const totals_t *totals = profiles.functions; totals; totals = totals->next) {
        if (totals->runs) describe_totals(&text, totals);
    }
    lock_release(&profiles.lock);
    if (text.length) finish_print(&text);
}

void fl_profile_reset(void) {
    lock_acquire(&profiles.lock);
    for (totals_t *totals = profiles.functions; totals; totals = totals->next) {
        totals->runs = totals->wall_ns = 0;
        memset(totals->usage, 0, (size_t)(totals->stage_count + 1) * sizeof(usage_t));
    }
    lock_release(&profiles.lock);
}
